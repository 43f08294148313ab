//! Host stacks. Each location and each stack is stored once, and a call names its stack by number.

use serde::{Deserialize, Serialize};

/// As much as is known of a place in the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    pub function: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// The path of a program or a library. Empty for a Python frame.
    pub module: String,
    /// An address inside the calling instruction, as the module was linked.
    pub offset: u64,
    /// The innermost first, where functions were inlined.
    pub lines: Vec<Line>,
}

#[derive(Default)]
pub struct Stacks {
    pub locations: Vec<Location>,
    pub(crate) stacks: Vec<Vec<u32>>,
}

impl Stacks {
    /// For a [`crate::Call::stack`]: the Python frames and then the native ones, each innermost first.
    pub fn get(&self, stack: u32) -> impl Iterator<Item = &Location> + Clone {
        let numbers = self.stacks.get((stack as usize).wrapping_sub(1)).into_iter().flatten();
        numbers.filter_map(|number| self.locations.get(*number as usize))
    }

    pub(crate) fn resolve(&mut self, resolved: Vec<(u32, Vec<Line>)>) {
        for (number, lines) in resolved {
            if let Some(location) = self.locations.get_mut(number as usize) {
                location.lines = lines;
            }
        }
    }
}

/// Gives out numbers, and tells of each new thing before its number is used.
pub(crate) struct Numbering<T>(std::collections::HashMap<T, u32>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Clone + Eq + std::hash::Hash> Numbering<T> {
    pub fn of(
        &mut self,
        thing: &T,
        tell: impl FnOnce() -> std::io::Result<()>,
    ) -> std::io::Result<u32> {
        if let Some(number) = self.0.get(thing) {
            return Ok(*number);
        }
        tell()?;
        let number = self.0.len() as u32;
        self.0.insert(thing.clone(), number);
        Ok(number)
    }
}
