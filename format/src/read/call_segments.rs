//! Checks the segments of calls, and decompresses them if the trace is packed.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memmap2::Mmap;

use super::index::{BAD_CHECKSUM, Index};
use crate::model::Damage;
use crate::wire::mapping;
use crate::wire::segment::{PACKED_CALLS, u32_at};

/// The result of checking every segment of calls.
#[derive(Default)]
pub struct CallSegments {
    /// For a packed trace, a temporary file with the decompressed records end to end.
    pub expanded: Option<Mmap>,
    /// The first damaged segment of each thread that has one.
    pub damage: Vec<Damage>,
    /// For each thread with a damaged segment, how many segments come before that one.
    intact: HashMap<u32, usize>,
}

impl CallSegments {
    /// `count_read` gets the length of each segment that is read. An error comes from the
    /// temporary file, never from damage.
    pub fn check(file: &[u8], index: &Index, count_read: impl Fn(usize)) -> io::Result<Self> {
        let is_packed = index.call_segments().any(|(_, header)| header.kind == PACKED_CALLS);
        let expanded = is_packed.then(tempfile::tempfile).transpose()?;
        let (mut checked, mut counts) = (Self::default(), HashMap::new());
        for (at, header) in index.call_segments() {
            if checked.intact.contains_key(&header.thread) {
                continue;
            }
            let body = &file[header.committed(*at)];
            let nth = counts.entry(header.thread).or_insert(0);
            count_read(body.len());
            let mut is_intact = crc32fast::hash(body) == header.checksum
                && (header.kind == PACKED_CALLS) == is_packed;
            if let Some(expanded) = expanded.as_ref().filter(|_| is_intact) {
                let len = u32_at(body, 0) as usize;
                let records = zstd::bulk::decompress(&body[4..], len).unwrap_or_default();
                is_intact = records.len() == len;
                expanded
                    .write_all_at(&records, index.threads[&header.thread][*nth].start as u64)?;
            }
            if !is_intact {
                checked.damage.push(Damage::new(*at, BAD_CHECKSUM));
                checked.intact.insert(header.thread, *nth);
            }
            *nth += 1;
        }
        checked.expanded = expanded.map(|file| mapping::read_only(&file)).transpose()?;
        Ok(checked)
    }

    /// Of a thread's segments, those that come before any damage.
    pub fn intact<'a>(&self, thread: u32, segments: &'a [Range<usize>]) -> &'a [Range<usize>] {
        self.intact.get(&thread).map_or(segments, |count| &segments[..*count])
    }
}
