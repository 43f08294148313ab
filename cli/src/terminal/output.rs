//! Text on its way to a terminal. Any of it may come from a trace.

use std::io::{self, Write};

use tracing_subscriber::prelude::*;

use super::line::{Line, printable};

/// Writes progress, a warning or an error to standard error.
pub fn say(message: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "hrr: {}", printable(message.as_ref()));
}

pub fn print_lines(lines: impl IntoIterator<Item = impl Into<Line>>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let has_colour = anstream::AutoStream::choice(&out) != anstream::ColorChoice::Never;
    lines.into_iter().try_for_each(|line| writeln!(out, "{}", line.into().for_terminal(has_colour)))
}

/// A value as JSON. This also escapes the control characters that JSON allows and terminals act on.
pub fn json_text(value: &impl serde::Serialize) -> io::Result<String> {
    let text = serde_json::to_string(value)?;
    let escape =
        |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Ok(if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text })
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", json_text(value)?)
}

/// Sends the logs that `RUST_LOG` asks for to standard error.
pub fn start_logging() {
    let Ok(wanted) = std::env::var("RUST_LOG") else { return };
    match wanted.parse::<tracing_subscriber::filter::Targets>() {
        Ok(targets) => tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
            .with(targets)
            .init(),
        Err(_) => say(format!(
            "ignoring RUST_LOG={wanted:?}: give a level such as debug, or hrr_playback=debug"
        )),
    }
}
