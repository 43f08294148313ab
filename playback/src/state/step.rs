//! One call on its way to the runtime, and the reasons why it may not get there.

use hrr_api::Invocation;
use hrr_format::{Call, Flow};

use super::Contents;
use crate::runtime::EntryPoint;

pub const UNKNOWN_MEMORY: &str = "it uses memory that no replayed call allocated";

/// A call that is about to be issued.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub call: &'a Call,
    pub invocation: Invocation<'a>,
    /// The call's stream is being captured, so its work goes into a graph and does not run.
    pub captured: bool,
    pub entry_point: EntryPoint,
    /// The call's payloads.
    pub contents: &'a [(Flow, Contents)],
}

/// Why a call was not replayed whole. Only after `LeftOut` does the pass go on.
pub enum Skip {
    /// The report lists the call with this reason.
    LeftOut(String),
    /// The call needs another process, and so may all that follow it.
    WithoutPeer(&'static str),
    /// The trace contradicts itself.
    Corrupt(&'static str),
    Unreadable(hrr_format::Error),
    /// The recorded addresses are required, and the runtime refused them.
    AddressesTaken,
    /// The call's allocation could not be given guard pages.
    Unguardable,
}

pub fn left_out(reason: &str) -> Skip {
    Skip::LeftOut(reason.into())
}

impl From<hrr_format::Error> for Skip {
    fn from(error: hrr_format::Error) -> Self {
        Self::Unreadable(error)
    }
}
