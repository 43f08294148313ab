//! Escaping, colour, the progress bar and signals.

mod line;
mod output;
mod progress;
mod signals;

pub use line::{Line, Tone, printable};
pub use output::{json_text, print_json, print_lines, say, start_logging};
pub(crate) use progress::Bar;
pub use signals::{die_of, wait_forwarding};
