//! Which calls a slice keeps.

use hrr_analysis::{Slice, WindowCut, is_uncut, is_unopened};

use crate::builder::*;

const CONTEXT: u64 = 0x710;
const OTHER_CONTEXT: u64 = 0x720;

fn slice(run: &Run) -> Slice {
    Slice::of(&run.trace, 0, u64::MAX).unwrap()
}

fn labels(run: &Run, calls: impl IntoIterator<Item = u64>) -> String {
    calls.into_iter().map(|call| run.label(call)).collect::<Vec<_>>().join(" ")
}

/// `expected` lists the calls that the call labelled `wanted` cannot do without.
#[track_caller]
fn check(steps: Vec<Step>, expected: &str) {
    let run = Run::after_set_up(steps);
    let mut kept = slice(&run).with_dependencies([run.number("wanted")]);
    assert!(kept.remove(&run.number("wanted")));
    assert_eq!(labels(&run, kept), expected);
}

#[test]
fn work_needs_only_the_objects_that_it_is_given() {
    check(calls! { 'wanted: hipDeviceSynchronize(); }, "");
    check(calls! { 'wanted: hipMemsetAsync(B + 8, 0, 8, S2); }, "malloc_b create_s2");
    check(calls! { 'wanted: hipEventRecord(EVENT, NULL_STREAM); }, "create_event");
    check(
        calls! { 'wanted: hipLaunchKernel(COPY, ONE, ONE, args([A, PINNED]), 0, S1); },
        "malloc_a malloc_pinned create_s1 load get_copy",
    );
}

#[test]
fn an_upload_needs_the_allocations_that_its_bytes_point_to() {
    let upload =
        |word: u64| calls! { 'wanted: hipMemcpyHtoD(A, HOST, 8).uploads(word.to_le_bytes()); };
    check(upload(7), "malloc_a");
    check(upload(B + 16), "malloc_a malloc_b");
}

#[test]
fn a_reused_address_or_handle_needs_its_latest_maker() {
    check(
        calls! {
            hipFree(A);
            hipStreamDestroy(S1);
            'malloc_again: hipMalloc(A, 64);
            'create_again: hipStreamCreate(S1);
            'wanted: hipMemsetAsync(A, 0, 8, S1);
        },
        "malloc_again create_again",
    );
}

#[test]
fn a_free_is_kept_only_if_it_comes_before_the_last_wanted_call() {
    let run = Run::after_set_up(calls! {
        'free_a: hipFree(A);
        'fill_b: hipMemset(B, 0, 8);
        hipFree(B);
    });
    let kept = slice(&run).with_dependencies(["zero_a", "fill_b"].map(|label| run.number(label)));
    assert_eq!(labels(&run, kept), "malloc_a malloc_b zero_a free_a fill_b");
}

#[test]
fn settings_are_kept_without_their_repeats() {
    check(
        calls! {
            'limit: hipDeviceSetLimit(0, 4096);
            hipDeviceSetLimit(0, 4096);
            'device: hipSetDevice(1);
            hipSetDevice(1);
            hipSetDevice(2).on_thread(2);
            'wanted: hipDeviceSynchronize();
        },
        "limit device",
    );
}

#[test]
fn a_kernel_keeps_its_attributes_when_its_handle_is_fetched_again() {
    check(
        calls! {
            'attribute: hipFuncSetAttribute(COPY, 8, 65536);
            'get_again: hipModuleGetFunction(COPY, MODULE, COPY_SYMBOL);
            'wanted: hipLaunchKernel(COPY, ONE, ONE, args([]), 0, NULL_STREAM);
        },
        "load get_copy attribute get_again",
    );
}

#[test]
fn a_context_that_was_pushed_and_popped_is_not_needed() {
    let push = calls! {
        'other: hipCtxCreate(OTHER_CONTEXT, 0, 0);
        'create: hipCtxCreate(CONTEXT, 0, 0);
        'push: hipCtxPushCurrent(OTHER_CONTEXT);
    };
    let pop = calls! { hipCtxPopCurrent(OTHER_CONTEXT); };
    let wanted = calls! { 'wanted: hipDeviceSynchronize(); };
    check([push.clone(), wanted.clone()].concat(), "other create push");
    check([push, pop, wanted].concat(), "other create");
}

#[test]
fn a_launch_in_steps_needs_its_own_steps() {
    check(
        calls! {
            'configure: hipConfigureCall(ONE, ONE, 0, S1);
            hipConfigureCall(ONE, ONE, 0, S2).on_thread(2);
            'argument: hipSetupArgument(args([B]).list()[0].clone(), 8, 0);
            'wanted: hipLaunchByPtr(COPY);
        },
        "malloc_b create_s1 load get_copy configure argument",
    );
}

#[test]
fn a_graph_launch_needs_the_captured_work() {
    check(
        calls! {
            'begin: hipStreamBeginCapture(S1, 0);
            'captured: hipMemsetAsync(B, 0, 8, S1);
            'end: hipStreamEndCapture(S1, GRAPH);
            'instantiate: hipGraphInstantiateWithFlags(EXECUTABLE, GRAPH, 0);
            hipGraphLaunch(EXECUTABLE, S2);
            'wanted: hipGraphLaunch(EXECUTABLE, NULL_STREAM);
        },
        "malloc_b create_s1 begin captured end instantiate",
    );
}

#[test]
fn work_waits_and_failures_are_optional() {
    let run = Run::after_set_up(calls! {
        'failed: hipSetDevice(9).returns(101);
        'record: hipEventRecord(EVENT, S1);
        hipGetLastError();
        hipFree(A);
    });
    let slice = slice(&run);
    assert_eq!(labels(&run, slice.optional_calls()), "zero_a zero_b ready failed record");
    let only_orders = ["zero_a", "ready", "record"].map(|it| slice.only_orders(run.number(it)));
    assert_eq!(only_orders, [false, true, true]);
}

#[test]
fn sources_follow_data_back_through_a_limited_number_of_writers() {
    let run = Run::after_set_up(calls! {
        hipMalloc(C, 256);
        'fill_a: hipMemset(A, 1, 256);
        hipMemset(C, 1, 256);
        'a_to_b: hipMemcpyDtoD(B, A, 256);
        'read: hipMemcpyDtoH(HOST, B, 256);
    });
    let sources = |writers| labels(&run, slice(&run).sources(run.number("read"), writers));
    assert_eq!(sources(0), "read");
    assert_eq!(sources(1), "fill_a a_to_b read");
    assert_eq!(sources(2), "zero_a zero_b fill_a a_to_b read");
}

#[test]
fn areas_are_merged_within_an_allocation() {
    let run = Run::after_set_up(calls! {
        'first: hipMemset(A, 0, 16);
        hipMemset(A + 8, 0, 16);
        hipMemset(A + 64, 0, 8);
        'last: hipLaunchKernel(COPY, ONE, ONE, args([B + 32, 0]), 0, S1);
    });
    let [first, last] = ["first", "last"].map(|label| run.number(label));
    let slice = Slice::of(&run.trace, first, last).unwrap();
    // A kernel may touch the whole of each allocation that it is given.
    assert_eq!(slice.areas(&slice.calls_in(first..=last)), [A..A + 24, A + 64..A + 72, B..B + 256]);
    assert_eq!(
        [B + 255, B + 256].map(|at| slice.allocating_call(at)),
        [Some(run.number("malloc_b")), None]
    );
}

#[test]
fn a_window_keeps_its_calls_and_the_set_up_that_is_still_live() {
    let before = calls! {
        hostAwaitsWindow(1);
        'malloc_a: hipMalloc(A, 256);
        hipMalloc(B, 256);
        hipFree(B);
        'stream: hipStreamCreate(S1);
        hipStreamCreate(S2);
        'range: hostEntersRange("step", 1, 0);
    };
    let window = calls! {
        'begin: hostBeginsSnapshot();
        'end: hostEndsSnapshot();
        'work: hipStreamSynchronize(S1);
        'close: hostClosesWindow();
        'after: hipFree(A);
    };
    let unopened = Run::new(before.clone());
    assert!(is_unopened(&unopened.trace) && WindowCut::of(&unopened.trace).unwrap().is_none());

    let run = Run::new([before, window].concat());
    assert!(is_uncut(&run.trace) && !is_unopened(&run.trace));
    let cut = WindowCut::of(&run.trace).unwrap().unwrap();
    let kept =
        run.trace.calls().map(Result::unwrap).filter(|call| cut.keeps(call)).map(|it| it.number);
    assert_eq!(labels(&run, kept), "malloc_a stream range work");
    assert!(cut.is_closed);
}
