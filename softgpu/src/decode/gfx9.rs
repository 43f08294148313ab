//! The GFX9 encodings: Vega and CDNA.

use super::inst::*;
use super::opcodes::Opcodes;
use super::operand::{ACCUMULATOR, LITERAL, VCC, VECTOR};
use super::{Number, access, common};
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

pub fn decode(words: Words, architecture: &Architecture, opcodes: &Opcodes) -> Decoded {
    let mut inst = Inst::unknown(words, if words[0] >> 30 == 3 { 8 } else { 4 });
    let (section, op, format): (_, _, Format) = match words[0] >> 26 {
        0x00..0x20 => match inst.code(25, 6) {
            0x3f if inst.bit(16) => return inst.into(),
            0x3f => ("VOP", VOP1 + inst.code(9, 8), short_vector),
            0x3e => ("VOP", inst.code(17, 8), short_vector),
            op => ("VOP", VOP2 + op, short_vector),
        },
        0x20..=0x2f => {
            common::scalar_format::<Format>(&inst, [scalar::<0>, scalar::<1>, scalar::<2>])
        }
        0x30 => ("SMEM", inst.code(18, 8), scalar_memory),
        0x34 => ("VOP", inst.code(16, 10), long_vector),
        0x36 => ("DS", inst.code(17, 8), lds),
        0x37 => ("FLAT", inst.code(18, 7), flat),
        0x38 => ("MUBUF", inst.code(18, 7), buffer),
        0x3c if architecture.has_images => ("MIMG", inst.code(18, 7), image),
        _ => return inst.into(),
    };
    if let Some(name) = opcodes.name(section, op) {
        inst.name = name;
        inst.kind = format(&mut inst, op, architecture);
    }
    if inst.name == "v_mfma_ld_scale_b32" {
        return scaled_matrix(inst, architecture, opcodes).unwrap_or(inst).into();
    }
    inst.into()
}

/// SOP1, SOP2, SOPC, SOPK and SOPP.
fn scalar<const SOURCES: usize>(inst: &mut Inst, _: u16, _: &Architecture) -> Kind {
    inst.dst = inst.code(16, 7);
    inst.src = [inst.code(0, 8), inst.code(8, 8), 0];
    inst.immediate = inst.signed_bits(0, 16);
    if inst.src[..SOURCES].contains(&LITERAL) || inst.name == "s_setreg_imm32_b32" {
        inst.take_literal();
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
    inst.src = [inst.source(0), VECTOR + inst.code(9, 8), VCC];
    match inst.src[0] {
        249 => sdwa(inst, op),
        250 => (inst.extension, inst.len) = (Extension::Dpp(common::dpp(inst, 32)), 8),
        _ => {}
    }
    let kind = vector(inst, op);
    if inst.src.contains(&LITERAL) {
        inst.take_literal();
    }
    kind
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

/// VOP3 and VOP3P.
fn long_vector(inst: &mut Inst, op: u16, architecture: &Architecture) -> Kind {
    common::long_vector(inst, op >= VOP3P);
    if inst.name.starts_with("v_mfma_") {
        return matrix(inst, architecture).map_or(Kind::Vector, Kind::Matrix);
    }
    if inst.name.starts_with("v_bitop3") {
        inst.immediate = (inst.omod << 6 | inst.abs << 3 | inst.neg).into();
        (inst.omod, inst.abs, inst.neg) = (0, 0, 0);
    }
    vector(inst, op)
}

/// Adds what a vector opcode implies, whatever its encoding.
fn vector(inst: &mut Inst, op: u16) -> Kind {
    inst.keeps_other_half = op >= FIRST_TO_KEEP_HALF;
    common::implied_sources(inst);
    match inst.name {
        name if op < VOP2 => {
            let (outcomes, writes_exec) = (op as u8 & 15, name.starts_with("v_cmpx"));
            return Kind::Compare(Compare { outcomes, writes_exec });
        }
        name if name.starts_with("v_read") => inst.dst = (inst.dst - VECTOR) % 128,
        "v_accvgpr_read_b32" => inst.src[0] = accumulator(inst.src[0]),
        "v_accvgpr_write_b32" => inst.dst = accumulator(inst.dst),
        "v_accvgpr_mov_b32" => {
            (inst.dst, inst.src[0]) = (accumulator(inst.dst), accumulator(inst.src[0]))
        }
        _ => {}
    }
    Kind::Vector
}

/// The accumulator register with the number of a vector register.
fn accumulator(code: u16) -> u16 {
    if code >= VECTOR { code + ACCUMULATOR - VECTOR } else { code }
}

/// VOP3P-MAI, whose modifier bits choose register files, lane patterns and types.
fn matrix(inst: &mut Inst, architecture: &Architecture) -> Option<Matrix> {
    use Number::*;
    let mut matrix = common::matrix(inst.name, Layout::Cdna)?;
    let in_file = |code, is_accumulator| if is_accumulator { accumulator(code) } else { code };
    let sums_in_accumulators = !architecture.has_unified_vgprs || inst.bit(15);
    let [a, b, c] = inst.src;
    inst.src =
        [in_file(a, inst.bit(59)), in_file(b, inst.bit(60)), in_file(c, sums_in_accumulators)];
    inst.dst = in_file(inst.dst, sums_in_accumulators);
    (inst.neg, inst.abs, inst.clamp) = (0, 0, false);
    let [cbsz, abid, blgp] = [(8, 3), (11, 4), (61, 3)].map(|(at, len)| inst.bits(at, len) as u8);
    if inst.name.ends_with("f8f6f4") {
        let number = |code: u8| [Fp8, Bf8, Fp6, Bf6, Fp4].get(usize::from(code)).copied();
        return Some(Matrix { inputs: [number(cbsz)?, number(blgp)?], ..matrix });
    }
    (matrix.broadcast_size, matrix.broadcast_block) = (cbsz, abid);
    *(if matrix.sum == F64 { &mut inst.neg } else { &mut matrix.b_lane_pattern }) = blgp;
    // A lane holds at least this many elements of A. A shape that needs fewer has several blocks.
    let per_lane = match matrix.inputs[0] {
        F64 | F32 => 1,
        Bf16 if inst.name.ends_with("_1k") || inst.name.ends_with("_bf16") => 4,
        Bf16 | Xf32 => 2,
        _ => 4,
    };
    matrix.blocks =
        (64 * per_lane / (u32::from(matrix.side) * u32::from(matrix.depth))).max(1) as u8;
    Some(matrix)
}

/// `v_mfma_scale_*`: a prefix that names the scales, and then a matrix instruction.
fn scaled_matrix(prefix: Inst, architecture: &Architecture, opcodes: &Opcodes) -> Option<Inst> {
    let mut inst = prefix;
    inst.len = 16;
    inst.skip_prefix();
    let is_long_vector = inst.bits(26, 6) == 0x34;
    inst.name = opcodes.name("VOP", inst.code(16, 10)).filter(|it| it.ends_with("f8f6f4"))?;
    common::long_vector(&mut inst, true);
    let [low, high] = [prefix.op_sel, prefix.op_sel_hi?];
    let scales = [0, 1].map(|nth| (prefix.src[nth], low >> nth & 1 | (high >> nth & 1) << 1));
    inst.kind = Kind::Matrix(Matrix { scales: Some(scales), ..matrix(&mut inst, architecture)? });
    is_long_vector.then_some(inst)
}

/// The code of the first register in the file that holds a memory instruction's data.
fn data_file(inst: &Inst, accumulator_bit: u32, architecture: &Architecture) -> u16 {
    if architecture.has_unified_vgprs && inst.bit(accumulator_bit) { ACCUMULATOR } else { VECTOR }
}

/// DS.
fn lds(inst: &mut Inst, _: u16, architecture: &Architecture) -> Kind {
    let kind = common::lds(inst, data_file(inst, 25, architecture), inst.bit(16), 64);
    // The value to compare with comes first here, unlike in the other memory formats.
    if inst.name.starts_with("ds_cmpst") {
        inst.src.swap(1, 2);
    }
    kind
}

/// FLAT, with its scratch and global segments.
fn flat(inst: &mut Inst, _: u16, architecture: &Architecture) -> Kind {
    let (file, access) = (data_file(inst, 55, architecture), access::of(inst.name, inst.bit(16)));
    inst.src = common::memory_sources(inst.code(32, 8), file + inst.code(40, 8), access);
    inst.dst = file + inst.code(56, 8);
    let segment = SEGMENTS.get(inst.bits(14, 2) as usize).copied();
    let (is_generic, is_scratch) =
        (segment == Some(Segment::Generic), segment == Some(Segment::Scratch));
    inst.immediate = if is_generic { inst.bits(0, 12) as i32 } else { inst.signed_bits(0, 13) };
    let scalar_base = Some(inst.code(48, 7)).filter(|code| *code != 0x7f && !is_generic);
    let adds_vgpr = if architecture.has_scratch_sve { inst.bit(13) } else { scalar_base.is_none() };
    Kind::Flat(Flat {
        access,
        segment,
        scalar_base,
        has_vector_address: adds_vgpr || !is_scratch,
        loads_to_lds: inst.bit(13) && !architecture.has_scratch_sve || inst.name.contains("_lds_"),
        is_coherent: !is_scratch && (inst.bit(16) || inst.bit(25)),
    })
}

/// MUBUF.
fn buffer(inst: &mut Inst, op: u16, architecture: &Architecture) -> Kind {
    let (file, access) = (data_file(inst, 55, architecture), access::of(inst.name, inst.bit(14)));
    inst.src = common::memory_sources(inst.code(32, 8), file + inst.code(40, 8), access);
    (inst.dst, inst.immediate) = (inst.src[1], inst.bits(0, 12) as i32);
    Kind::Buffer(Buffer {
        access,
        is_formatted: op < 8,
        descriptor: inst.code(48, 5) * 4,
        scalar_offset: inst.code(56, 8),
        has_index: inst.bit(13),
        has_offset: inst.bit(12),
        loads_to_lds: inst.bit(16),
        is_coherent: inst.bit(14),
    })
}

/// MIMG.
fn image(inst: &mut Inst, _: u16, architecture: &Architecture) -> Kind {
    inst.dst = data_file(inst, 16, architecture) + inst.code(40, 8);
    Kind::Image(Image {
        coordinates: [0, 1, 2, 3].map(|nth| VECTOR + inst.code(32, 8) + nth),
        dimensions: None,
        descriptor: inst.code(48, 5) * 4,
        sampler: inst.code(53, 5) * 4,
        channels: inst.bits(8, 4) as u8,
        is_unnormalised: inst.bit(12),
        is_array: inst.bit(14),
        is_16_bit: inst.bit(15) || inst.bit(63),
    })
}
