//! Results as text, JSON, JUnit, HTML and Perfetto.
//!
//! Text for a terminal is returned as lines, and escaped when it is printed.

pub mod capture;
pub mod check;
mod collectives;
pub mod coverage;
pub mod diff;
mod difference;
pub mod doctor;
pub mod dump;
mod failure;
mod first_nan;
pub mod info;
pub mod junit;
pub mod kernels;
pub mod launch;
pub mod messages;
pub mod page;
pub mod perfetto;
pub mod replay;
pub mod results;
pub mod review;
pub mod self_test;
mod tolerance;
pub mod verify;
mod words;

pub use words::count;
