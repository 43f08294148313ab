//! Calls and places in words.

mod formatter;
mod markers;
mod named;
mod site;

pub use formatter::{CallFormatter, FormattedCall};
pub use markers::{MarkerRange, Markers};
pub use named::Named;

use crate::model::demangle;

/// A function's name without its C++ parameters.
pub fn function_name(name: &str) -> String {
    demangle(name.as_bytes()).split('(').next().unwrap_or_default().into()
}

pub fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
