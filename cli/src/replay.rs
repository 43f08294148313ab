//! `hrr replay` and `hrr roundtrip`.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use hrr_format::{Platform, Trace};
use hrr_playback::{Group, Report, Scrutiny, Settings};

use crate::args::{self, Playing};
use crate::capture::capture;
use crate::gpu::{Gpu, SOFTWARE_ARCHITECTURE};
use crate::output::say;
use crate::set::Set;
use crate::verdicts::Outcome;
use crate::{COULD_NOT_RUN, carried, passes, verdicts};

/// Payloads of up to this many bytes are checked sooner than a runtime is loaded.
const CHECKED_FIRST: u64 = 16 << 20;

pub fn command(args: &args::Replay) -> anyhow::Result<u8> {
    let set = Set::find(&args.traces)?;
    let announced = std::sync::Once::new();
    replay(&set, &args.playing, |trace| {
        let settings = settings(trace, &args.playing, args.gpu)?;
        if settings.software_gpu.is_some() {
            announced.call_once(|| args.gpu.announce_fallback());
        }
        Ok(settings)
    })
}

pub fn roundtrip(args: &args::Roundtrip) -> anyhow::Result<u8> {
    let folder = tempfile::Builder::new().prefix("hrr-roundtrip-").tempdir();
    let folder = folder.context("cannot make a temporary folder; set TMPDIR")?;
    let path = args.capture.output.clone().unwrap_or_else(|| folder.path().join("trace.hrr"));
    // With --json, standard output holds nothing else.
    let stdout = if args.playing.json { io::stderr().into() } else { Stdio::inherit() };
    let settings = |trace: &Trace| {
        let mut settings = settings(trace, &args.playing, args.capture.gpu)?;
        // The one time that a trace's path is opened: this very command has just run the program.
        settings.runtime.get_or_insert_with(|| PathBuf::from(&trace.header.process.runtime_path));
        Ok(settings)
    };
    let (_, result) = capture(&args.capture, &path, stdout, |traces| {
        (!traces.is_empty()).then(|| replay(&Set::find(traces)?, &args.playing, settings))
    })?;
    let Some(result) = result else { return Ok(COULD_NOT_RUN) };
    if args.capture.output.is_none() && !matches!(result, Ok(0)) {
        say!("the trace is kept in {}", folder.keep().join("trace.hrr").display());
    }
    result
}

fn settings(trace: &Trace, playing: &Playing, gpu: Gpu) -> anyhow::Result<Settings> {
    let software = match trace.header.process.platform {
        Platform::Amd => gpu.is_software(),
        Platform::Nvidia if gpu == Gpu::Soft => {
            bail!(
                "the trace is from NVIDIA's platform, and the software GPU is AMD's; use --gpu real"
            )
        }
        Platform::Nvidia => false,
    };
    let recorded =
        trace.header.device.as_ref().and_then(|device| device.architecture.split(':').next());
    if let Some(recorded) =
        recorded.filter(|name| software && !["", SOFTWARE_ARCHITECTURE].contains(name))
    {
        bail!(
            "the trace is from a {recorded}, and the software GPU is a {SOFTWARE_ARCHITECTURE}; replay it on a {recorded}"
        );
    }
    Ok(Settings {
        place: !playing.faithful,
        insist: false,
        fill: playing.fill.map_or((!playing.faithful).then_some(0), |fill| fill.0),
        drain: !playing.faithful && !playing.no_drain,
        timing: playing.timing,
        stop_after: None,
        runtime: playing.runtime.clone(),
        software_gpu: software.then(|| carried::SOFTWARE_GPU.unpack()).transpose()?,
        seat: None,
    })
}

/// A pass finds the damage in all that it uses. The rest is looked for meanwhile, and before any verdict.
fn replay(
    set: &Set,
    playing: &Playing,
    settings: impl Fn(&Trace) -> anyhow::Result<Settings>,
) -> anyhow::Result<u8> {
    let is_small =
        set.members.iter().map(|it| it.trace.stored_bytes()).sum::<u64>() <= CHECKED_FIRST;
    let outcomes = std::thread::scope(|scope| {
        let check = || std::thread::Builder::new().spawn_scoped(scope, || set.check_payloads());
        let Some(Ok(checking)) = (!is_small).then(check) else {
            return set.check_payloads().map(|()| judge_all(set, playing, settings));
        };
        let outcomes = judge_all(set, playing, settings);
        checking.join().expect("checking does not panic").map(|()| outcomes)
    })?;
    if !outcomes.as_ref().is_ok_and(|all| all.iter().all(Result::is_ok)) {
        set.check_calls()?;
    }
    verdicts::print(set, &outcomes?, playing.json)
}

/// One group after another, so that processes which shared nothing need not share a GPU.
fn judge_all(
    set: &Set,
    playing: &Playing,
    settings: impl Fn(&Trace) -> anyhow::Result<Settings>,
) -> anyhow::Result<Vec<Outcome>> {
    let traces: Vec<_> = set.members.iter().map(|member| &member.trace).collect();
    let mut outcomes = vec![Err(String::new()); traces.len()];
    for group in hrr_playback::groups(&traces, set.absent.is_empty())? {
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
    let settings = traces.iter().map(|trace| settings(trace)).collect::<Result<Vec<_>, _>>()?;
    let chosen = playing.peer_timeout.map(Duration::from_secs);
    let patience = group.patience.map(|default| chosen.unwrap_or(default));
    let run = |settings: &[Settings]| {
        passes::run(&members, settings, patience).map_err(|error| format!("{error:#}"))
    };
    let (replays, tolerance) = (playing.repeat.into(), playing.tolerance);
    let scrutiny = Scrutiny { replays, tolerance, exposed_at: group.exposed_at };
    let reports = hrr_playback::judge(&traces, &settings, scrutiny, run);
    Ok(settings.into_iter().zip(reports.map_err(|why| anyhow!(why))?).collect())
}
