//! Each thread's run of calls in the trace.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::LazyLock;

use hrr_format::ThreadLog;

use crate::host;
use crate::session::{self, Session};

type Log = ManuallyDrop<Box<ThreadLog<'static>>>;

thread_local! {
    /// Has no destructor of its own: see [`host::on_thread_end`].
    static LOG: Cell<Option<Log>> = const { Cell::new(None) };
}

pub fn with_log<T>(session: &'static Session, work: impl FnOnce(&mut ThreadLog) -> T) -> T {
    extern "C" fn close(_: *mut c_void) {
        drop(LOG.take().filter(|_| !session::is_forked()).map(ManuallyDrop::into_inner));
    }
    static CLOSE_AT_END: LazyLock<Box<dyn Fn() + Send + Sync>> =
        LazyLock::new(|| Box::new(host::on_thread_end(close)));
    let mut log = LOG.take().unwrap_or_else(|| {
        CLOSE_AT_END();
        ManuallyDrop::new(Box::new(session.writer.thread()))
    });
    let result = work(&mut log);
    LOG.set(Some(log));
    result
}
