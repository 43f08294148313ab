//! Text on its way to a terminal. Any of it may come from a trace.

use anstyle::AnsiColor;
use std::io::{self, Write};

use hrr_format::Exit;

/// Escapes what could move the cursor, change colours or reorder the line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Progress and errors.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write;
        let line = $crate::output::printable(&format!($($words)*));
        let _ = writeln!(std::io::stderr(), "hrr: {line}");
    }};
}
pub(crate) use say;

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let has_colour = anstream::AutoStream::choice(&out) != anstream::ColorChoice::Never;
    lines.into_iter().map(|line| printable(&line)).try_for_each(|line| {
        match verdict_in(&line).filter(|_| has_colour) {
            Some((words, colour)) => {
                let style = colour.on_default().bold();
                writeln!(out, "{}", line.replacen(words, &format!("{style}{words}{style:#}"), 1))
            }
            None => writeln!(out, "{line}"),
        }
    })
}

/// The words in capitals that a line starts with, and their colour.
fn verdict_in(line: &str) -> Option<(&str, AnsiColor)> {
    let line = line.trim_start();
    let (words, _) = line.split_once(':')?;
    let words = [" at ", " after "]
        .iter()
        .fold(words, |words, end| words.split(end).next().unwrap_or(words));
    let colour = match words.split(' ').next()? {
        _ if words.len() < 4 || !words.bytes().all(|it| it.is_ascii_uppercase() || it == b' ') => {
            return None;
        }
        "VERIFIED" | "WITHIN" | "CLEAN" | "PASSED" | "SAME" | "INTACT" | "REDUCED" | "READY" => {
            AnsiColor::Green
        }
        "INCOMPLETE" | "INEXACT" | "POSSIBLE" => AnsiColor::Yellow,
        _ => AnsiColor::Red,
    };
    Some((words, colour))
}

/// A line for a call's place in the source, and one for the ranges that it lies in.
pub fn whereabouts<'a>(
    site: &'a Option<String>,
    range: &'a Option<String>,
) -> impl Iterator<Item = String> + Clone + 'a {
    site.iter()
        .map(|site| format!("at {site}"))
        .chain(range.iter().map(|range| format!("in {range}")))
}

/// JSON escapes control characters itself, apart from those that only terminals act on.
pub fn json_text(value: &impl serde::Serialize) -> io::Result<String> {
    let text = serde_json::to_string(value)?;
    let escape =
        |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Ok(if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text })
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", json_text(value)?)
}

pub fn count(number: u64, noun: &str) -> String {
    match (number, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "copy" | "query") => format!("{number} {}ies", &noun[..noun.len() - 1]),
        (_, "launch") => format!("{number} launches"),
        _ => format!("{number} {noun}s"),
    }
}

/// How a process ended, to follow its name.
pub fn ending(exit: Exit) -> String {
    let signal = match exit {
        Exit::Code(code) => return format!("exited with {code}"),
        Exit::Signal(signal) => signal,
    };
    let name = match signal {
        libc::SIGHUP => "SIGHUP",
        libc::SIGINT => "SIGINT",
        libc::SIGILL => "SIGILL",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGTERM => "SIGTERM",
        _ => return format!("died of signal {signal}"),
    };
    format!("died of {name}")
}
