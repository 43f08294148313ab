//! `libhsa-runtime64`, which OpenMP offload and OpenCL call, and which HIP itself runs on.
//!
//! Its queues count as streams, its signals as events, and its code objects and executables as
//! modules. A query with no parameters in the table is not even intercepted.

mod code;
mod descriptor;
mod memory;
mod queues;
pub mod records;
mod signals;
mod system;

pub use descriptor::HSA;

use crate::table::Spec;

const FAMILIES: &[&[Spec]] = &[
    system::CALLS,
    system::QUERIES,
    system::REFUSED,
    memory::CALLS,
    memory::QUERIES,
    memory::REFUSED,
    signals::CALLS,
    signals::CHANGES,
    signals::EXCHANGES,
    signals::LOADS,
    signals::WAITS,
    signals::QUERIES,
    signals::REFUSED,
    queues::CALLS,
    queues::QUERIES,
    queues::INDICES,
    queues::REFUSED,
    code::CALLS,
    code::QUERIES,
    code::REFUSED,
];
