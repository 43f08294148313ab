//! Where values lie in C structs and in the x86-64 System V calling convention.

use std::ops::Range;

use hrr_format::Value;

use crate::{Field, Kind, Style};

/// The runtimes whose structs or enumerators differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// And older.
    Rocm5,
    /// And newer.
    Rocm6,
    Cuda,
}

/// Memory types as a trace stores them.
pub const MEMORY_TYPES: [(u64, &str); 5] =
    [(HOST, "Host"), (DEVICE, "Device"), (ARRAY, "Array"), (4, "Unified"), (5, "Managed")];
pub(crate) const HOST: u64 = 1;
pub(crate) const DEVICE: u64 = 2;
pub(crate) const ARRAY: u64 = 3;
/// A memory type with no meaning is stored as this plus its number.
const UNKNOWN_TYPE: u64 = 1 << 32;

impl Dialect {
    /// Tells a runtime by its exports, which needs no call into it.
    pub fn of(exports: impl Fn(&str) -> bool) -> Self {
        match (exports("hipInit"), exports("hipGetDevicePropertiesR0600")) {
            (false, _) => Self::Cuda,
            (true, false) => Self::Rocm5,
            (true, true) => Self::Rocm6,
        }
    }

    /// Its numbers for [`MEMORY_TYPES`].
    fn memory_types(self) -> &'static [u64] {
        match self {
            Self::Rocm5 => &[0, 1, 2, 3, 4],
            Self::Rocm6 => &[1, 2, 10, 11, 3],
            Self::Cuda => &[1, 2, 3, 4],
        }
    }

    /// The marker that ends the `extra` list of a launch.
    pub fn end_of_extra(self) -> u64 {
        if self == Self::Cuda { 0 } else { 3 }
    }

    /// Size and alignment.
    pub fn measure(self, kind: Kind) -> (usize, usize) {
        match kind {
            Kind::Number(width, _) => (width, width),
            Kind::MemoryType => (4, 4),
            Kind::WidenedSize if self == Self::Rocm5 => (4, 4),
            Kind::Opaque(len) => (len, 8),
            Kind::Struct(fields) => {
                let align = fields.iter().map(|f| self.measure(f.kind).1).max().unwrap_or(1);
                let end = self.in_struct(fields).last().map_or(0, |place| place.end);
                (end.next_multiple_of(align), align)
            }
            _ => (8, 8),
        }
    }

    /// The bytes of each field.
    pub fn in_struct(self, fields: &[Field]) -> impl Iterator<Item = Range<usize>> {
        fields.iter().scan(0usize, move |end, field| {
            let (size, align) = self.measure(field.kind);
            let start = end.next_multiple_of(align);
            *end = start + size;
            Some(start..*end)
        })
    }

    /// The bytes of each parameter in a [`Frame`].
    pub fn in_frame(self, params: &[Field]) -> impl Iterator<Item = Range<usize>> {
        params.iter().scan((0, REGISTERS), move |(register, stack), param| {
            let size = self.measure(param.kind).0;
            let words = size.div_ceil(8);
            let next = if words <= 2 && *register + words <= REGISTERS { register } else { stack };
            *next += words;
            let start = (*next - words) * 8;
            Some(start..start + size)
        })
    }

    /// Reads a value that has no pointer to follow.
    pub fn decode(self, kind: Kind, bytes: &[u8]) -> Value {
        match kind {
            Kind::Struct(fields) => {
                let places = fields.iter().zip(self.in_struct(fields));
                Value::List(places.map(|(field, at)| self.decode(field.kind, &bytes[at])).collect())
            }
            Kind::Opaque(_) => Value::Bytes(bytes.to_vec()),
            Kind::Number(4, Style::Signed) => Value::Number(word(bytes) as i32 as u64),
            Kind::MemoryType => {
                let known = self.memory_types().iter().position(|code| *code == word(bytes));
                Value::Number(known.map_or(UNKNOWN_TYPE + word(bytes), |at| MEMORY_TYPES[at].0))
            }
            _ => Value::Number(word(bytes)),
        }
    }

    /// The dialect's number for a stored memory type.
    pub fn memory_type(self, stored: u64) -> u64 {
        let known = self.memory_types().get((stored as usize).wrapping_sub(1));
        known.copied().unwrap_or(stored % UNKNOWN_TYPE)
    }
}

/// A little-endian number of up to 8 bytes.
pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

pub const REGISTERS: usize = 6;
/// Enough for every call of either platform.
pub const STACK_WORDS: usize = 16;

pub const FLOAT_REGISTERS: usize = 8;

/// The arguments of a call: the six integer registers, the stack, then the float registers.
pub type Frame = [[u8; 8]; REGISTERS + STACK_WORDS + FLOAT_REGISTERS];

/// A frame of arguments that take a word each.
pub fn frame_of(words: &[u64]) -> Frame {
    std::array::from_fn(|index| words.get(index).unwrap_or(&0).to_le_bytes())
}
