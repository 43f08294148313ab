//! A recorded call.

use serde::{Deserialize, Serialize};

use super::value::{Payload, Value};

/// The direction in which a call moved host bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flow {
    /// Host bytes that the call read.
    Upload,
    /// Host bytes that the call wrote.
    Readback,
}

/// Host memory that a call read or wrote, with the rows of a 2D or 3D copy end to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub flow: Flow,
    /// `None` if the GPU stream had not reached the call when the trace ended.
    pub payload: Option<Payload>,
    /// For an upload that reads its bytes after the call has returned: their
    /// [`sample`](super::sample) at the return.
    pub sample: Option<u32>,
}

/// What is known when a call returns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub status: i32,
    /// What the call stored through its output parameters, in their order.
    pub outputs: Vec<Value>,
    pub data: Vec<Data>,
    /// Why this call could not be recorded in full.
    pub gap: Option<String>,
}

/// The thread number of records that stand for no call of the program, such as its stores to pinned
/// memory.
pub const NO_THREAD: u32 = 0;

/// A call's entry and return records, put together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// The call's position in the trace, from 1.
    pub number: u64,
    /// Threads are numbered from 1, in the order of their first calls.
    pub thread: u32,
    /// An index into `Trace::functions`.
    pub function: usize,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub args: Vec<Value>,
    /// The host stack, for [`Stacks::get`](super::Stacks::get). 0 if none was recorded.
    pub stack: u32,
    /// `None` if the call never returned.
    pub outcome: Option<Outcome>,
}

impl Data {
    pub fn new(flow: Flow, payload: Option<Payload>) -> Self {
        Self { flow, payload, sample: None }
    }
}

impl Call {
    pub fn succeeded(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.status == 0)
    }

    pub fn outputs(&self) -> &[Value] {
        self.outcome.as_ref().map_or(&[], |outcome| &outcome.outputs)
    }

    pub fn data(&self) -> &[Data] {
        self.outcome.as_ref().map_or(&[], |outcome| &outcome.data)
    }

    /// Every payload in the call's data, arguments and outputs.
    pub(crate) fn payloads(&self) -> Vec<&Payload> {
        let mut all: Vec<_> = self.data().iter().filter_map(|data| data.payload.as_ref()).collect();
        for value in self.args.iter().chain(self.outputs()) {
            value.visit_payloads(&mut |payload| all.push(payload));
        }
        all
    }
}
