//! How a pass tells its parent what it found. It is a file, so it outlives an abort.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memmap2::Mmap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::host::{self, Progress};
use crate::{Cost, Tally};

/// What was known when a readback was issued.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Circumstances {
    /// The program had been given freed memory again, so stale bytes may be anywhere.
    pub memory_reused: bool,
    /// The last null-stream call that was left undrained, and the call that did not wait for it.
    pub undrained: Option<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Started {
        runtime_version: String,
        device: String,
    },
    Status {
        call: u64,
        recorded: i32,
        replayed: i32,
    },
    /// A readback that differs. Its bytes follow the event.
    Readback {
        call: u64,
        len: usize,
        circumstances: Circumstances,
    },
    /// The function is given by the trace's number for it.
    LeftOut {
        call: u64,
        function: usize,
        reason: String,
    },
    /// The pass cannot run, for this reason.
    Refused(String),
    /// See `Settings::insist`.
    AddressesTaken,
    Finished(Tally, Cost),
}

pub struct Journal {
    file: Mutex<File>,
    progress: Progress,
}

impl Journal {
    /// `file` is empty, and open for reading and writing.
    pub fn new(mut file: File) -> io::Result<Self> {
        file.write_all(&[0; Progress::SIZE])?;
        Ok(Self { progress: Progress::map(&file)?, file: Mutex::new(file) })
    }

    pub fn now_at(&self, call: u64) {
        self.progress.set(call);
    }

    pub fn leave_out(&self, call: u64, function: usize, reason: String) {
        self.write(&Event::LeftOut { call, function, reason }, &[]);
    }

    /// A pass that cannot say what it found must not seem to have found nothing, so it ends.
    pub fn write(&self, event: &Event, bytes: &[u8]) {
        let record = rmp_serde::to_vec(event).expect("events encode into memory");
        let mut file = self.file.lock();
        if let Err(error) = file.write_all(&record).and_then(|()| file.write_all(bytes)) {
            eprintln!("hrr: cannot write to the temporary folder: {error}; set TMPDIR to another");
            host::exit_now(2);
        }
    }
}

/// A finished pass, as its journal tells it.
pub struct Pass {
    file: Mmap,
    /// How its process ended, in words.
    pub(crate) ending: String,
    /// Why it was ended at its last call: see [`crate::Watch`].
    pub(crate) stranded: Option<String>,
    pub(crate) last_call: u64,
    pub(crate) events: Vec<Event>,
    pub(crate) readbacks: BTreeMap<u64, (Range<usize>, Circumstances)>,
}

impl Pass {
    /// The call that a running pass is at. 0 before the first.
    pub fn progress(journal: &File) -> u64 {
        let mut number = [0; Progress::SIZE];
        journal.read_exact_at(&mut number, 0).map_or(0, |()| u64::from_le_bytes(number))
    }

    pub fn read(journal: &File, ending: String, stranded: Option<String>) -> io::Result<Self> {
        let file = host::map_for_reading(journal)?;
        let (progress, mut rest) = file.split_first_chunk().unwrap_or((&[0; Progress::SIZE], &[]));
        let last_call = u64::from_le_bytes(*progress);
        let (mut events, mut readbacks) = (Vec::new(), BTreeMap::new());
        while let Ok(event) = rmp_serde::from_read(&mut rest) {
            if let Event::Readback { call, len, circumstances } = event {
                let start = file.len() - rest.len();
                let Some(after) = rest.get(len..) else { break };
                readbacks.insert(call, (start..start + len, circumstances));
                rest = after;
            } else {
                events.push(event);
            }
        }
        Ok(Self { file, ending, stranded, last_call, events, readbacks })
    }

    /// The bytes of a readback, if they were not the recorded ones.
    pub(crate) fn bytes(&self, call: u64) -> Option<&[u8]> {
        self.readbacks.get(&call).map(|(range, _)| &self.file[range.clone()])
    }

    pub(crate) fn finished(&self) -> Option<(&Tally, &Cost)> {
        self.events.iter().find_map(|event| match event {
            Event::Finished(tally, cost) => Some((tally, cost)),
            _ => None,
        })
    }
}
