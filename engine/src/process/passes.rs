//! Runs passes, each in a child, which the runtime may abort and which may hang.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use hrr_playback::{KillReason, Pass, Progress, Settings};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, pidfd_open, set_parent_process_death_signal,
    setrlimit,
};

use crate::judging::Watchdog;
use crate::output::ending;
use crate::progress::Bar;
use crate::set::{self, Member};
use crate::{COULD_NOT_RUN, args, signals};

/// Before this the journal has its numbers, which must read as 0.
const SETTINGS_AT: u64 = 4096;
pub const NO_TEMPORARY: &str = "cannot make a temporary file; set TMPDIR";

/// The least that a runtime gets to start in, whatever the timeout.
const FOR_START: Duration = Duration::from_secs(60);
/// Without a timeout, what a call gets that never returned in the recording.
const FOR_UNRETURNED: Duration = Duration::from_secs(20);

/// How long passes may stand still if they could be waiting for a peer.
#[derive(Clone, Copy)]
pub struct Patience {
    pub limit: Duration,
    /// It is the timeout, so to run out of it is a hang.
    pub is_timeout: bool,
}

/// It is killed if it is dropped early.
struct Running {
    child: Child,
    journal: File,
    /// Takes a narrowing pass's standard error.
    said: Option<File>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Running {
    /// The journal is the child's standard input. It holds the settings until the child has read them.
    fn start(member: &Member, settings: &Settings) -> anyhow::Result<Self> {
        let journal = tempfile::tempfile().context(NO_TEMPORARY)?;
        journal.write_all_at(&serde_json::to_vec(settings)?, SETTINGS_AT).context(NO_TEMPORARY)?;
        let said =
            settings.isolate_faults.then(tempfile::tempfile).transpose().context(NO_TEMPORARY)?;
        // What kernels print is shown once, and never among the results.
        let printed =
            || if settings.stop_after.is_some() { Stdio::null() } else { io::stderr().into() };
        let child = Command::new("/proc/self/exe")
            .args(["internal-pass", "--"])
            .arg(&member.path)
            .envs(crate::gpu::environment(&member.trace, settings.any_gpu))
            .stdin(journal.try_clone()?)
            .stdout(printed())
            .stderr(
                said.as_ref().map(File::try_clone).transpose()?.map_or_else(printed, Stdio::from),
            )
            .spawn()
            .context("cannot start a process to replay in")?;
        Ok(Self { child, journal, said })
    }

    /// Waits until it ends, or has stood still for too long.
    fn attend(&mut self, timeout: Option<u64>, bar: &Bar) -> io::Result<Option<KillReason>> {
        let handle = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).ok();
        let tick = Watchdog::TICK.try_into().map_err(io::Error::other)?;
        // Counted in ticks, so that time spent suspended is not held against it.
        let (mut call, mut still) = (0, Duration::ZERO);
        while self.child.try_wait()?.is_none() {
            let progress = Progress::of(&self.journal);
            bar.show([progress].into_iter());
            let has_moved = std::mem::replace(&mut call, progress.call) != call;
            still = if has_moved { Duration::ZERO } else { still + Watchdog::TICK };
            match timeout {
                _ if call == 0 && still < FOR_START => {}
                Some(seconds) if still.as_secs() >= seconds => {
                    return Ok(Some(KillReason::Hung(seconds)));
                }
                None if call > 0 && call == progress.unreturned_call && still > FOR_UNRETURNED => {
                    return Ok(Some(KillReason::Blocked(format!(
                        "it never returned in the recording, nor here in {} s; with --timeout, hrr looks for the cause",
                        FOR_UNRETURNED.as_secs()
                    ))));
                }
                _ => {}
            }
            let mut ended: Vec<_> =
                handle.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
            let _ = poll(&mut ended, Some(&tick));
        }
        Ok(None)
    }

    fn collect(&mut self, cut: Option<KillReason>) -> anyhow::Result<Pass> {
        const LAST_WORDS: u64 = 64 << 10;
        if cut.is_some() {
            self.child.kill()?;
        }
        let status = self.child.wait()?;
        if status.code() == Some(COULD_NOT_RUN.into()) {
            bail!("the replay could not go on");
        }
        let mut said = Vec::new();
        if let Some(file) = &self.said {
            let len = file.metadata()?.len();
            said.resize(len.min(LAST_WORDS) as usize, 0);
            file.read_exact_at(&mut said, len.saturating_sub(LAST_WORDS))?;
        }
        let exit = signals::exit_of(status);
        let how = if let Some(KillReason::Hung(_)) = cut {
            "ran out of time".into()
        } else {
            ending(exit)
        };
        Ok(Pass::read(&self.journal, (exit, how), cut, String::from_utf8_lossy(&said).into())?)
    }
}

/// One pass of each member, at the same time.
pub fn run(
    members: &[&Member],
    settings: &[Settings],
    patience: Option<Patience>,
) -> anyhow::Result<Vec<Pass>> {
    let bar = Bar::new();
    let Some(Patience { limit, is_timeout }) = patience else {
        let alone = |(member, settings): (&&Member, &Settings)| {
            let mut running = Running::start(member, settings)?;
            let cut = running.attend(settings.timeout, &bar)?;
            running.collect(cut)
        };
        return members.iter().zip(settings).map(alone).collect();
    };
    let folder = tempfile::Builder::new().prefix("hrr-group-").permissions(private()).tempdir();
    let folder = folder.context(NO_TEMPORARY)?;
    let names = members.iter().map(|member| member.path.display().to_string()).collect();
    let mut watch = Watchdog::new(folder.path(), names, limit, is_timeout).context(NO_TEMPORARY)?;
    let mut all = Vec::new();
    for (index, (member, settings)) in members.iter().zip(settings).enumerate() {
        all.push(Running::start(
            member,
            &Settings { group: Some(watch.seat(index)), ..settings.clone() },
        )?);
    }
    let progress = |running: &mut Running| -> io::Result<_> {
        Ok(running.child.try_wait()?.is_none().then(|| Progress::of(&running.journal).call))
    };
    while watch.goes_on(&all.iter_mut().map(progress).collect::<Result<Vec<_>, _>>()?) {
        bar.show(all.iter().map(|running| Progress::of(&running.journal)));
        std::thread::sleep(Watchdog::TICK);
    }
    all.iter_mut().zip(watch.stranded()).map(|(running, cut)| running.collect(cut)).collect()
}

/// One pass of one trace, for what it leaves in its journal.
pub fn alone(member: &Member, settings: Settings) -> anyhow::Result<Pass> {
    let run = |settings: &[Settings]| {
        run(&[member], settings, None).map_err(|error| format!("{error:#}"))
    };
    crate::judging::play_alone(settings, run).map_err(anyhow::Error::msg)
}

/// A pass in which the software GPU tells what each kernel touches.
pub fn observed(member: &Member, plain: Settings) -> anyhow::Result<Pass> {
    let stop_after = plain.stop_after.or(Some(u64::MAX));
    alone(
        member,
        Settings { observe: true, isolate_faults: true, serial: true, stop_after, ..plain },
    )
}

pub fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

pub fn pass(args: &args::Pass) -> anyhow::Result<u8> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let journal = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut text = vec![0; journal.metadata()?.len().saturating_sub(SETTINGS_AT) as usize];
    journal.read_exact_at(&mut text, SETTINGS_AT)?;
    journal.set_len(0)?;
    let (trace, settings): (_, Settings) =
        (set::open(&args.trace)?, serde_json::from_slice(&text)?);
    if settings.stop_after.is_some() {
        // The first pass's core dump is the one to keep.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    }
    match hrr_playback::play(trace, settings, journal)? {}
}
