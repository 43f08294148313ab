use hrr_analysis::{Bar, FindingKind, Track};

use super::timeline::{RaceLine, Step};
use super::*;

/// Markup for each context of the page, a terminal escape, and a right-to-left override.
const HOSTILE: &str = "</title></pre>\"'><script>&amp;\u{1b}\u{202e}";
const AS_TEXT: &str =
    r"&#60;/title&#62;&#60;/pre&#62;&#34;&#39;&#62;&#60;script&#62;&#38;amp;\u{1b}\u{202e}";

/// A page on which every piece of text is `text`.
fn page_with(text: &str) -> String {
    let own = || text.to_owned();
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/format-2.hrr");
    let mut trace = Trace::open(golden.as_ref()).unwrap();
    trace.header.process.command = vec![own()];
    let device = trace.header.device.as_mut().unwrap();
    (device.name, device.runtime_version) = (own(), own());

    let named = || CallRef { stack: vec![own()], ..CallRef::call(1) };
    let finding = Finding {
        kind: FindingKind::Race,
        certain: true,
        at: named(),
        other: Some(named()),
        bytes: None,
        what: own(),
        why: None,
        fix: None,
        count: 1,
        is_guess: false,
        race: None,
    };
    let page = Page {
        path: text.as_ref(),
        trace: &trace,
        headline: text,
        tone: Tone::Bad,
        replay: Some(vec![own()]),
        blamed: Vec::new(),
        excerpts: Vec::new(),
        check: vec![own()],
        findings: vec![WordedFinding {
            finding: &finding,
            heading: own(),
            rows: vec![(own(), own())],
        }],
        more_findings: 0,
    };
    let bar = Bar {
        site: None,
        call: 1,
        node: None,
        track: Track::Thread(1),
        label: own(),
        kind: hrr_analysis::BarKind::Copy,
        start_ns: 0,
        duration_ns: 0,
    };
    let timeline = Timeline {
        lanes: vec![own()],
        steps: vec![Step { bar, x: 8, y: 33, is_blamed: true, follows_gap: false }],
        total: 1,
        races: vec![RaceLine { finding: &finding, number: 0, from: (0, 0), to: (9, 9) }],
        width: 140,
    };
    Html { page: &page, timeline }.render().unwrap()
}

#[test]
fn hostile_text_stays_text_everywhere_on_the_page() {
    const HARMLESS: &str = "HARMLESS";
    let (hostile, harmless) = (page_with(HOSTILE), page_with(HARMLESS));
    let markup = |page: &str| page.matches(['<', '>', '"', '\'']).collect::<String>();
    assert_eq!(markup(&hostile), markup(&harmless));
    assert!(!hostile.contains(['\u{1b}', '\u{202e}']));
    // The text appears whole in every place but the bar's label, which is cut short.
    assert_eq!(harmless.matches(HARMLESS).count(), 17);
    assert_eq!(hostile.matches(AS_TEXT).count(), 16);
}

#[test]
fn a_short_label_cannot_reorder_the_page() {
    assert!(!page_with("\u{202e}").contains('\u{202e}'));
}

#[test]
fn an_excerpt_marks_the_bytes_that_differ() {
    let (recorded, mut replayed) = ([7; 18], [7; 18]);
    replayed[17] = 9;
    let excerpt = Excerpt { call: 1, offset: 32, recorded: &recorded, replayed: &replayed };
    let rows: Vec<_> = excerpt.rows().collect();
    assert_eq!((rows.len(), rows[1].offset), (2, 48));
    assert_eq!(rows[1].recorded, [(7, false), (7, true)]);
    assert_eq!(rows[1].replayed, [(7, false), (9, true)]);
}
