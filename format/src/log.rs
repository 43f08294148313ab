//! One thread's calls, on their way into the file.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use crate::record::{ENTER, encode, encode_leave};
use crate::writer::{Stream, now};
use crate::{Outcome, Value, Writer};

/// When a call takes its place among those of other threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Entry,
    Return,
}

/// One thread's calls.
pub struct ThreadLog<'a> {
    writer: &'a Writer,
    stream: Stream,
    time: u64,
    order: u64,
}

impl<'a> ThreadLog<'a> {
    pub(crate) fn new(writer: &'a Writer, stream: Stream) -> Self {
        Self { writer, stream, time: 0, order: 0 }
    }

    fn advance_time(&mut self) -> u64 {
        let now = now() - self.writer.start_ns;
        now - std::mem::replace(&mut self.time, now)
    }

    fn advance_order(&mut self) -> u64 {
        let now = self.writer.orders.fetch_add(1, Relaxed);
        now - std::mem::replace(&mut self.order, now)
    }

    /// Returns the call's order, for [`Writer::supply`].
    pub fn enter(&mut self, function: usize, args: &[Value]) -> io::Result<u64> {
        let record = (ENTER, self.advance_time(), self.advance_order(), function, args);
        self.stream.append(&self.writer.tail, |to| encode(to, &record))?;
        Ok(self.order)
    }

    pub fn leave(&mut self, outcome: &Outcome, moment: Moment) -> io::Result<()> {
        let time = self.advance_time();
        let order = if moment == Moment::Return { self.advance_order() } else { 0 };
        self.stream.append(&self.writer.tail, |to| encode_leave(to, time, order, outcome))
    }
}
