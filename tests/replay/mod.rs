//! Replays, their verdicts and the causes that they name.

mod causes;
pub mod chips;
mod configured_launches;
mod digests;
mod distributed;
mod failures;
mod families;
mod first_nan;
mod machines;
pub mod mechanisms;
mod noise;
mod orders;
mod real_amd;
pub mod round_trips;
mod stability;
mod streaming;
mod suites;
mod tensors;
mod tools;
