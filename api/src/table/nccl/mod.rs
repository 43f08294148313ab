//! NCCL and RCCL, the libraries of collectives. They have nearly all their calls in common.
//!
//! A replay issues none of these calls but those that allocate. Capture writes `hostSends` and
//! `hostReceives` around each operation, and a replay copies and compares by those.

mod communicators;
mod descriptor;
mod operations;

pub use communicators::Communicator;
pub use descriptor::{NCCL, RCCL};

use crate::table::Spec;

const COMMON: &[&[Spec]] = &[communicators::CALLS, communicators::QUERIES, operations::CALLS];
const OF_NCCL: &[&[Spec]] = &[
    COMMON[0],
    COMMON[1],
    COMMON[2],
    communicators::of_nccl::CALLS,
    communicators::of_nccl::QUERIES,
    operations::of_nccl::CALLS,
    operations::of_nccl::REFUSED,
];
const OF_RCCL: &[&[Spec]] = &[
    COMMON[0],
    COMMON[1],
    COMMON[2],
    operations::of_rccl::CALLS,
    operations::of_rccl::QUERIES,
    operations::of_rccl::REFUSED,
];
