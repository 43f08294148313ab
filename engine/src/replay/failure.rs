//! Names the calls and the memory in a death, a fault or a hang, and compares it with the
//! recording.

use hrr_analysis::{
    AddressKind, BadAddress, Buffer, CallFormatter, Ending, FormattedCall, Launched, MemoryState,
    PointerSource,
};
use hrr_api::Api;
use hrr_format::{Exit, Trace};
use serde::Serialize;

use super::report::{Difference, FaultDiagnosis, Finding, Near};
use crate::error::Result;

/// A call in words.
#[derive(Serialize)]
pub struct CallText {
    pub call: u64,
    pub function: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launched: Option<Launched>,
}

impl CallText {
    fn of(call: &FormattedCall) -> Self {
        Self {
            call: call.call,
            function: call.function.clone(),
            text: call.text(),
            site: call.site.clone(),
            range: call.range.clone(),
            launched: call.launched.clone(),
        }
    }

    /// The call as a line of a report.
    pub fn headline(&self) -> &str {
        self.launched.as_ref().map_or(&self.text, |it| &it.headline)
    }
}

/// Some waves of a kernel that hangs.
#[derive(Serialize)]
pub struct StuckWaves {
    /// The software GPU's words for the first of them, and for what they do.
    pub text: String,
    /// The memory that they poll.
    pub address: Option<BadAddress>,
}

#[derive(Default, Serialize)]
pub struct Failure {
    /// The call to blame. `None` if the failure did not happen again.
    pub culprit: Option<CallText>,
    /// If that launches a graph, the call that described the node to blame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<CallText>,
    /// How many pieces of work had not ended.
    pub under_way: u64,
    pub runtime_said: Option<String>,
    /// The faulting address, if the runtime gave one.
    pub address: Option<BadAddress>,
    /// The buffers whose guard pages the culprit runs into.
    pub overrun: Vec<Buffer>,
    /// With neither of those, the pointers within the culprit's reach that look wrong.
    pub suspects: Vec<BadAddress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stuck: Vec<StuckWaves>,
    /// On the software GPU: the instructions around the one that faulted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub code: Vec<String>,
    /// The registers that it made its address of, with the faulting work-item's values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub registers: Vec<String>,
    pub only_with_guard: bool,
    /// Whether the recorded run ended in the same way.
    pub same_as_recorded: bool,
    /// Where the recorded run stood at its end.
    #[serde(skip)]
    pub recorded: Ending,
    /// The uploads that carried the pointers in `address` and `suspects`.
    #[serde(skip)]
    pub carriers: Vec<CallText>,
    /// Whether the culprit is a launch.
    #[serde(skip)]
    pub is_launch: bool,
}

/// Whether the recorded run ended in the same death, fault or hang.
pub(super) fn is_as_recorded(trace: &Trace, recorded: &Ending, difference: &Difference) -> bool {
    let end = trace.header.end.as_ref();
    match difference.finding {
        // Replay makes AMD's runtime abort where the program may have been given a status.
        Finding::Death { exit: Exit::Signal(libc::SIGABRT), .. } if recorded.fault.is_some() => {
            Api::of_trace(trace).behaviour.aborts_on_fault
        }
        Finding::Death { exit, .. } => {
            end.is_some_and(|end| end.exit == exit && end.timeout.is_none())
                && exit != Exit::Code(0)
        }
        Finding::Fault { status } => {
            recorded.fault.as_ref().is_some_and(|it| it.status == Some(status))
        }
        _ => {
            recorded.in_flight.iter().any(|it| it.call == difference.call)
                || end.is_some_and(|end| end.timeout.is_some())
        }
    }
}

impl Failure {
    pub(super) fn of(
        trace: &Trace,
        difference: &Difference,
        diagnosis: &FaultDiagnosis,
    ) -> Result<Self> {
        let recorded = Ending::of(trace)?;
        let same_as_recorded = is_as_recorded(trace, &recorded, difference);
        let memory = diagnosis
            .culprit
            .map(|call| MemoryState::at_node(trace, call, diagnosis.node.unwrap_or(call)));
        let memory = memory.transpose()?.unwrap_or_default();
        let locate = |address: Option<u64>, near: Option<Near>| {
            address.map(|address| memory.locate(address, near.map(|it| (it.made_by, it.offset))))
        };
        let address = locate(diagnosis.address, diagnosis.near);
        let stuck = diagnosis
            .stuck
            .iter()
            .map(|it| StuckWaves { text: it.text.clone(), address: locate(it.address, it.near) });
        let mut overrun = Vec::new();
        for &call in &diagnosis.overrun {
            // A graph goes on using a block whose bytes have been handed out again.
            overrun.extend(match memory.buffer(call) {
                None => MemoryState::after(trace, call)?.buffer(call),
                known => known,
            });
        }
        let is_explained = address.is_some()
            || !overrun.is_empty()
            || matches!(difference.finding, Finding::Hang { .. });
        let suspects = if is_explained { Vec::new() } else { memory.suspects() };
        let uploads =
            address.iter().chain(&suspects).filter_map(|it| match it.pointer.as_ref()?.carrier {
                PointerSource::Upload { call, .. } => Some(call),
                PointerSource::Argument { .. } => None,
            });
        let calls = CallFormatter::format_only(
            trace,
            uploads.chain(diagnosis.culprit).chain(diagnosis.node),
        )?;
        let culprit = diagnosis.culprit.and_then(|call| calls.get(&call));
        Ok(Self {
            is_launch: culprit.is_some_and(|call| call.is_launch),
            culprit: culprit.map(CallText::of),
            node: diagnosis.node.and_then(|call| calls.get(&call)).map(CallText::of),
            under_way: diagnosis.unfinished,
            runtime_said: diagnosis.message.clone(),
            address,
            overrun,
            suspects,
            stuck: stuck.collect(),
            code: diagnosis.code.clone(),
            registers: diagnosis.registers.clone(),
            only_with_guard: diagnosis.is_guarded,
            same_as_recorded,
            recorded,
            carriers: calls.values().map(CallText::of).collect(),
        })
    }

    /// The culprit's number and function, if it faulted on host memory and the recorded run did
    /// not.
    pub(super) fn new_fault_on_host_memory(&self) -> Option<(u64, &str)> {
        let is_on_host =
            self.address.as_ref().is_some_and(|it| matches!(it.lies, AddressKind::Host));
        let culprit = self.culprit.as_ref().filter(|_| is_on_host && !self.same_as_recorded)?;
        Some((culprit.call, &culprit.function))
    }
}
