//! Runs passes, each in a child, which the runtime may abort.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use hrr_playback::{Pass, Settings, Watch};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::output::ending;
use crate::progress::Bar;
use crate::set::{self, Member};
use crate::{COULD_NOT_RUN, args, signals};

const DEVICES: &str = "HRR_SOFTGPU_DEVICES";
const NO_TEMPORARY: &str = "cannot make a temporary file; set TMPDIR";

/// It is killed if it is dropped early.
struct Running {
    child: Child,
    journal: File,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The journal is the child's standard input.
fn start(member: &Member, settings: &Settings) -> anyhow::Result<Running> {
    let journal = tempfile::tempfile().context(NO_TEMPORARY)?;
    // What kernels print is shown once, and never among the results.
    let printed =
        || if settings.stop_after.is_some() { Stdio::null() } else { io::stderr().into() };
    let devices = member.trace.header.process.settings.get(DEVICES);
    let devices = devices.and_then(|text| text.parse::<u8>().ok());
    let child = Command::new("/proc/self/exe")
        .args(["internal-pass", "--", &serde_json::to_string(settings)?])
        .arg(&member.path)
        .envs(devices.map(|count| (DEVICES, count.to_string())))
        .stdin(journal.try_clone()?)
        .stdout(printed())
        .stderr(printed())
        .spawn()
        .context("cannot start a process to replay in")?;
    Ok(Running { child, journal })
}

fn collect(running: &mut Running, stranded: Option<String>) -> anyhow::Result<Pass> {
    if stranded.is_some() {
        running.child.kill()?;
    }
    let status = running.child.wait()?;
    if status.code() == Some(COULD_NOT_RUN.into()) {
        bail!("the replay could not go on");
    }
    Ok(Pass::read(&running.journal, ending(signals::exit_of(status)), stranded)?)
}

/// One pass of each member, at the same time. `patience` is for those that may wait for a peer.
pub fn run(
    members: &[&Member],
    settings: &[Settings],
    patience: Option<Duration>,
) -> anyhow::Result<Vec<Pass>> {
    let bar = Bar::new();
    let Some(patience) = patience else {
        let alone = |(member, settings): (&&Member, _)| {
            let mut running = start(member, settings)?;
            while bar.is_shown() && running.child.try_wait()?.is_none() {
                bar.show([Pass::progress(&running.journal)].into_iter());
                std::thread::sleep(Watch::TICK);
            }
            collect(&mut running, None)
        };
        return members.iter().zip(settings).map(alone).collect();
    };
    let folder = tempfile::Builder::new().prefix("hrr-group-").permissions(private()).tempdir();
    let folder = folder.context(NO_TEMPORARY)?;
    let names = members.iter().map(|member| member.path.display().to_string()).collect();
    let mut watch = Watch::new(folder.path(), names, patience).context(NO_TEMPORARY)?;
    let mut all = Vec::new();
    for (index, (member, settings)) in members.iter().zip(settings).enumerate() {
        all.push(start(member, &Settings { seat: Some(watch.seat(index)), ..settings.clone() })?);
    }
    let progress = |running: &mut Running| -> io::Result<_> {
        Ok(running.child.try_wait()?.is_none().then(|| Pass::progress(&running.journal)[0]))
    };
    while watch.goes_on(&all.iter_mut().map(progress).collect::<Result<Vec<_>, _>>()?) {
        bar.show(all.iter().map(|running| Pass::progress(&running.journal)));
        std::thread::sleep(Watch::TICK);
    }
    all.iter_mut().zip(watch.stranded()).map(|(running, why)| collect(running, why)).collect()
}

pub fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

pub fn pass(args: &args::Pass) -> anyhow::Result<u8> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let journal = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (trace, settings) = (set::open(&args.trace)?, serde_json::from_str(&args.settings)?);
    match hrr_playback::play(trace, settings, journal)? {}
}
