//! What the check found. These are the fields of `hrr check --json`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::races::Race;
use crate::describe::CallRef;
use crate::model::{Buffer, WorkKey};

/// Findings beyond this many are only counted.
const MAX_FINDINGS: usize = 10_000;

/// The kinds of finding, in the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Race,
    KernelRace,
    MissingWait,
    DivergentBarrier,
    PinnedReuse,
    UseAfterFree,
    OutOfBounds,
    NeverWritten,
    HostPointer,
    BlockingInCapture,
    ChangedSource,
    FailedCall,
    Crash,
    Hang,
    Leak,
}

/// The bytes that a finding is about.
#[derive(Clone, Serialize)]
pub struct BufferRange {
    #[serde(flatten)]
    pub buffer: Buffer,
    pub offset: i64,
    pub length: u64,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// False if the finding rests on a guess, or the program may well mean to do this.
    pub certain: bool,
    pub at: CallRef,
    /// The earlier call that conflicts with `at`, or that explains the finding.
    pub other: Option<CallRef>,
    pub bytes: Option<BufferRange>,
    /// What happened, in a sentence that refers to `bytes` as "these bytes".
    pub what: String,
    pub why: Option<String>,
    pub fix: Option<String>,
    /// How many times such a finding came up. The other fields describe the first time.
    pub count: u64,
    /// Whether the finding is uncertain because what some work touches had to be guessed.
    #[serde(skip)]
    pub is_guess: bool,
    /// The two accesses, if the finding is a race.
    #[serde(skip)]
    pub race: Option<Race>,
}

impl Finding {
    pub(crate) fn new(kind: FindingKind, certain: bool, at: CallRef, what: String) -> Self {
        Self {
            kind,
            certain,
            at,
            other: None,
            bytes: None,
            what,
            why: None,
            fix: None,
            count: 1,
            is_guess: false,
            race: None,
        }
    }

    pub(crate) fn within(self, buffer: Option<&Buffer>, range: Range<u64>) -> Self {
        let bytes = buffer.map(|buffer| BufferRange {
            buffer: buffer.clone(),
            offset: range.start.wrapping_sub(buffer.start).cast_signed(),
            length: range.end - range.start,
        });
        Self { bytes, ..self }
    }
}

/// What findings must share to be listed as one.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct FindingKey {
    pub kind: FindingKind,
    pub certain: bool,
    /// The work on both sides.
    pub work: [WorkKey; 2],
    /// The size of the buffer. For a failed call it is the status, for a leak the call that
    /// allocated, and for a mistake in a kernel a hash of its lines.
    pub detail: u64,
}

impl FindingKey {
    pub fn of(kind: FindingKind, certain: bool, work: WorkKey, buffer: Option<&Buffer>) -> Self {
        Self { kind, certain, work: [work; 2], detail: buffer.map_or(0, |it| it.size) }
    }
}

#[derive(Default, Serialize)]
pub struct Leaks {
    pub allocations: u64,
    pub bytes: u64,
    pub streams: u64,
    pub events: u64,
}

/// A rule of a suppressions file, and how many findings it matched.
#[derive(Serialize)]
pub struct Suppressed {
    pub rule: String,
    pub line: usize,
    pub findings: u64,
}

/// The result of [`super::check`].
#[derive(Default, Serialize)]
pub struct CheckReport {
    /// The certain findings come first.
    pub findings: Vec<Finding>,
    /// How many certain and how many uncertain findings there were beyond those listed.
    pub unlisted: [u64; 2],
    pub suppressed: Vec<Suppressed>,
    pub leaks: Leaks,
    pub calls: u64,
    pub streams: u64,
    pub launches_observed: u64,
    pub launches_guessed: u64,
    /// Launches whose arguments hold what look like pointers to host or freed memory, but are more
    /// likely stale padding.
    pub launches_with_stray_words: u64,
    /// How many calls failed with no work lost by it, by function.
    pub harmless_failures: BTreeMap<String, u64>,
    /// How many reads of unwritten memory were shown by replays to change no result.
    pub harmless_reads: u64,
    /// How many calls could not be checked fully, by reason.
    pub unchecked: BTreeMap<String, u64>,
    pub missing: Vec<String>,
    /// The checkpoints that other streams' work may have overtaken.
    #[serde(skip)]
    pub raced_checkpoints: std::collections::HashSet<u64>,
    /// For each key, the index of its finding and the last pair of calls that was counted for it.
    #[serde(skip)]
    listed: HashMap<FindingKey, (usize, [u64; 2])>,
}

impl CheckReport {
    /// Lists a finding, or counts it with an earlier one that has the same key. If `calls` is also
    /// the same as last time, it is another part of that instance and is not counted again.
    pub(crate) fn add(
        &mut self,
        key: FindingKey,
        calls: [u64; 2],
        finding: impl FnOnce() -> Finding,
    ) {
        // Guesses must not crowd out what is certain.
        let room = if key.certain { MAX_FINDINGS } else { MAX_FINDINGS / 2 };
        match self.listed.get_mut(&key) {
            Some((at, last)) => {
                self.findings[*at].count += u64::from(std::mem::replace(last, calls) != calls)
            }
            None if self.findings.len() >= room => self.unlisted[usize::from(!key.certain)] += 1,
            None => {
                self.listed.insert(key, (self.findings.len(), calls));
                self.findings.push(finding());
            }
        }
    }

    pub(crate) fn count_unchecked(&mut self, reason: &str) {
        match self.unchecked.get_mut(reason) {
            Some(count) => *count += 1,
            None => _ = self.unchecked.insert(reason.into(), 1),
        }
    }
}
