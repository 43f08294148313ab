//! What an instruction waits for, and the counters that memory instructions add to.

use super::inst::*;
use crate::base::architecture::Encoding;

/// The loads and stores that one counter counts. Before RDNA 4, scalar loads share their counter
/// with shared memory, and samples theirs with other loads.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Counter {
    Vector,
    Sample,
    Shared,
    Scalar,
}

impl Counter {
    pub const ALL: [Self; 4] = [Self::Vector, Self::Sample, Self::Shared, Self::Scalar];

    /// As the assembler spells it.
    pub fn name(self, encoding: Encoding) -> &'static str {
        match encoding {
            Encoding::Rdna4 => ["loadcnt", "samplecnt", "dscnt", "kmcnt"][self as usize],
            _ => ["vmcnt", "vmcnt", "lgkmcnt", "lgkmcnt"][self as usize],
        }
    }

    /// The most that it can count. A wave stalls rather than issue more.
    pub fn limit(self, encoding: Encoding) -> u8 {
        if encoding == Encoding::Gfx9 && self == Self::Shared { 15 } else { 63 }
    }
}

/// For each [`Counter`], how many operations may still be under way after an instruction. `None` if
/// it waits for no load.
pub fn waits_for(inst: &Inst, encoding: Encoding) -> Option<[u8; 4]> {
    const ANY: u8 = u8::MAX;
    let field = |first, len| inst.bits(first, len) as u8;
    Some(match (inst.name, encoding) {
        ("s_waitcnt", Encoding::Gfx9) => {
            [field(14, 2) << 4 | field(0, 4), ANY, field(8, 4), field(8, 4)]
        }
        ("s_waitcnt", Encoding::Rdna3) => [field(10, 6), ANY, field(4, 6), field(4, 6)],
        ("s_waitcnt" | "s_wait_idle", _) => [0; 4],
        ("s_waitcnt_vmcnt" | "s_wait_loadcnt", _) => [field(0, 6), ANY, ANY, ANY],
        ("s_waitcnt_lgkmcnt", _) => [ANY, ANY, field(0, 6), field(0, 6)],
        ("s_wait_samplecnt", _) => [ANY, field(0, 6), ANY, ANY],
        ("s_wait_dscnt" | "s_wait_storecnt_dscnt", _) => [ANY, ANY, field(0, 6), ANY],
        ("s_wait_loadcnt_dscnt", _) => [field(8, 6), ANY, field(0, 6), ANY],
        ("s_wait_kmcnt", _) => [ANY, ANY, ANY, field(0, 5)],
        _ => return None,
    })
}

/// The counters that an instruction adds to. From RDNA on, stores have one of their own, which
/// guards no register and is left out. A flat instruction gives the vector counter first.
pub fn counted_by(inst: &Inst, encoding: Encoding) -> &'static [Counter] {
    let is_store = |access| {
        encoding != Encoding::Gfx9
            && matches!(access, Some(Access::Store { .. } | Access::Atomic { returns: false, .. }))
    };
    match inst.kind {
        Kind::ScalarMemory(_) => &[Counter::Scalar],
        Kind::Scalar if inst.name.starts_with("s_sendmsg_rtn") => &[Counter::Scalar],
        Kind::Lds(_) => &[Counter::Shared],
        Kind::Flat(Flat { segment: Some(Segment::Generic), access, .. }) => {
            if is_store(access) {
                &[Counter::Shared]
            } else {
                &[Counter::Vector, Counter::Shared]
            }
        }
        Kind::Flat(Flat { access, .. }) | Kind::Buffer(Buffer { access, .. })
            if is_store(access) =>
        {
            &[]
        }
        Kind::Image(_) if encoding != Encoding::Gfx9 && inst.name.contains("store") => &[],
        Kind::Image(_) if encoding == Encoding::Rdna4 && inst.name.contains("sample") => {
            &[Counter::Sample]
        }
        Kind::Flat(_) | Kind::Buffer(_) | Kind::Image(_) => &[Counter::Vector],
        _ => &[],
    }
}
