//! Saves the device's memory at the start of a window, as uploads for a replay to make.

use std::collections::BTreeSet;
use std::io;

use hrr_api::{ANY_HOST_ADDRESS, Effect, HostRecord, Invocation, Memory, OwnCall, Ranges};
use hrr_format::{Data, Flow, Keep};
use parking_lot::Mutex;

use crate::features::host_memory::HostMemory;
use crate::output::status::report_missed;
use crate::state::{Recording, Runtime};

const PIECE: u64 = 32 << 20;
/// The kind of a copy from host to device.
const TO_DEVICE: u64 = 1;

/// What a snapshot must know, beyond the live allocations.
#[derive(Default)]
pub struct Snapshots {
    /// The devices or contexts that have memory.
    scopes: Mutex<BTreeSet<u64>>,
    /// The parts of reserved address ranges that a device can read.
    mapped: Mutex<Ranges<()>>,
}

/// Device memory to save.
struct Area {
    start: u64,
    end: u64,
    /// Set for a variable whose address the program never asked for. A replay can then find it only
    /// by its symbol.
    symbol: Option<u64>,
}

impl Snapshots {
    /// Updates the scopes and the mapped ranges after a successful call.
    pub fn update(&self, runtime: &Runtime, call: Invocation) {
        if call.allocation().is_some() {
            self.scopes.lock().insert(runtime.scope());
        } else if call.function.may_end_context() {
            self.scopes.lock().retain(|scope| runtime.is_live_scope(*scope));
        }
        for effect in call.function.spec.effects {
            match *effect {
                Effect::Permits { at, len } => self.map(call.number(at), call.number(len)),
                Effect::Unmaps { at, len } => self.unmap(call.number(at), call.number(len)),
                _ => {}
            }
        }
    }

    fn map(&self, start: u64, len: u64) {
        let mut mapped = self.mapped.lock();
        if mapped.at(start).is_none_or(|it| it.end - start < len) {
            mapped.insert(start, len, ());
        }
    }

    fn unmap(&self, start: u64, len: u64) {
        let (mut mapped, end) = (self.mapped.lock(), start + len);
        for old in mapped.remove_all(start, end) {
            (old.start < start).then(|| mapped.insert(old.start, start - old.start, ()));
            (old.end > end).then(|| mapped.insert(end, old.end - end, ()));
        }
    }

    /// Waits until every device is idle. Returns false if one has faulted.
    pub fn synchronize(&self, runtime: &Runtime) -> bool {
        self.scopes.lock().iter().all(|scope| runtime.synchronize(*scope))
    }

    /// Records a snapshot. Every device must be idle.
    pub fn save(
        &self,
        recording: &'static Recording,
        host_memory: &'static HostMemory,
    ) -> io::Result<()> {
        let Recording { trace, runtime, state } = *recording;
        // A replay's wait would fail on a thread that has no context.
        let can_wait = !runtime.api.behaviour.has_contexts || runtime.scope() != 0;
        let record_wait = || match can_wait {
            true => recording.add_own_call(OwnCall::SynchronizeDevice, &[], None),
            false => Ok(()),
        };
        record_wait()?;
        host_memory.record_all_changes(recording)?;
        trace.add_host_record(HostRecord::BeginsSnapshot)?;
        host_memory.record_all_contents(recording)?;
        let mut buffer = Vec::new();
        for area in self.areas(recording) {
            area.save(recording, &mut buffer)?;
        }
        if state.has_arrays() {
            report_missed(
                "had made arrays before the window opened, and what they held is not saved",
            );
        }
        record_wait()?;
        trace.add_host_record(HostRecord::EndsSnapshot)
    }

    fn areas(&self, Recording { runtime, state, .. }: &Recording) -> Vec<Area> {
        let area = |start, end| Area { start, end, symbol: None };
        let is_plain =
            |memory| matches!(memory, Memory::Device | Memory::Pooled | Memory::Variable);
        let live = state.memory.lock();
        let mut areas: Vec<_> =
            live.iter().filter(|it| is_plain(it.memory)).map(|it| area(it.start, it.end)).collect();
        drop(live);
        areas.extend(self.mapped.lock().iter().map(|it| area(it.start, it.end)));
        areas.extend(state.changed_variables().into_iter().filter_map(|(symbol, len)| {
            let start = runtime.variable_address(symbol)?;
            let is_new = state.memory.kind_at(start).is_none();
            is_new.then_some(Area { start, end: start + len, symbol: Some(symbol) })
        }));
        areas
    }
}

impl Area {
    fn save(&self, recording: &Recording, buffer: &mut Vec<u8>) -> io::Result<()> {
        for at in (self.start..self.end).step_by(PIECE as usize) {
            let len = PIECE.min(self.end - at);
            buffer.resize(len as usize, 0);
            if !recording.runtime.download(buffer, at) {
                report_missed("had memory that could not be saved when the window opened");
                break;
            }
            let payload =
                recording.trace.writer.store_from(len, Keep::Staged, &|offset, into| {
                    into.copy_from_slice(&buffer[offset as usize..][..into.len()]);
                    true
                })?;
            let (call, args) = match self.symbol {
                Some(symbol) => (
                    OwnCall::UploadToSymbol,
                    &[symbol, ANY_HOST_ADDRESS, len, at - self.start, TO_DEVICE][..],
                ),
                None => (OwnCall::Upload, &[at, ANY_HOST_ADDRESS, len][..]),
            };
            recording.add_own_call(call, args, Some(Data::new(Flow::Upload, payload)))?;
        }
        Ok(())
    }
}
