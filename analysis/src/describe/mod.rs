//! Calls and places in words.

mod call_ref;
mod formatter;
mod launch;
mod markers;
mod site;

pub use call_ref::CallRef;
pub use formatter::{CallFormatter, FormattedCall};
pub use launch::{Argument, Launched, short_name};
pub use markers::{MarkerRange, Markers};
pub(crate) use site::site;
pub use site::{is_generated, stack};

use crate::model::{StreamName, demangle};

/// A stream as a sentence refers to it: "stream 2", but "the null stream".
pub fn stream_phrase(stream: &StreamName) -> String {
    match stream {
        StreamName::Null { .. } | StreamName::PerThread { .. } | StreamName::CopyEngines => {
            format!("the {stream}")
        }
        StreamName::Created(_) | StreamName::CallingThread { .. } | StreamName::Unknown => {
            stream.to_string()
        }
    }
}

/// A function's name without its C++ parameters.
pub fn function_name(name: &str) -> String {
    demangle(name.as_bytes()).split('(').next().unwrap_or_default().into()
}

/// Cuts a text to `most` characters, and marks the cut with an ellipsis.
pub fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
