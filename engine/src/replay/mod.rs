//! Replays traces, explains their differences, and gives the verdict.
//!
//! [`replay()`] sorts a set into groups of traces that share memory, and `judge` chooses each group's
//! passes: one for each replay that was asked for, and more to find out why bytes differ or what
//! faulted. What the passes show goes into a [`Report`], and [`Report::verdict`] grades it.
//! [`explain()`] adds what the trace says about each difference.

mod baseline;
mod causes;
mod diagnosis;
mod divergence;
mod doubts;
mod evidence;
mod explain;
mod failure;
mod findings;
mod first_nan;
mod inexact;
mod judge;
mod noise;
mod numbers;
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
pub use failure::{CallText, Failure, StuckWaves};
pub use first_nan::{
    Contents, FirstNan, Harmless, NanSearch, Origin, OriginKind, PassedOver, Peer,
};
pub use noise::{SPREAD_MULTIPLE, Spread};
pub use numbers::Numbers;
pub use options::{Fill, Options, Target};
pub use report::{
    Cause, Difference, Doubt, Excerpt, Experiment, FaultDiagnosis, Finding, Gap, Near, Replayed,
    Report, Slowdown, StuckAt, Tolerated,
};
pub(crate) use run::replay_again;
pub use run::{Results, Unread, replay, replay_one};
pub(crate) use timing::gpu_times_with;
pub use timing::{KernelTime, gpu_times, kernel_times};
pub use tolerance::{BadTolerance, Bounds, Tolerance};
pub use verdict::Verdict;
