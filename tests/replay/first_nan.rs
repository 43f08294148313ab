//! `--first-nan`.

use hrr_format::Flow;
use serde_json::{Value, json};

use crate::analysis::check::has_line;
use crate::harness::{Lab, TRACE, Target};

const SOURCE: &str = "fixtures/training/overflow.hip";

on!([main, nvidia]: harmless_infinities_are_not_blamed, an_overflow_is_blamed_at_its_step, the_trail_leads_to_an_upload_or_far_back);
on!([main]: a_write_through_a_pointer_is_not_put_down_to_the_reader, a_nan_on_one_side_only_is_found, hashes_cannot_be_searched);

fn train(target: Target, words: &[&str]) -> Lab {
    let lab = Lab::new(target);
    lab.capture_with(&["--backtraces"], "training/overflow -g", words);
    lab
}

fn found(lab: &Lab) -> Value {
    let mut report = lab.replay(&["--first-nan"], 1);
    assert_eq!(report["verdict"], "nan");
    report["first_nan"]["found"].take()
}

fn harmless_infinities_are_not_blamed(target: Target) {
    for words in [&[][..], &["graph"]] {
        let report = train(target, words).replay(&["--first-nan"], 0);
        assert_eq!(
            [&report["verdict"], &report["first_nan"]["found"]],
            [&json!("verified"), &Value::Null]
        );
        let reasons =
            report["first_nan"]["passed_over"].as_array().unwrap().iter().map(|it| &it["reason"]);
        assert_eq!(reasons.collect::<Vec<_>>(), ["mask", "stale"]);
    }
}

fn an_overflow_is_blamed_at_its_step(target: Target) {
    for words in [&["overflow"][..], &["overflow", "graph"]] {
        let lab = train(target, words);
        assert_eq!(lab.replay(&[], 0)["verdict"], "verified");
        let origin = found(&lab)["origin"].take();
        let (by, output) = (&origin["by"], &origin["output"]);
        assert_eq!([&origin["kind"], &by["range"]], ["launch", "step #6"]);
        assert!(has_line(&by["site"], SOURCE, "The launch that overflows"), "{by}");
        assert_eq!(by.get("node").is_some(), words.contains(&"graph"));
        assert_eq!([&output["type"], &output["type_from"]], ["f32", "signature"]);
        assert_eq!([&output["plus_infinities"], &output["nans"], &output["elements"]], [27, 0, 64]);
        let greatest =
            origin["inputs"].as_array().unwrap().iter().map(|it| it["finite"][1].as_f64().unwrap());
        assert_eq!(greatest.map(|it| format!("{it:.1e}")).collect::<Vec<_>>(), ["2.9e0", "2.0e38"]);
        // The line before it overflows too, and drops the infinity again.
        assert!(
            target == Target::Nvidia
                || has_line(&origin["instruction"], SOURCE, "The product overflows")
        );
        assert!(
            lab.replay_text(&["--first-nan"]).exits(1).stdout.contains("27 +inf in 64 elements")
        );
    }
}

fn the_trail_leads_to_an_upload_or_far_back(target: Target) {
    let origin = found(&train(target, &["batch"]))["origin"].take();
    assert_eq!([&origin["kind"], &origin["by"]["range"]], ["upload", "step #4"]);
    assert!(has_line(&origin["by"]["site"], SOURCE, "The batch goes up"));

    let early = found(&train(target, &["early"]));
    assert_eq!(
        [&early["origin"]["by"]["range"], &early["readback"]["range"]],
        ["step", "step #40"]
    );
    assert!(early["origin"]["by"]["text"].as_str().unwrap().contains("spoil"));

    let lab = Lab::new(target);
    lab.capture_with(&["--range=step", "--nth=40"], "training/overflow -g", &["early"]);
    assert_eq!(found(&lab)["origin"]["kind"], "window");
}

fn a_write_through_a_pointer_is_not_put_down_to_the_reader(target: Target) {
    let lab = train(target, &["pointer"]);
    assert_eq!(found(&lab)["origin"]["kind"], "unseen");
    assert!(lab.replay_text(&["--first-nan"]).stdout.contains("whose origin is not known"));
}

fn a_nan_on_one_side_only_is_found(target: Target) {
    let change = |lab: &Lab, wanted: Flow, from: f32, to: f32| {
        lab.edit_payloads(|_, flow, bytes| {
            if flow == Some(wanted) && *bytes == from.to_le_bytes() {
                *bytes = to.to_le_bytes().into();
            }
        })
    };
    let lab = train(target, &[]);
    change(&lab, Flow::Upload, 10.0, 3e38);
    let new = found(&lab);
    assert_eq!([&new["recorded"], &new["origin"]["kind"]], [&json!(false), &json!("launch")]);

    let lab = train(target, &["overflow"]);
    change(&lab, Flow::Upload, 2e38, 10.0);
    let lost = found(&lab);
    assert_eq!([&lost["reproduced"], &lost["origin"]], [&json!(false), &Value::Null]);
    lab.on_device(&["reduce", TRACE, "--first-nan", "-o", "small.hrr"])
        .exits(2)
        .says_only(&["hrr extract"]);
}

fn hashes_cannot_be_searched(target: Target) {
    let lab = Lab::new(target);
    lab.capture_with(&["--digests-only"], "training/overflow -g", &["overflow"]);
    assert!(
        lab.replay(&["--first-nan"], 3)["missing"][0].as_str().unwrap().contains("not searched")
    );
}
