//! What all layers share: the architecture, settings, faults, and the report to a replay.

pub mod architecture;
pub mod devices;
pub mod fault;
pub mod mistake;
pub mod observer;
pub mod settings;
pub mod sys;
mod thread_exit;
