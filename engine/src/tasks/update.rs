//! `--update`: makes what a replay reads back the bytes that its trace expects.

use anyhow::{bail, ensure};
use hrr_format::TraceBuilder;
use hrr_playback::Settings;

use crate::args::Playing;
use crate::destination::write_whole;
use crate::judging::{Cause, Difference, Finding, Report};
use crate::output::say;
use crate::rewrite::rewrite;
use crate::set::{self, Member, Set};
use crate::verdicts::Outcome;
use crate::{pack, passes, replay};

/// Whether every replay gives these bytes, whatever fresh memory holds.
fn is_steady(difference: &Difference) -> bool {
    let (Finding::Bytes { cause, .. } | Finding::Digest { cause, .. }) = difference.finding else {
        return false;
    };
    matches!(cause, Cause::Repeatable | Cause::Inexact { .. })
}

/// The old trace stays unless the new one verifies. Returns the report of that.
fn update(
    member: &Member,
    (settings, report): &(Settings, Report),
    playing: &Playing,
) -> anyhow::Result<Report> {
    let Member { trace, path } = member;
    if let Some(other) = report.differences.iter().find(|it| !is_steady(it)) {
        bail!(
            "call {} does not merely read back other bytes each time; mend that first",
            other.call
        );
    }
    ensure!(trace.header.roster.is_none(), "it is one of a set; capture the set again");
    ensure!(!trace.is_damaged(), "it is damaged; capture it again");
    let pass = passes::alone(
        member,
        Settings { stop_after: Some(u64::MAX), timing: false, guard: None, ..settings.clone() },
    )?;
    let real = path.canonicalize()?;
    write_whole(&real, true, |file| {
        let plain = tempfile::NamedTempFile::new_in(hrr_format::set::folder_of(&real))?;
        let copy = |draft: &mut TraceBuilder, call: hrr_format::Call| {
            let is_changed =
                report.differences.binary_search_by_key(&call.number, |it| it.call).is_ok();
            let bytes = pass.bytes(call.number).filter(|_| is_changed);
            draft.copy_with(call, bytes).map(drop)
        };
        rewrite(trace, if trace.is_packed() { plain.path() } else { file.path() }, copy, |_| {
            Ok(())
        })?;
        if trace.is_packed() {
            pack::fill(&set::open(plain.path())?, file)?;
        }
        file.as_file().set_permissions(real.metadata()?.permissions())?;
        file.as_file().sync_all()?;
        let (_, new) =
            replay::replay_one(&Set::open_one(file.path())?, playing, |_| Ok(settings.clone()))?;
        ensure!(
            new.differences.is_empty(),
            "the next replay differed again; `--repeat` tells what is unstable"
        );
        Ok(Report { updated: Some(report.differences.len()), ..new })
    })
}

pub fn accept(member: &mut Member, outcome: &mut Outcome, playing: &Playing) {
    let Some(old) = outcome.as_mut().ok().filter(|(_, report)| !report.differences.is_empty())
    else {
        return;
    };
    match update(member, old, playing).and_then(|new| Ok((new, set::open(&member.path)?))) {
        Ok(new) => (old.1, member.trace) = new,
        Err(why) => say!("{} is not updated: {why:#}", member.path.display()),
    }
}
