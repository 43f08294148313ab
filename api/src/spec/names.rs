//! The names of statuses, flags and enumerators.

use hrr_format::Platform;

use crate::spec::kind::params;
use crate::spec::{Kind, Style};

/// What a query of unfinished work returns, on both platforms.
pub const NOT_READY: i32 = 600;
/// The statuses of calls made before CUDA's driver started, or after it shut down at exit.
pub const OUTSIDE_DRIVER: [i32; 2] = [3, 4];

/// Whether a status tells of a kernel that faulted. Every later call gets it too.
pub fn is_fault(status: i32) -> bool {
    matches!(status, 700 | 702 | 710 | 714..=719)
}

pub(crate) const NON_BLOCKING: u64 = 1;

// The two platforms give these the same values.
params! {
    StreamFlags = Kind::Number(4, Style::Flags(&[(NON_BLOCKING, "NonBlocking")]));
    EventFlags = Kind::Number(4, Style::Flags(&[
        (1, "BlockingSync"), (2, "DisableTiming"), (4, "Interprocess"),
        (1 << 29, "DisableSystemFence"), (1 << 30, "ReleaseToDevice"), (1 << 31, "ReleaseToSystem"),
    ]));
    PinnedFlags = Kind::Number(4, Style::Flags(&[
        (1, "Portable"), (2, "Mapped"), (4, "WriteCombined"),
        (1 << 29, "NumaUser"), (1 << 30, "Coherent"), (1 << 31, "NonCoherent"),
    ]));
    RegisterFlags = Kind::Number(4, Style::Flags(&[
        (1, "Portable"), (2, "Mapped"), (4, "IoMemory"), (8, "ReadOnly"),
    ]));
    AttachFlags = Kind::Number(4, Style::Flags(&[(1, "Global"), (2, "Host"), (4, "Single")]));
    DeviceFlags = Kind::Number(4, Style::Flags(&[
        (1, "ScheduleSpin"), (2, "ScheduleYield"), (4, "ScheduleBlockingSync"),
        (8, "MapHost"), (16, "LmemResizeToMax"),
    ]));
    Grain = Kind::Number(4, Style::Enum(&[
        (0, "Default"), (1, "Finegrained"), (2, "SignalMemory"), (3, "Uncached"), (4, "Contiguous"),
    ]));
    CopyKind = Kind::Number(4, Style::Enum(&[
        (0, "HostToHost"), (1, "HostToDevice"), (2, "DeviceToHost"), (3, "DeviceToDevice"),
        (4, "Default"), (1024, "DeviceToDeviceNoCU"),
    ]));
    Limit = Kind::Number(4, Style::Enum(&[
        (0, "StackSize"), (1, "PrintfFifoSize"), (2, "MallocHeapSize"),
    ]));
    CacheConfig = Kind::Number(4, Style::Enum(&[
        (0, "PreferNone"), (1, "PreferShared"), (2, "PreferL1"), (3, "PreferEqual"),
    ]));
    KernelAttribute = Kind::Number(4, Style::Enum(&[
        (8, "MaxDynamicSharedMemorySize"), (9, "PreferredSharedMemoryCarveout"),
    ]));
    CaptureMode = Kind::Number(4, Style::Enum(&[(0, "Global"), (1, "ThreadLocal"), (2, "Relaxed")]));
    Comparison = Kind::Number(4, Style::Enum(&[(0, "Gte"), (1, "Eq"), (2, "And"), (3, "Nor")]));
    ArrayFormat = Kind::Number(4, Style::Enum(&[
        (1, "U8"), (2, "U16"), (3, "U32"), (8, "I8"), (9, "I16"), (10, "I32"), (16, "Half"), (32, "Float"),
    ]));
    Advice = Kind::Number(4, Style::Enum(&[
        (1, "SetReadMostly"), (2, "UnsetReadMostly"), (3, "SetPreferredLocation"),
        (4, "UnsetPreferredLocation"), (5, "SetAccessedBy"), (6, "UnsetAccessedBy"),
        (100, "SetCoarseGrain"), (101, "UnsetCoarseGrain"),
    ]));
}

/// The code, then its names after `hipError` and after `CUDA_ERROR_`.
const ERRORS: &[(i32, &str, &str)] = &[
    (1, "InvalidValue", "INVALID_VALUE"),
    (2, "OutOfMemory", "OUT_OF_MEMORY"),
    (3, "NotInitialized", "NOT_INITIALIZED"),
    (4, "Deinitialized", "DEINITIALIZED"),
    (9, "InvalidConfiguration", ""),
    (12, "InvalidPitchValue", ""),
    (13, "InvalidSymbol", ""),
    (17, "InvalidDevicePointer", ""),
    (21, "InvalidMemcpyDirection", ""),
    (98, "InvalidDeviceFunction", ""),
    (100, "NoDevice", "NO_DEVICE"),
    (101, "InvalidDevice", "INVALID_DEVICE"),
    (200, "InvalidImage", "INVALID_IMAGE"),
    (201, "InvalidContext", "INVALID_CONTEXT"),
    (209, "NoBinaryForGpu", "NO_BINARY_FOR_GPU"),
    (215, "UnsupportedLimit", "UNSUPPORTED_LIMIT"),
    (217, "PeerAccessUnsupported", "PEER_ACCESS_UNSUPPORTED"),
    (218, "InvalidKernelFile", "INVALID_PTX"),
    (301, "FileNotFound", "FILE_NOT_FOUND"),
    (303, "SharedObjectInitFailed", "SHARED_OBJECT_INIT_FAILED"),
    (400, "InvalidHandle", "INVALID_HANDLE"),
    (401, "IllegalState", "ILLEGAL_STATE"),
    (500, "NotFound", "NOT_FOUND"),
    (NOT_READY, "NotReady", "NOT_READY"),
    (700, "IllegalAddress", "ILLEGAL_ADDRESS"),
    (701, "LaunchOutOfResources", "LAUNCH_OUT_OF_RESOURCES"),
    (702, "LaunchTimeOut", "LAUNCH_TIMEOUT"),
    (704, "PeerAccessAlreadyEnabled", "PEER_ACCESS_ALREADY_ENABLED"),
    (709, "ContextIsDestroyed", "CONTEXT_IS_DESTROYED"),
    (710, "Assert", "ASSERT"),
    (712, "HostMemoryAlreadyRegistered", "HOST_MEMORY_ALREADY_REGISTERED"),
    (713, "HostMemoryNotRegistered", "HOST_MEMORY_NOT_REGISTERED"),
    (714, "HardwareStackError", "HARDWARE_STACK_ERROR"),
    (715, "IllegalInstruction", "ILLEGAL_INSTRUCTION"),
    (716, "MisalignedAddress", "MISALIGNED_ADDRESS"),
    (717, "InvalidAddressSpace", "INVALID_ADDRESS_SPACE"),
    (718, "InvalidPc", "INVALID_PC"),
    (719, "LaunchFailure", "LAUNCH_FAILED"),
    (720, "CooperativeLaunchTooLarge", "COOPERATIVE_LAUNCH_TOO_LARGE"),
    (801, "NotSupported", "NOT_SUPPORTED"),
    (900, "StreamCaptureUnsupported", "STREAM_CAPTURE_UNSUPPORTED"),
    (901, "StreamCaptureInvalidated", "STREAM_CAPTURE_INVALIDATED"),
    (906, "StreamCaptureImplicit", "STREAM_CAPTURE_IMPLICIT"),
    (907, "CapturedEvent", "CAPTURED_EVENT"),
    (910, "GraphExecUpdateFailure", "GRAPH_EXEC_UPDATE_FAILURE"),
    (999, "Unknown", "UNKNOWN"),
];

pub fn status_name(platform: Platform, status: i32) -> String {
    match (platform, ERRORS.iter().find(|(code, ..)| *code == status)) {
        (Platform::Amd, _) if status == 0 => "hipSuccess".into(),
        (Platform::Nvidia, _) if status == 0 => "CUDA_SUCCESS".into(),
        (Platform::Amd, Some((_, name, _))) => format!("hipError{name}"),
        (Platform::Nvidia, Some((_, _, name))) if !name.is_empty() => format!("CUDA_ERROR_{name}"),
        _ => format!("error {status}"),
    }
}

/// What `hipRuntimeGetVersion` or `cuDriverGetVersion` gave, as people write it.
pub fn version_text(platform: Platform, version: i32) -> String {
    match platform {
        Platform::Amd => {
            format!("{}.{}.{}", version / 10_000_000, version / 100_000 % 100, version % 100_000)
        }
        Platform::Nvidia => format!("{}.{}", version / 1000, version % 1000 / 10),
    }
}

/// The major and minor number in what [`version_text`] gives.
pub fn release_of(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// The architecture in a `hipDeviceProp_t`. Its layout changes, but only one field after the name
/// holds such text.
pub fn architecture_in(properties: &[u64]) -> String {
    let bytes: Vec<_> = properties.iter().flat_map(|word| word.to_le_bytes()).skip(256).collect();
    let start = bytes.windows(3).position(|start| start == b"gfx").unwrap_or(bytes.len());
    bytes[start..].iter().take_while(|byte| **byte != 0).map(|byte| char::from(*byte)).collect()
}
