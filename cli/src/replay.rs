//! `hrr replay` and `hrr roundtrip`. Each pass runs in a child, which the runtime may abort.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, bail};
use hrr_format::{Platform, Trace};
use hrr_playback::{Pass, Settings, Verdict};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::args::{self, Playing};
use crate::capture::{Captured, capture};
use crate::gpu::{Gpu, SOFTWARE_ARCHITECTURE};
use crate::inspect::{open, open_checked};
use crate::output::{ending, print_json, print_lines, say};
use crate::{COULD_NOT_RUN, carried, report, signals};

pub fn command(args: &args::Replay) -> anyhow::Result<u8> {
    let trace = open_checked(&args.trace)?;
    let settings = settings(&trace, &args.playing, args.gpu)?;
    if settings.software_gpu.is_some() {
        args.gpu.announce_fallback();
    }
    replay(&trace, &args.trace, &settings, args.playing.json)
}

pub fn roundtrip(args: &args::Roundtrip) -> anyhow::Result<u8> {
    let folder = tempfile::Builder::new().prefix("hrr-roundtrip-").tempdir();
    let folder = folder.context("cannot make a temporary folder; set TMPDIR")?;
    let path = args.capture.output.clone().unwrap_or_else(|| folder.path().join("trace.hrr"));
    // With --json, standard output holds nothing else.
    let stdout = if args.playing.json { io::stderr().into() } else { Stdio::inherit() };
    let Captured::Ran { has_trace: true, .. } = capture(&args.capture, &path, stdout)? else {
        return Ok(COULD_NOT_RUN);
    };
    let result = open_checked(&path).and_then(|trace| {
        let mut settings = settings(&trace, &args.playing, args.capture.gpu)?;
        // The one time that a trace's path is opened: this very command has just run the program.
        settings.runtime.get_or_insert_with(|| PathBuf::from(&trace.header.process.runtime_path));
        replay(&trace, &path, &settings, args.playing.json)
    });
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
        stop_after: None,
        runtime: playing.runtime.clone(),
        software_gpu: software.then(|| carried::SOFTWARE_GPU.unpack()).transpose()?,
        seat: None,
    })
}

fn replay(trace: &Trace, path: &Path, settings: &Settings, json: bool) -> anyhow::Result<u8> {
    let run = |settings: &Settings| run_pass(path, settings).map_err(|error| format!("{error:#}"));
    let report = hrr_playback::judge(trace, settings, run).map_err(|why| anyhow!(why))?;
    match json {
        true => print_json(&report::json(trace, &report)?)?,
        false => print_lines(report::lines(trace, path, settings, &report)?)?,
    }
    Ok(match report.verdict {
        Verdict::Verified => 0,
        Verdict::Different => 1,
        Verdict::Incomplete => 3,
    })
}

/// The journal is the child's standard input.
fn run_pass(path: &Path, settings: &Settings) -> anyhow::Result<Pass> {
    let journal = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    // What kernels print is shown once, and never among the results.
    let printed =
        || if settings.stop_after.is_some() { Stdio::null() } else { io::stderr().into() };
    let status = Command::new("/proc/self/exe")
        .args(["internal-pass", "--", &serde_json::to_string(settings)?])
        .arg(path)
        .stdin(journal.try_clone()?)
        .stdout(printed())
        .stderr(printed())
        .status()
        .context("cannot start a process to replay in")?;
    if status.code() == Some(COULD_NOT_RUN.into()) {
        bail!("the replay could not go on");
    }
    Ok(Pass::read(&journal, ending(signals::exit_of(status)))?)
}

pub fn pass(args: &args::Pass) -> anyhow::Result<u8> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let journal = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    match hrr_playback::play(&open(&args.trace)?, &serde_json::from_str(&args.settings)?, journal)? {}
}
