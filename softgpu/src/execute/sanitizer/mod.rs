//! Finds the mistakes inside a kernel, and notes what it touches.
//!
//! While the sanitizer is on, it runs the waves in place of [`Wave::run`]'s own loop, and looks at each
//! instruction just before its handlers run. So the handlers know nothing of it, and it changes no
//! result.
//!
//! | file | job |
//! |---|---|
//! | `check` | what is known of an instruction |
//! | `accesses` | hands each access to the files below, and checks the bounds of shared memory |
//! | `touched` | the global memory that a dispatch has read and written |
//! | `races`, `shared_races`, `spin_loops` | races between waves |
//! | `marks`, `transfers`, `trials` | values from memory that was never written |
//! | `waits` | missing wait counts |
//! | `barriers` | divergent barriers |

mod accesses;
mod barriers;
mod check;
mod lanes;
mod marks;
mod races;
mod register_set;
mod shared_races;
mod spin_loops;
mod touched;
mod transfers;
mod trials;
mod waits;

use std::cell::RefCell;

use accesses::Follower;
pub(super) use check::Check;
use check::Role;
pub use touched::{Touched, Touching};

use super::bind::Operation;
use super::footprint::{Footprint, relative};
use super::simd::with_avx2;
use super::{Code, NEXT, Step, Stop, TIME_SLICE, Wave, WorkGroup, indexed};
use crate::base::architecture::TARGET;
use crate::base::fault::Fault;
use crate::base::mistake::{Consequence, Mistake, Mistakes, Place, Site};
use crate::base::observer::LISTENER;
use crate::base::settings::CHECKS;
use crate::decode::operand::M0;
use crate::decode::{Buffer, Decoded, Kind};
use crate::memory::unwritten::lines;

pub fn is_on() -> bool {
    LISTENER.get().is_some() || CHECKS.races
}

/// What the sanitizer knows of one dispatch.
#[derive(Default)]
pub struct LaunchWatch {
    /// The kernel is one of the runtime's copies and fills, so only its marks are followed.
    is_runtimes: bool,
    clock: races::Clock,
    records: races::Records,
    pub touched: Touched,
    pub found: Mistakes,
    /// Global memory may now hold values whose origin names this dispatch.
    pub has_stored_marks: bool,
}

thread_local!(static LAUNCH: RefCell<LaunchWatch> = RefCell::default());

/// Runs the dispatch with this number on this thread, and gives what was seen of it.
pub fn watch<T>(launch: u32, is_runtimes: bool, run: impl FnOnce() -> T) -> (T, LaunchWatch) {
    let clock = races::Clock { launch, ..Default::default() };
    LAUNCH.set(LaunchWatch { is_runtimes, clock, ..Default::default() });
    (run(), LAUNCH.take())
}

pub fn pass_grid_barrier() {
    LAUNCH.with_borrow_mut(|it| it.clock.grid_barrier = it.clock.tick());
}

#[derive(Default)]
struct WaveWatch {
    view: races::Viewpoint,
    marks: marks::RegisterMarks,
    stack: marks::StackMarks,
    waits: waits::Waits,
}

/// What the sanitizer knows of one work-group.
#[derive(Default)]
pub struct GroupWatch {
    /// Its place in the running order.
    group: u32,
    /// By their index in the group.
    waves: Vec<WaveWatch>,
    wave_size: usize,
    marks: marks::SharedMarks,
    races: shared_races::SharedRaces,
    barriers: barriers::Barriers,
}

impl GroupWatch {
    /// Begins the `nth` group to run, which has asked for so many bytes of shared memory.
    pub fn start(&mut self, nth: u64, waves: &[Wave], shared_size: u32) {
        self.group = nth as u32;
        self.waves.resize_with(waves.len(), WaveWatch::default);
        for wave in waves {
            let (own, items) = (&mut self.waves[wave.index()], &wave.items);
            let items = items.start as u16..items.end as u16;
            own.view = races::Viewpoint { wave: wave.index(), items, ..Default::default() };
            own.marks.reset();
            own.stack.clear();
            own.waits.reset();
            self.wave_size = wave.size;
        }
        self.marks.reset(shared_size as usize);
        self.barriers.reset(waves.len());
        LAUNCH.with_borrow_mut(|it| {
            it.clock.released.resize(it.clock.released.len().max(nth as usize + 1), 0)
        });
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        let acquired = self.waves.iter().map(|it| it.view.acquired).max().unwrap_or(0);
        let barrier = LAUNCH.with_borrow_mut(|launch| {
            self.barriers.open(self.wave_size, &mut launch.found);
            launch.clock.tick()
        });
        self.waves
            .iter_mut()
            .for_each(|it| (it.view.barrier, it.view.acquired) = (barrier, acquired));
        self.races.reset(self.waves.len());
    }

    fn site(&self, launch: &LaunchWatch, wave: &Wave, pc: u64, lane: usize) -> Site {
        let item = (wave.items.start + lane % wave.size) as u16;
        Site { launch: launch.clock.launch, group: self.group, pc: pc as u32, item }
    }

    /// Does what [`Wave::run`] does, with the same time slices.
    pub fn run(
        &mut self,
        wave: &mut Wave,
        code: &Code,
        group: &mut WorkGroup,
    ) -> Result<Stop, Fault> {
        LAUNCH.with_borrow_mut(|launch| {
            let mut left = TIME_SLICE;
            while left > 0 {
                wave.current_pc = wave.pc;
                let block = code.block(wave.pc).ok_or(Fault::Memory(wave.pc))?;
                let checks =
                    block.checks.get_or_init(|| Check::all(code, block, wave.pc & !3, wave.size));
                let (operations, count, next) = block.first(left);
                (wave.pc, left) = (next, left - count);
                for check in &checks[..count as usize] {
                    wave.current_pc = check.pc;
                    let operations = &operations[check.operations.clone()];
                    let moved =
                        (check.is_relative | wave.is_indexing).then(|| with_m0(check, wave));
                    let check = moved.as_deref().unwrap_or(check);
                    if let Some(stop) = self.step((wave, group), launch, check, operations)? {
                        let site = self.site(
                            launch,
                            wave,
                            check.pc,
                            wave.exec().trailing_zeros() as usize,
                        );
                        match stop {
                            Stop::Barrier => self.barriers.arrive(wave, site),
                            Stop::End => self.waves[wave.index()].waits.reset(),
                            _ => {}
                        }
                        return Ok(stop);
                    }
                }
            }
            Ok(Stop::Yield)
        })
    }

    #[inline(always)]
    fn step(
        &mut self,
        (wave, group): (&mut Wave, &mut WorkGroup),
        launch: &mut LaunchWatch,
        check: &Check,
        operations: &[Operation],
    ) -> Step {
        if self.waves[wave.index()].waits.awaited.meets(&check.registers) {
            self.check_waits(wave, launch, check);
        }
        let own = &mut self.waves[wave.index()];
        let is_marked = own.marks.marked.meets(&check.registers);
        let step = match check.role {
            Role::Waits(left) => {
                own.waits.wait(left);
                return NEXT;
            }
            Role::Accesses => return self.access((wave, group), launch, check, operations),
            Role::Computes if is_marked => self.compute((wave, group), launch, check, operations),
            Role::Computes => wave.perform(operations, group),
            Role::Other => {
                let written = check.footprint.writes.iter().cloned().flatten();
                written.for_each(|code| own.marks.retain(code, 0, |_| 0));
                wave.perform(operations, group)
            }
        };
        if let [counter] = check.counters {
            self.waves[wave.index()].waits.issue(check, *counter, wave.exec(), None);
        }
        step
    }

    #[cold]
    fn check_waits(&self, wave: &Wave, launch: &mut LaunchWatch, check: &Check) {
        let lanes = if check.footprint.crosses_lanes { u64::MAX } else { wave.exec() };
        if let Some((load, counter, register)) =
            self.waves[wave.index()].waits.too_early(check, lanes)
        {
            let lane = (load.lanes & lanes).trailing_zeros() as usize;
            let [load, user] = [load.pc, check.pc].map(|pc| self.site(launch, wave, pc, lane));
            let (register, counter) = (Some(register), counter.name(TARGET.architecture.encoding));
            launch.found.add(Mistake::MissingWait {
                load,
                user,
                register,
                place: Place::None,
                counter,
            });
        }
    }

    fn compute(
        &mut self,
        (wave, group): (&mut Wave, &mut WorkGroup),
        launch: &mut LaunchWatch,
        check: &Check,
        operations: &[Operation],
    ) -> Step {
        let mut run = |wave: &mut Wave, is_trial: bool| match is_trial {
            true => operations.iter().try_fold(None, |_, it| wave.call(it, group)),
            false => wave.perform(operations, group),
        };
        let (step, branch) =
            trials::follow(wave, &mut self.waves[wave.index()].marks, check, &mut run);
        if let Some((origin, lane)) = branch {
            let site = self.site(launch, wave, check.pc, lane);
            launch.found.add(Mistake::Unwritten(origin, Consequence::Branch(site)));
        }
        step
    }

    #[inline(never)]
    fn access(
        &mut self,
        (wave, group): (&mut Wave, &mut WorkGroup),
        launch: &mut LaunchWatch,
        check: &Check,
        operations: &[Operation],
    ) -> Step {
        let known = launch.found.0.len();
        let mut follower = Follower { wave, group, watch: self, launch, check };
        with_avx2(
            #[inline(always)]
            || follower.follow(),
        );
        if CHECKS.races && launch.found.0.len() > known {
            fault_on_race(wave, &launch.found.0[known..])?;
        }
        // Only its handler knows which texels an instruction touches.
        if matches!(
            check.inst.kind,
            Kind::Image(_) | Kind::Buffer(Buffer { is_formatted: true, .. })
        ) {
            group.port.log = Some(Vec::new());
            let step = wave.perform(operations, group);
            for (range, writes) in group.port.log.take().into_iter().flatten() {
                let how = if writes { Touching::Write } else { Touching::Read };
                lines(range).for_each(|(line, bytes)| launch.touched.line(line).note(how, bytes));
            }
            return step;
        }
        match operations {
            // A transposing load goes on to move what it has loaded to other lanes.
            [load, transpose]
                if self.waves[wave.index()].marks.marked.meets(&check.registers)
                    && check.moves[0] =>
            {
                wave.perform(std::slice::from_ref(load), group)?;
                let loaded = check.footprint.writes.clone();
                let footprint =
                    Footprint { writes: loaded, crosses_lanes: true, ..Default::default() };
                let check = Check { footprint, operations: 0..1, ..*check };
                self.compute((wave, group), launch, &check, std::slice::from_ref(transpose))
            }
            _ => wave.perform(operations, group),
        }
    }
}

/// The check of an instruction whose registers may depend on `M0`.
#[cold]
fn with_m0(check: &Check, wave: &Wave) -> Box<Check> {
    let m0 = wave.scalar(M0, 0);
    let is_indexed = wave.is_indexing && check.inst.name.starts_with("v_");
    let inst = if is_indexed { Some(indexed(check.inst, m0)) } else { relative(check.inst, m0) };
    let decoded = Decoded::from(inst.unwrap_or(check.inst));
    Box::new(Check::new(&decoded, check.pc, check.operations.clone(), wave.size))
}

/// The `races` setting makes a fault of a race in shared memory.
#[cold]
fn fault_on_race(wave: &mut Wave, new: &[Mistake]) -> Result<(), Fault> {
    for mistake in new {
        if let &Mistake::Race(Place::Shared(offset), [(Site { item, pc, .. }, how), (own, _)]) =
            mistake
        {
            wave.faulting_lane = usize::from(own.item).checked_sub(wave.items.start);
            let pc =
                wave.current_pc.wrapping_add_signed(pc.wrapping_sub(own.pc).cast_signed().into());
            return Err(Fault::Race { offset, item, pc, how });
        }
    }
    Ok(())
}
