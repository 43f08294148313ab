//! What a replay found. These are the fields of `hrr replay --json`.

use hrr_format::Exit;
use hrr_playback::{Cost, Stress, Tally, Timed};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Everything compared is equal, and nothing was left out.
    Verified,
    /// The same, but some readbacks were only close.
    WithinTolerance,
    Different,
    /// Each difference is a readback that also differs between replays.
    Unstable,
    /// Each difference may come from what the software GPU computes otherwise than silicon.
    Inexact,
    /// No difference, but a kernel takes longer than in the baseline.
    Slower,
    /// No difference, but something was left out.
    Incomplete,
}

#[derive(Clone, Debug, Serialize)]
pub struct Slowdown {
    pub name: String,
    pub mean_seconds: f64,
    pub baseline_seconds: f64,
}

/// A readback that passed only within the tolerance.
#[derive(Clone, Debug, Serialize)]
pub struct Tolerated {
    pub call: u64,
    /// Without the bytes that count as never written.
    pub size: u64,
    /// How many differ.
    pub elements: u64,
    pub largest_error: f64,
}

/// Calls to one function that were not replayed whole, or not compared, for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Gap {
    pub function: String,
    pub reason: String,
    pub count: u64,
    pub first_call: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    /// An earlier call was not replayed whole, so the bytes prove nothing about the device.
    AfterLeftOut { left_out_call: u64 },
    /// The bytes change with the fill of new allocations.
    ComputedFromUnwritten,
    /// The replay never wrote them, but the recording has data there, in fresh memory.
    NotWritten,
    /// They are right once the null stream is drained.
    Race { null_stream_call: u64, unordered_call: u64 },
    /// They change with the order of work that the program leaves unordered.
    Order,
    /// They differ between replays, and not by a race that the trace shows.
    Unstable,
    /// Neither the fill nor the drains change them.
    Repeatable,
    /// The trace is from silicon, and this launch fed them with what silicon computes its own way.
    Inexact { launch: u64 },
    /// The further replays did not get this far.
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    Bytes {
        size: u64,
        differing: u64,
        first_offset: u64,
        /// Up to 16 bytes from the first offset, in hexadecimal.
        recorded: String,
        replayed: String,
        cause: Cause,
        #[serde(skip)]
        excerpt: Excerpt,
    },
    /// The trace has only the hashes of the bytes.
    Digest {
        size: u64,
        /// Of the first chunk that differs.
        first_offset: u64,
        cause: Cause,
    },
    Status {
        recorded: i32,
        replayed: i32,
    },
    /// The process that ran the runtime died in this call, or in earlier asynchronous work.
    Death {
        how: String,
        #[serde(skip)]
        exit: Exit,
    },
    /// The runtime told of a kernel that faulted.
    Fault {
        status: i32,
    },
    /// The replay stayed in this call for so long.
    Hang {
        seconds: u64,
    },
}

/// The bytes around the first that differs.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    pub offset: u64,
    pub recorded: Vec<u8>,
    pub replayed: Vec<u8>,
}

impl Finding {
    /// Whether it ended the replay.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Death { .. } | Self::Fault { .. } | Self::Hang { .. })
    }
}

/// An address, by the allocation that it lies in or near.
#[derive(Clone, Copy, Debug)]
pub struct Near {
    pub made_by: u64,
    pub offset: i64,
}

/// What further passes showed of a death, a fault or a hang.
#[derive(Clone, Debug, Default)]
pub struct FaultDiagnosis {
    /// `None` if it did not happen again.
    pub culprit: Option<u64>,
    /// How many pieces of work had not ended. The culprit is the oldest, or with none the call itself.
    pub under_way: u64,
    /// The runtime's own message.
    pub said: Option<String>,
    pub address: Option<u64>,
    pub near: Option<Near>,
    /// The calls that made the allocations whose guards the culprit runs into.
    pub overrun: Vec<u64>,
    /// It happens only with guards.
    pub is_guarded: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub call: u64,
    #[serde(flatten)]
    pub finding: Finding,
    /// How many different results repeated replays gave for a readback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcomes: Option<usize>,
    /// With [`Cause::Inexact`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<String>,
    /// The command adds the names.
    #[serde(skip)]
    pub inquest: Option<FaultDiagnosis>,
}

impl Difference {
    pub(crate) fn new(call: u64, finding: Finding) -> Self {
        Self { call, finding, outcomes: None, instructions: Vec::new(), inquest: None }
    }

    pub fn is_unstable(&self) -> bool {
        self.outcomes > Some(1)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    /// The runtime's version and the device's name.
    pub runtime_version: String,
    pub device: String,
    pub replays: usize,
    pub differences: Vec<Difference>,
    /// As it was given, in full.
    pub tolerance: Option<String>,
    pub within_tolerance: Vec<Tolerated>,
    pub left_out: Vec<Gap>,
    /// The order in which it differed, or else the last that was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stress: Option<Stress>,
    /// The kernels that came from another file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// The command fills these in: with a baseline, and with the readbacks that it has accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slower: Vec<Slowdown>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<usize>,
    /// What the trace itself lacks.
    pub missing: Vec<String>,
    /// What a reader must know of the two machines. They do not change the verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// `None` if the replay died.
    pub counts: Option<Tally>,
    #[serde(flatten)]
    pub cost: Option<Cost>,
    /// The command adds the names.
    #[serde(skip)]
    pub timing: Option<Vec<Timed>>,
}
