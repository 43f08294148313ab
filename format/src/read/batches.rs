//! Calls a segment at a time, for counting them on many threads. That loses their order.

use std::ops::Range;

use crate::wire::decoder::decode_record;
use crate::wire::record::Record;
use crate::{Call, Trace};

/// The calls that are entered in one segment.
pub struct Batch<'a> {
    trace: &'a Trace,
    pub thread: u32,
    /// Its own, and the thread's later ones.
    segments: &'a [Range<usize>],
}

impl Trace {
    /// `None` if the file is damaged or cut, or leaves calls out, which only [`Self::calls`] can deal with.
    pub fn batches(&self) -> Option<Vec<Batch<'_>>> {
        self.check_records()
            .ok()
            .filter(|()| !self.has_lost_records() && self.omitted().is_empty())?;
        let batches = self.index.threads.iter().flat_map(|(&thread, segments)| {
            (0..segments.len()).map(move |at| Batch {
                trace: self,
                thread,
                segments: &segments[at..],
            })
        });
        Some(batches.collect())
    }
}

impl Batch<'_> {
    /// Gives each call, with no number and no start, and returns the nanoseconds that they span.
    /// `None` if one is not whole or never returned.
    pub fn visit(&self, mut visit: impl FnMut(&Call)) -> Option<u64> {
        let (trace, thread) = (self.trace, self.thread);
        let (mut bytes, mut span) = (&trace.file[self.segments[0].clone()], 0u64);
        let mut next = self.segments.get(1).map_or(&[][..], |next| &trace.file[next.clone()]);
        trace.count_read(bytes.len());
        while !bytes.is_empty() {
            // A return at the start belongs to the batch before.
            let Record::Enter { time, function, args, .. } = decode_record(&mut bytes).ok()? else {
                continue;
            };
            let rest = if bytes.is_empty() { &mut next } else { &mut bytes };
            let Record::Leave { time: duration_ns, outcome, .. } = decode_record(rest).ok()? else {
                return None;
            };
            span = span.wrapping_add(time).wrapping_add(duration_ns);
            let outcome = Some(outcome);
            let mut call = Call { thread, function, duration_ns, args, outcome, ..Call::default() };
            trace.forget_promises(&mut call);
            let is_whole = function < trace.functions().len()
                && call.data().iter().all(|data| data.payload.is_some())
                && call.payloads().into_iter().all(|payload| trace.holds(payload));
            is_whole.then(|| visit(&call))?;
        }
        Some(span)
    }
}
