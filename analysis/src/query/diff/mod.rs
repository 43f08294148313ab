//! `hrr diff`: aligns two runs, thread by thread, and finds the first difference of each kind.

mod align;
mod explain;
mod fingerprint;
mod signature;

use std::collections::{BTreeMap, HashMap, HashSet};

use hrr_api::Function;
use hrr_format::{Call, Error, Flow, Trace};
use serde::Serialize;

use crate::describe::CallRef;
use align::Stretch;
use fingerprint::{Fingerprint, Fingerprinter, Made, Renumbering};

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
    /// A kernel's argument that may be a struct, whose padding may hold anything.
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
    /// The first argument that differs, if the calls are to one function: a parameter's name, or
    /// "argument 2" of a kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// Its value in each run, unless `bytes` has that. Of a long one, the part that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<[String; 2]>,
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

/// What both traces have, and so can be compared.
#[derive(Clone, Copy)]
struct Scope {
    with_checkpoints: bool,
    with_unused_code: bool,
}

impl Scope {
    /// Fingerprints the calls up to `last`, and gives each to `visit`.
    fn follow<'a>(
        self,
        trace: &'a Trace,
        renumbering: Option<&'a Renumbering>,
        last: u64,
        mut visit: impl FnMut(Call, Option<Fingerprint>),
    ) -> Result<Fingerprinter<'a>, Error> {
        let mut fingerprinter = Fingerprinter::new(trace, self.with_checkpoints, renumbering);
        let loaded = if self.with_unused_code { Vec::new() } else { hrr_api::loaded_code(trace)? };
        let skipped: HashSet<_> =
            loaded.into_iter().filter(|code| !code.is_used).flat_map(|code| code.calls).collect();
        for call in trace.calls().take(last as usize) {
            let call = call?;
            if !skipped.contains(&call.number) {
                let fingerprint = fingerprinter.fingerprint(&call)?;
                visit(call, fingerprint);
            }
        }
        Ok(fingerprinter)
    }

    /// The fingerprints of each thread's calls, and the objects that the calls make.
    fn threads(self, trace: &Trace) -> Result<(Vec<Vec<Fingerprint>>, Vec<Made>), Error> {
        let mut threads = BTreeMap::<u32, Vec<_>>::new();
        let add = |call: Call, own: Option<_>| threads.entry(call.thread).or_default().extend(own);
        let made = self.follow(trace, None, u64::MAX, add)?.made;
        Ok((threads.into_values().filter(|all| !all.is_empty()).collect(), made))
    }
}

/// For each kind of difference: its place in the first run, its first calls, and its count.
#[derive(Default)]
struct Firsts(BTreeMap<DifferenceKind, (u64, [Option<u64>; 2], u64)>);

impl Firsts {
    fn note(&mut self, kind: DifferenceKind, place: u64, calls: [Option<u64>; 2], count: u64) {
        let known = self.0.entry(kind).or_insert((place, calls, 0));
        known.2 += count;
        if place < known.0 {
            (known.0, known.1) = (place, calls);
        }
    }
}

pub fn diff(traces: [&Trace; 2]) -> Result<Diff, Error> {
    let has_checkpoints =
        |trace: &&Trace| Function::all_of(trace).iter().flatten().any(Function::is_checkpoint);
    let scope = Scope {
        with_checkpoints: traces.iter().all(has_checkpoints),
        // A packed trace lacks the calls that load unused code.
        with_unused_code: !traces.iter().any(|trace| trace.is_packed()),
    };
    let (one, other) = (scope.threads(traces[0])?, scope.threads(traces[1])?);
    let mut threads = align::pair(one.0, other.0);
    let rough = align::by_outline(&threads);
    let renumbering = align::renumber(&threads, &rough, [&one.1, &other.1]);
    if renumbering.is_some() {
        let calls = threads.iter_mut().flat_map(|[_, other]| other);
        let mut old: HashMap<_, _> = calls.map(|it| (it.call, it)).collect();
        scope.follow(traces[1], renumbering.as_ref(), u64::MAX, |call, new| {
            if let Some((old, new)) = old.remove(&call.number).zip(new) {
                *old = new;
            }
        })?;
    }

    let (mut diff, mut firsts) = (Diff::default(), Firsts::default());
    for ([a, b], stretches) in threads.iter().zip(align::by_calls(&threads, rough)) {
        for Stretch { calls: [old, new], is_paired } in stretches {
            if !is_paired {
                let place = a.get(old.start).or(a.last()).or(b.first()).map_or(0, |it| it.call);
                let count = old.len().max(new.len()) as u64;
                let calls = [a[old].first(), b[new].first()].map(|it| it.map(|it| it.call));
                firsts.note(DifferenceKind::Call, place, calls, count);
                continue;
            }
            for (ours, other) in a[old].iter().zip(&b[new]) {
                diff.calls_aligned += u64::from(ours.shape() == other.shape());
                let differs = |kind: &DifferenceKind| {
                    ours.hashes[*kind as usize] != other.hashes[*kind as usize]
                        && !ours.is_incomparable(other, *kind)
                };
                for kind in DifferenceKind::ALL.into_iter().filter(differs) {
                    firsts.note(kind, ours.call, [Some(ours.call), Some(other.call)], 1);
                }
            }
        }
    }
    let mut firsts: Vec<_> = firsts.0.into_iter().collect();
    firsts.sort_by_key(|(kind, (place, ..))| (*kind == DifferenceKind::StructArgument, *place));
    for (kind, (_, calls, count)) in firsts {
        let difference = explain::explain(traces, scope, renumbering.as_ref(), kind, calls)?;
        diff.differences.push(CallDifference { count, ..difference });
    }
    Ok(diff)
}
