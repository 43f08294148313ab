//! Records GPU programs, replays their traces, and returns what it finds as data.
//!
//! This is hrr as a library. The `hrr` command is one [`Frontend`] to it: a frontend says where
//! `hrr` and its two libraries are, and is told of progress through [`Event`]s.
//!
//! To record, the engine starts the program with the capture library preloaded, and finishes the
//! traces that its processes leave. To replay, it runs *passes*. A pass issues a trace's calls
//! once, in a child process, because a runtime can abort or hang and cannot be unloaded. Where the
//! first pass differs from the recording, further passes with other settings look for the cause.
//! All that they find goes into a [`replay::Report`].
//!
//! | layer | job |
//! |---|---|
//! | `tasks` | one file for each thing that a user asks for: check, reduce, extract, pack and the rest |
//! | `replay` | chooses the passes, explains their differences, and gives the verdict |
//! | `record` | runs a program under capture, and finishes its traces |
//! | `process` | starts, watches and ends child processes |
//! | `files` | finds, opens and safely replaces traces |
//! | `frontend` | what the engine needs from its caller, and what it tells it |
//! | `error` | every reason why a task cannot run |
//! | `grade` | the scale that all verdicts share |
//!
//! A layer uses only those below it.
//!
//! # Invariants
//! - A replay's verdict is never stored. [`replay::Report::verdict`] derives it from the findings.
//! - The engine never prints, exits, or changes how its process handles signals. It loads no GPU
//!   runtime, and does not assume that the running executable is `hrr`.
//! - Results are typed, and the frontend words them. Only errors and the reasons in a report's
//!   JSON have their text here, and no code decides anything by that text.
//! - Text in a result may come from a trace, so whoever shows it must escape it.
//! - A file that the engine writes appears whole or not at all.
//! - A path in a trace is opened only if the caller has just recorded that trace.
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod error;
pub mod files;
mod frontend;
mod grade;
pub mod process;
pub mod record;
pub mod replay;
pub mod tasks;

pub use error::{Error, Result, describe_exit};
pub use frontend::{Event, Frontend, Library};
pub use grade::Grade;
