//! The handlers that the runtime attaches to signals.
//!
//! At exit, ROCm 7 frees what its handlers use as soon as it has seen their signals, without
//! waiting for the handlers themselves. On a busy host one would then run late, and crash. So a
//! thread that is exiting lets them finish whenever it looks at a signal.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::{SUCCESS, Status};
use crate::device::signal::{JobThread, Signal, condition_holds};

/// Handlers have their own thread, apart from the copy engine, because one may run the program's
/// callback, which can take any time.
static HANDLERS: JobThread = JobThread::new("softgpu-event");

/// The process that has the handlers' thread. A forked child lacks it.
static OWNER: OnceLock<u32> = OnceLock::new();

/// How long an exiting thread waits for handlers. After one such wait, the exit goes on without
/// them.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn begin_exit() {
    // A short program may have no handler yet: the runtime attaches the first as it shuts down.
    IS_EXITING.set(OWNER.get().is_none_or(|owner| *owner == std::process::id()));
    finish_if_exiting();
}

/// Has the main thread call [`begin_exit`] first of all when it exits. `atexit` is not enough if a
/// library's constructor starts the runtime: what is registered before `main` runs only after the
/// runtime's own destructors. A thread-local's destructor runs before all of those.
pub fn watch_for_exit_of_main_thread() {
    type Register = unsafe extern "C" fn(extern "C" fn(), usize, *const JobThread) -> i32;
    // SAFETY: glibc's function takes a destructor, its argument, and an address in the library that
    // has the destructor. `begin_exit` ignores the argument.
    unsafe {
        if libc::syscall(libc::SYS_gettid) == i64::from(libc::getpid()) {
            let register = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_thread_atexit_impl".as_ptr());
            let register = std::mem::transmute::<*mut libc::c_void, Option<Register>>(register);
            register.inspect(|register| _ = register(begin_exit, 0, &HANDLERS));
        }
    }
}

pub fn finish_if_exiting() {
    let mut began = None;
    while IS_EXITING.get() && HANDLERS.has_work() {
        IS_EXITING.set(began.get_or_insert_with(Instant::now).elapsed() < EXIT_TIMEOUT);
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_async_handler(
    signal: &'static Signal,
    condition: u32,
    against: i64,
    handler: extern "C" fn(value: i64, data: usize) -> bool,
    data: usize,
) -> Status {
    OWNER.get_or_init(|| {
        // SAFETY: the function is this library's, and the C library runs it before unloading that.
        unsafe { libc::atexit(begin_exit) };
        std::process::id()
    });
    HANDLERS.submit(
        move || condition_holds(condition, signal.load(), against),
        move || {
            if handler(signal.load(), data) {
                hsa_amd_signal_async_handler(signal, condition, against, handler, data);
            }
        },
    );
    SUCCESS
}
