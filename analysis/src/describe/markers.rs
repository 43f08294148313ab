//! The ranges of ROCTX and NVTX that are open at a call.

use std::collections::BTreeMap;

use hrr_api::{HostRecord, Invocation};
use hrr_format::Call;

use super::shortened;

/// A program may never end its ranges, so only this many of the latest are remembered.
const MAX_OPEN: usize = 1024;
const SHOWN: usize = 4;

pub struct MarkerRange {
    pub call: u64,
    pub thread: u32,
    pub start_ns: u64,
    pub title: String,
    id: u64,
}

#[derive(Default)]
pub struct Markers {
    /// The open ranges, by the calls that began them.
    pub open: BTreeMap<u64, MarkerRange>,
}

impl Markers {
    /// Applies a record. Returns the range that it ended or pushed out, or the mark that it made.
    pub fn follow(&mut self, call: &Call, record: Invocation) -> Option<MarkerRange> {
        let range = |name, nth: u64, id| {
            let name = shortened(&String::from_utf8_lossy(name), 80);
            let title = if nth > 1 { format!("{name} #{nth}") } else { name };
            MarkerRange {
                call: call.number,
                thread: call.thread,
                start_ns: call.start_ns,
                title,
                id,
            }
        };
        match record.host_record()? {
            HostRecord::Marks { name } => Some(range(name, 1, 0)),
            HostRecord::EntersRange { name, nth, id } => {
                self.open.insert(call.number, range(name, nth, id));
                (self.open.len() > MAX_OPEN).then(|| self.open.pop_first())?.map(|(_, it)| it)
            }
            HostRecord::LeavesRange { id } => {
                let is_ended =
                    |it: &&MarkerRange| it.id == id && (it.id != 0 || it.thread == call.thread);
                let begun = self.open.values().rfind(is_ended)?.call;
                self.open.remove(&begun)
            }
            _ => None,
        }
    }

    /// The ranges that a thread is in, outermost first. A thread with no range of its own, as in a
    /// framework's backward pass, is taken to work within those of the other threads.
    pub fn around(&self, thread: u32) -> Option<String> {
        let has_own = self.open.values().any(|it| it.id == 0 && it.thread == thread);
        let all: Vec<_> = self
            .open
            .values()
            .filter(|it| !has_own || it.id != 0 || it.thread == thread)
            .map(|it| it.title.as_str())
            .collect();
        match all[..] {
            [] => None,
            [a, b, .., y, z] if all.len() > SHOWN => Some([a, b, "…", y, z].join(" > ")),
            _ => Some(all.join(" > ")),
        }
    }
}
