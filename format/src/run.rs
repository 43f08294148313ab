//! What `hrr capture` and the processes that it records tell each other.
//!
//! Settings reach the processes through environment variables. The processes report back by
//! appending [`Event`]s to a log in the run's temporary folder.

use std::fmt;
use std::ops::RangeInclusive;

use crate::model::Exit;

/// The path of the trace, or of the set of traces.
pub const OUTPUT_VARIABLE: &str = "HRR_CAPTURE_OUTPUT";
/// The run's identifier: see [`Origin::run`](crate::model::Origin::run).
pub const RUN_VARIABLE: &str = "HRR_CAPTURE_RUN";
/// Appended to the value of [`RUN_VARIABLE`] if readbacks are to be stored as hashes only.
pub const DIGESTS_ONLY: &str = " digests-only";
/// The size limit of a trace in bytes, if there is one.
pub const MAX_SIZE_VARIABLE: &str = "HRR_CAPTURE_MAX_SIZE";
/// Lists what is recorded only on request: [`BACKTRACES`], [`CHECKPOINTS`] and [`ALL_CODE`].
pub const EXTRAS_VARIABLE: &str = "HRR_CAPTURE_EXTRAS";
pub const BACKTRACES: &str = "backtraces";
pub const CHECKPOINTS: &str = "checkpoints";
pub const ALL_CODE: &str = "all-code";
/// Holds a [`Window`], if only a part of the run is to be recorded.
pub const WINDOW_VARIABLE: &str = "HRR_CAPTURE_WINDOW";
/// Holds [`Ranks`], if only those are to keep more than their calls to NCCL or RCCL.
pub const RANKS_VARIABLE: &str = "HRR_CAPTURE_RANKS";
/// AMD's variable for a folder of traces. It applies when the library is preloaded without
/// `hrr capture`.
pub const AMD_OUTPUT_VARIABLE: &str = "HIP_HRR_CAPTURE_OUTPUT";
/// The run's temporary folder, which exists until `hrr capture` ends.
pub const FOLDER_VARIABLE: &str = "HRR_CAPTURE_FOLDER";

/// The process log: a file in the run's folder, with an [`Event`] on each line.
pub const PROCESS_LOG: &str = "ledger";
/// A file in the run's folder that exists if the output path is an empty file. The process that
/// manages to remove it writes its trace to that path.
pub const OUTPUT_CLAIM: &str = "ticket";

/// A file in the run's folder that grows by a byte for each signal that opens or closes the window.
pub const SIGNALS: &str = "signals";

/// The name of the marker range that `hrr.window()` makes in a Python script.
pub const SCRIPT_RANGE: &str = "hrr.window";

/// The part of a run that is recorded. Numbers count from 1, and both ends are included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Window {
    /// From one kernel or graph launch to another.
    Launches(u64, u64),
    /// Opened and closed by signals.
    Signalled,
    /// From one occurrence of a named marker range to another. The name may end in `*`.
    Ranges(u64, u64, String),
    /// This many of the last occurrences of a named marker range.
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

/// A process's rank in a job of several processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    /// The number of ranks in the job, or 0 if the launcher does not say.
    pub size: u32,
}

impl Rank {
    /// Reads the rank from the environment variables of the common job launchers.
    pub fn of_this_process() -> Option<Self> {
        // Each row has the variables for the rank and the size, and one that identifies the
        // launcher. A launcher that may run inside another comes first. Slurm is identified by a
        // variable of the job step, because it gives a batch script a rank too.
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

/// A choice among a job's ranks, such as `0,4-7` or `none`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranks(Vec<RangeInclusive<u32>>);

impl Ranks {
    pub fn parse(text: &str) -> Option<Self> {
        let range = |part: &str| {
            let (first, last) =
                part.split_once("..").or(part.split_once('-')).unwrap_or((part, part));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|it| !it.is_empty())
        };
        if text.trim().eq_ignore_ascii_case("none") {
            return Some(Self(Vec::new()));
        }
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        parts.map(range).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty()).map(Self)
    }

    /// Whether a process keeps everything. One that has no rank does, unless no rank is chosen.
    pub fn keeps(&self, rank: Option<u32>) -> bool {
        self.0.iter().any(|it| rank.is_none_or(|rank| it.contains(&rank)))
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts: Vec<_> =
            self.0.iter().map(|it| format!("{}-{}", it.start(), it.end())).collect();
        if parts.is_empty() { f.write_str("none") } else { f.write_str(&parts.join(",")) }
    }
}

/// A line of the process log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A program has started. `born` is its process's start time, which `exec` does not change.
    Started { pid: u32, born: u64 },
    /// The program of the preceding `Started` event is a rank of a job.
    Ranked(Rank),
    /// A process has begun the trace with this
    /// [`Origin::start_ns`](crate::model::Origin::start_ns).
    Began { pid: u32, born: u64, start_ns: u64 },
    /// A process's parent has collected its exit status.
    Reaped { pid: u32, exit: Exit },
    /// GPU work that no trace holds: see [`End::missed`](crate::model::End::missed).
    Missed(String),
    /// A process on the software GPU loads code for these targets, which are separated by spaces.
    Targets(String),
    /// OpenMP found no GPU, and ran a target region on the CPU. The program has code for these AMD
    /// targets, which are separated by spaces.
    FellBackToCpu(String),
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
            Self::FellBackToCpu(names) => write!(f, "cpu {names}"),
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
            ("cpu", _) => Self::FellBackToCpu(rest.into()),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Ranks;

    #[test]
    fn a_choice_of_ranks_means_the_same_however_it_was_typed() {
        let ranks = Ranks::parse("0,4-6").unwrap();
        for text in [" 0 , 4..6,", &ranks.to_string()] {
            assert_eq!(Ranks::parse(text).as_ref(), Some(&ranks), "{text}");
        }
        let kept: Vec<_> = (0..9).filter(|rank| ranks.keeps(Some(*rank))).collect();
        assert_eq!((kept, ranks.keeps(None)), (vec![0, 4, 5, 6], true));
        assert!(!Ranks::parse("None").unwrap().keeps(None));
        assert!(["", ",", "6-4", "-1", "a"].iter().all(|text| Ranks::parse(text).is_none()));
    }
}
