//! Checks every byte of a trace, with no GPU.

use std::path::Path;

use hrr_api::Audit;
use hrr_format::{Damage, Error, Trace};
use serde::Serialize;

use crate::error::Result;
use crate::files::{Member, TraceSet};
use crate::grade::Grade;

/// From the best to the worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Intact,
    Incomplete,
    Damaged,
}

impl Verdict {
    pub fn grade(self) -> Grade {
        match self {
            Self::Intact => Grade::Passed,
            Self::Incomplete => Grade::Incomplete,
            Self::Damaged => Grade::Failed,
        }
    }
}

#[derive(Serialize)]
pub struct Malformed {
    pub call: u64,
    pub what: &'static str,
}

/// The state of one file.
#[derive(Default, Serialize)]
pub struct Integrity {
    pub path: String,
    pub verdict: Verdict,
    pub file_bytes: u64,
    /// How many calls come before any damage.
    pub usable_calls: u64,
    pub damage: Vec<Damage>,
    /// The first call that contradicts itself.
    pub malformed: Option<Malformed>,
    pub missing: Vec<String>,
}

pub struct Verification {
    pub set: TraceSet,
    pub members: Vec<Integrity>,
    pub verdict: Verdict,
}

pub fn verify(name: &Path) -> Result<Verification> {
    let set = TraceSet::find(&[name])?;
    let check = |it: &Member| Integrity::of(&it.path, &it.trace).map_err(|error| it.error(error));
    let members = set.members.iter().map(check).collect::<Result<Vec<_>>>()?;
    let best = if set.is_incomplete() { Verdict::Incomplete } else { Verdict::Intact };
    let verdict = members.iter().map(|it| it.verdict).fold(best, Verdict::max);
    Ok(Verification { set, members, verdict })
}

impl Integrity {
    fn of(path: &Path, trace: &Trace) -> Result<Self, Error> {
        trace.examine()?;
        let (path, file_bytes, damage) =
            (path.display().to_string(), trace.file_size(), trace.damage());
        let mut checked = Self { path, file_bytes, damage, ..Self::default() };
        let mut audit = Audit::new(trace);
        for call in trace.calls() {
            match call.map(|call| {
                audit.check(&call).map_err(|what| Malformed { call: call.number, what })
            }) {
                Ok(Ok(())) => checked.usable_calls += 1,
                Ok(Err(malformed)) => {
                    checked.malformed = Some(malformed);
                    break;
                }
                Err(Error::Corrupt(damage)) => checked.damage.push(damage),
                Err(other) => return Err(other),
            }
        }
        match trace.why_cut_short() {
            Some(_) if trace.is_damaged() => {}
            Some(why) => checked.missing.push(why),
            None => match trace.check_unused() {
                Ok(damage) => checked.damage.extend(damage),
                Err(why) => checked.missing.push(why.into()),
            },
        }
        checked.verdict = match (
            checked.damage.is_empty() && checked.malformed.is_none(),
            checked.missing.is_empty(),
        ) {
            (false, _) => Verdict::Damaged,
            (true, false) => Verdict::Incomplete,
            (true, true) => Verdict::Intact,
        };
        Ok(checked)
    }
}
