//! From instruction words to fields and a behaviour.

use super::opcodes::Opcodes;
use super::wave::{ACCUMULATOR, LITERAL, VCC, VECTOR};
use super::{Handler, global, image, lds, scalar, vector};
use crate::base::architecture::Family;
use crate::base::fault::Fault;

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
    pub behaviour: Handler,
    /// Empty if the architecture has no such instruction.
    pub name: &'static str,
    pub family: Family,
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
    /// It has none of the six fields above.
    pub is_plain: bool,
    /// It may be waiting for another work-group, the host or the clock.
    pub polls: bool,
    /// Hardware may give other bits.
    pub is_inexact: bool,
    /// Either of those.
    pub is_rare: bool,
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

    /// With its vector registers moved up as `M0` says: by its low byte, for the operands in its bits 12 to 15.
    pub fn indexed(&self, m0: u32) -> Self {
        let moved = |code: u16, operand: usize| {
            let applies =
                self.name.starts_with("v_") && code >= VECTOR && m0 >> (12 + operand) & 1 == 1;
            if applies { code + (m0 & 0xff) as u16 } else { code }
        };
        Self {
            src: std::array::from_fn(|n| moved(self.src[n], n)),
            dst: moved(self.dst, 3),
            ..*self
        }
    }

    fn take_literal(&mut self, sources: usize) {
        if self.src[..sources].contains(&LITERAL) {
            self.len = 8;
        }
    }
}

pub fn decode(words: [u32; 2], opcodes: &Opcodes) -> Inst {
    let (mut inst, behaviour) = parse(words, opcodes);
    inst.behaviour = behaviour.unwrap_or(inst.behaviour);
    inst.is_plain = inst.neg | inst.abs | inst.op_sel | inst.omod == 0
        && !inst.clamp
        && matches!(inst.extension, Extension::None);
    let name = inst.name;
    // The bits that make a load pass the caches, or an atomic return the old value.
    let is_coherent = match words[0] >> 26 {
        0x30 => inst.bit(16),
        0x37 => inst.bits(14, 2) != 1 && (inst.bit(16) || inst.bit(25)),
        0x38 => inst.bit(14),
        _ => false,
    };
    let (is_atomic, is_float) =
        (name.contains("_atomic_"), name.contains("_f") || name.contains("_bf"));
    inst.polls = is_atomic
        || is_coherent && name.contains("_load")
        || ["s_sleep", "s_memtime", "s_memrealtime", "ds_gws_init", "ds_gws_barrier"]
            .contains(&name);
    let approximates = [
        "rcp_f",
        "rsq",
        "sqrt",
        "exp",
        "log",
        "sin",
        "cos",
        "div_fixup",
        "dot2_f",
        "dot2c_f",
        "mfma_f",
    ];
    inst.is_inexact = name
        .strip_prefix("v_")
        .is_some_and(|rest| approximates.iter().any(|it| rest.starts_with(it)))
        || is_atomic && (is_coherent || is_float || name.contains("swap"))
        || name.starts_with("ds_") && (name.contains("_rtn_") || name.contains("add_") && is_float);
    Inst { is_rare: inst.polls || inst.is_inexact, ..inst }
}

/// The behaviour is `None` for what the interpreter lacks.
pub fn parse(words: [u32; 2], opcodes: &Opcodes) -> (Inst, Option<Handler>) {
    let mut inst = Inst {
        behaviour: |_, _, _| Err(Fault::Unimplemented),
        name: "",
        family: opcodes.family,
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
        is_plain: false,
        polls: false,
        is_inexact: false,
        is_rare: false,
    };
    type Finish = fn(&mut Inst) -> Option<Handler>;
    let (format, op, finish): (_, _, Finish) = match (words[0] >> 26, inst.code(23, 7)) {
        (0x00..0x20, _) => match inst.code(25, 6) {
            0x3f => {
                ("VOP", if inst.bit(16) { u16::MAX } else { 0x140 + inst.code(9, 8) }, short_vector)
            }
            0x3e => ("VOP", inst.code(17, 8), short_vector),
            op => ("VOP", 0x100 + op, short_vector),
        },
        (0x20..0x30, 0x7f) => {
            ("SOPP", inst.code(16, 7), |it| scalar::control(scalar_operands(it, 0)))
        }
        (0x20..0x30, 0x7e) => {
            ("SOPC", inst.code(16, 7), |it| scalar::compare(scalar_operands(it, 2)))
        }
        (0x20..0x30, 0x7d) => ("SOP1", inst.code(8, 8), |it| scalar::unary(scalar_operands(it, 1))),
        (0x20..0x30, op @ 0x60..) => {
            ("SOPK", op - 0x60, |it| scalar::with_constant(scalar_operands(it, 0)))
        }
        (0x20..0x30, op) => ("SOP2", op, |it| scalar::binary(scalar_operands(it, 2))),
        (0x30, _) => ("SMEM", inst.code(18, 8), |it| scalar::memory(it)),
        (0x34, _) => ("VOP", inst.code(16, 10), long_vector),
        (0x36, _) => {
            ("DS", inst.code(17, 8), |it| lds::behaviour(memory_operands(it, 25, [32, 40, 48], 56)))
        }
        (0x37, _) => {
            ("FLAT", inst.code(18, 7), |it| global::flat(memory_operands(it, 55, [32, 40, 40], 56)))
        }
        (0x38, _) => ("MUBUF", inst.code(18, 7), |it| {
            global::buffer(memory_operands(it, 55, [32, 40, 40], 40))
        }),
        (0x3c, _) => ("MIMG", inst.code(18, 7), |it| {
            image::behaviour(memory_operands(it, 16, [32, 40, 40], 40))
        }),
        _ => return (inst, None),
    };
    let Some(name) = opcodes.name(format, op) else { return (inst, None) };
    (inst.op, inst.name) = (op, name);
    let behaviour = finish(&mut inst);
    (inst, behaviour)
}

/// The first source is the address. The others, and the destination, may be accumulators.
fn memory_operands(inst: &mut Inst, accumulator_bit: u32, src: [u32; 3], dst: u32) -> &Inst {
    let file = if inst.family >= Family::Gfx90a && inst.bit(accumulator_bit) {
        ACCUMULATOR
    } else {
        VECTOR
    };
    let [address, first, second] = src.map(|at| inst.code(at, 8));
    inst.src = [VECTOR + address, file + first, file + second];
    inst.dst = file + inst.code(dst, 8);
    inst
}

fn scalar_operands(inst: &mut Inst, sources: usize) -> &Inst {
    inst.dst = inst.code(16, 7);
    inst.src = [inst.code(0, 8), inst.code(8, 8), 0];
    inst.take_literal(sources);
    if inst.name == "s_setreg_imm32_b32" {
        inst.len = 8;
    }
    inst
}

/// VOP1, VOP2 and VOPC, with their SDWA and DPP forms.
fn short_vector(inst: &mut Inst) -> Option<Handler> {
    inst.dst = VECTOR + inst.code(17, 8);
    inst.src = [inst.code(0, 9), VECTOR + inst.code(9, 8), VCC];
    match inst.src[0] {
        249 => sdwa(inst),
        250 => dpp(inst),
        _ => {}
    }
    match inst.name {
        "v_madmk_f32" | "v_fmamk_f32" | "v_madmk_f16" => {
            inst.src = [inst.src[0], LITERAL, inst.src[1]]
        }
        "v_madak_f32" | "v_fmaak_f32" | "v_madak_f16" => inst.src[2] = LITERAL,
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
fn long_vector(inst: &mut Inst) -> Option<Handler> {
    inst.dst = VECTOR + inst.code(0, 8);
    inst.src = [inst.code(32, 9), inst.code(41, 9), inst.code(50, 9)];
    inst.neg = inst.bits(61, 3) as u8;
    inst.clamp = inst.bit(15);
    inst.omod = inst.bits(59, 2) as u8;
    match inst.name {
        // Those with a carry or a flag name its register in place of the modifiers.
        name if ["_co_", "div_scale", "mad_u64", "mad_i64"]
            .iter()
            .any(|part| name.contains(part)) =>
        {
            inst.mask_dst = inst.code(8, 7)
        }
        "v_accvgpr_read_b32" => (inst.src[0], inst.omod) = (inst.src[0] % VECTOR + ACCUMULATOR, 0),
        "v_accvgpr_write_b32" => (inst.dst, inst.omod) = (inst.dst + ACCUMULATOR - VECTOR, 0),
        _ => {
            inst.mask_dst = inst.code(0, 8);
            (inst.abs, inst.op_sel) = (inst.bits(8, 3) as u8, inst.bits(11, 4) as u8);
        }
    }
    // In VOP3P, these bits choose the halves that feed the high result.
    if inst.op >= 0x380 {
        (inst.omod, inst.op_sel) = (0, inst.op_sel & 7);
    }
    vector_behaviour(inst)
}

fn vector_behaviour(inst: &mut Inst) -> Option<Handler> {
    match inst.name {
        name if name.contains("mac_") || name.starts_with("v_dot") && name.contains("c_") => {
            inst.src[2] = inst.dst
        }
        "v_accvgpr_mov_b32" => {
            (inst.dst, inst.src[0]) = (inst.dst + VECTOR, inst.src[0] % VECTOR + ACCUMULATOR)
        }
        _ => {}
    }
    vector::behaviour(inst)
}
