//! What `check` finds besides races.

use hrr_analysis::{CheckReport, Finding};
use hrr_api::{Dispatch, Observed};
use hrr_format::{Exit, NO_THREAD, Platform};

use crate::builder::*;

/// Compares the findings with lines such as `race? at second with first: 0..256 of buffer 1`.
/// A question mark says that the finding is not certain.
#[track_caller]
pub fn assert_findings(run: &Run, checked: &CheckReport, expected: &[&str]) {
    let line = |finding: &Finding| {
        let kind = serde_json::to_value(finding.kind).unwrap();
        let doubt = if finding.certain { "" } else { "?" };
        let mut line =
            format!("{}{doubt} at {}", kind.as_str().unwrap(), run.label(finding.at.call));
        if let Some(other) = &finding.other {
            line += &format!(" with {}", run.label(other.call));
        }
        if let Some(bytes) = &finding.bytes {
            let end = bytes.offset + bytes.length as i64;
            line += &format!(": {}..{end} of {}", bytes.offset, bytes.buffer.allocation);
        }
        line
    };
    assert_eq!(checked.findings.iter().map(line).collect::<Vec<_>>(), expected);
}

#[track_caller]
pub fn check(steps: Vec<Step>, expected: &[&str]) -> CheckReport {
    check_observed(steps, Vec::new(), expected)
}

/// `observed` gives, for labelled launches of `COPY`, what the kernel was seen to touch.
#[track_caller]
pub fn check_observed(
    steps: Vec<Step>,
    observed: Vec<(&str, Dispatch)>,
    expected: &[&str],
) -> CheckReport {
    let run = Run::after_set_up(steps);
    let observed = observed.into_iter().map(|(label, dispatch)| {
        (run.number(label), vec![Dispatch { kernel: COPY_SYMBOL.into(), ..dispatch }])
    });
    let checked = hrr_analysis::check(&run.trace, observed.collect(), false).unwrap();
    assert_findings(&run, &checked, expected);
    checked
}

#[track_caller]
fn check_ending(steps: Vec<Step>, exit: Exit, expected: &[&str]) -> CheckReport {
    let run = Run::ending(Platform::Amd, steps, exit);
    let checked = hrr_analysis::check(&run.trace, Observed::new(), false).unwrap();
    assert_findings(&run, &checked, expected);
    checked
}

pub fn writes(start: u64, len: u64) -> Dispatch {
    Dispatch { writes: Vec::from_iter(Some(start..start + len)), ..Dispatch::default() }
}

pub fn reads(start: u64, len: u64) -> Dispatch {
    Dispatch { reads: Vec::from_iter(Some(start..start + len)), ..Dispatch::default() }
}

#[test]
fn a_sound_run_is_counted() {
    let checked = check(
        calls! {
            hipLaunchKernel(COPY, ONE, ONE, args([B, A]), 0, S1);
            hipMemcpyDtoH(HOST, B, 256);
        },
        &[],
    );
    // The set-up has 12 calls, and fills on the null stream.
    assert_eq!((checked.calls, checked.streams), (14, 2));
    assert_eq!((checked.launches_guessed, checked.launches_observed), (1, 0));
    assert!(checked.unchecked.is_empty() && checked.missing.is_empty());
}

#[test]
fn use_after_free() {
    check(
        calls! {
            'free: hipFree(A);
            'fill: hipMemset(A + 16, 0, 32);
        },
        &["use_after_free at fill with free: 16..48 of buffer 1"],
    );
    check(
        calls! {
            'free: hipFree(A);
            'launch: hipLaunchKernel(COPY, ONE, ONE, args([B, A + 8]), 0, S1);
        },
        &["use_after_free? at launch with free: 8..9 of buffer 1"],
    );
    check(
        calls! {
            'free: hipFree(A);
            'again: hipFree(A).returns(1);
        },
        &["use_after_free at again with free: 0..0 of buffer 1"],
    );
    check(
        calls! {
            hipFree(A);
            hipMalloc(A, 64);
            hipMemset(A + 16, 0, 32);
        },
        &[],
    );
}

#[test]
fn out_of_bounds() {
    check(calls! { hipMemset(A + 4, 0, 252); }, &[]);
    let checked = check(
        calls! { 'fill: hipMemset(A + 4, 0, 256); },
        &["out_of_bounds at fill: 4..260 of buffer 1"],
    );
    assert_eq!(checked.findings[0].what, "the access ends 4 B past the end of the buffer");
    // The last of four rows of 8 bytes starts at offset 3 * 80, or 3 * 84.
    check(calls! { hipMemset2D(A, 80, 0, 8, 4); }, &[]);
    check(
        calls! { 'fill: hipMemset2D(A, 84, 0, 8, 4); },
        &["out_of_bounds at fill: 0..260 of buffer 1"],
    );
}

#[test]
fn an_observed_kernel_goes_out_of_bounds() {
    let launch = calls! { 'launch: hipLaunchKernel(COPY, ONE, ONE, args([B, A]), 0, S1); };
    check_observed(launch.clone(), vec![("launch", writes(B, 256))], &[]);
    check_observed(
        launch,
        vec![("launch", writes(B, 260))],
        &["out_of_bounds at launch: 256..257 of buffer 2"],
    );
}

#[test]
fn never_written() {
    let read_after_writing = |written: u64| {
        calls! {
            'malloc: hipMalloc(C, 64);
            hipMemset(C, 0, written);
            'read: hipMemcpyDtoH(HOST, C, 64);
        }
    };
    check(read_after_writing(0), &["never_written at read with malloc: 0..64 of buffer 4"]);
    // A copy may include an unused end, and a gap of under 16 bytes is taken for padding.
    check(read_after_writing(48), &["never_written? at read with malloc: 48..64 of buffer 4"]);
    check(read_after_writing(49), &[]);
    check(read_after_writing(64), &[]);
}

#[test]
fn a_kernel_may_write_only_through_a_pointer_that_is_not_const() {
    check(
        calls! {
            hipMalloc(C, 64);
            hipLaunchKernel(COPY, ONE, ONE, args([C, A]), 0, NULL_STREAM);
            hipMemcpyDtoH(HOST, C, 64);
        },
        &[],
    );
    check(
        calls! {
            'malloc: hipMalloc(C, 64);
            'launch: hipLaunchKernel(COPY, ONE, ONE, args([A, C]), 0, NULL_STREAM);
        },
        &["never_written? at launch with malloc: 0..64 of buffer 4"],
    );
}

#[test]
fn host_pointer() {
    check(calls! { hipLaunchKernel(COPY, ONE, ONE, args([A, PINNED]), 0, S1); }, &[]);
    let checked = check(
        calls! { 'launch: hipLaunchKernel(COPY, ONE, ONE, args([A, HOST]), 0, S1); },
        &["host_pointer? at launch"],
    );
    assert_eq!(
        checked.findings[0].why.as_deref(),
        Some("the pointer is at offset 0 of argument 2")
    );
}

#[test]
fn a_host_pointer_in_device_memory_counts_until_it_is_overwritten() {
    const WALK: u64 = 0x420;
    let launch_after_clearing = |cleared: u64| {
        calls! {
            hipModuleGetFunction(WALK, MODULE, "_Z4walkP4Node");
            'upload: hipMemcpyHtoD(A + 8, HOST, 8).uploads((HOST + 64).to_le_bytes());
            hipMemset(cleared, 0, 256);
            'launch: hipLaunchKernel(WALK, ONE, ONE, args([A]), 0, S1);
        }
    };
    check(launch_after_clearing(B), &["host_pointer? at launch with upload"]);
    check(launch_after_clearing(A), &[]);
}

#[test]
fn pinned_memory_changes_before_the_copy_reads_it() {
    check(
        calls! { hipMemcpyHtoDAsync(A, PINNED, 8, S1).source_held([1; 8]).uploads([1; 8]); },
        &[],
    );
    check(
        calls! { 'copy: hipMemcpyHtoDAsync(A, PINNED, 8, S1).source_held([1; 8]).uploads([2; 8]); },
        &["pinned_reuse at copy: 0..8 of pinned buffer 3"],
    );
}

#[test]
fn pinned_memory_is_refilled_for_a_second_copy() {
    let wait_for = |stream: u64| {
        calls! {
            'first: hipMemcpyHtoDAsync(A, PINNED, 8, S1).source_held([1; 8]).uploads([1; 8]);
            hipStreamSynchronize(stream);
            'second: hipMemcpyHtoDAsync(B, PINNED, 8, S1).source_held([2; 8]).uploads([2; 8]);
        }
    };
    check(wait_for(S1), &[]);
    check(wait_for(S2), &["pinned_reuse at second with first: 0..8 of pinned buffer 3"]);
}

#[test]
fn the_host_stores_to_pinned_memory_during_a_copy() {
    let store_at = |offset: u64| {
        let (at, by_host) = (PINNED + offset, 0.value());
        let change = [at.value(), 4.value(), "aaaa".value(), "bbbb".value(), by_host];
        calls! {
            'copy: hipMemcpyHtoDAsync(A, PINNED, 8, S1);
            'store: hostStores([change], 1).on_thread(NO_THREAD);
        }
    };
    check(store_at(6), &["pinned_reuse at store with copy: 6..8 of pinned buffer 3"]);
    check(store_at(8), &[]);
}

#[test]
fn failed_calls() {
    const OUT_OF_MEMORY: i32 = 2;
    const NOT_READY: i32 = 600;
    const ILLEGAL_ADDRESS: i32 = 700;
    check(calls! { 'set: hipSetDevice(9).returns(101); }, &["failed_call at set"]);
    let probe = calls! { 'probe: hipMalloc(C, 1 << 40).returns(OUT_OF_MEMORY); };
    assert_eq!(check(probe.clone(), &[]).harmless_failures, [("hipMalloc".into(), 1)].into());
    check_ending(probe, Exit::Code(1), &["failed_call? at probe"]);
    check(calls! { 'hang: hipDeviceSynchronize().never_returns(); }, &["failed_call? at hang"]);
    check(calls! { hipStreamQuery(S1).returns(NOT_READY); }, &[]);
    check(
        calls! {
            'first: hipStreamSynchronize(S1).returns(ILLEGAL_ADDRESS);
            hipDeviceSynchronize().returns(ILLEGAL_ADDRESS);
        },
        &["failed_call at first"],
    );
}

#[test]
fn leaks_are_always_counted_and_listed_on_request() {
    let run = Run::after_set_up(
        calls! { hipFree(A); hipStreamDestroy(S2); hipStreamDestroy(NON_BLOCKING); },
    );
    let [counted, listed] =
        [false, true].map(|list| hrr_analysis::check(&run.trace, Observed::new(), list).unwrap());
    let leaks = &counted.leaks;
    assert_eq!((leaks.allocations, leaks.bytes, leaks.streams, leaks.events), (2, 512, 1, 1));
    assert_findings(&run, &counted, &[]);
    assert_findings(
        &run,
        &listed,
        &[
            "leak at malloc_b: 0..256 of buffer 2",
            "leak at malloc_pinned: 0..256 of pinned buffer 3",
            "leak at create_s1",
            "leak at create_event",
        ],
    );
    assert_eq!(check(calls! { hipDeviceReset(); }, &[]).leaks.allocations, 0);
}

#[test]
fn declared_blocks_have_their_own_bounds_and_lifetimes() {
    check(
        calls! {
            hostAllocatesBlock(A, 64);
            hostAllocatesBlock(A + 64, 64);
            hipMemset(A, 0, 64);
            'too_long: hipMemset(A, 0, 65);
            'free: hostFreesBlock(A + 64);
            'too_late: hipMemset(A + 64, 0, 8);
            'reuse: hostAllocatesBlock(A + 128, 32);
            'read: hipMemcpyDtoH(HOST, A + 128, 32);
        },
        &[
            "use_after_free at too_late with free: 0..8 of block 2 in buffer 1",
            "out_of_bounds at too_long: 0..65 of block 1 in buffer 1",
            "never_written at read with reuse: 0..32 of block 3 in buffer 1",
        ],
    );
}

#[test]
fn findings_in_blocks_come_before_those_in_whole_allocations() {
    check(
        calls! {
            hostAllocatesBlock(B, 64);
            __hipRegisterVar(MODULE, SYMBOL, "block_sums", "", 0, 4, 0, 0);
            'variable: hipMemcpyToSymbol(SYMBOL, HOST, 8, 0, 1);
            'whole: hipMemset(A, 0, 257);
            'block: hipMemset(B, 0, 65);
        },
        &[
            "out_of_bounds at block: 0..65 of block 1 in buffer 2",
            "out_of_bounds at variable: 0..8 of block_sums",
            "out_of_bounds at whole: 0..257 of buffer 1",
        ],
    );
}

#[test]
fn a_repeated_mistake_is_one_finding() {
    let checked = check(
        calls! {
            'first: hipMemset(A, 0, 300);
            hipMemset(A, 0, 300);
            hipMemset(A, 0, 300);
        },
        &["out_of_bounds at first: 0..300 of buffer 1"],
    );
    assert_eq!(checked.findings[0].count, 3);
}

#[test]
fn an_unknown_function_is_unchecked_and_may_have_written_anything() {
    let checked = check(
        calls! {
            hipMalloc(C, 64);
            hipNotInTheTable();
            hipMemcpyDtoH(HOST, C, 64);
        },
        &[],
    );
    assert_eq!(checked.unchecked, [("hrr cannot replay this function".into(), 1)].into());
}

#[test]
fn an_uncertain_finding_is_a_guess_only_if_it_rests_on_what_a_kernel_may_touch() {
    let checked = check(
        calls! {
            'destroy: hipEventDestroy(0).returns(400);
            'malloc: hipMalloc(C, 64);
            'launch: hipLaunchKernel(COPY, ONE, ONE, args([HOST, C]), 0, NULL_STREAM);
            hipMemset(C, 0, 8);
            'read: hipMemcpyDtoH(HOST, C, 64);
        },
        &[
            "never_written? at launch with malloc: 0..64 of buffer 4",
            "never_written? at read with malloc: 8..64 of buffer 4",
            "host_pointer? at launch",
            "failed_call? at destroy",
        ],
    );
    let guesses: Vec<_> = checked.findings.iter().map(|it| it.is_guess).collect();
    assert_eq!(guesses, [true, false, true, false]);
}

#[test]
fn a_reset_frees_only_its_own_devices_memory() {
    let reset = |device: u64| {
        calls! {
            hipSetDevice(device);
            'reset: hipDeviceReset();
            hipSetDevice(0);
            'fill: hipMemset(A, 0, 8);
        }
    };
    check(reset(1), &[]);
    check(reset(0), &["use_after_free at fill with reset: 0..8 of buffer 1"]);
}

#[test]
fn a_copy_that_infers_its_direction_may_use_freed_memory() {
    const DEFAULT: u64 = 4;
    check(
        calls! {
            hipMallocAsync(C, 64, S1);
            'free: hipFreeAsync(C, S1);
            'copy: hipMemcpyAsync(C, A, 64, DEFAULT, S1);
        },
        &["use_after_free at copy with free: 0..64 of pooled buffer 4"],
    );
}

#[test]
fn a_launch_that_never_returned_has_its_arguments_checked() {
    check(
        calls! {
            'free: hipFree(A);
            'launch: hipLaunchKernel(COPY, ONE, ONE, args([B, A]), 0, S1).never_returns();
        },
        &["use_after_free? at launch with free: 0..1 of buffer 1", "failed_call? at launch"],
    );
}

#[test]
fn a_kernel_that_was_only_guessed_may_have_written_through_const() {
    check(
        calls! {
            'malloc: hipMalloc(C, 64);
            'launch: hipLaunchKernel(COPY, ONE, ONE, args([A, C]), 0, NULL_STREAM);
            'read: hipMemcpyDtoH(HOST, C, 64);
        },
        &[
            "never_written? at launch with malloc: 0..64 of buffer 4",
            "never_written? at read with malloc: 0..64 of buffer 4",
        ],
    );
}

#[test]
fn a_pointer_to_the_end_of_a_buffer_may_write_it() {
    check(
        calls! {
            hipMalloc(C, 64);
            hipLaunchKernel(COPY, ONE, ONE, args([C + 64, A]), 0, NULL_STREAM);
            hipMemcpyDtoH(HOST, C, 64);
        },
        &[],
    );
}

#[test]
fn a_refused_launch_names_its_limit() {
    for (grid, block, why) in [
        ([0, 1, 1], ONE, "its grid has a size of 0"),
        (ONE, [64, 17, 1], "a block of 1088 threads is 64 over the device's limit of 1024"),
    ] {
        let launch =
            calls! { 'launch: hipLaunchKernel(COPY, grid, block, args([B, A]), 0, S1).returns(9); };
        let checked = check(launch, &["failed_call at launch"]);
        assert!(checked.findings[0].why.as_ref().unwrap().ends_with(why));
    }
}

#[test]
fn a_crash_names_the_thread_that_was_in_a_call_during_the_exit() {
    const SIGSEGV: i32 = 11;
    const SIGKILL: i32 = 9;
    let steps = calls! {
        hipMalloc(A, 64);
        hostExits();
        'free: hipFree(A).on_thread(2).never_returns();
    };
    let checked = check_ending(steps.clone(), Exit::Signal(SIGSEGV), &["crash at free"]);
    assert!(
        checked.findings[0].why.as_ref().unwrap().contains("in call 3 while the process exited")
    );
    let killed = check_ending(steps, Exit::Signal(SIGKILL), &[]);
    assert!(killed.missing.last().unwrap().ends_with("in call 3, so it may have hung"));
}

#[test]
fn a_strided_overrun_belongs_to_the_buffer_that_it_began_in() {
    // The last row is nearer to B than to A.
    let rows = (0..4).map(|row| A + row * ((B - A) / 3 - 64)).map(|start| start..start + 8);
    let fault = rows.clone().next_back().map(|row| row.start);
    let seen = Dispatch { writes: rows.take(3).collect(), fault, ..Dispatch::default() };
    let run = Run::after_set_up(
        calls! { 'launch: hipLaunchKernel(COPY, ONE, ONE, args([A, B]), 0, S1); },
    );
    let observed = [(run.number("launch"), vec![Dispatch { kernel: COPY_SYMBOL.into(), ..seen }])];
    let checked = hrr_analysis::check(&run.trace, observed.into_iter().collect(), false).unwrap();
    assert_eq!(checked.findings[0].bytes.as_ref().unwrap().buffer.made_by, run.number("malloc_a"));
}
