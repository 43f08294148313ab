//! Notes: records about the run as a whole. They are stored as maps keyed by the field names here,
//! so a field cannot be renamed. A reader skips keys that it does not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::stacks::{Line, Location};

/// The GPU's vendor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Amd,
    Nvidia,
}

/// The recorded process, as it was at its first call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub platform: Platform,
    pub command: Vec<String>,
    pub pid: u32,
    /// Seconds since 1970. Calls count their times from this moment.
    pub started: u64,
    /// Where the runtime was loaded from. This is only for people to read: a replay never opens it.
    pub runtime_path: String,
    /// The few environment variables that change what a GPU runtime does.
    pub settings: BTreeMap<String, String>,
    pub hrr_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What relates a process to the others of its run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// Identifies the run. All traces of one run have the same value.
    pub run: String,
    /// The process's rank in a distributed job.
    pub rank: Option<u32>,
    /// Identifies the monotonic clock, and so one boot of one host.
    pub clock: String,
    /// The monotonic clock's value when the trace began. The writer sets it.
    pub start_ns: u64,
}

/// The recorded GPU. It is known once the program has initialised the runtime, which capture never
/// does on the program's behalf.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub runtime_version: String,
    pub name: String,
    pub architecture: String,
    /// The host can store directly into device memory: the GPU has a large BAR, or is an APU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_reaches_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// How the process ended. This note is added after it has exited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub exit: Exit,
    /// GPU work of the run that is not in this trace, in words.
    pub missed: Vec<String>,
    /// `hrr capture` killed the process after this many seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
}

/// Replaces [`End`] if the process's exit status is unknown, or belongs to a program that it
/// started with `exec`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnobservedEnd {
    /// The process replaced itself with another program.
    pub exec: bool,
    /// See [`End::missed`].
    pub missed: Vec<String>,
}

/// The traces of a run, by their labels: see [`crate::set`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetMembership {
    /// The label of this trace.
    pub label: String,
    pub members: Vec<String>,
}

/// Totals over the calls, computed after the process exited so that they can be shown without
/// reading every call. This crate only stores them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallTotals {
    pub counts: BTreeMap<String, u64>,
    pub not_replayable: BTreeMap<String, u64>,
    pub never_returned: Vec<u64>,
}

/// What a trace's notes say about the run.
#[derive(Clone, Debug)]
pub struct Header {
    pub process: Process,
    pub device: Option<Device>,
    /// Why recording stopped while the program ran on.
    pub stopped: Option<String>,
    pub end: Option<End>,
    pub gone: Option<UnobservedEnd>,
    /// Set if the run has other traces.
    pub roster: Option<SetMembership>,
    /// Readbacks were stored as hashes only.
    pub digests_only: bool,
    /// Code objects were stored even if no call used them.
    pub all_code: bool,
    /// Zeros replace all payloads and code objects.
    pub no_data: bool,
}

/// The offset, length and CRC-32 of a range of the file.
pub(crate) type Checksum = (usize, usize, u32);

/// A note as it is stored. Exactly one field is set.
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
    pub gone: Option<UnobservedEnd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digests_only: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_code: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_data: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub census: Option<CallTotals>,
    /// The calls that a packed trace omits, as runs of consecutive calls: (first number, count).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packed: Option<Vec<(u64, u64)>>,
    /// Like `packed`, for the calls that lie outside a window. These are skipped first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<Vec<(u64, u64)>>,
    /// Covers the bytes that no other checksum or hash covers. A later note replaces an earlier
    /// one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksums: Option<Vec<Checksum>>,
    /// Locations are numbered from 0 in the order of these notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    /// A stack, as the numbers of its locations. Stacks are numbered from 1 in the order of these
    /// notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<Vec<u32>>,
    /// The source lines of native locations, looked up after the process exited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Vec<(u32, Vec<Line>)>>,
    /// A later note replaces an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roster: Option<SetMembership>,
}
