//! Reads an opcode table. `gfx9.txt` describes the syntax.

use std::collections::HashMap;

/// The mnemonics of one architecture, by format and opcode.
pub struct Opcodes(HashMap<(&'static str, u16), &'static str>);

impl Opcodes {
    /// Takes the table's common opcodes, and those in `groups`.
    pub fn parse(table: &'static str, groups: &[&str]) -> Self {
        Self::spelled(table, groups, |entry| entry.split_once('=').map_or(entry, |it| it.1))
    }

    /// `spell` picks one of the names in an entry such as `name=other`.
    pub fn spelled(
        table: &'static str,
        groups: &[&str],
        spell: fn(&'static str) -> &'static str,
    ) -> Self {
        let (mut names, mut format) = (HashMap::new(), "");
        for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (row, is_present) = match line.split_once(" @ ") {
                Some((row, group)) => (row, groups.contains(&group)),
                None => (line, true),
            };
            match row.split_once(' ') {
                None => format = row.trim_matches(['[', ']']),
                Some((first, row)) if is_present => {
                    let first =
                        u16::from_str_radix(first, 16).expect("a line starts in hexadecimal");
                    names.extend((first..).map(|op| (format, op)).zip(row.split(' ').map(spell)));
                }
                Some(_) => {}
            }
        }
        Self(names)
    }

    pub fn name(&self, format: &'static str, op: u16) -> Option<&'static str> {
        self.0.get(&(format, op)).copied()
    }
}
