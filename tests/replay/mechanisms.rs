//! Each of replay's mechanisms, with the run that fails without it.

use hrr_format::{Flow, Value as Arg};
use serde_json::{Value, json};

use crate::harness::{Lab, Target};

on!([main]: fresh_memory_is_zero_filled);
on!([main]: a_drain_that_cannot_end_is_given_up);
on!([main, nvidia]: copy_3d_races, copy_2d_races, memset_races, a_repaired_race_needs_no_drain);
on!([main, nvidia]:
    the_fill_is_drained, a_result_of_unwritten_memory_is_a_difference, padding_is_counted_apart,
    a_changed_upload_is_caught, a_changed_readback_is_caught, a_changed_kernel_is_caught,
    a_missing_write_is_not_taken_for_padding, a_changed_status_is_caught,
    scrambled_pointers_need_the_recorded_addresses, polls_become_waits, a_buffer_is_stored_once,
    calls_that_cannot_be_replayed_change_the_verdict,
    a_difference_after_a_left_out_call_says_so, fills_of_host_memory_are_compared,
    pinned_uploads_get_their_bytes_in_stream_order,
);

/// The one difference of a replay that must exit with 1.
#[track_caller]
pub fn difference(lab: &Lab, flags: &[&str]) -> Value {
    let mut report = lab.replay(flags, 1);
    assert_eq!(report["differences"].as_array().unwrap().len(), 1);
    report["differences"][0].take()
}

fn fresh_memory_is_zero_filled(target: Target) {
    let mut lab = Lab::with(target, "fresh_zero", &[]);
    lab.set("HRR_SOFTGPU_FILL", "0xCD");
    assert_eq!(lab.replay(&[], 0)["counts"]["allocations_filled"], 1);
    assert!(
        difference(&lab, &["--fill", "none"])["replayed"]
            .as_str()
            .unwrap()
            .starts_with("0d ce cd cd")
    );
}

/// With `--no-drain`, only replay's wait after a fill orders the fill before the first write.
fn the_fill_is_drained(target: Target) {
    let lab = Lab::with(target, "first_write", &[]);
    let counts = lab.replay(&["--no-drain"], 0)["counts"].take();
    assert_eq!(
        (&counts["allocations_filled"], &counts["bytes_never_written"]),
        (&json!(2), &json!(0))
    );
}

fn a_result_of_unwritten_memory_is_a_difference(target: Target) {
    let found = difference(&Lab::with(target, "fresh_zero", &[]), &["--fill", "0xA5"]);
    assert_eq!(found["cause"]["kind"], "computed_from_unwritten");
    assert!(found["replayed"].as_str().unwrap().starts_with("e5 a5 a5 a5"));
}

fn padding_is_counted_apart(target: Target) {
    let lab = Lab::with(target, "padding", &[]);
    for flags in [&[][..], &["--fill", "0xA5"]] {
        assert_eq!(lab.replay(flags, 0)["counts"]["bytes_never_written"], 48 * 7 + 16 * 16);
    }
}

/// A read on a non-blocking stream overtakes a write on the null stream.
/// `racer` is in the name of the call on the null stream.
fn races(target: Target, variant: &str, racer: &str) -> Value {
    let lab = Lab::with(target, "null_stream_race", &[variant]);
    assert_eq!(lab.replay(&[], 0)["counts"]["drains"], 1);
    assert_eq!(difference(&lab, &["--faithful"])["cause"]["kind"], "race");
    let found = difference(&lab, &["--no-drain"]);
    assert_eq!(found["call"], lab.last_call_with("read back"));
    assert_eq!(found["cause"]["null_stream_call"], lab.last_call_with(racer));
    assert_eq!(found["recorded"], ["5c"; 16].join(" "));
    assert_eq!(found["replayed"], ["a5"; 16].join(" "));
    found
}

fn copy_3d_races(target: Target) {
    assert_eq!(races(target, "3d", "Memcpy3D")["differing"], 512);
}

fn copy_2d_races(target: Target) {
    assert_eq!(races(target, "2d", "Memcpy2DUnaligned")["differing"], 512);
}

fn memset_races(target: Target) {
    assert_eq!(races(target, "memset", "Memset")["differing"], 16);
}

fn a_repaired_race_needs_no_drain(target: Target) {
    let lab = Lab::with(target, "null_stream_race", &["repaired"]);
    assert_eq!(lab.replay(&[], 0)["counts"]["drains"], 0);
    lab.replay(&["--faithful"], 0);
}

fn a_drain_that_cannot_end_is_given_up(target: Target) {
    let lab = Lab::with(target, "special/gate", &[]);
    assert_eq!(lab.replay(&[], 0)["counts"]["drains_abandoned"], 1);
}

/// Flips a bit in the last payload of vector add that flows this way.
fn caught_after_flip(target: Target, flow: Flow, note: &str) {
    let lab = Lab::with(target, "vector_add", &[]);
    let changed = lab.last_call_with(note);
    lab.edit_payloads(|call, its_flow, bytes| {
        if (call, its_flow) == (changed, Some(flow)) {
            bytes[402] ^= 1;
        }
    });
    let found = difference(&lab, &[]);
    assert_eq!(found["call"], lab.last_call_with("read back"));
    assert_eq!((&found["first_offset"], &found["differing"]), (&json!(402), &json!(1)));
    assert_eq!(
        (&found["source"]["allocation"], &found["source"]["offset"]),
        (&json!("buffer 3"), &json!(402))
    );
    assert_eq!(found["cause"]["kind"], "repeatable");
}

fn a_changed_upload_is_caught(target: Target) {
    caught_after_flip(target, Flow::Upload, "uploaded");
}

fn a_changed_readback_is_caught(target: Target) {
    caught_after_flip(target, Flow::Readback, "read back");
}

fn a_changed_kernel_is_caught(target: Target) {
    let subtraction = Lab::with(target, "vector_add -DSIGN=-1", &[]).code_object();
    let lab = Lab::with(target, "vector_add", &[]);
    lab.edit_payloads(|_, _, _| ());
    lab.replay(&[], 0);
    lab.edit_payloads(|_, flow, bytes| {
        if flow.is_none() {
            bytes.clone_from(&subtraction);
        }
    });
    let found = difference(&lab, &[]);
    assert_eq!(found["call"], lab.last_call_with("read back"));
    assert!(found["differing"].as_u64().unwrap() > 1000);
}

fn a_missing_write_is_not_taken_for_padding(target: Target) {
    let lab = Lab::with(target, "vector_add", &[]);
    lab.edit_calls(|_, call| {
        for arg in &mut call.args {
            if let Arg::List(args) = arg
                && let Some(count @ Arg::Bytes(_)) = args.get_mut(3)
            {
                *count = Arg::Bytes(500u32.to_le_bytes().into());
            }
        }
    });
    let found = difference(&lab, &[]);
    assert_eq!(found["cause"]["kind"], "not_written");
    assert_eq!(found["first_offset"].as_u64().unwrap() / 4, 500);
}

fn a_changed_status_is_caught(target: Target) {
    let lab = Lab::with(target, "vector_add", &[]);
    let free = lab.last_call_with("Free");
    lab.edit_calls(|_, call| {
        call.outcome.as_mut().unwrap().status += i32::from(call.number == free)
    });
    let found = difference(&lab, &[]);
    assert_eq!([&found["call"], &found["recorded"], &found["replayed"]], [free, 1, 0]);
}

fn scrambled_pointers_need_the_recorded_addresses(target: Target) {
    let lab = Lab::with(target, "linked_list", &["hashed"]);
    let counts = lab.replay(&[], 0)["counts"].take();
    assert_eq!(
        [&counts["allocations_at_recorded_address"], &counts["pointers_translated"]],
        [13, 0]
    );
    lab.replay(&["--faithful"], 1);

    let lab = Lab::with(target, "linked_list", &[]);
    assert!(lab.replay(&["--faithful"], 0)["counts"]["pointers_translated"].as_u64().unwrap() > 22);
}

fn polls_become_waits(target: Target) {
    let lab = Lab::with(target, "polling", &[]);
    let unready = lab.calls().iter().filter(|call| call["status"] == 600).count() as u64;
    assert!(unready >= 2);
    assert!(
        lab.replay(&["--no-drain"], 0)["counts"]["queries_skipped"].as_u64().unwrap() >= unready
    );
}

fn a_buffer_is_stored_once(target: Target) {
    let counts = Lab::with(target, "repeated_upload", &[]).info()["counts"].take();
    assert_eq!([&counts["bytes_uploaded"], &counts["bytes_stored"]], [1000 * 65536, 65536]);
    assert!(counts["file_bytes"].as_u64().unwrap() < 16 * 65536);
}

/// A copy that one runtime accepts and another rejects.
#[test]
fn a_call_that_another_runtime_rejects_is_named() {
    let mut lab = Lab::with(Target::Rocm6, "managed_copy_2d", &[]);
    lab.target = Target::EarlyRocm6;
    let report = lab.replay_text(&[]).exits(1).stdout;
    insta::assert_snapshot!(report);

    // The failed call is kept, and fails again where it failed.
    lab.capture("managed_copy_2d", &[]);
    lab.replay(&[], 0);
    lab.target = Target::Rocm6;
    let found = difference(&lab, &[]);
    assert_eq!(
        (&found["function"], &found["recorded"], &found["replayed"]),
        (&json!("hipMemcpy2D"), &json!(1), &json!(0))
    );
}

fn calls_that_cannot_be_replayed_change_the_verdict(target: Target) {
    let mut report = Lab::with(target, "special/beyond", &[]).replay(&[], 3);
    let gap = report["left_out"][0].take();
    assert!(gap["function"].as_str().unwrap().ends_with("DestroyExternalMemory"));
    assert_eq!([&gap["count"], &report["counts"]["readbacks"]], [2, 1]);
}

/// The launch becomes a call from a runtime that is newer than the table.
fn a_difference_after_a_left_out_call_says_so(target: Target) {
    let lab = Lab::with(target, "vector_add", &[]);
    let launch = lab.last_call_with("LaunchKernel(");
    lab.edit_calls(|name, call| {
        name.push_str(if call.number == launch { "OfTomorrow" } else { "" })
    });
    assert_eq!(difference(&lab, &[])["cause"]["left_out_call"], launch);
}

fn fills_of_host_memory_are_compared(target: Target) {
    let lab = Lab::with(target, "fills", &[]);
    let fill = lab.last_call_with("value: 0x45");
    lab.edit_calls(|_, call| {
        if call.number == fill {
            call.args[1] = Arg::Number(0x46);
        }
    });
    let found = difference(&lab, &[]);
    assert_eq!([&found["call"], &found["differing"]], [fill, 32]);
}

fn pinned_uploads_get_their_bytes_in_stream_order(target: Target) {
    let lab = Lab::with(target, "special/lucky_reuse", &[]);
    lab.replay(&[], 0);
    let found = difference(&lab, &["--no-drain"]);
    assert_eq!(
        [&found["replayed"], &found["cause"]["kind"]],
        ["0b 00 00 00 0b 00 00 00", "unstable"]
    );
}
