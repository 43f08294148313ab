//! A trace's calls as its users get them: checked, and with no payload that never came.

use crate::{Call, Error, Trace, calls};

/// Stands for the bytes that one call takes in the file.
const RECORD: usize = 1 << 10;

/// Ends after an error. In a trace that was cut short, it ends before the first call that is not
/// whole, or that follows a lost call of another thread.
pub struct Calls<'a> {
    trace: &'a Trace,
    merged: Result<calls::Calls<'a>, Option<Error>>,
    count: usize,
}

impl<'a> Calls<'a> {
    pub(crate) fn new(trace: &'a Trace) -> Self {
        let merged = trace.check_records().map(|()| calls::Calls::new(trace)).map_err(Some);
        Self { trace, merged, count: 0 }
    }
}

impl Iterator for Calls<'_> {
    type Item = Result<Call, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut next = match &mut self.merged {
            Ok(merged) => merged.next()?,
            Err(error) => Err(error.take()?),
        };
        self.count += 1;
        if self.count.is_multiple_of(64) {
            self.trace.count_read(64 * RECORD);
        }
        next.iter_mut().for_each(|call| self.trace.forget_promises(call));
        Some(next)
    }
}
