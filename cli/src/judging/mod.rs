//! Turns passes into a [`Report`]: one pass for each replay, and more to find out why bytes differ,
//! or what faulted. Traces that share memory form one of the [`groups`], and play each pass at the
//! same time.

#[path = "../../../engine/src/replay/causes.rs"]
mod causes;
#[path = "../../../engine/src/replay/evidence.rs"]
mod evidence;
#[path = "../../../engine/src/process/groups.rs"]
mod groups;
#[path = "../../../engine/src/replay/diagnosis.rs"]
mod inquest;
#[path = "../../../engine/src/replay/report.rs"]
mod report;
#[path = "../../../engine/src/replay/tolerance.rs"]
mod tolerance;
#[path = "../../../engine/src/replay/findings.rs"]
mod verdict;
#[path = "../../../engine/src/process/watchdog.rs"]
mod watch;

pub use causes::Races;
pub use groups::{Group, groups};
pub use report::{
    Cause, Difference, Excerpt, FaultDiagnosis, Finding, Gap, Near, Report, Slowdown, Tolerated,
    Verdict,
};
pub use tolerance::Tolerance;
pub use verdict::{CompareOptions, judge, play_alone};
pub use watch::Watchdog;

/// A fill as people write it: `165` or `0xA5`.
pub fn parse_byte(text: &str) -> Option<u8> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
