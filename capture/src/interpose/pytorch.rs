//! What PyTorch says of its tensors, and of the operations that it will differentiate.
//!
//! Its libraries call each other through their imports, and a few of those are redirected here. Each
//! is found by its mangled name, which fixes its parameters. So a release that changes one merely
//! loses that hook.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::{Element, Tensor};

use crate::output::settings;
use crate::recorder::annotations::{
    Declarer, autograd_node_made, backward_pass_begins, block_allocated, block_freed,
};
use crate::sys::memory::read_number;
use crate::sys::objects::{self, Object};

/// Each of these functions takes at most eight words, and ignores those beyond its own.
type Function = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u64;

struct Hook {
    /// The library that defines the function, and those whose calls to it are redirected.
    library: &'static [&'static [u8]],
    callers: &'static [&'static [u8]],
    names: &'static [&'static CStr],
    handler: fn(Original, [u64; 8]) -> u64,
}

const ALLOCATOR: &[&[u8]] = &[b"libc10_cuda.so", b"libc10_hip.so"];
const OPERATORS: &[&[u8]] = &[b"libtorch_cuda.so", b"libtorch_hip.so"];
const CORE: &[&[u8]] = &[b"libtorch_cpu.so"];

const HOOKS: [Hook; 6] = [
    // The totals were signed before PyTorch 2.
    Hook {
        library: &[b"libc10.so"],
        callers: ALLOCATOR,
        names: &[
            c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
            c"_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE",
        ],
        handler: report_memory_usage,
    },
    Hook {
        library: CORE,
        callers: OPERATORS,
        names: &[c"_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE"],
        handler: empty,
    },
    Hook {
        library: CORE,
        callers: OPERATORS,
        names: &[c"_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE"],
        handler: empty_strided,
    },
    Hook {
        library: OPERATORS,
        callers: OPERATORS,
        names: &[c"_ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm"],
        handler: resize_storage,
    },
    Hook {
        library: CORE,
        callers: &[b"libtorch_cpu.so", b"libtorch_python.so"],
        names: &[c"_ZN2at15sequence_number17get_and_incrementEv"],
        handler: next_sequence_number,
    },
    Hook {
        library: CORE,
        callers: &[b"libtorch_python.so"],
        names: &[c"_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"],
        handler: run_backward_pass,
    },
];
/// The index of the hook that only backtraces need.
const AUTOGRAD: usize = 4;
/// The index of the one hook that a rank needs if it keeps only its collectives.
const BACKWARD: usize = 5;

const WRAPPERS: [Function; HOOKS.len()] =
    [wrapper::<0>, wrapper::<1>, wrapper::<2>, wrapper::<3>, wrapper::<4>, wrapper::<5>];
static ORIGINALS: [OnceLock<usize>; HOOKS.len()] = [const { OnceLock::new() }; HOOKS.len()];

#[derive(Clone, Copy)]
struct Original(Function);

impl Original {
    fn call(self, [a, b, c, d, e, f, g, h]: [u64; 8]) -> u64 {
        (self.0)(a, b, c, d, e, f, g, h)
    }
}

extern "C-unwind" fn wrapper<const WHICH: usize>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    g: u64,
    h: u64,
) -> u64 {
    // SAFETY: this is the function that the caller imported.
    let original = unsafe { std::mem::transmute::<usize, Function>(*ORIGINALS[WHICH].wait()) };
    (HOOKS[WHICH].handler)(Original(original), [a, b, c, d, e, f, g, h])
}

/// Redirects an object's imports, if it is one of PyTorch's libraries. They have a great many, so
/// each library is searched once.
pub fn hook(object: &Object) {
    static IS_DONE: [[AtomicBool; 2]; HOOKS.len()] =
        [const { [const { AtomicBool::new(false) }; 2] }; HOOKS.len()];
    for (which, hook) in HOOKS.iter().enumerate() {
        let Some(caller) = hook.callers.iter().position(|it| *it == object.file_name()) else {
            continue;
        };
        let is_unneeded = which == AUTOGRAD && !settings().backtraces
            || which != BACKWARD && settings().keeps_only_collectives;
        if is_unneeded || IS_DONE[which][caller].swap(true, Relaxed) {
            continue;
        }
        for (name, import) in object.bindings().filter(|(name, _)| hook.names.contains(name)) {
            objects::each(|other| {
                if ORIGINALS[which].get().is_none() && hook.library.contains(&other.file_name()) {
                    other.function(name).map(|original| ORIGINALS[which].set(original));
                }
            });
            if ORIGINALS[which].get().is_some() {
                // SAFETY: the wrapper passes its arguments on to the original function.
                unsafe { import.set(WRAPPERS[which] as usize) };
            }
        }
    }
}

thread_local! {
    /// The tensor that this thread is allocating.
    static ALLOCATING: Cell<Option<Tensor>> = const { Cell::new(None) };
    /// The storage and the type of the tensors that this thread made last, the newest first. Many
    /// operators make their result with no elements, and then resize it.
    static MADE: Cell<[(u64, Option<Element>); 4]> = const { Cell::new([(0, None); 4]) };
}

/// `(address, size, ...)`: the caching allocator tells the profiler of a block. A free has a
/// negative size.
fn report_memory_usage(original: Original, args: [u64; 8]) -> u64 {
    let [address, size, ..] = args;
    if size.cast_signed() < 0 {
        block_freed(address);
    } else {
        // The allocator rounds the size up, by as much as a megabyte.
        let tensor = ALLOCATING.take().filter(|it| (1..=size).contains(&it.bytes()));
        block_allocated(address, tensor.map_or(size, |it| it.bytes()), Declarer::Framework(tensor));
    }
    original.call(args)
}

/// The element of a `c10::ScalarType`, and how many of those make up one of its values.
fn element_of(scalar_type: u64) -> Option<(Element, u64)> {
    use Element::*;
    Some(match scalar_type as u8 {
        kind @ 0..=7 => ([U8, I8, I16, I32, I64, F16, F32, F64][usize::from(kind)], 1),
        complex @ 8..=10 => ([F16, F32, F64][usize::from(complex) - 8], 2),
        11 => (Bool, 1),
        15 => (Bf16, 1),
        kind @ 23..=29 => {
            ([F8e5m2, F8e4m3, F8e5m2fnuz, F8e4m3fnuz, U16, U32, U64][usize::from(kind) - 23], 1)
        }
        _ => return None,
    })
}

/// The items of a `c10::IntArrayRef` among the current call's arguments.
fn items(address: u64, len: u64) -> impl Iterator<Item = u64> + Clone {
    // SAFETY: the function that is being called reads the same list.
    (0..len).map(move |nth| unsafe { read_number(address + 8 * nth, 8) })
}

/// Makes a call that allocates this tensor, if it allocates anything.
fn allocating(tensor: Option<Tensor>, original: Original, args: [u64; 8]) -> u64 {
    ALLOCATING.set(tensor);
    scopeguard::defer!(ALLOCATING.set(None));
    original.call(args)
}

/// Makes a call that returns a new tensor through its first argument.
fn make_tensor(
    scalar_type: u64,
    shape: impl Iterator<Item = u64>,
    original: Original,
    args: [u64; 8],
) -> u64 {
    let element = element_of(scalar_type);
    let tensor =
        element.map(|(it, parts)| Tensor::new(it, shape.chain((parts > 1).then_some(parts))));
    let returned = allocating(tensor, original, args);
    // SAFETY: the result is a pointer to a `TensorImpl`. Its storage follows the pointer to its
    // virtual functions and its counts of references.
    let storage = unsafe { read_number(read_number(args[0], 8) + 16, 8) };
    let [a, b, c, _] = MADE.get();
    MADE.set([(storage, element.map(|it| it.0)), a, b, c]);
    returned
}

/// `(&result, sizes, rank, allocator, keys, type, memory format)`
fn empty(original: Original, args: [u64; 8]) -> u64 {
    let [_, sizes, rank, _, _, scalar_type, format, _] = args;
    // The optional's value comes first, and then whether it has one.
    let has_channels_last = matches!(format.to_le_bytes(), [2 | 3, 1, ..]) && rank > 2;
    let channels = if has_channels_last { 1 } else { 0 };
    let sides = items(sizes, rank);
    let (before, after) = (sides.clone().take(channels), sides.clone().skip(2 * channels));
    make_tensor(
        scalar_type,
        before.chain(after).chain(sides.skip(1).take(channels)),
        original,
        args,
    )
}

/// `(&result, sizes, rank, strides, rank, allocator, keys, type)`
fn empty_strided(original: Original, args: [u64; 8]) -> u64 {
    let [_, sizes, rank, strides, stride_count, _, _, scalar_type] = args;
    if rank != stride_count {
        return original.call(args);
    }
    let axes = items(strides, rank).zip(items(sizes, rank));
    let span = axes.clone().fold(1u64, |span, (stride, size)| {
        span.saturating_add(stride.saturating_mul(size.saturating_sub(1)))
    });
    let mut sorted = [(0, 0); Tensor::MOST_SIDES];
    let sorted = &mut sorted[..(rank as usize).min(Tensor::MOST_SIDES)];
    sorted.iter_mut().zip(axes).for_each(|(place, axis)| *place = axis);
    sorted.sort_by_key(|axis| std::cmp::Reverse(*axis));
    // A tensor with gaps between its rows is taken as flat.
    match sorted.iter().fold(1u64, |count, (_, size)| count.saturating_mul(*size)) == span {
        true => make_tensor(scalar_type, sorted.iter().map(|(_, size)| *size), original, args),
        false => make_tensor(scalar_type, [span].into_iter(), original, args),
    }
}

/// `(storage, bytes)`
fn resize_storage(original: Original, args: [u64; 8]) -> u64 {
    let element = MADE.get().into_iter().find(|it| it.0 == args[0]).and_then(|it| it.1);
    let tensor = element.map(|it| Tensor::new(it, [args[1].div_ceil(it.width() as u64)]));
    allocating(tensor, original, args)
}

/// `()`: an operation is making the node that will compute its gradient.
fn next_sequence_number(original: Original, args: [u64; 8]) -> u64 {
    let number = original.call(args);
    autograd_node_made(number);
    number
}

/// `(&result, engine, …)`: the engine's own threads run a backward pass, while this one waits.
fn run_backward_pass(original: Original, args: [u64; 8]) -> u64 {
    backward_pass_begins();
    original.call(args)
}
