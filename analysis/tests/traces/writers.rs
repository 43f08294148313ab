//! Where the bytes of a readback came from.

use hrr_analysis::{inexact_sources, last_writers};
use hrr_api::Dispatch;

use crate::builder::*;
use crate::findings::{reads, writes};

/// Reads `A` back after `steps`. `expected` is the label of the call that last wrote the byte at
/// `offset`, with a question mark if that is a guess.
#[track_caller]
fn check(steps: Vec<Step>, offset: u64, expected: Option<&str>) {
    let readback = calls! {
        'read: hipMemcpyDtoH(HOST, A, 256);
        hipMemset(A, 9, 256);
    };
    let run = Run::after_set_up([steps, readback].concat());
    let read = run.number("read");
    let writer = last_writers(&run.trace, &[(read, offset)].into()).unwrap().remove(&read);
    let found = writer.map(|it| run.label(it.by.call) + if it.certain { "" } else { "?" });
    assert_eq!(found.as_deref(), expected);
}

#[test]
fn the_last_copy_or_fill_that_covers_the_byte() {
    let steps = calls! {
        'fill: hipMemset(A + 16, 1, 32);
        'copy: hipMemcpyDtoD(A + 32, B, 8);
        hipMemcpyDtoD(B, A, 256);
        hipMemset(A, 1, 256).returns(1);
    };
    for (offset, writer) in
        [(15, "zero_a"), (16, "fill"), (32, "copy"), (39, "copy"), (40, "fill"), (48, "zero_a")]
    {
        check(steps.clone(), offset, Some(writer));
    }
}

#[test]
fn a_pitched_fill_leaves_the_bytes_between_its_rows() {
    let steps = calls! { 'rows: hipMemset2D(A, 64, 1, 8, 2); };
    check(steps.clone(), 71, Some("rows"));
    check(steps, 72, Some("zero_a"));
}

#[test]
fn a_kernel_is_a_guess_unless_its_pointer_is_const() {
    let launch =
        |to, from| calls! { 'launch: hipLaunchKernel(COPY, ONE, ONE, args([to, from]), 0, S1); };
    check(launch(A, B), 0, Some("launch?"));
    check(launch(B, A), 0, Some("zero_a"));
    // A kernel that is given a later part of the buffer does not displace a known writer.
    check(launch(A + 128, B), 0, Some("zero_a"));
}

#[test]
fn new_memory_has_no_writer() {
    check(calls! { hipFree(A); hipMalloc(A, 256); }, 0, None);
    check(calls! { hostAllocatesBlock(A, 64); }, 63, None);
    check(calls! { hostAllocatesBlock(A, 64); }, 64, Some("zero_a"));
}

#[test]
fn captured_work_writes_when_its_graph_is_launched() {
    let capture = calls! {
        hipStreamBeginCapture(S1, 0);
        hipMemsetAsync(A, 1, 256, S1);
        hipStreamEndCapture(S1, GRAPH);
        hipGraphInstantiateWithFlags(EXECUTABLE, GRAPH, 0);
    };
    check(capture.clone(), 0, Some("zero_a"));
    check(
        [capture, calls! { 'launch: hipGraphLaunch(EXECUTABLE, S1); }].concat(),
        0,
        Some("launch"),
    );
}

#[test]
fn inexact_results_taint_what_is_computed_from_them() {
    let run = Run::after_set_up(calls! {
        'sine: hipLaunchKernel(COPY, ONE, ONE, args([A, B]), 0, NULL_STREAM);
        'exact: hipLaunchKernel(COPY, ONE, ONE, args([B, A]), 0, NULL_STREAM);
        hipMemset(B + 8, 0, 8);
        'read: hipMemcpyDtoH(HOST, B, 256);
    });
    let [sine, exact, read] = ["sine", "exact", "read"].map(|label| run.number(label));
    let seen = |dispatch| vec![Dispatch { kernel: COPY_SYMBOL.into(), ..dispatch }];
    for (offset, is_tainted) in [(7, true), (8, false), (15, false), (16, true), (32, false)] {
        let observed = [
            (sine, seen(Dispatch { inexact: vec!["v_sin_f32".into()], ..writes(A, 4) })),
            (exact, seen(Dispatch { writes: writes(B, 32).writes, ..reads(A, 64) })),
        ];
        let mut found =
            inexact_sources(&run.trace, observed.into(), &[(read, offset)].into()).unwrap();
        let source = (sine, vec!["v_sin_f32".to_string()]);
        assert_eq!(found.remove(&read), is_tainted.then_some(source), "offset {offset}");
    }
}
