//! Pairs a decoded instruction with the functions that execute it.
//!
//! Most instructions are one operation, and those that only wait are none. What modifies any
//! instruction, such as DPP, becomes operations before and after it, which pass values in the
//! temporary registers. So no handler needs to know of it.

use super::vector::{self, lanes, sdwa};
use super::{Handler, NEXT, global, image, lds, scalar};
use crate::base::fault::Fault;
use crate::base::observer;
use crate::decode::operand::{NULL, SCC, TEMPORARY, VCCZ};
use crate::decode::{Buffer, Compare, Decoded, Extension, Flat, Inst, Kind};

/// A handler with its operands, ready to run.
pub struct Operation {
    pub handler: Handler,
    pub inst: Inst,
    /// The address of the instruction that it belongs to.
    pub pc: u64,
    /// The wave may be waiting for another work-group, the host or the clock.
    pub polls: bool,
    /// Hardware may give different bits.
    pub is_inexact: bool,
    /// One of the last two is set, or a replay may watch floats. So the inner loop tests one flag.
    pub needs_slow_path: bool,
}

/// An instruction that is not implemented faults only when it runs, since data is decoded too.
pub fn operations(decoded: &Decoded, pc: u64) -> impl Iterator<Item = Operation> {
    let unimplemented = || vec![helper(decoded.inst, |_, _, _| Err(Fault::Unimplemented))];
    handlers(decoded).unwrap_or_else(unimplemented).into_iter().map(move |(inst, handler)| {
        let (polls, is_inexact) = (polls(&inst), is_inexact(&inst));
        let needs_slow_path = polls || is_inexact || observer::FLOAT_LISTENER.get().is_some();
        Operation { handler, inst, pc, polls, is_inexact, needs_slow_path }
    })
}

type Sequence = Vec<(Inst, Handler)>;

/// `None` if the interpreter does not implement the instruction.
pub fn handlers(&Decoded { inst, second }: &Decoded) -> Option<Sequence> {
    let Some(second) = second else { return single(inst) };
    let order = match (second.src.contains(&inst.dst), inst.src.contains(&second.dst)) {
        (false, _) => [inst, second],
        (true, false) => [second, inst],
        (true, true) => {
            let back = Inst { name: "v_mov_b32", src: [TEMPORARY, 0, 0], ..inst };
            let first = Inst { dst: TEMPORARY, ..inst };
            return Some([single(first)?, single(second)?, single(back)?].concat());
        }
    };
    Some([single(order[0])?, single(order[1])?].concat())
}

/// An operation that only prepares or finishes an instruction. It goes by no mnemonic.
fn helper(inst: Inst, handler: Handler) -> (Inst, Handler) {
    (Inst { name: "", ..inst }, handler)
}

fn single(inst: Inst) -> Option<Sequence> {
    if has_no_effect(inst.name) {
        return Some(Vec::new());
    }
    let (mut inner, mut before, mut after) = (inst, Vec::new(), Vec::new());
    if inst.src.iter().any(|code| (VCCZ..=SCC).contains(code)) {
        before.push(helper(inst, |wave, _, _| {
            wave.update_flags();
            NEXT
        }));
    }
    match inst.extension {
        Extension::None => {}
        Extension::Dpp(_) => {
            inner.src[0] = TEMPORARY;
            before.push(helper(inst, lanes::dpp_handler(&inst)));
            after.push(helper(inst, lanes::enable_by_exec));
        }
        Extension::Sdwa(fields) => {
            for source in (0..2).filter(|source| sdwa::narrows(&inst, fields, *source)) {
                inner.src[source] = TEMPORARY + source as u16;
                before.push(helper(inst, sdwa::extract_handler(source)));
            }
            if matches!(inst.kind, Kind::Vector) && fields.dst.width < 32 {
                inner.dst = TEMPORARY;
                after.push(helper(inst, sdwa::insert_handler()));
            }
        }
    }
    match inst.kind {
        // The scalar unit's floats are computed in the first lane.
        Kind::Vector if inst.dst < TEMPORARY && !inst.name.starts_with("v_read") => {
            inner.dst = TEMPORARY;
            before.push(helper(inst, lanes::enable_first));
            after.push(helper(inst, |wave, inst, group| {
                wave.set_scalar(inst.dst, wave.vgpr(TEMPORARY)[0]);
                lanes::enable_by_exec(wave, inst, group)
            }));
        }
        Kind::ScalarCompare(outcomes) => {
            let kind = Kind::Compare(Compare { outcomes, writes_exec: false });
            (inner.kind, inner.mask_dst) = (kind, NULL);
            before.push(helper(inst, lanes::enable_first));
            after.push(helper(inst, |wave, inst, group| {
                wave.scc = wave.scalar(NULL, 0) == 1;
                lanes::enable_by_exec(wave, inst, group)
            }));
        }
        Kind::Flat(Flat { loads_to_lds: true, .. })
        | Kind::Buffer(Buffer { loads_to_lds: true, .. }) => {
            inner.dst = TEMPORARY;
            after.push(helper(inst, lds::store_loaded_handler(&inst)?));
        }
        _ if inst.name.contains("_tr_") => after.push(helper(inst, lanes::transposer(&inst)?)),
        _ => {}
    }
    Some([before, vec![(inner, handler(&inner)?)], after].concat())
}

fn handler(inst: &Inst) -> Option<Handler> {
    match inst.kind {
        Kind::Unknown | Kind::ScalarCompare(_) => None,
        Kind::Scalar => scalar::handler(inst),
        Kind::ScalarMemory(_) => scalar::memory::handler(inst),
        Kind::Vector => vector::handler(inst),
        Kind::Compare(_) => vector::compare::handler(inst),
        Kind::Matrix(fields) => Some(vector::matrix::handler(fields)),
        Kind::Lds(fields) => lds::handler(inst, fields),
        Kind::Flat(fields) => global::flat_handler(fields),
        Kind::Buffer(fields) => global::buffer_handler(fields),
        Kind::Image(fields) => image::handler(inst, fields),
    }
}

/// Whether it only waits, hints, or controls a cache. `s_sendmsg` need do nothing, because the host
/// polls, and a wave arrives at a split barrier when it waits for it.
fn has_no_effect(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: [&str; 17] = [
        "s_nop", "v_nop", "ds_nop", "s_setprio", "s_sendmsg", "s_wakeup", "s_version", "s_clause",
        "s_delay_alu", "s_barrier_signal", "s_incperflevel", "s_decperflevel", "s_icache_inv",
        "s_gl1_inv", "v_clrexcp", "v_pipeflush", "global_inv",
    ];
    #[rustfmt::skip]
    const PREFIXES: [&str; 8] = [
        "s_wait", "s_ttracedata", "s_dcache_inv", "s_dcache_wb", "buffer_wb", "buffer_inv",
        "buffer_gl", "global_wb",
    ];
    NAMES.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.contains("_prefetch")
}

/// Whether it may stop the wave, or uses the program counter.
pub fn ends_block(inst: &Inst) -> bool {
    #[rustfmt::skip]
    const PARTS: [&str; 7] =
        ["branch", "pc_b64", "s_call", "s_endpgm", "s_sleep", "s_trap", "ds_gws"];
    ["", "s_barrier"].contains(&inst.name) || PARTS.iter().any(|part| inst.name.contains(part))
}

fn polls(inst: &Inst) -> bool {
    #[rustfmt::skip]
    const PREFIXES: [&str; 5] =
        ["s_sleep", "s_memtime", "s_memrealtime", "s_sendmsg_rtn", "ds_gws"];
    let name = inst.name;
    name.contains("_atomic_")
        || inst.is_coherent() && name.contains("_load")
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name == "s_getreg_b32" && scalar::state::reads_clock(inst)
}

/// Whether hardware approximates the result, rounds it in its own way, or gives one that depends on
/// the order in which lanes and waves reach memory.
fn is_inexact(inst: &Inst) -> bool {
    #[rustfmt::skip]
    const APPROXIMATE: [&str; 15] = [
        "v_rcp_f", "v_rsq", "v_sqrt", "v_exp", "v_log", "v_sin", "v_cos", "v_div_fixup",
        "v_dot2_f", "v_dot2_bf", "v_dot2c_f", "v_dot4_f", "v_mfma_f", "v_wmma_f", "v_wmma_bf",
    ];
    let name = inst.name;
    let is_float = name.contains("_f") || name.contains("_bf");
    APPROXIMATE.iter().any(|prefix| name.starts_with(prefix))
        || name.contains("_atomic_") && (inst.is_coherent() || is_float || name.contains("swap"))
        || name.starts_with("ds_") && (name.contains("_rtn_") || name.contains("add_") && is_float)
}
