//! One lane's load, store or atomic, in any of the three address spaces.

use half::{bf16, f16};

use super::{Wave, WorkGroup};
use crate::base::architecture;
use crate::base::fault::Fault;
use crate::decode::{Access, Atomic, Inst, Part};

/// The most stack that one lane may use, as on hardware.
pub const STACK_LIMIT: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub enum Location {
    Global(u64),
    /// A global address, and how many bytes of the access lie within the buffer. The other bytes
    /// read as zero, and writes to them are dropped.
    Clipped(u64, usize),
    Shared(u32),
    /// An offset into the lane's own stack.
    Private(u64),
}

/// The registers of an access.
#[derive(Clone, Copy)]
pub struct Registers {
    pub dst: u16,
    pub data: u16,
    pub expected: u16,
}

impl Registers {
    #[inline]
    pub fn of(inst: &Inst) -> Self {
        Self { dst: inst.dst, data: inst.src[1], expected: inst.src[2] }
    }
}

/// The value that an atomic on `len` bytes leaves in memory.
pub fn apply(op: Atomic, len: usize, old: u64, data: u64, expected: u64) -> u64 {
    let signed = |value: u64| if len == 8 { value as i64 } else { i64::from(value as i32) };
    let float = |op: fn(f64, f64) -> f64| {
        let narrow = |bits: u64| f64::from(f32::from_bits(bits as u32));
        match len {
            8 => op(f64::from_bits(old), f64::from_bits(data)).to_bits(),
            _ => (op(narrow(old), narrow(data)) as f32).to_bits().into(),
        }
    };
    let pairwise = |op: fn(u16, u16) -> u16| {
        [0, 16]
            .into_iter()
            .map(|at| u64::from(op((old >> at) as u16, (data >> at) as u16)) << at)
            .sum()
    };
    match op {
        Atomic::Swap => data,
        Atomic::CompareSwap if old == expected => data,
        Atomic::CompareSwap => old,
        Atomic::Add => old.wrapping_add(data),
        Atomic::Subtract => old.wrapping_sub(data),
        Atomic::SubtractFrom => data.wrapping_sub(old),
        Atomic::SaturatingSubtract => old.saturating_sub(data),
        Atomic::SubtractIfEnough => old.checked_sub(data).unwrap_or(old),
        Atomic::MaskOr => old & !data | expected,
        Atomic::PackedF16Add => pairwise(|a, b| (f16::from_bits(a) + f16::from_bits(b)).to_bits()),
        Atomic::PackedBf16Add => {
            pairwise(|a, b| (bf16::from_bits(a) + bf16::from_bits(b)).to_bits())
        }
        Atomic::SignedMin => signed(old).min(signed(data)) as u64,
        Atomic::Min => old.min(data),
        Atomic::SignedMax => signed(old).max(signed(data)) as u64,
        Atomic::Max => old.max(data),
        Atomic::And => old & data,
        Atomic::Or => old | data,
        Atomic::Xor => old ^ data,
        Atomic::Increment if old >= data => 0,
        Atomic::Increment => old + 1,
        Atomic::Decrement if old == 0 || old > data => data,
        Atomic::Decrement => old - 1,
        Atomic::FloatAdd => float(|a, b| a + b),
        Atomic::FloatMin => float(f64::min),
        Atomic::FloatMax => float(f64::max),
    }
}

/// For a load of less than a word: gives the register's new value from the bytes and its old one.
#[inline(always)]
pub fn loaded(access: Access) -> impl Fn(u32, u32) -> u32 {
    let (signed, part) = match access {
        Access::Load { signed, part, .. } => (signed, part),
        _ => (false, Part::Whole),
    };
    let unused = if signed { 32 - 8 * access.bytes() as u32 } else { 0 };
    let (shift, field) = match part {
        Part::Whole => (0, u32::MAX),
        Part::Low => (0, 0xffff),
        Part::High => (16, 0xffff_0000),
    };
    let kept = if architecture::TARGET.has_ecc { 0 } else { !field };
    #[inline(always)]
    move |bytes, old| ((bytes << unused) as i32 >> unused << shift) as u32 & field | old & kept
}

/// The memory access of one lane of a wave.
struct LaneAccess<'a> {
    wave: &'a mut Wave,
    group: &'a mut WorkGroup,
    lane: usize,
}

impl LaneAccess<'_> {
    /// The word around an offset into the lane's stack.
    fn stack_word(&mut self, offset: u64) -> Result<&mut u32, Fault> {
        if offset >= STACK_LIMIT {
            return Err(Fault::Scratch(offset));
        }
        Ok(&mut self.wave.scratch_mut(offset as usize / 4)[self.lane])
    }

    /// The bytes of shared memory that an access covers. Returns `None` past the end, where hardware
    /// reads zeros and drops writes.
    fn shared(&mut self, offset: u32, len: usize) -> Result<Option<&mut [u8]>, Fault> {
        let size = self.group.shared.len() as u32;
        match self.group.shared.get_mut(offset as usize..offset as usize + len) {
            None if self.group.checks_bounds => Err(Fault::Shared { offset, size }),
            bytes => Ok(bytes),
        }
    }

    #[inline]
    fn read(&mut self, location: Location, into: &mut [u8]) -> Result<(), Fault> {
        match location {
            Location::Global(address) => self.group.port.read(address, into)?,
            Location::Clipped(address, len) => self.group.port.read(address, &mut into[..len])?,
            Location::Shared(offset) => {
                if let Some(bytes) = self.shared(offset, into.len())? {
                    into.copy_from_slice(bytes);
                }
            }
            Location::Private(offset) => {
                for (byte, at) in into.iter_mut().zip(offset..) {
                    *byte = (*self.stack_word(at)? >> (at % 4 * 8)) as u8;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, location: Location, bytes: &[u8]) -> Result<(), Fault> {
        match location {
            Location::Global(address) => self.group.port.write(address, bytes)?,
            Location::Clipped(address, len) => self.group.port.write(address, &bytes[..len])?,
            Location::Shared(offset) => {
                if let Some(to) = self.shared(offset, bytes.len())? {
                    to.copy_from_slice(bytes);
                }
            }
            Location::Private(offset) => {
                for (byte, at) in bytes.iter().zip(offset..) {
                    let (word, shift) = (self.stack_word(at)?, at % 4 * 8);
                    *word = *word & !(0xff << shift) | u32::from(*byte) << shift;
                }
            }
        }
        Ok(())
    }

    /// Replaces a value atomically, and returns the old one.
    fn update(
        &mut self,
        location: Location,
        len: usize,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let mut old = [0; 8];
        match location {
            Location::Global(address) => return self.group.port.update(address, len, change),
            Location::Clipped(..) => {}
            Location::Shared(offset) => {
                if let Some(bytes) = self.shared(offset, len)? {
                    old[..len].copy_from_slice(bytes);
                    bytes.copy_from_slice(&change(u64::from_le_bytes(old)).to_le_bytes()[..len]);
                }
            }
            Location::Private(_) => {
                self.read(location, &mut old[..len])?;
                self.write(location, &change(u64::from_le_bytes(old)).to_le_bytes()[..len])?;
            }
        }
        Ok(u64::from_le_bytes(old))
    }

    /// This lane's value in up to four registers, from `first` on.
    fn gather(&self, first: u16, len: usize) -> u128 {
        let registers = (first..first + len.div_ceil(4) as u16).rev();
        registers.fold(0, |value, code| value << 32 | u128::from(self.wave.vgpr(code)[self.lane]))
    }

    fn scatter(&mut self, first: u16, len: usize, value: u128) {
        for word in 0..len.div_ceil(4) {
            self.wave.vgpr_mut(first + word as u16)[self.lane] = (value >> (word * 32)) as u32;
        }
    }

    #[inline]
    fn perform(
        &mut self,
        access: Access,
        location: Location,
        registers: Registers,
    ) -> Result<(), Fault> {
        let len = access.bytes();
        match access {
            Access::Load { .. } => {
                let mut bytes = [0; 16];
                self.read(location, &mut bytes[..len])?;
                let mut value = u128::from_le_bytes(bytes);
                if len < 4 {
                    value =
                        loaded(access)(value as u32, self.gather(registers.dst, 4) as u32).into();
                }
                self.scatter(registers.dst, len, value);
            }
            Access::Store { part, .. } => {
                let value =
                    self.gather(registers.data, len) >> if part == Part::High { 16 } else { 0 };
                self.write(location, &value.to_le_bytes()[..len])?;
            }
            Access::Atomic { op, returns, .. } => {
                let [data, expected] =
                    [registers.data, registers.expected].map(|r| self.gather(r, len) as u64);
                let old = self.update(location, len, |old| apply(op, len, old, data, expected))?;
                if returns {
                    self.scatter(registers.dst, len, old.into());
                }
            }
        }
        Ok(())
    }
}

/// Performs an access one lane at a time. This handles every access; `coalesced` has the fast
/// paths.
#[inline(never)]
pub fn per_lane(
    wave: &mut Wave,
    group: &mut WorkGroup,
    access: Access,
    registers: Registers,
    location: &dyn Fn(usize) -> Location,
) -> Result<(), Fault> {
    if wave.is_polling()
        && let Some(Location::Global(address)) = wave.active().next().map(location)
    {
        wave.last_poll.address = Some(address);
    }
    for lane in wave.active() {
        LaneAccess { wave, group, lane }
            .perform(access, location(lane), registers)
            .inspect_err(|_| wave.faulting_lane = Some(lane))?;
    }
    Ok(())
}
