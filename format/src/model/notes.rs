//! Records about the run as a whole. They are maps with named fields; unknown ones are skipped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Amd,
    Nvidia,
}

/// Known at the first call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub platform: Platform,
    pub command: Vec<String>,
    pub pid: u32,
    /// Seconds since 1970. Calls count their times from this moment.
    pub started: u64,
    /// Where the runtime was loaded from. For people to read: a replay never opens it.
    pub runtime_path: String,
    /// The few environment variables that change what a GPU runtime does.
    pub settings: BTreeMap<String, String>,
    pub hrr_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What relates a process to others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The same for all traces of one run.
    pub run: String,
    pub rank: Option<u32>,
    /// Names the monotonic clock: one boot of one host.
    pub clock: String,
    /// What that clock showed when the trace began. The writer sets it.
    pub start_ns: u64,
}

/// Known once the program has started the runtime, which capture never does for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub runtime_version: String,
    pub name: String,
    pub architecture: String,
    /// The host can store straight into its memory: it has a large BAR, or is an APU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_reaches_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// Added when the process is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub exit: Exit,
    /// GPU work of the run that is not in this trace, in words.
    pub missed: Vec<String>,
    /// `hrr capture` killed it after this many seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
}

/// Stands for [`End`] if the process's exit status is not known, or is another program's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gone {
    /// The process went on as another program.
    pub exec: bool,
    pub missed: Vec<String>,
}

/// The traces of a run, by their labels: see [`crate::set`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    /// This trace's.
    pub label: String,
    pub members: Vec<String>,
}

/// What the calls add up to, taken when the process was gone. This crate only keeps it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Census {
    pub counts: BTreeMap<String, u64>,
    pub not_replayable: BTreeMap<String, u64>,
    pub never_returned: Vec<u64>,
}

/// All that the notes say.
#[derive(Clone, Debug)]
pub struct Header {
    pub process: Process,
    pub device: Option<Device>,
    /// Why recording stopped while the program ran on.
    pub stopped: Option<String>,
    pub end: Option<End>,
    pub gone: Option<Gone>,
    /// Set if the run has other traces.
    pub roster: Option<Roster>,
    /// Readbacks were kept as hashes.
    pub digests_only: bool,
    /// It was recorded with the code objects that no call used.
    pub all_code: bool,
    /// Zeros stand in for its payloads and code.
    pub no_data: bool,
}

/// Has one field set.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Note {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    /// Functions are numbered from 0 in the order of these notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone: Option<Gone>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digests_only: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_code: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_data: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
    /// The calls that a packed trace leaves out: the number of each run's first, and its length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packed: Option<Vec<(u64, u64)>>,
    /// See [`crate::unused`]. The last counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksums: Option<Vec<crate::read::unused::Checksum>>,
    /// Locations are numbered from 0 in the order of these notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<crate::Location>,
    /// The numbers of its locations. Stacks are numbered from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<Vec<u32>>,
    /// The source lines of native locations, looked up when the process was gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Vec<(u32, Vec<crate::Line>)>>,
    /// A later one replaces an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roster: Option<Roster>,
}
