//! Asks a runtime for its version and devices. A child does it, since a runtime may abort or hang.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hrr_playback::Machine;
use rustix::fs::{MemfdFlags, memfd_create};

use super::tree::exit_of;
use crate::error::{Error, Result};
use crate::frontend::Frontend;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// What `hrr internal-probe` prints as JSON, on the last line of its output.
pub type ProbeAnswer = Result<Machine, String>;

pub fn probe(
    frontend: &dyn Frontend,
    runtime: &Path,
    software_gpu: Option<&Path>,
) -> Result<Machine> {
    let answer = memfd_create("answer", MemfdFlags::CLOEXEC).map_err(std::io::Error::from)?;
    let (mut answer, started) = (File::from(answer), Instant::now());
    let mut command = Command::new(frontend.hrr());
    command.args(["internal-probe", "--"]).arg(runtime).args(software_gpu);
    let mut child = command.stdout(answer.try_clone()?).stderr(Stdio::null()).spawn()?;
    while child.try_wait()?.is_none() && started.elapsed() < TIME_LIMIT {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    let (exit, mut text) = (exit_of(child.wait()?), Vec::new());
    answer.rewind().and_then(|()| answer.read_to_end(&mut text))?;
    let text = String::from_utf8_lossy(&text);
    match serde_json::from_str::<ProbeAnswer>(text.lines().last().unwrap_or_default()) {
        Ok(answer) => answer.map_err(Error::Refused),
        Err(_) if started.elapsed() >= TIME_LIMIT => Err(Error::ProbeHung),
        Err(_) => Err(Error::ProbeDied(exit)),
    }
}
