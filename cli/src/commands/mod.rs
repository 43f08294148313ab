//! One file for each command: its flags in, and its exit code out.

pub mod report;
