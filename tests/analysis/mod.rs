//! Commands that answer questions about a trace: `check`, `diff`, `extract`, `reduce` and `export`.
//!
//! These tests record real programs. `analysis/tests/traces/` tests the same logic on small traces
//! that it writes itself.

pub mod check;
mod diff;
mod generated;
mod inside_kernels;
mod kernels;
mod pytorch;
mod reproducers;
mod verdicts;
