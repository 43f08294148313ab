//! Host stacks. Each location and each stack is stored once, and a call refers to its stack by
//! number.

use serde::{Deserialize, Serialize};

/// As much as is known of a place in the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl Line {
    /// The file of a frame that stands before the Python frames of a forward operation, in the
    /// stack of a call that computes that operation's gradient.
    pub const BACKWARD: &str = "<backward pass of>";
    /// The file of a last frame that is none of the stack's. It has the function of a vendor's
    /// library that the program called, and within which the call was made.
    pub const LIBRARY: &str = "<library>";
}

/// One frame of a host stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// The path of a program or a library. Empty for a Python frame.
    pub module: String,
    /// An address inside the calling instruction, as the module was linked.
    pub offset: u64,
    /// Several if functions were inlined, with the innermost first.
    pub lines: Vec<Line>,
}

impl Location {
    pub fn library_function(&self) -> Option<&str> {
        self.lines.first().filter(|it| it.file == Line::LIBRARY).map(|it| &it.function[..])
    }
}

/// All the stacks of a trace.
#[derive(Default)]
pub struct Stacks {
    pub locations: Vec<Location>,
    /// For each stack, the numbers of its locations.
    pub(crate) stacks: Vec<Vec<u32>>,
}

impl Stacks {
    /// The frames of a [`Call::stack`](super::Call::stack): the Python frames and then the native
    /// ones, each innermost first.
    pub fn get(&self, stack: u32) -> impl Iterator<Item = &Location> + Clone {
        self.with_library(stack).filter(|it| it.library_function().is_none())
    }

    /// See [`Line::LIBRARY`].
    pub fn library_function(&self, stack: u32) -> Option<&str> {
        self.with_library(stack).last()?.library_function()
    }

    pub(crate) fn with_library(&self, stack: u32) -> impl Iterator<Item = &Location> + Clone {
        let numbers = self.stacks.get((stack as usize).wrapping_sub(1)).into_iter().flatten();
        numbers.filter_map(|number| self.locations.get(*number as usize))
    }

    /// Replaces the source lines of the locations with these numbers.
    pub(crate) fn resolve(&mut self, resolved: Vec<(u32, Vec<Line>)>) {
        for (number, lines) in resolved {
            if let Some(location) = self.locations.get_mut(number as usize) {
                location.lines = lines;
            }
        }
    }
}
