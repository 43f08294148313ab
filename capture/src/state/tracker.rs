//! What earlier calls made, as far as capture needs it to understand later ones.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use hrr_api::{Allocation, Effect, Invocation, Memory, Object, Ranges, Variables};
use hrr_format::Value;
use parking_lot::RwLock;

use super::Runtime;
use super::blocks::Blocks;
use super::code::Modules;
use super::host_mappings::HostMappings;
use super::kernels::Kernels;
use super::memory::LiveMemory;
use super::streams::{StreamCaptures, WorkCounter};
use crate::sys::maps::mapping_at;

/// An allocation that a call is freeing.
#[derive(Clone, Copy)]
pub struct Freed {
    allocation: Allocation,
    is_reachable: bool,
}

#[derive(Default)]
pub struct StateTracker {
    /// The device that was current when each allocation was made. See [`device_of_thread`].
    owners: RwLock<Ranges<Option<u64>>>,
    host_mappings: RwLock<HostMappings>,
    pub memory: LiveMemory,
    /// These are followed only for a window or for checkpoints.
    pub blocks: RwLock<Blocks>,
    pub modules: Modules,
    pub kernels: Kernels,
    pub captures: StreamCaptures,
    /// Streams that are waiting for memory to hold some value.
    pub value_waits: WorkCounter,
    /// Work that may reach tracked host memory, or that runs a callback of the program.
    pub host_work: WorkCounter,
    variables: RwLock<Variables>,
    /// The addresses of each module's managed variables.
    managed: RwLock<HashMap<u64, Vec<u64>>>,
    /// The bytes of an element, for each array and mipmap.
    elements: RwLock<HashMap<u64, u64>>,
    generation: AtomicU64,
}

impl StateTracker {
    /// A number that goes up when a kernel's handle may have a new meaning, and when there is new
    /// memory that the host reaches. The fast path then refreshes its copy of both.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Whether any queued work may be waiting for the host. A wait for it might then never end.
    pub fn work_may_await_host(&self) -> bool {
        !self.value_waits.is_zero() || !self.host_work.is_zero()
    }

    /// The symbol and size of each registered variable that may no longer hold its first value.
    pub fn changed_variables(&self) -> Vec<(u64, u64)> {
        let mut all: Vec<_> = self.variables.read().iter().collect();
        all.retain(|(symbol, _)| self.modules.is_variable_in_use(*symbol));
        all
    }

    pub fn element_size(&self, array: u64) -> Option<u64> {
        self.elements.read().get(&array).copied()
    }

    /// Removes the allocation that a call is about to free. This cannot wait until the call has
    /// returned, as another thread may be given the address before that.
    pub fn begin_free(&self, call: Invocation) -> Option<Freed> {
        let address =
            call.freed().filter(|at| self.memory.kind_at(*at) != Some(Memory::OfGraph))?;
        let (freed, is_reachable) = self.memory.remove(address)?;
        let allocation = Allocation { address, len: freed.end - freed.start, memory: freed.memory };
        Some(Freed { allocation, is_reachable })
    }

    /// Puts back an allocation that a call failed to free.
    pub fn undo_free(&self, freed: Freed) {
        self.memory.insert(freed.allocation, freed.is_reachable);
    }

    /// The memory that a successful call made or found.
    pub fn allocation_of(&self, call: Invocation) -> Option<Allocation> {
        self.variables.read().allocation_of(call)
    }

    /// Adds the memory that a successful call made or found.
    pub fn add_allocation(&self, runtime: &Runtime, call: Invocation, new: Allocation) {
        self.owners.write().insert(new.address, new.len, device_of_thread(runtime));
        // Without a large BAR, the driver only reserves the addresses of device memory.
        let is_reachable = new.memory.is_host_visible()
            || call.asks_for_fine_grained_memory()
                && mapping_at(new.address).is_some_and(|it| it.is_readable);
        self.memory.insert(new, is_reachable);
        self.blocks.write().clear(new.address..new.address.saturating_add(new.len));
        self.generation.fetch_add(is_reachable.into(), Release);
        call.inputs(|part| {
            if let (Some((Object::Module, module)), Memory::Managed) = (part.handle(), new.memory) {
                self.managed.write().entry(module).or_default().push(new.address);
            }
        });
    }

    /// Removes the host-visible allocations that a successful call freed along with a module or a
    /// context, and returns their addresses.
    pub fn remove_orphans(&self, runtime: &Runtime, call: Invocation) -> Vec<u64> {
        let mut gone = match call.destroyed() {
            Some((Object::Module, module)) => {
                self.managed.write().remove(&module).unwrap_or_default()
            }
            _ => Vec::new(),
        };
        if call.function.may_end_context() && runtime.api.behaviour.has_contexts {
            let starts = self.memory.reachable().into_iter().map(|it| it.start);
            gone.extend(starts.filter(|start| !runtime.has_memory_at(*start)));
        }
        gone.retain(|address| self.memory.remove(*address).is_some());
        gone
    }

    /// Takes in a successful call. Returns the mappings of host memory that it has opened to the host.
    pub fn follow_mappings(&self, call: Invocation) -> Vec<Allocation> {
        let is_about_mappings = |it| {
            matches!(
                it,
                Effect::CreatesBacking
                    | Effect::Maps { .. }
                    | Effect::Permits { .. }
                    | Effect::Unmaps { .. }
            )
        };
        let mut opened = Vec::new();
        if call.has(is_about_mappings) {
            for (bytes, is_readable) in self.host_mappings.write().follow(call) {
                if is_readable {
                    let new = Allocation {
                        address: bytes.start,
                        len: bytes.end - bytes.start,
                        memory: Memory::Virtual,
                    };
                    self.memory.make_reachable(new);
                    self.generation.fetch_add(1, Release);
                    opened.push(new);
                } else {
                    self.memory.make_unreachable(bytes.start, bytes.end);
                }
            }
        }
        opened
    }

    /// The starts of the allocations that a reset by the calling thread frees.
    pub fn ended_by_reset(&self, runtime: &Runtime) -> Vec<u64> {
        let (device, owners) = (device_of_thread(runtime), self.owners.read());
        let is_ended = |start: &u64| owners.at(*start).is_none_or(|it| it.value == device);
        self.memory.lock().iter().map(|it| it.start).filter(is_ended).collect()
    }

    /// Updates kernels, variables and arrays after a successful call, and memory after a reset.
    pub fn update(&self, runtime: &Runtime, call: Invocation) {
        if let Some(hsa) = &runtime.hsa {
            return hsa.update(&self.modules, call);
        }
        let has_reused_handle = self.kernels.update(runtime, &self.modules, call);
        if call.declared().is_some() {
            self.variables.write().follow(call);
        }
        if let Some(size) = call.element_size(|mipmap| self.element_size(mipmap)) {
            self.elements.write().insert(Value::nth(call.outputs, 0).number(), size);
        }
        if call.has(|effect| matches!(effect, Effect::Resets)) {
            self.ended_by_reset(runtime).into_iter().for_each(|it| _ = self.memory.remove(it));
        }
        if has_reused_handle {
            self.generation.fetch_add(1, Release);
        }
    }
}

/// `None` on an API with contexts, where a reset is taken to free all memory. No reset frees HSA's.
fn device_of_thread(runtime: &Runtime) -> Option<u64> {
    let device = || if runtime.hsa.is_some() { u64::MAX } else { runtime.scope() };
    (!runtime.api.behaviour.has_contexts).then(device)
}
