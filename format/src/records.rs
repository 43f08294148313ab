//! Where a reader finds the records of calls. They are checked when they are first asked for.

use std::io::{self, Read};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;

use crate::reader::corrupt;
use crate::segment::{HEAD, Head, PACKED_CALLS, word};
use crate::{Error, Trace, shared};

/// The trace's file or, if that is packed, a temporary one that has its records end to end.
pub(crate) struct Records {
    map: Arc<Mmap>,
    checked: OnceLock<Result<Option<Mmap>, Failure>>,
}

enum Failure {
    Damaged(usize),
    NoRoom(io::Error),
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

    fn expanded(&self) -> Option<&Mmap> {
        self.checked.get()?.as_ref().ok()?.as_ref()
    }
}

impl Trace {
    pub(crate) fn release(&self) {
        self.file.expanded().into_iter().chain([&*self.map]).for_each(shared::release);
    }

    pub(crate) fn check_records(&self) -> Result<(), Error> {
        match self.file.checked.get_or_init(|| self.prepare_records()) {
            Ok(_) => Ok(()),
            Err(Failure::Damaged(at)) => Err(corrupt(*at, "a segment fails its checksum")),
            Err(Failure::NoRoom(error)) => Err(Error::NoRoom(error.to_string())),
        }
    }

    fn prepare_records(&self) -> Result<Option<Mmap>, Failure> {
        let segments = &self.index.records;
        let is_packed = |(_, head): &(usize, Head)| head.kind == PACKED_CALLS;
        let expanded = segments.iter().any(is_packed).then(tempfile::tempfile);
        let mut expanded = expanded.transpose().map_err(Failure::NoRoom)?;
        for segment @ (at, head) in segments {
            let (body, damaged) = (&self.map[at + HEAD..][..head.len], Failure::Damaged(*at));
            self.count_read(head.len);
            if crc32fast::hash(body) != head.checksum || is_packed(segment) != expanded.is_some() {
                return Err(damaged);
            }
            let Some(file) = &mut expanded else { continue };
            let (len, mut records) = (u64::from(word(body, 0)), Vec::new());
            let frame = zstd::Decoder::with_buffer(&body[4..]);
            let read = frame.and_then(|frame| frame.take(len).read_to_end(&mut records));
            read.ok().filter(|read| *read as u64 == len).ok_or(damaged)?;
            io::Write::write_all(file, &records).map_err(Failure::NoRoom)?;
        }
        expanded.map(|file| crate::mapping::read_only(&file)).transpose().map_err(Failure::NoRoom)
    }
}
