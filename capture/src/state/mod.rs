//! What the program's earlier calls made, and the calls that capture itself makes to the runtime.
//!
//! State that more than one feature needs lives here, so that features need not ask each other.

pub mod blocks;
pub mod code;
mod graph_contents;
mod host_mappings;
pub mod hsa;
pub mod images;
mod kernels;
mod kpack;
pub mod library;
mod memory;
pub mod pending_launch;
pub mod runtime;
pub mod software_gpu;
pub mod staging;
mod streams;
mod tracker;

pub use graph_contents::GraphContents;
pub use kernels::ArgumentSizes;
pub use memory::{FARTHEST_BEFORE, Reachable};
pub use runtime::Runtime;
pub use streams::WorkToken;
pub use tracker::{Freed, StateTracker};

use std::io;

use hrr_api::OwnCall;
use hrr_format::{Data, Outcome, Value};

use crate::output::ProcessTrace;

/// All that a feature is given: where to write, whom to ask, and what is known so far.
///
/// A forked child has a trace of its own, and keeps its parent's runtime and state.
#[derive(Clone, Copy)]
pub struct Recording {
    pub trace: &'static ProcessTrace,
    pub runtime: &'static Runtime,
    pub state: &'static StateTracker,
}

impl Recording {
    /// Adds a call to this thread's log that the program did not make, for a replay to make.
    pub fn add_own_call(&self, call: OwnCall, args: &[u64], data: Option<Data>) -> io::Result<()> {
        let name = self.runtime.api.own_name(call).expect("the API has the calls that it needs");
        let args: Vec<_> = args.iter().copied().map(Value::Number).collect();
        let outcome = Outcome { data: data.into_iter().collect(), ..Outcome::default() };
        self.trace.add_record(name, &args, &outcome)
    }
}
