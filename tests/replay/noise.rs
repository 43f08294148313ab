//! `--tolerance auto`, runs that diverge, and the types by which readbacks are compared.

use hrr_format::Flow;
use serde_json::json;

use crate::harness::{Lab, Output, TRACE, Target, python_with_numpy};

const NOISE: &str = "training/noise";

on!([main, nvidia]: noise_passes_and_a_changed_weight_does_not, a_fault_after_a_differing_count_is_a_divergence);
on!([main]: types_are_declared_or_guessed, a_race_is_not_noise);

fn noise_passes_and_a_changed_weight_does_not(target: Target) {
    let lab = Lab::with(target, NOISE, &["training"]);
    lab.replay(&[], 1);
    let report = lab.replay(&["--tolerance=AUTO"], 0);
    assert_eq!([&report["verdict"], &report["tolerance"]], ["within_tolerance", "auto"]);
    for passed in report["within_tolerance"].as_array().unwrap() {
        let [error, spread] = ["largest_error", "spread"].map(|it| passed[it].as_f64().unwrap());
        assert!(0.0 < error && error <= 4.0 * spread && spread < 0.01, "{passed}");
        assert!(passed["spread_replays"].as_u64().unwrap() >= 5);
    }

    lab.edit_payloads(|_, flow, bytes| {
        if flow == Some(Flow::Upload) {
            bytes[..4].copy_from_slice(&100.1f32.to_le_bytes());
        }
    });
    let report = lab.replay(&["--tolerance=auto"], 1);
    let all = report["differences"].as_array().unwrap();
    assert_eq!(all.len(), 6);
    assert!(all.iter().all(|it| it["cause"]["kind"] == "repeatable"), "{report:#}");
    assert_eq!([&all[0]["spread"], &all[0]["numbers"]["differing"]], [&json!(0.0), &json!(1)]);
    assert_eq!(all[0]["numbers"]["recorded"][0], "300.0");
}

fn a_fault_after_a_differing_count_is_a_divergence(target: Target) {
    let lab = Lab::with(target, NOISE, &["routing"]);
    for flags in [&[][..], &["--tolerance=auto"], &["--repeat=2"]] {
        let report = lab.replay(flags, 1);
        let [diverged, bytes] = &report["differences"].as_array().unwrap()[..] else {
            panic!("not two")
        };
        assert_eq!(
            [&report["verdict"], &diverged["kind"], &bytes["kind"]],
            ["different", "diverged", "bytes"]
        );
        assert_eq!(diverged["call"], bytes["call"]);
        assert!(diverged["then_call"].as_u64() > diverged["call"].as_u64());
    }
    let text = lab.replay_text(&[]).stdout;
    assert!(text.contains("DIVERGED at call") && !text.contains("FAULT"));
}

fn types_are_declared_or_guessed(target: Target) {
    let lab = Lab::with(target, NOISE, &["untyped"]);
    let at = lab.last_call_with("read back").to_string();
    let save = |buffer, more: &[&str]| {
        lab.on_device(
            &[&["dump", TRACE, "--force", "--save", buffer, "--at", &at, "-o", "a.npy"], more]
                .concat(),
        )
    };
    save("2", &["--dtype=auto"]).exits(0);
    let show = "import numpy; a = numpy.load('a.npy'); print(a.dtype, a.shape, a[63])";
    assert_eq!(
        Output::of(lab.tool(python_with_numpy()).args(["-c", show])).stdout,
        "float32 (64,) 64.0\n"
    );
    assert!(save("2", &[]).exits(0).stderr.contains("its type is f32; --dtype auto"));
    save("3", &["--dtype=auto"]).exits(2).says_only(&["does not tell the type", "--dtype"]);

    lab.edit_payloads(|_, flow, bytes| bytes[0] += u8::from(flow == Some(Flow::Readback)));
    let sources = |list: &serde_json::Value, pointer| -> Vec<_> {
        list.as_array().unwrap().iter().map(|it| it.pointer(pointer).unwrap().clone()).collect()
    };
    assert_eq!(
        sources(&lab.replay(&[], 1)["differences"], "/numbers/type_from"),
        ["declared", "guess"]
    );
    let text = lab.replay_text(&[]).stdout;
    assert_eq!(text.matches("recorded  1.0000001").count(), 2);
    assert_eq!(
        (text.matches("(a guess),").count(), text.matches("recorded  01 00 80 3f").count()),
        (1, 1)
    );
    for (tolerance, second) in [("1e-6", "guess"), ("f32:1e-6", "tolerance")] {
        let report = lab.replay(&["--tolerance", tolerance], 0);
        assert_eq!(sources(&report["within_tolerance"], "/type_from"), ["declared", second]);
    }
    // Replays that agree leave no room.
    assert_eq!(lab.replay(&["--tolerance=auto"], 1)["differences"][0]["spread_replays"], 12);
}

fn a_race_is_not_noise(target: Target) {
    let lab = Lab::with(target, NOISE, &["racing"]);
    assert_eq!(
        lab.replay(&["--tolerance=auto", "--stress"], 1)["differences"][0]["cause"]["kind"],
        "order"
    );
}
