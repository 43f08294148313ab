//! `--replace-kernel`: a kernel is looked up in another code object than the recorded one.
//!
//! For the length of a call that looks up such a kernel, its module's handle means the replacement.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use hrr_api::{Agent, Effect, ModuleKind, Object};

use super::Instrument;
use crate::protocol::Replacement;
use crate::state::{State, Step};

#[derive(Debug, thiserror::Error)]
#[error(
    "the runtime cannot load {} from {}; build it for this GPU, with hipcc --genco or nvcc -fatbin",
    .0.kernel,
    .0.file.display()
)]
struct Unloadable(&'static Replacement);

#[derive(Default)]
pub struct Replacer {
    /// The module of each replacement, by its index in the settings and the way that it was loaded.
    modules: HashMap<(usize, ModuleKind), u64>,
    /// During a call: the recorded module, and what its handle must mean again afterwards.
    original: Option<(u64, u64)>,
}

impl Replacer {
    pub fn new(state: &State) -> Option<Self> {
        (!state.settings.replacements.is_empty()).then(Self::default)
    }

    /// Loads a replacement once, and returns its module if that has the kernel.
    fn module(&mut self, state: &State, index: usize, kind: ModuleKind) -> Option<u64> {
        let Replacement { kernel, file } = &state.settings.replacements[index];
        let module = match self.modules.entry((index, kind)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                *new.insert(state.runtime.load_code(kind, std::fs::read(file).ok()?)?)
            }
        };
        state.runtime.may_have_kernel(kind, module, kernel).then_some(module)
    }
}

impl Instrument for Replacer {
    /// A call that looks up a kernel never takes the fast path.
    fn needs_slow_path(&self) -> bool {
        false
    }

    fn before(&mut self, state: &mut State, step: &Step) {
        let (call, replacements) = (step.invocation, &state.settings.replacements);
        let [.., Effect::Names { module, name, .. }] = *call.function.spec.effects else { return };
        let index =
            replacements.iter().position(|it| it.kernel.as_bytes() == call.value(name).bytes());
        let Some(index) = index.filter(|_| step.call.succeeded()) else { return };
        let Replacement { kernel, file } = &replacements[index];
        let new = match call.gpu().map(Agent::Gpu) {
            Some(agent) => std::fs::read(file)
                .ok()
                .and_then(|it| state.runtime.load_for_agent(it, agent, kernel)),
            None => self.module(state, index, call.function.module_kind()),
        };
        let Some(new) = new else { state.journal.refuse(Unloadable(&replacements[index])) };
        let recorded = call.number(module);
        if let Some(original) = state.handles.get(Object::Module, recorded) {
            state.handles.insert(Object::Module, recorded, new);
            self.original = Some((recorded, original));
        }
    }

    fn after(&mut self, state: &mut State, _step: &Step) {
        if let Some((recorded, original)) = self.original.take() {
            state.handles.insert(Object::Module, recorded, original);
        }
    }
}
