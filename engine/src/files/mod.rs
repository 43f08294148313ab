//! Finds, opens and safely replaces traces.

mod output;
mod rewrite;
mod set;
mod stream;

pub use output::Output;
pub use output::private_folder;
pub(crate) use output::rename;
pub(crate) use rewrite::{copy_calls, rewrite};
pub use set::{Member, TraceSet, open};
pub(crate) use set::{
    does_gpu_work, expand, find_members, idle_ranks, is_member, run_of, uses_gpu,
};
