//! Says where a bad address lies, and how a kernel came by it.

use std::collections::{BTreeMap, HashMap, HashSet};

use hrr_api::layout::word;
use hrr_api::{Function, Invocation, Location, Ranges, Side};
use hrr_format::{Call, Error, Flow, Trace, Value};
use serde::Serialize;

use crate::{Narrator, Place};

/// How far a kernel is taken to go from a pointer.
const REACH: u64 = 1 << 30;
const PAGE: u64 = 4096;
const MOST_POINTERS: usize = 1 << 20;
const MOST_SUSPECTS: usize = 4;

#[derive(Clone, Serialize)]
pub struct Buffer {
    pub allocation: String,
    pub size: u64,
    pub made_by: u64,
    pub freed_by: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Lies {
    /// The offset may be negative, or past the end.
    Allocation {
        #[serde(flatten)]
        buffer: Buffer,
        offset: i64,
    },
    Host,
    Nowhere,
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Carrier {
    /// Counted from 1.
    Argument { index: usize, offset: usize },
    /// `offset` is among the bytes that the call carried.
    Upload { call: u64, offset: u64, into: Option<Place> },
}

#[derive(Clone, Serialize)]
pub struct Pointer {
    pub value: u64,
    #[serde(flatten)]
    pub carrier: Carrier,
}

#[derive(Serialize)]
pub struct Whereabouts {
    pub address: u64,
    pub lies: Lies,
    /// The pointer that leads there, and how it got to the device.
    pub pointer: Option<Pointer>,
}

/// The memory of a run as one launch found it.
#[derive(Default)]
pub struct Scene {
    /// By the call that made each.
    buffers: HashMap<u64, Buffer>,
    made_by: Ranges<u64>,
    /// Words that look like pointers, by where they were put.
    planted: BTreeMap<u64, Pointer>,
    /// Those in variables and arrays, whose addresses a trace may lack.
    elsewhere: Vec<Pointer>,
    arguments: Vec<Pointer>,
    /// The program is not position-independent.
    has_low_heap: bool,
}

impl Scene {
    pub fn at(trace: &Trace, launch: u64) -> Result<Self, Error> {
        let (mut scene, mut narrator, functions) =
            (Self::default(), Narrator::new(trace), Function::all_of(trace));
        for call in trace.calls().take(launch as usize) {
            let call = call?;
            narrator.skip(&call);
            let Some(invocation) = functions[call.function].map(|it| Invocation::of(it, &call))
            else {
                continue;
            };
            if call.number == launch {
                let words = invocation.kernel_words().into_iter();
                scene.arguments.extend(words.map(|(index, offset, word)| Pointer {
                    value: word,
                    carrier: Carrier::Argument { index: index + 1, offset },
                }));
            } else if call.succeeded() && !invocation.function.is_query() {
                scene.follow(trace, &narrator, &call, invocation)?;
            }
        }
        Ok(scene)
    }

    fn follow(
        &mut self,
        trace: &Trace,
        narrator: &Narrator,
        call: &Call,
        invocation: Invocation,
    ) -> Result<(), Error> {
        if let Some((new, place)) =
            invocation.allocation().and_then(|new| Some((new, narrator.place(new.address)?)))
        {
            self.made_by.insert(new.address, new.len, call.number);
            self.buffers.insert(
                call.number,
                Buffer {
                    allocation: place.allocation,
                    size: new.len,
                    made_by: call.number,
                    freed_by: None,
                },
            );
            self.overwrite(new.address, new.len);
        } else if let Some(freed) = invocation.freed().and_then(|at| self.made_by.at(at)) {
            self.buffers
                .entry(freed.value)
                .and_modify(|buffer| buffer.freed_by = Some(call.number));
        } else if let Some(copy) = invocation.transfer() {
            let is_low =
                |side: &Side| side.locate(None) == Location::Pageable && side.base < 1 << 32;
            self.has_low_heap |= [copy.from, copy.to].iter().any(is_low);
            self.overwrite(copy.to.base, copy.reach(&copy.to));
            let uploads = call.data().iter().filter(|data| data.flow == Flow::Upload);
            for payload in uploads.filter_map(|data| data.payload.as_ref()) {
                let place = |index| {
                    (copy.to.base != 0)
                        .then(|| copy.to.base.saturating_add(copy.offset(&copy.to, index)))
                };
                self.plant(narrator, call.number, &trace.nth_chunk(payload, 0)?, place);
            }
        } else if invocation.function.host_act().is_some() {
            let mut stores = Vec::new();
            invocation.inputs(|part| {
                stores.extend(
                    part.get("after").or(part.get("bytes")).map(|it| (part.number("at"), it.value)),
                )
            });
            for (at, bytes) in stores {
                let bytes = if let Value::Payload(payload) = bytes {
                    trace.nth_chunk(payload, 0)?
                } else {
                    bytes.bytes().into()
                };
                self.overwrite(at, bytes.len() as u64);
                self.plant(narrator, call.number, &bytes, |index| at.checked_add(index));
            }
        }
        Ok(())
    }

    fn overwrite(&mut self, start: u64, len: u64) {
        let gone: Vec<_> =
            self.planted.range(start..start.saturating_add(len)).map(|(at, _)| *at).collect();
        gone.iter().for_each(|at| _ = self.planted.remove(at));
    }

    /// `place` gives the address of a byte.
    fn plant(
        &mut self,
        narrator: &Narrator,
        call: u64,
        bytes: &[u8],
        place: impl Fn(u64) -> Option<u64>,
    ) {
        for (offset, value) in (0..).step_by(8).zip(bytes.chunks_exact(8).map(word)) {
            if (self.is_host(value) || self.made_by.at(value).is_some())
                && self.planted.len() + self.elsewhere.len() < MOST_POINTERS
            {
                let carrier = Carrier::Upload {
                    call,
                    offset,
                    into: place(offset).and_then(|at| narrator.place(at)),
                };
                match place(offset) {
                    Some(at) => _ = self.planted.insert(at, Pointer { value, carrier }),
                    None => self.elsewhere.push(Pointer { value, carrier }),
                }
            }
        }
    }

    /// It is in no allocation, and where Linux puts a program's image and heap, or its mappings and stacks.
    fn is_host(&self, address: u64) -> bool {
        let is_low = self.has_low_heap && (4 << 20..1 << 32).contains(&address);
        (is_low || matches!(address >> 40, 0x55..=0x65 | 0x70..=0x7f))
            && self.made_by.at_or_ending_at(address).is_none()
    }

    pub fn buffer(&self, made_by: u64) -> Option<Buffer> {
        self.buffers.get(&made_by).cloned()
    }

    /// `near` is the call that made the replay's nearest allocation, and the offset from its start.
    pub fn locate(&self, address: u64, near: Option<(u64, i64)>) -> Whereabouts {
        let near = near.and_then(|(made_by, offset)| Some((self.buffer(made_by)?, offset)));
        let all = self.arguments.iter().chain(self.planted.values()).chain(&self.elsewhere);
        // AMD's driver gives only the page.
        let leads_there = |Pointer { value, .. }: &&Pointer| {
            (value / PAGE * PAGE..value.saturating_add(REACH)).contains(&address)
        };
        let host = all
            .filter(leads_there)
            .filter(|Pointer { value, .. }| self.is_host(*value))
            .min_by_key(|Pointer { value, .. }| value.abs_diff(address));
        let outside = |(buffer, offset): &(Buffer, i64)| {
            offset.unsigned_abs().saturating_sub(if *offset < 0 { 0 } else { buffer.size })
        };
        match (near, host) {
            (Some(near), host)
                if host.is_none_or(|Pointer { value, .. }| {
                    outside(&near) <= value.abs_diff(address)
                }) =>
            {
                Whereabouts {
                    address,
                    lies: Lies::Allocation { buffer: near.0, offset: near.1 },
                    pointer: None,
                }
            }
            (_, pointer) => {
                let lies = if pointer.is_some() || self.is_host(address) {
                    Lies::Host
                } else {
                    Lies::Nowhere
                };
                Whereabouts { address, lies, pointer: pointer.cloned() }
            }
        }
    }

    /// For when the address is not known: the pointers to host or freed memory that the launch can
    /// reach from its arguments. They are guesses, as padding may hold such a word.
    pub fn suspects(&self) -> Vec<Whereabouts> {
        let (mut open, mut seen, mut found) =
            (self.arguments.iter().collect::<Vec<_>>(), HashSet::new(), Vec::new());
        let mut next = 0;
        while let Some(&pointer @ &Pointer { value: address, .. }) =
            open.get(next).filter(|_| found.len() < MOST_SUSPECTS)
        {
            next += 1;
            let lies =
                match self.made_by.at(address).map(|range| (range, &self.buffers[&range.value])) {
                    Some((range, buffer)) if buffer.freed_by.is_some() => Lies::Allocation {
                        buffer: buffer.clone(),
                        offset: (address - range.start) as i64,
                    },
                    Some((range, _)) if seen.insert(range.value) => {
                        let nearest_first = self
                            .planted
                            .range(address..range.end)
                            .chain(self.planted.range(range.start..address));
                        open.extend(nearest_first.map(|(_, pointer)| pointer));
                        continue;
                    }
                    // With a small lower half, it is rather an `int` and stale padding.
                    None if self.is_host(address)
                        && address >= 1 << 32
                        && address as u32 >= 1 << 20 =>
                    {
                        Lies::Host
                    }
                    _ => continue,
                };
            found.push(Whereabouts { address, lies, pointer: Some(pointer.clone()) });
        }
        found
    }
}
