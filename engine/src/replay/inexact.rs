//! Tells what the software GPU cannot compute as silicon does from a regression.

use std::collections::BTreeMap;

use hrr_playback::Settings;

use crate::judging::{Cause, Finding, Report, Verdict};
use crate::set::Member;
use crate::{gpu, passes};

/// Looks again at the true differences of a trace from silicon, with one more pass.
pub fn reconsider(member: &Member, settings: &Settings, report: &mut Report) -> anyhow::Result<()> {
    let offsets = report.differences.iter().filter_map(|it| match it.finding {
        Finding::Bytes { first_offset, cause: Cause::Repeatable, .. }
        | Finding::Digest { first_offset, cause: Cause::Repeatable, .. } => {
            Some((it.call, first_offset))
        }
        _ => None,
    });
    let offsets: BTreeMap<_, _> = offsets.collect();
    if offsets.is_empty() || settings.software_gpu.is_none() || !gpu::is_from_silicon(&member.trace)
    {
        return Ok(());
    }
    let stop_after = offsets.keys().last().copied();
    let pass = passes::observed(
        member,
        Settings { stop_after, stress: None, guard: None, timing: false, ..settings.clone() },
    )?;
    let mut sources = hrr_analysis::inexact_sources(&member.trace, pass.observed(), &offsets)?;
    for difference in &mut report.differences {
        if let Finding::Bytes { cause, .. } | Finding::Digest { cause, .. } =
            &mut difference.finding
            && let Some((launch, instructions)) = sources.remove(&difference.call)
        {
            (*cause, difference.instructions) = (Cause::Inexact { launch }, instructions);
        }
    }
    if report.differences.iter().all(|it| !it.instructions.is_empty()) {
        report.verdict = Verdict::Inexact;
    }
    Ok(())
}
