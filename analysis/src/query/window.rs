//! What to keep of a capture that recorded only a window of its run.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::RangeInclusive;

use hrr_api::{Captures, Function, HostRecord, HostRecordKind, Invocation};
use hrr_format::{Call, Error, Trace};

use crate::describe::Markers;
use crate::slice::Slice;

/// Whether a trace has a record of the same kind as this one.
fn has_record(trace: &Trace, record: HostRecord) -> bool {
    trace.functions().iter().any(|name| name == record.name())
}

/// Whether a trace is of a window, and has yet to be cut down to that window.
pub fn is_uncut(trace: &Trace) -> bool {
    !trace.is_cut() && has_record(trace, HostRecord::AwaitsWindow { kept: 0 })
}

/// Whether a trace is of a window that never opened.
pub fn is_unopened(trace: &Trace) -> bool {
    is_uncut(trace) && !has_record(trace, HostRecord::EndsSnapshot)
}

/// The calls to keep.
pub struct WindowCut {
    /// The earlier calls that the window needs.
    set_up: BTreeSet<u64>,
    window: RangeInclusive<u64>,
    /// The snapshots after the first, which a replay has no use for.
    later: Vec<RangeInclusive<u64>>,
    /// For each function, whether its records only tell where the window is.
    is_bound: Vec<bool>,
    /// For each function, whether its calls are kept before the window too, to line the ranks up.
    is_for_ranks: Vec<bool>,
    /// Whether the window closed before the run ended.
    pub is_closed: bool,
    /// Whether the trace has bytes that are not kept: those of other snapshots, or of the work that was
    /// recorded until a script opened the window.
    pub drops_data: bool,
}

/// The records of blocks and types that later calls depend on.
#[derive(Default)]
struct Declarations {
    /// By address.
    blocks: HashMap<u64, u64>,
    types: HashMap<u64, u64>,
    captures: Captures,
    /// The blocks that were live during a capture into a graph, and their frees.
    for_graphs: BTreeSet<u64>,
}

impl Declarations {
    fn follow(&mut self, call: &Call, record: Invocation) {
        let was_capturing = self.captures.any();
        self.captures.follow(record, call.outcome.as_ref().map_or(-1, |it| it.status));
        if self.captures.any() && !was_capturing {
            self.for_graphs.extend(self.blocks.values());
        }
        match record.host_record() {
            Some(HostRecord::AllocatesBlock { at, .. }) => {
                self.blocks.insert(at, call.number);
                self.for_graphs.extend(was_capturing.then_some(call.number));
            }
            Some(HostRecord::FreesBlock { at }) => {
                let made = self.blocks.remove(&at).filter(|made| self.for_graphs.contains(made));
                self.for_graphs.extend(made.map(|_| call.number));
            }
            Some(HostRecord::DeclaresType { at, .. }) => _ = self.types.insert(at, call.number),
            _ => {}
        }
    }

    fn current(&self) -> impl Iterator<Item = &u64> {
        self.blocks.values().chain(self.types.values())
    }
}

impl WindowCut {
    /// Returns `None` if the window never opened.
    pub fn of(trace: &Trace) -> Result<Option<Self>, Error> {
        let (functions, mut markers) = (Function::all_of(trace), Markers::default());
        let mut declarations = Declarations::default();
        // Each snapshot's calls, and the markers and declarations that were there before it.
        let (mut snapshots, mut begun) = (VecDeque::<(RangeInclusive<u64>, Vec<u64>)>::new(), None);
        let (mut kept, mut count, mut last, mut is_closed) = (1, 0, 0, false);
        let (mut is_awaited, mut has_earlier_data) = (false, false);
        for call in trace.calls() {
            let call = call?;
            last = call.number;
            has_earlier_data |= !is_awaited && !call.data().is_empty();
            let Some(record) = functions[call.function].map(|it| Invocation::of(it, &call)) else {
                continue;
            };
            markers.follow(&call, record);
            declarations.follow(&call, record);
            match record.host_record() {
                Some(HostRecord::AwaitsWindow { kept: count }) => {
                    (kept, is_awaited) = (count.max(1), true)
                }
                Some(HostRecord::BeginsSnapshot) => {
                    let annotations = markers.open.keys().chain(declarations.current());
                    (begun, count) = (Some((last, annotations.copied().collect())), count + 1);
                }
                Some(HostRecord::EndsSnapshot) => snapshots
                    .extend(begun.take().map(|(first, annotations)| (first..=last, annotations))),
                Some(HostRecord::ClosesWindow) => {
                    is_closed = true;
                    break;
                }
                _ => {}
            }
            if snapshots.len() as u64 > kept {
                snapshots.pop_front();
            }
        }
        let Some((first, annotations)) = snapshots.pop_front() else { return Ok(None) };
        let later = snapshots.into_iter().map(|(calls, _)| calls);
        let later = later.chain(begun.map(|(first, _)| first..=last)).collect();
        // Every live allocation is kept, so no payload need be searched for pointers.
        let (slice, window) =
            (Slice::without_data(trace, *first.start(), last)?, *first.start()..=last);
        let mut set_up = slice.with_dependencies(
            slice.calls_in(window.clone()).into_iter().chain(slice.allocating_calls()),
        );
        set_up.extend(annotations.into_iter().chain(declarations.for_graphs));
        set_up.split_off(first.start());
        let is_bound = |it: &Option<Function>| {
            it.is_some_and(|it| it.host_record_kind() == Some(HostRecordKind::Window))
        };
        let is_bound = functions.iter().map(is_bound).collect();
        let is_for_ranks = |it: Function| {
            it.step().is_some() || it.host_record_kind() == Some(HostRecordKind::KnowsRank)
        };
        let is_for_ranks = functions.iter().map(|it| it.is_some_and(is_for_ranks)).collect();
        Ok(Some(Self {
            set_up,
            window,
            later,
            is_bound,
            is_for_ranks,
            is_closed,
            drops_data: count > 1 || has_earlier_data,
        }))
    }

    pub fn keeps(&self, &Call { number, function, .. }: &Call) -> bool {
        let is_later = || self.later.iter().any(|it| it.contains(&number));
        let is_needed =
            self.set_up.contains(&number) || self.window.contains(&number) && !is_later();
        is_needed && !self.is_bound[function]
            || self.is_for_ranks[function] && number <= *self.window.end()
    }
}
