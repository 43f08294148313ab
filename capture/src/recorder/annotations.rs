//! Records what the program says about itself between GPU calls: markers, and its allocator's
//! blocks.

use std::io;

use hrr_api::{Element, HostRecord};

use super::session::Session;
use super::{caller, lifecycle};
use crate::features::markers;
pub use crate::features::markers::PUSHED;
use crate::features::window::Window;
use crate::output::{guarded, guarded_lock_free};
pub use crate::state::blocks::Declarer;

/// The session, if an annotation can be recorded now. One record cannot stand inside another, so
/// there is none while the thread is in a call.
#[inline]
fn annotated_session() -> Option<&'static Session> {
    lifecycle::current_session()
        .filter(|session| !caller::is_in_call() && !session.window.is_some_and(Window::is_over))
}

fn annotate<T>(work: impl FnOnce(&'static Session) -> io::Result<T>) -> Option<T> {
    let session = annotated_session()?;
    guarded(|| work(session))
}

pub fn mark(name: &[u8]) {
    annotate(|session| markers::mark(session.recording.trace, name));
}

/// Begins a range. With the id [`PUSHED`], it goes on the thread's stack.
pub fn enter_range(name: &[u8], id: u64) {
    let window_number = annotate(|Session { ranges, recording, window, .. }| {
        ranges.enter(recording.trace, *window, name, id)
    });
    if id == PUSHED {
        markers::push(window_number.flatten());
    }
}

pub fn leave_range(id: u64) {
    let popped = (id == PUSHED).then(markers::pop).flatten();
    annotate(|Session { ranges, recording, window, .. }| {
        ranges.leave(recording.trace, *window, id, popped)
    });
}

/// Notes that the calling thread has begun to exit the process, if another may yet make calls.
pub fn process_exits() {
    annotate(|Session { recording, checkpoints, .. }| {
        checkpoints.iter().try_for_each(|it| it.collect(recording))?;
        match recording.trace.has_other_threads() {
            true => recording.trace.add_host_record(HostRecord::Exits),
            false => Ok(()),
        }
    });
}

#[inline]
pub fn block_allocated(address: u64, size: u64, declarer: Declarer) {
    if let Some(Session { blocks, recording, .. }) = annotated_session() {
        guarded_lock_free(|| blocks.allocated(recording, (address, size), declarer));
    }
}

#[inline]
pub fn block_freed(address: u64) {
    if let Some(Session { blocks, recording, .. }) = annotated_session() {
        guarded_lock_free(|| blocks.freed(recording, address));
    }
}

pub fn type_declared(at: u64, size: u64, element: Element) {
    annotate(|it| {
        it.recording.trace.add_host_record(HostRecord::DeclaresType { at, size, element })
    });
}

/// Notes that the calling thread is in the forward operation with this sequence number.
pub fn autograd_node_made(number: u64) {
    annotate(|Session { backtraces, recording, .. }| {
        backtraces.note_operation(&recording.trace.writer, number)
    });
}

/// Notes where the calling thread starts a backward pass, for the collectives that the pass makes.
pub fn backward_pass_begins() {
    if annotated_session().is_some_and(|it| it.inherited.communicators.any()) {
        annotate(|it| it.backtraces.note_backward_pass(&it.recording.trace.writer));
    }
}
