//! The memory of a run at one call: its allocations, the blocks that an allocator has cut from
//! them, and the pointers that were stored in them.

use std::collections::{BTreeMap, HashMap, HashSet};

use hrr_api::{
    Effect, Function, HostAct, Invocation, Kind, Location, Memory, Object, Ranges, Side,
};
use hrr_format::{CHUNK, Call, Error, Flow, Trace, Value};
use serde::Serialize;

use super::names::{BufferName, Names, Place};

const MAX_POINTERS: usize = 1 << 20;
/// A variable whose address the program never asked for gets a made-up address from here up.
const UNLOCATED: u64 = 1 << 60;

/// An allocation, or a block of one.
#[derive(Clone, Serialize)]
pub struct Buffer {
    pub allocation: BufferName,
    pub size: u64,
    /// The numbers of the calls that allocated and freed the buffer.
    pub made_by: u64,
    pub freed_by: Option<u64>,
    #[serde(skip)]
    pub start: u64,
    #[serde(skip)]
    pub memory: Memory,
    /// Whether a pointer to the buffer was stored in memory, where any kernel may find it.
    #[serde(skip)]
    pub has_escaped: bool,
    /// Whether the buffer was given to a call whose effect on it is not known, such as an export.
    #[serde(skip)]
    pub has_unknown_use: bool,
    /// Whether the buffer is freed with its module, and not by the program.
    #[serde(skip)]
    pub is_module_owned: bool,
}

/// How a pointer got to the device.
#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Carrier {
    /// In a kernel's argument. `index` counts from 1.
    Argument { index: usize, offset: usize },
    /// In the bytes that a call uploaded or the host stored. `offset` is within those bytes.
    Upload { call: u64, offset: u64, into: Option<Place> },
}

#[derive(Clone, Serialize)]
pub struct Pointer {
    pub value: u64,
    #[serde(flatten)]
    pub carrier: Carrier,
}

/// The allocations, blocks and stored pointers of a run at one call.
#[derive(Default)]
pub struct MemoryState {
    /// Every allocation so far, by the number of the call that made it.
    pub(crate) buffers: HashMap<u64, Buffer>,
    /// The key into `buffers` for each address. A freed allocation stays until its addresses are
    /// reused.
    pub(crate) made_by: Ranges<u64>,
    /// The blocks that allocators declared. A freed block stays until its bytes are handed out
    /// again.
    blocks: Ranges<Buffer>,
    block_count: u64,
    /// The host's address for each range that the device reaches by a different address.
    aliases: Ranges<u64>,
    /// Handles that kernels are given, and that look like pointers.
    objects: HashSet<u64>,
    /// The address of each registered variable.
    variables: HashMap<u64, u64>,
    /// The symbol of each registered variable, by the call that registered it.
    symbols: HashMap<u64, u64>,
    /// Stored words that look like pointers, by the address at which each was stored.
    pub(crate) stored_pointers: BTreeMap<u64, Pointer>,
    /// Such words that were stored in variables and arrays, whose addresses a trace may lack.
    pub(crate) unplaced_pointers: Vec<Pointer>,
    /// The allocations to which the last call's data points.
    pub(crate) pointed_to: HashSet<u64>,
    /// The words in the arguments of the launch that [`Self::at`] was given.
    pub(crate) arguments: Vec<Pointer>,
    /// Whether the program is not position-independent, so that its heap lies below 4 GiB.
    has_low_heap: bool,
    /// The lowest address of any allocation.
    lowest: Option<u64>,
}

impl Buffer {
    pub fn range(&self) -> std::ops::Range<u64> {
        self.start..self.start.saturating_add(self.size)
    }
}

impl MemoryState {
    /// The state of memory as the launch with this number found it.
    pub fn at(trace: &Trace, launch: u64) -> Result<Self, Error> {
        Self::until(trace, launch, launch)
    }

    /// The state of memory once the call with this number had returned.
    pub fn after(trace: &Trace, call: u64) -> Result<Self, Error> {
        Self::until(trace, call, 0)
    }

    fn until(trace: &Trace, last: u64, launch: u64) -> Result<Self, Error> {
        let (mut memory, mut names) = (Self::default(), Names::default());
        let functions = Function::all_of(trace);
        for call in trace.calls().take(last as usize) {
            let call = call?;

            let Some(invocation) = functions[call.function].map(|it| Invocation::of(it, &call))
            else {
                continue;
            };
            if call.succeeded() {
                names.follow(call.number, invocation);
            }
            if call.number == launch {
                let words = invocation.kernel_words().into_iter();
                memory.arguments.extend(words.map(|(index, offset, word)| Pointer {
                    value: word,
                    carrier: Carrier::Argument { index: index + 1, offset },
                }));
            } else if call.succeeded() && !invocation.function.is_query() {
                memory.follow(trace, &names, &call, invocation)?;
            }
        }
        Ok(memory)
    }

    pub fn buffer(&self, made_by: u64) -> Option<Buffer> {
        self.buffers.get(&made_by).cloned()
    }

    /// Finds an allocation, a block or a variable by its name in `hrr dump`, or an allocation by
    /// its number. A variable that has no known address comes with its symbol.
    pub fn named(&self, name: &str) -> Option<(&Buffer, Option<u64>)> {
        let suffix = format!(" {}", name.trim_start());
        let is_number = name.parse::<u64>().is_ok();
        let fits = |it: &&Buffer| {
            let shown = it.allocation.to_string();
            shown.ends_with(&suffix) || shown == name && !is_number
        };
        let is_block = |it: &&Buffer| matches!(it.allocation, BufferName::Block(number, _) if name == format!("block {number}"));
        let blocks = || self.blocks.iter().map(|it| &it.value).find(is_block);
        let found =
            self.buffers.values().filter(fits).max_by_key(|it| it.made_by).or_else(blocks)?;
        let symbol = self.symbols.get(&found.made_by).copied();
        Some((found, symbol))
    }

    pub fn live(&self) -> impl Iterator<Item = &Buffer> {
        self.made_by
            .iter()
            .map(|range| &self.buffers[&range.value])
            .filter(|it| it.freed_by.is_none())
    }

    /// The allocation at an address, live or freed.
    pub(crate) fn buffer_at(&self, address: u64) -> Option<&Buffer> {
        self.made_by.at(address).map(|range| &self.buffers[&range.value])
    }

    pub(crate) fn block_at(&self, address: u64) -> Option<&Buffer> {
        self.blocks.at(address).map(|range| &range.value)
    }

    /// The block at an address, or else the allocation.
    pub(crate) fn object_at(&self, address: u64) -> Option<&Buffer> {
        self.block_at(address).or_else(|| self.buffer_at(address))
    }

    /// The call that made the allocation nearest to an address, and the offset from that
    /// allocation's start.
    pub(crate) fn nearest(&self, address: u64) -> Option<(u64, i64)> {
        let distance =
            |start: u64, end: u64| start.saturating_sub(address).max(address.saturating_sub(end));
        let nearest = self.made_by.iter().min_by_key(|it| distance(it.start, it.end - 1));
        let near = nearest.filter(|it| distance(it.start, it.end) < 1 << 30)?;
        Some((near.value, address.wrapping_sub(near.start).cast_signed()))
    }

    pub(crate) fn memory_at(&self, address: u64) -> Option<Memory> {
        self.buffer_at(self.resolve(address)).filter(|it| it.freed_by.is_none()).map(|it| it.memory)
    }

    /// Translates a device's alias for host memory into the address of its allocation.
    pub(crate) fn resolve(&self, address: u64) -> u64 {
        self.aliases
            .at(address)
            .map_or(address, |alias| alias.value.saturating_add(address - alias.start))
    }

    pub(crate) fn variable(&self, symbol: u64) -> Option<u64> {
        self.variables.get(&symbol).copied()
    }

    /// Whether an address looks like pageable host memory: it is in no allocation, and lies where
    /// Linux puts a program's image and heap, or its mappings and stacks.
    pub(crate) fn is_host(&self, address: u64) -> bool {
        let is_low = self.has_low_heap && (4 << 20..1 << 32).contains(&address);
        (is_low || matches!(address >> 40, 0x55..=0x65 | 0x70..=0x7f))
            && self.made_by.at_or_ending_at(self.resolve(address)).is_none()
            && !self.objects.contains(&address)
    }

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
            has_escaped: false,
            has_unknown_use: false,
            is_module_owned: false,
        };
        let end = buffer.range().end;
        self.made_by.insert(start, size.max(1), made_by);
        self.blocks.remove_all(start, end);
        self.aliases.remove_all(start, end);
        self.buffers.insert(made_by, buffer);
        self.lowest = Some(self.lowest.map_or(start, |lowest| lowest.min(start)));
        self.overwrite(start, size);
    }

    fn change(&mut self, address: u64, change: impl FnOnce(&mut Buffer)) {
        let made_by = self.made_by.at(self.resolve(address)).map(|range| range.value);
        if let Some(buffer) = made_by.and_then(|it| self.buffers.get_mut(&it)) {
            change(buffer);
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
        let size_of = |symbol| Some(self.buffer_at(self.variable(symbol)?)?.size);
        if let Some(new) = invocation.allocation().or_else(|| invocation.located(size_of)) {
            if let [Effect::Locates { symbol, .. }] = invocation.function.spec.effects {
                self.variables.insert(invocation.number(*symbol), new.address);
            }
            // A variable whose address is asked for a second time is not a new buffer.
            if let Some(place) = names.place(new.address).filter(|place| place.made_by == number) {
                self.add(place.allocation, number, (new.address, new.len), new.memory);
                self.change(new.address, |it| {
                    it.is_module_owned = invocation.named("name").is_some()
                });
            }
        } else if let Some((symbol, _, len)) = invocation.declared() {
            let start = UNLOCATED + ((number % (1 << 24)) << 36);
            self.variables.insert(symbol, start);
            self.symbols.insert(number, symbol);
            self.add(
                BufferName::Variable(names.handle(Object::Symbol, symbol)),
                number,
                (start, len.min(1 << 36)),
                Memory::Variable,
            );
        } else if let Some(at) = invocation.freed() {
            // A graph's allocation never counts as freed, since each launch of the graph allocates
            // it again.
            self.change(at, |it| it.freed_by = (it.memory != Memory::OfGraph).then_some(number));
        } else if let Some(copy) = invocation.transfer() {
            let is_low =
                |side: &Side| side.locate(None) == Location::Pageable && side.base < 1 << 32;
            self.has_low_heap |=
                [copy.from, copy.to].iter().any(is_low) && !invocation.function.is_checkpoint();
            self.overwrite(copy.to.base, copy.reach(&copy.to));
            let place = |index| {
                (copy.to.base != 0)
                    .then(|| copy.to.base.saturating_add(copy.offset(&copy.to, index)))
            };
            let uploads = call.data().iter().filter(|data| data.flow == Flow::Upload);
            for payload in uploads.filter_map(|data| data.payload.clone()) {
                self.scan_for_pointers(trace, names, number, &Value::Payload(payload), place)?;
            }
        } else if let Some(act) = invocation.function.host_act() {
            self.follow_host(trace, names, number, (act, invocation))?;
        } else if !invocation.has(|effect| matches!(effect, Effect::Launches | Effect::Copies(_))) {
            self.follow_other(number, invocation);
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
        (act, record): (HostAct, Invocation),
    ) -> Result<(), Error> {
        if act == HostAct::AllocatesBlock {
            let (start, size) = (record.number(0), record.number(1).max(1));
            if let Some(whole) = self.buffer_at(start).cloned() {
                self.block_count += 1;
                let allocation = BufferName::Block(self.block_count, whole.allocation.into());
                self.blocks.insert(
                    start,
                    size,
                    Buffer { allocation, size, made_by: number, start, ..whole },
                );
            }
        } else if act == HostAct::FreesBlock {
            self.blocks
                .at_mut(record.number(0))
                .into_iter()
                .for_each(|it| it.value.freed_by = Some(number));
        }
        let mut stores = Vec::new();
        record.inputs(|part| {
            let bytes = part.get("after").or(part.get("bytes"));
            stores.extend(bytes.map(|it| (part.number("at"), part.number("size"), it.value)))
        });
        for (at, size, bytes) in stores {
            self.overwrite(at, size);
            self.scan_for_pointers(trace, names, number, bytes, |index| at.checked_add(index))?;
        }
        Ok(())
    }

    fn follow_other(&mut self, number: u64, call: Invocation) {
        match *call.function.spec.effects {
            [Effect::Aliases { device, host }] if call.number(device) != call.number(host) => {
                let (device, host) = (call.number(device), call.number(host));
                let whole = self
                    .buffer_at(host)
                    .map(|it| (device.wrapping_sub(host - it.start), it.size, it.start));
                whole.map(|(at, size, start)| self.aliases.insert(at, size, start));
            }
            [Effect::Resets] => {
                let ended = self.buffers.values_mut().filter(|it| it.memory != Memory::Variable);
                ended.for_each(|it| it.freed_by = it.freed_by.or(Some(number)))
            }
            _ => {}
        }
        let made = call.handles_made().into_iter();
        self.objects.extend(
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
                let target = self.made_by.at(self.resolve(value)).map(|range| range.value);
                if target.is_some_and(|target| self.pointed_to.insert(target)) {
                    self.change(value, |it| it.has_escaped = true);
                }
                if (target.is_some() || self.is_host(value))
                    && self.stored_pointers.len() + self.unplaced_pointers.len() < MAX_POINTERS
                {
                    let into = place(offset).and_then(|at| names.place(at));
                    let pointer =
                        Pointer { value, carrier: Carrier::Upload { call, offset, into } };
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
