//! The report of a replay that died, faulted or hung.

use crate::judging::{Difference, FaultDiagnosis, Finding};
use crate::output::whereabouts;
use hrr_analysis::{
    Buffer, CallFormatter, Carrier, Ending, FormattedCall, Lies, MemoryState, Pointer, Whereabouts,
};
use hrr_api::status_name;
use hrr_format::{Exit, Platform, Trace};
use serde::Serialize;

use crate::output::{count, ending};

#[derive(Serialize)]
struct Named {
    call: u64,
    function: String,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<String>,
}

impl Named {
    fn of(told: &FormattedCall) -> Self {
        Self {
            call: told.call,
            function: told.function.clone(),
            text: told.text(),
            site: told.site.clone(),
            range: told.range.clone(),
        }
    }
}

#[derive(Serialize)]
pub struct Failure {
    /// `None` if it did not happen again.
    culprit: Option<Named>,
    under_way: u64,
    runtime_said: Option<String>,
    address: Option<Whereabouts>,
    overrun: Vec<Buffer>,
    suspects: Vec<Whereabouts>,
    only_with_guard: bool,
    same_as_recorded: bool,
    /// What the recorded run did, in words.
    #[serde(skip)]
    recorded: String,
    /// The uploads that carried pointers.
    #[serde(skip)]
    carriers: Vec<Named>,
    #[serde(skip)]
    is_launch: bool,
}

/// How the recorded run ended, to follow "it".
pub fn recorded_end(trace: &Trace, Ending { in_flight, fault, .. }: &Ending) -> String {
    let how = match &trace.header.end {
        Some(end) => {
            end.timeout.map_or(ending(end.exit), |limit| format!("was killed after {limit} s"))
        }
        None => "ended in a way that nobody saw".into(),
    };
    match (fault, &in_flight[..]) {
        (Some(fault), _) => format!(
            "got {} at call {}, and {how}",
            fault.result.as_deref().unwrap_or_default(),
            fault.call
        ),
        (None, []) => how,
        (None, [only]) => format!("{how} in call {}", only.call),
        (None, all) => format!("{how} with {} in flight", count(all.len() as u64, "call")),
    }
}

impl Failure {
    pub fn of(
        trace: &Trace,
        difference: &Difference,
        inquest: &FaultDiagnosis,
    ) -> anyhow::Result<Self> {
        let (end, recorded) = (trace.header.end.as_ref(), Ending::of(trace)?);
        let same_as_recorded = match difference.finding {
            // Replay makes AMD's runtime abort where the program may have been given a status.
            Finding::Death { exit: Exit::Signal(libc::SIGABRT), .. }
                if recorded.fault.is_some() =>
            {
                trace.header.process.platform == Platform::Amd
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
        };
        let culprit =
            inquest.culprit.filter(|_| !matches!(difference.finding, Finding::Hang { .. }));
        let scene =
            culprit.map(|call| MemoryState::at(trace, call)).transpose()?.unwrap_or_default();
        let near = inquest.near.map(|near| (near.made_by, near.offset));
        let address = inquest.address.map(|address| scene.locate(address, near));
        let overrun: Vec<_> =
            inquest.overrun.iter().filter_map(|call| scene.buffer(*call)).collect();
        let suspects =
            if address.is_none() && overrun.is_empty() { scene.suspects() } else { Vec::new() };
        let uploads =
            address.iter().chain(&suspects).filter_map(|it| match it.pointer.as_ref()?.carrier {
                Carrier::Upload { call, .. } => Some(call),
                Carrier::Argument { .. } => None,
            });
        let told = CallFormatter::tell_only(trace, uploads.chain(inquest.culprit))?;
        let culprit = inquest.culprit.and_then(|call| told.get(&call));
        Ok(Self {
            is_launch: culprit.is_some_and(|told| told.function.contains("Launch")),
            culprit: culprit.map(Named::of),
            under_way: inquest.under_way,
            runtime_said: inquest.said.clone(),
            address,
            overrun,
            suspects,
            only_with_guard: inquest.is_guarded,
            same_as_recorded,
            recorded: recorded_end(trace, &recorded),
            carriers: told.values().map(Named::of).collect(),
        })
    }

    /// The call and its function, if it touched host memory and the recorded run did not end so.
    pub fn new_fault_on_host_memory(&self) -> Option<(u64, &str)> {
        let is_on_host = self.address.as_ref().is_some_and(|it| matches!(it.lies, Lies::Host));
        let culprit = self.culprit.as_ref().filter(|_| is_on_host && !self.same_as_recorded)?;
        Some((culprit.call, &culprit.function))
    }

    /// `function` and `text` are those of the call in which it came to light.
    pub fn lines(
        &self,
        trace: &Trace,
        difference: &Difference,
        function: &str,
        text: &str,
    ) -> Vec<String> {
        let (label, what) = match &difference.finding {
            Finding::Death { how, .. } => ("FAULT", format!("the runtime {how}")),
            &Finding::Fault { status } => (
                "FAULT",
                format!(
                    "the device reported {}",
                    status_name(trace.header.process.platform, status)
                ),
            ),
            Finding::Hang { seconds } => {
                ("HANG", format!("the replay stood still for {seconds} s"))
            }
            _ => unreachable!("only these have an inquest"),
        };
        let (call, text) =
            self.culprit.as_ref().map_or((difference.call, text), |it| (it.call, &it.text));
        let mut lines = vec![format!("{label} at call {call}: {text}")];
        lines.extend(
            self.culprit
                .iter()
                .flat_map(|it| whereabouts(&it.site, &it.range))
                .map(|text| format!("  {text}")),
        );
        lines.push(match call == difference.call {
            true => format!("  {what} in this call"),
            false => format!("  {what} in call {}, {function}", difference.call),
        });
        let mut row = |label: &str, text: String| lines.push(format!("  {label:<9} {text}"));
        match (&self.culprit, self.under_way) {
            (None, _) => row(
                "cause",
                "perhaps a race: it did not happen when each piece of work ended before the next"
                    .into(),
            ),
            (_, all @ 2..) => {
                row("culprit", format!("the oldest of {all} pieces of work that had not ended"))
            }
            _ => {}
        }
        self.runtime_said.iter().for_each(|said| row("it said", said.clone()));
        let known = self.address.iter().map(|it| ("address", it));
        for (label, Whereabouts { address, lies, pointer }) in
            known.chain(self.suspects.iter().map(|it| ("suspect", it)))
        {
            row(label, format!("{address:#x} is {}", place(lies)));
            pointer.iter().for_each(|pointer| row("", self.carried(pointer)));
        }
        self.overrun
            .iter()
            .for_each(|buffer| row("overrun", format!("past the end of {}", described(buffer))));
        let is_untold = self.address.is_none() && self.overrun.is_empty() && self.is_launch;
        if is_untold && matches!(difference.finding, Finding::Fault { status: 700 }) {
            row("address", "the driver gives none".into());
        }
        if self.only_with_guard {
            row("guard", "it happens only with --guard, which moves memory and translates pointers by a guess".into());
        }
        let way = if self.same_as_recorded { "the same way" } else { "another way" };
        row("recorded", format!("the run ended in {way}: it {}", self.recorded));
        lines
    }

    fn carried(&self, Pointer { value, carrier }: &Pointer) -> String {
        match carrier {
            Carrier::Argument { index, offset } => {
                format!("the pointer {value:#x} is at offset {offset} of argument {index}")
            }
            Carrier::Upload { call, offset, into } => {
                let function =
                    self.carriers.iter().find(|it| it.call == *call).map_or("", |it| &it.function);
                let into = into.as_ref().map_or(String::new(), |it| {
                    format!(", to offset {} of {}", it.offset, it.allocation)
                });
                format!(
                    "call {call}, {function}, carried the pointer {value:#x} at offset {offset} of its bytes{into}"
                )
            }
        }
    }
}

fn described(Buffer { allocation, size, made_by, freed_by, .. }: &Buffer) -> String {
    let freed = freed_by.map_or(String::new(), |call| format!(", freed by call {call}"));
    format!("{allocation} ({size} B, from call {made_by}{freed})")
}

fn place(lies: &Lies) -> String {
    let (buffer, offset) = match lies {
        Lies::Host => return "host memory, which was never given to the device".into(),
        Lies::Nowhere => return "in no allocation, and near none".into(),
        Lies::Allocation { buffer, offset } => (buffer, *offset),
    };
    match u64::try_from(offset).map(|offset| offset.checked_sub(buffer.size)) {
        Err(_) => format!("{} before {}", count(offset.unsigned_abs(), "byte"), described(buffer)),
        Ok(Some(0)) => format!("just past the end of {}", described(buffer)),
        Ok(Some(past)) => format!("{} past the end of {}", count(past, "byte"), described(buffer)),
        Ok(None) => format!("offset {offset} of {}", described(buffer)),
    }
}
