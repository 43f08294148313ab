//! Every symbol that the program can reach, and the patching that leads its calls there.
//!
//! These functions only decode their C arguments, and hand them to the recorder.
#![allow(unsafe_code)]

mod allocators;
mod collectives;
mod hooks;
mod loader;
mod nvtx;
mod openmp;
mod pytorch;
mod redirect;
mod roctx;
mod runtimes;
mod scripts;
mod stubs;
mod thread_exit;
mod wait;
mod wrap;
