//! What a replay found. With the verdict, these are the fields of `hrr replay --json`.

use hrr_analysis::{FindingKind, Typed};
use hrr_format::Exit;
use hrr_playback::{Cost, Settings, Stress, Tally, Timed};
use serde::{Serialize, Serializer};

use super::first_nan::NanSearch;
use super::noise::Spread;
use super::numbers::Numbers;
use crate::error::describe_exit;

/// A kernel that takes longer than in the baseline.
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
    /// The readback's size, without the bytes that count as never written.
    pub size: u64,
    /// How many elements differ.
    pub elements: u64,
    pub largest_error: f64,
    #[serde(flatten)]
    pub typed: Typed,
    /// With `--tolerance auto`.
    #[serde(flatten)]
    pub spread: Option<Spread>,
}

/// Calls to one function that were not replayed whole, or not compared, for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Gap {
    pub function: String,
    pub reason: String,
    pub count: u64,
    pub first_call: u64,
}

/// Why the bytes of a readback differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    /// An earlier call was not replayed whole, so the bytes prove nothing about the device.
    AfterLeftOut { left_out_call: u64 },
    /// The bytes change with the fill of new allocations.
    ComputedFromUnwritten,
    /// The replay never wrote the bytes, but the recording has data there, in fresh memory.
    NotWritten,
    /// The bytes are right once the null stream is drained.
    Race { null_stream_call: u64, unordered_call: u64 },
    /// The bytes change with the order of work that the program leaves unordered.
    Order,
    /// The bytes differ between replays, and not by a race that the trace shows.
    Unstable,
    /// Replays with other fills agree, and there is no [`Doubt`].
    Repeatable,
    /// The trace is from a real GPU, and the bytes depend on this launch, which ran instructions
    /// that a real GPU approximates or orders in its own way.
    Inexact { launch: u64 },
    /// The further replays did not get this far, or they agree and there is a [`Doubt`].
    Unknown,
}

/// Something that may have given the recorded run other bytes than every replay gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Doubt {
    /// The check finds a race or a misuse of memory, of which this is the earlier call.
    Finding {
        call: u64,
        #[serde(skip)]
        kind: FindingKind,
    },
    /// Two threads were in these calls at once, so the stream may have taken them in either order.
    SharedStream { call: u64, other_call: u64 },
    /// This readback changes from replay to replay.
    UnstableReadback { call: u64 },
    /// Memory is not at its recorded address, and so many words were taken for pointers to it.
    MovedPointers { words: u64 },
    /// This is the first collective. Its kernels ran beside the program's in the recording, and do not
    /// in a replay, so a kernel that adds in no fixed order may round otherwise.
    Collective { call: u64 },
    /// The run did GPU work that is in no trace.
    NotRecorded,
}

impl Doubt {
    /// The first call whose result it may have changed.
    pub(super) fn first_call(self) -> u64 {
        match self {
            Self::Finding { call, .. }
            | Self::SharedStream { call, .. }
            | Self::Collective { call }
            | Self::UnstableReadback { call } => call,
            Self::MovedPointers { .. } | Self::NotRecorded => 0,
        }
    }
}

/// A further replay that gave the same wrong bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Experiment {
    OtherFill,
    /// One piece of work ran at a time.
    Serial,
    OtherOrder,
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
        /// Where the type of the elements is known, or can be guessed.
        #[serde(skip_serializing_if = "Option::is_none")]
        numbers: Option<Box<Numbers>>,
        /// With `--tolerance auto`, for floats.
        #[serde(flatten)]
        spread: Option<Spread>,
        #[serde(skip)]
        excerpt: Excerpt,
    },
    /// The trace has only the hashes of the bytes.
    Digest {
        size: u64,
        /// The start of the first chunk that differs.
        first_offset: u64,
        cause: Cause,
    },
    Status {
        recorded: i32,
        replayed: i32,
    },
    /// The process that ran the runtime died in this call, or in earlier asynchronous work.
    Death {
        #[serde(rename = "how", serialize_with = "in_words")]
        exit: Exit,
    },
    /// The runtime reported a kernel that faulted.
    Fault {
        status: i32,
    },
    /// The replay stayed in this call for so long.
    Hang {
        seconds: u64,
    },
    /// This readback differed, and a later call failed or changed its status, which may follow from
    /// that.
    Diverged {
        then_call: u64,
        then: Box<Finding>,
    },
}

fn in_words<S: Serializer>(exit: &Exit, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&describe_exit(*exit))
}

/// The bytes around the first that differs.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    pub offset: u64,
    pub recorded: Vec<u8>,
    pub replayed: Vec<u8>,
}

impl Finding {
    /// For a readback: the offset at which it first differs, and the cause.
    pub fn readback(&self) -> Option<(u64, Cause)> {
        match *self {
            Self::Bytes { first_offset, cause, .. } | Self::Digest { first_offset, cause, .. } => {
                Some((first_offset, cause))
            }
            _ => None,
        }
    }

    pub(super) fn cause_mut(&mut self) -> Option<&mut Cause> {
        match self {
            Self::Bytes { cause, .. } | Self::Digest { cause, .. } => Some(cause),
            _ => None,
        }
    }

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

#[derive(Clone, Debug)]
pub struct StuckAt {
    pub text: String,
    pub address: Option<u64>,
    pub near: Option<Near>,
}

/// What further passes showed of a death, a fault or a hang.
#[derive(Clone, Debug, Default)]
pub struct FaultDiagnosis {
    /// The call to blame. `None` if the failure did not happen again.
    pub culprit: Option<u64>,
    /// If that launches a graph, the call that described the node to blame.
    pub node: Option<u64>,
    /// How many pieces of work had not ended. The culprit is the oldest, or with none the call
    /// itself.
    pub unfinished: u64,
    /// The runtime's own message.
    pub message: Option<String>,
    pub address: Option<u64>,
    pub near: Option<Near>,
    /// The calls that made the allocations whose guards the culprit runs into.
    pub overrun: Vec<u64>,
    /// For a hang on the software GPU: where waves stand, and the memory that they poll.
    pub stuck: Vec<StuckAt>,
    /// The instructions around a fault on the software GPU, and the registers of its address.
    pub code: Vec<String>,
    pub registers: Vec<String>,
    /// The failure happens only with guard pages.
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
    /// With [`Cause::Inexact`], the instructions that it is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<String>,
    /// With [`Cause::Unknown`], why replays that agree do not prove a true difference.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
    /// For bytes that are the same in every replay, what the further replays changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<Experiment>,
    /// For a death, a fault or a hang. [`super::explain`] adds the names.
    #[serde(skip)]
    pub diagnosis: Option<FaultDiagnosis>,
    /// For a failure or a status, an earlier readback that differed in the same replay.
    #[serde(skip)]
    pub diverged_at: Option<u64>,
}

impl Difference {
    pub fn new(call: u64, finding: Finding) -> Self {
        let (outcomes, instructions, doubts, tried, diagnosis, diverged_at) = Default::default();
        Self { call, finding, outcomes, instructions, doubts, tried, diagnosis, diverged_at }
    }

    /// Whether every replay gives these bytes, whatever fresh memory holds.
    pub fn is_steady(&self) -> bool {
        let cause = self.finding.readback().map(|(_, cause)| cause);
        matches!(cause, Some(Cause::Repeatable | Cause::Inexact { .. })) || !self.doubts.is_empty()
    }

    /// The call to blame, which may be before the one in which a failure came to light.
    pub fn culprit(&self) -> u64 {
        self.diagnosis.as_ref().and_then(|it| it.culprit).unwrap_or(self.call)
    }

    /// Whether repeated replays gave different results.
    pub fn is_unstable(&self) -> bool {
        self.outcomes > Some(1)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub runtime_version: String,
    pub device: String,
    pub replays: usize,
    pub differences: Vec<Difference>,
    /// `auto`, or the tolerance with both of its bounds.
    pub tolerance: Option<String>,
    pub within_tolerance: Vec<Tolerated>,
    /// What the search for a NaN found, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_nan: Option<NanSearch>,
    pub left_out: Vec<Gap>,
    /// The order in which the replay differed, or else the last that was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stress: Option<Stress>,
    /// The kernels that came from another file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// The tool that the replay ran under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under: Option<Tool>,
    /// The kernels that take longer than in a baseline.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slower: Vec<Slowdown>,
    /// How many readbacks the trace was updated to expect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<usize>,
    /// What the trace itself, or a baseline, lacks.
    pub missing: Vec<String>,
    /// What a reader must know of the two machines. They do not change the verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// `None` if the replay died.
    pub counts: Option<Tally>,
    #[serde(flatten)]
    pub cost: Option<Cost>,
    /// The GPU times, if they were measured. [`super::kernel_times`] adds the names.
    #[serde(skip)]
    pub timing: Option<Vec<Timed>>,
}

/// A tool such as a debugger or a profiler.
#[derive(Clone, Debug, Serialize)]
pub struct Tool {
    pub command: String,
    /// Its exit code, or 128 plus the signal that ended it.
    pub status: i32,
}

/// The replay of one trace.
#[derive(Clone)]
pub struct Replayed {
    /// The settings of its first pass.
    pub settings: Settings,
    pub report: Report,
}
