//! What a sequence of calls leaves behind. Each user keeps its own instance of a tracker.

mod allocations;
mod audit;
mod captures;
mod code_use;
mod devices;
mod observed;
mod order;
mod pending_launch;
mod variables;

pub use allocations::{Allocations, Live};
pub use audit::Audit;
pub use captures::Captures;
pub use code_use::{LoadedCode, UnstoredCode, loaded_code, used_code};
pub use devices::{Devices, Ended};
pub use observed::{Dispatch, KernelFinding, KernelMistake, Observed};
pub use order::{Clock, Epoch, Order, QueueId};
pub use pending_launch::PendingLaunch;
pub use variables::Variables;

#[cfg(test)]
mod tests;
