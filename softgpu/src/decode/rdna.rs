//! The encodings of RDNA 3 and RDNA 4. They differ only in the formats of memory instructions.

use super::inst::*;
use super::opcodes::Opcodes;
use super::operand::{EXEC, LITERAL, M0, NULL, VCC, VECTOR, ZERO};
use super::{Number, access, common};
use crate::base::architecture::{Architecture, Encoding};

pub const OPCODES: &str = include_str!("rdna.txt");

// The table numbers all vector opcodes as VOP3 does. Comparisons come first, and then these.
const VOP2: u16 = 0x100;
const VOP1: u16 = 0x180;
/// `v_s_*`.
const SCALAR_RESULTS: std::ops::Range<u16> = 0x280..0x28a;
/// The opcode of `s_cvt_hi_f32_f16` in SOP1.
const CONVERT_HIGH_HALF: u16 = 0x6a;

/// Fills in the fields of one format, given the opcode and whether the chip is RDNA 4.
type Format = fn(&mut Inst, u16, bool) -> Kind;

pub fn decode(words: Words, architecture: &Architecture, opcodes: &Opcodes) -> Decoded {
    let mut inst = Inst::unknown(words, if words[0] >> 30 == 3 { 8 } else { 4 });
    let is_rdna4 = architecture.encoding == Encoding::Rdna4;
    let (section, op, format): (_, _, Format) = match words[0] >> 26 {
        0x00..0x20 => match inst.code(25, 6) {
            0x3f if inst.bit(16) => return inst.into(),
            0x3f => ("VOP", VOP1 + inst.code(9, 7), short_vector),
            0x3e => ("VOP", inst.code(17, 8), short_vector),
            op => ("VOP", VOP2 + op, short_vector),
        },
        0x20..=0x2f => {
            common::scalar_format::<Format>(&inst, [scalar::<0>, scalar::<1>, scalar::<2>])
        }
        0x32 => return dual(inst, opcodes),
        0x33 if inst.bits(23, 3) == 0 => ("VOP3P", inst.code(16, 7), packed),
        0x35 => ("VOP", inst.code(16, 10), long_vector),
        0x36 => ("DS", inst.code(18, 8), lds),
        0x3d if is_rdna4 => ("SMEM", inst.code(13, 6), scalar_memory),
        0x3b if is_rdna4 => ("FLAT", inst.code(14, 8), flat_rdna4),
        0x31 if is_rdna4 => ("MUBUF", inst.code(14, 8), buffer_rdna4),
        0x34 | 0x39 if is_rdna4 => ("MIMG", inst.code(14, 8), image_rdna4),
        _ if is_rdna4 => return inst.into(),
        0x3d => ("SMEM", inst.code(18, 8), scalar_memory),
        0x37 => ("FLAT", inst.code(18, 7), flat_rdna3),
        0x38 => ("MUBUF", inst.code(18, 8), buffer_rdna3),
        0x3c => ("MIMG", inst.code(18, 8), image_rdna3),
        _ => return inst.into(),
    };
    if let Some(name) = opcodes.name(section, op) {
        inst.name = name;
        inst.kind = format(&mut inst, op, is_rdna4);
    }
    inst.into()
}

/// RDNA has `M0` one place later than GFX9, behind a register that reads zero.
fn source(code: u16) -> u16 {
    match code {
        124 => ZERO,
        125 => M0,
        _ => code,
    }
}

fn destination(code: u16) -> u16 {
    if code == 124 { NULL } else { source(code) }
}

/// Takes the word after the instruction as its literal, if one of the first sources wants it.
fn add_literal(inst: &mut Inst, sources: usize) {
    if inst.src[..sources].contains(&LITERAL) {
        inst.take_literal();
    }
}

/// SOP1, SOP2, SOPC, SOPK and SOPP.
fn scalar<const SOURCES: usize>(inst: &mut Inst, op: u16, _: bool) -> Kind {
    inst.dst = destination(inst.code(16, 7));
    inst.src = [source(inst.code(0, 8)), source(inst.code(8, 8)), 0];
    inst.immediate = inst.signed_bits(0, 16);
    if inst.name.contains("_fma") {
        common::implied_sources(inst);
        add_literal(inst, 3);
    } else if inst.name == "s_setreg_imm32_b32" {
        inst.take_literal();
    } else if !inst.name.starts_with("s_sendmsg_rtn") {
        add_literal(inst, SOURCES);
    }
    if inst.name.starts_with("s_cmp_") && op >= 0x40 {
        return Kind::ScalarCompare(op as u8 & 15);
    }
    inst.op_sel = u8::from(SOURCES == 1 && op == CONVERT_HIGH_HALF);
    if inst.name.starts_with("v_") { Kind::Vector } else { Kind::Scalar }
}

/// SMEM.
fn scalar_memory(inst: &mut Inst, _: u16, is_rdna4: bool) -> Kind {
    (inst.dst, inst.src[0]) = (destination(inst.code(6, 7)), inst.code(0, 6) * 2);
    inst.immediate = inst.signed_bits(32, if is_rdna4 { 24 } else { 21 });
    Kind::ScalarMemory(ScalarMemory {
        offset: Some(source(inst.code(57, 7))),
        is_coherent: if is_rdna4 { inst.bits(21, 2) != 0 } else { inst.bit(14) },
    })
}

/// Whether the first source, the second source and the destination of a short instruction are
/// 16 bits wide.
fn half_operands(name: &str) -> [bool; 3] {
    let mut is_half = name.rsplit('_').map(|word| word.ends_with("16"));
    let (last, previous) = (is_half.next() == Some(true), is_half.next() == Some(true));
    match name {
        "v_pk_fmac_f16" | "v_dot2c_f32_f16" | "v_cvt_pkrtz_f16_f32" => [false; 3],
        "v_sat_pk_u8_i16" => [false, false, true],
        "v_cvt_pk_f32_fp8" | "v_cvt_pk_f32_bf8" => [true, false, false],
        _ if name.starts_with("v_cvt_") => [last, false, previous],
        _ => [last; 3],
    }
}

/// VOP1, VOP2 and VOPC, with their DPP forms.
fn short_vector(inst: &mut Inst, op: u16, _: bool) -> Kind {
    inst.dst = VECTOR + inst.code(17, 8);
    inst.src = [source(inst.source(0)), VECTOR + inst.code(9, 8), VCC];
    extend(inst);
    // For a 16-bit operand, the top bit of a register's number picks its high half.
    let (is_half, [first, second, _]) = (half_operands(inst.name), &mut inst.src);
    for ((code, bit), is_half) in
        [(first, 1), (second, 2), (&mut inst.dst, 8)].into_iter().zip(is_half)
    {
        if is_half && *code >= VECTOR + 128 {
            *code -= 128;
            inst.op_sel |= bit;
        }
    }
    if inst.name.contains("mk_f") {
        inst.op_sel = inst.op_sel & !2 | inst.op_sel << 1 & 4;
    }
    vector(inst, op)
}

/// Reads the DPP word that follows the instruction, if its first source says that one does.
fn extend(inst: &mut Inst) {
    let at = u32::from(inst.len) * 8;
    let dpp = match inst.src[0] {
        250 => Dpp { reads_disabled: inst.bit(at + 18), ..common::dpp(inst, at) },
        code @ (233 | 234) => {
            inst.src[0] = VECTOR + inst.code(at, 8);
            Dpp {
                pattern: LanePattern::WithinEight(inst.bits(at + 8, 24)),
                reads_disabled: code == 234,
                zero_if_absent: true,
                row_mask: 15,
                bank_mask: 15,
            }
        }
        _ => return,
    };
    (inst.extension, inst.len) = (Extension::Dpp(dpp), inst.len + 4);
}

fn long_operands(inst: &mut Inst, is_packed: bool) {
    common::long_vector(inst, is_packed);
    (inst.src, inst.mask_dst) = (inst.src.map(source), destination(inst.mask_dst));
    extend(inst);
}

/// VOP3.
fn long_vector(inst: &mut Inst, op: u16, _: bool) -> Kind {
    long_operands(inst, false);
    // These two number their bytes with the bits swapped.
    if ["v_cvt_f32_fp8", "v_cvt_f32_bf8"].contains(&inst.name) {
        inst.op_sel = (inst.op_sel & 1) << 1 | inst.op_sel >> 1 & 1;
    }
    vector(inst, op)
}

/// VOP3P.
fn packed(inst: &mut Inst, _: u16, is_rdna4: bool) -> Kind {
    long_operands(inst, true);
    let layout = if is_rdna4 { Layout::Rdna4 } else { Layout::Rdna3 };
    let matrix = inst.name.starts_with("v_wmma_").then(|| common::matrix(inst.name, layout));
    let Some(mut matrix) = matrix.flatten() else { return vector(inst, VOP2) };
    // For integers, the bits that would negate say which inputs are signed.
    if matrix.sum == Number::I32 {
        let signed = if matrix.inputs[0] == Number::U8 { Number::I8 } else { Number::I4 };
        for nth in (0..2).filter(|nth| inst.neg >> nth & 1 == 1) {
            matrix.inputs[nth] = signed;
        }
        (inst.neg, inst.abs) = (0, 0);
    }
    add_literal(inst, 3);
    Kind::Matrix(matrix)
}

/// Adds what a vector opcode implies, whatever its encoding.
fn vector(inst: &mut Inst, op: u16) -> Kind {
    inst.keeps_other_half = true;
    common::implied_sources(inst);
    add_literal(inst, 3);
    if inst.name.starts_with("v_read") || SCALAR_RESULTS.contains(&op) {
        inst.keeps_other_half = false;
        inst.dst = destination((inst.dst - VECTOR) % 128);
    }
    if op >= VOP2 {
        return Kind::Vector;
    }
    let writes_exec = inst.name.starts_with("v_cmpx");
    if writes_exec {
        inst.mask_dst = EXEC;
    }
    Kind::Compare(Compare { outcomes: op as u8 & 15, writes_exec })
}

/// VOPD: two instructions, which may share a literal.
fn dual(unknown: Inst, opcodes: &Opcodes) -> Decoded {
    let first_dst = unknown.code(56, 8);
    // One destination is even and the other odd, so the second's last bit is left out.
    let second_dst = unknown.code(49, 7) << 1 | !first_dst & 1;
    let half = |op, dst, at| {
        let mut inst = unknown;
        (inst.name, inst.dst) = (opcodes.name("VOPD", op)?, VECTOR + dst);
        inst.src = [source(inst.source(at)), VECTOR + inst.code(at + 9, 8), VCC];
        inst.kind = vector(&mut inst, VOP2);
        Some(inst)
    };
    match (half(unknown.code(22, 4), first_dst, 0), half(unknown.code(17, 5), second_dst, 32)) {
        (Some(mut inst), Some(second)) => {
            inst.len = inst.len.max(second.len);
            Decoded { inst, second: Some(second) }
        }
        _ => unknown.into(),
    }
}

/// DS. RDNA 3 permutes within each half of a wave of 64.
fn lds(inst: &mut Inst, _: u16, is_rdna4: bool) -> Kind {
    common::lds(inst, VECTOR, inst.bit(17), if is_rdna4 { 64 } else { 32 })
}

/// What RDNA 4's cache controls say: whether an atomic returns the old value, and whether any
/// other access goes beyond the compute unit's cache.
fn is_coherent_rdna4(inst: &Inst) -> bool {
    if inst.name.contains("_atomic_") { inst.bit(52) } else { inst.bits(50, 2) != 0 }
}

fn flat(
    segment: u32,
    base: u16,
    adds_vgpr: bool,
    access: Option<Access>,
    is_coherent: bool,
) -> Kind {
    let segment = SEGMENTS.get(segment as usize).copied();
    let is_scratch = segment == Some(Segment::Scratch);
    Kind::Flat(Flat {
        access,
        segment,
        scalar_base: Some(source(base))
            .filter(|it| *it < EXEC && segment != Some(Segment::Generic)),
        has_vector_address: adds_vgpr || !is_scratch,
        loads_to_lds: false,
        is_coherent: is_coherent && !is_scratch,
    })
}

/// FLAT, with its scratch and global segments.
fn flat_rdna3(inst: &mut Inst, _: u16, _: bool) -> Kind {
    let (segment, access) = (inst.bits(16, 2), access::of(inst.name, inst.bit(14)));
    inst.src = common::memory_sources(inst.code(32, 8), VECTOR + inst.code(40, 8), access);
    inst.dst = VECTOR + inst.code(56, 8);
    inst.immediate = if segment == 0 { inst.bits(0, 12) as i32 } else { inst.signed_bits(0, 13) };
    flat(segment, inst.code(48, 7), inst.bit(55), access, inst.bit(14))
}

/// VFLAT, VSCRATCH and VGLOBAL.
fn flat_rdna4(inst: &mut Inst, _: u16, _: bool) -> Kind {
    let access = access::of(inst.name, inst.bit(52));
    inst.src = common::memory_sources(inst.code(64, 8), VECTOR + inst.code(55, 8), access);
    (inst.dst, inst.immediate, inst.len) =
        (VECTOR + inst.code(32, 8), inst.signed_bits(72, 24), 12);
    flat(inst.bits(24, 2), inst.code(0, 7), inst.bit(49), access, is_coherent_rdna4(inst))
}

/// MUBUF.
fn buffer_rdna3(inst: &mut Inst, op: u16, _: bool) -> Kind {
    let access = access::of(inst.name, inst.bit(14));
    inst.src = common::memory_sources(inst.code(32, 8), VECTOR + inst.code(40, 8), access);
    (inst.dst, inst.immediate) = (inst.src[1], inst.bits(0, 12) as i32);
    Kind::Buffer(Buffer {
        access,
        is_formatted: op < 8,
        descriptor: inst.code(48, 5) * 4,
        scalar_offset: source(inst.code(56, 8)),
        has_index: inst.bit(55),
        has_offset: inst.bit(54),
        loads_to_lds: false,
        is_coherent: inst.bit(14),
    })
}

/// VBUFFER.
fn buffer_rdna4(inst: &mut Inst, op: u16, _: bool) -> Kind {
    let access = access::of(inst.name, inst.bit(52));
    inst.src = common::memory_sources(inst.code(64, 8), VECTOR + inst.code(32, 8), access);
    (inst.dst, inst.immediate, inst.len) = (inst.src[1], inst.signed_bits(72, 24), 12);
    Kind::Buffer(Buffer {
        access,
        is_formatted: op < 8,
        descriptor: inst.code(41, 7),
        scalar_offset: source(inst.code(0, 7)),
        has_index: inst.bit(63),
        has_offset: inst.bit(62),
        loads_to_lds: false,
        is_coherent: is_coherent_rdna4(inst),
    })
}

/// How many coordinates name a place in one layer, and whether a layer follows, for each `DIM`.
const DIMENSIONS: [(u8, bool); 8] =
    [(1, false), (2, false), (3, false), (2, true), (1, true), (2, true), (2, false), (2, true)];

/// MIMG. With its first bit set, a third word names a register for each later coordinate.
fn image_rdna3(inst: &mut Inst, _: u16, _: bool) -> Kind {
    let (first, is_scattered) = (VECTOR + inst.code(32, 8), inst.bit(0));
    (inst.dst, inst.len) = (VECTOR + inst.code(40, 8), if is_scattered { 12 } else { 8 });
    let (dimensions, is_array) = DIMENSIONS[inst.bits(2, 3) as usize];
    Kind::Image(Image {
        coordinates: [0, 1, 2, 3].map(|nth| match nth {
            1.. if is_scattered => VECTOR + inst.code(56 + 8 * u32::from(nth), 8),
            _ => first + nth,
        }),
        dimensions: Some(dimensions),
        descriptor: inst.code(48, 5) * 4,
        sampler: inst.code(58, 5) * 4,
        channels: inst.bits(8, 4) as u8,
        is_unnormalised: inst.bit(7),
        is_array,
        is_16_bit: inst.bits(16, 2) != 0,
    })
}

/// VIMAGE and VSAMPLE.
fn image_rdna4(inst: &mut Inst, _: u16, _: bool) -> Kind {
    (inst.dst, inst.len) = (VECTOR + inst.code(32, 8), 12);
    let (dimensions, is_array) = DIMENSIONS[inst.bits(0, 3) as usize];
    Kind::Image(Image {
        coordinates: [64, 72, 80, 88].map(|at| VECTOR + inst.code(at, 8)),
        dimensions: Some(dimensions),
        descriptor: inst.code(41, 7),
        sampler: inst.code(55, 7),
        channels: inst.bits(22, 4) as u8,
        is_unnormalised: inst.bit(13),
        is_array,
        is_16_bit: inst.bits(5, 2) != 0,
    })
}
