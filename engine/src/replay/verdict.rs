//! The verdict on a replay, which follows from its report and from nothing else.

use super::report::{Cause, Difference, Replayed, Report};
use crate::error::Result;
use crate::grade::Grade;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Everything compared is equal, and nothing was left out.
    Verified,
    /// Nothing was left out, and every readback is equal or within the tolerance.
    WithinTolerance,
    /// No difference, but something was left out.
    Incomplete,
    /// Each difference may come from what the software GPU computes otherwise than a real one.
    Inexact,
    /// No certain difference, but a kernel takes longer than in the baseline.
    Slower,
    /// Each difference is a readback that also differs between replays.
    Unstable,
    Different,
    /// The search for a NaN or an infinity found one.
    Nan,
    /// There is no report.
    CouldNotRun,
}

impl Report {
    pub fn verdict(&self) -> Verdict {
        let is_inexact =
            |it: &Difference| matches!(it.finding.readback(), Some((_, Cause::Inexact { .. })));
        if self.first_nan.as_ref().is_some_and(|it| it.found.is_some()) {
            Verdict::Nan
        } else if !self.differences.iter().all(is_inexact) {
            let is_unstable = self.differences.iter().all(Difference::is_unstable);
            if is_unstable { Verdict::Unstable } else { Verdict::Different }
        } else if !self.slower.is_empty() {
            Verdict::Slower
        } else if !self.differences.is_empty() {
            Verdict::Inexact
        } else if !self.left_out.is_empty() || !self.missing.is_empty() {
            Verdict::Incomplete
        } else if !self.within_tolerance.is_empty() {
            Verdict::WithinTolerance
        } else {
            Verdict::Verified
        }
    }
}

impl Verdict {
    pub fn of(outcome: &Result<Replayed>) -> Self {
        outcome.as_ref().map_or(Self::CouldNotRun, |it| it.report.verdict())
    }

    pub fn grade(self) -> Grade {
        match self {
            Self::Verified | Self::WithinTolerance => Grade::Passed,
            Self::Incomplete | Self::Inexact => Grade::Incomplete,
            Self::Slower | Self::Unstable | Self::Different | Self::Nan => Grade::Failed,
            Self::CouldNotRun => Grade::CouldNotRun,
        }
    }

    /// The value in JSON and JUnit.
    pub fn name(self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::WithinTolerance => "within_tolerance",
            Self::Incomplete => "incomplete",
            Self::Inexact => "inexact",
            Self::Slower => "slower",
            Self::Unstable => "unstable",
            Self::Different => "different",
            Self::Nan => "nan",
            Self::CouldNotRun => "could_not_run",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;
    use crate::error::Error;
    use crate::files::TraceSet;
    use crate::replay::{Finding, Gap, Results, Slowdown, Tolerated, Unread};

    fn readback(cause: Cause, outcomes: Option<usize>) -> Difference {
        Difference {
            outcomes,
            ..Difference::new(1, Finding::Digest { size: 4, first_offset: 0, cause })
        }
    }

    /// A report with these kinds of finding.
    fn report(kinds: &str) -> Report {
        let mut report = Report::default();
        for kind in kinds.split_whitespace() {
            match kind {
                "close" => report.within_tolerance.push(Tolerated {
                    typed: hrr_analysis::Typed {
                        element: hrr_api::Element::F32,
                        source: hrr_analysis::TypeSource::Guess,
                    },
                    spread: None,
                    call: 1,
                    size: 4,
                    elements: 1,
                    largest_error: 1e-6,
                }),
                "gap" => report.left_out.push(Gap {
                    function: "f".into(),
                    reason: "why".into(),
                    count: 1,
                    first_call: 1,
                }),
                "missing" => report.missing.push("its end".into()),
                "note" => report.notes.push("another device".into()),
                "slower" => report.slower.push(Slowdown {
                    name: "k".into(),
                    mean_seconds: 2.0,
                    baseline_seconds: 1.0,
                }),
                "inexact" => report.differences.push(readback(Cause::Inexact { launch: 1 }, None)),
                "unstable" => report.differences.push(readback(Cause::Unstable, Some(2))),
                "unstable_once" => report.differences.push(readback(Cause::Unstable, None)),
                "wrong" => report.differences.push(readback(Cause::Repeatable, Some(1))),
                "hang" => report.differences.push(Difference::new(1, Finding::Hang { seconds: 1 })),
                other => panic!("{other}"),
            }
        }
        report
    }

    #[test]
    fn the_worst_finding_gives_the_verdict() {
        for (kinds, verdict) in [
            ("", Verified),
            ("note", Verified),
            ("close", WithinTolerance),
            ("close gap", Incomplete),
            ("missing", Incomplete),
            ("gap inexact", Inexact),
            ("missing slower", Slower),
            ("inexact slower", Slower),
            ("gap slower unstable", Unstable),
            ("unstable_once", Different),
            ("unstable wrong", Different),
            ("unstable inexact", Different),
            ("inexact wrong", Different),
            ("gap slower hang", Different),
        ] {
            assert_eq!(report(kinds).verdict(), verdict, "{kinds}");
        }
    }

    #[test]
    fn a_set_gets_its_worst_verdict_and_is_incomplete_without_a_member() {
        let results = |members: &[&str], is_single| Results {
            set: TraceSet { members: Vec::new(), absent: vec!["rank1".into()], is_single },
            outcomes: members
                .iter()
                .map(|it| Ok(Replayed { settings: Default::default(), report: report(it) }))
                .collect(),
            unread: Vec::new(),
        };
        assert_eq!(results(&[""], true).verdict(), Verified);
        assert_eq!(results(&["", "close"], false).verdict(), Incomplete);
        let mut failing = results(&["wrong", "slower"], false);
        assert_eq!(failing.verdict(), Different);
        failing.unread.push(Unread { path: "a.hrr".into(), error: Error::PassGaveUp(None) });
        assert_eq!(failing.verdict(), CouldNotRun);
    }
}
