//! One thread's calls, on their way into the file.

use crate::wire::record::{Call, ENTER};
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use crate::wire::record::{
    PLAIN_RETURN, bare_entry, encode, encode_enter, encode_leave, encode_return,
};
use crate::write::segment_writer::Stream;
use crate::write::writer::now;
use crate::{Outcome, Value, Writer};

/// When a call takes its place among those of other threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Entry,
    Return,
}

/// Reading the clock takes longer than most queries do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Read,
    /// The record gets the time of the thread's last one.
    Skipped,
}

/// One thread's calls.
pub struct ThreadLog<'a> {
    writer: &'a Writer,
    stream: Stream,
    time: u64,
    order: u64,
    /// Room to encode in.
    args: Vec<u8>,
}

impl<'a> ThreadLog<'a> {
    pub(crate) fn new(writer: &'a Writer, stream: Stream) -> Self {
        Self { writer, stream, time: 0, order: 0, args: Vec::new() }
    }

    /// Since the thread's last record.
    #[inline]
    fn elapsed(&self, clock: Clock) -> u64 {
        if clock == Clock::Read { now() - self.writer.start_ns - self.time } else { 0 }
    }

    #[inline]
    fn advance_order(&mut self) -> u64 {
        let now = self.writer.orders.fetch_add(1, Relaxed);
        now - std::mem::replace(&mut self.order, now)
    }

    pub fn enter(&mut self, function: usize, args: &[Value]) -> io::Result<()> {
        let mut encoded = std::mem::take(&mut self.args);
        encoded.clear();
        encode(&mut encoded, &args);
        let entered = self.enter_encoded(function, &encoded, Clock::Read);
        self.args = encoded;
        entered
    }

    /// The same, with a number from [`Writer::stack`].
    pub fn enter_from(&mut self, function: usize, args: &[Value], stack: u32) -> io::Result<()> {
        match stack {
            0 => self.enter(function, args),
            _ => self.enter_after(self.elapsed(Clock::Read), function, args, stack),
        }
    }

    fn enter_after(
        &mut self,
        time: u64,
        function: usize,
        args: &[Value],
        stack: u32,
    ) -> io::Result<()> {
        let order = self.advance_order();
        self.time = self.time.saturating_add(time);
        self.stream
            .append(self.writer, |to| encode(to, &(ENTER, time, order, function, args, stack)))
    }

    /// A whole call, with its own duration. A log that takes these takes nothing else.
    pub(crate) fn copy(&mut self, function: usize, call: &Call, start_ns: u64) -> io::Result<()> {
        self.enter_after(start_ns.saturating_sub(self.time), function, &call.args, call.stack)?;
        let Some(outcome) = &call.outcome else { return Ok(()) };
        self.stream.append(self.writer, |to| {
            self.time = self.time.saturating_add(encode_leave(to, call.duration_ns, 0, outcome))
        })
    }

    /// The same, with a list that an [`crate::Encoder`] wrote.
    #[inline]
    pub fn enter_encoded(&mut self, function: usize, args: &[u8], clock: Clock) -> io::Result<()> {
        let (time, order) = (self.elapsed(clock), self.advance_order());
        self.time += time;
        self.stream.append(self.writer, |to| encode_enter(to, time, order, function, args))
    }

    /// The entry of a call with no arguments and no time, if that takes no more than a few stores.
    /// It cannot fail or panic.
    #[inline]
    pub fn try_enter_bare(&mut self, function: usize) -> bool {
        let (record, len) = bare_entry(function);
        let (next, orders) = (self.order + 1, &self.writer.orders);
        let is_entered = len > 0
            && self.stream.has_room(len)
            && orders.compare_exchange(next, next + 1, Relaxed, Relaxed).is_ok()
            && self.stream.append_if_room(&record[..len]);
        self.order += u64::from(is_entered);
        is_entered
    }

    /// Likewise, its return with status 0.
    #[inline]
    pub fn try_leave_bare(&mut self) -> bool {
        self.stream.append_if_room(&PLAIN_RETURN)
    }

    fn leave_by(
        &mut self,
        moment: Moment,
        clock: Clock,
        encode: impl FnOnce(&mut Vec<u8>, u64, u64) -> u64,
    ) -> io::Result<()> {
        let time = self.elapsed(clock);
        let order = if moment == Moment::Return { self.advance_order() } else { 0 };
        self.stream.append(self.writer, |to| self.time += encode(to, time, order))
    }

    pub fn leave(&mut self, outcome: &Outcome, moment: Moment) -> io::Result<()> {
        self.leave_by(moment, Clock::Read, |to, time, order| encode_leave(to, time, order, outcome))
    }

    /// The same for a call with no data. `outputs` is an encoded list, or nothing.
    #[inline]
    pub fn leave_encoded(
        &mut self,
        status: i32,
        outputs: &[u8],
        moment: Moment,
        clock: Clock,
    ) -> io::Result<()> {
        self.leave_by(moment, clock, |to, time, order| {
            encode_return(to, time, order, status, outputs)
        })
    }
}
