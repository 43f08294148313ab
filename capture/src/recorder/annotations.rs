//! Records what the program says about itself between GPU calls: markers, and its allocator's
//! blocks.

use std::io;

use hrr_api::HostRecord;

use super::session::Session;
use super::{caller, lifecycle};
pub use crate::features::markers::PUSHED;
use crate::features::window::Window;
use crate::features::{blocks, markers};
use crate::output::guarded;

/// Runs `work` if an annotation can be recorded now. One record cannot stand inside another, so
/// there is none while the thread is in a call.
fn annotate<T>(work: impl FnOnce(&'static Session) -> io::Result<T>) -> Option<T> {
    let session = lifecycle::current_session().filter(|session| {
        !caller::is_in_call() && !session.window.as_ref().is_some_and(Window::is_over)
    })?;
    guarded(|| work(session))
}

pub fn mark(name: &[u8]) {
    annotate(|session| markers::mark(session.recording.trace, name));
}

/// Begins a range. With the id [`PUSHED`], it goes on the thread's stack.
pub fn enter_range(name: &[u8], id: u64) {
    let window_number = annotate(|Session { ranges, recording, window, .. }| {
        ranges.enter(recording.trace, window.as_ref(), name, id)
    });
    if id == PUSHED {
        markers::push(window_number.flatten());
    }
}

pub fn leave_range(id: u64) {
    let popped = (id == PUSHED).then(markers::pop).flatten();
    annotate(|Session { ranges, recording, window, .. }| {
        ranges.leave(recording.trace, window.as_ref(), id, popped)
    });
}

/// Notes that the calling thread has begun to exit the process, if another may yet make calls.
pub fn process_exits() {
    annotate(|Session { recording, .. }| match recording.trace.has_other_threads() {
        true => recording.trace.add_host_record(HostRecord::Exits),
        false => Ok(()),
    });
}

pub fn block_allocated(address: u64, size: u64) {
    annotate(|session| blocks::allocated(&session.recording, address, size));
}

pub fn block_freed(address: u64) {
    annotate(|session| blocks::freed(&session.recording, address));
}
