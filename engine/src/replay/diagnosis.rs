//! After a pass has died, faulted or hung: finds the work at fault, and the address.

use std::collections::BTreeSet;

use hrr_analysis::MemoryState;
use hrr_api::Memory;
use hrr_format::Trace;
use hrr_playback::{Event, GUARD_GAP, Guard, Pass, Progress, Settings};

use super::findings::failure;
use super::report::{FaultDiagnosis, Near, StuckAt};
use crate::error::Result;

/// How many buffers are guarded one at a time. Each takes a pass.
const MOST_CANDIDATES: usize = 8;
const LONGEST_LINE: usize = 700;

/// The last line of a pass's standard error in which the runtime speaks of a failure.
fn failure_message(stderr: &str) -> Option<&str> {
    const SIGNS: [&str; 6] =
        ["hrr: software GPU: ", "fault", "Assertion", "abort", "error", "terminate"];
    let lines = || stderr.lines().map(str::trim).rev();
    SIGNS
        .iter()
        .find_map(|sign| lines().find(|line| line.contains(sign)))
        .or(lines().find(|line| !line.is_empty()))
}

/// The faulting address in a runtime's message. The software GPU gives the byte, and AMD's driver
/// its page. CUDA gives none.
fn address_in(line: &str) -> Option<u64> {
    let (_, rest) = ["memory access fault at ", " on address "]
        .iter()
        .find_map(|mark| line.split_once(mark))?;
    let digits = rest.strip_prefix("0x").or(rest.starts_with("(nil)").then_some("0"))?;
    u64::from_str_radix(digits.split(|c: char| !c.is_ascii_hexdigit()).next()?, 16).ok()
}

/// The allocation, freed or not, that the pass had at an address or closest to it.
fn nearest(pass: &Pass, address: u64) -> Option<Near> {
    let all = pass.events.iter().rev().filter_map(|event| {
        let &Event::Allocated { call, start, len, .. } = event else { return None };
        let distance = start.saturating_sub(address).max((address + 1).saturating_sub(start + len));
        let reach = if address < start { 4096 } else { GUARD_GAP };
        // An overrun is likelier than an underrun of the next allocation.
        let near = Near { made_by: call, offset: address.wrapping_sub(start).cast_signed() };
        (distance <= reach)
            .then_some((if address < start { 4096 + distance } else { distance }, near))
    });
    all.min_by_key(|(distance, _)| *distance).map(|(_, near)| near)
}

/// What the software GPU said of the kernel that was still running when the pass was killed.
fn stuck(pass: &Pass) -> Vec<StuckAt> {
    let last = pass.events.rsplit(|event| matches!(event, Event::NotStuck)).next();
    let all = last.into_iter().flatten().filter(|_| pass.killed.is_some()).filter_map(|event| {
        let &Event::Stuck { ref text, address } = event else { return None };
        Some(StuckAt {
            text: text.clone(),
            address,
            near: address.and_then(|it| nearest(pass, it)),
        })
    });
    all.collect()
}

/// The calls that made the blocks, or else the device allocations, which some work is given. Freed
/// ones count too.
fn buffers_given(trace: &Trace, call: u64) -> Result<Vec<u64>> {
    let memory = MemoryState::at(trace, call)?;
    let on_device = memory.given().filter(|it| it.memory == Memory::Device);
    Ok(BTreeSet::from_iter(on_device.map(|it| it.made_by)).into_iter().collect())
}

/// If the call launches a graph, runs its nodes one at a time. Gives the one that fails.
fn failing_node(
    trace: &Trace,
    call: u64,
    play: impl Fn(&dyn Fn(Settings) -> Settings) -> Result<Pass>,
) -> Result<Option<u64>> {
    let nodes = hrr_analysis::graph_nodes(trace, call..=call)?;
    if nodes.is_empty() {
        return Ok(None);
    }
    let stop_after = Some(call);
    let pass =
        play(&|own| Settings { nodes: nodes.clone(), isolate_faults: true, stop_after, ..own })?;
    Ok(Some(pass.progress.node).filter(|node| *node != 0 && pass.ended_in() == Some(call)))
}

/// `isolated` is a pass that let each piece of work end before the next. `play` runs a further
/// pass like it, with changed settings.
pub fn diagnose(
    trace: &Trace,
    is_guarded: bool,
    isolated: &Pass,
    play: impl Fn(&dyn Fn(Settings) -> Settings) -> Result<Pass>,
) -> Result<FaultDiagnosis> {
    if failure(isolated).is_none() {
        return Ok(FaultDiagnosis { is_guarded, ..FaultDiagnosis::default() });
    }
    let Progress { oldest_unfinished: oldest, unfinished, .. } = isolated.progress;
    let culprit = if unfinished == 0 { isolated.progress.call } else { oldest };
    let message = failure_message(&isolated.stderr).filter(|_| isolated.killed.is_none());
    let address = message.and_then(address_in).filter(|address| *address < u64::MAX);
    let texts = |of: fn(&Event) -> Option<&String>| {
        isolated.events.iter().filter_map(of).cloned().collect()
    };
    let mut diagnosis = FaultDiagnosis {
        culprit: Some(culprit),
        node: failing_node(trace, culprit, &play)?,
        unfinished,
        message: message.map(|line| line.chars().take(LONGEST_LINE).collect()),
        address,
        near: address.and_then(|address| nearest(isolated, address)),
        overrun: Vec::new(),
        stuck: stuck(isolated),
        code: texts(|it| if let Event::FaultCode(text) = it { Some(text) } else { None }),
        registers: texts(|it| if let Event::FaultRegister(text) = it { Some(text) } else { None }),
        is_guarded,
    };
    // With no address, guard one buffer at a time.
    if address.is_none() && is_guarded && unfinished > 0 && isolated.killed.is_none() {
        let faults = |only| {
            let guard = Some(Guard::Only(only));
            play(&|own| Settings { guard, isolate_faults: true, stop_after: Some(culprit), ..own })
                .map(|pass| failure(&pass).is_some())
        };
        // No buffer is from call 0. If it faults with no guard at all, guards tell nothing.
        if !faults(0)? {
            let given = buffers_given(trace, diagnosis.node.unwrap_or(culprit))?;
            for call in given.into_iter().take(MOST_CANDIDATES) {
                diagnosis.overrun.extend(faults(call)?.then_some(call));
            }
        }
    }
    Ok(diagnosis)
}
