//! The public iterator over a trace's calls. It adds three things to [`Merge`]: it checks the
//! segments first, skips the calls that were omitted, and drops host data that never arrived.

use super::interrupt::Interrupt;
use super::merge::Merge;
use super::trace::Trace;
use crate::model::{Call, Error};

/// An estimate of the bytes that one call takes in the file, for [`Trace::count_read`].
const CALL_BYTES: usize = 1 << 10;

/// Iterates over a trace's calls, and ends after the first error. In a trace that was cut short, it
/// ends before the first call that is incomplete, or that follows a lost call of another thread.
pub struct Calls<'a> {
    trace: &'a Trace,
    /// The error is that of checking the segments, or an interrupt, until it has been returned once.
    merged: Result<Merge<'a>, Option<Error>>,
    filters: [Filter<'a>; 2],
}

/// Skips some calls, and numbers the rest from 1.
struct Filter<'a> {
    /// The runs of omitted calls that have not been passed yet.
    omitted: &'a [(u64, u64)],
    count: u64,
}

impl Filter<'_> {
    /// The new number of the next call, unless that is omitted.
    fn renumber(&mut self, number: u64) -> Option<u64> {
        let is_past = |(first, len): &&(u64, u64)| first.saturating_add(*len) <= number;
        self.omitted = &self.omitted[self.omitted.iter().take_while(is_past).count()..];
        self.omitted.first().is_none_or(|(first, _)| number < *first).then(|| {
            self.count += 1;
            self.count
        })
    }
}

impl Trace {
    /// All threads' calls, in the order in which a replay issues them.
    pub fn calls(&self) -> Calls<'_> {
        let merged = self.check_call_segments().map(|()| Merge::new(self)).map_err(Some);
        let filters = self.omitted().map(|omitted| Filter { omitted, count: 0 });
        Calls { trace: self, merged, filters }
    }
}

impl Iterator for Calls<'_> {
    type Item = Result<Call, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.merged.is_ok()
            && let Err(error) = Interrupt::check()
        {
            self.merged = Err(Some(error));
        }
        let merged = match &mut self.merged {
            Ok(merged) => merged,
            Err(error) => return error.take().map(Err),
        };
        merged.find_map(|next| {
            let Ok(mut call) = next else { return Some(next) };
            if call.number.is_multiple_of(64) {
                self.trace.count_read(64 * CALL_BYTES);
            }
            call.number =
                self.filters.iter_mut().try_fold(call.number, |it, by| by.renumber(it))?;
            self.trace.drop_promised_data(&mut call);
            Some(Ok(call))
        })
    }
}
