//! The command processor: queues and signals, loaded code, and the scheduling of a dispatch.
//!
//! A `queue` hands each kernel packet to `dispatch`, which reads the kernel descriptor and builds a
//! `grid` of work-groups. `parallel` runs as many of them as it can on all cores, and `schedule`
//! runs the rest in order. If a kernel faults, `report` and `listing` say where. `findings` tells a replay what
//! the sanitizer saw.

pub mod descriptor;
mod disassembler;
mod dispatch;
pub mod findings;
mod grid;
mod hang;
mod listing;
pub mod loader;
mod parallel;
pub mod queue;
mod report;
mod schedule;
pub mod signal;
mod source;
