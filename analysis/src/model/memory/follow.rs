//! How each call changes the state of memory.

use hrr_api::{Effect, Ended, HostRecord, Invocation, Kind, Location, Memory, Object, Piece, Side};
use hrr_format::{CHUNK, Call, Error, Flow, Trace, Value};

use super::{Buffer, MemoryState, Pointer, PointerSource};
use crate::model::names::{BufferName, Names};

const MAX_POINTERS: usize = 1 << 20;
/// A variable whose address the program never asked for gets a made-up address from here up.
const UNLOCATED: u64 = 1 << 60;

/// The bytes that a record says the host put into memory.
pub fn host_stores(record: HostRecord) -> Vec<Piece> {
    match record {
        HostRecord::Tracks { contents, .. } => contents.iter().collect(),
        HostRecord::Stores(changes) | HostRecord::RanCallback { changes, .. } => {
            changes.iter().map(|it| Piece { at: it.at, size: it.size, bytes: it.after }).collect()
        }
        _ => Vec::new(),
    }
}

impl MemoryState {
    fn add(
        &mut self,
        allocation: BufferName,
        made_by: u64,
        (start, size): (u64, u64),
        memory: Memory,
    ) {
        let buffer = Buffer {
            allocation,
            size,
            made_by,
            freed_by: None,
            start,
            memory,
            device: None,
            is_tracked: false,
            has_escaped: false,
            has_unknown_use: false,
            is_module_owned: false,
            tensor: None,
        };
        let end = buffer.range().end;
        self.by_address.insert(start, size.max(1), made_by);
        self.blocks.remove_all(start, end);
        self.aliases.remove_all(start, end);
        self.buffers.insert(made_by, buffer);
        self.lowest = Some(self.lowest.map_or(start, |lowest| lowest.min(start)));
        self.overwrite(start, size);
    }

    fn change(&mut self, address: u64, change: impl FnOnce(&mut Buffer)) {
        let made_by = self.by_address.at(self.resolve(address)).map(|range| range.value);
        if let Some(buffer) = made_by.and_then(|it| self.buffers.get_mut(&it)) {
            change(buffer);
        }
    }

    /// Gives one device's copy of a registered variable a made-up address.
    fn add_variable(&mut self, names: &Names, number: u64, (symbol, device): (u64, u64)) {
        let Some(len) = names.variables.size(symbol) else { return };
        let start = UNLOCATED + ((number % (1 << 24)) << 36);
        let name = BufferName::Variable(names.handle(Object::Symbol, symbol));
        self.variable_addresses.insert((symbol, device), start);
        self.symbols.insert(number, symbol);
        self.add(name, number, (start, len.min(1 << 36)), Memory::Variable);
    }

    /// Frees what a device holds, and what may be its own.
    fn reset(&mut self, device: Option<u64>, number: u64) {
        for buffer in self.buffers.values_mut().filter(|it| it.memory != Memory::Variable) {
            if device.zip(buffer.device).is_none_or(|(reset, own)| reset == own) {
                buffer.freed_by.get_or_insert(number);
            }
        }
    }

    /// Applies a successful call. `names` must have been given the call already.
    pub(crate) fn follow(
        &mut self,
        trace: &Trace,
        names: &Names,
        call: &Call,
        invocation: Invocation,
    ) -> Result<(), Error> {
        let number = call.number;
        self.pointed_to.clear();
        if let Some(Ended::Device(device)) = self.devices.ended_by(call.thread, invocation) {
            self.reset(device, number);
        }
        self.devices.follow(call.thread, invocation);
        if let Some(symbol) = invocation.named("symbol").filter(|_| invocation.transfer().is_some())
        {
            let key = self.variable_key(call.thread, symbol.value.number());
            if !self.variable_addresses.contains_key(&key) {
                self.add_variable(names, number, key);
            }
        }
        if let Some(new) = names.variables.allocation_of(invocation) {
            if let [Effect::Locates { symbol, .. }] = invocation.function.spec.effects {
                let key = self.variable_key(call.thread, invocation.number(*symbol));
                let made_up =
                    self.variable_addresses.insert(key, new.address).filter(|it| *it >= UNLOCATED);
                self.moved_variable =
                    made_up.map(|at| (at..at.saturating_add(new.len), new.address));
            }
            // A variable whose address is asked for a second time is not a new buffer.
            if let Some(place) = names.place(new.address).filter(|place| place.made_by == number) {
                let device = self.devices.current(call.thread);
                self.add(place.allocation, number, (new.address, new.len), new.memory);
                self.change(new.address, |it| {
                    (it.device, it.is_module_owned) = (device, invocation.named("name").is_some())
                });
            }
        } else if let Some((symbol, ..)) = invocation.declared() {
            self.add_variable(names, number, (symbol, 0));
        } else if let Some(at) = invocation.freed() {
            // A graph's allocation never counts as freed, since each launch of the graph allocates
            // it again.
            self.change(at, |it| it.freed_by = (it.memory != Memory::OfGraph).then_some(number));
        } else if let Some(copy) =
            invocation.transfer().filter(|_| invocation.function.is_exchange())
        {
            // Another process's pointers mean nothing here.
            self.overwrite(copy.to.base, copy.reach(&copy.to));
        } else if let Some(copy) = invocation.transfer() {
            let is_low =
                |side: &Side| side.locate(None) == Location::Pageable && side.base < 1 << 32;
            if invocation.restores_snapshot() {
                self.snapshot_calls.insert(number);
            } else if !invocation.function.is_checkpoint() {
                self.has_low_heap |= [copy.from, copy.to].iter().any(is_low);
            }
            self.overwrite(copy.to.base, copy.reach(&copy.to));
            let place = |index| {
                (copy.to.base != 0)
                    .then(|| copy.to.base.saturating_add(copy.offset(&copy.to, index)))
            };
            let uploads = call.data().iter().filter(|data| data.flow == Flow::Upload);
            for payload in uploads.filter_map(|data| data.payload.clone()) {
                self.scan_for_pointers(trace, names, number, &Value::Payload(payload), place)?;
            }
        } else if let Some(record) = invocation.host_record() {
            self.follow_host(trace, names, number, record)?;
        } else if invocation.function.host_record_kind().is_none()
            && !invocation.has(|effect| matches!(effect, Effect::Launches | Effect::Copies(_)))
        {
            self.follow_other(invocation);
        }
        Ok(())
    }

    /// Applies a call that was captured into a graph. Only an allocation has an effect before the
    /// graph runs: it is given its address.
    pub(crate) fn follow_captured(
        &mut self,
        trace: &Trace,
        names: &Names,
        call: &Call,
        invocation: Invocation,
    ) -> Result<(), Error> {
        let Some(new) = invocation.allocation() else { return Ok(()) };
        self.follow(trace, names, call, invocation)?;
        self.change(new.address, |it| it.memory = Memory::OfGraph);
        Ok(())
    }

    fn follow_host(
        &mut self,
        trace: &Trace,
        names: &Names,
        number: u64,
        record: HostRecord,
    ) -> Result<(), Error> {
        if let HostRecord::AllocatesBlock { at: start, size, tensor } = record {
            let size = size.max(1);
            if let Some(whole) = self.buffer_at(start).cloned() {
                self.block_count += 1;
                let allocation = BufferName::Block(self.block_count, whole.allocation.into());
                self.blocks.insert(
                    start,
                    size,
                    Buffer { allocation, size, made_by: number, start, tensor, ..whole },
                );
            }
        } else if let HostRecord::FreesBlock { at } = record {
            self.blocks.at_mut(at).into_iter().for_each(|it| it.value.freed_by = Some(number));
        } else if let HostRecord::Tracks { at, is_pageable: false, .. } = record {
            self.change(at, |it| it.is_tracked = true);
        }
        for Piece { at, size, bytes } in host_stores(record) {
            self.overwrite(at, size);
            self.scan_for_pointers(trace, names, number, bytes, |index| at.checked_add(index))?;
        }
        Ok(())
    }

    fn follow_other(&mut self, call: Invocation) {
        if let [Effect::Aliases { device, host }] = *call.function.spec.effects
            && call.number(device) != call.number(host)
        {
            let (device, host) = (call.number(device), call.number(host));
            let whole = self
                .buffer_at(host)
                .map(|it| (device.wrapping_sub(host - it.start), it.size, it.start));
            whole.map(|(at, size, start)| self.aliases.insert(at, size, start));
        }
        let made = call.handles_made().into_iter();
        self.pointer_like_handles.extend(
            made.filter(|it| matches!(it.0, Object::Texture | Object::Surface | Object::Condition))
                .map(|it| it.1),
        );
        call.inputs(|part| match part.kind {
            Kind::Address => self.change(part.value.number(), |it| it.has_unknown_use = true),
            Kind::Bytes => {
                let words = part.value.bytes().as_chunks().0.iter();
                words.for_each(|word| {
                    self.change(u64::from_le_bytes(*word), |it| it.has_unknown_use = true)
                })
            }
            _ => {}
        });
    }

    /// Forgets the pointers that were stored in a range.
    fn overwrite(&mut self, start: u64, len: u64) {
        let gone: Vec<_> = self
            .stored_pointers
            .range(start..start.saturating_add(len))
            .map(|(at, _)| *at)
            .collect();
        gone.iter().for_each(|at| _ = self.stored_pointers.remove(at));
    }

    /// Notes the words of stored bytes that look like pointers. `place` gives the address of a byte
    /// from its index.
    fn scan_for_pointers(
        &mut self,
        trace: &Trace,
        names: &Names,
        call: u64,
        data: &Value,
        place: impl Fn(u64) -> Option<u64>,
    ) -> Result<(), Error> {
        let floor = if self.has_low_heap {
            4 << 20
        } else {
            self.lowest.unwrap_or(u64::MAX).min(0x55 << 40)
        };
        let mut scan = |first: u64, bytes: &[u8]| {
            let words = (first..)
                .step_by(8)
                .zip(bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
            for (offset, value) in words.filter(|(_, value)| (floor..1 << 48).contains(value)) {
                let target = self.by_address.at(self.resolve(value)).map(|range| range.value);
                if target.is_some_and(|target| self.pointed_to.insert(target)) {
                    self.change(value, |it| it.has_escaped = true);
                }
                if (target.is_some() || self.is_host(value))
                    && self.stored_pointers.len() + self.unplaced_pointers.len() < MAX_POINTERS
                {
                    let into = place(offset).and_then(|at| names.place(at));
                    let pointer =
                        Pointer { value, carrier: PointerSource::Upload { call, offset, into } };
                    match place(offset) {
                        Some(at) => _ = self.stored_pointers.insert(at, pointer),
                        None => self.unplaced_pointers.push(pointer),
                    }
                }
            }
        };
        match data {
            Value::Payload(payload) if trace.has_bytes(payload) => {
                for (chunk, first) in trace.chunks(payload).zip((0..).step_by(CHUNK)) {
                    scan(first, &chunk?);
                }
            }
            _ => scan(0, data.bytes()),
        }
        Ok(())
    }
}
