//! What hrr must know of NCCL and RCCL, apart from their calls.

use std::ffi::CStr;

use hrr_format::Platform;

use crate::spec::Abi;
use crate::table::OwnCall::{self, *};
use crate::table::{Api, Behaviour, Spec, Words, hip};

pub static NCCL: Api = library(Platform::Nvidia, ["NCCL", "libnccl"], super::OF_NCCL);
pub static RCCL: Api = library(Platform::Amd, ["RCCL", "librccl"], super::OF_RCCL);

/// No replay loads such a library, so little of a descriptor applies.
const fn library(
    platform: Platform,
    [name, file]: [&'static str; 2],
    families: &'static [&'static [Spec]],
) -> Api {
    Api {
        platform,
        words: Words {
            api: name,
            label: name,
            vendor_and_api: name,
            runtime: name,
            short_runtime: name,
            library: file,
            source_prefix: "nccl",
            link_flag: "",
            if_missing: "",
            if_no_device: "",
        },
        behaviour: Behaviour { statuses_outside_life: &[], ..hip::BEHAVIOUR },
        library_prefix: file,
        wheel_prefix: None,
        file_names: |_| Vec::new(),
        families,
        records: &[],
        other_exports: "",
        symbol_prefixes: &["nccl", "rccl", "msccl"],
        mangled_exports: &[],
        lookup_prefixes: &[],
        internal_kernel_prefix: None,
        vendor_libraries: &[],
        own_calls: OWN_CALLS,
        statuses: STATUSES,
        // These calls take no struct that has changed, and leave no last error.
        abi_of_exports: |_| Abi::Rocm6,
        abi_of_version: |_| Abi::Rocm6,
        version_text: |it| format!("{}.{}.{}", it / 10_000, it / 100 % 100, it % 100),
    }
}

const OWN_CALLS: &[(OwnCall, &CStr)] = &[
    (RuntimeVersion, c"ncclGetVersion"),
    (RankCount, c"ncclCommCount"),
    (OwnRank, c"ncclCommUserRank"),
    (CommunicatorDevice, c"ncclCommCuDevice"),
];

const STATUSES: &[(i32, &str)] = &[
    (0, "ncclSuccess"),
    (1, "ncclUnhandledCudaError"),
    (2, "ncclSystemError"),
    (3, "ncclInternalError"),
    (4, "ncclInvalidArgument"),
    (5, "ncclInvalidUsage"),
    (6, "ncclRemoteError"),
    (7, "ncclInProgress"),
    (8, "ncclTimeout"),
];
