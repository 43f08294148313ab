//! Checks a trace and replays it, for a report that has both results.

use hrr_analysis::CheckReport;

use super::check;
use crate::error::Result;
use crate::files::TraceSet;
use crate::frontend::Frontend;
use crate::grade::Grade;
use crate::replay::{self, Options, Replayed};

pub struct Review {
    pub checked: CheckReport,
    /// `None` if no replay was asked for.
    pub replay: Option<Result<Replayed>>,
}

impl Review {
    /// `set` has one member. Without `options`, it is only checked.
    pub fn of(frontend: &dyn Frontend, set: &TraceSet, options: Option<&Options>) -> Result<Self> {
        let checked = hrr_analysis::check(&set.first().trace, Default::default(), false)?;
        Ok(Self { checked, replay: options.map(|it| replay::replay_one(frontend, set, it)) })
    }

    pub fn check_verdict(&self) -> check::Verdict {
        check::Verdict::of(&self.checked, false)
    }

    pub fn replay_grade(&self) -> Option<Grade> {
        self.replay.as_ref().map(|outcome| replay::Verdict::of(outcome).grade())
    }

    /// The worse of the two results.
    pub fn grade(&self) -> Grade {
        self.replay_grade().into_iter().fold(self.check_verdict().grade(), Grade::max)
    }
}
