//! Replays a set of traces, and `hrr roundtrip`.

use hrr_analysis::Problem;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use hrr_format::{Platform, Trace};
use hrr_playback::{Guard, Settings, Stress};

use crate::args::{self, Device, Machine, Playing};
use crate::capture::capture;
use crate::gpu::Gpu;
use crate::judging::{CompareOptions, Group, Races, Report};
use crate::output::say;
use crate::passes::Patience;
use crate::set::Set;
use crate::verdicts::Outcome;
use crate::{COULD_NOT_RUN, carried, passes, verdicts};

/// Payloads of up to this many bytes are checked sooner than a runtime is loaded.
const CHECKED_FIRST: u64 = 16 << 20;

pub fn roundtrip(args: &args::Roundtrip) -> anyhow::Result<u8> {
    let folder = tempfile::Builder::new().prefix("hrr-roundtrip-").tempdir();
    let folder = folder.context("cannot make a temporary folder; set TMPDIR")?;
    let path = args.capture.output.clone().unwrap_or_else(|| folder.path().join("trace.hrr"));
    // With --json, standard output holds nothing else.
    let stdout = if args.playing.json { io::stderr().into() } else { Stdio::inherit() };
    let settings = |trace: &Trace| {
        let mut settings = settings(
            trace,
            &args.playing,
            Device { gpu: args.capture.gpu, timeout: args.capture.timeout },
        )?;
        // The one time that a trace's path is opened: this very command has just run the program.
        settings.runtime.get_or_insert_with(|| PathBuf::from(&trace.header.process.runtime_path));
        Ok(settings)
    };
    let (_, result) = capture(&args.capture, &path, stdout, |traces| {
        (!traces.is_empty()).then(|| {
            let set = Set::find(traces)?;
            verdicts::print(&set, &replay(&set, &args.playing, settings)?, &[], args.playing.json)
        })
    })?;
    let Some(result) = result else { return Ok(COULD_NOT_RUN) };
    if args.capture.output.is_none() && !matches!(result, Ok(0)) {
        say!("the trace is kept in {}", folder.keep().join("trace.hrr").display());
    }
    result
}

/// For a repeatable replay.
pub fn plain_settings(
    trace: &Trace,
    machine: &Machine,
    Device { gpu, timeout }: Device,
) -> anyhow::Result<Settings> {
    if trace.header.no_data {
        bail!(
            "the trace was packed with --no-data, so it can be read and checked, and not replayed; ask for the whole one"
        );
    }
    let software = match trace.header.process.platform {
        Platform::Amd => gpu.is_software(),
        Platform::Nvidia if gpu == Gpu::Soft => {
            bail!(
                "the trace is from NVIDIA's platform, and the software GPU is AMD's; use --gpu real"
            )
        }
        Platform::Nvidia => false,
    };
    if software {
        gpu.announce_fallback();
    }
    Ok(Settings {
        place: true,
        fill: Some(0),
        drain: true,
        // A run that was killed for hanging is likely to hang again.
        timeout: timeout.map(u64::from).or(trace.header.end.as_ref().and_then(|end| end.timeout)),
        any_gpu: machine.any_gpu,
        is_damaged: trace.is_damaged(),
        runtime: machine.runtime.clone(),
        software_gpu: software.then(|| carried::SOFTWARE_GPU.unpack()).transpose()?,
        ..Settings::default()
    })
}

pub fn settings(trace: &Trace, playing: &Playing, device: Device) -> anyhow::Result<Settings> {
    let stress = playing.stress.map(|seed| Stress { seed, round: 0 });
    Ok(Settings {
        place: !playing.faithful,
        fill: playing.fill.map_or((!playing.faithful).then_some(0), |fill| fill.0),
        drain: !playing.faithful && !playing.no_drain && stress.is_none(),
        timing: playing.timing,
        guard: playing.guard.then_some(Guard::All),
        serial: stress.is_some(),
        stress,
        replacements: crate::replace::replacements(trace, &playing.replace_kernel)?,
        ..plain_settings(trace, &playing.machine, device)?
    })
}

/// [`replay`] for a set of one.
pub fn replay_one(
    set: &Set,
    playing: &Playing,
    settings: impl Fn(&Trace) -> anyhow::Result<Settings>,
) -> anyhow::Result<(Settings, Report)> {
    replay(set, playing, settings)?.swap_remove(0).map_err(anyhow::Error::msg)
}

/// A large trace is examined while it is replayed. If it is damaged, the replay is of no worth, and
/// another takes the calls before the damage.
pub fn replay(
    set: &Set,
    playing: &Playing,
    settings: impl Fn(&Trace) -> anyhow::Result<Settings>,
) -> anyhow::Result<Vec<Outcome>> {
    let is_small =
        set.members.iter().map(|it| it.trace.stored_bytes()).sum::<u64>() <= CHECKED_FIRST;
    let hopeful = std::thread::scope(|scope| {
        let check = || std::thread::Builder::new().spawn_scoped(scope, || set.examine());
        let Some(Ok(checking)) = (!is_small).then(check) else {
            return set.examine().map(|()| None);
        };
        let outcomes = judge_all(set, playing, &settings);
        checking.join().expect("checking does not panic").map(|()| Some(outcomes))
    })?;
    let outcomes = hopeful.filter(|_| set.require_sound().is_ok());
    let outcomes = outcomes
        .unwrap_or_else(|| set.require_calls().and_then(|()| judge_all(set, playing, &settings)));
    if !outcomes.as_ref().is_ok_and(|all| all.iter().all(Result::is_ok)) {
        set.check_calls()?;
    }
    outcomes
}

/// One group after another, so that processes which shared nothing need not share a GPU.
fn judge_all(
    set: &Set,
    playing: &Playing,
    settings: impl Fn(&Trace) -> anyhow::Result<Settings>,
) -> anyhow::Result<Vec<Outcome>> {
    let traces: Vec<_> = set.members.iter().map(|member| &member.trace).collect();
    let mut outcomes = vec![Err(String::new()); traces.len()];
    for group in crate::judging::groups(&traces, set.absent.is_empty())? {
        let judged = judge(set, &group, playing, &settings);
        for (nth, at) in group.members.iter().enumerate() {
            let own = judged.as_ref().map(|all| all[nth].clone());
            outcomes[*at] = own.map_err(|error| format!("{error:#}"));
        }
    }
    Ok(outcomes)
}

fn judge(
    set: &Set,
    group: &Group,
    playing: &Playing,
    settings: impl Fn(&Trace) -> anyhow::Result<Settings>,
) -> anyhow::Result<Vec<(Settings, Report)>> {
    let members: Vec<_> = group.members.iter().map(|at| &set.members[*at]).collect();
    let traces: Vec<_> = members.iter().map(|member| &member.trace).collect();
    let mut settings = traces.iter().map(|trace| settings(trace)).collect::<Result<Vec<_>, _>>()?;
    let timeout = settings.iter().filter_map(|own| own.timeout).max();
    let patience = group.patience.map(|default| Patience {
        limit: playing.peer_timeout.or(timeout).map_or(default, Duration::from_secs),
        is_timeout: playing.peer_timeout.is_none() && timeout.is_some(),
    });
    let run = |settings: &[Settings]| {
        passes::run(&members, settings, patience).map_err(|error| format!("{error:#}"))
    };
    let (replays, tolerance) = (playing.repeat.into(), playing.tolerance);
    let scrutiny = CompareOptions { replays, tolerance, exposed_at: group.exposed_at };
    let races = |at: usize| {
        let checked =
            hrr_analysis::check(traces[at], Default::default(), false).unwrap_or_default();
        let races = checked.findings.iter().filter(|it| it.kind == Problem::Race);
        Races {
            first: races.filter_map(|it| Some(it.other.as_ref()?.call)).min(),
            checkpoints: checked.raced_checkpoints,
        }
    };
    if patience.is_some() && playing.stress.is_some() {
        bail!(
            "--stress takes one process at a time, and these share memory; replay them without it"
        );
    }
    let mut reports = loop {
        let reports = crate::judging::judge(&traces, &settings, scrutiny, races, run)
            .map_err(|why| anyhow!(why))?;
        match &mut settings[0].stress {
            Some(Stress { round, .. })
                if *round < playing.last_round.unwrap_or(Stress::ROUNDS - 1)
                    && reports[0].differences.is_empty() =>
            {
                *round += 1
            }
            _ => break reports,
        }
    };
    for (trace, report) in traces.iter().zip(&mut reports) {
        crate::xnack::reconsider(trace, report)?;
    }
    if let [report] = &mut reports[..] {
        crate::inexact::reconsider(members[0], &settings[0], report)?;
    }
    Ok(settings.into_iter().zip(reports).collect())
}
