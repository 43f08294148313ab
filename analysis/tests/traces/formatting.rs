//! How calls and places are put into words.

use hrr_analysis::{CallFormatter, Filter, MemoryState, timeline};
use hrr_format::{Error, Value};

use crate::builder::*;

/// `expected` has the lines of `hrr dump` for the last calls, without number, time and thread.
#[track_caller]
fn check(steps: Vec<Step>, expected: &[&str]) {
    let run = Run::after_set_up(steps);
    let mut formatter = CallFormatter::new(&run.trace);
    let lines = run.trace.calls().map(|call| {
        let call = formatter.format(&call.unwrap());
        call.to_string().split_once(&format!("s t{} ", call.thread)).unwrap().1.to_owned()
    });
    let lines: Vec<_> = lines.collect();
    assert_eq!(lines[lines.len() - expected.len()..], *expected);
}

#[test]
fn addresses_are_named_by_their_buffers() {
    check(
        calls! {
            hipMemcpy(A + 16, PINNED, 4, 1).uploads([0; 4]);
            hipMemcpy(HOST, B + 255, 1, 2).reads_back([0]);
            hipMemset(B + 256, 0xab, 1).returns(1);
            hipFree(0);
        },
        &[
            "hipMemcpy(dst: buffer 1 + 16, src: pinned buffer 3, size: 4, kind: HostToDevice) = hipSuccess [uploaded 4 B]",
            "hipMemcpy(dst: 0x555555550000, src: buffer 2 + 255, size: 1, kind: DeviceToHost) = hipSuccess [read back 1 B]",
            "hipMemset(dst: 0x200010000100, value: 0xab, size: 1) = hipErrorInvalidValue",
            "hipFree(ptr: null) = hipSuccess",
        ],
    );
}

#[test]
fn a_reused_address_is_a_new_buffer() {
    check(
        calls! {
            hipFree(A);
            hipMemset(A + 8, 0, 1);
            hipMallocManaged(A, 64, 0);
        },
        &[
            "hipFree(ptr: buffer 1) = hipSuccess",
            "hipMemset(dst: freed buffer 1 + 8, value: 0x0, size: 1) = hipSuccess",
            "hipMallocManaged(ptr: managed buffer 4, size: 64, flags: Default) = hipSuccess",
        ],
    );
}

#[test]
fn handles_are_numbered_as_they_are_made() {
    const POOL: u64 = 0x810;
    check(
        calls! {
            hipEventRecord(EVENT, NULL_STREAM);
            hipEventRecord(0, PER_THREAD);
            hipStreamDestroy(NON_BLOCKING);
            hipStreamSynchronize(NON_BLOCKING);
            hipStreamCreate(NON_BLOCKING);
            hipDeviceGetDefaultMemPool(POOL, 0);
            hipDeviceGetDefaultMemPool(POOL, 0);
        },
        &[
            "hipEventRecord(event: event 1, stream: null stream) = hipSuccess",
            "hipEventRecord(event: null, stream: per-thread stream) = hipSuccess",
            "hipStreamDestroy(stream: stream 3 (non-blocking)) = hipSuccess",
            "hipStreamSynchronize(stream: stream 0x130) = hipSuccess",
            "hipStreamCreate(stream: stream 4) = hipSuccess",
            "hipDeviceGetDefaultMemPool(pool: pool 1, device: 0) = hipSuccess",
            "hipDeviceGetDefaultMemPool(pool: pool 1, device: 0) = hipSuccess",
        ],
    );
}

#[test]
fn a_launch_shows_its_kernel_and_the_pointers_in_its_arguments() {
    let pair = Value::Bytes([A + 4, 7].map(u64::to_le_bytes).concat());
    check(
        calls! { hipLaunchKernel(COPY, [4, 2, 1], ONE, [pair, "\x01\x02".value()], 0, S2); },
        &[
            "hipLaunchKernel(kernel: copy(float*, float const*), grid: (4, 2, 1), block: (1, 1, 1), \
           args: [[buffer 1 + 4, 0x7], 0x201], shared: 0, stream: stream 2) = hipSuccess",
        ],
    );
}

#[test]
fn notes_say_what_is_missing() {
    check(
        calls! {
            hipNotInTheTable();
            hipDeviceSynchronize().never_returns();
        },
        &[
            "hipNotInTheTable(…) = hipSuccess [not replayable: hrr cannot replay this function]",
            "hipDeviceSynchronize() [never returned]",
        ],
    );
}

#[test]
fn calls_show_the_marker_ranges_around_them() {
    let enter = calls! {
        hostEntersRange("epoch", 1, 0);
        hostEntersRange("step", 3, 0);
    };
    let (leave, call) = (calls! { hostLeavesRange(0); }, calls! { hipInit(0); });
    for (left, range) in [(0, " [in epoch > step #3]"), (1, " [in epoch]"), (2, "")] {
        let steps = [enter.clone(), vec![leave.clone(); left].concat(), call.clone()].concat();
        check(steps, &[&format!("hipInit(flags: 0x0) = hipSuccess{range}")]);
    }
}

#[test]
fn filters_select_by_stream_function_and_kernel() {
    let run = Run::after_set_up(calls! {
        'launch: hipLaunchKernel(COPY, ONE, ONE, args([]), 0, S2);
        'wait: hipStreamSynchronize(NON_BLOCKING);
        'own: hipMemsetAsync_spt(A, 0, 4, NULL_STREAM);
    });
    let text = |text: &str| Some(text.to_owned());
    let on = |stream| Filter { stream: text(stream), ..Filter::default() };
    for (filter, expected) in [
        (on("2"), "launch"),
        (on("stream 3"), "wait"),
        (on("1"), ""),
        (on("null"), "zero_a zero_b"),
        (on("per-thread"), "own"),
        (Filter { function: text("MEMSET"), ..Filter::default() }, "zero_a zero_b own"),
        (Filter { function: text("memset"), calls: Some(11..=14), ..Filter::default() }, "zero_b"),
        (Filter { kernel: text("Copy"), ..Filter::default() }, "launch"),
    ] {
        let mut found = Vec::new();
        let visit = |call: hrr_analysis::FormattedCall| {
            found.push(run.label(call.call));
            Ok::<_, Error>(())
        };
        filter.for_each_match(&run.trace, visit).unwrap();
        assert_eq!(found.join(" "), expected);
    }
}

#[test]
fn buffers_are_found_by_the_names_that_they_are_shown_with() {
    let run = Run::after_set_up(calls! {
        __hipRegisterVar(MODULE, SYMBOL, "_ZN2ns4biasE", "", 0, 4, 0, 0);
        'block: hostAllocatesBlock(B + 64, 32);
    });
    let memory = MemoryState::after(&run.trace, run.number("block")).unwrap();
    for (name, expected) in [
        ("1", Some(("buffer 1", 256, None))),
        ("buffer 3", Some(("pinned buffer 3", 256, None))),
        ("pinned buffer 3", Some(("pinned buffer 3", 256, None))),
        ("pinned buffer 2", None),
        ("block 1", Some(("block 1 in buffer 2", 32, None))),
        ("block 2", None),
        ("ns::bias", Some(("ns::bias", 4, Some(SYMBOL)))),
        ("4", None),
    ] {
        let found =
            memory.named(name).map(|(it, symbol)| (it.allocation.to_string(), it.size, symbol));
        assert_eq!(found, expected.map(|(name, size, symbol)| (name.into(), size, symbol)));
    }
}

#[test]
fn a_timeline_has_a_track_for_each_thread_and_stream() {
    let run = Run::after_set_up(calls! {
        'first: hipLaunchKernel(COPY, ONE, ONE, args([]), 0, NULL_STREAM);
        hipMemsetAsync(A, 0, 4, PER_THREAD).on_thread(2);
        hipEventRecord(EVENT, NON_BLOCKING);
        hipStreamSynchronize(S1);
    });
    let mut bars = Vec::new();
    let tracks = timeline(&run.trace, &Default::default(), |bar| bars.push(bar)).unwrap();
    let bars = bars.iter().filter(|bar| bar.call >= run.number("first"));
    let lines = bars.map(|bar| format!("{}: {} {}", tracks[&bar.track], bar.kind, bar.label));
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [
            "thread 1: call hipLaunchKernel",
            "null stream: kernel copy",
            "thread 2: call hipMemsetAsync",
            "stream of thread 2: copy hipMemsetAsync",
            "thread 1: call hipEventRecord",
            "stream 3 (non-blocking): order hipEventRecord",
            "thread 1: wait hipStreamSynchronize",
        ]
    );
}
