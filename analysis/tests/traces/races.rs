//! Each way to order two pieces of work, and the race that is left without it.

use hrr_analysis::CheckReport;
use hrr_api::{Dispatch, Observed};
use hrr_format::{Platform, Value};

use crate::builder::*;
use crate::findings::{assert_findings, check, check_observed, reads, writes};

const RACE: &[&str] = &["race at second with first: 0..256 of buffer 1"];
const POSSIBLE_RACE: &[&str] = &["race? at second with first: 0..256 of buffer 1"];

/// Fills `A` on one stream, makes the calls `between`, and fills `A` on another.
fn fills(first: u64, between: Vec<Step>, second: u64) -> Vec<Step> {
    let first = calls! { 'first: hipMemsetAsync(A, 1, 256, first); };
    let second = calls! { 'second: hipMemsetAsync(A, 2, 256, second); };
    [first, between, second].concat()
}

fn why(checked: &CheckReport) -> &str {
    checked.findings[0].why.as_deref().unwrap()
}

#[test]
fn streams_with_nothing_between_them() {
    for (first, second, expected) in [
        (S1, S1, &[][..]),
        (NON_BLOCKING, NON_BLOCKING, &[]),
        (S1, S2, RACE),
        (S1, NON_BLOCKING, RACE),
        (NULL_STREAM, S1, &[]),
        (S1, NULL_STREAM, &[]),
        (NULL_STREAM, NON_BLOCKING, RACE),
        (NON_BLOCKING, NULL_STREAM, RACE),
        (NULL_STREAM, PER_THREAD, &[]),
        (PER_THREAD, S1, RACE),
    ] {
        println!("stream {first:#x}, then stream {second:#x}");
        check(fills(first, Vec::new(), second), expected);
    }
}

#[test]
fn work_on_the_null_stream_orders_the_blocking_streams_around_it() {
    check(fills(S1, calls! { hipMemsetAsync(B, 0, 4, NULL_STREAM); }, S2), &[]);
    check(fills(S1, calls! { hipMemsetAsync(B, 0, 4, NULL_STREAM); }, NON_BLOCKING), RACE);
}

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    let second_on = |thread| {
        calls! {
            'first: hipMemsetAsync_spt(A, 1, 256, NULL_STREAM);
            'second: hipMemsetAsync_spt(A, 2, 256, NULL_STREAM).on_thread(thread);
        }
    };
    check(second_on(1), &[]);
    check(second_on(2), RACE);
}

#[test]
fn each_device_has_its_own_null_stream() {
    check(fills(NULL_STREAM, calls! { hipSetDevice(0); }, NULL_STREAM), &[]);
    let checked = check(fills(NULL_STREAM, calls! { hipSetDevice(1); }, NULL_STREAM), RACE);
    assert_eq!(
        checked.findings[0].what,
        "call 13 on the null stream writes these bytes, and call 15 on the null stream of device 1 writes these bytes"
    );
}

#[test]
fn events() {
    let record_and_wait = |recorded: u64, waiting: u64| {
        calls! {
            hipEventRecord(EVENT, recorded);
            hipStreamWaitEvent(waiting, EVENT, 0);
        }
    };
    check(fills(S1, record_and_wait(S1, S2), S2), &[]);
    check(fills(S1, record_and_wait(S2, S1), S2), RACE);
    check(fills(S1, record_and_wait(S1, NON_BLOCKING), S2), RACE);
    let through_a_third = [record_and_wait(S1, NON_BLOCKING), record_and_wait(NON_BLOCKING, S2)];
    check(fills(S1, through_a_third.concat(), S2), &[]);

    let recorded_too_early = calls! { hipEventRecord(EVENT, S1); };
    let rest = fills(S1, calls! { hipStreamWaitEvent(S2, EVENT, 0); }, S2);
    check([recorded_too_early, rest].concat(), RACE);
    let waited_too_early = calls! {
        hipStreamWaitEvent(S2, EVENT, 0);
        hipEventRecord(EVENT, S1);
    };
    check(fills(S1, waited_too_early, S2), RACE);
}

#[test]
fn the_host_waits() {
    const NOT_READY: i32 = 600;
    for (row, (between, expected)) in [
        (calls! { hipStreamSynchronize(S1); }, &[][..]),
        (calls! { hipStreamSynchronize(S2); }, RACE),
        (calls! { hipDeviceSynchronize(); }, &[]),
        (calls! { hipStreamQuery(S1); }, &[]),
        (calls! { hipStreamQuery(S1).returns(NOT_READY); }, RACE),
        (calls! { hipEventRecord(EVENT, S1); hipEventSynchronize(EVENT); }, &[]),
        (calls! { hipEventRecord(EVENT, S2); hipEventSynchronize(EVENT); }, RACE),
        (calls! { hipEventRecord(EVENT, S1); hipEventQuery(EVENT); }, &[]),
        (calls! { hipEventRecord(EVENT, S1); hipEventQuery(EVENT).returns(NOT_READY); }, RACE),
        // A free waits for the device, and so does a copy to pageable memory for its stream.
        (calls! { hipFree(B); }, &[]),
        (calls! { hipMemcpyDtoHAsync(HOST, B, 4, S1); }, &[]),
        (calls! { hipMemcpyDtoHAsync(PINNED, B, 4, S1); }, RACE),
    ]
    .into_iter()
    .enumerate()
    {
        println!("row {row}");
        check(fills(S1, between, S2), expected);
    }
}

#[test]
fn a_synchronous_call_blocks_only_if_it_touches_host_memory() {
    let then_fill = calls! { 'second: hipMemsetAsync(A, 2, 256, NON_BLOCKING); };
    check([calls! { 'first: hipMemcpyHtoD(A, HOST, 256); }, then_fill.clone()].concat(), &[]);
    let checked = check([calls! { 'first: hipMemcpyDtoD(A, B, 256); }, then_fill].concat(), RACE);
    assert_eq!(
        why(&checked),
        "the null stream and a non-blocking stream do not wait for each other; \
         call 13 looks synchronous, but on device memory it returns at once"
    );
}

#[test]
fn only_shared_bytes_with_a_writer_race() {
    check(
        calls! {
            hipMemsetAsync(A, 1, 128, S1);
            hipMemsetAsync(A + 128, 2, 128, S2);
        },
        &[],
    );
    check(
        calls! {
            'first: hipMemsetAsync(A, 1, 130, S1);
            'second: hipMemsetAsync(A + 128, 2, 128, S2);
        },
        &["race at second with first: 128..130 of buffer 1"],
    );
    check(
        calls! {
            hipMemcpyDtoDAsync(B, A, 256, S1);
            hipMemcpyDtoHAsync(PINNED, A, 256, S2);
        },
        &[],
    );
    check(
        calls! {
            'first: hipMemcpyDtoDAsync(B, A, 256, S1);
            'second: hipMemsetAsync(A, 2, 256, S2);
        },
        RACE,
    );
    // The rows of two pitched fills interleave.
    check(
        calls! {
            hipMemset2DAsync(A, 64, 1, 32, 4, S1);
            hipMemset2DAsync(A + 32, 64, 2, 32, 4, S2);
        },
        &[],
    );
}

#[test]
fn a_stream_ordered_free_races_with_work_on_other_streams() {
    let free_on = |stream: u64| {
        calls! {
            hipMallocAsync(C, 64, S1);
            hipStreamSynchronize(S1);
            'fill: hipMemsetAsync(C, 0, 64, S2);
            'free: hipFreeAsync(C, stream);
        }
    };
    check(free_on(S2), &[]);
    check(free_on(S1), &["race at free with fill: 0..64 of pooled buffer 4"]);
}

#[test]
fn a_kernel_is_guessed_from_its_signature_unless_it_was_observed() {
    let launches = |first: [u64; 2], second: [u64; 2]| {
        calls! {
            'first: hipLaunchKernel(COPY, ONE, ONE, args(first), 0, S1);
            'second: hipLaunchKernel(COPY, ONE, ONE, args(second), 0, S2);
        }
    };
    check(launches([B, A], [PINNED, A]), &[]);
    let both_write = launches([A, B], [A, B]);
    let guessed = &check(both_write.clone(), POSSIBLE_RACE).findings[0];
    assert!(guessed.is_guess);
    assert_eq!(
        guessed.race.as_ref().unwrap().describe("it"),
        "call 13 on stream 1 may write it, and call 14 on stream 2 may write it"
    );

    let atomics = || Dispatch { atomics: writes(A, 4).writes, ..Dispatch::default() };
    for (first, second, expected) in [
        (writes(A, 128), writes(A + 128, 128), &[][..]),
        (writes(A, 128), reads(A + 64, 128), &["race at second with first: 64..128 of buffer 1"]),
        (atomics(), atomics(), &[]),
        (atomics(), reads(A, 8), &["race at second with first: 0..4 of buffer 1"]),
    ] {
        check_observed(both_write.clone(), vec![("first", first), ("second", second)], expected);
    }
}

#[test]
fn a_launch_in_steps_runs_on_the_stream_that_its_thread_configured() {
    let run = Run::after_set_up(calls! {
        hipConfigureCall(ONE, ONE, 0, S1);
        hipConfigureCall(ONE, ONE, 0, S2).on_thread(2);
        'launch: hipLaunchByPtr(COPY);
        'fill: hipMemsetAsync(A, 0, 256, S2);
    });
    let seen = Dispatch { kernel: COPY_SYMBOL.into(), ..writes(A, 256) };
    let observed = [(run.number("launch"), vec![seen])].into();
    let checked = hrr_analysis::check(&run.trace, observed, false).unwrap();
    assert_findings(&run, &checked, &["race at fill with launch: 0..256 of buffer 1"]);
}

#[test]
fn a_wait_for_a_value_leaves_the_order_unchecked() {
    let checked = check(fills(S1, calls! { hipStreamWaitValue32(S2, B, 1, 0, 0xff); }, S2), &[]);
    let reason = "a stream was waiting for a value, so the order is not known";
    assert_eq!(checked.unchecked, [(reason.into(), 1)].into());
}

const N1: u64 = 0x610;
const N2: u64 = 0x620;
const NODES_RACE: &[&str] = &["race at launch with launch: 0..256 of buffer 1"];

/// The parameters of a node that fills 256 bytes.
fn fill_node(to: u64) -> Value {
    [to, 1, 1, 0, 0, 256].value()
}

/// Launches a graph of two nodes that both fill `A`, with no edge but what the edits add.
fn two_nodes(graph_edits: Vec<Step>, executable_edits: Vec<Step>) -> Vec<Step> {
    let nodes = calls! {
        hipGraphCreate(GRAPH, 0);
        hipGraphAddMemsetNode(N1, GRAPH, EMPTY, 0, fill_node(A));
        hipGraphAddMemsetNode(N2, GRAPH, EMPTY, 0, fill_node(A));
    };
    let instantiate = calls! { hipGraphInstantiateWithFlags(EXECUTABLE, GRAPH, 0); };
    let launch = calls! { 'launch: hipGraphLaunch(EXECUTABLE, S1); };
    [nodes, graph_edits, instantiate, executable_edits, launch].concat()
}

#[test]
fn graph_nodes_are_ordered_by_their_edges() {
    let checked = check(two_nodes(Vec::new(), Vec::new()), NODES_RACE);
    assert_eq!(why(&checked), "no path of edges leads from one node to the other");
    let race = &checked.findings[0];
    assert_eq!([race.other.as_ref().unwrap().node, race.at.node], [Some(14), Some(15)]);

    let edge = calls! { hipGraphAddDependencies(GRAPH, [N1], [N2], 1); };
    let no_edge = calls! { hipGraphRemoveDependencies(GRAPH, [N1], [N2], 1); };
    check(two_nodes(edge.clone(), Vec::new()), &[]);
    check(two_nodes([edge.clone(), no_edge].concat(), Vec::new()), NODES_RACE);
    // An executable graph is a copy, which later edits of the graph do not change.
    check(two_nodes(Vec::new(), edge), NODES_RACE);
}

#[test]
fn edited_graph_nodes_do_what_they_were_last_told() {
    check(two_nodes(calls! { hipGraphDestroyNode(N2); }, Vec::new()), &[]);
    check(two_nodes(calls! { hipGraphMemsetNodeSetParams(N2, fill_node(B)); }, Vec::new()), &[]);
    let retarget = calls! { hipGraphExecMemsetNodeSetParams(EXECUTABLE, N2, fill_node(B)); };
    check(two_nodes(Vec::new(), retarget), &[]);
    check(two_nodes(Vec::new(), calls! { hipGraphNodeSetEnabled(EXECUTABLE, N2, 0); }), &[]);
    check(two_nodes(Vec::new(), calls! { hipGraphNodeSetEnabled(EXECUTABLE, N2, 1); }), NODES_RACE);
}

#[test]
fn a_graph_is_ordered_with_its_stream_and_by_its_event_nodes() {
    let fill_then_launch = |first_node: Vec<Step>, stream: u64| {
        let fill = calls! {
            'first: hipMemsetAsync(A, 1, 256, S1);
            hipEventRecord(EVENT, S1);
            hipGraphCreate(GRAPH, 0);
        };
        let launch = calls! {
            hipGraphAddMemsetNode(N2, GRAPH, [N1], 1, fill_node(A));
            hipGraphInstantiateWithFlags(EXECUTABLE, GRAPH, 0);
            'second: hipGraphLaunch(EXECUTABLE, stream);
        };
        [fill, first_node, launch].concat()
    };
    let empty = calls! { hipGraphAddEmptyNode(N1, GRAPH, EMPTY, 0); };
    let waits = calls! { hipGraphAddEventWaitNode(N1, GRAPH, EMPTY, 0, EVENT); };
    let records = calls! { hipGraphAddEventRecordNode(N1, GRAPH, EMPTY, 0, EVENT); };
    check(fill_then_launch(empty.clone(), S1), &[]);
    check(fill_then_launch(empty, S2), RACE);
    check(fill_then_launch(waits, S2), &[]);
    check(fill_then_launch(records, S2), RACE);
}

#[test]
fn a_captured_graph_keeps_the_order_of_its_streams() {
    let capture = |between: Vec<Step>| {
        let fork = calls! {
            hipStreamBeginCapture(S1, 0);
            hipEventRecord(EVENT, S1);
            hipStreamWaitEvent(S2, EVENT, 0);
        };
        let join = calls! {
            hipEventRecord(EVENT, S2);
            hipStreamWaitEvent(S1, EVENT, 0);
            hipStreamEndCapture(S1, GRAPH);
            hipGraphInstantiateWithFlags(EXECUTABLE, GRAPH, 0);
        };
        [fork, fills(S1, between, S2), join].concat()
    };
    let launch = calls! { 'launch: hipGraphLaunch(EXECUTABLE, S1); };
    let event = calls! {
        hipEventRecord(EVENT, S1);
        hipStreamWaitEvent(S2, EVENT, 0);
    };
    // Captured work does not run until the graph is launched.
    check(capture(Vec::new()), &[]);
    check([capture(Vec::new()), launch.clone()].concat(), NODES_RACE);
    check([capture(event), launch].concat(), &[]);
}

#[test]
fn a_graph_whose_child_was_handed_out_is_unchecked() {
    let checked = check(
        two_nodes(calls! { hipGraphChildGraphNodeGetGraph(N1, GRAPH + 1); }, Vec::new()),
        &[],
    );
    assert_eq!(checked.unchecked.into_values().collect::<Vec<_>>(), [1]);
}

#[test]
fn the_advice_names_the_streams_and_the_platform() {
    let checked = check(fills(S1, Vec::new(), NON_BLOCKING), RACE);
    let race = &checked.findings[0];
    assert_eq!(
        race.what,
        "call 13 on stream 1 writes these bytes, and call 14 on stream 3 (non-blocking) writes these bytes"
    );
    assert_eq!(why(&checked), "the calls are on two streams, with no event or wait between them");
    assert_eq!(
        race.fix.as_deref().unwrap(),
        "before call 14, hipStreamSynchronize on stream 1; \
         or hipEventRecord there and hipStreamWaitEvent on stream 3 (non-blocking)"
    );

    let run = Run::on(
        Platform::Nvidia,
        calls! {
            cuMemAlloc_v2(A, 256);
            cuStreamCreate(S1, 0);
            'first: cuMemsetD8Async(A, 1, 256, S1);
            'second: cuMemsetD8Async_ptsz(A, 2, 256, NULL_STREAM);
        },
    );
    let checked = hrr_analysis::check(&run.trace, Observed::new(), false).unwrap();
    assert_findings(&run, &checked, RACE);
    assert_eq!(
        checked.findings[0].fix.as_deref().unwrap(),
        "before call 4, cudaStreamSynchronize on stream 1; \
         or cudaEventRecord there and cudaStreamWaitEvent on the stream of thread 1"
    );
}

#[test]
fn a_timing_that_succeeds_is_a_wait() {
    let time = |status| calls! { hipEventRecord(EVENT, S1); hipEventElapsedTime(0, EVENT, EVENT).returns(status); };
    check(fills(S1, time(0), S2), &[]);
    check(fills(S1, time(600), S2), RACE);
}

#[test]
fn a_copy_of_no_bytes_waits_for_nothing() {
    check(fills(S1, calls! { hipMemcpyDtoH(HOST, B, 4); }, S2), &[]);
    check(fills(S1, calls! { hipMemcpyDtoH(HOST, B, 0); }, S2), RACE);
}

#[test]
fn a_callback_that_is_on_two_streams_does_not_say_which_is_done() {
    let begun = |times: usize| {
        let queued = calls! { hipStreamAddCallback(S1, 8, 9, 0); hipStreamAddCallback(NON_BLOCKING, 8, 9, 0); };
        let begins = calls! { hostEntersCallback(8, 9).on_thread(hrr_format::NO_THREAD); };
        fills(S1, [vec![queued], vec![begins; times]].concat().concat(), S2)
    };
    check(begun(0), RACE);
    check(begun(1), POSSIBLE_RACE);
    check(begun(2), &[]);
}

#[test]
fn a_variable_keeps_its_accesses_when_its_address_is_taken() {
    check(
        calls! {
            __hipRegisterVar(MODULE, SYMBOL, "sums", "", 0, 16, 0, 0);
            'first: hipMemcpyToSymbolAsync(SYMBOL, A, 16, 0, 3, S1);
            hipGetSymbolAddress(C, SYMBOL);
            'second: hipMemsetAsync(C, 0, 16, S2);
        },
        &["race at second with first: 0..16 of variable 4"],
    );
}

/// The clock of work that waits for this many streams is kept in a shorter form.
#[test]
fn the_null_stream_orders_very_many_streams() {
    let streams = || (0..100).map(|nth| (0x1000 + 16 * nth, A + nth));
    let on_each = |step: fn(u64, u64) -> Vec<Step>| {
        streams().flat_map(|(stream, at)| step(stream, at)).collect::<Vec<_>>()
    };
    let between = [
        on_each(|stream, _| calls! { hipStreamCreate(stream); }),
        on_each(|stream, at| calls! { hipMemsetAsync(at, 1, 1, stream); }),
        calls! { hipMemsetAsync(B, 0, 4, NULL_STREAM); },
    ]
    .concat();
    let then = |last: Vec<Step>| [between.clone(), last].concat();
    check(then(calls! { hipMemsetAsync(A, 2, 100, S1); }), &[]);
    check(
        then(
            calls! { hipStreamSynchronize(NULL_STREAM); hipMemsetAsync(A, 2, 100, NON_BLOCKING); },
        ),
        &[],
    );
    check(
        then(calls! { 'last: hipMemsetAsync(A + 7, 2, 1, NON_BLOCKING); }),
        &["race at last with 120: 7..8 of buffer 1"],
    );
}
