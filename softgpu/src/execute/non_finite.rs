//! Finds the instruction that made the NaN or infinity which a kernel stores.
//!
//! Correct code makes infinities and drops them again, as in `1 / (1 + exp(x))`. So each lane of each
//! register carries the instruction that its value's infinity came from, until that is stored.

use std::cell::RefCell;
use std::collections::HashMap;

use super::{LANES, Step, Vgpr, Wave, WorkGroup, bind::Operation};
use crate::decode::operand::{TEMPORARY, ZERO};
use crate::decode::{Inst, Kind};

/// The most registers that a product of matrices writes.
const MOST_WRITTEN: u16 = 32;

#[derive(Default)]
struct Origins {
    /// By a wave's first work-item and a register: for each lane, an instruction's address or 0.
    registers: HashMap<(usize, u16), [u64; LANES]>,
    first_made: Option<u64>,
    first_stored: Option<u64>,
}

thread_local!(static ORIGINS: RefCell<Origins> = RefCell::default());

/// Ends a dispatch, and gives the address of the instruction to blame. A value that went through
/// shared memory or to another lane has lost its origin, and then that is the first one made.
pub fn take_origin() -> Option<u64> {
    let Origins { first_made, first_stored, .. } = ORIGINS.take();
    first_stored.or(first_made)
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Class {
    Finite,
    Infinite,
    Nan,
}

/// A floating-point type, as the bits of infinity in a register. For `f64` that is the upper one.
#[derive(Clone, Copy, PartialEq)]
enum Float {
    Half(u32),
    Single,
    Double,
}

impl Float {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f16" => Self::Half(0x7C00),
            "bf16" => Self::Half(0x7F80),
            "f32" => Self::Single,
            "f64" => Self::Double,
            _ => return None,
        })
    }

    fn class(self, word: u32) -> Class {
        let class = |size: u32, infinity| match size.cmp(&infinity) {
            std::cmp::Ordering::Less => Class::Finite,
            std::cmp::Ordering::Equal => Class::Infinite,
            std::cmp::Ordering::Greater => Class::Nan,
        };
        match self {
            Self::Half(infinity) => {
                let [low, high] = [word, word >> 16].map(|half| class(half & 0x7FFF, infinity));
                if low > high { low } else { high }
            }
            Self::Single => class(word & 0x7FFF_FFFF, 0x7F80_0000),
            Self::Double => class(word & 0x7FFF_FFFF, 0x7FF0_0000),
        }
    }
}

/// The types of an instruction's result and of its sources, if it computes floats. A mnemonic names
/// the result's type first.
fn types(name: &str) -> Option<(Float, Float)> {
    let is_type = |part: &&str| {
        let digits = part.trim_start_matches(['b', 'f', 'i', 'u']);
        digits.len() < part.len() && digits.parse::<u8>().is_ok()
    };
    let mut types = name.split('_').filter(is_type).map(Float::named);
    let result = types.next()??;
    Some((result, types.next().flatten().unwrap_or(result)))
}

/// The registers that an instruction's result depends on.
fn sources(inst: &Inst) -> Vec<u16> {
    // A division's estimate may be anything, and its last step replaces that.
    let own = &inst.src[usize::from(inst.name.starts_with("v_div_fixup"))..];
    let accumulates = inst.name.contains("mac_") || inst.keeps_other_half;
    own.iter().copied().chain(accumulates.then_some(inst.dst)).collect()
}

/// The register that holds the exponent of an operand, or of its `nth` value.
fn register(code: u16, float: Option<Float>, nth: u16) -> u16 {
    let is_constant = (ZERO..TEMPORARY).contains(&code);
    if is_constant { code } else { code + nth + u16::from(float == Some(Float::Double)) }
}

/// Runs an operation through `run`, and follows the values that are not finite.
pub fn follow(
    wave: &mut Wave,
    group: &mut WorkGroup,
    operation: &Operation,
    run: impl FnOnce(&mut Wave, &mut WorkGroup) -> Step,
) -> Step {
    let (inst, owner) = (&operation.inst, wave.items.start);
    let origins_of = |code| ORIGINS.with_borrow(|it| it.registers.get(&(owner, code)).copied());
    let lanes: Vec<_> = wave.active().collect();
    if !matches!(inst.kind, Kind::Vector | Kind::Matrix(_)) {
        let is_global = matches!(inst.kind, Kind::Flat(_) | Kind::Buffer(_));
        if is_global && (inst.name.contains("store") || inst.name.contains("atomic")) {
            let data = (0..stored_words(inst.name)).filter_map(|nth| origins_of(inst.src[1] + nth));
            let stored =
                data.flat_map(|it| lanes.iter().map(move |lane| it[*lane])).find(|pc| *pc != 0);
            ORIGINS.with_borrow_mut(|it| it.first_stored = it.first_stored.or(stored));
        } else if inst.dst >= TEMPORARY
            && (inst.name.contains("load") || inst.name.contains("read"))
        {
            for nth in 0..stored_words(inst.name) {
                ORIGINS.with_borrow_mut(|it| it.registers.remove(&(owner, inst.dst + nth)));
            }
        }
        return run(wave, group);
    } else if inst.dst < TEMPORARY || inst.name.is_empty() {
        return run(wave, group);
    }

    // A choice between two values is how code gives the result of an overflow that it foresees.
    let chooses = inst.name.starts_with("v_cndmask");
    let floats = types(inst.name);
    let count = match inst.kind {
        Kind::Matrix(_) => MOST_WRITTEN,
        _ if inst.name.starts_with("v_pk_") && inst.name.ends_with("32")
            || inst.name.ends_with("b64") =>
        {
            2
        }
        _ => 1,
    };
    let inputs = |nth| -> Vec<(Vgpr, _)> {
        let codes = sources(inst).into_iter().map(|it| register(it, floats.map(|it| it.1), nth));
        codes.map(|code| (wave.row(code, inst.literal), origins_of(code))).collect()
    };
    let outputs = (0..count).map(|nth| register(inst.dst, floats.map(|it| it.0), nth));
    let before: Vec<_> =
        outputs.zip(0..).map(|(code, nth)| (code, *wave.vgpr(code), inputs(nth.min(1)))).collect();
    let step = run(wave, group);
    for (code, old, inputs) in before {
        let mut origins = origins_of(code).unwrap_or([0; LANES]);
        for &lane in &lanes {
            let result = wave.vgpr(code)[lane];
            if count == MOST_WRITTEN && result == old[lane] {
                continue;
            }
            let chosen = inputs.iter().filter(|(row, _)| !chooses || row[lane] == result);
            let inherited =
                chosen.filter_map(|(_, it)| Some(it.as_ref()?[lane])).find(|pc| *pc != 0);
            origins[lane] = match floats {
                Some((float, _)) if float.class(result) == Class::Finite => 0,
                Some((float, of_sources)) => inherited.unwrap_or_else(|| {
                    let class = float.class(result);
                    let is_new = inputs.iter().all(|(row, _)| of_sources.class(row[lane]) < class);
                    if is_new { operation.pc } else { 0 }
                }),
                None if chooses && Float::Single.class(result) == Class::Infinite => {
                    inherited.unwrap_or(operation.pc)
                }
                None => inherited.unwrap_or(0),
            };
        }
        ORIGINS.with_borrow_mut(|it| {
            it.first_made = it.first_made.or(origins.into_iter().find(|pc| *pc != 0));
            it.registers.insert((owner, code), origins)
        });
    }
    step
}

/// How many registers a load or a store moves.
fn stored_words(name: &str) -> u16 {
    let has = |parts: [&str; 2]| parts.iter().any(|part| name.contains(part));
    let wide = [["x2", "64"], ["x3", "96"], ["x4", "128"]];
    wide.into_iter().zip(2..).find(|(parts, _)| has(*parts)).map_or(1, |(_, words)| words)
}
