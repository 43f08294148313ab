//! Questions answered from a trace alone, with no GPU and no runtime.
//!
//! [`CallFormatter`] puts calls into the user's terms: buffers and streams by number, kernels by name.
//! [`Summary`] counts what a trace holds, [`Ending`] says where its run stood at the end, and
//! [`MemoryState`] where a bad address lies. Their text may come from the trace, so whoever prints it
//! must escape it for where it goes.

mod describe;
mod model;
mod query;
mod slice;

pub use describe::{CallFormatter, FormattedCall, Named};
pub use model::{
    Buffer, BufferName, Carrier, HandleName, Lies, MemoryState, Place, Pointer, Whereabouts,
    demangle,
};
pub use query::check::{Bytes, Checked, Finding, Problem, Race, check};
pub use query::cpp::{Refusal, write_cpp};
pub use query::diff::{Aspect, Diff, Unlike, diff};
pub use query::ending::Ending;
pub use query::filter::{Filter, kernel_names};
pub use query::inexact::inexact_sources;
pub use query::summary::Summary;
pub use query::timeline::{Bar, Track, timeline};
pub use query::window::{Cut, is_uncut, is_unopened};
pub use query::writers::{Writer, checked_launches, last_writers};
pub use slice::Slice;
