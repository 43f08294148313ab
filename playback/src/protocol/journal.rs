//! How a pass tells its parent what it found. It is a file, so it outlives an abort.

use crate::instruments::snapshots::Area;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hrr_format::Exit;
use memmap2::Mmap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::sys::{self, Numbers};
use crate::{Cost, Tally, Timed};

/// What was known when a readback was issued.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ReadbackContext {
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
        /// What a reader must know of the two machines.
        notes: Vec<String>,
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
        context: ReadbackContext,
    },
    /// The function is given by the trace's number for it.
    LeftOut {
        call: u64,
        function: usize,
        reason: String,
    },
    /// In a narrowing pass, where a call's memory really is.
    Allocated {
        call: u64,
        start: u64,
        len: u64,
        recorded: u64,
    },
    /// What a call's kernel touched, at the replay's addresses.
    Dispatched(u64, hrr_api::Dispatch),
    /// Its bytes follow the event. `reach` says whether it is on the host, and watched.
    Saved {
        after: u64,
        area: Area,
        reach: [bool; 2],
    },
    SavedAll(u64),
    /// The device has faulted, with this status.
    Fault(i32),
    /// The pass cannot run, for this reason.
    Refused(String),
    /// See `Settings::require_placement`.
    AddressesTaken,
    Timed(Vec<Timed>),
    Finished(Tally, Cost),
}

/// The numbers at the start of a journal. Each is 0 until it is known.
#[derive(Clone, Copy)]
pub enum Word {
    Call,
    /// The last that the pass is to play.
    LastCall,
    /// The same as the first, while that is a call that never returned in the recording.
    Unreturned,
    /// See [`crate::instruments::faults`].
    OldestSuspect,
    Suspects,
}

/// How far a pass has got. Each number is 0 until it is known.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The call that is being replayed.
    pub call: u64,
    /// The last call that the pass is to replay.
    pub last_call: u64,
    /// Equal to `call`, while that is a call that never returned in the recording.
    pub unreturned_call: u64,
    /// When faults are isolated: the oldest call whose work has not ended.
    pub oldest_unfinished: u64,
    /// When faults are isolated: how many calls have work that has not ended.
    pub unfinished: u64,
}

impl Progress {
    /// Reads the start of a journal, whose pass may still be running.
    pub fn of(journal: &File) -> Self {
        let mut numbers = [[0; 8]; Numbers::COUNT];
        if journal.read_exact_at(numbers.as_flattened_mut(), 0).is_err() {
            return Self::default();
        }
        let [call, last_call, unreturned_call, oldest_unfinished, unfinished] =
            numbers.map(u64::from_le_bytes);
        Self { call, last_call, unreturned_call, oldest_unfinished, unfinished }
    }
}

/// Why a pass's parent ended it.
#[derive(Clone)]
pub enum KillReason {
    /// It could not go on, through no fault of the device's.
    Blocked(String),
    /// After so many seconds in one call.
    Hung(u64),
}

pub struct Journal {
    file: Mutex<File>,
    numbers: Numbers,
}

impl Journal {
    /// `file` is empty, and open for reading and writing.
    pub fn new(mut file: File) -> io::Result<Self> {
        file.write_all(&[0; Numbers::SIZE])?;
        Ok(Self { numbers: Numbers::map(&file)?, file: Mutex::new(file) })
    }

    #[inline]
    pub fn set(&self, word: Word, value: u64) {
        self.numbers.set(word as usize, value);
    }

    pub fn get(&self, word: Word) -> u64 {
        self.numbers.get(word as usize)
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
                sys::exit_now(2);
            }
        };
        write(&rmp_serde::to_vec(event).expect("events encode into memory"));
        rest(&mut write);
    }
}

/// A finished pass, as its journal tells it.
pub struct Pass {
    pub(crate) file: Mmap,
    /// As in [`Event::Saved`], and where the bytes are.
    pub(crate) saved: Vec<(u64, Area, [bool; 2], Range<usize>)>,
    /// How its process ended.
    pub exit: Exit,
    /// How its process ended, in words.
    pub exit_text: String,
    /// Set if its parent ended it.
    pub killed: Option<KillReason>,
    /// The end of its standard error, if it is a narrowing pass.
    pub stderr: String,
    pub progress: Progress,
    pub events: Vec<Event>,
    /// The readbacks that differ, by call: where their bytes are in the journal, and their context.
    pub readbacks: BTreeMap<u64, (Range<usize>, ReadbackContext)>,
}

impl Pass {
    pub fn read(
        journal: &File,
        (exit, exit_text): (Exit, String),
        killed: Option<KillReason>,
        stderr: String,
    ) -> io::Result<Self> {
        let (file, progress) = (sys::map_for_reading(journal)?, Progress::of(journal));
        let mut rest = file.get(Numbers::SIZE..).unwrap_or_default();
        let (mut events, mut readbacks, mut saved) = (Vec::new(), BTreeMap::new(), Vec::new());
        while let Ok(event) = rmp_serde::from_read(&mut rest) {
            if let Event::Readback { call, len, context } = event {
                let start = file.len() - rest.len();
                let Some(after) = rest.get(len..) else { break };
                readbacks.insert(call, (start..start + len, context));
                rest = after;
            } else if let Event::Saved { after, area, reach } = event {
                let start = file.len() - rest.len();
                let Some(bytes) = rest.split_off(..area.len as usize) else { break };
                saved.push((after, area, reach, start..start + bytes.len()));
            } else {
                events.push(event);
            }
        }
        Ok(Self { file, exit, exit_text, killed, stderr, progress, events, readbacks, saved })
    }

    /// The call in which it died, faulted or hung.
    pub fn ended_in(&self) -> Option<u64> {
        self.finished().is_none().then(|| self.progress.call)
    }

    /// The first call that it left out, or whose status or bytes were not the recorded ones.
    pub fn first_doubt(&self) -> Option<u64> {
        let doubts = self.events.iter().filter_map(|event| match event {
            Event::Status { call, .. } | Event::LeftOut { call, .. } => Some(*call),
            _ => None,
        });
        doubts.chain(self.readbacks.keys().copied()).min()
    }

    /// The bytes of a readback, if they were not the recorded ones.
    pub fn bytes(&self, call: u64) -> Option<&[u8]> {
        self.readbacks.get(&call).map(|(range, _)| &self.file[range.clone()])
    }

    pub fn finished(&self) -> Option<(&Tally, &Cost)> {
        self.events.iter().find_map(|event| match event {
            Event::Finished(tally, cost) => Some((tally, cost)),
            _ => None,
        })
    }
}
