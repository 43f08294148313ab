//! Turns passes into a [`Report`]: one pass for each replay, and more to find out why bytes differ,
//! or what faulted. Traces that share memory form one of the [`groups`], and play each pass at the
//! same time.

mod causes;
mod evidence;
mod groups;
mod inquest;
mod report;
mod tolerance;
mod verdict;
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
