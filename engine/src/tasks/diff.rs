//! Finds where two runs first differ.

use std::path::Path;

use hrr_analysis::{Diff, DifferenceKind};
use hrr_format::Platform;

use crate::error::Result;
use crate::files::TraceSet;
use crate::grade::Grade;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Same,
    /// A trace lacks something, or structs differ that may differ only in their padding.
    Incomplete,
    Different,
}

impl Verdict {
    pub fn grade(self) -> Grade {
        match self {
            Self::Same => Grade::Passed,
            Self::Incomplete => Grade::Incomplete,
            Self::Different => Grade::Failed,
        }
    }
}

/// Each array has the first run's value, and then the second's.
pub struct Comparison {
    pub diff: Diff,
    pub platforms: [Platform; 2],
    /// What each trace lacks.
    pub missing: [Vec<String>; 2],
}

impl Comparison {
    pub fn of(a: &Path, b: &Path) -> Result<Self> {
        let sets = [TraceSet::open_one(a)?, TraceSet::open_one(b)?];
        let traces = sets.each_ref().map(|set| &set.first().trace);
        Ok(Self {
            diff: hrr_analysis::diff(traces)?,
            platforms: traces.map(|it| it.header.process.platform),
            missing: traces.map(|it| it.missing()),
        })
    }

    pub fn verdict(&self) -> Verdict {
        let differences = &self.diff.differences;
        if differences.iter().any(|it| it.kind != DifferenceKind::StructArgument) {
            Verdict::Different
        } else if !differences.is_empty() || self.missing.iter().any(|it| !it.is_empty()) {
            Verdict::Incomplete
        } else {
            Verdict::Same
        }
    }
}
