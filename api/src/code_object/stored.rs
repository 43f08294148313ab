//! A code object as it lies in a trace.

use std::borrow::Cow;
use std::cell::RefCell;

use hrr_format::{CHUNK, Payload, Trace};

use super::Source;

/// A payload, of which only the chunks that are asked for are read.
pub struct Stored<'a> {
    trace: &'a Trace,
    payload: &'a Payload,
    last: RefCell<(u64, Cow<'a, [u8]>)>,
}

impl<'a> Stored<'a> {
    pub fn new(trace: &'a Trace, payload: &'a Payload) -> Self {
        Self { trace, payload, last: RefCell::new((u64::MAX, Cow::default())) }
    }
}

impl Source for Stored<'_> {
    fn read(&self, mut offset: u64, mut into: &mut [u8]) -> bool {
        let (nth, chunk) = &mut *self.last.borrow_mut();
        while !into.is_empty() {
            if *nth != offset / CHUNK as u64 {
                *nth = offset / CHUNK as u64;
                *chunk = self.trace.nth_chunk(self.payload, *nth).unwrap_or_default();
            }
            let rest = chunk.get(offset as usize % CHUNK..).unwrap_or_default();
            let len = rest.len().min(into.len());
            let Some(part) = into.split_off_mut(..len).filter(|_| len > 0) else { return false };
            part.copy_from_slice(&rest[..len]);
            offset += len as u64;
        }
        true
    }
}
