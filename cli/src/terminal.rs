//! Text on its way to a terminal.

pub use crate::output::printable;

/// How a verdict is coloured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Unsure,
    Bad,
}
