//! A replay that died, faulted or hung.

use hrr_analysis::{AddressKind, BadAddress, Buffer, Ending, Pointer, PointerSource};
use hrr_api::{Api, ILLEGAL_ADDRESS};
use hrr_engine::describe_exit;
use hrr_engine::replay::{Explained, Failure, Finding};
use hrr_format::Trace;

use super::words::{count, launch_rows, whereabouts};
use crate::terminal::{Line, Tone};

/// How the recorded run ended, to follow "it".
pub fn recorded_end(trace: &Trace, Ending { in_flight, fault, .. }: &Ending) -> String {
    let how = match &trace.header.end {
        Some(end) => end
            .timeout
            .map_or(describe_exit(end.exit), |limit| format!("was killed after {limit} s")),
        None => "ended with an unknown exit status".into(),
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

/// A death, a fault, a hang or a changed status, as a clause.
pub fn what_happened(api: &Api, finding: &Finding) -> String {
    match *finding {
        Finding::Death { exit } => format!("the runtime {}", describe_exit(exit)),
        Finding::Fault { status } => format!("the device reported {}", api.status_name(status)),
        Finding::Hang { seconds } => format!("the replay made no progress for {seconds} s"),
        Finding::Status { replayed, .. } => {
            format!("the runtime returned {}", api.status_name(replayed))
        }
        _ => unreachable!("a readback is no event"),
    }
}

/// `explained` is of the call in which the failure came to light.
pub fn lines(
    trace: &Trace,
    explained: &Explained,
    failure: &Failure,
    is_under_tool: bool,
) -> Vec<Line> {
    let Explained { difference, function, .. } = explained;
    let label = if matches!(difference.finding, Finding::Hang { .. }) { "HANG" } else { "FAULT" };
    let what = what_happened(Api::of_trace(trace), &difference.finding);
    let (call, text) = failure
        .culprit
        .as_ref()
        .map_or((difference.call, explained.headline()), |it| (it.call, it.headline()));
    let mut lines = Vec::new();
    lines.extend(
        failure
            .culprit
            .iter()
            .flat_map(|it| whereabouts(&it.site, &it.range))
            .map(|text| format!("  {text}")),
    );
    lines.push(match call == difference.call {
        true => format!("  {what} in this call"),
        false => format!("  {what} in call {}, {function}", difference.call),
    });
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<9} {text}"));
    if let Some(node) = &failure.node {
        row("node", format!("from call {}: {}", node.call, node.headline()));
        node.site.iter().for_each(|site| row("", format!("at {site}")));
    }
    let (launched, launch) = match failure.node.as_ref().or(failure.culprit.as_ref()) {
        Some(it) => (it.launched.as_ref(), it.call),
        None => (explained.launched.as_ref(), difference.call),
    };
    launch_rows(launched, launch).into_iter().for_each(|(label, text)| row(label, text));
    match (&failure.culprit, failure.under_way) {
        (None, _) if is_under_tool => {
            row("cause", "the tool, or perhaps a race: the failure did not recur without the tool, one operation at a time".into())
        }
        (None, _) => row(
            "cause",
            "perhaps a race: the failure did not recur when the work ran one operation at a time"
                .into(),
        ),
        (_, all @ 2..) => {
            row("culprit", format!("the oldest of {all} operations that had not finished"))
        }
        _ => {}
    }
    if let Some(said) = &failure.runtime_said {
        // The software GPU's message ends with the kernel, which has been named above.
        let shorter = said.split_once("; in kernel ").filter(|_| launched.is_some());
        row("message", shorter.map_or(&said[..], |it| it.0).into());
    }
    for (nth, line) in failure.code.iter().enumerate() {
        row(if nth == 0 { "code" } else { "" }, line.clone());
    }
    if !failure.registers.is_empty() {
        row("registers", failure.registers.join(", "));
    }
    for waves in &failure.stuck {
        row("stuck", waves.text.clone());
        waves
            .address
            .iter()
            .for_each(|it| row("", format!("the word that it polls is {}", place(&it.lies))));
    }
    let known = failure.address.iter().map(|it| ("address", it));
    for (label, BadAddress { address, lies, pointer }) in
        known.chain(failure.suspects.iter().map(|it| ("suspect", it)))
    {
        row(label, format!("{address:#x} is {}", place(lies)));
        pointer.iter().for_each(|pointer| row("", carried(failure, pointer)));
    }
    failure
        .overrun
        .iter()
        .for_each(|buffer| row("overrun", format!("past the end of {}", described(buffer))));
    let has_no_address =
        failure.address.is_none() && failure.overrun.is_empty() && failure.is_launch;
    if has_no_address && matches!(difference.finding, Finding::Fault { status: ILLEGAL_ADDRESS }) {
        row("address", "not reported by the driver".into());
    }
    if failure.only_with_guard {
        row(
            "guard",
            "the failure happens only with --guard, which moves memory and translates pointers heuristically"
                .into(),
        );
    }
    if !failure.same_as_recorded && !trace.missed().is_empty() {
        row("cause", "perhaps GPU work of the run that is not in the trace".into());
    }
    let way = if failure.same_as_recorded { "the same way" } else { "another way" };
    row(
        "recorded",
        format!("the run ended in {way}: it {}", recorded_end(trace, &failure.recorded)),
    );
    let heading = Line::verdict(Tone::Bad, label, format!(" at call {call}: {text}"));
    [heading].into_iter().chain(lines.into_iter().map(Line::from)).collect()
}

/// How a pointer got to the kernel.
fn carried(failure: &Failure, Pointer { value, carrier }: &Pointer) -> String {
    match carrier {
        PointerSource::Argument { index, offset } => {
            format!("the pointer {value:#x} is at offset {offset} of argument {index}")
        }
        PointerSource::Upload { call, offset, into } => {
            let function =
                failure.carriers.iter().find(|it| it.call == *call).map_or("", |it| &it.function);
            let into = into.as_ref().map_or(String::new(), |it| {
                format!(" to offset {} of {}", it.offset, it.allocation)
            });
            format!(
                "call {call}, {function}, uploaded the pointer {value:#x}, from offset {offset} of its data{into}"
            )
        }
    }
}

fn described(Buffer { allocation, size, made_by, freed_by, .. }: &Buffer) -> String {
    let freed = freed_by.map_or(String::new(), |call| format!(", freed by call {call}"));
    format!("{allocation} ({size} B, from call {made_by}{freed})")
}

fn place(lies: &AddressKind) -> String {
    let (buffer, offset) = match lies {
        AddressKind::Host => return "host memory, which was never given to the device".into(),
        AddressKind::Nowhere => return "in no allocation, and near none".into(),
        AddressKind::Allocation { buffer, offset } => (buffer, *offset),
    };
    match u64::try_from(offset).map(|offset| offset.checked_sub(buffer.size)) {
        Err(_) => format!("{} before {}", count(offset.unsigned_abs(), "byte"), described(buffer)),
        Ok(Some(0)) => format!("just past the end of {}", described(buffer)),
        Ok(Some(past)) => format!("{} past the end of {}", count(past, "byte"), described(buffer)),
        Ok(None) => format!("offset {offset} of {}", described(buffer)),
    }
}
