//! Finds and kills processes that are not this one's direct children.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use hrr_format::Exit;
use rustix::process::{Pid, Signal, kill_process};

/// Fields of `/proc/PID/stat`, numbered as in proc(5).
const PARENT: usize = 4;
const ENVIRONMENT_START: usize = 50;
const ENVIRONMENT_END: usize = 51;

pub fn exit_of(status: ExitStatus) -> Exit {
    status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal)
}

/// Kills a process and its descendants, and gives their ids. Each is stopped first, so that none
/// forks, or sees another die.
pub fn kill_tree(root: u32) -> Vec<u32> {
    let send = |pid: u32, signal| Pid::from_raw(pid as i32).map(|pid| kill_process(pid, signal));
    let parent_of = |pid| status_field(pid, PARENT).map(|it| it as u32);
    let (mut all, mut new) = (Vec::new(), vec![root]);
    while !new.is_empty() {
        new.iter().for_each(|pid| _ = send(*pid, Signal::STOP));
        all.append(&mut new);
        new.extend(all_processes().filter(|pid| {
            !all.contains(pid) && parent_of(*pid).is_some_and(|it| all.contains(&it))
        }));
    }
    all.iter().for_each(|pid| _ = send(*pid, Signal::KILL));
    all
}

fn all_processes() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn status_field(pid: u32, field: usize) -> Option<u64> {
    let status = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(status.rsplit(|byte| *byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(field - 3)?.parse().ok()
}

/// The environment that a process was started with. During an `exec` it reads as empty or cut
/// short, so this tries again until it has the length that the kernel states.
fn environment_of(pid: u32) -> Option<Vec<u8>> {
    let stated_length = |pid| {
        let end = status_field(pid, ENVIRONMENT_END).filter(|end| *end != 0)?;
        end.checked_sub(status_field(pid, ENVIRONMENT_START)?)
    };
    let read = || std::fs::read(format!("/proc/{pid}/environ")).ok();
    // gVisor states no length for any process.
    let retries = if stated_length(std::process::id()).is_some() { 200 } else { 0 };
    for _ in 0..retries {
        // Kernel threads and zombies have no executable, and never get an environment.
        std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let bytes = read()?;
        if stated_length(pid) == Some(bytes.len() as u64) {
            return Some(bytes);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    read()
}

/// The newest process that was started with this variable and value in its environment.
pub fn newest_with_variable(name: &str, value: &std::ffi::OsStr) -> Option<u32> {
    let wanted = [name.as_bytes(), b"=", value.as_encoded_bytes()].concat();
    let has_it = |pid: &u32| {
        let environment = environment_of(*pid).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == wanted)
    };
    all_processes().filter(has_it).max()
}
