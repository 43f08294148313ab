use hrr_format::{Platform, Value};

use crate::call::{Allocation, Invocation, NULL_STREAM};
use crate::spec::Memory;
use crate::state::{Allocations, Epoch, Live, Order, PendingLaunch, Variables};
use crate::table::Function;

/// A successful call whose arguments and outputs are all numbers.
fn call(name: &str, args: &[u64], outputs: &[u64]) -> Invocation<'static> {
    let values =
        |numbers: &[u64]| &*Vec::from_iter(numbers.iter().map(|it| Value::Number(*it))).leak();
    Invocation {
        function: Function::named(name).unwrap(),
        args: values(args),
        outputs: values(outputs),
    }
}

fn malloc(address: u64, size: u64) -> Invocation<'static> {
    call("hipMalloc", &[1, size], &[address])
}

#[test]
fn an_allocation_lives_until_its_own_address_is_freed() {
    let mut live = Allocations::new();
    live.follow(malloc(0x1000, 0x100), || "first");
    live.follow(call("hipHostMalloc", &[1, 0x10, 0], &[0x2000]), || "pinned");
    let kinds = [0xfff, 0x1000, 0x10ff, 0x1100, 0x2008].map(|at| live.memory_at(at));
    assert_eq!(
        kinds,
        [None, Some(Memory::Device), Some(Memory::Device), None, Some(Memory::Pinned)]
    );
    assert_eq!(live.at_or_ending_at(0x1100).map(|it| *it.value), Some("first"));

    assert_eq!(live.follow(call("hipFree", &[0x1008], &[]), || unreachable!()), None);
    let freed = live.follow(call("hipFree", &[0x1000], &[]), || unreachable!());
    assert_eq!(
        freed,
        Some(Live { start: 0x1000, end: 0x1100, memory: Memory::Device, value: "first" })
    );
    assert!(live.iter().map(|it| it.start).eq([0x2000]));
}

#[test]
fn a_new_allocation_ends_all_that_it_overlaps() {
    let mut live = Allocations::new();
    for start in [0x1000, 0x1100, 0x1200] {
        live.follow(malloc(start, 0x100), || start);
    }
    let ended = live.insert(Allocation { address: 0x10f0, len: 0x110, memory: Memory::Pooled }, 0);
    assert!(ended.iter().map(|it| it.value).eq([0x1000, 0x1100]));
    assert!(live.iter().map(|it| it.start).eq([0x10f0, 0x1200]));
}

#[test]
fn a_variable_gets_its_size_from_its_registration() {
    let (mut variables, symbol) = (Variables::default(), 0x5000);
    let locate = call("hipGetSymbolAddress", &[1, symbol], &[0x9000]);
    assert_eq!(variables.allocation_of(locate), None);
    variables.follow(call("__hipRegisterVar", &[7, symbol, 0, 0, 0, 48, 0, 0], &[]));
    let found = Allocation { address: 0x9000, len: 48, memory: Memory::Variable };
    assert_eq!(variables.allocation_of(locate), Some(found));
}

#[test]
fn each_thread_launches_on_the_stream_that_it_configured() {
    let (mut pending, launch) = (PendingLaunch::new(), call("hipLaunchByPtr", &[0x400], &[]));
    pending.follow(1, call("hipConfigureCall", &[0, 0, 0, 0xa0], &[]));
    pending.follow(2, call("hipConfigureCall", &[0, 0, 0, 0xb0], &[]));
    assert_eq!(
        [1, 2, 3].map(|thread| pending.streams(thread, launch)),
        [vec![0xa0], vec![0xb0], vec![]]
    );
    assert_eq!(pending.streams(1, call("hipMemsetAsync", &[0x1000, 0, 4, 0xc0], &[])), [0xc0]);
}

/// Feeds one successful call to the order, and returns the work that it queued.
fn issue(order: &mut Order, call: Invocation) -> Option<Epoch> {
    let streams = order.streams_of(1, call);
    let is_queued = call.awaited_stream().is_none();
    let entered = order.enter(1, call, &streams);
    order.leave(1, call, entered, false);
    entered.filter(|_| is_queued)
}

#[test]
fn work_on_two_streams_is_ordered_only_by_what_the_program_asked_for() {
    const BLOCKING: u64 = 0xa0;
    const OTHER: u64 = 0xb0;
    const NON_BLOCKING: u64 = 0xc0;
    let is_ordered = |first: u64, between: &[Invocation], second: u64| {
        let mut order = Order::new(Platform::Amd);
        for (stream, flags) in [(BLOCKING, 0), (OTHER, 0), (NON_BLOCKING, 1)] {
            issue(&mut order, call("hipStreamCreateWithFlags", &[1, flags], &[stream]));
        }
        let fill = |stream| call("hipMemsetAsync", &[0x1000, 0, 4, stream], &[]);
        let first = issue(&mut order, fill(first)).unwrap();
        between.iter().for_each(|it| _ = issue(&mut order, *it));
        let second = issue(&mut order, fill(second)).unwrap();
        order.is_before(first, order.clock(second.queue))
    };
    assert!(is_ordered(BLOCKING, &[], BLOCKING));
    assert!(!is_ordered(BLOCKING, &[], OTHER));
    assert!(is_ordered(NULL_STREAM, &[], BLOCKING) && is_ordered(BLOCKING, &[], NULL_STREAM));
    assert!(!is_ordered(NULL_STREAM, &[], NON_BLOCKING));
    let record = call("hipEventRecord", &[0xe0, BLOCKING], &[]);
    let wait = call("hipStreamWaitEvent", &[OTHER, 0xe0, 0], &[]);
    assert!(is_ordered(BLOCKING, &[record, wait], OTHER));
    assert!(!is_ordered(BLOCKING, &[wait, record], OTHER));
    assert!(is_ordered(BLOCKING, &[call("hipStreamSynchronize", &[BLOCKING], &[])], OTHER));
    assert!(!is_ordered(BLOCKING, &[call("hipStreamSynchronize", &[OTHER], &[])], OTHER));
    assert!(is_ordered(NON_BLOCKING, &[call("hipDeviceSynchronize", &[], &[])], OTHER));
}
