//! Carries marks through an instruction that computes, by running it again with other values.
//!
//! A bit of a result is marked if it changes when the marked bits of a source do. So no instruction
//! needs a rule of its own, and a value that is masked, not selected or multiplied by an integer 0
//! leaves no mark. Only a few values are tried, so a mark can be lost, but one instruction never
//! invents one.

use super::check::Check;
use super::lanes::each;
use super::marks::RegisterMarks;
use crate::base::mistake::Origin;
use crate::decode::operand::{EXEC, SCC, TEMPORARY};
use crate::execute::footprint::Registers;
use crate::execute::simd::{array, mask_of};
use crate::execute::{LANES, Step, Vgpr, Wave};

/// As floats of any width these are NaN, zero, and a large number of each sign. The first two are
/// enough for an instruction that only moves bits.
pub const VALUES: [u32; 4] = [u32::MAX, 0, 0x7b7b_7b7b, 0xfbfb_fbfb];

/// A result whose marks cover parts of bytes is more than a copy, as after a shift by one.
pub fn is_whole_bytes(marks: u64) -> bool {
    (marks & 0x0101_0101_0101_0101) * 0xff == marks
}

fn get(wave: &Wave, code: u16) -> Vgpr {
    match code {
        TEMPORARY.. => *wave.vgpr(code),
        SCC => [wave.scc.into(); LANES],
        _ => [wave.scalar(code, 0); LANES],
    }
}

fn put(wave: &mut Wave, code: u16, values: &Vgpr) {
    match code {
        TEMPORARY.. => *wave.vgpr_mut(code) = *values,
        SCC => wave.scc = values[0] & 1 == 1,
        _ => wave.set_scalar(code, values[0]),
    }
}

/// Some registers, and the program counter.
struct Saved(Vec<(u16, Vgpr)>, u64);

impl Saved {
    fn new(wave: &Wave, codes: impl Iterator<Item = u16>) -> Self {
        Self(codes.map(|code| (code, get(wave, code))).collect(), wave.pc)
    }

    fn restore(&self, wave: &mut Wave) {
        self.0.iter().for_each(|(code, values)| put(wave, *code, values));
        wave.pc = self.1;
    }
}

/// What the trials have shown of one register that the instruction writes.
struct Changes {
    bits: Vgpr,
    /// Each marked source, by its index, with the slots that it was the first to change.
    causes: Vec<(usize, u64)>,
}

/// What a comparison compares the `nth` register of an operand with. A test for equality changes
/// for hardly any other value.
fn counterpart(wave: &Wave, check: &Check, operand: &Registers, nth: u16) -> Vgpr {
    let inst = &check.inst;
    match inst.src[usize::from(inst.src[0] == operand.start)] {
        _ if inst.name.starts_with("s_cmpk") => [inst.immediate as u32; LANES],
        code @ TEMPORARY.. => *wave.vgpr(code + nth),
        code if operand.len() == 1 => wave.row(code, inst.literal),
        code => [(wave.pair(code, inst.literal) >> (32 * (nth % 2))) as u32; LANES],
    }
}

/// Runs an instruction that has marked operands. `run` is told whether it is a trial. Also gives the
/// origin of a value that decided a branch, and a lane for which it did.
#[inline(never)]
pub fn follow(
    wave: &mut Wave,
    marks: &mut RegisterMarks,
    check: &Check,
    run: &mut dyn FnMut(&mut Wave, bool) -> Step,
) -> (Step, Option<(Origin, usize)>) {
    let (footprint, exec) = (&check.footprint, wave.exec());
    let lanes = if footprint.crosses_lanes { u64::MAX } else { exec };
    let is_marked = |it: &&Registers| marks.lanes(it, lanes | u64::from(it.start < TEMPORARY)) != 0;
    // What a destination held before counts as a source, since parts of it may be kept.
    let mut sources: Vec<_> = footprint.reads.iter().filter(is_marked).collect();
    let read = sources.len();
    sources.extend(footprint.writes.iter().filter(is_marked));
    if sources.is_empty() {
        return (run(wave, false), None);
    }
    let results = || footprint.writes.iter().cloned().flatten();
    let before =
        Saved::new(wave, results().chain(sources[..read].iter().copied().cloned().flatten()));
    let step = run(wave, false);
    let after = Saved::new(wave, results());
    let mut changes: Vec<_> =
        results().map(|_| Changes { bits: [0; LANES], causes: Vec::new() }).collect();
    let mut branch = None;

    let mut trial = |varied: &[&Registers], cause, value: &dyn Fn(&Wave, u16) -> Vgpr| {
        before.restore(wave);
        let mut differs = false;
        for code in varied.iter().copied().cloned().flatten() {
            let Some(row) = marks.row(code) else { continue };
            let (old, new) = (get(wave, code), value(wave, code));
            let new = array(|lane| old[lane] & !row.bits[lane] | new[lane] & row.bits[lane]);
            differs |= new != old;
            put(wave, code, &new);
        }
        if !differs || run(wave, true).is_err() {
            return;
        }
        branch = branch.or((wave.pc != after.1).then_some(cause));
        for ((code, actual), Changes { bits, causes }) in after.0.iter().zip(&mut changes) {
            let tried = get(wave, *code);
            let changed: Vgpr = array(|lane| tried[lane] ^ actual[lane]);
            let first = match *code {
                TEMPORARY.. => mask_of(|lane| changed[lane] != 0 && bits[lane] == 0),
                _ => (changed[0] & !bits[0]).into(),
            };
            causes.extend((first != 0).then_some((cause, first)));
            *bits = array(|lane| bits[lane] | changed[lane]);
        }
    };
    for (nth, source) in sources.iter().enumerate() {
        let only_moves = nth >= read || check.moves == [true; 2];
        for value in &VALUES[..if only_moves { 2 } else { 4 }] {
            trial(&[source], nth, &|_, _| [*value; LANES]);
        }
        if nth < read && check.inst.name.contains("_cmp") {
            trial(&[source], nth, &|wave, code| {
                counterpart(wave, check, source, code - source.start)
            });
        }
    }
    for value in VALUES[..2].iter().filter(|_| sources.len() > 1) {
        trial(&sources, 0, &|_, _| [*value; LANES]);
    }
    before.restore(wave);
    after.restore(wave);

    let origin = |cause: usize, lane| marks.origin(sources[cause], lane, lanes).unwrap_or_default();
    let lane = exec.trailing_zeros() as usize % LANES;
    let mut branch = branch.map(|cause| (origin(cause, lane), lane));
    let mut new = Vec::new();
    let codes = footprint.writes.iter().enumerate();
    let codes = codes.flat_map(|(nth, it)| it.clone().map(move |code| (nth, it.start, code)));
    for ((nth, first, code), Changes { bits, causes }) in codes.zip(&changes) {
        let mut origins = Vec::new();
        for (cause, slot) in
            causes.iter().flat_map(|&(cause, it)| each(it).map(move |at| (cause, at)))
        {
            let (lane, bits) = match code {
                TEMPORARY.. => (slot, bits[slot]),
                _ => ((slot + 32 * usize::from(code - first)) % LANES, bits[0]),
            };
            let is_copy = check.moves[nth.min(1)] && is_whole_bytes(bits.into());
            let is_kept = cause >= read || code >= TEMPORARY && lanes >> lane & 1 == 0;
            let from = origin(cause, lane);
            origins.push((
                slot,
                Origin { is_computed: from.is_computed || !is_copy && !is_kept, ..from },
            ));
            if (EXEC..EXEC + 2).contains(&code) {
                branch = branch.or(Some((from, slot + 32 * usize::from(code - EXEC))));
            }
        }
        new.push((code, bits, origins));
    }
    for (code, bits, origins) in new.into_iter().filter(|it| !(EXEC..EXEC + 2).contains(&it.0)) {
        marks.retain(code, lanes, |_| 0);
        if code >= TEMPORARY {
            origins
                .iter()
                .for_each(|&(lane, origin)| marks.set(code, lane, bits[lane], |_| origin));
        } else {
            let of =
                |slot| origins.iter().find(|it| it.0 == slot).map(|it| it.1).unwrap_or_default();
            marks.set(code, 0, bits[0], of);
        }
    }
    (step, branch)
}
