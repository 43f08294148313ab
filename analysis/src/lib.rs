//! Questions answered from a trace alone, with no GPU and no runtime.
//!
//! [`CallFormatter`] puts calls into the user's terms: buffers and streams by number, kernels by name.
//! [`Summary`] counts what a trace holds, [`Ending`] says where its run stood at the end, and
//! [`MemoryState`] where a bad address lies. Their text may come from the trace, so whoever prints it
//! must escape it for where it goes.

mod blame;
mod check;
mod cpp;
mod diff;
mod ending;
mod filter;
mod inexact;
mod markers;
mod model;
mod names;
mod narrator;
mod scene;
mod site;
mod slice;
mod summary;
mod timeline;
mod window;
mod writers;

pub use blame::{Lies, Whereabouts};
pub use check::{Bytes, Checked, Finding, Named, Problem, check};
pub use ending::Ending;

pub use cpp::{Refusal, write_cpp};
pub use diff::{Aspect, Diff, Unlike, diff};
pub use filter::{Filter, kernel_names};
pub use inexact::inexact_sources;
pub use names::{Place, demangle};
pub use narrator::{CallFormatter, FormattedCall};
pub use scene::{Buffer, Carrier, MemoryState, Pointer};
pub use slice::Slice;
pub use summary::Summary;
pub use timeline::{Bar, Track, timeline};
pub use window::{Cut, is_uncut, is_unopened};
pub use writers::{Writer, checked_launches, last_writers};
