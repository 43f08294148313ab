//! Sub-dword addressing, as operations before and after the instruction that it modifies.

use crate::base::fault::Fault;
use crate::decode::operand::{FIRST_FLOAT, LAST_FLOAT, TEMPORARY};
use crate::decode::{BitField, Extension, Inst, Sdwa, UnusedBits};
use crate::execute::simd::{array, wide};
use crate::execute::{Handler, NEXT, Step, Wave, WorkGroup};

/// Whether a source is less than its whole operand. An inline float is as wide as its user wants.
pub fn narrows(inst: &Inst, sdwa: Sdwa, source: usize) -> bool {
    let BitField { first, width } = sdwa.src[source];
    width < 32 && (first > 0 || !(FIRST_FLOAT..=LAST_FLOAT).contains(&inst.src[source]))
}

pub fn extract_handler(source: usize) -> Handler {
    if source == 0 { wide!(extract::<0>) } else { wide!(extract::<1>) }
}

pub fn insert_handler() -> Handler {
    wide!(insert)
}

/// Puts the selected byte or half of a source into a temporary register, extended to 32 bits.
#[inline(always)]
fn extract<const SOURCE: usize>(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let Extension::Sdwa(sdwa) = inst.extension else { return Err(Fault::Unimplemented) };
    let (BitField { first, width }, row) = (sdwa.src[SOURCE], wave.row(inst.src[SOURCE], 0));
    let kept = if sdwa.sign_extend[SOURCE] { u32::MAX } else { u32::MAX >> (32 - width) };
    *wave.vgpr_mut(TEMPORARY + SOURCE as u16) =
        array(|lane| ((row[lane] << (32 - first - width)) as i32 >> (32 - width)) as u32 & kept);
    NEXT
}

/// Puts the result in the first temporary register into a byte or half of the destination.
#[inline(always)]
fn insert(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let Extension::Sdwa(sdwa) = inst.extension else { return Err(Fault::Unimplemented) };
    let BitField { first, width } = sdwa.dst;
    let field = u32::MAX >> (32 - width) << first;
    let (from_new, from_old) = match sdwa.dst_unused {
        UnusedBits::Zero => (field, 0),
        UnusedBits::SignExtend => (u32::MAX, 0),
        UnusedBits::Preserve => (field, !field),
    };
    let (new, old) = (wave.vgpr(TEMPORARY), wave.vgpr(inst.dst));
    let placed = |value: u32| ((value << (32 - width)) as i32 >> (32 - width) << first) as u32;
    wave.write(inst.dst, &array(|lane| placed(new[lane]) & from_new | old[lane] & from_old));
    NEXT
}
