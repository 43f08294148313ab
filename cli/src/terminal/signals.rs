//! Lets signals and deaths pass through hrr as if it were not there.
#![allow(unsafe_code)]

use std::io;
use std::process::{Child, ExitStatus};
use std::time::Instant;

use rustix::process::{Resource, Rlimit, setrlimit};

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

/// Waits for the child, and passes on the signals that other processes send to hrr. Those from the
/// terminal reach the child by themselves. No handler is installed, so none is inherited or lost.
/// A signal for which `takes` returns true is not passed on. Returns `None` at the deadline.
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

/// Ends hrr by a signal, so that its parent sees the same death as the program's.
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
