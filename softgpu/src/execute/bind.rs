//! Pairs a decoded instruction with the function that executes it.

use super::{Handler, global, image, lds, scalar, vector};
use crate::base::fault::Fault;
use crate::decode::{Inst, Kind};

/// An instruction that is ready to run. [`Code`](super::Code) caches these.
pub struct BoundInst {
    pub inst: Inst,
    pub handler: Handler,
    /// The wave may be waiting for another work-group, the host or the clock.
    pub polls: bool,
    /// Hardware may give different bits.
    pub is_inexact: bool,
    /// `polls` or `is_inexact`, so that the inner loop tests one flag.
    pub needs_slow_path: bool,
}

impl BoundInst {
    /// An instruction that is not implemented faults only when it runs, since data is decoded too.
    pub fn new(inst: Inst) -> Self {
        let handler = handler(&inst).unwrap_or(|_, _, _| Err(Fault::Unimplemented));
        let (polls, is_inexact) = (polls(&inst), is_inexact(&inst));
        Self { inst, handler, polls, is_inexact, needs_slow_path: polls || is_inexact }
    }
}

/// `None` if the interpreter does not implement the instruction.
pub fn handler(inst: &Inst) -> Option<Handler> {
    match inst.kind {
        Kind::Unknown => None,
        Kind::Scalar => scalar::handler(inst),
        Kind::ScalarMemory(_) => scalar::memory_handler(inst),
        Kind::Vector => vector::handler(inst),
        Kind::Compare(_) => vector::compare::handler(inst),
        Kind::Matrix(_) => Some(vector::matrix::multiply),
        Kind::Lds(fields) => lds::handler(inst, fields),
        Kind::Flat(fields) => global::flat_handler(fields),
        Kind::Buffer(fields) => global::buffer_handler(inst, fields),
        Kind::Image(fields) => image::handler(inst, fields),
    }
}

fn polls(inst: &Inst) -> bool {
    let name = inst.name;
    name.contains("_atomic_")
        || inst.is_coherent() && name.contains("_load")
        || ["s_sleep", "s_memtime", "s_memrealtime", "ds_gws_init", "ds_gws_barrier"]
            .contains(&name)
}

/// Whether hardware approximates the result, rounds it in its own way, or gives one that depends on
/// the order in which lanes and waves reach memory.
fn is_inexact(inst: &Inst) -> bool {
    #[rustfmt::skip]
    const APPROXIMATE: [&str; 11] = [
        "v_rcp_f", "v_rsq", "v_sqrt", "v_exp", "v_log", "v_sin", "v_cos", "v_div_fixup",
        "v_dot2_f", "v_dot2c_f", "v_mfma_f",
    ];
    let name = inst.name;
    let is_float = name.contains("_f") || name.contains("_bf");
    APPROXIMATE.iter().any(|prefix| name.starts_with(prefix))
        || name.contains("_atomic_") && (inst.is_coherent() || is_float || name.contains("swap"))
        || name.starts_with("ds_") && (name.contains("_rtn_") || name.contains("add_") && is_float)
}
