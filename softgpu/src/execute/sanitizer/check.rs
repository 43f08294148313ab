//! What the sanitizer needs to know of an instruction, worked out once.

use std::ops::Range;

use super::register_set::RegisterSet;
use super::spin_loops;
use crate::base::architecture::TARGET;
use crate::decode::waits::{Counter, counted_by, waits_for};
use crate::decode::{Buffer, Decoded, Flat, Inst, Kind, Lds};
use crate::execute::code::{Block, Code};
use crate::execute::footprint::Footprint;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Its results depend only on registers.
    Computes,
    /// It has an address, and may have an access that is followed.
    Accesses,
    /// It has results that come from neither registers nor memory, or it has no operations.
    Other,
    /// For each counter, how many operations it leaves under way.
    Waits([u8; 4]),
}

pub struct Check {
    pub pc: u64,
    pub inst: Inst,
    /// Its operations among those of its block.
    pub operations: Range<usize>,
    pub role: Role,
    pub footprint: Footprint,
    pub registers: RegisterSet,
    pub counters: &'static [Counter],
    /// It may only move the bits of its sources. The second is for a dual instruction's other half.
    pub moves: [bool; 2],
    /// It loads a flag.
    pub polls: bool,
    /// Its registers depend on `M0`.
    pub is_relative: bool,
}

fn only_moves(name: &str) -> bool {
    #[rustfmt::skip]
    const PREFIXES: [&str; 25] = [
        "mov", "cmov", "cndmask", "cselect", "accvgpr", "pk_mov", "swap", "read", "writelane",
        "perm", "bpermute", "swizzle", "pack", "align", "bfe", "bfi", "bitop3", "and", "or",
        "lshl", "lshr", "ashrrev", "sext", "cvt_u32_u16", "cvt_i32_i16",
    ];
    let operation = name.split_once('_').map_or("", |it| it.1);
    name.contains("_tr_")
        || PREFIXES.iter().any(|it| operation.starts_with(it)) && !name.contains("add")
}

impl Check {
    pub fn new(decoded: &Decoded, pc: u64, operations: Range<usize>, wave_size: usize) -> Self {
        let (inst, encoding) = (decoded.inst, TARGET.architecture.encoding);
        let is_clock = ["s_getreg", "s_sendmsg", "s_memtime", "s_memrealtime"];
        let role = match inst.kind {
            _ if operations.is_empty() => {
                waits_for(&inst, encoding).map_or(Role::Other, Role::Waits)
            }
            _ if is_clock.iter().any(|it| inst.name.starts_with(it)) => Role::Other,
            Kind::ScalarMemory(_)
            | Kind::Image(_)
            | Kind::Lds(Lds { access: Some(_), .. })
            | Kind::Flat(Flat { .. })
            | Kind::Buffer(Buffer { .. }) => Role::Accesses,
            _ => Role::Computes,
        };
        let footprint = match operations.is_empty() {
            true => Footprint::default(),
            false => Footprint::of(decoded, wave_size),
        };
        Self {
            pc,
            inst,
            operations,
            role,
            registers: RegisterSet::of(footprint.all()),
            footprint,
            counters: counted_by(&inst, encoding),
            moves: [inst, decoded.second.unwrap_or(inst)].map(|it| only_moves(it.name)),
            polls: inst.is_coherent(),
            is_relative: inst.name.contains("_movrel"),
        }
    }

    /// One for each instruction of the block that starts at `pc`.
    pub fn all(code: &Code, block: &Block, pc: u64, wave_size: usize) -> Vec<Self> {
        let one = |(pc, operations): (u64, Range<usize>)| {
            let first = block.operations()[operations.clone()].first();
            let is_flag = first.is_some_and(|it| {
                spin_loops::loads_shared(&it.inst) && spin_loops::awaits_flag(code, it)
            });
            let check = Self::new(&code.decoded(pc), pc, operations, wave_size);
            Self { polls: check.polls || is_flag, ..check }
        };
        block.instructions(pc).map(one).collect()
    }
}
