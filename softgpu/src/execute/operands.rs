//! Reads and writes vector operands for all lanes at once, with their modifiers.

use super::simd::{expand_mask, has_bit, map_lanes, mask_of};
use super::{LANES, Vgpr, Wave};
use crate::decode::operand::{LITERAL, VECTOR};
use crate::decode::{BitField, Dpp, Extension, Inst, Sdwa, UnusedBits};

/// A type that a lane holds in one or two registers.
pub trait Operand: Copy + Default {
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [Self; LANES];
    fn write(values: [Self; LANES], wave: &mut Wave, inst: &Inst);

    /// Fast path of `read`, for an instruction without modifiers. It need not copy whole registers.
    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(usize) -> Self {
        let values = Self::read(wave, inst, source);
        move |lane| values[lane]
    }

    /// Fast path of `write`, for an instruction without modifiers.
    #[inline(always)]
    fn write_plain(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
        Self::write(values, wave, inst);
    }
}

#[inline(always)]
fn view_wide(wave: &Wave, inst: &Inst, source: usize, float: bool) -> impl Fn(usize) -> u64 {
    let (code, next, scalar) = match inst.src[source] {
        code @ VECTOR.. => (code, code + 1, 0),
        LITERAL if float => (0, 0, u64::from(inst.literal) << 32),
        code => (0, 0, wave.pair(code, inst.literal)),
    };
    let (low, high) = (wave.vgpr(code), wave.vgpr(next));
    move |lane| u64::from(high[lane]) << 32 | u64::from(low[lane]) | scalar
}

/// Applies the absolute-value and negation modifiers, which only touch the sign bit.
fn apply_sign_modifiers(inst: &Inst, source: usize, mut row: Vgpr) -> Vgpr {
    if (inst.abs | inst.neg) >> source & 1 == 1 {
        let bit = |set: u8| u32::from(set >> source & 1) << 31;
        row = row.map(|value| value & !bit(inst.abs) ^ bit(inst.neg));
    }
    row
}

/// An operand as it stands, before any modifier.
#[inline(always)]
pub fn raw_operand(wave: &Wave, inst: &Inst, source: usize) -> Vgpr {
    match inst.src[source] {
        code @ VECTOR.. => *wave.vgpr(code),
        code => [wave.scalar(code, inst.literal); LANES],
    }
}

/// The low and high words of a 64-bit operand. A literal is the high word of a float.
#[inline(always)]
pub fn raw_pair(wave: &Wave, inst: &Inst, source: usize, float: bool) -> (Vgpr, Vgpr) {
    match inst.src[source] {
        code @ VECTOR.. => (*wave.vgpr(code), *wave.vgpr(code + 1)),
        LITERAL if float => ([0; LANES], [inst.literal; LANES]),
        code => {
            let value = wave.pair(code, inst.literal);
            ([value as u32; LANES], [(value >> 32) as u32; LANES])
        }
    }
}

/// The byte or half of a source that SDWA selects, extended to 32 bits.
fn sdwa_extract(sdwa: Sdwa, source: usize, value: u32) -> u32 {
    let BitField { first, width } = sdwa.src[source];
    let top = value << (32 - first - width);
    if sdwa.sign_extend[source] { (top as i32 >> (32 - width)) as u32 } else { top >> (32 - width) }
}

/// The destination register, once SDWA has put `value` into a byte or half of it.
fn sdwa_insert(sdwa: Sdwa, value: u32, old: u32) -> u32 {
    let BitField { first, width } = sdwa.dst;
    let (top, field) = (value << (32 - width), u32::MAX >> (32 - width) << first);
    match sdwa.dst_unused {
        UnusedBits::Zero => value << first & field,
        UnusedBits::SignExtend => ((top as i32 >> (32 - width)) as u32) << first,
        UnusedBits::Preserve => value << first & field | old & !field,
    }
}

/// The lane that `lane` reads from, if there is one and it is enabled.
fn dpp_source_lane(dpp: Dpp, lane: usize, exec: u64) -> Option<usize> {
    let (row, place) = (lane & !15, lane & 15);
    let by = usize::from(dpp.control & 15);
    let from = match dpp.control {
        0x000..=0x0ff => lane & !3 | usize::from(dpp.control) >> (lane % 4 * 2) & 3,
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

/// The lanes that an instruction writes.
#[inline(always)]
pub fn written_lanes(wave: &Wave, inst: &Inst) -> u64 {
    if let Extension::Dpp(dpp) = inst.extension {
        dpp_enabled_lanes(dpp, wave.exec())
    } else {
        wave.exec()
    }
}

fn dpp_enabled_lanes(dpp: Dpp, exec: u64) -> u64 {
    let is_enabled = |lane: &usize| {
        dpp.row_mask >> (lane / 16) & dpp.bank_mask >> (lane / 4 % 4) & 1 == 1
            && (dpp.zero_if_absent || dpp_source_lane(dpp, *lane, exec).is_some())
    };
    exec & (0..LANES).filter(is_enabled).fold(0, |mask, lane| mask | 1 << lane)
}

/// Applies SDWA or DPP to a source, but not `abs` or `neg`.
#[inline]
pub fn apply_extension(wave: &Wave, inst: &Inst, source: usize, row: Vgpr) -> Vgpr {
    match inst.extension {
        Extension::Sdwa(sdwa) if source < 2 => row.map(|value| sdwa_extract(sdwa, source, value)),
        Extension::Dpp(dpp) if source == 0 => {
            let exec = wave.exec();
            map_lanes(|lane| dpp_source_lane(dpp, lane, exec).map_or(0, |from| row[from]))
        }
        _ => row,
    }
}

impl Operand for u32 {
    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(usize) -> Self {
        let code = inst.src[source];
        let (row, scalar) =
            (wave.vgpr(code), if code < VECTOR { wave.scalar(code, inst.literal) } else { 0 });
        move |lane| row[lane] | scalar
    }

    #[inline(always)]
    fn write_plain(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
        wave.merge(inst.dst, &values, wave.exec());
    }

    #[inline(never)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> Vgpr {
        apply_sign_modifiers(
            inst,
            source,
            apply_extension(wave, inst, source, raw_operand(wave, inst, source)),
        )
    }

    #[inline(never)]
    fn write(mut values: Vgpr, wave: &mut Wave, inst: &Inst) {
        if let Extension::Sdwa(sdwa) = inst.extension {
            let old = wave.vgpr(inst.dst);
            values = map_lanes(|lane| sdwa_insert(sdwa, values[lane], old[lane]));
        }
        wave.merge(inst.dst, &values, written_lanes(wave, inst));
    }
}

#[inline(never)]
fn read_wide(wave: &Wave, inst: &Inst, source: usize, float: bool) -> [u64; LANES] {
    let (mut low, mut high) = raw_pair(wave, inst, source, float);
    if !inst.is_plain {
        (low, high) = (
            apply_extension(wave, inst, source, low),
            apply_sign_modifiers(inst, source, apply_extension(wave, inst, source, high)),
        );
    }
    map_lanes(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
}

impl Operand for u64 {
    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(usize) -> Self {
        view_wide(wave, inst, source, false)
    }

    #[inline(always)]
    fn write_plain(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
        wave.merge(inst.dst, &map_lanes(|lane| values[lane] as u32), wave.exec());
        wave.merge(inst.dst + 1, &map_lanes(|lane| (values[lane] >> 32) as u32), wave.exec());
    }

    #[inline(always)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [u64; LANES] {
        read_wide(wave, inst, source, false)
    }

    #[inline(always)]
    fn write(values: [u64; LANES], wave: &mut Wave, inst: &Inst) {
        let mask = written_lanes(wave, inst);
        wave.merge(inst.dst, &map_lanes(|lane| values[lane] as u32), mask);
        wave.merge(inst.dst + 1, &map_lanes(|lane| (values[lane] >> 32) as u32), mask);
    }
}

macro_rules! signed_lanes {
    ($($type:ty: $bits:ty,)*) => {$(
        impl Operand for $type {
            #[inline(always)]
            fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(usize) -> Self {
                let bits = <$bits>::view(wave, inst, source);
                move |lane| bits(lane).cast_signed()
            }

            #[inline(always)]
            fn write_plain(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
                <$bits>::write_plain(map_lanes(|lane| values[lane].cast_unsigned()), wave, inst);
            }

            #[inline(always)]
            fn read(wave: &Wave, inst: &Inst, source: usize) -> [Self; LANES] {
                let bits = <$bits>::read(wave, inst, source);
                map_lanes(|lane| bits[lane].cast_signed())
            }

            #[inline(always)]
            fn write(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
                <$bits>::write(map_lanes(|lane| values[lane].cast_unsigned()), wave, inst);
            }
        }
    )*};
}

signed_lanes! { i16: u16, i32: u32, i64: u64, }

/// The output modifiers: a factor, and a clamp to [0, 1].
pub fn apply_output_modifiers(value: f64, inst: &Inst) -> f64 {
    match value * [1.0, 2.0, 4.0, 0.5][usize::from(inst.omod)] {
        value if !inst.clamp => value,
        value if value > 0.0 => value.min(1.0),
        _ => 0.0,
    }
}

#[inline(always)]
pub fn flushed(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

impl Operand for f32 {
    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(usize) -> Self {
        let bits = u32::view(wave, inst, source);
        move |lane| f32::from_bits(bits(lane))
    }

    #[inline(always)]
    fn write_plain(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
        u32::write_plain(map_lanes(|lane| values[lane].to_bits()), wave, inst);
    }

    #[inline(always)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [f32; LANES] {
        let bits = u32::read(wave, inst, source);
        match wave.flushes_denormals() {
            true => map_lanes(|lane| flushed(f32::from_bits(bits[lane]))),
            false => map_lanes(|lane| f32::from_bits(bits[lane])),
        }
    }

    #[inline(always)]
    fn write(mut values: [f32; LANES], wave: &mut Wave, inst: &Inst) {
        #[inline(never)]
        fn finish(values: &mut [f32; LANES], flushes_denormals: bool, inst: &Inst) {
            if inst.omod != 0 || inst.clamp {
                *values = values.map(|value| apply_output_modifiers(value.into(), inst) as f32);
            }
            if flushes_denormals {
                *values = values.map(flushed);
            }
        }
        if !inst.is_plain || wave.flushes_denormals() {
            finish(&mut values, wave.flushes_denormals(), inst);
        }
        u32::write(map_lanes(|lane| values[lane].to_bits()), wave, inst);
    }
}

impl Operand for f64 {
    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(usize) -> Self {
        let bits = view_wide(wave, inst, source, true);
        move |lane| f64::from_bits(bits(lane))
    }

    #[inline(always)]
    fn write_plain(values: [Self; LANES], wave: &mut Wave, inst: &Inst) {
        u64::write_plain(map_lanes(|lane| values[lane].to_bits()), wave, inst);
    }

    #[inline(always)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [f64; LANES] {
        let bits = read_wide(wave, inst, source, true);
        map_lanes(|lane| f64::from_bits(bits[lane]))
    }

    #[inline(always)]
    fn write(mut values: [f64; LANES], wave: &mut Wave, inst: &Inst) {
        if inst.omod != 0 || inst.clamp {
            values = values.map(|value| apply_output_modifiers(value, inst));
        }
        u64::write(map_lanes(|lane| values[lane].to_bits()), wave, inst);
    }
}

/// One bit for each lane, in scalar registers.
impl Operand for bool {
    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(usize) -> Self {
        let mask = wave.lane_mask(inst.src[source]);
        move |lane| has_bit(mask, lane)
    }

    #[inline(always)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [bool; LANES] {
        let ones = expand_mask(wave.lane_mask(inst.src[source]));
        map_lanes(|lane| ones[lane] != 0)
    }

    #[inline(always)]
    fn write(values: [bool; LANES], wave: &mut Wave, inst: &Inst) {
        wave.set_lane_mask(inst.mask_dst, mask_of(|lane| values[lane]) & written_lanes(wave, inst));
    }
}

/// What a lane's operation gives: a value, or a value and a carry.
pub trait LaneResult: Sized {
    type Value: Operand;

    fn gather(result: impl Fn(usize) -> Self) -> ([Self::Value; LANES], Option<u64>);
}

impl<T: Operand> LaneResult for T {
    type Value = T;

    #[inline(always)]
    fn gather(result: impl Fn(usize) -> T) -> ([T; LANES], Option<u64>) {
        (map_lanes(result), None)
    }
}

impl<T: Operand> LaneResult for (T, bool) {
    type Value = T;

    #[inline(always)]
    fn gather(result: impl Fn(usize) -> Self) -> ([T; LANES], Option<u64>) {
        (map_lanes(|lane| result(lane).0), Some(mask_of(|lane| result(lane).1)))
    }
}

#[inline(always)]
pub fn store<T: Operand>(
    (values, carries): ([T; LANES], Option<u64>),
    is_plain: bool,
    wave: &mut Wave,
    inst: &Inst,
) {
    if is_plain {
        T::write_plain(values, wave, inst)
    } else {
        T::write(values, wave, inst)
    }
    if let Some(carries) = carries {
        wave.set_lane_mask(inst.mask_dst, carries & written_lanes(wave, inst));
    }
}

/// Builds a [`Handler`](super::Handler) from what one lane does: `vector_op!(|a: f32, b: f32| a +
/// b)`. The longer form, `vector_op!(inst, lane, |…| …)`, also names the instruction and the lane.
macro_rules! vector_op {
    (|$($name:ident: $type:ty),*| $result:expr) => {
        vector_op!(_inst, _lane, |$($name: $type),*| $result)
    };
    ($inst:ident, $lane:ident, |$($name:ident: $type:ty),*| $result:expr) => {
        |wave, $inst, _| {
            use $crate::execute::operands::{Operand, LaneResult, store};
            use $crate::execute::simd::with_simd;
            if $inst.is_plain && !wave.flushes_denormals() {
                with_simd(#[inline(always)] || {
                    let mut sources = 0..;
                    let results = {
                        $(let $name = <$type as Operand>::view(wave, $inst, sources.next().unwrap_or(0));)*
                        LaneResult::gather(#[inline(always)] |$lane: usize| {
                            $(let $name = $name($lane);)*
                            $result
                        })
                    };
                    store(results, true, wave, $inst);
                });
            } else {
                with_simd(#[inline(always)] || {
                    let mut sources = 0..;
                    $(let $name = <$type as Operand>::read(wave, $inst, sources.next().unwrap_or(0));)*
                    let results = LaneResult::gather(#[inline(always)] |$lane: usize| {
                        $(let $name = $name[$lane];)*
                        $result
                    });
                    store(results, false, wave, $inst);
                });
            }
            $crate::execute::NEXT
        }
    };
}
pub(super) use vector_op;
