//! Records one thread's calls. This is the hot path of capture.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::segment_writer::SegmentWriter;
use super::sys::now;
use crate::model::{Call, Outcome, Value};
use crate::wire::encoder::Encoder;
use crate::wire::record::{
    BARE_RETURN, ENTER, bare_entry, encode, encode_enter, encode_leave, encode_return,
};

/// What the logs of all threads share, so that their calls can be merged.
pub struct Timeline {
    /// The monotonic clock's value when the trace began.
    pub start_ns: u64,
    /// The next order number.
    pub next_order: AtomicU64,
}

/// The moment by which a call is ordered among the calls of other threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Entry,
    Return,
}

/// Whether a record gets a timestamp. Reading the clock takes longer than most queries do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Read,
    /// The record gets the time of the thread's previous record.
    Skipped,
}

/// Records one thread's calls. Each call is one of the `enter` methods, before the call is made,
/// and then one of the `leave` methods.
pub struct ThreadLog<'a> {
    timeline: &'a Timeline,
    segments: SegmentWriter,
    /// The absolute time and order number of the thread's last record.
    time: u64,
    order: u64,
    /// The buffer in which arguments are encoded.
    args: Vec<u8>,
}

impl<'a> ThreadLog<'a> {
    pub(super) fn new(timeline: &'a Timeline, segments: SegmentWriter) -> Self {
        Self { timeline, segments, time: 0, order: 0, args: Vec::new() }
    }

    /// The nanoseconds since the thread's last record.
    #[inline]
    fn elapsed(&self, clock: Clock) -> u64 {
        if clock == Clock::Read { now() - self.timeline.start_ns - self.time } else { 0 }
    }

    /// Takes the next order number, and returns its difference from the thread's previous one.
    #[inline]
    fn advance_order(&mut self) -> u64 {
        let order = self.timeline.next_order.fetch_add(1, Relaxed);
        order - std::mem::replace(&mut self.order, order)
    }

    /// Records a call's entry. `function` comes from `Writer::function`.
    pub fn enter(&mut self, function: usize, args: &[Value]) -> io::Result<()> {
        let mut encoded = std::mem::take(&mut self.args);
        encoded.clear();
        encode(&mut encoded, &args);
        let entered = self.enter_encoded(function, &encoded, 0, Clock::Read);
        self.args = encoded;
        entered
    }

    /// Records a call's entry with its host stack, whose number comes from `Writer::stack`.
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
        self.segments.append(|to| encode(to, &(ENTER, time, order, function, args, stack)))
    }

    /// Records a whole call from another trace, with the given start and its original duration. A
    /// log must not mix this with the methods that read the clock.
    pub(crate) fn copy(&mut self, function: usize, call: &Call, start_ns: u64) -> io::Result<()> {
        self.enter_after(start_ns.saturating_sub(self.time), function, &call.args, call.stack)?;
        let Some(outcome) = &call.outcome else { return Ok(()) };
        self.segments.append(|to| {
            self.time = self.time.saturating_add(encode_leave(to, call.duration_ns, 0, outcome))
        })
    }

    /// Records a call's entry. `args` is a list that an [`Encoder`] wrote.
    #[inline]
    pub fn enter_encoded(
        &mut self,
        function: usize,
        args: &[u8],
        stack: u32,
        clock: Clock,
    ) -> io::Result<()> {
        let (time, order) = (self.elapsed(clock), self.advance_order());
        self.time += time;
        self.segments.append(|to| encode_enter(to, (time, order), function, args, stack))
    }

    /// Records a whole call that takes no time and has no result, without reading the clock.
    /// `encode` writes its arguments.
    #[inline]
    pub fn add_untimed(
        &mut self,
        function: usize,
        encode: impl FnOnce(&mut Encoder),
    ) -> io::Result<()> {
        self.args.clear();
        encode(&mut Encoder(&mut self.args));
        let order = self.advance_order();
        self.segments.append(|to| {
            encode_enter(to, (0, order), function, &self.args, 0);
            to.extend_from_slice(&BARE_RETURN);
        })
    }

    /// Records the entry of a call with no arguments and no timestamp, if that takes only a few
    /// stores. Otherwise records nothing and returns false. Never panics.
    #[inline]
    pub fn try_enter_bare(&mut self, function: usize) -> bool {
        let (record, len) = bare_entry(function);
        let (next, next_order) = (self.order + 1, &self.timeline.next_order);
        let is_entered = len > 0
            && self.segments.has_room(len)
            && next_order.compare_exchange(next, next + 1, Relaxed, Relaxed).is_ok()
            && self.segments.append_if_room(&record[..len]);
        self.order += u64::from(is_entered);
        is_entered
    }

    /// Records a return with status 0 and no timestamp, if it fits in the current segment.
    /// Otherwise records nothing and returns false. Never panics.
    #[inline]
    pub fn try_leave_bare(&mut self) -> bool {
        self.segments.append_if_room(&BARE_RETURN)
    }

    fn leave_by(
        &mut self,
        moment: Moment,
        clock: Clock,
        encode: impl FnOnce(&mut Vec<u8>, u64, u64) -> u64,
    ) -> io::Result<()> {
        let time = self.elapsed(clock);
        let order = if moment == Moment::Return { self.advance_order() } else { 0 };
        self.segments.append(|to| self.time += encode(to, time, order))
    }

    /// Records a call's return.
    pub fn leave(&mut self, outcome: &Outcome, moment: Moment) -> io::Result<()> {
        self.leave_by(moment, Clock::Read, |to, time, order| encode_leave(to, time, order, outcome))
    }

    /// Records the return of a call that moved no host data. `outputs` is an encoded list, or
    /// empty.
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
