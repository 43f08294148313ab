//! Memory that the host touches with no call: what is recorded of it, and what is caught.

use hrr_format::Value as Arg;
use serde_json::{Value, json};

use crate::harness::{Lab, Target};
use crate::replay::mechanisms::difference;

on!([main, nvidia]:
    a_wrong_write_of_the_device_is_caught, a_missing_write_of_the_device_is_caught,
    without_the_kernel_a_missing_write_is_not_passed, the_hosts_stores_reach_the_kernel,
    a_kernel_that_waits_for_the_host_is_released, results_that_were_never_compared_change_the_verdict,
    a_pointer_that_capture_missed_changes_the_verdict, the_trace_grows_with_the_pages_changed,
    comparing_stands_in_for_the_kernel, a_callback_writes_in_stream_order,
    pinned_memory_gets_its_recorded_address, launches_that_do_not_name_the_memory, a_callback_is_a_wait,
);
on!([main]: a_launch_in_steps_is_followed_on_its_stream, buffers_that_lie_unused_cost_nothing);
on!([main, rocm6]: a_pointer_just_outside_a_buffer_is_followed, fine_grained_memory_is_tracked);
on!([main]: fine_grained_memory_that_is_too_large_changes_the_verdict, first_contents_follow_a_copy_that_had_ended);
on!([rocm7, nvidia]: host_memory_that_the_program_maps_is_tracked);

const WITHIN_REACH: &str = "special/within_reach";

fn comparing(target: Target, fixture: &str, args: &[&str]) -> Lab {
    let mut lab = Lab::new(target);
    lab.set("HRR_CAPTURE_PAGES", "compare");
    lab.capture(fixture, args);
    lab
}

/// Changes an argument of the last launch of `add`.
fn launch_with(lab: &Lab, index: usize, value: u32) {
    let launch = lab.last_call_with("kernel: add");
    lab.edit_calls(|_, call| {
        for arg in call.args.iter_mut().filter(|_| call.number == launch) {
            if let Arg::List(args) = arg
                && let Some(old @ Arg::Bytes(_)) = args.get_mut(index)
            {
                *old = Arg::Bytes(value.to_le_bytes().into());
            }
        }
    });
}

fn the_one_gap(lab: &Lab) -> Value {
    let mut report = lab.replay(&[], 3);
    assert_eq!(report["left_out"].as_array().unwrap().len(), 1);
    report["left_out"][0].take()
}

fn a_wrong_write_of_the_device_is_caught(target: Target) {
    let tracked = Lab::with(target, "special/shared", &["in_turn"]);
    for lab in [tracked, comparing(target, "special/shared", &["in_turn"])] {
        assert_eq!(lab.replay(&[], 0)["counts"]["readbacks"], 2);
        launch_with(&lab, 2, 2000 + (1 << 16));
        let found = difference(&lab, &[]);
        assert_eq!([&found["call"], &found["differing"]], [lab.last_call_with("hostSees"), 64]);
        assert_eq!(found["source"]["allocation"], "pinned buffer 2");
    }
}

fn a_missing_write_of_the_device_is_caught(target: Target) {
    let lab = Lab::with(target, "special/shared", &["in_turn"]);
    launch_with(&lab, 3, 60);
    assert_eq!(difference(&lab, &[])["first_offset"], 240);
}

fn without_the_kernel_a_missing_write_is_not_passed(target: Target) {
    let lab = comparing(target, "special/shared", &["in_turn"]);
    launch_with(&lab, 3, 60);
    assert!(the_one_gap(&lab)["reason"].as_str().unwrap().contains("replayed as host writes"));
}

fn the_hosts_stores_reach_the_kernel(target: Target) {
    let lab = Lab::with(target, "special/shared", &["in_turn"]);
    assert_eq!(lab.replay(&[], 0)["counts"]["bytes_stored_by_host"], 63);
    lab.edit_calls(|name, call| {
        if name == "hostStores" {
            call.args = vec![Arg::List(Vec::new()), Arg::Number(0)];
        }
    });
    assert_eq!(difference(&lab, &[])["call"], lab.last_call_with("hostSees"));
}

fn a_kernel_that_waits_for_the_host_is_released(target: Target) {
    let counts =
        Lab::with(target, "special/shared", &["handshakes"]).replay(&[], 0)["counts"].take();
    assert_eq!([&counts["bytes_stored_by_host"], &counts["allocations_filled"]], [3, 3]);
}

fn pinned_memory_gets_its_recorded_address(target: Target) {
    let counts =
        Lab::with(target, "special/shared", &["scrambled"]).replay(&[], 0)["counts"].take();
    let [placed, translated] =
        ["allocations_at_recorded_address", "pointers_translated"].map(|name| &counts[name]);
    assert_eq!([placed, translated, &counts["readbacks"]], [1, 0, 1]);
}

fn launches_that_do_not_name_the_memory(target: Target) {
    for (word, readbacks) in [("kept_pointer", 100), ("long_pause", 4)] {
        let lab = Lab::with(target, "special/shared", &[word]);
        assert!(lab.replay(&[], 0)["counts"]["readbacks"].as_u64().unwrap() >= readbacks);
    }
}

fn a_callback_is_a_wait(target: Target) {
    let lab = Lab::with(target, "special/shared", &["told_by_callback"]);
    lab.replay(&[], 0);
    lab.edit_calls(|name, _| {
        if name == "hostEntersCallback" {
            *name = "hipGetLastError".into();
        }
    });
    lab.replay(&[], 1);
}

fn results_that_were_never_compared_change_the_verdict(target: Target) {
    let lab = Lab::with(target, "special/shared", &["never_idle"]);
    assert_eq!(the_one_gap(&lab)["function"], "hostGlimpses");
}

fn a_pointer_that_capture_missed_changes_the_verdict(target: Target) {
    let lab = Lab::with(target, "special/shared", &["far_pointer"]);
    assert_eq!(the_one_gap(&lab)["first_call"], lab.last_call_with("uploaded"));
}

fn the_trace_grows_with_the_pages_changed(target: Target) {
    let [small, large] = ["1", "512"].map(|mebibytes| {
        let lab = Lab::with(target, "families/sparse_host_memory", &[mebibytes]);
        lab.info()["counts"]["bytes_stored"].as_u64().unwrap()
    });
    assert!(large <= small + 20 * 4096, "{small} and {large}");
}

fn comparing_stands_in_for_the_kernel(target: Target) {
    for fixture in ["families/variables", "families/callbacks"] {
        assert!(
            comparing(target, fixture, &[]).replay(&[], 0)["counts"]["bytes_stored_by_host"] != 0
        );
    }
    // This fixture fills one half of a buffer while a kernel may be writing the other.
    assert_eq!(
        the_one_gap(&comparing(target, "families/host_memory", &[]))["function"],
        "hostStores"
    );
}

fn a_callback_writes_in_stream_order(target: Target) {
    let lab = Lab::with(target, "families/callbacks", &[]);
    lab.edit_calls(|name, call| {
        if name == "hostRanCallback" {
            call.args.splice(2.., [Arg::List(Vec::new()), Arg::Number(0)]);
        }
    });
    assert_eq!(lab.replay(&[], 1)["differences"][0]["kind"], json!("bytes"));
}

/// The launch is configured before any host memory is tracked.
fn a_launch_in_steps_is_followed_on_its_stream(target: Target) {
    Lab::with(target, "special/launch_in_steps", &[]).verifies(1);
}

/// The fixture itself counts how often capture looks at memory.
fn buffers_that_lie_unused_cost_nothing(target: Target) {
    let lab = Lab::with(target, "special/many_pinned -rdynamic", &[]);
    assert_eq!(lab.replay(&[], 0)["counts"]["readbacks"], 400);
}

fn a_pointer_just_outside_a_buffer_is_followed(target: Target) {
    for part in ["one_before", "one_row_before", "in_the_buffer_before", "at_the_next_buffer"] {
        let lab = Lab::with(target, WITHIN_REACH, &[part]);
        assert_eq!(lab.replay(&[], 0)["counts"]["readbacks"], 1, "{part}");
        assert!(lab.last_call_with("hostSees(src: pinned buffer 3,") > 0, "{part}");
    }
}

fn fine_grained_memory_is_tracked(target: Target) {
    let lab = Lab::with(target, WITHIN_REACH, &["fine_grained"]);
    let counts = lab.replay(&[], 0)["counts"].take();
    assert_eq!([&counts["readbacks"], &counts["bytes_stored_by_host"]], [2, 1]);
    assert!(!Lab::findings(&lab.observe(0)).iter().any(|kind| kind.contains("written")));

    let lab = Lab::with(target, WITHIN_REACH, &["copies_and_stores"]);
    let counts = lab.replay(&[], 0)["counts"].take();
    assert_eq!(counts["bytes_stored_by_host"], 4);
    // If the asynchronous copy has ended when its call returns, the host sees that too.
    assert!((4..=5).contains(&counts["readbacks"].as_u64().unwrap()), "{counts}");

    Lab::with(target, WITHIN_REACH, &["awaited_flag"]).replay(&["--fill=0xA5"], 0);
}

fn first_contents_follow_a_copy_that_had_ended(target: Target) {
    assert_eq!(
        Lab::with(target, WITHIN_REACH, &["polled_copy"]).replay(&[], 0)["counts"]["readbacks"],
        2
    );
}

fn fine_grained_memory_that_is_too_large_changes_the_verdict(target: Target) {
    let mut lab = Lab::new(target);
    lab.pose_as_a_real_gpu();
    lab.capture(WITHIN_REACH, &["large_fine_grained"]);
    assert!(the_one_gap(&lab)["reason"].as_str().unwrap().contains("fine-grained"));
}

fn host_memory_that_the_program_maps_is_tracked(target: Target) {
    let lab = Lab::with(target, "special/mapped_host_memory", &[]);
    assert_eq!(lab.replay(&[], 0)["counts"]["readbacks"], 4);
    lab.check(&["--strict"], 0);
}
