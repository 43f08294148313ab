//! Which of a kernel's arguments may hold bytes that the program never set.

use std::cell::OnceCell;

use crate::model::demangle;

/// The words that the names of C++'s own number types are made of.
const NUMBERS: [&str; 12] = [
    "bool", "char", "const", "double", "float", "int", "long", "short", "signed", "unsigned",
    "volatile", "_Float16",
];

#[derive(Default)]
pub struct Signature {
    symbol: Vec<u8>,
    /// Whether each parameter is a number or a pointer. Most kernels are never launched.
    is_scalar: OnceCell<Vec<bool>>,
}

impl Signature {
    pub fn of(symbol: &[u8]) -> Self {
        Self { symbol: symbol.into(), ..Self::default() }
    }

    /// Whether an argument of this size, one of `count`, may be a struct with padding. An empty
    /// struct, such as a lambda that captures nothing, is one byte of padding.
    pub fn may_be_padded(&self, index: usize, count: usize, size: usize) -> bool {
        let all = self.is_scalar.get_or_init(|| scalars(&demangle(&self.symbol)));
        size > 8 || if all.len() == count { !all[index] } else { size == 1 }
    }
}

fn scalars(signature: &str) -> Vec<bool> {
    let Some(text) = signature.strip_suffix(')') else { return Vec::new() };
    let (mut depth, mut end, mut all) = (0, text.len(), Vec::new());
    for (at, byte) in text.bytes().enumerate().rev() {
        depth += i32::from(b")>}]".contains(&byte)) - i32::from(b"(<{[".contains(&byte));
        if depth < 0 || depth == 0 && byte == b',' {
            let name = text[at + 1..end].trim();
            let name = name.trim_end_matches(" restrict").trim_end_matches(" const");
            all.push(name.ends_with('*') || name.split(' ').all(|word| NUMBERS.contains(&word)));
            end = at;
        }
        if depth < 0 {
            break;
        }
    }
    all.reverse();
    all
}
