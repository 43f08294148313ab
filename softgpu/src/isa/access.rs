//! One lane's load, store or atomic, in any of the three address spaces.

use super::{Group, LANES, Wave};
use crate::fault::Fault;

/// The most stack that one lane may use, as on hardware.
const STACK_LIMIT: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub enum Place {
    Global(u64),
    Shared(u32),
    /// An offset into the lane's own stack.
    Private(u64),
}

/// Where a value of less than a word goes in its register.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    Low,
    High,
}

#[derive(Clone, Copy)]
pub enum Atomic {
    Swap,
    /// Stores the first operand if memory equals the second.
    CompareSwap,
    Add,
    Subtract,
    SignedMin,
    Min,
    SignedMax,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    FloatAdd,
    FloatMin,
    FloatMax,
}

/// Lengths are in bytes.
#[derive(Clone, Copy)]
pub enum Access {
    Load { len: usize, signed: bool, part: Part },
    Store { len: usize, part: Part },
    Atomic { len: usize, op: Atomic, returns: bool },
}

/// The registers of an access.
#[derive(Clone, Copy)]
pub struct Operands {
    pub dst: u16,
    pub data: u16,
    pub expected: u16,
}

impl Atomic {
    fn apply(self, len: usize, old: u64, data: u64, expected: u64) -> u64 {
        let signed = |value: u64| if len == 8 { value as i64 } else { i64::from(value as i32) };
        let float = |op: fn(f64, f64) -> f64| {
            let narrow = |bits: u64| f64::from(f32::from_bits(bits as u32));
            match len {
                8 => op(f64::from_bits(old), f64::from_bits(data)).to_bits(),
                _ => (op(narrow(old), narrow(data)) as f32).to_bits().into(),
            }
        };
        match self {
            Self::Swap => data,
            Self::CompareSwap if old == expected => data,
            Self::CompareSwap => old,
            Self::Add => old.wrapping_add(data),
            Self::Subtract => old.wrapping_sub(data),
            Self::SignedMin => signed(old).min(signed(data)) as u64,
            Self::Min => old.min(data),
            Self::SignedMax => signed(old).max(signed(data)) as u64,
            Self::Max => old.max(data),
            Self::And => old & data,
            Self::Or => old | data,
            Self::Xor => old ^ data,
            Self::Increment if old >= data => 0,
            Self::Increment => old + 1,
            Self::Decrement if old == 0 || old > data => data,
            Self::Decrement => old - 1,
            Self::FloatAdd => float(|a, b| a + b),
            Self::FloatMin => float(f64::min),
            Self::FloatMax => float(f64::max),
        }
    }
}

/// One lane of a wave, at work on memory.
pub struct Cursor<'a> {
    pub wave: &'a mut Wave,
    pub group: &'a mut Group,
    pub lane: usize,
}

impl Cursor<'_> {
    fn stack_byte(&mut self, offset: u64) -> Result<&mut u8, Fault> {
        if offset >= STACK_LIMIT {
            return Err(Fault::Scratch(offset));
        }
        let at = (offset as usize / 4 * LANES + self.lane) * 4 + offset as usize % 4;
        if at >= self.wave.scratch.len() {
            self.wave.scratch.resize((at + 1).next_power_of_two(), 0);
        }
        Ok(&mut self.wave.scratch[at])
    }

    /// Past the end of shared memory, hardware reads zeros and drops writes.
    fn shared(&mut self, offset: u32, len: usize) -> Option<&mut [u8]> {
        self.group.shared.get_mut(offset as usize..offset as usize + len)
    }

    #[inline]
    fn read(&mut self, place: Place, into: &mut [u8]) -> Result<(), Fault> {
        match place {
            Place::Global(address) => self.group.port.read(address, into)?,
            Place::Shared(offset) => match self.shared(offset, into.len()) {
                Some(bytes) => into.copy_from_slice(bytes),
                None => into.fill(0),
            },
            Place::Private(offset) => {
                for (byte, at) in into.iter_mut().zip(offset..) {
                    *byte = *self.stack_byte(at)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, place: Place, bytes: &[u8]) -> Result<(), Fault> {
        match place {
            Place::Global(address) => self.group.port.write(address, bytes)?,
            Place::Shared(offset) => {
                if let Some(to) = self.shared(offset, bytes.len()) {
                    to.copy_from_slice(bytes);
                }
            }
            Place::Private(offset) => {
                for (byte, at) in bytes.iter().zip(offset..) {
                    *self.stack_byte(at)? = *byte;
                }
            }
        }
        Ok(())
    }

    /// Up to four registers, from `first`.
    fn gather(&self, first: u16, len: usize) -> u128 {
        let registers = (first..first + len.div_ceil(4) as u16).rev();
        registers.fold(0, |value, code| value << 32 | u128::from(self.wave.row(code)[self.lane]))
    }

    fn scatter(&mut self, first: u16, len: usize, value: u128) {
        for word in 0..len.div_ceil(4) {
            self.wave.row_mut(first + word as u16)[self.lane] = (value >> (word * 32)) as u32;
        }
    }

    #[inline]
    pub fn perform(&mut self, access: Access, place: Place, with: Operands) -> Result<(), Fault> {
        match access {
            Access::Load { len, signed, part } => {
                let mut bytes = [0; 16];
                self.read(place, &mut bytes[..len])?;
                let mut value = u128::from_le_bytes(bytes);
                if signed {
                    value = ((value << (128 - len * 8)) as i128 >> (128 - len * 8)) as u128;
                }
                // With error-correcting memory, as gfx90a has, the other half is cleared.
                let value = match part {
                    Part::Whole => value,
                    Part::Low => value & 0xffff,
                    Part::High => value << 16,
                };
                self.scatter(with.dst, len, value);
            }
            Access::Store { len, part } => {
                let value = self.gather(with.data, len) >> if part == Part::High { 16 } else { 0 };
                self.write(place, &value.to_le_bytes()[..len])?;
            }
            Access::Atomic { len, op, returns } => {
                let [data, expected] =
                    [with.data, with.expected].map(|r| self.gather(r, len) as u64);
                let change = |old| op.apply(len, old, data, expected);
                let old = if let Place::Global(address) = place {
                    self.group.port.update(address, len, change)?
                } else {
                    let mut bytes = [0; 8];
                    self.read(place, &mut bytes[..len])?;
                    let old = u64::from_le_bytes(bytes);
                    self.write(place, &change(old).to_le_bytes()[..len])?;
                    old
                };
                if returns {
                    self.scatter(with.dst, len, old.into());
                }
            }
        }
        Ok(())
    }
}
