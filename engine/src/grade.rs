//! The scale that all verdicts share.

/// What a verdict amounts to, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// Nothing is wrong, and nothing was left out.
    Passed,
    /// Nothing was found wrong, but not everything could be checked.
    Incomplete,
    CouldNotRun,
    /// There is a difference or a finding.
    Failed,
}
