//! Finds where two calls differ: in which argument, or at which byte of their data.

use hrr_format::{CHUNK, Call, Error, Payload, Trace};
use serde_json::Value as Json;

use super::fingerprint::{Fingerprinter, Renumbering};
use super::{CallDifference, DifferenceKind, Scope};
use crate::describe::{CallFormatter, CallRef, shortened};
use crate::query::writers::checkpointed_launches;

const SHOWN_BYTES: usize = 16;
/// How many characters of a value are shown, and how many of them come before the difference.
const SHOWN_TEXT: usize = 120;
const CONTEXT: usize = 40;

/// A call, and the state of its run there.
struct Side<'a> {
    trace: &'a Trace,
    fingerprinter: Fingerprinter<'a>,
    call: Call,
}

/// The details of a difference whose calls are known. `renumbering` is that of the second run.
pub fn explain(
    traces: [&Trace; 2],
    scope: Scope,
    renumbering: Option<&Renumbering>,
    kind: DifferenceKind,
    calls: [Option<u64>; 2],
) -> Result<CallDifference, Error> {
    let mut difference = CallDifference {
        kind,
        calls: calls.map(|it| it.map(CallRef::call)),
        launches: None,
        offset: None,
        bytes: None,
        argument: None,
        values: None,
        statuses: [None; 2],
        count: 1,
    };
    if let [Some(x), Some(y)] = calls {
        let seek = |trace, renumbering, number| {
            let mut call = Call::default();
            let fingerprinter = scope.follow(trace, renumbering, number, |own, _| call = own)?;
            let launch = checkpointed_launches(trace, [number])?.remove(&number);
            Ok::<_, Error>((Side { trace, fingerprinter, call }, launch))
        };
        let (one, other) = (seek(traces[0], None, x)?, seek(traces[1], renumbering, y)?);
        difference.launches = one.1.zip(other.1).map(|(x, y)| [x, y]);
        let sides = [one.0, other.0];
        difference.statuses = sides.each_ref().map(|it| Some(it.call.outcome.as_ref()?.status));
        let payloads = sides.each_ref().map(|side| {
            let data = side.call.data().iter().find(|it| DifferenceKind::of(it.flow) == kind);
            data?.payload.as_ref()
        });
        if let [Some(x), Some(y)] = payloads {
            locate_in_data(&sides, [x, y], &mut difference)?;
        } else if matches!(kind, DifferenceKind::Call | DifferenceKind::StructArgument) {
            locate_in_arguments(&sides, &mut difference)?;
        }
    }
    for (side, trace) in traces.into_iter().enumerate() {
        let launch = difference.launches.as_mut().map(|it| &mut it[side]);
        CallRef::fill_in(trace, difference.calls[side].iter_mut().chain(launch))?;
    }
    Ok(difference)
}

fn common_prefix<T: PartialEq>([a, b]: [impl IntoIterator<Item = T>; 2]) -> usize {
    a.into_iter().zip(b).take_while(|(a, b)| a == b).count()
}

fn hexadecimal(bytes: &[u8], from: usize) -> String {
    let shown = bytes.iter().skip(from).take(SHOWN_BYTES);
    shown.map(|it| format!("{it:02x}")).collect::<Vec<_>>().join(" ")
}

fn locate_in_data(
    [a, b]: &[Side; 2],
    [x, y]: [&Payload; 2],
    difference: &mut CallDifference,
) -> Result<(), Error> {
    let mut nth = 0;
    while nth * (CHUNK as u64) < x.size()
        && a.fingerprinter.chunk_hash(x, nth)? == b.fingerprinter.chunk_hash(y, nth)?
    {
        nth += 1;
    }
    let mut at = 0;
    if a.trace.has_bytes(x) && b.trace.has_bytes(y) {
        at = common_prefix([a.fingerprinter.chunk(x, nth)?, b.fingerprinter.chunk(y, nth)?]);
        let chunks = [a.trace.nth_chunk(x, nth)?, b.trace.nth_chunk(y, nth)?];
        difference.bytes = Some(chunks.map(|it| hexadecimal(&it, at)));
    }
    difference.offset = Some(nth * CHUNK as u64 + at as u64);
    Ok(())
}

fn locate_in_arguments([a, b]: &[Side; 2], difference: &mut CallDifference) -> Result<(), Error> {
    if a.trace.functions()[a.call.function] != b.trace.functions()[b.call.function] {
        return Ok(());
    }
    let kind = difference.kind as usize;
    let mut pairs =
        a.fingerprinter.arguments(&a.call)?.into_iter().zip(b.fingerprinter.arguments(&b.call)?);
    let Some((x, y)) = pairs.find(|(x, y)| x.hashes[kind] != y.hashes[kind]) else { return Ok(()) };
    difference.argument =
        Some(x.index.map_or(x.parameter.into(), |index| format!("argument {}", index + 1)));
    if difference.kind == DifferenceKind::StructArgument && !x.bytes[0].is_empty() {
        let at = common_prefix([&x.bytes[1], &y.bytes[1]]);
        difference.offset = Some(at as u64);
        difference.bytes = Some([x, y].map(|it| hexadecimal(&it.bytes[0], at)));
        return Ok(());
    }
    let text = |Side { trace, call, .. }: &Side| {
        let formatted = CallFormatter::format_only(trace, [call.number])?.remove(&call.number);
        let whole = formatted.and_then(|it| it.args?.remove(x.parameter)).unwrap_or_default();
        Ok::<_, Error>(match x.index.map_or(&whole, |index| &whole[index]) {
            Json::String(text) => text.clone(),
            other => other.to_string().replace('"', ""),
        })
    };
    let texts = [text(a)?, text(b)?];
    let is_long = texts.iter().any(|it| it.chars().count() > SHOWN_TEXT);
    let same = if is_long { common_prefix(texts.each_ref().map(|it| it.chars())) } else { 0 };
    let cut = same.saturating_sub(CONTEXT);
    difference.values = Some(texts.map(|text| {
        let rest = (cut > 0).then_some('…').into_iter().chain(text.chars().skip(cut));
        shortened(&rest.collect::<String>(), SHOWN_TEXT)
    }));
    Ok(())
}
