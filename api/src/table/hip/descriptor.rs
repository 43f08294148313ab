//! What hrr must know of HIP, apart from its calls.

use std::ffi::CStr;

use hrr_format::Platform;

use crate::spec::{Abi, NOT_READY, release_of};
use crate::table::OwnCall::{self, *};
use crate::table::{Api, ArchitectureQuery, Behaviour, Words};

const IS_INTEGRATED: u64 = 16;
const IS_LARGE_BAR: u64 = 10011;

pub static HIP: Api = Api {
    platform: Platform::Amd,
    words: Words {
        api: "HIP",
        label: "amd",
        vendor_and_api: "AMD (HIP)",
        runtime: "AMD's HIP runtime",
        short_runtime: "AMD's runtime",
        library: "libamdhip64",
        source_prefix: "hip",
        link_flag: "-lamdhip64",
        if_missing: "install it (on Debian and Ubuntu: libamdhip64-dev), or name one with --runtime",
        if_no_device: "check access to /dev/kfd, or use --gpu soft",
    },
    behaviour: BEHAVIOUR,
    library_prefix: "libamdhip64",
    wheel_prefix: Some("libamdhip64-"),
    file_names,
    families: super::FAMILIES,
    records: &[],
    other_exports: include_str!("exports.txt"),
    symbol_prefixes: &["hip", "__hip"],
    mangled_exports: &super::MANGLED,
    lookup_prefixes: &["hipGetProcAddress", "hipGetDriverEntryPoint"],
    internal_kernel_prefix: Some("__amd_rocclr"),
    vendor_libraries: &[
        "librocblas",
        "librocfft",
        "librocrand",
        "librocsolver",
        "librocsparse",
        "libhipblas",
        "libhipfft",
        "libhiprand",
        "libhipsolver",
        "libhipsparse",
        "libhiptensor",
        "libMIOpen",
        "librccl",
    ],
    own_calls: OWN_CALLS,
    statuses: STATUSES,
    abi_of_exports,
    abi_of_version,
    version_text: |it| format!("{}.{}.{}", it / 10_000_000, it / 100_000 % 100, it % 100_000),
};

pub const BEHAVIOUR: Behaviour = Behaviour {
    orders_by_signals: false,
    runs_on_software_gpu: true,
    has_contexts: false,
    destroying_a_stream_waits: true,
    events_point_to_their_stream: true,
    aborts_on_fault: true,
    code_describes_arguments: true,
    compiles_ptx: false,
    keeps_pointer_to_image: true,
    has_private_kernel_lookup: false,
    managed_is_device_memory: false,
    driver_follows_page_protection: true,
    maps_on_null_stream: true,
    can_map_pinned_memory: false,
    reserves_before_start: true,
    architecture_query: ArchitectureQuery::Properties,
    max_grid: [u32::MAX as u64; 3],
    max_shared_memory: |chip| match chip {
        "gfx950" => Some(160 << 10),
        _ => ["gfx9", "gfx10", "gfx11", "gfx120"]
            .iter()
            .any(|it| chip.starts_with(it))
            .then_some(64 << 10),
    },
    host_access_attributes: &[IS_INTEGRATED, IS_LARGE_BAR],
    statuses_outside_life: &[],
};

fn file_names(preferred: Option<&str>) -> Vec<String> {
    let majors = preferred.and_then(release_of).map(|(major, _)| major).into_iter();
    let numbered = majors.chain([7, 6, 5, 4]).map(|major| format!("libamdhip64.so.{major}"));
    numbered.chain(["libamdhip64.so".into()]).collect()
}

fn abi_of_exports(exports: &dyn Fn(&str) -> bool) -> Abi {
    match exports("hipGetDevicePropertiesR0600") {
        false if exports("hipUserObjectCreate") => Abi::Rocm5,
        false => Abi::EarlyRocm5,
        true if exports("hipLaunchKernelExC") => Abi::Rocm7,
        true => Abi::Rocm6,
    }
}

fn abi_of_version(version: &str) -> Abi {
    match release_of(version) {
        Some((..=4, _) | (5, ..=2)) => Abi::EarlyRocm5,
        Some((5, _)) => Abi::Rocm5,
        Some((7.., _)) => Abi::Rocm7,
        _ => Abi::Rocm6,
    }
}

const OWN_CALLS: &[(OwnCall, &CStr)] = &[
    (Init, c"hipInit"),
    (RuntimeVersion, c"hipRuntimeGetVersion"),
    (PeekLastError, c"hipPeekAtLastError"),
    (TakeLastError, c"hipGetLastError"),
    (DeviceCount, c"hipGetDeviceCount"),
    (DeviceName, c"hipDeviceGetName"),
    (DeviceMemory, c"hipDeviceTotalMem"),
    (DeviceAttribute, c"hipDeviceGetAttribute"),
    (CurrentDevice, c"hipGetDevice"),
    (SelectDevice, c"hipSetDevice"),
    (CurrentScope, c"hipGetDevice"),
    (SelectScope, c"hipSetDevice"),
    (RetainPrimaryContext, c"hipDevicePrimaryCtxRetain"),
    (SynchronizeDevice, c"hipDeviceSynchronize"),
    (CreateStream, c"hipStreamCreateWithPriority"),
    (DestroyStream, c"hipStreamDestroy"),
    (SynchronizeStream, c"hipStreamSynchronize"),
    (QueryStream, c"hipStreamQuery"),
    (IsCapturing, c"hipStreamIsCapturing"),
    (ExchangeCaptureMode, c"hipThreadExchangeStreamCaptureMode"),
    (AddCallback, c"hipStreamAddCallback"),
    (CreateEvent, c"hipEventCreateWithFlags"),
    (DestroyEvent, c"hipEventDestroy"),
    (RecordEvent, c"hipEventRecord"),
    (QueryEvent, c"hipEventQuery"),
    (ElapsedTime, c"hipEventElapsedTime"),
    (Allocate, c"hipMalloc"),
    (Free, c"hipFree"),
    (PinHostMemory, c"hipHostRegister"),
    (AddressRange, c"hipMemGetAddressRange"),
    (Fill, c"hipMemsetD8"),
    (FillAsync, c"hipMemsetD8Async"),
    (Upload, c"hipMemcpyHtoD"),
    (Download, c"hipMemcpyDtoH"),
    (CopyRows, c"hipDrvMemcpy3D"),
    (DownloadAsync, c"hipMemcpyDtoHAsync"),
    (UploadAsync, c"hipMemcpyHtoDAsync"),
    (LaunchHostFunction, c"hipLaunchHostFunc"),
    (UploadToSymbol, c"hipMemcpyToSymbol"),
    (DownloadFromSymbol, c"hipMemcpyFromSymbol"),
    (SymbolAddress, c"hipGetSymbolAddress"),
    (ReserveAddresses, c"hipMemAddressReserve"),
    (FreeAddresses, c"hipMemAddressFree"),
    (CreateBacking, c"hipMemCreate"),
    (ReleaseBacking, c"hipMemRelease"),
    (Map, c"hipMemMap"),
    (Unmap, c"hipMemUnmap"),
    (SetAccess, c"hipMemSetAccess"),
    (RegisterFatBinary, c"__hipRegisterFatBinary"),
    (LoadModule, c"hipModuleLoadData"),
    (LoadLibrary, c"hipLibraryLoadData"),
    (ModuleKernel, c"hipModuleGetFunction"),
    (LibraryKernel, c"hipLibraryGetKernel"),
    (CreateGraph, c"hipGraphCreate"),
    (DestroyGraph, c"hipGraphDestroy"),
    (Instantiate, c"hipGraphInstantiate"),
    (DestroyExecutable, c"hipGraphExecDestroy"),
    (LaunchGraph, c"hipGraphLaunch"),
    (GraphNodes, c"hipGraphGetNodes"),
    (NodeType, c"hipGraphNodeGetType"),
    (ChildGraph, c"hipGraphChildGraphNodeGetGraph"),
    (KernelNodeParams, c"hipGraphKernelNodeGetParams"),
    (Checkpoint, c"hostChecksHipOutput"),
    (EditKernelNode, c"hostEditsHipNode"),
];

const STATUSES: &[(i32, &str)] = &[
    (0, "hipSuccess"),
    (1, "hipErrorInvalidValue"),
    (2, "hipErrorOutOfMemory"),
    (3, "hipErrorNotInitialized"),
    (4, "hipErrorDeinitialized"),
    (9, "hipErrorInvalidConfiguration"),
    (12, "hipErrorInvalidPitchValue"),
    (13, "hipErrorInvalidSymbol"),
    (17, "hipErrorInvalidDevicePointer"),
    (21, "hipErrorInvalidMemcpyDirection"),
    (98, "hipErrorInvalidDeviceFunction"),
    (100, "hipErrorNoDevice"),
    (101, "hipErrorInvalidDevice"),
    (200, "hipErrorInvalidImage"),
    (201, "hipErrorInvalidContext"),
    (209, "hipErrorNoBinaryForGpu"),
    (215, "hipErrorUnsupportedLimit"),
    (217, "hipErrorPeerAccessUnsupported"),
    (218, "hipErrorInvalidKernelFile"),
    (301, "hipErrorFileNotFound"),
    (303, "hipErrorSharedObjectInitFailed"),
    (400, "hipErrorInvalidHandle"),
    (401, "hipErrorIllegalState"),
    (500, "hipErrorNotFound"),
    (NOT_READY, "hipErrorNotReady"),
    (700, "hipErrorIllegalAddress"),
    (701, "hipErrorLaunchOutOfResources"),
    (702, "hipErrorLaunchTimeOut"),
    (704, "hipErrorPeerAccessAlreadyEnabled"),
    (709, "hipErrorContextIsDestroyed"),
    (710, "hipErrorAssert"),
    (712, "hipErrorHostMemoryAlreadyRegistered"),
    (713, "hipErrorHostMemoryNotRegistered"),
    (714, "hipErrorHardwareStackError"),
    (715, "hipErrorIllegalInstruction"),
    (716, "hipErrorMisalignedAddress"),
    (717, "hipErrorInvalidAddressSpace"),
    (718, "hipErrorInvalidPc"),
    (719, "hipErrorLaunchFailure"),
    (720, "hipErrorCooperativeLaunchTooLarge"),
    (801, "hipErrorNotSupported"),
    (900, "hipErrorStreamCaptureUnsupported"),
    (901, "hipErrorStreamCaptureInvalidated"),
    (906, "hipErrorStreamCaptureImplicit"),
    (907, "hipErrorCapturedEvent"),
    (910, "hipErrorGraphExecUpdateFailure"),
    (999, "hipErrorUnknown"),
];
