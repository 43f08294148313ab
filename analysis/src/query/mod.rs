//! The questions that can be asked of a trace, one to a module.

pub mod check;
pub mod collectives;
pub mod cpp;
pub mod diff;
pub mod ending;
pub mod filter;
pub mod flow;
pub mod inexact;
pub mod kernels;
pub mod launches;
pub mod nodes;
pub mod readbacks;
pub mod summary;
pub mod timeline;
pub mod window;
pub mod writers;
