//! Tells a regression from what the software GPU cannot compute as a real GPU does.

use std::collections::BTreeMap;

use hrr_playback::Settings;

use super::report::{Cause, Report};
use crate::error::Result;
use crate::files::Member;
use crate::frontend::Frontend;
use crate::process::{is_from_hardware, observe_kernels};

/// For a trace from a real GPU that was replayed on the software GPU: finds, with one more pass,
/// the repeatable differences that depend on inexact instructions, and gives them that cause.
pub fn mark_inexact(
    frontend: &dyn Frontend,
    member: &Member,
    settings: &Settings,
    report: &mut Report,
) -> Result<()> {
    let steady = report.differences.iter().filter(|it| it.is_steady());
    let offsets = steady.filter_map(|it| Some((it.call, it.finding.readback()?.0)));
    let offsets: BTreeMap<_, _> = offsets.collect();
    if offsets.is_empty() || settings.software_gpu.is_none() || !is_from_hardware(&member.trace) {
        return Ok(());
    }
    let stop_after = offsets.keys().last().copied();
    let pass = observe_kernels(
        frontend,
        member,
        Settings { stop_after, stress: None, guard: None, timing: false, ..settings.clone() },
    )?;
    let mut sources = hrr_analysis::inexact_sources(&member.trace, pass.observed(), &offsets)?;
    for difference in &mut report.differences {
        if let Some(cause) = difference.finding.cause_mut()
            && let Some((launch, instructions)) = sources.remove(&difference.call)
        {
            (*cause, difference.instructions) = (Cause::Inexact { launch }, instructions);
            difference.doubts.clear();
        }
    }
    Ok(())
}
