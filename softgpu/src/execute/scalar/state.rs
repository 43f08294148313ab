//! The instructions that read and set the hardware's own registers.

use super::constant_bits;
use crate::base::architecture::{Encoding, TARGET};
use crate::base::fault::Fault;
use crate::base::sys;
use crate::decode::Inst;
use crate::execute::{Handler, NEXT, PRIVATE_APERTURE, SHARED_APERTURE, Step, Wave};

/// The message of `s_sendmsg_rtn` that asks for the time.
const GET_REALTIME: u16 = 0x83;

#[derive(PartialEq)]
enum Register {
    Mode,
    /// How the hardware schedules, or where the wave runs. It reads as zero.
    Ignored,
    Apertures,
    /// Some bits of the clock: the first, and the mask of them.
    Clock(u32, u32),
}

fn register(inst: &Inst) -> Option<Register> {
    Some(match (constant_bits(inst, 0, 6), TARGET.architecture.encoding) {
        (1, _) => Register::Mode,
        (15, Encoding::Gfx9 | Encoding::Rdna3) => Register::Apertures,
        (4 | 20, Encoding::Gfx9) => Register::Ignored,
        (_, Encoding::Gfx9) => return None,
        (23 | 24, _) | (26, Encoding::Rdna4) => Register::Ignored,
        (29, Encoding::Rdna3) => Register::Clock(0, 0xf_ffff),
        (29, Encoding::Rdna4) => Register::Clock(0, u32::MAX),
        (30, Encoding::Rdna4) => Register::Clock(32, u32::MAX),
        _ => return None,
    })
}

pub fn reads_clock(inst: &Inst) -> bool {
    matches!(register(inst), Some(Register::Clock(..)))
}

pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "s_getreg_b32" => |wave, inst, _| {
            let value = match register(inst).ok_or(Fault::Unimplemented)? {
                Register::Mode => wave.mode,
                Register::Ignored => 0,
                Register::Apertures => SHARED_APERTURE | PRIVATE_APERTURE >> 16,
                Register::Clock(first, mask) => (sys::now() >> first) as u32 & mask,
            };
            let (first, mask) = field(inst);
            wave.set_scalar(inst.dst, value >> first & mask);
            NEXT
        },
        "s_setreg_b32" => |wave, inst, _| set(wave, inst, wave.scalar(inst.dst, 0)),
        "s_setreg_imm32_b32" => |wave, inst, _| set(wave, inst, inst.literal),
        "s_round_mode" => |wave, inst, _| set_mode(wave, (0, 15), inst.immediate as u32),
        "s_denorm_mode" => |wave, inst, _| set_mode(wave, (4, 15), inst.immediate as u32),
        "s_sendmsg_rtn_b32" => |wave, inst, _| {
            wave.set_scalar(inst.dst, answer(inst)? as u32);
            NEXT
        },
        "s_sendmsg_rtn_b64" => |wave, inst, _| {
            wave.set_pair(inst.dst, answer(inst)?);
            NEXT
        },
        _ => return None,
    })
}

fn answer(inst: &Inst) -> Result<u64, Fault> {
    (inst.src[0] == GET_REALTIME).then(sys::now).ok_or(Fault::Unimplemented)
}

/// The first bit of the register that the instruction names, and the mask from there on.
fn field(inst: &Inst) -> (u32, u32) {
    (constant_bits(inst, 6, 5), u32::MAX >> (31 - constant_bits(inst, 11, 5)))
}

fn set(wave: &mut Wave, inst: &Inst, value: u32) -> Step {
    match register(inst) {
        Some(Register::Mode) => set_mode(wave, field(inst), value),
        Some(Register::Ignored) => NEXT,
        _ => Err(Fault::Unimplemented),
    }
}

/// Only rounding to nearest is implemented.
fn set_mode(wave: &mut Wave, (first, mask): (u32, u32), value: u32) -> Step {
    wave.mode = wave.mode & !(mask << first) | (value & mask) << first;
    if wave.mode & 15 == 0 { NEXT } else { Err(Fault::Unimplemented) }
}
