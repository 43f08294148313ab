//! The names of statuses, flags and enumerators.

use crate::spec::kind::params;
use crate::spec::{Element, Kind, Style};

/// What a query of unfinished work returns, on both platforms.
pub const NOT_READY: i32 = 600;

/// The status of a kernel that touched an address with no memory, on both platforms.
pub const ILLEGAL_ADDRESS: i32 = 700;

/// The status of some faults. AMD's runtime also gives it when it refuses a launch.
pub const LAUNCH_FAILURE: i32 = 719;

/// Whether a status reports a kernel's fault. Such a status is sticky: every later call returns it
/// too.
pub fn is_fault(status: i32) -> bool {
    matches!(status, ILLEGAL_ADDRESS | 702 | 710 | 714..=LAUNCH_FAILURE)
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

/// The bit of a packet's header that makes it wait for all earlier packets of its queue.
pub const BARRIER_BIT: u64 = 1 << 8;

// The first 32 bits of one of HSA's packets.
params! { PacketHeader = Kind::Number(4, Style::Flags(&[(BARRIER_BIT, "Barrier")])); }

/// The types of NCCL and RCCL, in the order of their numbers.
pub(crate) const DATA_TYPES: [Element; 12] = {
    use Element::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8e4m3, F8e5m2]
};
const DATA_TYPE_NAMES: [(u64, &str); DATA_TYPES.len()] = {
    let (mut names, mut at) = ([(0, ""); DATA_TYPES.len()], 0);
    while at < names.len() {
        names[at] = (at as u64, DATA_TYPES[at].name());
        at += 1;
    }
    names
};
/// Any higher number is a reduction that the program has made, and differs from rank to rank.
pub const REDUCTIONS: [(u64, &str); 5] =
    [(0, "Sum"), (1, "Prod"), (2, "Max"), (3, "Min"), (4, "Avg")];

params! {
    DataType = Kind::Number(4, Style::Enum(&DATA_TYPE_NAMES));
    Reduction = Kind::Number(4, Style::Enum(&REDUCTIONS));
}

/// The major and minor number of a version such as `6.3.42134`.
pub fn release_of(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// The architecture in a `hipDeviceProp_t`. The struct's layout changes between releases, but only
/// one field after the device's name holds text that begins with `gfx`.
pub fn architecture_in(properties: &[u64]) -> String {
    let bytes: Vec<_> = properties.iter().flat_map(|word| word.to_le_bytes()).skip(256).collect();
    let start = bytes.windows(3).position(|start| start == b"gfx").unwrap_or(bytes.len());
    bytes[start..].iter().take_while(|byte| **byte != 0).map(|byte| char::from(*byte)).collect()
}
