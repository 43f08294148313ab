//! The `__device__` variables that a program has registered.

use std::collections::BTreeMap;

use crate::call::{Allocation, Invocation};

/// The size of each registered variable, by the host address that stands for it. A variable has no
/// device address until a call asks for one, and that call does not give the size.
#[derive(Clone, Debug, Default)]
pub struct Variables(BTreeMap<u64, u64>);

impl Variables {
    /// Takes in a successful call.
    pub fn follow(&mut self, call: Invocation) {
        self.0.extend(call.declared().map(|(symbol, _, size)| (symbol, size)));
    }

    pub fn size(&self, symbol: u64) -> Option<u64> {
        self.0.get(&symbol).copied()
    }

    /// The memory that a successful call allocated, or the variable whose address it returned.
    pub fn allocation_of(&self, call: Invocation) -> Option<Allocation> {
        call.allocation().or_else(|| call.located(|symbol| self.size(symbol)))
    }

    /// Each variable's symbol and size, in order of their symbols.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|(symbol, size)| (*symbol, *size))
    }
}
