//! After a pass has died, faulted or hung: finds the work at fault, and the address.

use hrr_api::{Function, Invocation, Memory, Ranges};
use hrr_format::Trace;
use hrr_playback::{Event, GUARD_GAP, Guard, Pass, Progress, Settings};

use super::findings::failure;
use super::report::{FaultDiagnosis, Near};
use crate::error::Result;

/// How many allocations are guarded one at a time. Each takes a pass.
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

/// The calls that made the device allocations which a launch's arguments point into. Freed
/// allocations count too.
fn allocations_passed_to(trace: &Trace, launch: u64) -> Vec<u64> {
    let (functions, mut made_by, mut given) = (Function::all_of(trace), Ranges::new(), Vec::new());
    for call in trace.calls().map_while(Result::ok).take(launch as usize) {
        let Some(invocation) = functions[call.function].map(|it| Invocation::of(it, &call)) else {
            continue;
        };
        if let Some(new) = invocation.allocation().filter(|new| new.memory == Memory::Device) {
            made_by.insert(new.address, new.len, call.number);
        } else if call.number == launch {
            given.extend(
                invocation
                    .kernel_words()
                    .iter()
                    .filter_map(|(.., word)| Some(made_by.at(*word)?.value)),
            );
        }
    }
    given.sort_unstable();
    given.dedup();
    given
}

/// `isolated` is a pass that let each piece of work end before the next. `play` runs a further
/// pass, with changed settings.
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
    let mut diagnosis = FaultDiagnosis {
        culprit: Some(culprit),
        unfinished,
        message: message.map(|line| line.chars().take(LONGEST_LINE).collect()),
        address,
        near: address.and_then(|address| nearest(isolated, address)),
        overrun: Vec::new(),
        is_guarded,
    };
    // With no address, guard one allocation at a time.
    if address.is_none() && is_guarded && unfinished > 0 && isolated.killed.is_none() {
        let faults = |only| {
            let guard = Some(Guard::Only(only));
            play(&|own| Settings { guard, isolate_faults: true, stop_after: Some(culprit), ..own })
                .map(|pass| failure(&pass).is_some())
        };
        // No allocation is from call 0. If it faults with no guard at all, guards tell nothing.
        if !faults(0)? {
            for call in allocations_passed_to(trace, culprit).into_iter().take(MOST_CANDIDATES) {
                diagnosis.overrun.extend(faults(call)?.then_some(call));
            }
        }
    }
    Ok(diagnosis)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The form is that of `Runtime::VMFaultHandler` in AMD's ROCR-Runtime.
    #[test]
    fn the_address_is_found_in_what_amds_driver_prints() {
        for (shown, address) in [("0x7f3a1c400000", 0x7f3a_1c40_0000), ("(nil)", 0)] {
            let stderr = format!(
                "a kernel's error\nMemory access fault by GPU node-2 (Agent handle: 0x55d0c0) on address {shown}. Reason: Unknown.\n"
            );
            assert_eq!(failure_message(&stderr).and_then(address_in), Some(address));
        }
    }
}
