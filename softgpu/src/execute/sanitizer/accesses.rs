//! Follows a memory instruction just before it runs: what it touches, its races and its bounds.

use super::check::Check;
use super::lanes::{each, extremes, gather, runs};
use super::races::Touch;
use super::shared_races::SharedAccess;
use super::touched::Touching;
use super::transfers::Transfer;
use super::{GroupWatch, LaunchWatch, WaveWatch};
use crate::base::architecture::TARGET;
use crate::base::mistake::{Consequence, Mistake, Origin, Place, Site, Use};
use crate::decode::operand::TEMPORARY;
use crate::decode::waits::Counter;
use crate::decode::{Access, Atomic, Buffer, Flat, Inst, Kind, Lds, Part};
use crate::execute::access::{Location, Registers, loaded};
use crate::execute::global::Locations;
use crate::execute::simd::{array, mask_of};
use crate::execute::{LANES, Vgpr, Wave, WorkGroup, global, lds, scalar};
use crate::memory::unwritten::{UNWRITTEN, lines};

/// One memory instruction, with all that following it needs.
pub struct Follower<'a> {
    pub wave: &'a Wave,
    pub group: &'a mut WorkGroup,
    pub watch: &'a mut GroupWatch,
    pub launch: &'a mut LaunchWatch,
    pub check: &'a Check,
}

/// The assembly of rocBLAS and hipBLASLt uses these offsets on purpose, to read zeros or to drop a
/// write.
const NOWHERE: std::ops::Range<u32> = 0xf0_0000..0xf1_0000;

/// What each lane moves, and between which registers.
type What = (Access, Registers);

/// Some lanes' access, or one word of it.
#[derive(Clone, Copy)]
struct Piece {
    lanes: u64,
    skipped: u8,
    len: u8,
    /// It stores what its place holds already.
    is_rewrite: bool,
}

/// For each word of a store, the lanes in which memory holds it already.
#[inline(always)]
fn unchanged(
    wave: &Wave,
    (access, registers): What,
    lanes: u64,
    (memory, start, offsets): (&[u8], usize, &Vgpr),
) -> [u64; 4] {
    let (len, mut same) = (access.bytes(), [0; 4]);
    // What a load puts straight into shared memory is not known yet.
    if let Access::Store { part, .. } = access
        && registers.data != TEMPORARY
    {
        let (shift, field) =
            (if part == Part::High { 16 } else { 0 }, u32::MAX >> (32 - 8 * len.min(4)));
        for (word, same) in same.iter_mut().enumerate().take(len.div_ceil(4)) {
            let new = wave.vgpr(registers.data + word as u16);
            let old = gather(memory, (start.wrapping_add(word * 4), offsets), lanes, len);
            *same = mask_of(|lane| old[lane] == new[lane] >> shift & field) & lanes;
        }
    }
    same
}

/// Splits an access into what may change memory and what is [`unchanged`].
#[inline(always)]
fn pieces(lanes: u64, len: usize, same: [u64; 4]) -> impl Iterator<Item = Piece> {
    let words = len.div_ceil(4).min(same.len());
    let (any, all) = same[..words].iter().fold((0, lanes), |(any, all), it| (any | it, all & it));
    let whole = [(lanes & !any, false), (all, true)].into_iter();
    let whole = whole.map(move |(lanes, is_rewrite)| Piece {
        lanes,
        skipped: 0,
        len: len as u8,
        is_rewrite,
    });
    let mixed = (0..if any == all { 0 } else { words * 2 }).map(move |nth| {
        let (same, is_rewrite) = (same[nth / 2], nth % 2 == 1);
        let lanes = any & !all & if is_rewrite { same } else { !same };
        Piece { lanes, skipped: nth as u8 / 2 * 4, len: 4, is_rewrite }
    });
    whole.chain(mixed).filter(|it| it.lanes != 0)
}

impl Follower<'_> {
    pub fn own(&mut self) -> &mut WaveWatch {
        &mut self.watch.waves[self.wave.index()]
    }

    pub fn site(&self, lane: usize) -> Site {
        self.watch.site(self.launch, self.wave, self.check.pc, lane)
    }

    /// Also notes the instruction for the check of wait counts.
    #[inline(always)]
    pub fn follow(&mut self) {
        let (wave, check, inst) = (self.wave, self.check, &self.check.inst);
        let is_scalar = matches!(inst.kind, Kind::ScalarMemory(_));
        let exec = if is_scalar { 1 << (wave.exec().trailing_zeros() % 64) } else { wave.exec() };
        if self.own().marks.marked.meets(&check.registers) {
            self.follow_operands(exec);
        }
        if !is_scalar && exec != 0 {
            let site = self.site(exec.trailing_zeros() as usize);
            self.watch.barriers.access(wave, site, &mut self.launch.found);
        }
        let (mut counter, mut filled) = (check.counters.first().copied(), None);
        match inst.kind {
            Kind::ScalarMemory(_) => self.scalar(exec),
            Kind::Lds(Lds { access: Some(access), second_offset, .. }) => {
                let (first, bases) = (Registers::of(inst), wave.vgpr(inst.src[0]));
                let dst = first.dst + access.bytes() as u16 / 4;
                let second =
                    second_offset.map(|it| (Registers { dst, data: first.expected, ..first }, it));
                for (registers, offset) in
                    [(first, inst.immediate as u32)].into_iter().chain(second)
                {
                    let offsets = array(|lane| bases[lane].wrapping_add(offset));
                    self.shared((access, registers), exec, &offsets);
                }
            }
            Kind::Flat(Flat { access: Some(access), loads_to_lds, .. })
            | Kind::Buffer(Buffer {
                access: Some(access),
                is_formatted: false,
                loads_to_lds,
                ..
            }) => {
                let dst = if loads_to_lds { TEMPORARY } else { inst.dst };
                if self.vector((access, Registers { dst, ..Registers::of(inst) })) {
                    counter = check.counters.last().copied();
                }
                filled = loads_to_lds.then(|| self.store_loaded(inst, access));
            }
            _ => {}
        }
        if let Some(counter) = counter {
            self.own().waits.issue(check, counter, exec, filled);
        }
    }

    /// Checks the address's registers, and clears the marks that a load replaces.
    #[cold]
    fn follow_operands(&mut self, exec: u64) {
        let (check, marks) = (self.check, &self.watch.waves[self.wave.index()].marks);
        for operand in &check.footprint.addresses {
            if let Some(lane) = each(marks.lanes(operand, exec)).next()
                && let Some(origin) = marks.origin(operand, lane, exec)
            {
                let site = self.site(lane);
                self.launch.found.add(Mistake::Unwritten(origin, Consequence::Address(site)));
            }
        }
        let access = match check.inst.kind {
            Kind::Lds(Lds { access, .. })
            | Kind::Flat(Flat { access, .. })
            | Kind::Buffer(Buffer { access, .. }) => access,
            _ => None,
        };
        for code in check.footprint.writes.iter().cloned().flatten() {
            match access {
                // Its data may be in the same registers.
                Some(Access::Atomic { .. }) => {}
                Some(access) => self.own().marks.retain(code, exec, |old| loaded(access)(0, old)),
                None => self.own().marks.retain(code, exec, |_| 0),
            }
        }
    }

    #[inline(never)]
    fn scalar(&mut self, lane: u64) {
        let inst = &self.check.inst;
        let Some(len) = scalar::memory::loaded_bytes(inst) else { return };
        let start = scalar::memory::address(self.wave, inst) & !(len.min(4) as u64 - 1);
        let signed = inst.name.contains("_i");
        let access = Access::Load { len: len as u8, signed, part: Part::Whole };
        self.global_rarely((access, Registers::of(inst)), lane, (start, &[0; LANES]));
    }

    /// Returns whether all lanes access shared memory.
    #[inline(always)]
    fn vector(&mut self, what @ (access, registers): What) -> bool {
        let Locations { low, high, mut global, shared, private, clipped } =
            global::locations(self.wave, &self.check.inst);
        let is_all_shared = global | private == 0;
        while let Some(first) = each(global).next() {
            let lanes = global & mask_of(|lane| high[lane] == high[first]);
            self.global(what, lanes, (u64::from(high[first]) << 32, &low));
            global &= !lanes;
        }
        if shared != 0 {
            self.shared(what, shared, &low);
        }
        if private != 0 && (!self.own().stack.is_empty() || self.marked_data(what, private) != 0) {
            for lane in each(private) {
                Transfer::new(self, what, lane, Location::Private(low[lane].into())).follow();
            }
        }
        for (lane, len) in clipped {
            let access = match access {
                Access::Load { .. } => Access::Load { len, signed: false, part: Part::Whole },
                Access::Store { part, .. } => Access::Store { len, part },
                Access::Atomic { .. } => continue,
            };
            self.global_rarely((access, registers), 1 << lane, (u64::from(high[lane]) << 32, &low));
        }
        is_all_shared
    }

    /// The second half of a load straight into shared memory. Gives where the lanes' bytes go.
    #[inline(never)]
    fn store_loaded(&mut self, inst: &Inst, access: Access) -> (u32, u32) {
        let (len, exec) = (access.bytes().max(4), self.wave.exec());
        let (start, stride) = (lds::loaded_start(self.wave, inst), len.next_power_of_two() as u32);
        let store = Access::Store { len: len as u8, part: Part::Whole };
        let offsets = array(|lane| start.wrapping_add(lane as u32 * stride));
        self.shared((store, Registers { data: TEMPORARY, ..Registers::of(inst) }), exec, &offsets);
        (TEMPORARY..TEMPORARY + 4).for_each(|code| self.own().marks.retain(code, u64::MAX, |_| 0));
        (start, stride)
    }

    fn touch(&self, access: Access) -> Touch {
        let how = match access {
            Access::Load { .. } if self.check.polls => Use::Poll,
            Access::Load { .. } => Use::Read,
            Access::Store { .. } => Use::Write,
            Access::Atomic { returns: true, .. } => Use::Exchange,
            Access::Atomic { .. } => Use::Update,
        };
        let Site { group, pc, item, .. } = self.site(0);
        Touch { group, pc, time: self.launch.clock.time, item, how, len: access.bytes() as u8 }
    }

    /// After an atomic, what its group has done so far may be handed on.
    fn release(&mut self, touch: Touch) {
        if matches!(touch.how, Use::Update | Use::Exchange) {
            self.launch.clock.release(touch);
            self.launch.clock.tick();
        }
    }

    /// The lanes in which a store or an atomic has marks in its registers.
    fn marked_data(&mut self, (access, registers): What, lanes: u64) -> u64 {
        let marks = &self.own().marks;
        let of =
            |first: u16| marks.lanes(&(first..first + access.bytes().div_ceil(4) as u16), lanes);
        match access {
            Access::Load { .. } => 0,
            Access::Store { .. } => of(registers.data),
            Access::Atomic { op, returns, .. } => {
                let has_second = matches!(op, Atomic::CompareSwap | Atomic::MaskOr);
                let more = [(has_second, registers.expected), (returns, registers.dst)];
                more.into_iter()
                    .filter(|it| it.0)
                    .fold(of(registers.data), |all, it| all | of(it.1))
            }
        }
    }

    #[inline(never)]
    fn global_rarely(&mut self, what: What, lanes: u64, place: (u64, &Vgpr)) {
        self.global(what, lanes, place);
    }

    /// Each lane's address is `base` plus its offset.
    #[inline(always)]
    fn global(&mut self, what @ (access, _): What, lanes: u64, (base, offsets): (u64, &Vgpr)) {
        let address = |lane: usize| base.wrapping_add(offsets[lane].into());
        let (touch, len) = (self.touch(access), access.bytes());
        let (mut marked, is_own) = (self.marked_data(what, lanes), !self.launch.is_runtimes);
        let touching = match access {
            Access::Load { .. } => Touching::Read,
            Access::Store { .. } => Touching::Write,
            Access::Atomic { op: Atomic::CompareSwap, .. } => Touching::CompareSwap,
            Access::Atomic { .. } => Touching::Atomic,
        };
        let (port, view) = (&mut self.group.port, &mut self.watch.waves[self.wave.index()].view);
        let region = port.region(address(lanes.trailing_zeros() as usize));
        let valid = region.map_or(0..0, |(start, bytes)| start..start + bytes.len() as u64);
        let (start, memory) = region.unwrap_or_default();
        let old = (memory, base.wrapping_sub(start) as usize, offsets);
        let pieces =
            pieces(lanes, len, unchanged(self.wave, what, if is_own { lanes } else { 0 }, old));
        let LaunchWatch { touched, records, clock, found, .. } = &mut *self.launch;
        let mut unwritten = UNWRITTEN.lock();
        for Piece { lanes, skipped, len, is_rewrite } in pieces {
            runs(
                (base.wrapping_add(skipped.into()), offsets),
                lanes,
                len.into(),
                #[inline(always)]
                |run| {
                    for (address, bytes) in lines(run.start..run.end) {
                        // What faults is not touched.
                        let first = address.max(run.start);
                        if !valid.contains(&first) && port.region(first).is_none() {
                            break;
                        }
                        let mut new = 0;
                        match access {
                            _ if unwritten.is_empty() => {}
                            Access::Store { .. } => new = unwritten.clear_line(address, bytes),
                            _ if unwritten.marked(address) & bytes != 0 => marked |= lanes,
                            _ => {}
                        }
                        if !is_own {
                            continue;
                        }
                        let line = touched.line(address);
                        line.note(touching, bytes);
                        // On hardware, unwritten memory need not hold what it holds here.
                        let same = if is_rewrite { bytes & !new } else { 0 };
                        for (bytes, how) in [(bytes & !same, touch.how), (same, Use::Rewrite)] {
                            let (line, touch) =
                                ((&mut line.history, address, bytes), Touch { how, len, ..touch });
                            if let Some((at, sides)) =
                                records.touch(line, (touch, run), (view, clock))
                            {
                                found.add(Mistake::Race(Place::Global(at), sides));
                            }
                        }
                    }
                },
            );
        }
        drop(unwritten);
        self.release(touch);
        for lane in each(marked) {
            Transfer::new(self, what, lane, Location::Global(address(lane))).follow();
        }
    }

    #[inline(always)]
    fn shared(&mut self, what @ (access, _): What, mut lanes: u64, offsets: &Vgpr) {
        let (touch, len) = (self.touch(access), access.bytes());
        let size = self.watch.marks.bits.len() as u32;
        let [mut least, mut most] = extremes(offsets, lanes);
        if most.saturating_add(len as u32) > size {
            let outside = lanes & mask_of(|lane| offsets[lane].saturating_add(len as u32) > size);
            if let Some(lane) = each(outside).find(|lane| !NOWHERE.contains(&offsets[*lane])) {
                let (access, offset) = ((self.site(lane), touch.how), offsets[lane]);
                self.launch.found.add(Mistake::PastShared { access, offset, size });
            }
            lanes &= !outside;
            [least, most] = extremes(offsets, lanes);
        }
        if lanes == 0 {
            return;
        }
        let hull = least..most + len as u32;
        if touch.how != Use::Write && self.watch.waves.iter().any(|it| it.waits.shared_loads > 0) {
            self.check_filled(lanes, offsets);
        }
        let unwritten = self.watch.marks.lanes(lanes, offsets, len, &hull);
        let same = unchanged(self.wave, what, lanes, (&self.group.shared, 0, offsets));
        // On hardware, unwritten memory need not hold what it holds here.
        let same = array(|word| same[word] & !unwritten[word]);
        let unwritten = unwritten.into_iter().fold(0, |any, it| any | it);
        for Piece { lanes, skipped, len, is_rewrite } in pieces(lanes, len, same) {
            let touch =
                Touch { how: if is_rewrite { Use::Rewrite } else { touch.how }, len, ..touch };
            let order = (&mut self.watch.waves[self.wave.index()].view, &mut self.launch.clock);
            let offsets = array(|lane| offsets[lane].wrapping_add(skipped.into()));
            let access = SharedAccess { touch, lanes, offsets, hull: hull.clone() };
            self.watch.races.follow(access, order, &mut self.launch.found);
        }
        self.release(touch);
        let mut marked = self.marked_data(what, lanes);
        match access {
            Access::Store { .. } => runs(
                (0, offsets),
                unwritten,
                len as u32,
                #[inline(always)]
                |run| self.watch.marks.clear(run.start as usize..run.end as usize),
            ),
            _ => marked |= unwritten,
        }
        for lane in each(marked) {
            Transfer::new(self, what, lane, Location::Shared(offsets[lane])).follow();
        }
    }

    /// Checks that no wave's load straight into shared memory may still be filling these places.
    #[cold]
    fn check_filled(&mut self, lanes: u64, offsets: &Vgpr) {
        let early = each(lanes).find_map(|lane| {
            self.watch.waves.iter().find_map(|other| {
                let (load, own) = other.waits.filling(offsets[lane])?;
                Some((lane, load.pc as u32, other.view.items.start + own as u16))
            })
        });
        if let Some((lane, pc, item)) = early {
            let (user, place) = (self.site(lane), Place::Shared(offsets[lane]));
            let (load, counter) =
                (Site { pc, item, ..user }, Counter::Vector.name(TARGET.architecture.encoding));
            self.launch.found.add(Mistake::MissingWait {
                load,
                user,
                register: None,
                place,
                counter,
            });
        }
    }

    /// The origin of what a lane is about to load from a place that was never written.
    pub fn new_origin(&self, lane: usize, place: Place) -> Origin {
        Origin { load: self.site(lane), place, is_computed: false, store: None }
    }
}
