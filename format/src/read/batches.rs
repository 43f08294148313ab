//! Reads calls one segment at a time, so that many threads can count them. The order of the calls
//! is lost.

use std::ops::Range;

use super::trace::Trace;
use crate::model::Call;
use crate::wire::decoder::decode_record;
use crate::wire::record::Record;

/// The calls whose entry records are in one segment.
pub struct Batch<'a> {
    trace: &'a Trace,
    pub thread: u32,
    /// The batch's segment, followed by the thread's later ones.
    segments: &'a [Range<usize>],
}

impl Trace {
    /// Splits the calls into batches. Returns `None` if the trace is damaged, truncated or omits
    /// calls, which only [`Self::calls`] can deal with.
    pub fn batches(&self) -> Option<Vec<Batch<'_>>> {
        self.check_call_segments().ok().filter(|()| {
            !self.has_lost_records() && self.omitted().iter().all(|it| it.is_empty())
        })?;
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
    /// Visits each call, with `number` and `start_ns` left at 0, and returns the nanoseconds that
    /// the calls span. Returns `None` if a call is incomplete or never returned.
    pub fn visit(&self, mut visit: impl FnMut(&Call)) -> Option<u64> {
        let (trace, thread, records) = (self.trace, self.thread, self.trace.record_bytes());
        let (mut bytes, mut span) = (&records[self.segments[0].clone()], 0u64);
        let mut next = self.segments.get(1).map_or(&[][..], |next| &records[next.clone()]);
        trace.count_read(bytes.len());
        while !bytes.is_empty() {
            // A return at the start of the segment belongs to the previous batch.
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
            trace.drop_promised_data(&mut call);
            let is_whole = function < trace.functions().len()
                && call.data().iter().all(|data| data.payload.is_some())
                && call.payloads().into_iter().all(|payload| trace.holds(payload));
            is_whole.then(|| visit(&call))?;
        }
        Some(span)
    }
}
