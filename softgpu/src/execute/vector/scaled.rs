//! Conversions to and from the floats of 8, 6 and 4 bits, with or without a scale.
//!
//! The mnemonic gives the number of elements and the two types, as in
//! `v_cvt_scalef32_pk32_f16_fp6`. A lane's elements lie end to end in its registers.

use super::float::power_of_two;
use crate::base::fault::Fault;
use crate::decode::{Inst, Number};
use crate::execute::float16::{bfloat_bits, bfloat_value, half_bits, half_value, narrowed};
use crate::execute::small_float::SmallFloat;
use crate::execute::{Handler, LANES, NEXT, Step, Wave, WorkGroup};

struct Conversion {
    to: Number,
    from: Number,
    small: SmallFloat,
    count: usize,
    /// How many sources the elements come from, in turn. Any scale is the next source.
    sources: usize,
    is_scaled: bool,
}

impl Conversion {
    fn named(name: &str) -> Option<Self> {
        let words = || name.strip_prefix("v_cvt_").unwrap_or_default().split('_');
        let mut types = words().filter_map(Number::named);
        let (to, from) = (types.next()?, types.next()?);
        let (count, sources) = match words().find(|word| word.contains("pk")) {
            _ if name.contains("_sr_") => return None,
            None => (1, 1),
            Some("pk") => (2, if from == Number::F32 { 2 } else { 1 }),
            Some("pk32") => (32, 1),
            Some(_) => (32, 2),
        };
        let small = SmallFloat::of(to).or(SmallFloat::of(from))?;
        Some(Self { to, from, small, count, sources, is_scaled: name.contains("scalef32") })
    }
}

pub fn handler(inst: &Inst) -> Option<Handler> {
    Conversion::named(inst.name).and(Some(convert))
}

/// How many registers each source and the destination have, if the instruction is such a conversion.
pub fn widths(name: &str) -> Option<([usize; 3], usize)> {
    let Conversion { to, from, count, sources, is_scaled, .. } = Conversion::named(name)?;
    let mut widths = [0; 3];
    widths[..sources].fill((count / sources * from.bits()).div_ceil(32));
    widths[sources] = is_scaled.into();
    Some((widths, (count * to.bits()).div_ceil(32)))
}

/// The first bit of an operand of `bits` bits, within its register. `selectors` are the two bits of
/// `op_sel` that choose a byte, of which `for_half` chooses a half.
fn place(bits: usize, selectors: u8, for_half: u8) -> usize {
    match bits {
        8 => usize::from(selectors & 3) * 8,
        16 if selectors & for_half != 0 => 16,
        _ => 0,
    }
}

fn convert(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let Conversion { to, from, small, count, sources, is_scaled } =
        Conversion::named(inst.name).ok_or(Fault::Unimplemented)?;
    let (narrows, from_bits, to_bits) = (to.bits() < from.bits(), from.bits(), to.bits());
    let source_start = place(count / sources * from_bits, inst.op_sel, 1);
    let start = place(count * to_bits, inst.op_sel >> 2, 2);
    let codes = inst.dst..inst.dst + (count * to_bits).div_ceil(32) as u16;
    let mut rows: Vec<_> = codes.clone().map(|code| *wave.vgpr(code)).collect();
    let scales =
        if is_scaled { wave.row(inst.src[sources], inst.literal) } else { [127 << 23; LANES] };
    for nth in 0..count {
        let (source, at) = (nth % sources, source_start + nth / sources * from_bits);
        let [low, high] =
            [0, 1].map(|next| wave.row(inst.src[source] + (at / 32 + next) as u16, inst.literal));
        let (abs, neg) = (inst.abs >> source & 1 == 1, inst.neg >> source & 1 == 1);
        for lane in wave.active() {
            let bits = ((u64::from(high[lane]) << 32 | u64::from(low[lane])) >> (at % 32)) as u32;
            let value = match from {
                Number::F32 => f32::from_bits(bits),
                Number::F16 => half_value(bits),
                Number::Bf16 => bfloat_value(bits),
                _ => small.value(bits),
            };
            let value = f64::from(if abs { value.abs() } else { value });
            let value = if neg { -value } else { value };
            let value = match scale_factor(scales[lane] >> 23) {
                scale if scale.is_nan() => scale,
                scale if narrows => value / scale,
                scale => value * scale,
            };
            let bits = match to {
                Number::F32 => (value as f32).to_bits(),
                Number::F16 => half_bits(narrowed(value)),
                Number::Bf16 => bfloat_bits(narrowed(value)),
                _ => small.bits(value, wave.saturates_floats()),
            };
            let at = start + nth * to_bits;
            let (bits, field) =
                (u64::from(bits) << (at % 32), ((1u64 << to_bits) - 1) << (at % 32));
            for (row, shift) in rows[at / 32..].iter_mut().zip([0, 32]) {
                row[lane] = row[lane] & !(field >> shift) as u32 | (bits >> shift) as u32;
            }
        }
    }
    codes.zip(&rows).for_each(|(code, row)| wave.write(code, row));
    NEXT
}

/// The value of a scale's eight bits, which are a biased exponent.
#[inline(always)]
pub fn scale_factor(bits: u32) -> f64 {
    let exponent = (bits & 0xff) as i32;
    if exponent == 0xff { f64::NAN } else { power_of_two(exponent - 127) }
}
