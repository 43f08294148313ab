//! Replays traces, explains their differences, and gives the verdict.
//!
//! [`replay()`] sorts a set into groups of traces that share memory, and `judge` chooses each group's
//! passes: one for each replay that was asked for, and more to find out why bytes differ or what
//! faulted. What the passes show goes into a [`Report`], and [`Report::verdict`] grades it.
//! [`explain()`] adds what the trace says about each difference.

mod baseline;
mod causes;
mod diagnosis;
mod doubts;
mod evidence;
mod explain;
mod failure;
mod findings;
mod inexact;
mod judge;
mod options;
mod replace;
mod report;
mod run;
mod timing;
mod tolerance;
mod verdict;
mod xnack;

pub use baseline::Baseline;
pub use explain::{Explained, explain};
pub use failure::{CallText, Failure};
pub use options::{Fill, Options, Target};
pub use report::{
    Cause, Difference, Doubt, Excerpt, Experiment, FaultDiagnosis, Finding, Gap, Near, Replayed,
    Report, Slowdown, Tolerated,
};
pub(crate) use run::replay_again;
pub use run::{Results, Unread, replay, replay_one};
pub use timing::{KernelTime, kernel_times};
pub use tolerance::{BadTolerance, Tolerance};
pub use verdict::Verdict;
