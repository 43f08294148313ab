//! The CUDA driver, which is where a HIP program for NVIDIA ends up.

mod devices;
mod graphs;
mod kernels;
mod memory;
mod streams;

pub use graphs::KernelNode;

use crate::Spec;

pub const FAMILIES: &[&[Spec]] = &[
    devices::CALLS,
    devices::QUERIES,
    memory::CALLS,
    memory::QUERIES,
    streams::CALLS,
    streams::QUERIES,
    kernels::CALLS,
    kernels::QUERIES,
    graphs::CALLS,
];
