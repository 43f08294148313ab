//! Merges the threads' records into one sequence of calls.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::read::trace::corrupt;
use crate::wire::cell::CELL;
use crate::wire::decoder::decode_record;
use crate::wire::record::Record;
use crate::{CHUNK, Call, Error, Trace, model::limits};

struct Cursor<'a> {
    thread: u32,
    segments: std::slice::Iter<'a, Range<usize>>,
    unread: Range<usize>,
    /// The bytes of the records of its next call.
    weight: usize,
    time: u64,
    order: u64,
}

/// A thread's next call.
struct Waiting<'a> {
    call: Call,
    entered: u64,
    cursor: Cursor<'a>,
}

impl<'a> Cursor<'a> {
    fn record(&mut self, file: &[u8]) -> Result<Option<Record>, Error> {
        loop {
            while self.unread.is_empty() {
                let Some(segment) = self.segments.next() else { return Ok(None) };
                self.unread = segment.clone();
            }
            let mut bytes = &file[self.unread.clone()];
            let record =
                decode_record(&mut bytes).map_err(|what| corrupt(self.unread.start, what))?;
            self.weight += self.unread.len() - bytes.len();
            self.unread.start = self.unread.end - bytes.len();
            if let Record::Enter { time, order, .. } | Record::Leave { time, order, .. } = record {
                self.time = self.time.wrapping_add(time);
                self.order = self.order.wrapping_add(order);
                return Ok(Some(record));
            }
        }
    }

    fn advance(mut self, trace: &Trace) -> Result<Option<Waiting<'a>>, Error> {
        let misplaced = |cursor: &Self| corrupt(cursor.unread.start, "a record is out of place");
        self.weight = 0;
        let (function, args, stack) = match self.record(&trace.file)? {
            None => return Ok(None),
            Some(Record::Enter { function, args, stack, .. }) => (function, args, stack),
            Some(_) => return Err(misplaced(&self)),
        };
        let (entered, start_ns) = (self.order, self.time);
        let (duration_ns, outcome) = match self.record(&trace.file)? {
            None => (0, None),
            Some(Record::Leave { time, outcome, .. }) => (time, Some(outcome)),
            Some(_) => return Err(misplaced(&self)),
        };
        let thread = self.thread;
        let call =
            Call { number: 0, thread, function, start_ns, duration_ns, args, stack, outcome };
        Ok(Some(Waiting { call, entered, cursor: self }))
    }
}

/// Ends after an error. In a trace that was cut short, it ends before the first call that is not
/// whole, or that follows a lost call of another thread.
pub struct Calls<'a> {
    trace: &'a Trace,
    /// Threads whose next call is yet to be read.
    idle: Vec<Cursor<'a>>,
    waiting: BTreeMap<(u64, u32), Waiting<'a>>,
    calls: u64,
    /// How many order numbers the calls so far have taken.
    orders: u64,
    /// The sum of the weights in `waiting`.
    weight: usize,
    /// How many more chunks the calls may name.
    chunks: u64,
    before: Option<u64>,
}

impl<'a> Calls<'a> {
    pub(crate) fn new(trace: &'a Trace) -> Self {
        let cursors = trace.index.threads.iter().map(|(&thread, segments)| Cursor {
            thread,
            segments: trace.file.sound(thread, segments).iter(),
            unread: 0..0,
            weight: 0,
            time: 0,
            order: 0,
        });
        let (idle, waiting) = (cursors.collect(), BTreeMap::new());
        let cells = trace.index.cells.iter().map(|(_, row)| (row.len() / CELL) as u64).sum::<u64>();
        let chunks = (1 << 20) + cells * limits::USES_OF_CELL;
        Self { trace, idle, waiting, calls: 0, orders: 0, weight: 0, chunks, before: None }
    }

    /// Only the calls before an order number, whether they are whole or not.
    pub(crate) fn before(self, order: u64) -> Self {
        Self { before: Some(order), ..self }
    }

    fn take(&mut self) -> Result<Option<Call>, Error> {
        let trace = self.trace;
        let mut first = None;
        while let Some(cursor) = self.idle.pop() {
            let Some(next) = cursor.advance(trace)? else { continue };
            let place = (next.cursor.order, next.cursor.thread);
            // Most calls follow one of the same thread, and need not be sorted in.
            if self.idle.is_empty() && self.waiting.keys().next().is_none_or(|other| place < *other)
            {
                first = Some(next);
            } else {
                self.weight += next.cursor.weight;
                let limit = "the threads' next calls take over 24 MiB";
                limits::check(self.weight <= limits::WAITING, next.cursor.unread.start, limit)?;
                self.waiting.insert(place, next);
            }
        }
        let Some(next) = first.or_else(|| {
            self.waiting.pop_first().map(|(_, it)| it).inspect(|it| self.weight -= it.cursor.weight)
        }) else {
            return Ok(None);
        };
        let Waiting { call, entered, cursor } = next;
        let order = cursor.order;
        self.calls += 1;
        self.orders += if entered == order { 1 } else { 2 };
        if let Some(limit) = self.before {
            self.idle.push(cursor);
            return Ok((order < limit).then_some(Call { number: self.calls, ..call }));
        }
        if trace.has_lost_records() {
            // Every earlier order number must belong to a call that is read, or is still under way.
            let under_way =
                || self.waiting.values().filter(|other| other.entered < order).count() as u64;
            // A return may be among what is lost.
            if self.orders != order && self.orders + under_way() != order || call.outcome.is_none()
            {
                return Ok(None);
            }
        }
        let mut whole = call.function < trace.index.functions.len();
        for payload in call.payloads() {
            whole = whole && trace.holds(payload);
            let chunks = if whole { payload.len / CHUNK as u64 } else { 0 };
            limits::check(
                chunks <= self.chunks,
                cursor.unread.start,
                "its calls name each chunk over 64 times",
            )?;
            self.chunks -= chunks;
        }
        if !whole && trace.is_cut_short() {
            return Ok(None);
        } else if !whole {
            return Err(corrupt(cursor.unread.start, "a call's name or payload is missing"));
        }
        self.idle.push(cursor);
        Ok(Some(Call { number: self.calls, ..call }))
    }
}

impl Iterator for Calls<'_> {
    type Item = Result<Call, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.take().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.idle.clear();
            self.waiting.clear();
        }
        next
    }
}
