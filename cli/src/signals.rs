//! Lets signals and deaths pass through hrr as if it were not there.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use hrr_format::Exit;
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

pub fn exit_of(status: ExitStatus) -> Exit {
    status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal)
}

/// Waits for the child, and passes on the signals that other processes send to hrr. Those from the
/// terminal reach the child by themselves. No handler is installed, so none is inherited or lost.
pub fn wait_forwarding(child: &mut Child) -> io::Result<ExitStatus> {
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
                break status;
            }
            let signal =
                libc::sigtimedwait(&awaited, &mut about, &libc::timespec { tv_sec: 1, tv_nsec: 0 });
            let from_another_process = about.si_code <= 0 && about.si_pid() as u32 != child.id();
            if FORWARDED.contains(&signal) && from_another_process {
                libc::kill(child.id() as i32, signal);
            }
        };
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        status
    }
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
