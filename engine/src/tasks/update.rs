//! Makes what a replay reads back the bytes that its trace expects.

use hrr_format::TraceBuilder;
use hrr_playback::Settings;

use super::pack::pack_into;
use crate::error::{Error, Result};
use crate::files::{self, Member, Output, TraceSet, rewrite};
use crate::frontend::Frontend;
use crate::process::run_alone;
use crate::replay::{self, Options, Replayed, Report};

/// Replaces the trace's file, the open trace and the report, but only if the new trace verifies.
pub fn update(
    frontend: &dyn Frontend,
    member: &mut Member,
    replayed: &mut Replayed,
    options: &Options,
) -> Result<()> {
    if !replayed.report.differences.is_empty() {
        let report = replace_file(frontend, member, replayed, options)?;
        (member.trace, replayed.report) = (files::open(&member.path)?, report);
    }
    Ok(())
}

/// Returns the report on the new trace.
fn replace_file(
    frontend: &dyn Frontend,
    member: &Member,
    Replayed { settings, report }: &Replayed,
    options: &Options,
) -> Result<Report> {
    let Member { trace, path, .. } = member;
    if let Some(other) = report.differences.iter().find(|it| !it.is_steady()) {
        return Err(Error::UpdateUnsteady(other.call));
    } else if trace.header.roster.is_some() {
        return Err(Error::UpdateMemberOfSet);
    } else if member.is_received() {
        return Err(Error::UpdateStream);
    } else if trace.is_damaged() {
        return Err(Error::UpdateDamaged);
    }
    let pass = run_alone(
        frontend,
        member,
        Settings { stop_after: Some(u64::MAX), timing: false, guard: None, ..settings.clone() },
    )?;
    let real = path.canonicalize()?;
    Output::new(&real, true).write(|file| {
        let plain = tempfile::NamedTempFile::new_in(hrr_format::set::folder_of(&real))?;
        let copy = |builder: &mut TraceBuilder, call: hrr_format::Call| {
            let is_changed =
                report.differences.binary_search_by_key(&call.number, |it| it.call).is_ok();
            let bytes = pass.bytes(call.number).filter(|_| is_changed);
            builder.copy_with(call, bytes).map(drop)
        };
        rewrite(trace, if trace.is_packed() { plain.path() } else { file.path() }, copy, |_| {
            Ok(())
        })?;
        if trace.is_packed() {
            pack_into(&files::open(plain.path())?, file)?;
        }
        file.as_file().set_permissions(real.metadata()?.permissions())?;
        file.as_file().sync_all()?;
        let new =
            replay::replay_again(frontend, &TraceSet::open_one(file.path())?, options, settings)?
                .report;
        if !new.differences.is_empty() {
            return Err(Error::UpdateDidNotHold);
        }
        Ok(Report { updated: Some(report.differences.len()), ..new })
    })
}
