//! The library that `hrr capture` preloads into a program, to record its GPU calls.
//!
//! When a runtime is loaded, its own exported symbols are pointed at stubs. So every way to an
//! entry point ends in a stub: linking, `dlsym`, or the runtime's own look-up functions. The stub
//! saves the argument registers. The recorder reads them as the API table says, writes the call's
//! entry, makes the real call with the same arguments, and writes its outcome.
//!
//! Ordinary calls (queries, launches, events, and copies and fills on the device) take the *fast
//! path*. All others take the *slow path*, where the *features* record what the arguments do not
//! show: the bytes of a copy, the host's stores to pinned memory, edits to a graph, and so on.
//!
//! | layer | job |
//! |---|---|
//! | `interpose` | every symbol that the program can reach, and the patching that leads there |
//! | `recorder` | the fast and the slow path; owns the features, and calls them in order |
//! | `features` | one module for each thing that is recorded beyond a call's arguments |
//! | `encode` | turns arguments and outputs into stored values |
//! | `state` | what earlier calls made, and capture's own calls to the runtime |
//! | `output` | this process's trace, and how recording stops safely |
//! | `sys` | the process: memory, ELF objects, registers and threads |
//!
//! # Invariants
//!
//! - The program cannot tell. Capture preserves `errno` and the runtime's last error, never starts
//!   the runtime, and waits for the GPU only to open a window. The only argument that it replaces
//!   is a host callback, or a signal's handler.
//! - If recording fails, the program runs on: capture's own work runs in `output::guarded`.
//! - A call's entry is in the file before the call is made, so a run that dies keeps its last call.
//! - The fast path takes no lock, allocates nothing and makes no system call. It waits only while
//!   another thread is in a call on the same stream.
//! - The locks that a forked child inherits are taken inside `output::fork_gate`, so that a fork
//!   does not copy one while it is held.
//! - Nothing here goes by a call's name or by the platform. The `hrr-api` crate says what calls do,
//!   and how runtimes differ.
//!
//! # Adding a feature
//!
//! Write a module in `features`, whose functions take a `Recording`. If it keeps state, give it a
//! field in `recorder::session`. Call it from `recorder::slow_path`, at its place in the order. If
//! it must at times see ordinary calls too, add that condition to `recorder::fast_path`.

mod encode;
mod features;
mod interpose;
mod output;
mod recorder;
mod state;
mod sys;
