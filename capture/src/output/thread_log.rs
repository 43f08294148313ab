//! Each thread's own sequence of records in the trace.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use hrr_api::HostRecord;
use hrr_format::{Moment, Outcome, ThreadLog, Value};

use super::{ProcessTrace, fork_gate, status};
use crate::sys::process::ThreadEndHandler;

/// A thread's log, and the trace that it writes to. After a fork that may be the parent's trace,
/// whose mappings are gone, and then the log is never dropped.
type OwnedLog = (&'static ProcessTrace, ManuallyDrop<Box<ThreadLog<'static>>>);

thread_local! {
    /// This has no destructor of its own: see [`ThreadEndHandler`].
    static LOG: Cell<Option<OwnedLog>> = const { Cell::new(None) };
}

/// Runs `work` on the calling thread's log and returns its result. Returns false, without running
/// it, if the thread has no log yet or calls are not being recorded.
#[inline]
pub fn try_with_log(work: impl FnOnce(&mut ThreadLog) -> bool) -> bool {
    LOG.with(|slot| {
        let mut own = slot.take();
        let is_done = own.as_mut().is_some_and(|(trace, log)| {
            status::is_own(trace) && !status::is_stopped() && trace.is_in_window() && work(log)
        });
        slot.set(own);
        is_done
    })
}

extern "C" fn close_log(_: *mut c_void) {
    let own = LOG.take().filter(|(trace, _)| status::is_own(trace));
    if let Some((trace, log)) = own {
        trace.live_threads.fetch_sub(1, Relaxed);
        drop(ManuallyDrop::into_inner(log));
    }
}

impl ProcessTrace {
    /// Runs `work` on the calling thread's log, which is begun if need be.
    pub fn with_log<T>(&'static self, work: impl FnOnce(&mut ThreadLog) -> T) -> T {
        static CLOSE: LazyLock<ThreadEndHandler> =
            LazyLock::new(|| ThreadEndHandler::new(close_log));
        let own = LOG.take().filter(|(trace, _)| std::ptr::eq(*trace, self));
        let (_, mut log) = own.unwrap_or_else(|| {
            fork_gate::without_fork(|| LazyLock::force(&CLOSE)).enable_for_this_thread();
            self.live_threads.fetch_add(1, Relaxed);
            (self, ManuallyDrop::new(Box::new(self.writer.thread())))
        });
        let result = work(&mut log);
        LOG.set(Some((self, log)));
        result
    }

    /// Whether a thread other than the calling one has written to the trace, and has not ended.
    pub fn has_other_threads(&'static self) -> bool {
        let own = LOG.take();
        let has_own = own.as_ref().is_some_and(|(trace, _)| std::ptr::eq(*trace, self));
        LOG.set(own);
        self.live_threads.load(Relaxed) > has_own.into()
    }

    /// Adds something that the host did to the calling thread's log.
    pub fn add_host_record(&'static self, record: HostRecord) -> io::Result<()> {
        self.add_record(record.name(), &record.args(), &Outcome::default())
    }

    /// Adds a whole record to the calling thread's log that stands for no call of the program.
    pub fn add_record(
        &'static self,
        name: &str,
        args: &[Value],
        outcome: &Outcome,
    ) -> io::Result<()> {
        let function = self.writer.function(name)?;
        self.with_log(|log| {
            log.enter(function, args)?;
            log.leave(outcome, Moment::Entry)
        })
    }
}
