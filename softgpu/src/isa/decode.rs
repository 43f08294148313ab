//! From instruction words to fields and a behaviour.

use super::wave::{ACCUMULATOR, LITERAL, VCC, VECTOR};
use super::{Behaviour, global, image, local, scalar, vector};
use crate::fault::Fault;

/// Sub-dword addressing: which byte or half of each operand is meant.
#[derive(Clone, Copy)]
pub struct Sdwa {
    pub src_part: [u8; 2],
    pub sign_extend: [bool; 2],
    pub dst_part: u8,
    /// What the rest of the destination gets: zeros, the sign, or its old bits.
    pub dst_rest: u8,
}

/// Data-parallel primitives: the first operand comes from another lane.
#[derive(Clone, Copy)]
pub struct Dpp {
    pub control: u16,
    pub zero_if_absent: bool,
    /// The lanes that the row and bank masks leave enabled.
    pub lanes: u64,
}

#[derive(Clone, Copy)]
pub enum Extension {
    None,
    Sdwa(Sdwa),
    Dpp(Dpp),
}

/// Operands are codes as the hardware has them: see `wave`. Bit sets have one bit for each source.
#[derive(Clone, Copy)]
pub struct Inst {
    pub behaviour: Behaviour,
    /// The words, for the fields that only one format has.
    pub words: [u32; 2],
    pub len: u8,
    /// Vector opcodes are numbered as VOP3 numbers them, whatever their encoding.
    pub op: u16,
    pub dst: u16,
    /// Where a comparison or a carry goes.
    pub mask_dst: u16,
    pub src: [u16; 3],
    pub neg: u8,
    pub abs: u8,
    pub op_sel: u8,
    pub clamp: bool,
    pub omod: u8,
    pub extension: Extension,
}

impl Inst {
    /// `len` bits of the instruction, from bit `first`.
    pub fn bits(&self, first: u32, len: u32) -> u32 {
        self.words[first as usize / 32] >> (first % 32) & ((1 << len) - 1)
    }

    pub fn bit(&self, at: u32) -> bool {
        self.bits(at, 1) == 1
    }

    fn code(&self, first: u32, len: u32) -> u16 {
        self.bits(first, len) as u16
    }

    pub fn literal(&self) -> u32 {
        self.words[1]
    }

    /// The signed constant in the low half of a scalar instruction.
    pub fn short(&self) -> i32 {
        i32::from(self.words[0] as i16)
    }

    fn take_literal(&mut self, sources: usize) {
        if self.src[..sources].contains(&LITERAL) {
            self.len = 8;
        }
    }
}

pub fn decode(words: [u32; 2]) -> Inst {
    let mut inst = Inst {
        behaviour: |_, _, _| Err(Fault::Unimplemented),
        words,
        len: if words[0] >> 30 == 3 { 8 } else { 4 },
        op: 0,
        dst: 0,
        mask_dst: VCC,
        src: [0; 3],
        neg: 0,
        abs: 0,
        op_sel: 0,
        clamp: false,
        omod: 0,
        extension: Extension::None,
    };
    let behaviour = match words[0] >> 26 {
        0x00..0x20 => short_vector(&mut inst),
        0x20..0x30 => scalar_alu(&mut inst),
        0x30 => {
            inst.op = inst.code(18, 8);
            scalar::memory(inst.op)
        }
        0x34 => long_vector(&mut inst),
        0x36 => {
            memory_operands(&mut inst, 25, [32, 40, 48], 56);
            inst.op = inst.code(17, 8);
            local::behaviour(&inst)
        }
        0x37 => {
            memory_operands(&mut inst, 55, [32, 40, 40], 56);
            inst.op = inst.code(18, 7);
            global::flat(&inst)
        }
        0x38 => {
            memory_operands(&mut inst, 55, [32, 40, 40], 40);
            inst.op = inst.code(18, 7);
            global::buffer(&inst)
        }
        0x3c => {
            memory_operands(&mut inst, 16, [32, 40, 40], 40);
            inst.op = inst.code(18, 7);
            image::behaviour(&inst)
        }
        _ => None,
    };
    Inst { behaviour: behaviour.unwrap_or(inst.behaviour), ..inst }
}

/// The first source is the address. The others, and the destination, may be accumulators.
fn memory_operands(inst: &mut Inst, accumulator_bit: u32, src: [u32; 3], dst: u32) {
    let file = if inst.bit(accumulator_bit) { ACCUMULATOR } else { VECTOR };
    let [address, first, second] = src.map(|at| inst.code(at, 8));
    inst.src = [VECTOR + address, file + first, file + second];
    inst.dst = file + inst.code(dst, 8);
}

fn scalar_alu(inst: &mut Inst) -> Option<Behaviour> {
    inst.dst = inst.code(16, 7);
    inst.src = [inst.code(0, 8), inst.code(8, 8), 0];
    let (table, op, sources): (fn(u16) -> Option<Behaviour>, _, _) = match inst.code(23, 7) {
        0x7f => (scalar::control, inst.code(16, 7), 0),
        0x7e => (scalar::compare, inst.code(16, 7), 2),
        0x7d => (scalar::unary, inst.code(8, 8), 1),
        op @ 0x60.. => (scalar::with_constant, op - 0x60, 0),
        op => (scalar::binary, op, 2),
    };
    inst.op = op;
    inst.take_literal(sources);
    table(op)
}

/// VOP1, VOP2 and VOPC, with their SDWA and DPP forms.
fn short_vector(inst: &mut Inst) -> Option<Behaviour> {
    inst.dst = VECTOR + inst.code(17, 8);
    inst.src = [inst.code(0, 9), VECTOR + inst.code(9, 8), VCC];
    inst.op = match inst.code(25, 6) {
        0x3f => 0x140 + inst.code(9, 8),
        0x3e => inst.code(17, 8),
        op => 0x100 + op,
    };
    match inst.src[0] {
        249 => sdwa(inst),
        250 => dpp(inst),
        _ => {}
    }
    match inst.op {
        0x117 => inst.src = [inst.src[0], LITERAL, inst.src[1]], // v_madmk_f32
        0x118 => inst.src[2] = LITERAL,                          // v_madak_f32
        _ => {}
    }
    inst.take_literal(3);
    vector_behaviour(inst)
}

fn sdwa(inst: &mut Inst) {
    inst.len = 8;
    let file = |scalar_bit| if inst.bit(scalar_bit) { 0 } else { VECTOR };
    inst.src = [file(55) + inst.code(32, 8), file(63) + inst.code(9, 8), VCC];
    let pair = |first| inst.bits(first, 1) as u8 | (inst.bits(first + 8, 1) as u8) << 1;
    (inst.neg, inst.abs) = (pair(52), pair(53));
    if inst.op >= 0x100 {
        (inst.clamp, inst.omod) = (inst.bit(45), inst.bits(46, 2) as u8);
    } else if inst.bit(47) {
        inst.mask_dst = inst.code(40, 7);
    }
    inst.extension = Extension::Sdwa(Sdwa {
        src_part: [inst.bits(48, 3) as u8, inst.bits(56, 3) as u8],
        sign_extend: [inst.bit(51), inst.bit(59)],
        dst_part: inst.bits(40, 3) as u8,
        dst_rest: inst.bits(43, 2) as u8,
    });
}

fn dpp(inst: &mut Inst) {
    inst.len = 8;
    inst.src[0] = VECTOR + inst.code(32, 8);
    let pair = |first| inst.bits(first, 1) as u8 | (inst.bits(first + 2, 1) as u8) << 1;
    (inst.neg, inst.abs) = (pair(52), pair(53));
    let enabled = (0..64).filter(|lane| inst.bit(60 + lane / 16) && inst.bit(56 + lane / 4 % 4));
    inst.extension = Extension::Dpp(Dpp {
        control: inst.code(40, 9),
        zero_if_absent: inst.bit(51),
        lanes: enabled.fold(0, |mask, lane| mask | 1 << lane),
    });
}

/// VOP3 and VOP3P.
fn long_vector(inst: &mut Inst) -> Option<Behaviour> {
    inst.op = inst.code(16, 10);
    inst.dst = VECTOR + inst.code(0, 8);
    inst.src = [inst.code(32, 9), inst.code(41, 9), inst.code(50, 9)];
    inst.neg = inst.bits(61, 3) as u8;
    inst.clamp = inst.bit(15);
    inst.omod = inst.bits(59, 2) as u8;
    match inst.op {
        // Those with a carry or a flag name its register in place of the modifiers.
        0x119..=0x11e | 0x1e0 | 0x1e1 | 0x1e8 | 0x1e9 => inst.mask_dst = inst.code(8, 7),
        0x3d8 => inst.src[0] = inst.src[0] % VECTOR + ACCUMULATOR, // v_accvgpr_read
        0x3d9 => inst.dst += ACCUMULATOR - VECTOR,                 // v_accvgpr_write
        _ => {
            inst.mask_dst = inst.code(0, 8);
            (inst.abs, inst.op_sel) = (inst.bits(8, 3) as u8, inst.bits(11, 4) as u8);
        }
    }
    vector_behaviour(inst)
}

fn vector_behaviour(inst: &mut Inst) -> Option<Behaviour> {
    match inst.op {
        // v_fmac_f64, v_mac_f32 and v_fmac_f32 add to their destination.
        0x104 | 0x116 | 0x13b => inst.src[2] = inst.dst,
        // v_accvgpr_mov_b32
        0x192 => (inst.dst, inst.src[0]) = (inst.dst + VECTOR, inst.src[0] % VECTOR + ACCUMULATOR),
        _ => {}
    }
    vector::behaviour(inst)
}
