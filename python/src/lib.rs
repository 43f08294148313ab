//! `hrr._native`, the module that gives the Python package in `python/hrr` the engine's tasks.
//!
//! It is internal. The package has the public names, checks arguments, and makes objects of the JSON
//! and the text that come from here. `python/hrr/_native.pyi` declares this module's types.
//!
//! | layer | job |
//! |---|---|
//! | `traces` | the tasks on a whole trace |
//! | `launches` | lists launches, reads their memory, and replays one alone |
//! | `reports` | a result as JSON and as text, as the command prints them |
//! | `worker` | runs a task on a thread of its own, with progress and Ctrl-C |
//!
//! A layer uses only those below it.
//!
//! # Invariants
//! - No GPU runtime is loaded here. Replays run in children, so their crashes are results.
//! - The interpreter's lock is free while a task runs.
//! - Text from a trace is escaped in reports and errors, and as it is in JSON.

mod launches;
mod reports;
mod traces;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::launches::Launches;
    #[pymodule_export]
    use crate::traces::Traces;
    #[pymodule_export]
    use crate::worker::Error;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const SCRIPT_RANGE: &str = hrr_format::run::SCRIPT_RANGE;
}
