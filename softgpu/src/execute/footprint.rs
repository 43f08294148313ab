//! The registers that an instruction reads and writes.

use std::ops::Range;

use super::bind::handlers;
use super::vector::{matrix, scaled};
use super::wave::{Shape, Width};
use super::{Wave, WorkGroup, scalar};
use crate::decode::operand::*;
use crate::decode::{Access, Atomic, Compare, Decoded, Extension, Inst, Kind, Segment};

/// Neighbouring registers, by their operand codes. [`SCC`] counts as one.
pub type Registers = Range<u16>;

#[derive(Clone, Default)]
pub struct Footprint {
    /// What a memory instruction makes its address of.
    pub addresses: Vec<Registers>,
    /// All other sources.
    pub reads: Vec<Registers>,
    /// Some lanes or bits of these may keep their old values.
    pub writes: Vec<Registers>,
    /// A lane's result may come from another lane, or from one that is disabled.
    pub crosses_lanes: bool,
}

/// `count` registers from `first` on, unless the operand is a constant.
fn operand(first: u16, count: usize) -> Option<Registers> {
    match first {
        _ if count == 0 => None,
        SCC => Some(SCC..SCC + 1),
        VCCZ => Some(VCC..VCC + 2),
        0..ZERO => Some(first..ZERO.min(first + count as u16)),
        ZERO..TEMPORARY => None,
        _ => Some(first..first + count as u16),
    }
}

/// The instruction with the registers that it uses when `M0` holds this, if they depend on that.
pub fn relative(mut inst: Inst, m0: u32) -> Option<Inst> {
    let (low, high) = (m0 as u16 % 1024, (m0 >> 16) as u16 % 1024);
    let (from, to) = match inst.name.split_once("_movrel")?.1.rsplit_once('_')?.0 {
        "s" => (low, 0),
        "d" => (0, low),
        "sd" => (low, low),
        _ => (low, high),
    };
    let wrap = if inst.dst < ZERO { ZERO } else { u16::MAX };
    inst.src[0] = if from == 0 { inst.src[0] } else { (inst.src[0] + from) % wrap };
    inst.dst = (inst.dst + to) % wrap;
    Some(inst)
}

/// The operands' types, which a handler whose lanes are independent leaves in its wave.
fn shape(inst: &Inst) -> Option<Shape> {
    let (mut wave, mut group) = (Wave::new(), WorkGroup::new(0));
    for (inst, handler) in handlers(&Decoded::from(*inst))? {
        handler(&mut wave, &inst, &mut group).ok()?;
    }
    wave.shape
}

impl Footprint {
    pub fn of(Decoded { inst, second }: &Decoded, wave_size: usize) -> Self {
        let mut footprint = Self::default();
        for inst in [inst].into_iter().chain(second) {
            match inst.kind {
                Kind::Unknown => {}
                Kind::Scalar => footprint.scalar(inst, wave_size),
                Kind::Vector | Kind::Compare(_) | Kind::ScalarCompare(_) | Kind::Matrix(_) => {
                    footprint.vector(inst, wave_size)
                }
                _ => footprint.memory(inst),
            }
        }
        footprint
    }

    pub fn all(&self) -> impl Iterator<Item = &Registers> {
        self.addresses.iter().chain(&self.reads).chain(&self.writes)
    }

    /// Takes how many registers each source and the destination have.
    fn plain(&mut self, inst: &Inst, sources: &[usize], result: usize) {
        let sources = inst.src.into_iter().zip(sources);
        self.reads.extend(sources.filter_map(|(first, count)| operand(first, *count)));
        self.writes.extend(operand(inst.dst, result));
    }

    fn scalar(&mut self, inst: &Inst, wave_size: usize) {
        let name = inst.name;
        let (sources, result) = scalar::widths(inst);
        self.plain(inst, &sources, result);
        if name.starts_with("s_cmpk") || name == "s_setreg_b32" {
            self.reads.extend(operand(inst.dst, 1));
        } else if name.starts_with("s_cbranch_vcc") {
            self.reads.extend(operand(VCC, wave_size / 32));
        } else if name.contains("exec_b") {
            self.writes.extend(operand(EXEC, result));
        }
        self.writes.extend(operand(SCC, 1));
    }

    fn vector(&mut self, inst: &Inst, wave_size: usize) {
        let name = inst.name;
        self.crosses_lanes |= matches!(inst.extension, Extension::Dpp(_))
            || matches!(inst.kind, Kind::Matrix(_))
            || name.contains("lane");
        if let Kind::Matrix(fields) = inst.kind {
            let [a, b, sums] = matrix::widths(fields, wave_size);
            self.reads
                .extend(fields.scales.into_iter().flatten().filter_map(|it| operand(it.0, 1)));
            return self.plain(inst, &[a, b, sums], sums);
        } else if let Some((sources, result)) = scaled::widths(name) {
            return self.plain(inst, &sources, result);
        }
        let Some(Shape { sources, result, has_flag }) = shape(inst) else {
            let sources = match name {
                "v_readlane_b32" | "v_writelane_b32" => 2,
                _ if name.contains("16_var") => 2,
                _ if name.ends_with("16_b32") => 3,
                _ => 1,
            };
            if name.contains("swap") {
                self.reads.extend(operand(inst.dst, 1));
                self.writes.extend(operand(inst.src[0], 1));
            }
            return self.plain(inst, &[1; 3][..sources], usize::from(name.ends_with(['2', '6'])));
        };
        let count = |width| match width {
            Width::Nothing => 0,
            Width::Word => 1,
            Width::Pair | Width::TwoWords => 2,
            Width::Mask => wave_size / 32,
        };
        // A packed instruction may take both its values from one register, and ignore the other.
        let mut used = *inst;
        let sources = [0, 1, 2].map(|nth| {
            let high = if name == "v_pk_mov_b32" { Some(inst.op_sel) } else { inst.op_sel_hi };
            let [low, high] = [inst.op_sel, high.unwrap_or(0)].map(|bits| bits >> nth & 1);
            let is_one = sources[nth] == Width::TwoWords && low == high;
            used.src[nth] += u16::from(is_one && low == 1 && operand(inst.src[nth], 1).is_some());
            if is_one { 1 } else { count(sources[nth]) }
        });
        self.plain(&used, &sources, count(result));
        match inst.kind {
            Kind::ScalarCompare(_) => return self.writes.extend(operand(SCC, 1)),
            Kind::Compare(Compare { writes_exec: true, .. }) if inst.mask_dst != EXEC => {
                self.writes.extend(operand(EXEC, wave_size / 32))
            }
            _ => {}
        }
        self.writes.extend(operand(inst.mask_dst, wave_size / 32).filter(|_| has_flag));
    }

    fn memory(&mut self, inst: &Inst) {
        let mut address = |first, count| self.addresses.extend(operand(first, count));
        let (access, parts, is_to_lds) = match inst.kind {
            Kind::ScalarMemory(fields) => {
                let bytes = scalar::memory::loaded_bytes(inst);
                address(inst.src[0], bytes.map_or(0, |_| 2));
                address(fields.offset.filter(|_| bytes.is_some()).unwrap_or(ZERO), 1);
                let clock = if inst.name.ends_with("time") { 8 } else { 0 };
                return self.plain(inst, &[], bytes.unwrap_or(clock).div_ceil(4));
            }
            Kind::Lds(fields) if fields.access.is_none() => {
                self.crosses_lanes = true;
                let is_permute = inst.name.contains("permute");
                let result = usize::from(is_permute || inst.name.contains("swizzle"));
                return self.plain(inst, &[result, is_permute.into()], result);
            }
            Kind::Lds(fields) => {
                address(inst.src[0], 1);
                (fields.access, 1 + usize::from(fields.second_offset.is_some()), false)
            }
            Kind::Flat(fields) => {
                let whole = if fields.segment == Some(Segment::Scratch) { 1 } else { 2 };
                address(fields.scalar_base.unwrap_or(ZERO), whole);
                let own = if fields.scalar_base.is_some() { 1 } else { whole };
                address(inst.src[0], if fields.has_vector_address { own } else { 0 });
                (fields.access, 1, fields.loads_to_lds)
            }
            Kind::Buffer(fields) => {
                address(fields.descriptor, 4);
                address(fields.scalar_offset, 1);
                address(
                    inst.src[0],
                    usize::from(fields.has_index) + usize::from(fields.has_offset),
                );
                (fields.access, 1, fields.loads_to_lds)
            }
            Kind::Image(fields) => {
                address(fields.coordinates[0], 1);
                let data = operand(inst.dst, fields.channels.count_ones() as usize);
                let is_store = inst.name.contains("store");
                return if is_store { &mut self.reads } else { &mut self.writes }.extend(data);
            }
            _ => return,
        };
        let words = access.map_or(0, |it| it.bytes().div_ceil(4));
        match access {
            Some(Access::Load { .. }) if is_to_lds => self.addresses.extend(operand(M0, 1)),
            Some(Access::Load { .. }) => self.plain(inst, &[], words * parts),
            Some(Access::Store { .. }) => self.plain(inst, &[0, words, words * (parts - 1)], 0),
            Some(Access::Atomic { op, returns, .. }) => {
                let has_second = matches!(op, Atomic::CompareSwap | Atomic::MaskOr);
                let sources = [0, words, words * usize::from(has_second)];
                self.plain(inst, &sources, words * usize::from(returns))
            }
            None => {}
        }
    }
}
