//! Each thread's run of calls in the trace.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::LazyLock;

use hrr_format::{Moment, Outcome, ThreadLog, Value};

use crate::host;
use crate::quick::Notebook;
use crate::session::{self, Session, fork};

/// After a fork it may be the parent's, whose mappings are gone. Then it is never dropped.
type Log = (&'static Session, ManuallyDrop<Box<(ThreadLog<'static>, Notebook)>>);

thread_local! {
    /// Has no destructor of its own: see [`host::on_thread_end`].
    static LOG: Cell<Option<Log>> = const { Cell::new(None) };
}

pub fn with_log<T>(session: &'static Session, work: impl FnOnce(&mut ThreadLog) -> T) -> T {
    with_thread(session, |log, _| work(log))
}

/// False if this thread has no log yet.
#[inline]
pub fn try_log(work: impl FnOnce(&mut ThreadLog) -> bool) -> bool {
    LOG.with(|slot| {
        let mut own = slot.take();
        let is_done = own.as_mut().is_some_and(|(owner, log)| {
            session::records(owner) && owner.is_in_window() && work(&mut log.0)
        });
        slot.set(own);
        is_done
    })
}

pub fn with_thread<T>(
    session: &'static Session,
    work: impl FnOnce(&mut ThreadLog, &mut Notebook) -> T,
) -> T {
    extern "C" fn close(_: *mut c_void) {
        let own = LOG.take().filter(|(session, _)| session::is_current(session));
        drop(own.map(|(_, log)| ManuallyDrop::into_inner(log)));
    }
    static CLOSE_AT_END: LazyLock<Box<dyn Fn() + Send + Sync>> =
        LazyLock::new(|| Box::new(host::on_thread_end(close)));
    let own = LOG.take().filter(|(owner, _)| std::ptr::eq(*owner, session));
    let (_, mut log) = own.unwrap_or_else(|| {
        fork::apart(|| LazyLock::force(&CLOSE_AT_END))();
        (session, ManuallyDrop::new(Box::new((session.writer.thread(), Notebook::default()))))
    });
    let (calls, notebook) = &mut **log;
    let result = work(calls, notebook);
    LOG.set(Some((session, log)));
    result
}

/// Adds a record that stands for no call of the program, but must be replayed on this thread.
pub fn note(
    session: &'static Session,
    name: &str,
    args: &[Value],
    outputs: Vec<Value>,
) -> io::Result<()> {
    let function = session.writer.function(name)?;
    with_log(session, |log| {
        log.enter(function, args)?;
        log.leave(&Outcome { outputs, ..Outcome::default() }, Moment::Entry)
    })
}
