//! How a pass tells its parent what it found. The journal is a file, so it outlives an abort.
//!
//! The file starts with the counters of [`Progress`], which the parent watches while the pass runs.
//! [`Event`]s follow, in MessagePack.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Area, BeforeAndAfter, Cost, NoTrial, Tally, Timed};
use crate::sys::{self, SharedCounters};

const COUNTERS: usize = 6;
/// The offset of the first event.
pub const EVENTS_AT: usize = COUNTERS * size_of::<u64>();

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
    /// The runtime is loaded, and the first call comes next.
    Started {
        runtime_version: String,
        device: String,
        /// What a reader must know of the recording's machine and this one.
        notes: Vec<String>,
    },
    /// A call returned another status than in the recording.
    Status {
        call: u64,
        recorded: i32,
        replayed: i32,
    },
    /// A readback differs. Its bytes follow the event.
    Readback {
        call: u64,
        len: usize,
        context: ReadbackContext,
    },
    /// A call was not replayed, or not compared. `function` is the trace's number for its function.
    LeftOut {
        call: u64,
        function: usize,
        reason: String,
    },
    /// Where a call's memory is in the replay. `call` is 0 for another address of known memory.
    Allocated {
        call: u64,
        start: u64,
        len: u64,
        recorded: u64,
    },
    /// A readback has shown where a pointer into the runtime's own memory points in the replay.
    Paired {
        recorded: u64,
        actual: u64,
    },
    /// What a call's kernel touched, at the replay's addresses. `number` is the software GPU's.
    Dispatched {
        call: u64,
        number: u64,
        dispatch: hrr_api::Dispatch,
    },
    /// A mistake of the dispatch with this number. It may show long after that has ended.
    Found(u64, hrr_api::KernelFinding),
    /// One area of a snapshot. Its bytes follow the event.
    Saved {
        moment: super::Moment,
        area: Area,
        is_on_host: bool,
        is_tracked: bool,
    },
    /// Some of the area that was just saved is not mapped, so its bytes do not count.
    Unmapped(super::Moment),
    /// The snapshot after this call is complete.
    SavedAll(u64),
    /// The device has faulted, with this status.
    Fault(i32),
    /// The pass cannot run, for this reason.
    Refused(String),
    /// See [`super::Settings::require_placement`].
    AddressesTaken,
    /// The GPU time of each kernel and graph.
    Timed(Vec<Timed>),
    /// What the work of an inspection, by its index in the settings, did to each of its buffers.
    /// `None` for a buffer that could not be read.
    Inspected(usize, Vec<Option<BeforeAndAfter>>),
    /// The software GPU's words for the instruction that made a NaN or an infinity.
    Instruction(String),
    /// The software GPU's words for some waves of a kernel that has run for long, and the address
    /// that they poll.
    Stuck {
        text: String,
        address: Option<u64>,
    },
    /// That kernel has ended after all.
    NotStuck,
    /// One line of the code around a fault on the software GPU.
    FaultCode(String),
    /// A register that the faulting instruction made its address of, with its value.
    FaultRegister(String),
    /// A hash of what one run of a trial left in memory.
    TrialRun {
        is_control: bool,
        hash: [u8; 32],
    },
    NoTrial(NoTrial),
    /// The pass got to its end.
    Finished(Tally, Cost),
}

/// The fields of [`Progress`], in their order in the file.
#[derive(Clone, Copy)]
pub enum Counter {
    Call,
    LastCall,
    UnreturnedCall,
    OldestUnfinished,
    Unfinished,
    Node,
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
    /// In a graph that is taken apart: the last call of the node that is running.
    pub node: u64,
}

impl Progress {
    /// Reads the start of a journal, whose pass may still be running.
    pub fn of(journal: &File) -> Self {
        let mut numbers = [[0; 8]; COUNTERS];
        if journal.read_exact_at(numbers.as_flattened_mut(), 0).is_err() {
            return Self::default();
        }
        let [call, last_call, unreturned_call, oldest_unfinished, unfinished, node] =
            numbers.map(u64::from_le_bytes);
        Self { call, last_call, unreturned_call, oldest_unfinished, unfinished, node }
    }
}

/// The writing end, which any thread of the pass may use.
pub struct Journal {
    file: Mutex<File>,
    counters: SharedCounters<COUNTERS>,
}

impl Journal {
    /// `file` is empty, and open for reading and writing.
    pub fn new(mut file: File) -> io::Result<Self> {
        file.write_all(&[0; EVENTS_AT])?;
        Ok(Self { counters: SharedCounters::map(&file)?, file: Mutex::new(file) })
    }

    #[inline]
    pub fn set(&self, counter: Counter, value: u64) {
        self.counters.all()[counter as usize].store(value, Relaxed);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.counters.all()[counter as usize].load(Relaxed)
    }

    pub fn leave_out(&self, call: u64, function: usize, reason: impl Into<String>) {
        self.write(&Event::LeftOut { call, function, reason: reason.into() });
    }

    pub fn write(&self, event: &Event) {
        self.write_with(event, |_| ());
    }

    /// `rest` writes the bytes that follow the event. If a write fails the process ends, because a
    /// pass that cannot say what it found must not seem to have found nothing.
    pub fn write_with(&self, event: &Event, rest: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        let mut file = self.file.lock();
        let mut write = |bytes: &[u8]| {
            file.write_all(bytes).unwrap_or_else(|error| sys::exit_unwritable(error))
        };
        write(&rmp_serde::to_vec(event).expect("events encode into memory"));
        rest(&mut write);
    }

    /// Writes the last event, and ends the process.
    pub fn end(&self, event: &Event) -> ! {
        self.write(event);
        sys::exit_now(0)
    }

    /// Says why the pass cannot go on, and ends the process.
    pub fn refuse(&self, why: impl std::error::Error) -> ! {
        self.end(&Event::Refused(why.to_string()))
    }
}
