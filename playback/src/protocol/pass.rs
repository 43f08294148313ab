//! A pass that has ended, as its parent reads it from the journal.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;

use hrr_api::{Observed, Ranges};
use hrr_format::Exit;
use memmap2::Mmap;

use super::journal::EVENTS_AT;
use super::{Area, Cost, Event, Moment, Progress, ReadbackContext, Tally};
use crate::sys::{self, PAGE};

/// Why a pass's parent ended it.
#[derive(Clone)]
pub enum KillReason {
    /// The pass could not go on, for this reason, and the device is not to blame.
    Blocked(String),
    /// The pass stayed in one call for this many seconds.
    Hung(u64),
}

/// One area of a snapshot.
pub struct Saved<'a> {
    pub area: Area,
    pub is_on_host: bool,
    /// The trace has the loads and stores that the host makes there.
    pub is_tracked: bool,
    /// Pointers in these bytes are the recorded ones.
    pub bytes: &'a [u8],
}

pub struct Pass {
    /// How its process ended.
    pub exit: Exit,
    /// Set if its parent ended it.
    pub killed: Option<KillReason>,
    /// The end of its standard error, if it isolated faults.
    pub stderr: String,
    pub progress: Progress,
    /// All events but those that bytes follow.
    pub events: Vec<Event>,
    /// The readbacks that differ, by call: where their bytes are in the journal, and their context.
    pub readbacks: BTreeMap<u64, (Range<usize>, ReadbackContext)>,
    /// Each [`Event::Saved`], and where its bytes are in the journal.
    saved: HashMap<Moment, Vec<(Event, Range<usize>)>>,
    file: Mmap,
}

impl Pass {
    /// The pass's process must have ended. An event that it did not write whole is dropped.
    pub fn read(
        journal: &File,
        exit: Exit,
        killed: Option<KillReason>,
        stderr: String,
    ) -> io::Result<Self> {
        let (file, progress) = (sys::map_for_reading(journal)?, Progress::of(journal));
        let mut rest = file.get(EVENTS_AT..).unwrap_or_default();
        let (mut events, mut readbacks) = (Vec::new(), BTreeMap::new());
        let mut saved = HashMap::<_, Vec<_>>::new();
        while let Ok(event) = rmp_serde::from_read(&mut rest) {
            let start = file.len() - rest.len();
            let mut take = |len: usize| rest.split_off(..len).map(|_| start..start + len);
            match event {
                Event::Readback { call, len, context } => {
                    let Some(bytes) = take(len) else { break };
                    readbacks.insert(call, (bytes, context));
                }
                Event::Saved { moment, area, .. } => {
                    let Some(bytes) = take(area.len as usize) else { break };
                    saved.entry(moment).or_default().push((event, bytes));
                }
                Event::Unmapped(moment) => _ = saved.entry(moment).or_default().pop(),
                _ => events.push(event),
            }
        }
        Ok(Self { exit, killed, stderr, progress, events, readbacks, saved, file })
    }

    /// What the pass counted and what it cost, if it got to its end.
    pub fn finished(&self) -> Option<(&Tally, &Cost)> {
        self.events.iter().find_map(|event| match event {
            Event::Finished(tally, cost) => Some((tally, cost)),
            _ => None,
        })
    }

    /// The call in which the pass died, faulted or hung.
    pub fn ended_in(&self) -> Option<u64> {
        self.finished().is_none().then_some(self.progress.call)
    }

    /// The first call that was left out, or whose status or bytes were not the recorded ones.
    pub fn first_doubt(&self) -> Option<u64> {
        let doubts = self.events.iter().filter_map(|event| match event {
            Event::Status { call, .. } | Event::LeftOut { call, .. } => Some(*call),
            _ => None,
        });
        doubts.chain(self.readbacks.keys().copied()).min()
    }

    /// The bytes of a readback, if they were not the recorded ones.
    pub fn bytes(&self, call: u64) -> Option<&[u8]> {
        self.readbacks.get(&call).map(|(range, _)| &self.file[range.clone()])
    }

    /// Whether the snapshot after this call is complete.
    pub fn has_saved(&self, after: u64) -> bool {
        self.events.iter().any(|event| matches!(event, Event::SavedAll(own) if *own == after))
    }

    pub fn saved(&self, moment: Moment) -> impl Iterator<Item = Saved<'_>> {
        self.saved.get(&moment).into_iter().flatten().filter_map(|(event, range)| match *event {
            Event::Saved { area, is_on_host, is_tracked, .. } => {
                Some(Saved { area, is_on_host, is_tracked, bytes: &self.file[range.clone()] })
            }
            _ => None,
        })
    }

    /// What each kernel touched on the software GPU, at recorded addresses.
    pub fn observed(&self) -> Observed {
        let (mut observed, mut recorded_starts) = (Observed::new(), Ranges::new());
        let (mut paired, mut findings) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for event in &self.events {
            if let Event::Found(number, finding) = event {
                findings.entry(number).or_default().push(finding.clone());
            }
        }
        for event in &self.events {
            match event {
                &Event::Allocated { start, len, recorded, .. } => {
                    recorded_starts.insert(start, len, recorded);
                }
                &Event::Paired { recorded, actual } => _ = paired.insert(actual, recorded),
                Event::Dispatched { call, number, dispatch } => {
                    let mut dispatch = dispatch.clone();
                    for ranges in [&mut dispatch.reads, &mut dispatch.writes, &mut dispatch.atomics]
                    {
                        *ranges = recorded_ranges(&recorded_starts, ranges);
                    }
                    let recorded = |actual| {
                        let allocation = recorded_starts.at_or_ending_at(actual);
                        let moved = allocation.map(|it| it.value + (actual - it.start));
                        moved.or(paired.get(&actual).copied()).unwrap_or(actual)
                    };
                    dispatch.fault = dispatch.fault.map(recorded);
                    dispatch.findings = findings.remove(number).unwrap_or_default();
                    dispatch
                        .findings
                        .iter_mut()
                        .for_each(|it| it.address = it.address.map(recorded));
                    for word in dispatch.arguments.as_chunks_mut().0 {
                        *word = recorded(u64::from_le_bytes(*word)).to_le_bytes();
                    }
                    observed.entry(*call).or_default().push(dispatch);
                }
                _ => {}
            }
        }
        observed
    }
}

/// Translates the replay's ranges to recorded addresses. Only what lies in an allocation, or in the
/// rest of its last page, is kept. `recorded_starts` has each allocation at its actual address.
fn recorded_ranges(recorded_starts: &Ranges<u64>, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut parts = Vec::new();
    for range in ranges.iter().filter(|range| !range.is_empty()) {
        // The highest allocation comes first, and each ends where the one before began.
        let mut limit = range.end;
        for allocation in recorded_starts.overlapping(range.start / PAGE * PAGE, range.end) {
            let start = range.start.max(allocation.start);
            let end = limit.min(allocation.end.next_multiple_of(PAGE));
            let recorded = |actual: u64| allocation.value.wrapping_add(actual - allocation.start);
            if start < end {
                parts.push(recorded(start)..recorded(end));
            }
            limit = allocation.start;
        }
    }
    parts
}
