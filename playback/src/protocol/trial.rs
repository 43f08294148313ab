//! A trial: an experiment on two pieces of work that nothing orders, to learn whether they conflict.
//!
//! The pass holds the earlier work back until the later call comes. It then runs the two many times,
//! each time from the same memory, and hashes what they leave there. Some of the runs are controls.
//! So noise in earlier work does not matter, and noise in these two shows between the controls.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The numbers of the earlier and the later call.
    pub calls: [u64; 2],
    /// If either launches a graph, the calls that described the nodes in question.
    pub nodes: Vec<u64>,
    pub experiment: Experiment,
}

/// How a run differs from a control.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Experiment {
    /// A control keeps the recorded order. In the other runs, the later work ends before the earlier
    /// work starts.
    Swap,
    /// The call `writer` writes exactly these recorded addresses, and goes last in every run. In all
    /// but the controls they start as zeros, which shows only if the other work reads them.
    Erase { writer: u64, start: u64, len: u64 },
}

impl Trial {
    /// Whether each run is a control. The pattern has no period, so that memory which was not put
    /// back, such as a counter, does not pass for the experiment's effect.
    pub const RUNS: [bool; 12] =
        [true, false, false, true, false, true, true, false, false, true, true, false];

    /// The two calls, in their order in a run.
    pub(crate) fn order(&self, is_control: bool) -> [u64; 2] {
        let [earlier, later] = self.calls;
        let is_swapped = match self.experiment {
            Experiment::Swap => !is_control,
            Experiment::Erase { writer, .. } => writer == earlier,
        };
        if is_swapped { [later, earlier] } else { [earlier, later] }
    }
}

/// Why a trial was not held, or not to its end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NoTrial {
    /// Replay cannot hold the earlier work back beyond the call with this number.
    Ordered(u64),
    /// Some work does not end without later calls.
    UnfinishedWork,
    /// The memory could not be saved, or not be put back.
    Memory,
}
