//! Tells `hrr capture` which programs start, and how the run's processes end.
//!
//! Only its parent learns how a process ended, so the `wait` functions are wrapped. They may be
//! called in a signal handler, so nothing on their way allocates or locks.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use hrr_format::Exit;
use hrr_format::run::{
    ALL_CODE, AMD_OUTPUT_VARIABLE, BACKTRACES, CHECKPOINTS, EXTRAS_VARIABLE, Event,
    FOLDER_VARIABLE, LEDGER, MAX_SIZE_VARIABLE, OUTPUT_VARIABLE, RUN_VARIABLE, Rank, SIGNALS,
    TICKET, WINDOW_VARIABLE, Window,
};
use libc::{id_t, idtype_t, pid_t, siginfo_t};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

use super::fork;
use crate::host;

/// Read when the program starts, as it may clear its environment later.
pub struct Run {
    pub id: String,
    pub output: Option<PathBuf>,
    /// The output is then a folder.
    pub is_preloaded_by_hand: bool,
    pub window: Option<Window>,
    pub max_size: Option<u64>,
    pub has_backtraces: bool,
    pub has_checkpoints: bool,
    pub has_all_code: bool,
    pub rank: Option<Rank>,
    folder: Option<PathBuf>,
    ledger: Option<CString>,
    waits: [usize; WAITS.len()],
}

const WAITS: [&CStr; 5] = [c"wait", c"waitpid", c"wait3", c"wait4", c"waitid"];

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        run();
    }
    start
};

/// Another library's constructor may get here before ours.
pub fn run() -> &'static Run {
    static RUN: OnceLock<Run> = OnceLock::new();
    RUN.get_or_init(|| {
        let errno = host::errno();
        let folder = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
        let ledger = folder.as_ref().map(|folder| folder.join(LEDGER).into_os_string().into_vec());
        let extras = std::env::var(EXTRAS_VARIABLE).unwrap_or_default();
        let output = std::env::var_os(OUTPUT_VARIABLE).map(PathBuf::from);
        let named = std::env::var_os(AMD_OUTPUT_VARIABLE)
            .filter(|name| output.is_none() && !name.as_encoded_bytes().trim_ascii().is_empty());
        let by_hand = named.and_then(|name| std::path::absolute(name).ok());
        let run = Run {
            is_preloaded_by_hand: by_hand.is_some(),
            window: std::env::var(WINDOW_VARIABLE).ok().and_then(|text| Window::parse(&text)),
            has_backtraces: extras.contains(BACKTRACES),
            has_checkpoints: extras.contains(CHECKPOINTS),
            has_all_code: extras.contains(ALL_CODE),
            id: std::env::var(RUN_VARIABLE).unwrap_or_default(),
            output: output.or(by_hand),
            max_size: std::env::var(MAX_SIZE_VARIABLE).ok().and_then(|bytes| bytes.parse().ok()),
            rank: Rank::of_this_process(),
            folder,
            ledger: ledger.and_then(|path| CString::new(path).ok()),
            waits: WAITS.map(|name| host::symbol(libc::RTLD_NEXT, name)),
        };
        fork::watch();
        run.tell(&Event::Started { pid: std::process::id(), born: born() });
        run.rank.inspect(|rank| run.tell(&Event::Ranked(*rank)));
        host::set_errno(errno);
        run
    })
}

/// When this process was created, in clock ticks since boot.
pub fn born() -> u64 {
    let status = std::fs::read("/proc/self/stat").unwrap_or_default();
    let after_name = status.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let field = str::from_utf8(after_name).ok().and_then(|rest| rest.split_whitespace().nth(19));
    field.and_then(|ticks| ticks.parse().ok()).unwrap_or(0)
}

impl Run {
    /// Whether this process is the one that fills the output itself.
    pub fn take_ticket(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| std::fs::remove_file(folder.join(TICKET)).is_ok())
    }

    pub fn signals(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.join(SIGNALS))
    }

    /// Whether `hrr capture` is still there to end this process's trace.
    pub fn is_attended(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.exists())
    }

    /// There is nobody else to tell if this fails.
    pub fn tell(&self, event: &Event) {
        const LONGEST: usize = 1024;
        let Some(path) = &self.ledger else { return };
        let mut line = [b'\n'; LONGEST];
        let mut room = &mut line[..LONGEST - 1];
        let _ = write!(room, "{event}");
        let len = LONGEST - room.len();
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
        let Ok(file) = rustix::fs::open(&**path, flags, Mode::empty()) else { return };
        // Past this limit the kernel would kill the program.
        let fits = |limit| {
            rustix::fs::fstat(&file).is_ok_and(|about| about.st_size as u64 + (64 << 10) < limit)
        };
        if getrlimit(Resource::Fsize).current.is_none_or(fits) {
            let _ = rustix::io::write(&file, &line[..len]);
        }
    }
}

/// Calls the real one of [`WAITS`]. It unwinds if the thread is cancelled.
fn real(name: &CStr, [a, b, c, d]: [usize; 4]) -> c_int {
    type Wait = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> c_int;
    let address = run().waits[WAITS.iter().position(|known| *known == name).unwrap_or(0)];
    // SAFETY: the C library has each, and its wrapper passes the program's own arguments.
    unsafe { std::mem::transmute::<usize, Wait>(address)(a, b, c, d) }
}

/// `wait` is given the place for the status.
fn reap(status: *mut c_int, wait: impl FnOnce(usize) -> pid_t) -> pid_t {
    let mut own = 0;
    let place = if status.is_null() { &raw mut own } else { status };
    let pid = wait(place as usize);
    // SAFETY: the kernel has just stored a status there.
    let exit = match (pid > 0).then(|| unsafe { place.read_unaligned() }) {
        Some(status) if libc::WIFEXITED(status) => Exit::Code(libc::WEXITSTATUS(status)),
        Some(status) if libc::WIFSIGNALED(status) => Exit::Signal(libc::WTERMSIG(status)),
        _ => return pid,
    };
    run().tell(&Event::Reaped { pid: pid as u32, exit });
    pid
}

#[unsafe(no_mangle)]
extern "C-unwind" fn wait(status: *mut c_int) -> pid_t {
    reap(status, |status| real(c"wait", [status, 0, 0, 0]))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t {
    reap(status, |status| real(c"waitpid", [pid as _, status, options as _, 0]))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn wait3(status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t {
    reap(status, |status| real(c"wait3", [status, options as _, usage as _, 0]))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn wait4(pid: pid_t, status: *mut c_int, how: c_int, usage: usize) -> pid_t {
    reap(status, |status| real(c"wait4", [pid as _, status, how as _, usage]))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn waitid(kind: idtype_t, id: id_t, about: *mut siginfo_t, how: c_int) -> c_int {
    let result = real(c"waitid", [kind as _, id as _, about as _, how as _]);
    if result == 0 && !about.is_null() {
        // SAFETY: the kernel has just filled in these fields.
        let (code, pid, status) =
            unsafe { ((*about).si_code, (*about).si_pid(), (*about).si_status()) };
        let exit = match code {
            libc::CLD_EXITED => Exit::Code(status),
            libc::CLD_KILLED | libc::CLD_DUMPED => Exit::Signal(status),
            _ => return result,
        };
        run().tell(&Event::Reaped { pid: pid as u32, exit });
    }
    result
}
