//! A line of a report, which may open with a verdict that a terminal shows in colour.

use std::ops::Range;

use anstyle::AnsiColor;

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

/// How a verdict is coloured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Unsure,
    Bad,
}

#[derive(Clone, Debug, Default)]
pub struct Line {
    /// Not escaped.
    text: String,
    /// Where in the text the verdict is.
    verdict: Option<(Range<usize>, Tone)>,
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self { text, verdict: None }
    }
}

impl Line {
    /// `words`, and directly after them `rest`.
    pub fn verdict(tone: Tone, words: &str, rest: impl std::fmt::Display) -> Self {
        Self { text: format!("{words}{rest}"), verdict: Some((0..words.len(), tone)) }
    }

    /// For the report on one member of a set.
    pub fn indented(self) -> Self {
        Self {
            text: format!("  {}", self.text).trim_end().into(),
            verdict: self.verdict.map(|(words, tone)| (words.start + 2..words.end + 2, tone)),
        }
    }

    /// The text, neither escaped nor coloured.
    pub fn into_text(self) -> String {
        self.text
    }

    pub(super) fn for_terminal(&self, has_colour: bool) -> String {
        let Some((words, tone)) = self.verdict.clone().filter(|_| has_colour) else {
            return printable(&self.text);
        };
        let colour = match tone {
            Tone::Good => AnsiColor::Green,
            Tone::Unsure => AnsiColor::Yellow,
            Tone::Bad => AnsiColor::Red,
        };
        let style = colour.on_default().bold();
        let [before, words, after] = [0..words.start, words.clone(), words.end..self.text.len()]
            .map(|part| printable(&self.text[part]));
        format!("{before}{style}{words}{style:#}{after}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_verdict_is_coloured_and_the_rest_is_escaped() {
        let line = Line::verdict(Tone::Bad, "FAULT", " at call 3: \u{1b}[2J\u{202e}").indented();
        assert_eq!(line.for_terminal(false), r"  FAULT at call 3: \u{1b}[2J\u{202e}");
        assert_eq!(
            line.for_terminal(true),
            "  \x1b[1m\x1b[31mFAULT\x1b[0m at call 3: \\u{1b}[2J\\u{202e}"
        );
    }

    #[test]
    fn text_from_a_trace_cannot_pass_for_a_verdict() {
        let line = Line::from(String::from("VERIFIED: a kernel's name"));
        assert_eq!(line.for_terminal(true), "VERIFIED: a kernel's name");
    }
}
