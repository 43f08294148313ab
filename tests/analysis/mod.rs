//! Commands that answer questions about a trace: `check`, `diff`, `extract`, `reduce` and `export`.

pub mod check;
mod diff;
mod pytorch;
mod reproducers;
