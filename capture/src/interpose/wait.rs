//! Tells `hrr capture` how the run's processes end.
//!
//! Only its parent learns how a process ended, so the `wait` functions are wrapped. They may be
//! called in a signal handler, so once [`prepare`] has run, nothing here allocates or locks.

use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;

use hrr_format::Exit;
use hrr_format::run::Event;
use libc::{id_t, idtype_t, pid_t, siginfo_t};

use crate::output::ProcessLog;
use crate::sys::loader::Handle;
use crate::sys::process::preserving_errno;

const NAMES: [&CStr; 5] = [c"wait", c"waitpid", c"wait3", c"wait4", c"waitid"];

/// The addresses of the C library's functions with those names.
static REAL: LazyLock<[usize; NAMES.len()]> =
    LazyLock::new(|| preserving_errno(|| NAMES.map(|name| Handle::next().symbol(name))));

pub fn prepare() {
    LazyLock::force(&REAL);
}

/// Calls the C library's function of this name. It unwinds if the thread is cancelled.
///
/// # Safety
/// The arguments must be valid for that function.
unsafe fn real(name: &CStr, [a, b, c, d]: [usize; 4]) -> c_int {
    type Wait = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> c_int;
    let address = REAL[NAMES.iter().position(|known| *known == name).unwrap_or(0)];
    // SAFETY: the C library has each of these functions, and the caller vouches for the arguments.
    unsafe { std::mem::transmute::<usize, Wait>(address)(a, b, c, d) }
}

/// Runs `wait`, which is given the place for the status, and reports the exit that it saw.
///
/// # Safety
/// `status` must be null or writable, and `wait` must store a status there if it returns a pid.
unsafe fn reap(status: *mut c_int, wait: impl FnOnce(usize) -> pid_t) -> pid_t {
    let mut own = 0;
    let place = if status.is_null() { &raw mut own } else { status };
    let pid = wait(place as usize);
    // SAFETY: Linux has just stored a status there.
    let exit = match (pid > 0).then(|| unsafe { place.read_unaligned() }) {
        Some(status) if libc::WIFEXITED(status) => Exit::Code(libc::WEXITSTATUS(status)),
        Some(status) if libc::WIFSIGNALED(status) => Exit::Signal(libc::WTERMSIG(status)),
        _ => return pid,
    };
    ProcessLog::get().append(&Event::Reaped { pid: pid as u32, exit });
    pid
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn wait(status: *mut c_int) -> pid_t {
    // SAFETY: these are the program's own arguments.
    unsafe { reap(status, |status| real(c"wait", [status, 0, 0, 0])) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t {
    // SAFETY: these are the program's own arguments.
    unsafe { reap(status, |status| real(c"waitpid", [pid as _, status, options as _, 0])) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn wait3(status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t {
    // SAFETY: these are the program's own arguments.
    unsafe { reap(status, |status| real(c"wait3", [status, options as _, usage as _, 0])) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn wait4(
    pid: pid_t,
    status: *mut c_int,
    how: c_int,
    usage: usize,
) -> pid_t {
    // SAFETY: these are the program's own arguments.
    unsafe { reap(status, |status| real(c"wait4", [pid as _, status, how as _, usage])) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitid(
    kind: idtype_t,
    id: id_t,
    about: *mut siginfo_t,
    how: c_int,
) -> c_int {
    // SAFETY: these are the program's own arguments.
    let result = unsafe { real(c"waitid", [kind as _, id as _, about as _, how as _]) };
    if result == 0 && !about.is_null() {
        // SAFETY: Linux has just filled in these fields.
        let (code, pid, status) =
            unsafe { ((*about).si_code, (*about).si_pid(), (*about).si_status()) };
        let exit = match code {
            libc::CLD_EXITED => Exit::Code(status),
            libc::CLD_KILLED | libc::CLD_DUMPED => Exit::Signal(status),
            _ => return result,
        };
        ProcessLog::get().append(&Event::Reaped { pid: pid as u32, exit });
    }
    result
}
