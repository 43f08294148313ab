//! What a user asks for, one to a file. To record is [`crate::record::capture`], and to replay one
//! set is [`crate::replay::replay`].

pub mod check;
mod confirm;
pub mod coverage;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod exposure;
pub mod extract;
pub mod info;
pub mod kernels;
pub mod launches;
pub mod npy;
pub mod pack;
pub mod reduce;
pub mod relaunch;
pub mod review;
pub mod self_test;
mod snapshots;
pub mod suite;
mod suppressions;
mod update;
pub mod verify;
