//! `hrr diff`: aligns two runs, thread by thread, and finds the first difference of each kind.

mod fingerprint;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use hrr_api::Function;
use hrr_format::{CHUNK, Call, Error, Flow, Trace};
use serde::Serialize;
use similar::{Algorithm, DiffOp};

use crate::describe::CallRef;
use fingerprint::{Fingerprint, Fingerprinter};

/// After this long, the rest of the runs is aligned only roughly. The first difference is still
/// exact.
const ALIGNMENT_TIME_LIMIT: Duration = Duration::from_secs(20);
const SHOWN_BYTES: usize = 16;

/// A way in which two calls can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// The function or the arguments differ, or only one run has the call.
    Call,
    Status,
    Code,
    Upload,
    Readback,
    /// A kernel's argument of over 8 bytes, whose padding may hold anything.
    StructArgument,
}

impl DifferenceKind {
    const ALL: [Self; 6] =
        [Self::Call, Self::Status, Self::Code, Self::Upload, Self::Readback, Self::StructArgument];

    fn of(flow: Flow) -> Self {
        if flow == Flow::Upload { Self::Upload } else { Self::Readback }
    }
}

/// The first difference of one kind.
#[derive(Serialize)]
pub struct CallDifference {
    pub kind: DifferenceKind,
    /// The call in each run, or `None` where a run lacks it.
    pub calls: [Option<CallRef>; 2],
    /// If the calls are checkpoints, the launches whose output they hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launches: Option<[CallRef; 2]>,
    /// The offset of the first byte that differs. If a trace has only hashes, that of the first
    /// chunk.
    pub offset: Option<u64>,
    /// The bytes of each run from that offset on, in hexadecimal.
    pub bytes: Option<[String; 2]>,
    pub statuses: [Option<i32>; 2],
    /// How many calls differ in this way.
    pub count: u64,
}

#[derive(Default, Serialize)]
pub struct Diff {
    /// The earliest difference comes first, but one in a struct argument comes last.
    pub differences: Vec<CallDifference>,
    pub calls_aligned: u64,
}

/// The fingerprints of each thread's calls.
fn threads(
    trace: &Trace,
    with_checkpoints: bool,
    with_unused_code: bool,
) -> Result<Vec<Vec<Fingerprint>>, Error> {
    let (mut fingerprinter, mut threads) =
        (Fingerprinter::new(trace, with_checkpoints), BTreeMap::<u32, Vec<_>>::new());
    let loaded = if with_unused_code { Vec::new() } else { hrr_api::loaded_code(trace)? };
    let skipped: HashSet<_> =
        loaded.into_iter().filter(|code| !code.is_used).flat_map(|code| code.calls).collect();
    for call in trace.calls() {
        let call = call?;
        if !skipped.contains(&call.number) {
            threads.entry(call.thread).or_default().extend(fingerprinter.fingerprint(&call)?);
        }
    }
    Ok(threads.into_values().filter(|fingerprints| !fingerprints.is_empty()).collect())
}

/// Pairs the threads of two runs: first those that are equal, then those that make the same calls,
/// then the rest in order.
fn pair(mut a: Vec<Vec<Fingerprint>>, mut b: Vec<Vec<Fingerprint>>) -> Vec<[Vec<Fingerprint>; 2]> {
    let mut pairs = Vec::new();
    for aspects in [DifferenceKind::StructArgument as usize, 1, 0] {
        let is_match = |x: &[Fingerprint], y: &[Fingerprint]| {
            aspects == 0
                || x.iter()
                    .map(|it| &it.hashes[..aspects])
                    .eq(y.iter().map(|it| &it.hashes[..aspects]))
        };
        a.retain_mut(|ours| {
            let found = b.iter().position(|other| is_match(ours, other));
            found.map(|at| pairs.push([std::mem::take(ours), b.remove(at)])).is_none()
        });
    }
    pairs.extend(
        a.into_iter()
            .map(|ours| [ours, Vec::new()])
            .chain(b.into_iter().map(|ours| [Vec::new(), ours])),
    );
    pairs
}

pub fn diff(traces: [&Trace; 2]) -> Result<Diff, Error> {
    let has_checkpoints =
        |trace: &&Trace| Function::all_of(trace).iter().flatten().any(Function::is_checkpoint);
    let with_checkpoints = traces.iter().all(has_checkpoints);
    let (mut diff, deadline) = (Diff::default(), Instant::now() + ALIGNMENT_TIME_LIMIT);
    let mut first = BTreeMap::<DifferenceKind, (u64, [Option<u64>; 2], u64)>::new();
    let mut note = |aspect, place: u64, calls, count| {
        let known = first.entry(aspect).or_insert((place, calls, 0));
        *known = if place < known.0 {
            (place, calls, known.2 + count)
        } else {
            (known.0, known.1, known.2 + count)
        };
    };
    // A packed trace lacks the calls that load unused code.
    let with_unused_code = !traces.iter().any(|trace| trace.is_packed());
    let [one, other] = traces.map(|trace| threads(trace, with_checkpoints, with_unused_code));
    for [a, b] in pair(one?, other?) {
        let [x, y] = [&a, &b]
            .map(|fingerprints| fingerprints.iter().map(|it| it.hashes[0]).collect::<Vec<_>>());
        for step in similar::capture_diff_slices_deadline(Algorithm::Myers, &x, &y, Some(deadline))
        {
            let (old, new) = (step.old_range(), step.new_range());
            let DiffOp::Equal { len, .. } = step else {
                let calls =
                    [a[old.clone()].first(), b[new.clone()].first()].map(|it| it.map(|it| it.call));
                let place = a.get(old.start).or(a.last()).or(b.first()).map_or(0, |it| it.call);
                note(DifferenceKind::Call, place, calls, old.len().max(new.len()) as u64);
                continue;
            };
            diff.calls_aligned += len as u64;
            for (ours, other) in a[old].iter().zip(&b[new]) {
                let difference = DifferenceKind::ALL
                    .into_iter()
                    .filter(|it| ours.hashes[*it as usize] != other.hashes[*it as usize]);
                let difference = difference.filter(|it| !ours.is_incomparable(other, *it));
                difference.for_each(|aspect| {
                    note(aspect, ours.call, [Some(ours.call), Some(other.call)], 1)
                });
            }
        }
    }
    let mut first: Vec<_> = first.into_iter().collect();
    first.sort_by_key(|(aspect, (place, ..))| (*aspect == DifferenceKind::StructArgument, *place));
    for (kind, (_, calls, count)) in first {
        diff.differences.push(explain(
            traces,
            CallDifference {
                kind,
                calls: calls.map(|it| it.map(CallRef::call)),
                launches: None,
                offset: None,
                bytes: None,
                statuses: [None; 2],
                count,
            },
        )?);
    }
    Ok(diff)
}

/// Reads up to a call. Returns the fingerprinter's state there, the call, and the launch that the
/// call checks if it is a checkpoint.
fn seek(trace: &Trace, number: u64) -> Result<(Fingerprinter<'_>, Call, Option<u64>), Error> {
    let (mut fingerprinter, mut last) = (Fingerprinter::new(trace, false), Call::default());
    for call in trace.calls().take(number as usize) {
        last = call?;
        fingerprinter.fingerprint(&last)?;
    }
    Ok((
        fingerprinter,
        last,
        super::writers::checkpointed_launches(trace, [number])?.remove(&number),
    ))
}

/// Fills in the details of a difference whose calls are known.
fn explain(traces: [&Trace; 2], mut difference: CallDifference) -> Result<CallDifference, Error> {
    if let [Some(x), Some(y)] = &difference.calls {
        let sides = [seek(traces[0], x.call)?, seek(traces[1], y.call)?];
        difference.statuses =
            sides.each_ref().map(|(_, call, _)| call.outcome.as_ref().map(|it| it.status));
        difference.launches = sides[0].2.zip(sides[1].2).map(|(x, y)| [x, y].map(CallRef::call));
        let payloads = sides.each_ref().map(|(_, call, _)| {
            call.data()
                .iter()
                .find(|data| DifferenceKind::of(data.flow) == difference.kind)
                .and_then(|it| it.payload.as_ref())
        });
        if let [Some(x), Some(y)] = payloads {
            let mut nth = 0;
            while nth * (CHUNK as u64) < x.size()
                && sides[0].0.chunk_hash(x, nth)? == sides[1].0.chunk_hash(y, nth)?
            {
                nth += 1;
            }
            difference.offset = Some(nth * CHUNK as u64);
            if traces[0].has_bytes(x) && traces[1].has_bytes(y) {
                let (ours, other) = (sides[0].0.chunk(x, nth)?, sides[1].0.chunk(y, nth)?);
                let at = ours.iter().zip(&other).take_while(|(a, b)| a == b).count();
                let chunks = [traces[0].nth_chunk(x, nth)?, traces[1].nth_chunk(y, nth)?];
                let shown = |chunk: &[u8]| {
                    chunk
                        .iter()
                        .skip(at)
                        .take(SHOWN_BYTES)
                        .map(|it| format!("{it:02x}"))
                        .collect::<Vec<_>>()
                        .join(" ")
                };
                (difference.offset, difference.bytes) =
                    (Some(nth * CHUNK as u64 + at as u64), Some(chunks.map(|it| shown(&it))));
            }
        }
    }
    for (side, trace) in traces.into_iter().enumerate() {
        CallRef::fill_in(
            trace,
            difference.calls[side]
                .iter_mut()
                .chain(difference.launches.as_mut().map(|it| &mut it[side])),
        )?;
    }
    Ok(difference)
}
