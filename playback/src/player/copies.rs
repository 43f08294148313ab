//! Copies and fills: gives uploads their recorded bytes, and compares what is read back.
//!
//! Staging pages stand in for pageable memory, with the same pitch and alignment. Memory that the
//! runtime knows is written and read in stream order, by callbacks around the copy.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use hrr_api::{Location, Memory, Object, Side, Transfer};
use hrr_format::{Call, Flow};

use super::issue::Issuer;
use crate::state::{
    Checker, Contents, Deferred, Expected, Moved, Skip, State, Step, UNKNOWN_MEMORY, left_out,
};
use crate::sys::{HostSlice, PAGE, Pages, wait_until};

/// A failed copy may claim any size, and is given this much.
const LARGEST_STAGING: u64 = 1 << 38;
/// At most this many recorded bytes wait in memory for their stream, and the rest are read from the
/// trace again. Replay cannot wait for room instead, as the stream may need a later call.
const MOST_QUEUED: usize = 64 << 20;
/// The sizes of readback that go to the comparing thread. A smaller one is compared sooner than a
/// thread is woken, and several sets of larger pages would take too much memory.
const SMALLEST_HANDED_OVER: usize = 64 << 10;
const LARGEST_HANDED_OVER: u64 = 32 << 20;

/// The indices of a copy's sides.
const FROM: usize = 0;
const TO: usize = 1;

type Job = Box<dyn FnOnce() + Send>;

pub struct Copier {
    /// The pages that stand in for pageable memory, on each side of a copy.
    staging: [Option<Pages>; 2],
    /// Feeds a thread that compares pageable readbacks while the next calls are issued.
    comparer: SyncSender<Job>,
}

impl Copier {
    pub fn new() -> std::io::Result<Self> {
        let (comparer, jobs) = sync_channel::<Job>(1);
        std::thread::Builder::new().spawn(move || jobs.into_iter().for_each(|job| job()))?;
        Ok(Self { staging: [None, None], comparer })
    }

    pub fn copy(
        &mut self,
        state: &mut State,
        issuer: &mut Issuer,
        step: &Step,
        transfer: Transfer,
    ) -> Result<(), Skip> {
        let stream = step.invocation.stream_of_blocking_copy().filter(|_| state.captures.any());
        let stream = stream.and_then(|stream| state.handles.get(Object::Stream, stream));
        if stream.is_some_and(|stream| state.runtime.is_capturing(stream)) {
            return issuer.issue(state, &Step { captured: true, ..*step }, &[]).map(drop);
        }
        let (sides, mut stand_ins) = ([transfer.from, transfer.to], Vec::new());
        let reach = transfer.reach(&transfer.from).max(transfer.reach(&transfer.to));
        let locations = sides.map(|side| side.locate(state.addresses.memory_at(side.base)));
        let is_within_one_buffer = transfer.from.base == transfer.to.base;
        let mut slices = [None; 2];
        for (index, side) in sides.into_iter().enumerate() {
            slices[index] = match locations[index] {
                Location::Device => None,
                Location::Shared(_) => state.addresses.host_slice(side.base).map(|(it, _)| it),
                Location::Pageable if index == TO && is_within_one_buffer => slices[FROM],
                Location::Pageable => {
                    let slice = self.staging(&state.checker, index, side.base, reach)?;
                    stand_ins.push((side.base, slice));
                    Some(slice)
                }
            };
        }
        let source = HostSide::of(state, step, Flow::Upload, transfer, slices[FROM])?;
        let result = HostSide::of(state, step, Flow::Readback, transfer, slices[TO])?;

        let is_staged = locations[TO] == Location::Pageable;
        let expect = |result: HostSide| {
            if is_staged && !result.contents.has_bytes() {
                result.write_noise(step.call.number);
            }
            let expected = state.expect(step.call.number, 0, &result.contents, |first, bytes| {
                if is_staged {
                    result.write_other_than(first, bytes);
                }
            });
            expected.map(|expected| (result, expected))
        };
        let result = result.map(expect).transpose()?;
        if let Some(source) = source {
            upload(state, step, source)?;
        }
        let (Some(_), Some((result, expected))) = (issuer.issue(state, step, &stand_ins)?, result)
        else {
            return Ok(());
        };

        let expected = Expected { context: state.readback_context(), ..expected };
        if is_staged {
            self.check_staged(&state.checker, result, expected, !is_within_one_buffer);
        } else {
            let unfinished = state.in_flight.follow_readback(transfer.to.base);
            let check = move |result: &HostSide, checker: &Checker| {
                result.check(checker, &expected);
                drop(unfinished);
            };
            state.in_flight.deferred = Some(defer(state, step, result, check));
        }
        // The next call may write there with the CPU, whatever the stream has yet to do.
        if step.invocation.waits() && locations[TO] != Location::Shared(Memory::Managed) {
            state.in_flight.queue_deferred(&state.runtime);
            let target = || state.addresses.host_slice(transfer.to.base);
            wait_until(Duration::from_secs(1), || target().is_none_or(|(_, it)| !it.is_busy()));
        }
        Ok(())
    }

    /// Staging for one side, at the same offset within a page as the program's own memory was.
    fn staging(
        &mut self,
        checker: &Checker,
        index: usize,
        base: u64,
        reach: u64,
    ) -> Result<HostSlice, Skip> {
        let len = reach.min(LARGEST_STAGING) + PAGE;
        let pages = self.staging[index].take().or_else(|| checker.spare.lock().pop());
        let pages = pages.filter(|pages| pages.slice().size() >= len);
        let pages = pages.or_else(|| Pages::new(0, len.next_power_of_two()));
        let pages = pages.ok_or_else(|| left_out("there was no room for its host memory"))?;
        Ok(self.staging[index].insert(pages).slice().skip(base % PAGE))
    }

    /// Compares a readback in staging pages, here or on the comparing thread. `has_own_pages` is
    /// false if the copy was within one buffer.
    fn check_staged(
        &mut self,
        checker: &Arc<Checker>,
        result: HostSide,
        expected: Expected,
        has_own_pages: bool,
    ) {
        let is_worth_it = has_own_pages && result.contents.size() >= SMALLEST_HANDED_OVER;
        let pages =
            self.staging[TO].take_if(|it| is_worth_it && it.slice().size() <= LARGEST_HANDED_OVER);
        let Some(pages) = pages else { return result.check(checker, &expected) };
        let checker = Arc::clone(checker);
        let job = Box::new(move || {
            result.check(&checker, &expected);
            checker.spare.lock().push(pages);
        });
        self.comparer.send(job).expect("the comparing thread lives as long as the pass");
    }
}

/// Puts an upload's recorded bytes in its source, at once or when the stream gets to the copy.
fn upload(state: &mut State, step: &Step, source: HostSide) -> Result<(), Skip> {
    // An earlier upload may not have read these bytes yet. But a callback delays the copy, so
    // in the program's own ordering there is one only if another callback is in the way.
    let shared = state.addresses.host_slice(source.side.base);
    let mut is_late = shared.is_some_and(|(_, mapping)| state.settings.drain || mapping.is_busy());
    // No callback holds up a copy in HSA. The earlier copies there need no later call to end.
    if step.invocation.function.orders_by_signals() && std::mem::take(&mut is_late) {
        let bytes = source.addresses();
        state.in_flight.let_readbacks_end(&state.runtime, |at| bytes.contains(&at));
    }
    let mut moved = Vec::new();
    source.contents.visit(|offset, bytes| {
        state.addresses.find_moved(Flow::Upload, 0, (offset, bytes), &mut moved);
        if !is_late {
            source.write(offset, bytes);
        }
    })?;
    if is_late {
        let Deferred { stream, work, .. } = defer(state, step, source, move |source, checker| {
            checker.or_refuse(source.contents.visit(|offset, bytes| source.write(offset, bytes)));
            source.translate(&moved);
        });
        state.runtime.when_reached(stream, work);
    } else {
        source.translate(&moved);
    }
    Ok(())
}

/// Wraps `work` on one side of a copy as a callback for the copy's stream. The side's memory counts
/// as busy until the callback has run.
fn defer(
    state: &State,
    step: &Step,
    mut host: HostSide,
    work: impl FnOnce(&HostSide, &Checker) + Send + 'static,
) -> Deferred {
    let checker = Arc::clone(&state.checker);
    if checker.queued.load(Relaxed) + host.contents.held() > MOST_QUEUED {
        host.contents.unload();
    }
    checker.queued.fetch_add(host.contents.held(), Relaxed);
    let recorded_stream = step.invocation.streams()[0];
    let stream = state.handles.get(Object::Stream, recorded_stream).unwrap_or(recorded_stream);
    let in_use = state.addresses.live(host.side.base).map(|range| range.value.in_use.clone());
    let &Call { number: call, function, .. } = step.call;
    let work = Box::new(move |has_succeeded| {
        if has_succeeded {
            work(&host, &checker)
        } else {
            let reason = "its stream failed before the bytes could be uploaded or compared";
            checker.journal.leave_out(call, function, reason)
        }
        checker.queued.fetch_sub(host.contents.held(), Relaxed);
        drop(in_use);
    });
    Deferred { recorded_stream, stream, work }
}

/// The host side of one copy.
struct HostSide {
    transfer: Transfer,
    side: Side,
    slice: HostSlice,
    contents: Contents,
}

impl HostSide {
    /// The recorded bytes of one side, and where they go. `None` if there are none to use.
    fn of(
        state: &State,
        step: &Step,
        flow: Flow,
        transfer: Transfer,
        slice: Option<HostSlice>,
    ) -> Result<Option<Self>, Skip> {
        let side = if flow == Flow::Upload { transfer.from } else { transfer.to };
        let data = step.call.data().iter().find(|data| data.flow == flow);
        if !step.call.succeeded() || transfer.size() == 0 {
            return Ok(None);
        }
        let Some(slice) = slice else {
            let known = side.base == 0 || state.addresses.live(side.base).is_some();
            return if known && data.is_none() { Ok(None) } else { Err(left_out(UNKNOWN_MEMORY)) };
        };
        let contents = match step.contents.iter().find(|(own, _)| *own == flow) {
            Some((_, contents)) => contents.clone(),
            None if data.is_some() => {
                return Err(left_out("its stream had not reached it when the recording ended"));
            }
            // The host's stores have put the bytes there, or a kernel has.
            None if flow == Flow::Upload && state.addresses.is_tracked(side.base) => {
                return Ok(None);
            }
            None => return Err(left_out(UNKNOWN_MEMORY)),
        };
        let mut runs = transfer.runs(side, 0, contents.size());
        if runs.any(|(offset, part)| offset.saturating_add(part.len() as u64) > slice.size()) {
            return Err(left_out("it runs past the end of its host memory"));
        }
        Ok(Some(Self { transfer, side, slice, contents }))
    }

    fn addresses(&self) -> Range<u64> {
        self.side.base..self.side.base.saturating_add(self.transfer.reach(&self.side))
    }

    /// Writes bytes of the payload, from its offset `first`, to their rows.
    fn write(&self, first: usize, bytes: &[u8]) {
        for (offset, part) in self.transfer.runs(self.side, first as u64, bytes.len()) {
            self.slice.write(offset, &bytes[part]);
        }
    }

    fn translate(&self, moved: &[Moved]) {
        moved.iter().for_each(|word| self.write(word.offset, &word.actual.to_le_bytes()));
    }

    /// Writes the complement of the expected bytes. A copy that then writes nothing cannot pass on
    /// what an earlier one left here.
    fn write_other_than(&self, first: usize, bytes: &[u8]) {
        let mut other = [0; PAGE as usize];
        for (nth, part) in bytes.chunks(other.len()).enumerate() {
            other.iter_mut().zip(part).for_each(|(other, byte)| *other = !byte);
            self.write(first + nth * other.len(), &other[..part.len()]);
        }
    }

    /// Overwrites what an earlier copy left here, where the trace has only the expected bytes' hashes.
    fn write_noise(&self, seed: u64) {
        let mut noise = vec![0; self.contents.size().min(PAGE as usize)];
        blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut noise);
        for first in (0..self.contents.size()).step_by(PAGE as usize) {
            self.write(first, &noise[..noise.len().min(self.contents.size() - first)]);
        }
    }

    fn check(&self, checker: &Checker, expected: &Expected) {
        checker.compare(&self.contents, expected, |first, into| {
            for (offset, part) in self.transfer.runs(self.side, first as u64, into.len()) {
                self.slice.read(offset, &mut into[part]);
            }
        });
    }
}
