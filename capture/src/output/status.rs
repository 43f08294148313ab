//! Whether this process is being recorded, and how it gives up.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_format::run::Event;

use super::{ProcessLog, ProcessTrace};
use crate::sys::process::{PerProcess, command_line};

static STATUS: PerProcess<Status> = PerProcess::new(Status::new());

struct Status {
    trace: OnceLock<&'static ProcessTrace>,
    is_stopped: AtomicBool,
    has_reported: AtomicBool,
}

impl Status {
    const fn new() -> Self {
        Self {
            trace: OnceLock::new(),
            is_stopped: AtomicBool::new(false),
            has_reported: AtomicBool::new(false),
        }
    }
}

/// Makes `trace` this process's own.
pub fn start(trace: &'static ProcessTrace) {
    let _ = STATUS.get().trace.set(trace);
}

/// Starts a forked child with no trace. The child has none of the mappings of its parent's.
pub fn reset_in_child() {
    STATUS.replace_in_child(Status::new());
}

/// Whether `trace` is this process's, and not that of the process which it was forked from.
#[inline]
pub(super) fn is_own(trace: &ProcessTrace) -> bool {
    STATUS.get().trace.get().is_some_and(|own| std::ptr::eq(*own, trace))
}

#[inline]
pub fn is_stopped() -> bool {
    STATUS.get().is_stopped.load(Relaxed)
}

/// Gives up recording, and says why in the trace.
pub(super) fn stop(reason: &str) {
    let status = STATUS.get();
    if let (false, Some(trace)) = (status.is_stopped.swap(true, Relaxed), status.trace.get()) {
        trace.writer.stop(reason);
    }
}

/// Tells `hrr capture` that this process does something that is in no trace. Only a process's
/// first report is passed on.
pub fn report_missed(what: &str) {
    if !STATUS.get().has_reported.swap(true, Relaxed) {
        let name = command_line().into_iter().next().unwrap_or_default().escape_debug().to_string();
        let line = format!("process {} ({name:.200}) {what}", std::process::id());
        ProcessLog::get().append(&Event::Missed(line));
    }
}
