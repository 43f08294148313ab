//! Saves the device's memory at the start of a window, as uploads for a replay to make.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use hrr_api::{
    ANY_HOST_ADDRESS, Effect, HostRecord, Invocation, Memory, NULL_STREAM, OwnCall, Ranges,
};
use hrr_format::{Data, Flow, PendingCopy};
use parking_lot::{Mutex, RwLock};

use super::arrays::Arrays;
use super::graph_memory::GraphMemory;
use crate::features::blocks;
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
    arrays: Mutex<Arrays>,
    graph_memory: Mutex<GraphMemory>,
}

/// Device memory to save.
#[derive(Clone, Copy)]
struct Area {
    start: u64,
    end: u64,
    /// Set for a variable whose address the program never asked for. A replay can then find it only
    /// by its symbol.
    symbol: Option<u64>,
}

/// Has a replay wait for the device here.
pub fn record_wait(recording: &Recording) -> io::Result<()> {
    // That would fail on a thread that has no context.
    match !recording.runtime.api.behaviour.has_contexts || recording.runtime.scope() != 0 {
        true => recording.add_own_call(OwnCall::SynchronizeDevice, &[], None),
        false => Ok(()),
    }
}

impl Snapshots {
    /// Follows a successful call.
    pub fn update(
        &self,
        Recording { runtime, state, .. }: &Recording,
        call: Invocation,
        is_captured: bool,
    ) {
        if !call.launches() || call.has(|it| matches!(it, Effect::LaunchesGraph)) {
            self.arrays.lock().update(state, call);
            self.graph_memory.lock().update(state, call, is_captured);
        }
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
        let trace = recording.trace;
        record_wait(recording)?;
        host_memory.record_all_changes(recording)?;
        blocks::catch_up(recording)?;
        trace.add_host_record(HostRecord::BeginsSnapshot)?;
        let graphs = self.graph_memory.lock();
        let (of_graphs, executables) = graphs.makers().map(|it| (graphs.live(), it)).unwrap_or_else(|| {
            report_missed("had memory from a graph that was destroyed before the window opened, which is not saved");
            Default::default()
        });
        let save_all = |more: &[(u64, u64)]| {
            let more =
                more.iter().map(|&(start, len)| Area { start, end: start + len, symbol: None });
            host_memory.record_all_contents(recording)?;
            save_areas(recording, self.areas(recording).into_iter().chain(more).collect())?;
            self.arrays.lock().save(recording)?;
            record_wait(recording)
        };
        if !executables.is_empty() {
            // The graphs get the inputs that they might have had, so that they do not fault.
            save_all(&[])?;
            for executable in executables {
                recording.add_own_call(OwnCall::LaunchGraph, &[executable, NULL_STREAM], None)?;
            }
            record_wait(recording)?;
        }
        save_all(&of_graphs)?;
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
        let blocks = state.blocks.read();
        let in_use = areas.into_iter().flat_map(|it| blocks.in_use(it.start..it.end));
        let mut areas: Vec<_> = in_use.map(|it| area(it.start, it.end)).collect();
        drop(blocks);
        areas.extend(state.changed_variables().into_iter().filter_map(|(symbol, len)| {
            let start = runtime.variable_address(symbol)?;
            let is_new = state.memory.kind_at(start).is_none();
            is_new.then_some(Area { start, end: start + len, symbol: Some(symbol) })
        }));
        areas
    }
}

impl Area {
    fn pieces(self) -> impl Iterator<Item = Piece> {
        let starts = (self.start..self.end).step_by(PIECE as usize);
        starts.map(move |at| Piece { area: self, at, len: PIECE.min(self.end - at) })
    }
}

struct Piece {
    area: Area,
    at: u64,
    len: u64,
}

impl Piece {
    /// Waits until the piece's bytes are stored, and records their upload.
    fn record(self, recording: &Recording, copy: PendingCopy) -> io::Result<()> {
        let Self { area, at, len } = self;
        let (call, args) = match area.symbol {
            Some(symbol) => (
                OwnCall::UploadToSymbol,
                &[symbol, ANY_HOST_ADDRESS, len, at - area.start, TO_DEVICE][..],
            ),
            None => (OwnCall::Upload, &[at, ANY_HOST_ADDRESS, len][..]),
        };
        recording.add_own_call(call, args, Some(Data::new(Flow::Upload, copy.finish()?)))
    }
}

/// Downloads each piece while other threads hash and write the one before it.
fn save_areas(recording: &'static Recording, areas: Vec<Area>) -> io::Result<()> {
    let buffers: [Arc<RwLock<Vec<u8>>>; 2] = Default::default();
    let mut storing: Option<(Piece, PendingCopy)> = None;
    for (piece, buffer) in areas.into_iter().flat_map(Area::pieces).zip(buffers.iter().cycle()) {
        let (len, mut bytes) = (piece.len as usize, buffer.write());
        if bytes.len() < len {
            bytes.resize(len, 0);
        }
        let is_read = recording.runtime.download(&mut bytes[..len], piece.at);
        drop(bytes);
        storing.take().map_or(Ok(()), |(piece, copy)| piece.record(recording, copy))?;
        if !is_read {
            report_missed("had memory that could not be saved when the window opened");
            continue;
        }
        let buffer = Arc::clone(buffer);
        let copy = recording.trace.writer.begin_store(piece.len, move |offset, into| {
            into.copy_from_slice(&buffer.read()[offset as usize..][..into.len()]);
            true
        })?;
        storing = Some((piece, copy));
    }
    storing.map_or(Ok(()), |(piece, copy)| piece.record(recording, copy))
}
