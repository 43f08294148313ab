//! The library that `hrr capture` preloads into a program.
//!
//! It points the runtime's own symbols at stubs (`redirect`), so each way to an entry point ends in
//! one stub (`entry`, `hooks`). The stub hands the registers and the stack to `recorder`, which
//! reads them as the API table says, and passes them on to the real function untouched.
//!
//! The program must not be able to tell. So nothing here waits for the GPU, starts the runtime
//! early, or calls it except where that leaves the last error as it was. If recording fails, the
//! program runs on.

#[path = "features/hidden_kernels.rs"]
mod adoption;
#[path = "state/kpack.rs"]
mod archives;
#[path = "encode/arguments.rs"]
mod arguments;
#[path = "interpose/allocators.rs"]
mod blocks;
#[path = "features/callbacks.rs"]
mod callbacks;
#[path = "features/checkpoints.rs"]
mod checkpoints;
#[path = "state/code.rs"]
mod code;
#[path = "features/deferred_readback.rs"]
mod deferral;
#[path = "interpose/stubs.rs"]
mod entry;
#[path = "sys/call.rs"]
mod frame;
#[path = "features/graph_edits.rs"]
mod graphs;
#[path = "interpose/hooks.rs"]
mod hooks;
#[path = "sys/memory.rs"]
mod host;
#[path = "state/images.rs"]
mod images;
#[path = "state/kernels.rs"]
mod kernels;
#[path = "state/tracker.rs"]
mod knowledge;
#[path = "output/thread_log.rs"]
mod log;
#[path = "features/markers.rs"]
mod markers;
#[path = "sys/objects.rs"]
mod objects;
#[path = "features/payloads.rs"]
mod payloads;
#[path = "sys/python.rs"]
mod python;
#[path = "recorder/fast_path.rs"]
mod quick;
#[path = "recorder/slow_path.rs"]
mod recorder;
#[path = "interpose/redirect.rs"]
mod redirect;
#[path = "state/runtime.rs"]
mod runtime;
#[path = "recorder/session.rs"]
mod session;
#[path = "features/window/snapshot.rs"]
mod snapshot;
#[path = "state/software_gpu.rs"]
mod software_gpu;
#[path = "features/backtraces.rs"]
mod stacks;
#[path = "interpose/thread_exit.rs"]
mod thread_exit;
#[path = "features/host_memory/mod.rs"]
mod watch;
#[path = "features/window/mod.rs"]
mod window;
