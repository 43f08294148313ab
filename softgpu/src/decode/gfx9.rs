//! The GFX9 encodings: Vega and CDNA.

use super::inst::*;
use super::opcodes::Opcodes;
use super::operand::{ACCUMULATOR, LITERAL, VCC, VECTOR};
use crate::base::architecture::Architecture;

pub const OPCODES: &str = include_str!("gfx9.txt");

// The table numbers all vector opcodes as VOP3 does. Comparisons come first, and then these.
const VOP2: u16 = 0x100;
const VOP1: u16 = 0x140;
const VOP3P: u16 = 0x380;

/// The first vector opcode that GFX9 added with a 16-bit result. Older ones clear the upper half.
const FIRST_TO_KEEP_HALF: u16 = 0x1f4;

/// Fills in the fields of one format, given the opcode.
type Format = fn(&mut Inst, u16, &Architecture) -> Kind;

pub fn decode(words: Words, architecture: &Architecture, opcodes: &Opcodes) -> Inst {
    let mut inst = Inst::unknown(words, if words[0] >> 30 == 3 { 8 } else { 4 });
    let (section, op, format): (_, _, Format) = match (words[0] >> 26, inst.code(23, 7)) {
        (0x00..0x20, _) => match inst.code(25, 6) {
            0x3f if inst.bit(16) => return inst,
            0x3f => ("VOP", VOP1 + inst.code(9, 8), short_vector),
            0x3e => ("VOP", inst.code(17, 8), short_vector),
            op => ("VOP", VOP2 + op, short_vector),
        },
        (0x20..0x30, 0x7f) => ("SOPP", inst.code(16, 7), scalar::<0>),
        (0x20..0x30, 0x7e) => ("SOPC", inst.code(16, 7), scalar::<2>),
        (0x20..0x30, 0x7d) => ("SOP1", inst.code(8, 8), scalar::<1>),
        (0x20..0x30, op @ 0x60..) => ("SOPK", op - 0x60, scalar::<0>),
        (0x20..0x30, op) => ("SOP2", op, scalar::<2>),
        (0x30, _) => ("SMEM", inst.code(18, 8), scalar_memory),
        (0x34, _) => ("VOP", inst.code(16, 10), long_vector),
        (0x36, _) => ("DS", inst.code(17, 8), lds),
        (0x37, _) => ("FLAT", inst.code(18, 7), flat),
        (0x38, _) => ("MUBUF", inst.code(18, 7), buffer),
        (0x3c, _) if architecture.has_images => ("MIMG", inst.code(18, 7), image),
        _ => return inst,
    };
    if let Some(name) = opcodes.name(section, op) {
        (inst.name, inst.literal) = (name, words[1]);
        inst.kind = format(&mut inst, op, architecture);
        inst.is_plain = !inst.has_modifiers();
    }
    inst
}

/// SOP1, SOP2, SOPC, SOPK and SOPP.
fn scalar<const SOURCES: usize>(inst: &mut Inst, _: u16, _: &Architecture) -> Kind {
    inst.dst = inst.code(16, 7);
    inst.src = [inst.code(0, 8), inst.code(8, 8), 0];
    inst.immediate = inst.signed_bits(0, 16);
    if inst.src[..SOURCES].contains(&LITERAL) || inst.name == "s_setreg_imm32_b32" {
        inst.len = 8;
    }
    Kind::Scalar
}

/// SMEM.
fn scalar_memory(inst: &mut Inst, _: u16, _: &Architecture) -> Kind {
    (inst.dst, inst.src[0]) = (inst.code(6, 7), inst.code(0, 6) * 2);
    let (has_immediate, has_soffset) = (inst.bit(17), inst.bit(14));
    if has_immediate {
        inst.immediate = inst.signed_bits(32, 21);
    }
    let offset = match (has_soffset, has_immediate) {
        (true, _) => Some(inst.code(57, 7)),
        (false, true) => None,
        (false, false) => Some(inst.code(32, 7)),
    };
    Kind::ScalarMemory(ScalarMemory { offset, is_coherent: inst.bit(16) })
}

/// VOP1, VOP2 and VOPC, with their SDWA and DPP forms.
fn short_vector(inst: &mut Inst, op: u16, _: &Architecture) -> Kind {
    inst.dst = VECTOR + inst.code(17, 8);
    inst.src = [inst.code(0, 9), VECTOR + inst.code(9, 8), VCC];
    match inst.src[0] {
        249 => sdwa(inst, op),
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
    if inst.src.contains(&LITERAL) {
        inst.len = 8;
    }
    vector(inst, op)
}

fn sdwa(inst: &mut Inst, op: u16) {
    inst.len = 8;
    let file = |scalar_bit| if inst.bit(scalar_bit) { 0 } else { VECTOR };
    inst.src = [file(55) + inst.code(32, 8), file(63) + inst.code(9, 8), VCC];
    let pair = |first| inst.bits(first, 1) as u8 | (inst.bits(first + 8, 1) as u8) << 1;
    (inst.neg, inst.abs) = (pair(52), pair(53));
    if op >= VOP2 {
        (inst.clamp, inst.omod) = (inst.bit(45), inst.bits(46, 2) as u8);
    } else if inst.bit(47) {
        inst.mask_dst = inst.code(40, 7);
    }
    let selected = |first| match inst.bits(first, 3) as u8 {
        byte @ 0..4 => BitField { first: byte * 8, width: 8 },
        half @ 4..6 => BitField { first: (half - 4) * 16, width: 16 },
        _ => BitField { first: 0, width: 32 },
    };
    inst.extension = Extension::Sdwa(Sdwa {
        src: [selected(48), selected(56)],
        sign_extend: [inst.bit(51), inst.bit(59)],
        dst: selected(40),
        dst_unused: match inst.bits(43, 2) {
            0 => UnusedBits::Zero,
            1 => UnusedBits::SignExtend,
            _ => UnusedBits::Preserve,
        },
    });
}

fn dpp(inst: &mut Inst) {
    inst.len = 8;
    inst.src[0] = VECTOR + inst.code(32, 8);
    let pair = |first| inst.bits(first, 1) as u8 | (inst.bits(first + 2, 1) as u8) << 1;
    (inst.neg, inst.abs) = (pair(52), pair(53));
    inst.extension = Extension::Dpp(Dpp {
        control: inst.code(40, 9),
        zero_if_absent: inst.bit(51),
        row_mask: inst.bits(60, 4) as u8,
        bank_mask: inst.bits(56, 4) as u8,
    });
}

/// VOP3 and VOP3P.
fn long_vector(inst: &mut Inst, op: u16, architecture: &Architecture) -> Kind {
    inst.dst = VECTOR + inst.code(0, 8);
    inst.src = [inst.code(32, 9), inst.code(41, 9), inst.code(50, 9)];
    if inst.name.starts_with("v_mfma_") {
        return matrix(inst, architecture);
    }
    inst.neg = inst.bits(61, 3) as u8;
    inst.clamp = inst.bit(15);
    if ["_co_", "div_scale", "mad_u64", "mad_i64"].iter().any(|part| inst.name.contains(part)) {
        // VOP3B names the register for a carry or a flag in place of `abs` and `op_sel`.
        inst.mask_dst = inst.code(8, 7);
    } else if !matches!(inst.name, "v_accvgpr_read_b32" | "v_accvgpr_write_b32") {
        inst.mask_dst = inst.code(0, 8);
        (inst.abs, inst.op_sel) = (inst.bits(8, 3) as u8, inst.bits(11, 4) as u8);
    }
    if op >= VOP3P {
        inst.op_sel &= 7;
        inst.op_sel_hi = Some((inst.bits(59, 2) | inst.bits(14, 1) << 2) as u8);
    } else {
        inst.omod = inst.bits(59, 2) as u8;
    }
    vector(inst, op)
}

/// Adds what a vector opcode implies, whatever its encoding.
fn vector(inst: &mut Inst, op: u16) -> Kind {
    inst.keeps_other_half = op >= FIRST_TO_KEEP_HALF;
    let accumulator = |code: u16| code % VECTOR + ACCUMULATOR;
    match inst.name {
        name if op < VOP2 => {
            let (outcomes, writes_exec) = (op as u8 & 15, name.starts_with("v_cmpx"));
            return Kind::Compare(Compare { outcomes, writes_exec });
        }
        // These add to their destination.
        name if name.contains("mac_") || name.starts_with("v_dot") && name.contains("c_") => {
            inst.src[2] = inst.dst
        }
        "v_accvgpr_read_b32" => inst.src[0] = accumulator(inst.src[0]),
        "v_accvgpr_write_b32" => inst.dst = accumulator(inst.dst),
        "v_accvgpr_mov_b32" => {
            (inst.dst, inst.src[0]) = (accumulator(inst.dst), accumulator(inst.src[0]))
        }
        _ => {}
    }
    Kind::Vector
}

/// VOP3P-MAI, whose modifier bits choose register files and lane patterns.
fn matrix(inst: &mut Inst, architecture: &Architecture) -> Kind {
    let in_file = |code: u16, is_accumulator: bool| {
        if is_accumulator && code >= VECTOR { code + ACCUMULATOR - VECTOR } else { code }
    };
    let sums_in_accumulators = !architecture.has_unified_vgprs || inst.bit(15);
    let [a, b, c] = inst.src;
    inst.src =
        [in_file(a, inst.bit(59)), in_file(b, inst.bit(60)), in_file(c, sums_in_accumulators)];
    inst.dst = in_file(inst.dst, sums_in_accumulators);
    Kind::Matrix(Matrix {
        broadcast_size: inst.bits(8, 3) as u8,
        broadcast_block: inst.bits(11, 4) as u8,
        b_lane_pattern: inst.bits(61, 3) as u8,
    })
}

/// The code of the first register in the file that holds a memory instruction's data.
fn data_file(inst: &Inst, accumulator_bit: u32, architecture: &Architecture) -> u16 {
    if architecture.has_unified_vgprs && inst.bit(accumulator_bit) { ACCUMULATOR } else { VECTOR }
}

/// DS.
fn lds(inst: &mut Inst, op: u16, architecture: &Architecture) -> Kind {
    let file = data_file(inst, 25, architecture);
    inst.src = [VECTOR + inst.code(32, 8), file + inst.code(40, 8), file + inst.code(48, 8)];
    inst.dst = file + inst.code(56, 8);
    inst.immediate = inst.bits(0, 16) as i32;
    let (access, mut second_offset) = (lds_access(op), None);
    match access {
        // The value to compare with comes first here, unlike in the other memory formats.
        Some(Access::Atomic { op: Atomic::CompareSwap, .. }) => inst.src.swap(1, 2),
        // Each of the two offsets counts elements, or 64 elements.
        Some(access) if inst.name.starts_with("ds_read2") || inst.name.starts_with("ds_write2") => {
            let stride = access.bytes() as u32 * if inst.name.contains("st64") { 64 } else { 1 };
            inst.immediate = (inst.bits(0, 8) * stride) as i32;
            second_offset = Some(inst.bits(8, 8) * stride);
        }
        _ => {}
    }
    Kind::Lds(Lds { access, second_offset, is_gds: inst.bit(16) })
}

fn lds_access(op: u16) -> Option<Access> {
    use Atomic::*;
    let load = |len, signed, part| Access::Load { len, signed, part };
    let store = |len, part| Access::Store { len, part };
    let half = if op.is_multiple_of(2) { Part::Low } else { Part::High };
    Some(match op {
        0x0d..=0x0f => store(4, Part::Whole),
        0x1e => store(1, Part::Whole),
        0x1f => store(2, Part::Whole),
        0x4d..=0x4f => store(8, Part::Whole),
        0x54 => store(1, Part::High),
        0x55 => store(2, Part::High),
        0xde => store(12, Part::Whole),
        0xdf => store(16, Part::Whole),
        0x36..=0x38 => load(4, false, Part::Whole),
        0x39 | 0x3a => load(1, op == 0x39, Part::Whole),
        0x3b | 0x3c => load(2, op == 0x3b, Part::Whole),
        0x56..=0x59 => load(1, op >= 0x58, half),
        0x5a | 0x5b => load(2, false, half),
        0x76..=0x78 => load(8, false, Part::Whole),
        0xfe => load(12, false, Part::Whole),
        0xff => load(16, false, Part::Whole),
        0x17 | 0xb7 => Access::Atomic { len: 4, op: PackedF16Add, returns: op > 0x80 },
        0x18 | 0xb8 => Access::Atomic { len: 4, op: PackedBf16Add, returns: op > 0x80 },
        // One bit of an atomic's opcode says "returns", and another "64 bits".
        0x00..0x80 => Access::Atomic {
            len: if op & 0x40 == 0 { 4 } else { 8 },
            returns: op & 0x20 != 0,
            op: match op & 0x1f {
                0x00 => Add,
                0x01 => Subtract,
                0x02 => SubtractFrom,
                0x03 => Increment,
                0x04 => Decrement,
                0x05 => SignedMin,
                0x06 => SignedMax,
                0x07 => Min,
                0x08 => Max,
                0x09 => And,
                0x0a => Or,
                0x0b => Xor,
                0x0c => MaskOr,
                0x0d => Swap,
                0x10 => CompareSwap,
                0x12 => FloatMin,
                0x13 => FloatMax,
                0x15 | 0x1c => FloatAdd,
                _ => return None,
            },
        },
        _ => return None,
    })
}

/// The address and data of FLAT and MUBUF. An atomic's second operand follows its first.
fn global_sources(inst: &Inst, op: u16, file: u16) -> [u16; 3] {
    let data = file + inst.code(40, 8);
    [VECTOR + inst.code(32, 8), data, data + if op >= 0x60 { 2 } else { 1 }]
}

/// FLAT, with its scratch and global segments.
fn flat(inst: &mut Inst, op: u16, architecture: &Architecture) -> Kind {
    let file = data_file(inst, 55, architecture);
    (inst.src, inst.dst) = (global_sources(inst, op, file), file + inst.code(56, 8));
    let segments = [Segment::Generic, Segment::Scratch, Segment::Global];
    let segment = segments.get(inst.bits(14, 2) as usize).copied();
    let (is_generic, is_scratch) =
        (segment == Some(Segment::Generic), segment == Some(Segment::Scratch));
    inst.immediate = if is_generic { inst.bits(0, 12) as i32 } else { inst.signed_bits(0, 13) };
    let scalar_base = Some(inst.code(48, 7)).filter(|code| *code != 0x7f && !is_generic);
    let adds_vgpr = if architecture.has_scratch_sve { inst.bit(13) } else { scalar_base.is_none() };
    Kind::Flat(Flat {
        access: global_access(op, inst.bit(16)),
        segment,
        scalar_base,
        has_vector_address: adds_vgpr || !is_scratch,
        loads_to_lds: inst.bit(13) && !architecture.has_scratch_sve,
        is_coherent: !is_scratch && (inst.bit(16) || inst.bit(25)),
    })
}

/// MUBUF.
fn buffer(inst: &mut Inst, op: u16, architecture: &Architecture) -> Kind {
    inst.src = global_sources(inst, op, data_file(inst, 55, architecture));
    (inst.dst, inst.immediate) = (inst.src[1], inst.bits(0, 12) as i32);
    let (len, part) = ((op as u8 % 4 + 1) * 4, Part::Whole);
    Kind::Buffer(Buffer {
        access: match op {
            0..4 => Some(Access::Load { len, signed: false, part }),
            4..8 => Some(Access::Store { len, part }),
            _ => global_access(op, inst.bit(14)),
        },
        is_formatted: op < 8,
        descriptor: inst.code(48, 5) * 4,
        scalar_offset: inst.code(56, 8),
        has_index: inst.bit(13),
        has_offset: inst.bit(12),
        loads_to_lds: inst.bit(16),
        is_coherent: inst.bit(14),
    })
}

/// FLAT and MUBUF share these opcodes.
fn global_access(op: u16, returns: bool) -> Option<Access> {
    use Atomic::*;
    #[rustfmt::skip]
    const INTEGER: [Atomic; 13] = [
        Swap, CompareSwap, Add, Subtract, SignedMin, Min, SignedMax, Max, And, Or, Xor,
        Increment, Decrement,
    ];
    let (op, odd) = (op as u8, op % 2 == 1);
    let atomic = |len, op| Access::Atomic { len, op, returns };
    Some(match op {
        0x10..=0x13 => Access::Load { len: op / 2 - 7, signed: odd, part: Part::Whole },
        0x14..=0x17 => Access::Load { len: (op - 0x13) * 4, signed: false, part: Part::Whole },
        0x18..=0x1b => {
            Access::Store { len: op / 2 - 11, part: if odd { Part::High } else { Part::Whole } }
        }
        0x1c..=0x1f => Access::Store { len: (op - 0x1b) * 4, part: Part::Whole },
        0x20..=0x25 => Access::Load {
            len: if op < 0x24 { 1 } else { 2 },
            signed: op / 2 == 0x11,
            part: if odd { Part::High } else { Part::Low },
        },
        0x40..=0x4c => atomic(4, INTEGER[usize::from(op - 0x40)]),
        0x4d => atomic(4, FloatAdd),
        0x4e => atomic(4, PackedF16Add),
        0x52 => atomic(4, PackedBf16Add),
        0x4f => atomic(8, FloatAdd),
        0x50 => atomic(8, FloatMin),
        0x51 => atomic(8, FloatMax),
        0x60..=0x6c => atomic(8, INTEGER[usize::from(op - 0x60)]),
        _ => return None,
    })
}

/// MIMG.
fn image(inst: &mut Inst, _: u16, architecture: &Architecture) -> Kind {
    inst.src[0] = VECTOR + inst.code(32, 8);
    inst.dst = data_file(inst, 16, architecture) + inst.code(40, 8);
    Kind::Image(Image {
        descriptor: inst.code(48, 5) * 4,
        sampler: inst.code(53, 5) * 4,
        channels: inst.bits(8, 4) as u8,
        is_unnormalised: inst.bit(12),
        is_array: inst.bit(14),
        is_16_bit: inst.bit(15) || inst.bit(63),
    })
}
