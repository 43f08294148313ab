//! What can be wrong with the trace that a pass is given.

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("the trace {0}")]
    Unreadable(hrr_format::Error),
    /// The trace contradicts itself.
    #[error("the trace is corrupt at call {call}: {what}; capture it again")]
    Corrupt { call: u64, what: &'static str },
}

impl From<hrr_format::Error> for TraceError {
    fn from(error: hrr_format::Error) -> Self {
        Self::Unreadable(error)
    }
}
