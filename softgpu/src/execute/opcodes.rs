//! The table of opcodes. It gives each a name, and the name picks the behaviour.

use std::collections::HashMap;

use crate::base::architecture::Family;

/// The names of one architecture, by format and opcode.
pub struct Opcodes {
    pub family: Family,
    names: HashMap<(&'static str, u16), &'static str>,
}

impl Opcodes {
    pub fn of(family: Family) -> Self {
        let (mut names, mut format) = (HashMap::new(), "");
        for line in include_str!("opcodes.txt")
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
        {
            let (row, families) = line.split_once(" @ ").unwrap_or((line, family.name()));
            match row.split_once(' ') {
                None => format = row.trim_matches(['[', ']']),
                Some((first, row)) if families.contains(family.name()) => {
                    let first = u16::from_str_radix(first, 16).expect("the table is sound");
                    names.extend((first..).map(|op| (format, op)).zip(row.split(' ')));
                }
                Some(_) => {}
            }
        }
        Self { family, names }
    }

    pub fn name(&self, format: &'static str, op: u16) -> Option<&'static str> {
        self.names.get(&(format, op)).copied()
    }
}
