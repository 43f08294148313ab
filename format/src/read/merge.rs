//! Merges the threads' records into one sequence of calls, by their order numbers.

use std::collections::BTreeMap;
use std::ops::Range;

use super::trace::Trace;
use crate::model::{CHUNK, Call, Error, corrupt, limits};
use crate::wire::cell::CELL;
use crate::wire::decoder::decode_record;
use crate::wire::record::Record;

/// A position in one thread's records.
struct Cursor<'a> {
    thread: u32,
    segments: std::slice::Iter<'a, Range<usize>>,
    unread: Range<usize>,
    /// The size of the records of the thread's next call.
    size: usize,
    /// The absolute time and order number of the last record read.
    time: u64,
    order: u64,
}

/// A thread's next call.
struct NextCall<'a> {
    call: Call,
    entry_order: u64,
    cursor: Cursor<'a>,
}

impl<'a> Cursor<'a> {
    /// Reads the thread's next entry or return, skipping records of unknown kinds.
    fn record(&mut self, file: &[u8]) -> Result<Option<Record>, Error> {
        loop {
            while self.unread.is_empty() {
                let Some(segment) = self.segments.next() else { return Ok(None) };
                self.unread = segment.clone();
            }
            let mut bytes = &file[self.unread.clone()];
            let record = decode_record(&mut bytes)
                .map_err(|error| corrupt(self.unread.start, error.to_string()))?;
            self.size += self.unread.len() - bytes.len();
            self.unread.start = self.unread.end - bytes.len();
            if let Record::Enter { time, order, .. } | Record::Leave { time, order, .. } = record {
                self.time = self.time.wrapping_add(time);
                self.order = self.order.wrapping_add(order);
                return Ok(Some(record));
            }
        }
    }

    /// Reads the thread's next call.
    fn advance(mut self, trace: &Trace) -> Result<Option<NextCall<'a>>, Error> {
        let misplaced = |cursor: &Self| corrupt(cursor.unread.start, "a record is out of place");
        self.size = 0;
        let (function, args, stack) = match self.record(trace.record_bytes())? {
            None => return Ok(None),
            Some(Record::Enter { function, args, stack, .. }) => (function, args, stack),
            Some(_) => return Err(misplaced(&self)),
        };
        let (entry_order, start_ns) = (self.order, self.time);
        let (duration_ns, outcome) = match self.record(trace.record_bytes())? {
            None => (0, None),
            Some(Record::Leave { time, outcome, .. }) => (time, Some(outcome)),
            Some(_) => return Err(misplaced(&self)),
        };
        let thread = self.thread;
        let call =
            Call { number: 0, thread, function, start_ns, duration_ns, args, stack, outcome };
        Ok(Some(NextCall { call, entry_order, cursor: self }))
    }
}

/// Iterates over all threads' calls, and ends after the first error. In a trace that was cut short,
/// it ends before the first call that is incomplete, or that follows a lost call of another thread.
pub(crate) struct Merge<'a> {
    trace: &'a Trace,
    /// Threads whose next call is yet to be read.
    idle: Vec<Cursor<'a>>,
    /// The other threads' next calls, by their last order number and their thread.
    waiting: BTreeMap<(u64, u32), NextCall<'a>>,
    calls: u64,
    /// How many order numbers the calls so far have taken.
    orders: u64,
    /// The total size of the records in `waiting`.
    size: usize,
    /// How many more chunks the calls may refer to: see [`limits::USES_OF_CELL`].
    chunks_left: u64,
    before: Option<u64>,
}

impl<'a> Merge<'a> {
    pub(crate) fn new(trace: &'a Trace) -> Self {
        let checked = trace.call_segments();
        let cursors = trace.index.threads.iter().map(|(&thread, segments)| Cursor {
            thread,
            segments: checked.map_or(&segments[..], |it| it.intact(thread, segments)).iter(),
            unread: 0..0,
            size: 0,
            time: 0,
            order: 0,
        });
        let (idle, waiting) = (cursors.collect(), BTreeMap::new());
        let cells =
            trace.index.cells.iter().map(|(_, body)| (body.len() / CELL) as u64).sum::<u64>();
        let chunks_left = (1 << 20) + cells * limits::USES_OF_CELL;
        Self { trace, idle, waiting, calls: 0, orders: 0, size: 0, chunks_left, before: None }
    }

    /// Limits the iterator to the calls before an order number, and skips the check that they are
    /// complete.
    pub(crate) fn before(self, order: u64) -> Self {
        Self { before: Some(order), ..self }
    }

    fn next_call(&mut self) -> Result<Option<Call>, Error> {
        let trace = self.trace;
        let mut first = None;
        while let Some(cursor) = self.idle.pop() {
            let Some(next) = cursor.advance(trace)? else { continue };
            let key = (next.cursor.order, next.cursor.thread);
            // Most calls follow one of the same thread, and need not go through the sorted map.
            if self.idle.is_empty() && self.waiting.keys().next().is_none_or(|other| key < *other) {
                first = Some(next);
            } else {
                self.size += next.cursor.size;
                let limit = "the threads' next calls take over 24 MiB";
                limits::check(self.size <= limits::NEXT_CALLS, next.cursor.unread.start, limit)?;
                self.waiting.insert(key, next);
            }
        }
        let Some(next) = first.or_else(|| {
            self.waiting.pop_first().map(|(_, it)| it).inspect(|it| self.size -= it.cursor.size)
        }) else {
            return Ok(None);
        };
        let NextCall { call, entry_order, cursor } = next;
        let order = cursor.order;
        self.calls += 1;
        self.orders += if entry_order == order { 1 } else { 2 };
        if let Some(limit) = self.before {
            self.idle.push(cursor);
            return Ok((order < limit).then_some(Call { number: self.calls, ..call }));
        }
        if trace.has_lost_records() {
            // Every earlier order number must belong to a call that has been read or is in flight.
            let in_flight =
                || self.waiting.values().filter(|other| other.entry_order < order).count() as u64;
            // A call with no return may have lost it, so it ends the trace too.
            if self.orders != order && self.orders + in_flight() != order || call.outcome.is_none()
            {
                return Ok(None);
            }
        }
        let mut is_complete = call.function < trace.index.functions.len();
        for payload in call.payloads() {
            is_complete = is_complete && trace.holds(payload);
            let chunks = if is_complete { payload.len / CHUNK as u64 } else { 0 };
            limits::check(
                chunks <= self.chunks_left,
                cursor.unread.start,
                "its calls refer to each chunk over 64 times on average",
            )?;
            self.chunks_left -= chunks;
        }
        if !is_complete && trace.is_cut_short() {
            return Ok(None);
        } else if !is_complete {
            return Err(corrupt(cursor.unread.start, "a call's name or payload is missing"));
        }
        self.idle.push(cursor);
        Ok(Some(Call { number: self.calls, ..call }))
    }
}

impl Iterator for Merge<'_> {
    type Item = Result<Call, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_call().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.idle.clear();
            self.waiting.clear();
        }
        next
    }
}
