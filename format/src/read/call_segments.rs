//! Where a reader finds the records of calls. They are checked when they are first asked for.

use std::collections::HashMap;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;

use crate::read::trace::FAILS;
use crate::wire::segment::{HEAD, PACKED_CALLS, word};
use crate::{Damage, Error, Trace, wire::shared};

/// The trace's file or, if that is packed, a temporary one that has its records end to end.
pub(crate) struct Records {
    map: Arc<Mmap>,
    checked: OnceLock<io::Result<Checked>>,
}

#[derive(Default)]
struct Checked {
    expanded: Option<Mmap>,
    /// The first of each thread that has any.
    damage: Vec<Damage>,
    /// For those threads, how many segments come before it.
    sound: HashMap<u32, usize>,
}

impl Deref for Records {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.expanded().unwrap_or(&self.map)
    }
}

impl Records {
    pub fn new(map: Arc<Mmap>) -> Self {
        Self { map, checked: OnceLock::new() }
    }

    fn checked(&self) -> Option<&Checked> {
        self.checked.get()?.as_ref().ok()
    }

    fn expanded(&self) -> Option<&Mmap> {
        self.checked()?.expanded.as_ref()
    }

    pub fn damage(&self) -> &[Damage] {
        self.checked().map_or(&[], |checked| &checked.damage)
    }

    /// Those of a thread's segments that come before any damage.
    pub fn sound<'a>(&self, thread: u32, segments: &'a [Range<usize>]) -> &'a [Range<usize>] {
        let count = self.checked().and_then(|checked| checked.sound.get(&thread));
        count.map_or(segments, |count| &segments[..*count])
    }
}

impl Trace {
    pub(crate) fn release(&self) {
        self.file.expanded().into_iter().chain([&*self.map]).for_each(shared::release);
    }

    pub(crate) fn check_records(&self) -> Result<(), Error> {
        let checked = self.file.checked.get_or_init(|| self.prepare_records());
        checked.as_ref().map(drop).map_err(|error| Error::NoRoom(error.to_string()))
    }

    fn prepare_records(&self) -> io::Result<Checked> {
        let is_packed = self.index.records().any(|(_, head)| head.kind == PACKED_CALLS);
        let expanded = is_packed.then(tempfile::tempfile).transpose()?;
        let (mut checked, mut counts) = (Checked::default(), HashMap::new());
        for (at, head) in self.index.records() {
            if checked.sound.contains_key(&head.thread) {
                continue;
            }
            let (body, nth) =
                (&self.map[at + HEAD..][..head.len], counts.entry(head.thread).or_insert(0));
            self.count_read(head.len);
            let mut is_sound =
                crc32fast::hash(body) == head.checksum && (head.kind == PACKED_CALLS) == is_packed;
            if let Some(file) = expanded.as_ref().filter(|_| is_sound) {
                let len = word(body, 0) as usize;
                let records = zstd::bulk::decompress(&body[4..], len).unwrap_or_default();
                is_sound = records.len() == len;
                file.write_all_at(&records, self.index.threads[&head.thread][*nth].start as u64)?;
            }
            if !is_sound {
                checked.damage.push(Damage::new(*at, FAILS));
                checked.sound.insert(head.thread, *nth);
            }
            *nth += 1;
        }
        checked.expanded =
            expanded.map(|file| crate::wire::mapping::read_only(&file)).transpose()?;
        Ok(checked)
    }
}
