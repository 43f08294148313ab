//! Finds and kills processes that are not this one's direct children.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use hrr_format::Exit;
use rustix::process::{Pid, Signal, kill_process};

pub fn exit_of(status: ExitStatus) -> Exit {
    status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal)
}

/// Kills a process and its descendants, and gives their ids. Each is stopped first, so that none
/// forks, or sees another die.
pub fn kill_tree(root: u32) -> Vec<u32> {
    let send = |pid: u32, signal| Pid::from_raw(pid as i32).map(|pid| kill_process(pid, signal));
    let parent_of = |pid: u32| {
        let status = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = str::from_utf8(status.rsplit(|byte| *byte == b')').next()?).ok()?;
        after_name.split_whitespace().nth(1)?.parse::<u32>().ok()
    };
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

/// The newest process that was started with this variable and value in its environment.
pub fn newest_with_variable(name: &str, value: &std::ffi::OsStr) -> Option<u32> {
    let wanted = [name.as_bytes(), b"=", value.as_encoded_bytes()].concat();
    let has_it = |pid: &u32| {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == wanted)
    };
    all_processes().filter(has_it).max()
}
