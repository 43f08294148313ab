//! Runs passes, each in a child, since the runtime may abort or hang.
//!
//! The child's standard input is its journal: a temporary file that holds the settings until the
//! child has read them, and then its progress and findings.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hrr_format::{Exit, Interrupt};
use hrr_playback::{Event as Entry, KillReason, Pass, Progress, Settings};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::gpu::environment;
use super::tool;
use super::tree::exit_of;
use super::watchdog::{StallLimit, TICK, Watchdog};
use crate::error::{Error, Result};
use crate::files::{Member, private_folder};
use crate::frontend::{Event, Frontend};

/// The offset of the settings in a new journal. The progress comes before, and must read as 0.
const SETTINGS_AT: u64 = 4096;
/// The exit status of a pass that could not go on, and has said why.
const GAVE_UP: i32 = 2;
/// How much of the end of a pass's standard error is kept.
const STDERR_KEPT: u64 = 64 << 10;
/// How often a pass is started. Each new process lays out its address space anew, and may have the
/// recorded addresses free.
const PLACEMENT_TRIES: u32 = 3;

/// The time that a runtime gets to start in, however short the timeout is.
const START_LIMIT: Duration = Duration::from_secs(60);
/// Without a timeout, the time that a call gets if it never returned in the recording.
const UNRETURNED_LIMIT: Duration = Duration::from_secs(20);

/// Runs passes of the traces of one [`super::Group`].
pub struct Runner<'a> {
    pub frontend: &'a dyn Frontend,
    pub members: &'a [&'a Member],
    /// `None` for a process that cannot be waiting for another.
    pub stall_limit: Option<StallLimit>,
}

impl Runner<'_> {
    /// Runs one pass of each member, with the settings at its index.
    pub fn run(&self, settings: &[Settings]) -> Result<Vec<Pass>> {
        let mut attempt = 1;
        loop {
            Interrupt::check()?;
            let require_placement = attempt < PLACEMENT_TRIES && settings[0].under.is_none();
            let settings = settings.iter().map(|own| Settings { require_placement, ..own.clone() });
            let passes = match self.stall_limit {
                Some(limit) => self.run_together(settings, limit),
                None => self.run_in_turn(settings),
            };
            self.frontend.notify(Event::PassesEnded);
            let passes = passes.map_err(|error| match error {
                Error::Io(error) => Error::PassLost(error),
                other => other,
            })?;
            let mut entries = passes.iter().flat_map(|pass| &pass.events);
            match entries.find(|it| matches!(it, Entry::Refused(_) | Entry::AddressesTaken)) {
                Some(Entry::Refused(why)) => return Err(Error::Refused(why.clone())),
                Some(_) => attempt += 1,
                None => return Ok(passes),
            }
        }
    }

    fn run_in_turn(&self, settings: impl Iterator<Item = Settings>) -> Result<Vec<Pass>> {
        let run = |(member, settings): (&&Member, Settings)| {
            if let Some(command) = &settings.under {
                return tool::run(self.frontend, member, &settings, command);
            }
            let mut running = Running::start(self.frontend, member, &settings)?;
            let killed = running.wait(self.frontend, settings.timeout)?;
            running.collect(killed)
        };
        self.members.iter().zip(settings).map(run).collect()
    }

    fn run_together(
        &self,
        settings: impl Iterator<Item = Settings>,
        limit: StallLimit,
    ) -> Result<Vec<Pass>> {
        let folder = private_folder("hrr-group-").map_err(Error::NoTemporaryFile)?;
        let names = self.members.iter().map(|member| member.path.display().to_string()).collect();
        let mut watchdog =
            Watchdog::new(folder.path(), names, limit).map_err(Error::NoTemporaryFile)?;
        let mut all = Vec::new();
        for (index, (member, settings)) in self.members.iter().zip(settings).enumerate() {
            let settings = Settings { group: Some(watchdog.member(index)), ..settings };
            all.push(Running::start(self.frontend, member, &settings)?);
        }
        while watchdog
            .tick(&all.iter_mut().map(Running::current_call).collect::<io::Result<Vec<_>>>()?)
        {
            Interrupt::check()?;
            notify_of_progress(self.frontend, all.iter().map(|it| Progress::of(&it.journal)));
            std::thread::sleep(TICK);
        }
        all.iter_mut()
            .zip(watchdog.into_given_up())
            .map(|(it, killed)| it.collect(killed))
            .collect()
    }
}

fn notify_of_progress(frontend: &dyn Frontend, passes: impl IntoIterator<Item = Progress>) {
    let add = |(done, total), own: Progress| (done + own.call, total + own.last_call);
    let (done, total) = passes.into_iter().fold((0, 0), add);
    frontend.notify(Event::Progress { done, total });
}

/// Runs one pass of one trace, for what it leaves in its journal.
pub fn run_alone(frontend: &dyn Frontend, member: &Member, settings: Settings) -> Result<Pass> {
    let runner = Runner { frontend, members: &[member], stall_limit: None };
    let pass = runner.run(&[settings])?.swap_remove(0);
    Started::of(&pass)?;
    Ok(pass)
}

/// Runs a pass in which the software GPU notes what each kernel touches.
pub fn observe_kernels(frontend: &dyn Frontend, member: &Member, plain: Settings) -> Result<Pass> {
    let stop_after = plain.stop_after.or(Some(u64::MAX));
    let settings =
        Settings { observe: true, isolate_faults: true, serial: true, stop_after, ..plain };
    run_alone(frontend, member, settings)
}

/// For the child: reads its settings from its new journal, and empties that.
pub fn take_settings(journal: &File) -> io::Result<Settings> {
    let mut text = vec![0; journal.metadata()?.len().saturating_sub(SETTINGS_AT) as usize];
    journal.read_exact_at(&mut text, SETTINGS_AT)?;
    journal.set_len(0)?;
    Ok(serde_json::from_slice(&text)?)
}

/// The machine that a pass ran on.
pub struct Started<'a> {
    pub runtime_version: &'a str,
    pub device: &'a str,
    pub notes: &'a [String],
}

impl<'a> Started<'a> {
    /// Fails if the pass ended before its runtime had started.
    pub fn of(pass: &'a Pass) -> Result<Self> {
        match (pass.events.first(), &pass.killed) {
            (Some(Entry::Started { runtime_version, device, notes }), _) => {
                Ok(Self { runtime_version, device, notes })
            }
            (_, killed) => Err(Error::RuntimeDidNotStart {
                exit: (!matches!(killed, Some(KillReason::Hung(_)))).then_some(pass.exit),
                said: last_words(&pass.stderr),
            }),
        }
    }
}

/// The last line of a pass's standard error that is not blank.
fn last_words(stderr: &str) -> Option<String> {
    let line = stderr.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(line.trim_start_matches("hrr: ").into())
}

/// A pass's process, which is killed when this is dropped.
struct Running {
    child: Child,
    journal: File,
    /// Takes the standard error of a pass that does not show it. It is in memory, since the pass
    /// may have to say that the temporary folder is full.
    stderr: Option<File>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Running {
    fn start(frontend: &dyn Frontend, member: &Member, settings: &Settings) -> Result<Self> {
        let journal = tempfile::tempfile().map_err(Error::NoTemporaryFile)?;
        let text = serde_json::to_vec(settings).map_err(io::Error::from)?;
        journal.write_all_at(&text, SETTINGS_AT).map_err(Error::NoTemporaryFile)?;
        let stderr = (settings.isolate_faults || settings.stop_after.is_some())
            .then(|| memfd_create("stderr", MemfdFlags::CLOEXEC).map(File::from))
            .transpose()
            .map_err(|error| Error::PassNotStarted(error.into()))?;
        // What kernels print is shown only for the first pass, and never on standard output.
        let printed =
            || if settings.stop_after.is_some() { Stdio::null() } else { io::stderr().into() };
        let child = Command::new(frontend.hrr())
            .args(["internal-pass", "--"])
            .arg(member.file())
            .envs(environment(&member.trace, settings.any_gpu))
            // Those checks end a kernel at its first mistake, and then the rest is not observed.
            .envs(settings.observe.then_some(("HRR_SOFTGPU_CHECKS", "")))
            .stdin(journal.try_clone()?)
            .stdout(printed())
            .stderr(
                stderr.as_ref().map(File::try_clone).transpose()?.map_or_else(printed, Stdio::from),
            )
            .spawn()
            .map_err(Error::PassNotStarted)?;
        Ok(Self { child, journal, stderr })
    }

    /// `None` if the process has ended.
    fn current_call(&mut self) -> io::Result<Option<u64>> {
        Ok(self.child.try_wait()?.is_none().then(|| Progress::of(&self.journal).call))
    }

    /// Waits until the process ends. If it stays in one call for too long, returns why to kill it.
    fn wait(
        &mut self,
        frontend: &dyn Frontend,
        timeout: Option<u64>,
    ) -> Result<Option<KillReason>> {
        let handle = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).ok();
        let tick = TICK.try_into().map_err(io::Error::other)?;
        // Counted in ticks, so that time spent suspended does not count.
        let (mut call, mut still) = (0, Duration::ZERO);
        while self.child.try_wait()?.is_none() {
            Interrupt::check()?;
            let progress = Progress::of(&self.journal);
            notify_of_progress(frontend, [progress]);
            let has_moved = std::mem::replace(&mut call, progress.call) != call;
            still = if has_moved { Duration::ZERO } else { still + TICK };
            match timeout {
                _ if call == 0 && still < START_LIMIT => {}
                Some(seconds) if still.as_secs() >= seconds => {
                    return Ok(Some(KillReason::Hung(seconds)));
                }
                None if call > 0
                    && call == progress.unreturned_call
                    && still > UNRETURNED_LIMIT =>
                {
                    return Ok(Some(KillReason::Blocked(format!(
                        "it never returned in the recording, nor within {} s in the replay; with --timeout, hrr looks for the cause",
                        UNRETURNED_LIMIT.as_secs()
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

    /// Kills the process if there is a reason to, and reads what it left.
    fn collect(&mut self, killed: Option<KillReason>) -> Result<Pass> {
        if killed.is_some() {
            self.child.kill()?;
        }
        let status = self.child.wait()?;
        let mut stderr = Vec::new();
        if let Some(file) = &self.stderr {
            let len = file.metadata()?.len();
            stderr.resize(len.min(STDERR_KEPT) as usize, 0);
            file.read_exact_at(&mut stderr, len.saturating_sub(STDERR_KEPT))?;
        }
        let exit = exit_of(status);
        // Ctrl-C reaches the child too, and may be noticed there first. It is no crash.
        if exit == Exit::Signal(libc::SIGINT) {
            return Err(hrr_format::Error::Interrupted.into());
        }
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        if status.code() == Some(GAVE_UP) {
            return Err(Error::PassGaveUp(last_words(&stderr)));
        }
        Ok(Pass::read(&self.journal, exit, killed, stderr)?)
    }
}
