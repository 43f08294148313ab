//! What the search for a NaN or an infinity found.

use hrr_engine::replay::{Contents, FirstNan, Harmless, NanSearch, Origin, OriginKind, Peer};

use super::words::{count, type_words, whereabouts};
use crate::terminal::{Line, Tone};

/// How many of a launch's inputs are shown.
const SHOWN_INPUTS: usize = 8;

/// A number rounded to five digits, or to four if it needs an exponent.
fn number(number: f64) -> String {
    match number == 0.0 || (1e-3..1e6).contains(&number.abs()) {
        true => format!("{number:.4e}").parse().unwrap_or(number).to_string(),
        false => format!("{:e}", format!("{number:.3e}").parse().unwrap_or(number)),
    }
}

/// A buffer's name, type and shape, and then what it holds.
fn described(contents: &Contents) -> String {
    let Contents { nans, plus_infinities, minus_infinities, elements, .. } = *contents;
    let name = contents.buffer.as_ref().map_or(String::new(), |it| format!("{it}, "));
    let shape = contents.shape.as_ref().map_or(String::new(), |it| format!(" {it:?}"));
    let kinds = [(nans, "NaN"), (plus_infinities, "+inf"), (minus_infinities, "-inf")];
    let kinds: Vec<_> =
        kinds.iter().filter(|it| it.0 > 0).map(|(n, kind)| format!("{n} {kind}")).collect();
    let range =
        contents.finite.map(|it| it.map(number)).map(|[least, greatest]| match least == greatest {
            true => least,
            false => format!("from {least} to {greatest}"),
        });
    let holds = match (kinds.join(" and "), range) {
        (kinds, range) if kinds.is_empty() => range.unwrap_or_default(),
        (kinds, None) => format!("{kinds} in {}", count(elements, "element")),
        (kinds, Some(range)) => {
            format!("{kinds} in {}; the rest {range}", count(elements, "element"))
        }
    };
    format!("{name}{}{shape}: {holds}", type_words(contents.typed))
}

fn sender(Peer { rank, communicator_size, origins, .. }: &Peer) -> String {
    match (rank, &origins[..]) {
        (Some(rank), _) => format!("rank {rank} of a communicator of {communicator_size}"),
        (None, []) => format!(
            "another of a communicator's {communicator_size} ranks, or an overflow in the reduction; no trace here shows which"
        ),
        (None, _) => format!("another of a communicator's {communicator_size} ranks"),
    }
}

fn origin_rows(origin: &Origin, row: &mut impl FnMut(&str, String)) {
    let label = match origin.kind {
        OriginKind::Launch => "made",
        OriginKind::Upload => "copied in",
        OriginKind::Peer => "received",
        OriginKind::Window | OriginKind::Unseen => "found",
    };
    row(label, described(&origin.output));
    match origin.kind {
        OriginKind::Window => row("", "it was there when the window opened; capture an earlier step".into()),
        OriginKind::Unseen => row(
            "",
            "it was there before this call, and no work that was given the buffer put it there: look for \
             a pointer in memory, an overrun or a store by the host"
                .into(),
        ),
        _ => {}
    }
    for peer in origin.peer.iter() {
        row("from", sender(peer));
        for it in peer.origins.iter().take(SHOWN_INPUTS) {
            let site = it.by.site.as_ref().map_or(String::new(), |it| format!(", at {it}"));
            row(
                "",
                format!(
                    "rank {} had made one before, in {} of {}{site}",
                    it.rank,
                    it.by.title(),
                    it.path
                ),
            );
        }
    }
    origin.instruction.iter().for_each(|it| row("by", it.clone()));
    for input in origin.inputs.iter().take(SHOWN_INPUTS) {
        row("input", described(input));
        if let Some(from) = &input.infinity_from {
            let site = from.site.as_ref().map_or(String::new(), |it| format!(", at {it}"));
            row("", format!("that is from {}{site}", from.title()));
        }
    }
    if let more @ 1.. = origin.inputs.len().saturating_sub(SHOWN_INPUTS) {
        row("", format!("and {more} more, which --json lists"));
    }
    if origin.untyped_buffers > 0 {
        row(
            "unknown",
            format!(
                "the type of {} of its buffers, so it may have read the value from there",
                origin.untyped_buffers
            ),
        );
    }
}

pub fn lines(found: &FirstNan) -> Vec<Line> {
    let at = found.origin.as_ref().map_or(&found.readback, |it| &it.by);
    let mut lines = vec![Line::verdict(
        Tone::Bad,
        "FIRST NAN",
        format!(" at {}: {}", at.title(), at.headline()),
    )];
    lines.extend(whereabouts(&at.site, &at.range).map(|it| Line::from(format!("  {it}"))));
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<9} {text}").into());
    found.origin.iter().for_each(|origin| origin_rows(origin, &mut row));
    row("read back", format!("in call {}, as {}", found.readback.call, described(&found.result)));
    if found.origin.is_some() {
        whereabouts(&found.readback.site, &found.readback.range).for_each(|it| row("", it));
    }
    if !found.is_recorded {
        row("recorded", "the run had finite numbers there".into());
    }
    lines
}

/// What follows the verdict's word.
pub fn summary(found: &FirstNan) -> String {
    let what = if found.result.nans > 0 { "a NaN" } else { "an infinity" };
    let source = match &found.origin {
        Some(Origin { kind: OriginKind::Launch, by, .. }) => {
            format!("which goes back to {}", by.title())
        }
        Some(Origin { kind: OriginKind::Upload, by, .. }) => {
            format!("which {} copied to the device", by.title())
        }
        Some(Origin { kind: OriginKind::Peer, by, .. }) => {
            format!("which came from a peer in {}", by.title())
        }
        Some(Origin { kind: OriginKind::Window, .. }) => "which is older than the window".into(),
        None if !found.is_reproduced => {
            "but the replay did not give it again, so its origin is not known".into()
        }
        _ => "whose origin is not known".into(),
    };
    format!("call {} read back {what}, {source}", found.readback.call)
}

/// The rows under the verdict.
pub fn rows(search: &NanSearch, row: &mut impl FnMut(&str, String)) {
    if search.found.is_none() {
        let guessed = match search.readbacks_guessed {
            0 => String::new(),
            guessed => format!(", {guessed} of them by a guess at the type"),
        };
        let searched = count(search.readbacks_searched, "readback");
        row("first NaN", format!("none to blame in {searched} of floats{guessed}"));
    }
    let reasons = [
        (Harmless::Mask, "minus infinity, as in a mask"),
        (Harmless::Stale, "a NaN or an infinity in memory that nothing wrote"),
        (Harmless::LossScaler, "an overflow of gradients that a loss scaler looked for"),
    ];
    for (reason, what) in reasons {
        let mut calls =
            search.passed_over.iter().filter(|it| it.reason == reason).map(|it| it.call);
        if let Some(first) = calls.next() {
            let readbacks = count(1 + calls.count() as u64, "readback");
            row("not blamed", format!("{readbacks}, from call {first}, with {what}"));
        }
    }
}
