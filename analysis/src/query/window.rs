//! What to keep of a capture that recorded only a window of its run.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::RangeInclusive;

use hrr_api::{Function, HostRecord, Invocation};
use hrr_format::{Error, Trace};

use crate::describe::Markers;
use crate::slice::Slice;

/// Whether a trace has a record of the same kind as this one.
fn has_record(trace: &Trace, record: HostRecord) -> bool {
    trace.functions().iter().any(|name| name == record.name())
}

/// Whether a trace is of a window, and has yet to be cut down to that window.
pub fn is_uncut(trace: &Trace) -> bool {
    has_record(trace, HostRecord::AwaitsWindow { kept: 0 })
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
    /// Whether the window closed before the run ended.
    pub is_closed: bool,
}

impl WindowCut {
    /// Returns `None` if the window never opened.
    pub fn of(trace: &Trace) -> Result<Option<Self>, Error> {
        let (functions, mut markers, mut blocks) =
            (Function::all_of(trace), Markers::default(), HashMap::new());
        // Each snapshot's calls, and the markers and blocks that were there before it.
        let (mut snapshots, mut begun) = (VecDeque::<(RangeInclusive<u64>, Vec<u64>)>::new(), None);
        let (mut kept, mut last, mut is_closed) = (1, 0, false);
        for call in trace.calls() {
            let call = call?;
            last = call.number;
            let Some(record) = functions[call.function].map(|it| Invocation::of(it, &call)) else {
                continue;
            };
            markers.follow(&call, record);
            match record.host_record() {
                Some(HostRecord::AllocatesBlock { at, .. }) => _ = blocks.insert(at, last),
                Some(HostRecord::FreesBlock { at }) => _ = blocks.remove(&at),
                Some(HostRecord::AwaitsWindow { kept: count }) => kept = count.max(1),
                Some(HostRecord::BeginsSnapshot) => {
                    begun =
                        Some((last, markers.open.keys().chain(blocks.values()).copied().collect()))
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
        let later = snapshots
            .into_iter()
            .map(|(calls, _)| calls)
            .chain(begun.map(|(first, _)| first..=last))
            .collect();
        // The payloads of earlier ranges may have left the disk.
        let (slice, window) = (
            Slice::with_data_from(trace, *first.start(), *first.start(), last)?,
            *first.start()..=last,
        );
        let mut set_up = slice.with_dependencies(
            slice.calls_in(window.clone()).into_iter().chain(slice.allocating_calls()),
        );
        set_up.extend(annotations);
        set_up.split_off(first.start());
        Ok(Some(Self { set_up, window, later, is_closed }))
    }

    pub fn keeps(&self, call: u64) -> bool {
        self.set_up.contains(&call)
            || self.window.contains(&call) && !self.later.iter().any(|it| it.contains(&call))
    }
}
