//! Copies and fills: gives uploads their recorded bytes, and compares what is read back.
//!
//! Pageable memory is stood in for by staging pages, with the same pitch and alignment. Memory that
//! the runtime knows is written and read in stream order, by callbacks around the copy.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use hrr_api::{Location, Memory, Object, Side, Transfer};
use hrr_format::{Call, Flow};

use crate::player::host_records::wait_until;
use crate::player::pass::{Player, Skip, Step, UNKNOWN_MEMORY, left_out};
use crate::protocol::journal::ReadbackContext;
use crate::runtime::calls::Work;
use crate::state::addresses::Moved;
use crate::state::checker::{Checker, Expected};
use crate::state::contents::Contents;
use crate::sys::{HostSlice, PAGE, Pages};

/// A failed copy may claim any size, and is given this much.
const LARGEST_STAGING: u64 = 1 << 38;
/// Past this, what waits for its stream is read from the trace again. To wait for room could be to
/// wait for ever, as the stream may need a later call.
const MOST_QUEUED: usize = 64 << 20;
/// A smaller readback is compared sooner than a thread is woken, and larger pages are too dear to
/// have several of.
const SMALLEST_HANDED_OVER: usize = 64 << 10;
const LARGEST_HANDED_OVER: u64 = 32 << 20;

/// Compares pageable readbacks while the next calls are issued.
pub type Verifier = SyncSender<Box<dyn FnOnce() + Send>>;

pub fn start_verifier() -> std::io::Result<Verifier> {
    let (verifier, jobs): (Verifier, _) = sync_channel(1);
    std::thread::Builder::new().spawn(move || jobs.into_iter().for_each(|job| job()))?;
    Ok(verifier)
}

/// A comparison that needs a callback unless the next call waits for its stream.
pub struct Deferred {
    pub recorded: u64,
    pub stream: u64,
    pub work: Work,
}

/// The host side of one copy.
struct HostSide {
    transfer: Transfer,
    side: Side,
    window: HostSlice,
    contents: Contents,
}

impl HostSide {
    fn write(&self, first: usize, bytes: &[u8]) {
        for (offset, part) in self.transfer.runs(self.side, first as u64, bytes.len()) {
            self.window.write(offset, &bytes[part]);
        }
    }

    fn translate(&self, moved: &[Moved]) {
        moved.iter().for_each(|word| self.write(word.offset, &word.actual.to_le_bytes()));
    }

    /// A copy that writes nothing must not pass on what an earlier one left here.
    fn write_other_than(&self, first: usize, bytes: &[u8]) {
        let mut other = [0; PAGE as usize];
        for (nth, part) in bytes.chunks(other.len()).enumerate() {
            other.iter_mut().zip(part).for_each(|(other, byte)| *other = !byte);
            self.write(first + nth * other.len(), &other[..part.len()]);
        }
    }

    /// The same, where the bytes are not known.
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
                self.window.read(offset, &mut into[part]);
            }
        });
    }
}

impl Player<'_> {
    /// For a readback whose bytes lie at `at`. `also` sees each piece of them, with its offset.
    pub fn expect(
        &mut self,
        call: u64,
        at: u64,
        recorded: &Contents,
        also: impl Fn(usize, &[u8]),
    ) -> Result<Expected, Skip> {
        let mut moved = Vec::new();
        if recorded.has_bytes() {
            recorded.visit(|offset, bytes| {
                self.addresses.find_moved(Flow::Readback, at, (offset, bytes), &mut moved);
                also(offset, bytes);
            })?;
        }
        Ok(Expected { call, moved, context: self.context() })
    }

    fn context(&self) -> ReadbackContext {
        ReadbackContext {
            memory_reused: self.addresses.memory_reused,
            undrained: self.ordering.undrained,
        }
    }

    /// Pages for one direction, placed within a page as the program's own were.
    fn staging(&mut self, slot: usize, base: u64, reach: u64) -> Result<HostSlice, Skip> {
        let len = reach.min(LARGEST_STAGING) + PAGE;
        let pages = self.staging[slot].take().or_else(|| self.checker.spare.lock().pop());
        let pages = pages.filter(|pages| pages.window().size() >= len);
        let pages = pages.or_else(|| Pages::new(0, len.next_power_of_two()));
        let pages = pages.ok_or_else(|| left_out("there was no room for its host memory"))?;
        Ok(self.staging[slot].insert(pages).window().skip(base % PAGE))
    }

    /// The recorded bytes of one side, and where they go. `None` if there are none to use.
    fn host_side(
        &mut self,
        step: &Step,
        flow: Flow,
        transfer: Transfer,
        window: Option<HostSlice>,
    ) -> Result<Option<HostSide>, Skip> {
        let side = if flow == Flow::Upload { transfer.from } else { transfer.to };
        let data = step.call.data().iter().find(|data| data.flow == flow);
        if !step.call.succeeded() || transfer.size() == 0 {
            return Ok(None);
        }
        let Some(window) = window else {
            let known = side.base == 0 || self.addresses.live(side.base).is_some();
            return if known && data.is_none() { Ok(None) } else { Err(left_out(UNKNOWN_MEMORY)) };
        };
        let contents = match step.contents.iter().find(|(own, _)| *own == flow) {
            Some((_, contents)) => contents.clone(),
            None if data.is_some() => {
                return Err(left_out("its stream had not reached it when the recording ended"));
            }
            // The host's stores have put the bytes there, or a kernel has.
            None if flow == Flow::Upload && self.addresses.is_watched(side.base) => {
                return Ok(None);
            }
            None => return Err(left_out(UNKNOWN_MEMORY)),
        };
        let mut runs = transfer.runs(side, 0, contents.size());
        if runs.any(|(offset, part)| offset.saturating_add(part.len() as u64) > window.size()) {
            return Err(left_out("it runs past the end of its host memory"));
        }
        Ok(Some(HostSide { transfer, side, window, contents }))
    }

    /// Runs `work` on one side when the copy's stream gets here.
    fn in_stream_order(
        &self,
        step: &Step,
        host: HostSide,
        work: impl FnOnce(&HostSide, &Checker) + Send + 'static,
    ) {
        let Deferred { stream, work, .. } = self.defer(step, host, work);
        self.runtime.when_reached(stream, work);
    }

    fn defer(
        &self,
        step: &Step,
        mut host: HostSide,
        work: impl FnOnce(&HostSide, &Checker) + Send + 'static,
    ) -> Deferred {
        if self.checker.queued.load(Relaxed) + host.contents.held() > MOST_QUEUED {
            host.contents.let_go();
        }
        self.checker.queued.fetch_add(host.contents.held(), Relaxed);
        let recorded = step.invocation.streams()[0];
        let stream = self.handles.get(Object::Stream, recorded).unwrap_or(recorded);
        let in_use = self.addresses.live(host.side.base).map(|range| range.value.in_use.clone());
        let (checker, &Call { number: call, function, .. }) =
            (Arc::clone(&self.checker), step.call);
        let work = Box::new(move |healthy| {
            if healthy {
                work(&host, &checker)
            } else {
                checker.journal.leave_out(
                    call,
                    function,
                    "its stream failed before its bytes could be handled".into(),
                )
            }
            checker.queued.fetch_sub(host.contents.held(), Relaxed);
            drop(in_use);
        });
        Deferred { recorded, stream, work }
    }

    #[inline]
    pub fn queue_deferred(&mut self) {
        if let Some(Deferred { stream, work, .. }) = self.deferred.take() {
            self.runtime.when_reached(stream, work);
        }
    }

    pub fn copy(&mut self, step: &Step, transfer: Transfer) -> Result<(), Skip> {
        let (sides, mut stand_ins) = ([transfer.from, transfer.to], Vec::new());
        let reach = transfer.reach(&transfer.from).max(transfer.reach(&transfer.to));
        let locations = sides.map(|side| side.locate(self.addresses.memory_at(side.base)));
        let mut windows = [None; 2];
        for (slot, side) in sides.into_iter().enumerate() {
            windows[slot] = match locations[slot] {
                Location::Device => None,
                Location::Shared(_) => self.addresses.window(side.base).map(|(window, _)| window),
                Location::Pageable if slot == 1 && side.base == sides[0].base => windows[0],
                Location::Pageable => {
                    let window = self.staging(slot, side.base, reach)?;
                    stand_ins.push((side.base, window.start()));
                    Some(window)
                }
            };
        }
        let source = self.host_side(step, Flow::Upload, transfer, windows[0])?;
        let result = self.host_side(step, Flow::Readback, transfer, windows[1])?;

        let is_staged = locations[1] == Location::Pageable;
        let expect = |result: HostSide| {
            if is_staged && !result.contents.has_bytes() {
                result.write_noise(step.call.number);
            }
            let expected = self.expect(step.call.number, 0, &result.contents, |first, bytes| {
                if is_staged {
                    result.write_other_than(first, bytes);
                }
            });
            expected.map(|expected| (result, expected))
        };
        let result = result.map(expect).transpose()?;
        source.map(|source| self.upload(step, source)).transpose()?;
        if let (Some(_), Some((result, expected))) = (self.issue(step, &stand_ins)?, result) {
            let base = result.side.base;
            let expected = Expected { context: self.context(), ..expected };
            match is_staged {
                true => self.check_staged(result, expected, sides[0].base != base),
                false => {
                    self.deferred = Some(self.defer(step, result, move |result, checker| {
                        result.check(checker, &expected)
                    }))
                }
            }
            // The next call may write there with the CPU, whatever the stream has yet to do.
            if step.invocation.waits() && locations[1] != Location::Shared(Memory::Managed) {
                self.queue_deferred();
                let is_checked =
                    || self.addresses.window(base).is_none_or(|(_, mapping)| !mapping.is_busy());
                wait_until(Duration::from_secs(1), is_checked);
            }
        }
        Ok(())
    }

    fn upload(&mut self, step: &Step, source: HostSide) -> Result<(), Skip> {
        // An earlier upload may not have read these bytes yet. But a callback delays the copy, so
        // in the program's own ordering there is one only if another callback is in the way.
        let shared = self.addresses.window(source.side.base);
        let is_late = shared.is_some_and(|(_, mapping)| self.settings.drain || mapping.is_busy());
        let mut moved = Vec::new();
        source.contents.visit(|offset, bytes| {
            self.addresses.find_moved(Flow::Upload, 0, (offset, bytes), &mut moved);
            if !is_late {
                source.write(offset, bytes);
            }
        })?;
        match is_late {
            false => source.translate(&moved),
            true => self.in_stream_order(step, source, move |source, checker| {
                checker
                    .or_refuse(source.contents.visit(|offset, bytes| source.write(offset, bytes)));
                source.translate(&moved);
            }),
        }
        Ok(())
    }

    /// `has_own_pages` is false if the copy was within one buffer.
    fn check_staged(&mut self, result: HostSide, expected: Expected, has_own_pages: bool) {
        let is_worth_it = has_own_pages && result.contents.size() >= SMALLEST_HANDED_OVER;
        let pages =
            self.staging[1].take_if(|it| is_worth_it && it.window().size() <= LARGEST_HANDED_OVER);
        let Some(pages) = pages else { return result.check(&self.checker, &expected) };
        let checker = Arc::clone(&self.checker);
        let job = Box::new(move || {
            result.check(&checker, &expected);
            checker.spare.lock().push(pages);
        });
        self.verifier.send(job).expect("the verifier lives as long as the pass");
    }
}
