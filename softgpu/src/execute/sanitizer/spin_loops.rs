//! Recognises the loads with which a wave waits for a flag in shared memory.
//!
//! An atomic load from there is the same instruction as a plain one. But only a wait loads one place
//! over and over in a loop that stores nothing there, since a compiler would move any other load out.

use crate::decode::{Access, Inst, Kind, Lds};
use crate::execute::bind::Operation;
use crate::execute::code::Code;

/// How many bytes of code are looked at after a load, and the most that a loop may have.
const REACH: u64 = 256;

fn shared_access(inst: &Inst) -> Option<Access> {
    if let Kind::Lds(Lds { access, .. }) = inst.kind { access } else { None }
}

pub fn loads_shared(inst: &Inst) -> bool {
    matches!(shared_access(inst), Some(Access::Load { .. }))
}

/// The operations from an address on, in the order of their addresses.
fn operations(code: &Code, start: u64) -> impl Iterator<Item = &Operation> {
    let block = |pc| code.block(pc).map(|it| it.first(u32::MAX));
    let blocks = std::iter::successors(block(start), move |(.., next)| {
        block(*next).filter(|_| *next < start + REACH)
    });
    blocks.flat_map(|(operations, ..)| operations)
}

/// Whether a load from shared memory is in such a loop, or is a first look just before one.
pub fn awaits_flag(code: &Code, load: &Operation) -> bool {
    let place = |it: &Inst| (it.src[0], it.immediate);
    let ends_wait = |it: &Operation| {
        let has_result = matches!(it.inst.kind, Kind::Vector) || loads_shared(&it.inst);
        it.inst.name.starts_with("s_barrier")
            || shared_access(&it.inst).is_some() && !loads_shared(&it.inst)
            || has_result && it.inst.dst == load.inst.src[0]
    };
    let ahead = operations(code, load.pc).take_while(|it| !ends_wait(it));
    ahead.filter(|it| it.inst.name.contains("branch") && it.inst.immediate < 0).any(|branch| {
        let start = (branch.pc + 4).wrapping_add_signed(i64::from(branch.inst.immediate) * 4);
        let body = || operations(code, start).take_while(|it| it.pc < branch.pc);
        branch.pc.wrapping_sub(start) < REACH
            && !body().any(ends_wait)
            && body().any(|it| loads_shared(&it.inst) && place(&it.inst) == place(&load.inst))
    })
}
