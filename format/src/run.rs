//! What `hrr capture` and the processes of its run tell each other.

use std::fmt;

use crate::Exit;

/// The trace, or the name of the set.
pub const OUTPUT_VARIABLE: &str = "HRR_CAPTURE_OUTPUT";
/// See [`crate::Origin::run`].
pub const RUN_VARIABLE: &str = "HRR_CAPTURE_RUN";
/// Follows the run in that variable if readbacks are to be kept as hashes.
pub const DIGESTS_ONLY: &str = " digests-only";
/// In bytes, if there is a limit.
pub const MAX_SIZE_VARIABLE: &str = "HRR_CAPTURE_MAX_SIZE";
/// Has a word for each thing that is recorded only on request.
pub const EXTRAS_VARIABLE: &str = "HRR_CAPTURE_EXTRAS";
pub const BACKTRACES: &str = "backtraces";
pub const CHECKPOINTS: &str = "checkpoints";
pub const ALL_CODE: &str = "all-code";
/// Has a [`Window`], if only a part of the run is to be recorded.
pub const WINDOW_VARIABLE: &str = "HRR_CAPTURE_WINDOW";
/// AMD's name for a folder of traces. It counts where the library is preloaded with no `hrr capture`.
pub const AMD_OUTPUT_VARIABLE: &str = "HIP_HRR_CAPTURE_OUTPUT";
/// A folder that exists until `hrr capture` ends.
pub const FOLDER_VARIABLE: &str = "HRR_CAPTURE_FOLDER";

/// A file in that folder, with an [`Event`] on each line.
pub const LEDGER: &str = "ledger";
/// Another, which is there if the output is an empty file. The process that removes it fills that.
pub const TICKET: &str = "ticket";

/// Another, which grows by a byte for each signal that is to open or close the window.
pub const SIGNALS: &str = "signals";

/// The part of a run that is recorded. Numbers count from 1, and both ends are included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Window {
    Launches(u64, u64),
    Signalled,
    /// By a name, which may end in `*`.
    Ranges(u64, u64, String),
    /// So many of the last ranges.
    Last(u64, String),
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Launches(first, last) => write!(f, "launches {first} {last} "),
            Self::Signalled => write!(f, "signalled 0 0 "),
            Self::Ranges(first, last, name) => write!(f, "ranges {first} {last} {name}"),
            Self::Last(count, name) => write!(f, "last {count} 0 {name}"),
        }
    }
}

impl Window {
    pub fn parse(text: &str) -> Option<Self> {
        let [kind, first, last, name] = text.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (first, last) = (first.parse().ok()?, last.parse().ok()?);
        Some(match kind {
            "launches" => Self::Launches(first, last),
            "signalled" => Self::Signalled,
            "ranges" => Self::Ranges(first, last, name.into()),
            "last" => Self::Last(first, name.into()),
            _ => return None,
        })
    }
}

/// A process's place in a job of more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    /// 0 if the launcher does not say.
    pub size: u32,
}

impl Rank {
    pub fn of_this_process() -> Option<Self> {
        // The rank, the size, and a variable that shows the launcher. One that may run inside
        // another comes first. Slurm gives a batch script a rank too, but no step.
        const LAUNCHERS: [[&str; 3]; 5] = [
            ["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"],
            ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"],
            ["PMI_RANK", "PMI_SIZE", "PMI_SIZE"],
            ["PMIX_RANK", "SLURM_STEP_NUM_TASKS", "PMIX_NAMESPACE"],
            ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS"],
        ];
        let read = |name| std::env::var(name).ok()?.parse().ok();
        let rank = LAUNCHERS.into_iter().find_map(|[number, size, mark]| {
            std::env::var_os(mark)?;
            Some(Self { number: read(number)?, size: read(size).unwrap_or(0) })
        });
        rank.filter(|rank| {
            rank.size == 0 || (rank.number.saturating_add(1).max(2)..1 << 24).contains(&rank.size)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A program starts. `born` is when its process did, which `exec` does not change.
    Started { pid: u32, born: u64 },
    /// That program is a rank of a job.
    Ranked(Rank),
    /// It begins the trace with this [`crate::Origin::start_ns`].
    Began { pid: u32, born: u64, start_ns: u64 },
    /// Its parent has learnt how it ended.
    Reaped { pid: u32, exit: Exit },
    /// See [`crate::End::missed`].
    Missed(String),
    /// On the software GPU, it loads code for these targets, which have spaces between them.
    Targets(String),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Started { pid, born } => write!(f, "started {pid} {born}"),
            Self::Ranked(Rank { number, size }) => write!(f, "ranked {number} {size}"),
            Self::Began { pid, born, start_ns } => write!(f, "began {pid} {born} {start_ns}"),
            Self::Reaped { pid, exit: Exit::Code(code) } => write!(f, "exited {pid} {code}"),
            Self::Reaped { pid, exit: Exit::Signal(signal) } => write!(f, "died {pid} {signal}"),
            Self::Missed(what) => write!(f, "missed {what}"),
            Self::Targets(names) => write!(f, "targets {names}"),
        }
    }
}

impl Event {
    pub fn parse(line: &str) -> Option<Self> {
        let (kind, rest) = line.split_once(' ')?;
        let numbers: Vec<u64> = rest.split(' ').map_while(|word| word.parse().ok()).collect();
        Some(match (kind, &numbers[..]) {
            ("started", &[pid, born]) => Self::Started { pid: pid as _, born },
            ("ranked", &[nth, size]) => Self::Ranked(Rank { number: nth as _, size: size as _ }),
            ("began", &[pid, born, start_ns]) => Self::Began { pid: pid as _, born, start_ns },
            ("exited", &[pid, n]) => Self::Reaped { pid: pid as _, exit: Exit::Code(n as _) },
            ("died", &[pid, n]) => Self::Reaped { pid: pid as _, exit: Exit::Signal(n as _) },
            ("missed", _) => Self::Missed(rest.into()),
            ("targets", _) => Self::Targets(rest.into()),
            _ => return None,
        })
    }
}
