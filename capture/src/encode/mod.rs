//! Turns a call's arguments and outputs into the values that a trace stores.
//!
//! There are two encoders, which write the same bytes. [`ArgumentReader`] handles any call, and
//! builds values. [`Plan`] handles only ordinary calls, and writes the stored form directly.

mod arguments;
mod fast;
mod plan;

pub use arguments::{ArgumentReader, data_value, read_outputs};
pub use fast::ThreadCache;
pub use plan::Plan;
