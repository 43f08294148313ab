//! The library that `hrr capture` preloads into a program.
//!
//! It points the runtime's own symbols at stubs (`redirect`), so each way to an entry point ends in
//! one stub (`entry`, `hooks`). The stub hands the registers and the stack to `recorder`, which
//! reads them as the API table says, and passes them on to the real function untouched.
//!
//! The program must not be able to tell. So nothing here waits for the GPU, starts the runtime
//! early, or calls it except where that leaves the last error as it was. If recording fails, the
//! program runs on.

mod adoption;
mod archives;
mod arguments;
mod blocks;
mod callbacks;
mod checkpoints;
mod code;
mod deferral;
mod entry;
mod frame;
mod graphs;
mod hooks;
mod host;
mod images;
mod kernels;
mod knowledge;
mod log;
mod markers;
mod objects;
mod payloads;
mod python;
mod quick;
mod recorder;
mod redirect;
mod runtime;
mod session;
mod snapshot;
mod software_gpu;
mod stacks;
mod thread_exit;
mod watch;
mod window;
