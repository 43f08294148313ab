//! What a mnemonic implies, and the fields that every family of encodings lays out alike.

use super::inst::*;
use super::operand::{LITERAL, VECTOR};
use super::{Number, access};

/// A scalar instruction's section of the opcode table and its opcode, with the one of `formats`
/// that is for its number of sources.
pub fn scalar_format<F: Copy>(inst: &Inst, formats: [F; 3]) -> (&'static str, u16, F) {
    match inst.code(23, 7) {
        0x7f => ("SOPP", inst.code(16, 7), formats[0]),
        0x7e => ("SOPC", inst.code(16, 7), formats[2]),
        0x7d => ("SOP1", inst.code(8, 8), formats[1]),
        op @ 0x60.. => ("SOPK", op - 0x60, formats[0]),
        op => ("SOP2", op, formats[2]),
    }
}

/// Puts the constant of `*madmk*`, `*fmaak*` and the like among the sources, and makes the
/// destination the third source of an instruction that adds to it.
pub fn implied_sources(inst: &mut Inst) {
    let name = inst.name;
    if name.contains("mk_f") {
        inst.src = [inst.src[0], LITERAL, inst.src[1]];
    } else if name.contains("ak_f") {
        inst.src[2] = LITERAL;
    } else if name.contains("mac_") || name.starts_with("v_dot") && name.contains("c_") {
        inst.src[2] = inst.dst;
        inst.op_sel = inst.op_sel & !4 | inst.op_sel >> 1 & 4;
    }
}

/// Whether VOP3 names a register for a carry or a flag, in place of `abs` and `op_sel`.
pub fn has_carry(name: &str) -> bool {
    ["_co_", "div_scale", "mad_u64", "mad_i64"].iter().any(|part| name.contains(part))
}

/// The operands and modifiers of VOP3 and VOP3P. The codes of scalar operands are as encoded.
pub fn long_vector(inst: &mut Inst, is_packed: bool) {
    inst.dst = VECTOR + inst.code(0, 8);
    inst.src = [inst.source(32), inst.source(41), inst.source(50)];
    (inst.neg, inst.clamp) = (inst.bits(61, 3) as u8, inst.bit(15));
    if has_carry(inst.name) {
        inst.mask_dst = inst.code(8, 7);
    } else {
        inst.mask_dst = inst.code(0, 7);
        (inst.abs, inst.op_sel) = (inst.bits(8, 3) as u8, inst.bits(11, 4) as u8);
    }
    if is_packed {
        inst.op_sel = inst.op_sel & 7 | u8::from(inst.name.contains("mixhi")) << 3;
        inst.op_sel_hi = Some((inst.bits(59, 2) | inst.bits(14, 1) << 2) as u8);
    } else {
        inst.omod = inst.bits(59, 2) as u8;
    }
}

/// The word that follows an instruction for DPP with rows of 16 lanes. It starts at bit `at`.
pub fn dpp(inst: &mut Inst, at: u32) -> Dpp {
    inst.src[0] = VECTOR + inst.code(at, 8);
    // The long encodings have sign modifiers of their own.
    if at == 32 {
        let pair = |first| inst.bits(first, 1) as u8 | (inst.bits(first + 2, 1) as u8) << 1;
        (inst.neg, inst.abs) = (pair(52), pair(53));
    }
    Dpp {
        pattern: LanePattern::Control(inst.code(at + 8, 9)),
        reads_disabled: false,
        zero_if_absent: inst.bit(at + 19),
        row_mask: inst.bits(at + 28, 4) as u8,
        bank_mask: inst.bits(at + 24, 4) as u8,
    }
}

/// DS. `file` is the first register of the file that holds the data.
pub fn lds(inst: &mut Inst, file: u16, is_gds: bool, permute_width: u8) -> Kind {
    inst.src = [VECTOR + inst.code(32, 8), file + inst.code(40, 8), file + inst.code(48, 8)];
    inst.dst = file + inst.code(56, 8);
    inst.immediate = inst.bits(0, 16) as i32;
    let has = |parts: &[&str]| parts.iter().any(|part| inst.name.contains(part));
    let (access, mut second_offset) = (access::of(inst.name, false), None);
    // Each of the two offsets counts elements, or 64 elements.
    if let Some(access) = access.filter(|_| has(&["read2", "write2", "2addr"])) {
        let stride = access.bytes() as u32 * if has(&["st64", "stride64"]) { 64 } else { 1 };
        inst.immediate = (inst.bits(0, 8) * stride) as i32;
        second_offset = Some(inst.bits(8, 8) * stride);
    }
    Kind::Lds(Lds { access, second_offset, is_gds, permute_width })
}

/// The address and data of FLAT and MUBUF. An atomic's second operand follows its first.
pub fn memory_sources(address: u16, data: u16, access: Option<Access>) -> [u16; 3] {
    [VECTOR + address, data, data + access.map_or(0, |it| it.bytes() as u16 / 4)]
}

/// The shape and the types in a mnemonic such as `v_mfma_f32_32x32x4f16` or
/// `v_wmma_f32_16x16x16_fp8_bf8`, as one block.
pub fn matrix(name: &str, layout: Layout) -> Option<Matrix> {
    let (sum, rest) = name.get("v_mfma_".len()..)?.split_once('_')?;
    let mut sizes = rest.splitn(3, 'x');
    let (side, rest) = (sizes.next()?.parse().ok()?, sizes.nth(1)?);
    let (depth, types) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
    let mut types = types.split('_').filter_map(Number::named);
    // The types of `f8f6f4` are in its modifiers.
    let a = types.next().unwrap_or(Number::Fp8);
    Some(Matrix {
        layout,
        side,
        depth: depth.parse().ok()?,
        blocks: 1,
        inputs: [a, types.next().unwrap_or(a)],
        sum: Number::named(sum)?,
        broadcast_size: 0,
        broadcast_block: 0,
        b_lane_pattern: 0,
        scales: None,
    })
}
