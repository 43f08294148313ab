//! What hrr must know of HSA, apart from its calls.

use std::ffi::CStr;

use hrr_format::Platform;

use crate::spec::Abi;
use crate::table::OwnCall::{self, *};
use crate::table::{Api, ArchitectureQuery, Behaviour, Words, hip};

pub static HSA: Api = Api {
    platform: Platform::Amd,
    words: Words {
        api: "HSA",
        label: "amd",
        vendor_and_api: "AMD (HSA)",
        runtime: "AMD's HSA runtime",
        short_runtime: "AMD's HSA runtime",
        library: "libhsa-runtime64",
        source_prefix: "hsa_",
        link_flag: "-lhsa-runtime64",
        if_missing: "install it (on Debian and Ubuntu: libhsa-runtime64-1), name one with --runtime, or use --gpu soft",
        if_no_device: "check access to /dev/kfd, or use --gpu soft",
    },
    behaviour: Behaviour {
        orders_by_signals: true,
        destroying_a_stream_waits: false,
        events_point_to_their_stream: false,
        maps_on_null_stream: false,
        architecture_query: ArchitectureQuery::Agent,
        host_access_attributes: &[],
        ..hip::BEHAVIOUR
    },
    library_prefix: "libhsa-runtime64",
    wheel_prefix: Some("libhsa-runtime64-"),
    file_names: |_| vec!["libhsa-runtime64.so.1".into(), "libhsa-runtime64.so".into()],
    families: super::FAMILIES,
    records: super::records::CALLS,
    other_exports: "",
    symbol_prefixes: &["hsa_"],
    mangled_exports: &[],
    lookup_prefixes: &[],
    internal_kernel_prefix: None,
    vendor_libraries: &[],
    own_calls: OWN_CALLS,
    statuses: STATUSES,
    // HSA's structs have not changed, and its runtime keeps no last error.
    abi_of_exports: |_| Abi::Rocm6,
    abi_of_version: |_| Abi::Rocm6,
    version_text: |it| format!("HSA {}.{}", it >> 16, it & 0xffff),
};

/// These are the ones that hrr writes into a trace. The `hrr-hsa` crate makes all others.
const OWN_CALLS: &[(OwnCall, &CStr)] = &[
    (Init, c"hsa_init"),
    (SynchronizeDevice, c"hostWaitsForQueues"),
    (Upload, c"hsa_memory_copy"),
    (Download, c"hsa_memory_copy"),
];

const STATUSES: &[(i32, &str)] = &[
    (0, "HSA_STATUS_SUCCESS"),
    (40, "HSA_STATUS_ERROR_INVALID_MEMORY_POOL"),
    (41, "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION"),
    (42, "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION"),
    (43, "HSA_STATUS_ERROR_MEMORY_FAULT"),
    (0x1000, "HSA_STATUS_ERROR"),
    (0x1001, "HSA_STATUS_ERROR_INVALID_ARGUMENT"),
    (0x1002, "HSA_STATUS_ERROR_INVALID_QUEUE_CREATION"),
    (0x1003, "HSA_STATUS_ERROR_INVALID_ALLOCATION"),
    (0x1004, "HSA_STATUS_ERROR_INVALID_AGENT"),
    (0x1005, "HSA_STATUS_ERROR_INVALID_REGION"),
    (0x1006, "HSA_STATUS_ERROR_INVALID_SIGNAL"),
    (0x1007, "HSA_STATUS_ERROR_INVALID_QUEUE"),
    (0x1008, "HSA_STATUS_ERROR_OUT_OF_RESOURCES"),
    (0x100B, "HSA_STATUS_ERROR_NOT_INITIALIZED"),
    (0x100D, "HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS"),
    (0x100F, "HSA_STATUS_ERROR_INVALID_ISA"),
    (0x1010, "HSA_STATUS_ERROR_INVALID_CODE_OBJECT"),
    (0x1011, "HSA_STATUS_ERROR_INVALID_EXECUTABLE"),
    (0x1012, "HSA_STATUS_ERROR_FROZEN_EXECUTABLE"),
    (0x1013, "HSA_STATUS_ERROR_INVALID_SYMBOL_NAME"),
    (0x1015, "HSA_STATUS_ERROR_VARIABLE_UNDEFINED"),
    (0x1016, "HSA_STATUS_ERROR_EXCEPTION"),
];
