//! Loads into scalar registers.

use crate::base::fault::Fault;
use crate::base::sys;
use crate::decode::{Inst, Kind, ScalarMemory};
use crate::execute::{Handler, NEXT, Step, Wave, WorkGroup};

pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "s_load_dword" => load::<1>,
        "s_load_dwordx2" => load::<2>,
        "s_load_b96" => load::<3>,
        "s_load_dwordx4" => load::<4>,
        "s_load_dwordx8" => load::<8>,
        "s_load_dwordx16" => load::<16>,
        "s_load_u8" => load_part::<1, false>,
        "s_load_i8" => load_part::<1, true>,
        "s_load_u16" => load_part::<2, false>,
        "s_load_i16" => load_part::<2, true>,
        "s_memtime" | "s_memrealtime" => |wave, inst, _| {
            wave.set_pair(inst.dst, sys::now());
            NEXT
        },
        _ => return None,
    })
}

/// `None` for an instruction that is no load.
pub fn loaded_bytes(inst: &Inst) -> Option<usize> {
    let size = inst.name.strip_prefix("s_load_")?;
    match size.strip_prefix("dword") {
        Some(words) => Some(4 * words.trim_start_matches('x').parse().unwrap_or(1)),
        None => Some(size.get(1..)?.parse::<usize>().ok()? / 8),
    }
}

#[inline(always)]
pub fn address(wave: &Wave, inst: &Inst) -> u64 {
    let offset = match inst.kind {
        Kind::ScalarMemory(ScalarMemory { offset: Some(code), .. }) => wave.scalar(code, 0),
        _ => 0,
    };
    wave.pair(inst.src[0], 0).wrapping_add_signed(i64::from(inst.immediate) + i64::from(offset))
}

fn load<const WORDS: usize>(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let address = address(wave, inst) & !3;
    let registers = wave.scalars_mut(inst.dst, WORDS).ok_or(Fault::Unimplemented)?;
    group.port.read(address, bytemuck::cast_slice_mut(registers)).and(NEXT)
}

fn load_part<const LEN: usize, const IS_SIGNED: bool>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let (mut bytes, unused) = ([0; 4], 32 - 8 * LEN);
    group.port.read(address(wave, inst) & !(LEN as u64 - 1), &mut bytes[..LEN])?;
    let value = i32::from_le_bytes(bytes);
    wave.set_scalar(inst.dst, if IS_SIGNED { value << unused >> unused } else { value } as u32);
    NEXT
}
