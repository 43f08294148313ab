//! A trace's calls as its users get them: checked, and with no payload that never came.

use crate::{Call, Error, Trace, read::merge};

/// Stands for the bytes that one call takes in the file.
const RECORD: usize = 1 << 10;

/// Ends after an error. In a trace that was cut short, it ends before the first call that is not
/// whole, or that follows a lost call of another thread.
pub struct Calls<'a> {
    trace: &'a Trace,
    merged: Result<merge::Calls<'a>, Option<Error>>,
    count: u64,
    /// The runs of calls that are yet to be left out.
    omitted: &'a [(u64, u64)],
}

impl<'a> Calls<'a> {
    pub(crate) fn new(trace: &'a Trace) -> Self {
        let merged = trace.check_records().map(|()| merge::Calls::new(trace)).map_err(Some);
        Self { trace, merged, count: 0, omitted: trace.omitted() }
    }
}

impl Iterator for Calls<'_> {
    type Item = Result<Call, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let merged = match &mut self.merged {
            Ok(merged) => merged,
            Err(error) => return error.take().map(Err),
        };
        let next = merged.find(|next| {
            let Ok(Call { number, .. }) = next else { return true };
            if number.is_multiple_of(64) {
                self.trace.count_read(64 * RECORD);
            }
            let is_past = |(first, len): &&(u64, u64)| first.saturating_add(*len) <= *number;
            self.omitted = &self.omitted[self.omitted.iter().take_while(is_past).count()..];
            self.omitted.first().is_none_or(|(first, _)| number < first)
        })?;
        self.count += 1;
        Some(next.map(|mut call| {
            self.trace.forget_promises(&mut call);
            Call { number: self.count, ..call }
        }))
    }
}
