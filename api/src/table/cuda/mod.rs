//! The CUDA driver, which is where a HIP program for NVIDIA ends up.

mod devices;
mod kernels;
mod memory;
mod streams;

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
];
