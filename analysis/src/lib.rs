//! Questions answered from a trace alone, with no GPU and no runtime.
//!
//! [`Narrator`] puts calls into the user's terms: buffers and streams by number, kernels by name.
//! [`Summary`] counts what a trace holds, [`Ending`] says where its run stood at the end, and
//! [`Scene`] where a bad address lies. Their text may come from the trace, so whoever prints it
//! must escape it for where it goes.

mod blame;
mod ending;
mod names;
mod narrator;
mod summary;

pub use blame::{Buffer, Carrier, Lies, Pointer, Scene, Whereabouts};
pub use ending::Ending;
pub use names::Place;
pub use narrator::{Narrator, Told};
pub use summary::Summary;
