//! What was found between ranks. These are the fields of `collectives` in `hrr check --json`.

use serde::Serialize;

use crate::describe::CallRef;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RankFindingKind {
    Skipped,
    Extra,
    /// The ranks called different collectives, or differ in one of these arguments.
    Function,
    Size,
    Type,
    Operation,
    Root,
    /// Some ranks never came to an operation.
    Waiting,
    /// The ranks have the same operations, in orders in which each waits for another.
    Order,
}

/// Some ranks that did the same, and the call of the first of them.
#[derive(Serialize)]
pub struct RankSide {
    /// Their ranks in the job or, with no launcher, in the communicator.
    pub ranks: Vec<u32>,
    /// The index of the first one's trace.
    #[serde(skip)]
    pub member: usize,
    /// The caller names that trace.
    pub path: String,
    pub at: CallRef,
}

impl RankSide {
    /// Such as "ranks 0, 2-7".
    pub fn title(&self) -> String {
        rank_words(self.ranks.iter().copied())
    }
}

#[derive(Serialize)]
pub struct RankFinding {
    pub kind: RankFindingKind,
    pub certain: bool,
    pub what: String,
    pub why: Option<String>,
    /// The ranks that are out of step, or that are waited for, come last.
    pub sides: Vec<RankSide>,
}

#[derive(Serialize)]
pub struct CollectiveReport {
    pub communicators: u64,
    /// On all ranks together.
    pub operations: u64,
    pub findings: Vec<RankFinding>,
    pub unlisted: u64,
    pub missing: Vec<String>,
}

/// The ranks must be in rising order.
pub fn rank_words(ranks: impl Iterator<Item = u32>) -> String {
    const MOST_RUNS: usize = 8;
    let (mut runs, mut count) = (Vec::<(u32, u32)>::new(), 0);
    for rank in ranks.inspect(|_| count += 1) {
        match runs.last_mut().filter(|(_, last)| rank <= last.saturating_add(1)) {
            Some((_, last)) => *last = rank,
            None => runs.push((rank, rank)),
        }
    }
    let text = |&(first, last): &(u32, u32)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let shown: Vec<_> = runs.iter().take(MOST_RUNS).map(text).collect();
    let more =
        if runs.len() > MOST_RUNS { format!(", … ({count} in all)") } else { String::new() };
    format!("rank{} {}{more}", if count > 1 { "s" } else { "" }, shown.join(", "))
}
