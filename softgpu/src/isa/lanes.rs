//! Reads and writes vector operands for all lanes at once, with their modifiers.

use std::array::from_fn;

use super::decode::{Dpp, Extension, Sdwa};
use super::wave::{LITERAL, Row, VECTOR};
use super::{Inst, LANES, Wave};

/// A type that a lane holds in one or two registers.
pub trait Lane: Copy {
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [Self; LANES];
    fn write(values: [Self; LANES], wave: &mut Wave, inst: &Inst);
}

/// Applies the absolute-value and negation modifiers, which only touch the sign bit.
fn signed(inst: &Inst, source: usize, mut row: Row) -> Row {
    if (inst.abs | inst.neg) >> source & 1 == 1 {
        let bit = |set: u8| u32::from(set >> source & 1) << 31;
        row = row.map(|value| value & !bit(inst.abs) ^ bit(inst.neg));
    }
    row
}

/// An operand as it stands, before any modifier.
pub fn plain(wave: &Wave, inst: &Inst, source: usize) -> Row {
    match inst.src[source] {
        code @ VECTOR.. => *wave.row(code),
        code => [wave.scalar(code, inst.literal()); LANES],
    }
}

/// The low and high words of a 64-bit operand. A literal is the high word of a float.
pub fn plain_pair(wave: &Wave, inst: &Inst, source: usize, float: bool) -> (Row, Row) {
    match inst.src[source] {
        code @ VECTOR.. => (*wave.row(code), *wave.row(code + 1)),
        LITERAL if float => ([0; LANES], [inst.literal(); LANES]),
        code => {
            let value = wave.pair(code, inst.literal());
            ([value as u32; LANES], [(value >> 32) as u32; LANES])
        }
    }
}

impl Sdwa {
    /// The first bit and the width of a part.
    fn span(part: u8) -> (u32, u32) {
        match u32::from(part) {
            byte @ 0..4 => (byte * 8, 8),
            half @ 4..6 => ((half - 4) * 16, 16),
            _ => (0, 32),
        }
    }

    fn select(&self, source: usize, value: u32) -> u32 {
        let (first, width) = Self::span(self.src_part[source]);
        let top = value << (32 - first - width);
        if self.sign_extend[source] {
            (top as i32 >> (32 - width)) as u32
        } else {
            top >> (32 - width)
        }
    }

    fn place(&self, value: u32, old: u32) -> u32 {
        let (first, width) = Self::span(self.dst_part);
        let (top, field) = (value << (32 - width), u32::MAX >> (32 - width) << first);
        match self.dst_rest {
            0 => value << first & field,
            1 => ((top as i32 >> (32 - width)) as u32) << first,
            _ => value << first & field | old & !field,
        }
    }
}

impl Dpp {
    /// The lane that `lane` reads from, if there is one and it is enabled.
    fn partner(&self, lane: usize, exec: u64) -> Option<usize> {
        let (row, place) = (lane & !15, lane & 15);
        let by = usize::from(self.control & 15);
        let from = match self.control {
            0x000..=0x0ff => lane & !3 | usize::from(self.control) >> (lane % 4 * 2) & 3,
            0x101..=0x10f => (place + by < 16).then_some(lane + by)?,
            0x111..=0x11f => row + place.checked_sub(by)?,
            0x121..=0x12f => row + (place + 16 - by) % 16,
            0x130 => (lane + 1 < LANES).then_some(lane + 1)?,
            0x134 => (lane + 1) % LANES,
            0x138 => lane.checked_sub(1)?,
            0x13c => (lane + LANES - 1) % LANES,
            0x140 => lane ^ 15,
            0x141 => lane ^ 7,
            0x142 => row.checked_sub(1)?,
            0x143 => (lane >= 32).then_some(31)?,
            0x150..=0x15f => row + by,
            _ => return None,
        };
        (exec >> from & 1 == 1).then_some(from)
    }

    fn gather(&self, row: &Row, exec: u64) -> Row {
        from_fn(|lane| self.partner(lane, exec).map_or(0, |from| row[from]))
    }
}

/// The lanes that an instruction writes.
pub fn written(wave: &Wave, inst: &Inst) -> u64 {
    let exec = wave.exec();
    let Extension::Dpp(dpp) = inst.extension else { return exec };
    let fed = (0..LANES).filter(|lane| dpp.zero_if_absent || dpp.partner(*lane, exec).is_some());
    exec & dpp.lanes & fed.fold(0, |mask, lane| mask | 1 << lane)
}

impl Lane for u32 {
    fn read(wave: &Wave, inst: &Inst, source: usize) -> Row {
        let row = plain(wave, inst, source);
        let row = match inst.extension {
            Extension::Sdwa(sdwa) if source < 2 => row.map(|value| sdwa.select(source, value)),
            Extension::Dpp(dpp) if source == 0 => dpp.gather(&row, wave.exec()),
            _ => row,
        };
        signed(inst, source, row)
    }

    fn write(mut values: Row, wave: &mut Wave, inst: &Inst) {
        if let Extension::Sdwa(sdwa) = inst.extension {
            let old = wave.row(inst.dst);
            values = from_fn(|lane| sdwa.place(values[lane], old[lane]));
        }
        wave.merge(inst.dst, &values, written(wave, inst));
    }
}

fn read_wide(wave: &Wave, inst: &Inst, source: usize, float: bool) -> [u64; LANES] {
    let (mut low, mut high) = plain_pair(wave, inst, source, float);
    if let (Extension::Dpp(dpp), 0) = (inst.extension, source) {
        (low, high) = (dpp.gather(&low, wave.exec()), dpp.gather(&high, wave.exec()));
    }
    let high = signed(inst, source, high);
    from_fn(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
}

impl Lane for u64 {
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [u64; LANES] {
        read_wide(wave, inst, source, false)
    }

    fn write(values: [u64; LANES], wave: &mut Wave, inst: &Inst) {
        let mask = written(wave, inst);
        wave.merge(inst.dst, &values.map(|value| value as u32), mask);
        wave.merge(inst.dst + 1, &values.map(|value| (value >> 32) as u32), mask);
    }
}

impl Lane for u16 {
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [u16; LANES] {
        let shift = (inst.op_sel >> source & 1) * 16;
        u32::read(wave, inst, source).map(|value| (value >> shift) as u16)
    }

    /// Opcodes older than GFX9 clear the upper half. The newer ones keep the half they do not write.
    fn write(values: [u16; LANES], wave: &mut Wave, inst: &Inst) {
        let shift = (inst.op_sel >> 3 & 1) * 16;
        let kept = if inst.op >= 0x1f4 { !(0xffff << shift) } else { 0 };
        let old = wave.row(inst.dst);
        u32::write(from_fn(|lane| old[lane] & kept | u32::from(values[lane]) << shift), wave, inst);
    }
}

macro_rules! signed_lanes {
    ($($type:ty: $bits:ty,)*) => {$(
        impl Lane for $type {
            fn read(wave: &Wave, inst: &Inst, source: usize) -> [Self; LANES] {
                <$bits>::read(wave, inst, source).map(<$bits>::cast_signed)
            }
            fn write(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
                <$bits>::write(values.map(Self::cast_unsigned), wave, inst);
            }
        }
    )*};
}
signed_lanes! { i16: u16, i32: u32, i64: u64, }

macro_rules! float_lanes {
    ($($type:ty: $bits:ty = $read:expr,)*) => {$(
        impl Lane for $type {
            fn read(wave: &Wave, inst: &Inst, source: usize) -> [Self; LANES] {
                $read(wave, inst, source).map(Self::from_bits)
            }
            fn write(mut values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
                if inst.omod != 0 {
                    values = values.map(|value| value * [1.0, 2.0, 4.0, 0.5][usize::from(inst.omod)]);
                }
                if inst.clamp {
                    values = values.map(|value| if value > 0.0 { value.min(1.0) } else { 0.0 });
                }
                <$bits>::write(values.map(Self::to_bits), wave, inst);
            }
        }
    )*};
}
float_lanes! { f32: u32 = u32::read, f64: u64 = |w, i, s| read_wide(w, i, s, true), }

/// One bit a lane, in a pair of scalar registers.
impl Lane for bool {
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [bool; LANES] {
        let mask = wave.pair(inst.src[source], 0);
        from_fn(|lane| mask >> lane & 1 == 1)
    }

    fn write(values: [bool; LANES], wave: &mut Wave, inst: &Inst) {
        let mask = values.iter().rev().fold(0, |mask, bit| mask << 1 | u64::from(*bit));
        wave.set_pair(inst.mask_dst, mask & written(wave, inst));
    }
}

/// What a lane's operation gives: a value, or a value and a carry.
pub trait Outcome: Copy {
    fn store(values: [Self; LANES], wave: &mut Wave, inst: &Inst);
}

impl<T: Lane> Outcome for T {
    fn store(values: [T; LANES], wave: &mut Wave, inst: &Inst) {
        T::write(values, wave, inst);
    }
}

impl<T: Lane> Outcome for (T, bool) {
    fn store(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
        T::write(values.map(|(value, _)| value), wave, inst);
        bool::write(values.map(|(_, carry)| carry), wave, inst);
    }
}

/// A behaviour from what one lane does: `each!(|a: f32, b: f32| a + b)`. The longer form,
/// `each!(inst, lane, |…| …)`, also names the instruction and the lane.
macro_rules! each {
    (|$($name:ident: $type:ty),*| $result:expr) => {
        each!(_inst, _lane, |$($name: $type),*| $result)
    };
    ($inst:ident, $lane:ident, |$($name:ident: $type:ty),*| $result:expr) => {
        |wave, $inst, _| {
            let mut sources = 0..;
            $(let $name = <$type as Lane>::read(wave, $inst, sources.next().unwrap_or(0));)*
            let values = std::array::from_fn(|$lane| {
                $(let $name = $name[$lane];)*
                $result
            });
            Outcome::store(values, wave, $inst);
            NEXT
        }
    };
}
pub(super) use each;
