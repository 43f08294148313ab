//! The memory that a call makes, finds or frees.

use hrr_format::Value;

use crate::call::{Invocation, Part};
use crate::spec::{Agent, AgentPool, Effect, Kind, Memory, Style};

/// `hipMallocSignalMemory`.
const SIGNAL_MEMORY: u64 = 2;
/// `hipDeviceMallocFinegrained` and `hipDeviceMallocUncached`.
const FINE_GRAINED: [u64; 2] = [1, 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub address: u64,
    pub len: u64,
    pub memory: Memory,
}

impl<'a> Invocation<'a> {
    /// The memory that a successful call allocated.
    pub fn allocation(&self) -> Option<Allocation> {
        let allocation = self.find(|effect| match effect {
            Effect::Allocates { at, len, rows, memory } => {
                let len = self.number(len).checked_mul(rows.map_or(1, |rows| self.number(rows)))?;
                let is_signal = self.has(
                    |effect| matches!(effect, Effect::OfGrain(at) if self.number(at) == SIGNAL_MEMORY),
                );
                let is_on_host = self.pool().is_some_and(|it| it.agent.gpu().is_none());
                let memory = if is_signal || is_on_host { Memory::Pinned } else { memory };
                Some(Allocation { address: self.number(at), len, memory })
            }
            Effect::AllocatesInGraph(at) => {
                let node = Part::of(self.function.spec.params[at].kind, self.value(at));
                let [address, len] = ["allocated", "size"].map(|name| node.find(name).value.number());
                Some(Allocation { address, len, memory: Memory::OfGraph })
            }
            Effect::Imports(at) => {
                let len = Value::nth(self.outputs, 1).number();
                Some(Allocation { address: self.number(at), len, memory: Memory::Imported })
            }
            Effect::AllocatesVolume { at, extent } => {
                let part = |index, part| Value::nth(self.value(index).list(), part).number();
                let len = part(at, 1).checked_mul(part(extent, 1))?.checked_mul(part(extent, 2))?;
                Some(Allocation { address: part(at, 0), len, memory: Memory::Device })
            }
            _ => None,
        })?;
        let end = allocation.address.checked_add(allocation.len)?;
        (allocation.address != 0 && (allocation.address + 1..1 << 57).contains(&end))
            .then_some(allocation)
    }

    /// The pool of an agent that the call allocates from.
    pub fn pool(&self) -> Option<AgentPool> {
        let at = self.find(|it| if let Effect::FromPool(at) = it { Some(at) } else { None })?;
        AgentPool::of_stored(self.number(at))
    }

    /// The highest number of a GPU that the call names, by its agent or by a pool.
    pub fn gpu(&self) -> Option<u16> {
        let mut highest = None;
        self.inputs(|part| {
            let agent = match part.kind {
                Kind::Number(_, Style::Agent) => Agent::of_stored(part.value.number()),
                Kind::Number(_, Style::AgentPool) => {
                    AgentPool::of_stored(part.value.number()).map(|it| it.agent)
                }
                _ => None,
            };
            highest = highest.max(agent.and_then(Agent::gpu));
        });
        highest
    }

    /// Whether the call asks for device memory that is fine-grained, uncached or contiguous.
    pub fn asks_for_special_memory(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::OfGrain(at) if self.number(at) != 0))
            || self.pool().is_some_and(AgentPool::is_fine_grained)
    }

    /// Whether the call asks for fine-grained device memory. With a large BAR, and on an APU, the
    /// host may use that while the device does.
    pub fn asks_for_fine_grained_memory(&self) -> bool {
        self.has(|it| matches!(it, Effect::OfGrain(at) if FINE_GRAINED.contains(&self.number(at))))
            || self.pool().is_some_and(AgentPool::is_fine_grained)
    }

    /// The variable that a call registers: its symbol, its name and its size.
    pub fn declared(&self) -> Option<(u64, &'a [u8], u64)> {
        self.find(|effect| {
            let Effect::Declares { symbol, name, len } = effect else { return None };
            Some((self.number(symbol), self.value(name).bytes(), self.number(len)))
        })
    }

    /// The registered variable whose address a call asked for. `size_of` knows each symbol's size.
    pub fn located(&self, size_of: impl Fn(u64) -> Option<u64>) -> Option<Allocation> {
        self.find(|effect| {
            let Effect::Locates { at, symbol } = effect else { return None };
            let (address, len) = (self.number(at), size_of(self.number(symbol))?);
            (address != 0).then_some(Allocation { address, len, memory: Memory::Variable })
        })
    }

    /// The element size, in bytes, of the array that the call makes. `of_mipmap` gives the element
    /// size of a mipmap.
    pub fn element_size(&self, of_mipmap: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let like =
            self.find(|effect| if let Effect::Formats(at) = effect { Some(at) } else { None })?;
        let like = self.input(like);
        if let Some((_, mipmap)) = like.handle() {
            return of_mipmap(mipmap);
        }
        let channel = match like.find("format").value.number() {
            0 => {
                return Some(
                    like.find("bits")
                        .value
                        .list()
                        .iter()
                        .map(|bits| bits.number() % 256)
                        .sum::<u64>()
                        / 8,
                );
            }
            1 | 8 => 1,
            2 | 9 | 16 => 2,
            3 | 10 | 32 => 4,
            _ => return None,
        };
        like.find("channels").value.number().checked_mul(channel)
    }

    /// The address that the call frees.
    pub fn freed(&self) -> Option<u64> {
        self.find(
            |effect| if let Effect::Frees(at) = effect { Some(self.number(at)) } else { None },
        )
    }
}
