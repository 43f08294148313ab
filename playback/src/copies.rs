//! Copies and fills: gives uploads their recorded bytes, and compares what is read back.
//!
//! Pageable memory is stood in for by staging pages, with the same pitch and alignment. Memory that
//! the runtime knows is written and read in stream order, by callbacks around the copy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hrr_api::{Location, Memory, Object, Side, Transfer};
use hrr_format::{Call, Flow};

use crate::addresses::Moved;
use crate::host::{PAGE, Pages, Window};
use crate::host_acts::wait_until;
use crate::journal::{Circumstances, Event, Journal};
use crate::player::{Player, Skip, Step, UNKNOWN_MEMORY, left_out};

/// A failed copy may claim any size, and is given this much.
const LARGEST_STAGING: u64 = 1 << 38;

/// Shared with the callbacks.
pub struct Checker {
    pub journal: Journal,
    pub readbacks: AtomicU64,
    pub bytes: AtomicU64,
}

impl Checker {
    pub fn compare(
        &self,
        call: u64,
        recorded: &[u8],
        mut actual: Vec<u8>,
        moved: &[Moved],
        circumstances: Circumstances,
    ) {
        for word in moved {
            let bytes = &mut actual[word.offset..][..8];
            if *bytes == word.actual.to_le_bytes() {
                bytes.copy_from_slice(&word.recorded.to_le_bytes());
            }
        }
        self.readbacks.fetch_add(1, Relaxed);
        self.bytes.fetch_add(actual.len() as u64, Relaxed);
        if actual != recorded {
            self.journal
                .write(&Event::Readback { call, len: actual.len(), circumstances }, &actual);
        }
    }
}

/// The host side of one copy.
struct HostSide {
    transfer: Transfer,
    side: Side,
    window: Window,
    bytes: Vec<u8>,
}

impl HostSide {
    fn write(&self, bytes: &[u8]) {
        for (offset, part) in self.transfer.runs(self.side, 0, bytes.len()) {
            self.window.write(offset, &bytes[part]);
        }
    }

    fn check(&self, checker: &Checker, call: u64, moved: &[Moved], circumstances: Circumstances) {
        let mut actual = vec![0; self.bytes.len()];
        for (offset, part) in self.transfer.runs(self.side, 0, actual.len()) {
            self.window.read(offset, &mut actual[part]);
        }
        checker.compare(call, &self.bytes, actual, moved, circumstances);
    }
}

impl Player<'_> {
    pub fn circumstances(&self) -> Circumstances {
        Circumstances {
            memory_reused: self.addresses.memory_reused,
            undrained: self.ordering.undrained,
        }
    }

    /// Pages for one direction, placed within a page as the program's own were.
    fn staging(&mut self, slot: usize, base: u64, reach: u64) -> Result<Window, Skip> {
        let len = reach.min(LARGEST_STAGING) + PAGE;
        let pages = self.staging[slot].take().filter(|pages| pages.window().size() >= len);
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
        window: Option<Window>,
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
        let payload = match data.map(|data| &data.payload) {
            Some(Some(payload)) if payload.size() == transfer.size() => payload,
            Some(Some(_)) => return Err(Skip::Corrupt("its size disagrees with its payload")),
            Some(None) => {
                return Err(left_out("its stream had not reached it when the recording ended"));
            }
            // The host's stores have put the bytes there, or a kernel has.
            None if flow == Flow::Upload && self.addresses.is_watched(side.base) => {
                return Ok(None);
            }
            None => return Err(left_out(UNKNOWN_MEMORY)),
        };
        let mut runs = transfer.runs(side, 0, payload.size() as usize);
        if runs.any(|(offset, part)| offset.saturating_add(part.len() as u64) > window.size()) {
            return Err(left_out("it runs past the end of its host memory"));
        }
        Ok(Some(HostSide { transfer, side, window, bytes: self.trace.read(payload)? }))
    }

    /// Runs `work` on memory at `address` when the copy's stream gets here.
    fn in_stream_order(
        &self,
        step: &Step,
        address: u64,
        work: impl FnOnce(&Checker) + Send + 'static,
    ) {
        let recorded = step.invocation.streams()[0];
        let stream = self.handles.get(Object::Stream, recorded).unwrap_or(recorded);
        let in_use = self.addresses.live(address).map(|range| range.value.in_use.clone());
        let (checker, &Call { number: call, function, .. }) = (Arc::clone(self.checker), step.call);
        self.runtime.when_reached(stream, move |healthy| {
            if healthy {
                work(&checker)
            } else {
                checker.journal.leave_out(
                    call,
                    function,
                    "its stream failed before its bytes could be handled".into(),
                )
            }
            drop(in_use);
        });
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

        if let Some(result) = result.as_ref().filter(|_| locations[1] == Location::Pageable) {
            // A copy that writes nothing must not pass on what an earlier one left here.
            result.write(&result.bytes.iter().map(|byte| !byte).collect::<Vec<_>>());
        }
        if let Some(mut source) = source {
            self.addresses.translate(&mut source.bytes);
            // An earlier upload may not have read these bytes yet. But a callback delays the copy, so
            // in the program's own ordering there is one only if another callback is in the way.
            match self.addresses.window(source.side.base) {
                Some((_, mapping)) if self.settings.drain || mapping.is_busy() => {
                    self.in_stream_order(step, source.side.base, move |_| {
                        source.write(&source.bytes)
                    });
                }
                _ => source.write(&source.bytes),
            }
        }
        if let (Some(_), Some(result)) = (self.issue(step, &stand_ins)?, result) {
            let (call, base, moved) =
                (step.call.number, result.side.base, self.addresses.moved(0, &result.bytes));
            let circumstances = self.circumstances();
            let check = move |checker: &Checker| result.check(checker, call, &moved, circumstances);
            match locations[1] {
                Location::Pageable => check(self.checker),
                _ => self.in_stream_order(step, base, check),
            }
            // The next call may write there with the CPU, whatever the stream has yet to do.
            if step.invocation.waits() && locations[1] != Location::Shared(Memory::Managed) {
                let is_checked =
                    || self.addresses.window(base).is_none_or(|(_, mapping)| !mapping.is_busy());
                wait_until(Duration::from_secs(1), is_checked);
            }
        }
        Ok(())
    }
}
