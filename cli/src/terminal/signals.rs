//! Lets signals and deaths pass through hrr as if it were not there.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Instant;

use hrr_format::Exit;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

const FORWARDED: [i32; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGABRT,
    libc::SIGTERM,
    libc::SIGALRM,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

pub fn exit_of(status: ExitStatus) -> Exit {
    status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal)
}

/// Waits for the child, and passes on the signals that other processes send to hrr. Those from the
/// terminal reach the child by themselves. No handler is installed, so none is inherited or lost.
/// `takes` may keep a signal for hrr. `None` at the deadline.
pub fn wait_forwarding(
    child: &mut Child,
    mut takes: impl FnMut(i32) -> bool,
    deadline: Option<Instant>,
) -> io::Result<Option<ExitStatus>> {
    // SAFETY: the sets and the signal's description are plain data that outlives the calls. The
    // child's id is not reused until `try_wait` has reaped it.
    unsafe {
        let (mut awaited, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        let mut about: libc::siginfo_t = std::mem::zeroed();
        libc::sigemptyset(&mut awaited);
        for signal in FORWARDED.into_iter().chain([libc::SIGCHLD]) {
            libc::sigaddset(&mut awaited, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, &mut before);
        let status = loop {
            if let Some(status) = child.try_wait().transpose() {
                break status.map(Some);
            } else if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                break Ok(None);
            }
            let signal = libc::sigtimedwait(
                &awaited,
                &mut about,
                &libc::timespec { tv_sec: 0, tv_nsec: 200_000_000 },
            );
            let from_another_process = about.si_code <= 0 && about.si_pid() as u32 != child.id();
            if FORWARDED.contains(&signal) && !takes(signal) && from_another_process {
                libc::kill(child.id() as i32, signal);
            }
        };
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        status
    }
}

/// Kills a process and its descendants, and gives their ids. Each is stopped first, so that none
/// forks, or sees another die.
pub fn kill_all_from(root: u32) -> Vec<u32> {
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

/// The newest process that was started with this in its environment.
pub fn process_with_variable(name: &str, value: &std::ffi::OsStr) -> Option<u32> {
    let wanted = [name.as_bytes(), b"=", value.as_encoded_bytes()].concat();
    let has_it = |pid: &u32| {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == wanted)
    };
    all_processes().filter(has_it).max()
}

pub fn die_of(signal: i32) -> ! {
    // A core dump of hrr would replace the program's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}
