//! What the check found. These are the fields of `hrr check --json`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use hrr_format::{Error, Trace};
use serde::Serialize;

use crate::model::{Piece, Work};
use crate::{Buffer, CallFormatter, FormattedCall};

/// Beyond these, findings are only counted.
const MOST: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Race,
    PinnedReuse,
    UseAfterFree,
    OutOfBounds,
    NeverWritten,
    HostPointer,
    FailedCall,
    Leak,
}

/// A call, in words.
#[derive(Clone, Default, Serialize)]
pub struct Named {
    pub call: u64,
    /// If it launches a graph, the call that described the node. The rest is then of that call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<u64>,
    pub function: String,
    pub text: String,
    pub site: Option<String>,
    pub stack: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
}

impl Named {
    pub fn call(call: u64) -> Self {
        Self { call, ..Self::default() }
    }

    /// `work` is the call that described it.
    pub(crate) fn work(call: u64, work: u64) -> Self {
        Self { call, node: (work != call).then_some(work), ..Self::default() }
    }

    pub fn of(trace: &Trace, told: &FormattedCall) -> Self {
        let stack = crate::site::stack(trace, told.stack);
        Self {
            function: told.function.clone(),
            text: told.brief(),
            site: told.site.clone(),
            range: told.range.clone(),
            stack,
            ..Self::call(told.call)
        }
    }

    /// Fills in the words.
    pub fn tell<'a>(
        trace: &Trace,
        all: impl IntoIterator<Item = &'a mut Self>,
    ) -> Result<(), Error> {
        let all: Vec<_> = all.into_iter().collect();
        let told = CallFormatter::tell_only(
            trace,
            all.iter().flat_map(|it| it.node.into_iter().chain([it.call])),
        )?;
        for named in all {
            let range = told.get(&named.call).and_then(|it| it.range.clone());
            if let Some(told) = told.get(&named.node.unwrap_or(named.call)) {
                *named =
                    Self { call: named.call, node: named.node, range, ..Self::of(trace, told) };
            }
        }
        Ok(())
    }

    /// As in "call 7".
    pub fn title(&self) -> String {
        let node = self.node.map_or(String::new(), |node| format!(" (its node from call {node})"));
        format!("call {}{node}", self.call)
    }
}

#[derive(Clone, Serialize)]
pub struct Bytes {
    #[serde(flatten)]
    pub buffer: Buffer,
    pub offset: i64,
    pub length: u64,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    pub kind: Problem,
    /// False if it rests on a guess, or may well be meant.
    pub certain: bool,
    pub at: Named,
    /// The earlier call that it conflicts with, or that explains it.
    pub other: Option<Named>,
    pub bytes: Option<Bytes>,
    pub what: String,
    pub why: Option<String>,
    pub fix: Option<String>,
    /// How often the like of it came up. The rest is of the first time.
    pub count: u64,
}

impl Finding {
    pub(crate) fn new(kind: Problem, certain: bool, at: Named, what: String) -> Self {
        Self { kind, certain, at, other: None, bytes: None, what, why: None, fix: None, count: 1 }
    }

    pub(crate) fn of(kind: Problem, certain: bool, piece: &Piece, what: String) -> Self {
        Self::new(kind, certain, Named::work(piece.call, piece.work.call), what)
    }

    pub(crate) fn within(self, buffer: Option<&Buffer>, range: Range<u64>) -> Self {
        let bytes = buffer.map(|buffer| Bytes {
            buffer: buffer.clone(),
            offset: range.start.wrapping_sub(buffer.start).cast_signed(),
            length: range.end - range.start,
        });
        Self { bytes, ..self }
    }
}

/// See [`Work::subject`].
pub(crate) type Subject = (usize, u64, u32);

/// What findings must share to be listed as one: the work on both sides, and the size of the memory.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Likeness(pub Problem, pub bool, pub [Subject; 2], pub u64);

impl Likeness {
    pub fn of(kind: Problem, certain: bool, work: &Work, buffer: Option<&Buffer>) -> Self {
        Self(kind, certain, [work.subject; 2], buffer.map_or(0, |it| it.size))
    }
}

#[derive(Default, Serialize)]
pub struct Leaks {
    pub allocations: u64,
    pub bytes: u64,
}

#[derive(Default, Serialize)]
pub struct Checked {
    /// The certain ones first.
    pub findings: Vec<Finding>,
    /// Certain and other findings beyond those.
    pub unlisted: [u64; 2],
    pub leaks: Leaks,
    pub calls: u64,
    pub streams: u64,
    pub launches_observed: u64,
    pub launches_guessed: u64,
    /// Their arguments hold what look like pointers to host or freed memory, but likely as padding.
    pub launches_with_stray_words: u64,
    /// How many calls could not be checked whole, by reason.
    pub unchecked: BTreeMap<String, u64>,
    pub missing: Vec<String>,
    /// The checkpoints that other streams' work may have overtaken.
    #[serde(skip)]
    pub raced_checkpoints: std::collections::HashSet<u64>,
    /// The place of each, and the last pair of calls that was counted for it.
    #[serde(skip)]
    listed: HashMap<Likeness, (usize, [u64; 2])>,
}

impl Checked {
    /// `calls` tells a further instance from another part of the same one.
    pub(crate) fn add(
        &mut self,
        likeness: Likeness,
        calls: [u64; 2],
        finding: impl FnOnce() -> Finding,
    ) {
        // Guesses must not crowd out what is certain.
        let room = if likeness.1 { MOST } else { MOST / 2 };
        match self.listed.get_mut(&likeness) {
            Some((at, last)) => {
                self.findings[*at].count += u64::from(std::mem::replace(last, calls) != calls)
            }
            None if self.findings.len() >= room => self.unlisted[usize::from(!likeness.1)] += 1,
            None => {
                self.listed.insert(likeness, (self.findings.len(), calls));
                self.findings.push(finding());
            }
        }
    }

    pub(crate) fn pass_over(&mut self, reason: &str) {
        match self.unchecked.get_mut(reason) {
            Some(count) => *count += 1,
            None => _ = self.unchecked.insert(reason.into(), 1),
        }
    }
}
