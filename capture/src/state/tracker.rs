//! What earlier calls made, as far as later ones need it to be understood.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Release};

use hrr_api::{Allocation, Effect, Invocation, Memory, Object, Ranges};
use hrr_format::{Platform, Value};
use parking_lot::RwLock;

use crate::adoption::Origins;
use crate::code::Code;
use crate::deferral::Deferral;
use crate::graphs::Graphs;
use crate::kernels::Kernels;
use crate::runtime::Runtime;
use crate::watch::Watch;

#[derive(Default)]
pub struct Knowledge {
    pub memory: RwLock<Ranges<Memory>>,
    /// Whether each block is in use.
    pub blocks: RwLock<Ranges<bool>>,
    /// The size of each registered variable.
    variables: RwLock<HashMap<u64, u64>>,
    /// The addresses of each module's managed variables.
    managed: RwLock<HashMap<u64, Vec<u64>>>,
    /// The bytes of an element, for each array and mipmap.
    elements: RwLock<HashMap<u64, u64>>,
    /// Goes up when a kernel's handle may have a new meaning, and when there is new host memory.
    pub edition: AtomicU64,
    pub code: Code,
    pub kernels: Kernels,
    pub origins: Origins,
    pub graphs: Graphs,
    pub watch: Watch,
    pub deferral: Deferral,
    /// Each stream that is waiting for a value holds a clone.
    pub awaiting: Arc<()>,
}

impl Knowledge {
    pub fn memory_at(&self, address: u64) -> Option<Memory> {
        self.memory.read().at(address).map(|range| range.value)
    }

    /// The start and end of each host-visible allocation, lowest first.
    pub fn host_memory(&self) -> Vec<(u64, u64)> {
        let memory = self.memory.read();
        memory
            .iter()
            .filter(|range| range.value.is_host_visible())
            .map(|range| (range.start, range.end))
            .collect()
    }

    /// The symbol and size of each registered variable that may no longer hold its first value.
    pub fn variables(&self) -> Vec<(u64, u64)> {
        let mut all: Vec<_> =
            self.variables.read().iter().map(|(symbol, len)| (*symbol, *len)).collect();
        all.retain(|(symbol, _)| self.code.may_have_changed(*symbol));
        all.sort_unstable();
        all
    }

    pub fn has_arrays(&self) -> bool {
        !self.elements.read().is_empty()
    }

    pub fn element_size(&self, array: u64) -> Option<u64> {
        self.elements.read().get(&array).copied()
    }

    /// The memory that a successful call made or found.
    pub fn allocation_of(&self, call: Invocation) -> Option<Allocation> {
        call.allocation()
            .or_else(|| call.located(|symbol| self.variables.read().get(&symbol).copied()))
    }

    /// Takes in the memory that a successful call made or found.
    pub fn add(&self, call: Invocation, new: Allocation) {
        self.memory.write().insert(new.address, new.len, new.memory);
        self.blocks.write().remove_all(new.address, new.address.saturating_add(new.len));
        self.edition.fetch_add(new.memory.is_host_visible().into(), Release);
        call.inputs(|part| {
            if let (Some((Object::Module, module)), Memory::Managed) = (part.handle(), new.memory) {
                self.managed.write().entry(module).or_default().push(new.address);
            }
        });
    }

    /// Forgets the host-visible memory that went with a module or a context, and gives its addresses.
    pub fn sweep(&self, call: Invocation, runtime: &Runtime) -> Vec<u64> {
        let mut gone = match call.destroyed() {
            Some((Object::Module, module)) => {
                self.managed.write().remove(&module).unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let name = call.function.spec.name;
        if ["cuCtxDe", "cuDevicePrimaryCtxRelease"].iter().any(|start| name.starts_with(start)) {
            gone.extend(
                self.host_memory()
                    .into_iter()
                    .map(|(start, _)| start)
                    .filter(|start| !runtime.knows(*start)),
            );
        }
        gone.retain(|address| self.memory.write().remove(*address).is_some());
        gone
    }

    /// Takes in a successful call, apart from its memory.
    pub fn learn(&self, call: Invocation, platform: Platform) {
        let (kernels, spec, on_amd) =
            (&self.kernels, call.function.spec, platform == Platform::Amd);
        let made = Value::nth(call.outputs, 0);
        let mut renames = call.destroyed().is_some_and(|(object, _)| object == Object::Module);
        if renames {
            kernels.forget_aliases();
        } else if let ([Effect::SameKernel(alias, original)], false) = (spec.effects, on_amd) {
            let (alias, original) = (call.number(*alias), call.number(*original));
            if kernels.alias_of(original) == Some(alias) {
                return;
            }
            renames = kernels.note_alias(alias, original);
        }
        call.made(|part| renames |= matches!(part.handle(), Some((Object::Kernel, it)) if kernels.launched(it).is_some()));
        if let Some((symbol, _, len)) = call.declared() {
            self.variables.write().insert(symbol, len);
        }
        if let Some(size) = call.element_size(|mipmap| self.element_size(mipmap)) {
            self.elements.write().insert(made.number(), size);
        }
        if !on_amd {
            self.origins
                .follow(call)
                .into_iter()
                .for_each(|gone| kernels.add_for_driver(gone, false));
        }
        // CUDA has two calls for a kernel's arguments, and which one fits depends on its origin.
        let from_library = spec.name.starts_with("cuLibrary");
        if from_library || spec.name == "cuModuleEnumerateFunctions" {
            made.list()
                .iter()
                .for_each(|kernel| kernels.add_for_driver(kernel.number(), from_library));
        }
        for effect in spec.effects {
            match *effect {
                Effect::Names { kernel, module, name } if on_amd => {
                    let (object, handle) =
                        call.registered().unwrap_or((Object::Module, call.number(module)));
                    let module = self.code.module_of(object, handle);
                    kernels.add_from_metadata(call.number(kernel), module, call.value(name).bytes())
                }
                Effect::Names { kernel, .. } => {
                    kernels.add_for_driver(call.number(kernel), from_library)
                }
                Effect::SameKernel(new, known) if on_amd => {
                    kernels.add_alias(call.number(new), call.number(known))
                }
                Effect::SameKernel(new, _) => kernels.add_for_driver(call.number(new), false),
                Effect::Resets => *self.memory.write() = Default::default(),
                _ => {}
            }
        }
        if renames {
            self.edition.fetch_add(1, Release);
        }
    }
}
