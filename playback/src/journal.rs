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
use crate::{Cost, Tally, Timed};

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
    Timed(Vec<Timed>),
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
        self.progress.set(0, call);
    }

    pub fn will_end_at(&self, call: u64) {
        self.progress.set(1, call);
    }

    pub fn leave_out(&self, call: u64, function: usize, reason: String) {
        self.write(&Event::LeftOut { call, function, reason });
    }

    pub fn write(&self, event: &Event) {
        self.write_with(event, |_| ());
    }

    /// `rest` writes the bytes that follow the event. A pass that cannot say what it found must not
    /// seem to have found nothing, so it ends.
    pub fn write_with(&self, event: &Event, rest: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        let mut file = self.file.lock();
        let mut write = |bytes: &[u8]| {
            if let Err(error) = file.write_all(bytes) {
                eprintln!(
                    "hrr: cannot write to the temporary folder: {error}; set TMPDIR to another"
                );
                host::exit_now(2);
            }
        };
        write(&rmp_serde::to_vec(event).expect("events encode into memory"));
        rest(&mut write);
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
    /// The call that a running pass is at, and the last that it is to play. Each is 0 until known.
    pub fn progress(journal: &File) -> [u64; 2] {
        let mut numbers = [[0; 8]; 2];
        let read = journal.read_exact_at(numbers.as_flattened_mut(), 0);
        read.map_or([0; 2], |()| numbers.map(u64::from_le_bytes))
    }

    pub fn read(journal: &File, ending: String, stranded: Option<String>) -> io::Result<Self> {
        let file = host::map_for_reading(journal)?;
        let (mut rest, [last_call, _]) =
            (file.get(Progress::SIZE..).unwrap_or_default(), Self::progress(journal));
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
