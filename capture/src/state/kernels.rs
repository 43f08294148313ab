//! The program's kernels: the sizes of their arguments, which a launch does not give, and where
//! each came from.
//!
//! Some runtimes tell the sizes when asked. For the others, capture reads them from the metadata of
//! the kernel's code object.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use hrr_api::{Effect, Invocation, ModuleKind, Object};
use hrr_format::Value;
use parking_lot::RwLock;

use super::Runtime;
use super::code::{Module, Modules};

pub type ArgumentSizes = Arc<[usize]>;

/// Where to find the sizes of a kernel's arguments.
#[derive(Clone)]
enum Sizes {
    Known(ArgumentSizes),
    /// The metadata of this module has them, under this name.
    InMetadata(Weak<Module>, Arc<str>),
    /// The runtime is asked, but only at the first launch, since asking loads the kernel.
    AskRuntime {
        is_library_kernel: bool,
    },
}

/// A handle that the runtime gives out again overwrites its entry, so sizes are never removed.
#[derive(Default)]
pub struct Kernels {
    sizes: RwLock<HashMap<u64, Option<Sizes>>>,
    /// For a handle, the last other handle that was given out for the same kernel. cuDNN asks for
    /// the same alias before each launch.
    aliases: RwLock<HashMap<u64, u64>>,
    /// The kernels that a record gave out, each with the module that it came from, or else 0. This
    /// is kept only where the runtime is asked for sizes.
    origins: RwLock<HashMap<u64, u64>>,
}

impl Kernels {
    /// The sizes of a kernel's arguments, if [`Self::sizes`] has found them before.
    pub fn cached_sizes(&self, kernel: u64) -> Option<ArgumentSizes> {
        match self.sizes.read().get(&kernel)? {
            Some(Sizes::Known(sizes)) => Some(sizes.clone()),
            _ => None,
        }
    }

    pub fn sizes(&self, runtime: &Runtime, kernel: u64) -> Option<ArgumentSizes> {
        let entry = self.sizes.read().get(&kernel).cloned().flatten();
        let sizes: ArgumentSizes = match entry {
            Some(Sizes::Known(sizes)) => return Some(sizes),
            Some(Sizes::InMetadata(module, name)) => module.upgrade()?.argument_sizes(&name),
            Some(Sizes::AskRuntime { is_library_kernel }) => {
                runtime.argument_sizes(kernel, is_library_kernel)
            }
            None if !runtime.describes_kernels() || kernel == 0 => None,
            None => runtime.argument_sizes(kernel, false),
        }?
        .into();
        self.sizes.write().insert(kernel, Some(Sizes::Known(sizes.clone())));
        Some(sizes)
    }

    pub fn alias_of(&self, original: u64) -> Option<u64> {
        self.aliases.read().get(&original).copied()
    }

    /// Whether a record in the trace gave out this handle, so that a replay can translate it.
    pub fn has_origin(&self, kernel: u64) -> bool {
        self.origins.read().contains_key(&kernel)
    }

    pub fn set_origin(&self, kernel: u64, module: u64) {
        self.origins.write().insert(kernel, module);
    }

    /// Updates the kernels after a successful call. Returns true if a handle that the fast path may
    /// have cached can now stand for another kernel.
    pub(super) fn update(&self, runtime: &Runtime, modules: &Modules, call: Invocation) -> bool {
        let mut is_reused = matches!(call.destroyed(), Some((Object::Module, _)));
        if is_reused {
            self.aliases.write().clear();
        } else if let [Effect::SameKernel(alias, original)] = call.function.spec.effects
            && runtime.describes_kernels()
        {
            let (alias, original) = (call.number(*alias), call.number(*original));
            if self.alias_of(original) == Some(alias) {
                return false;
            }
            is_reused = self.add_alias(alias, original);
        }
        call.made(|part| {
            if let Some((Object::Kernel, kernel)) = part.handle() {
                is_reused |= self.cached_sizes(kernel).is_some();
            }
        });
        if runtime.describes_kernels() {
            self.update_origins(call);
            self.add_for_runtime(call);
        } else {
            self.add_for_metadata(modules, call);
        }
        is_reused
    }

    /// Returns true if `alias` stood for another kernel before.
    fn add_alias(&self, alias: u64, original: u64) -> bool {
        let mut aliases = self.aliases.write();
        let earlier = aliases.extract_if(|_, known| *known == alias).count();
        aliases.insert(original, alias);
        earlier > 0
    }

    /// Adds the kernels that a call names, to be looked up in their module's metadata.
    fn add_for_metadata(&self, modules: &Modules, call: Invocation) {
        for effect in call.function.spec.effects {
            match *effect {
                Effect::Names { kernel, module, name } => {
                    let (object, handle) =
                        call.registered().unwrap_or((Object::Module, call.number(module)));
                    let name = String::from_utf8_lossy(call.value(name).bytes()).into();
                    let module = modules.module_of(object, handle);
                    let entry = module.map(|it| Sizes::InMetadata(Arc::downgrade(&it), name));
                    self.sizes.write().insert(call.number(kernel), entry);
                }
                Effect::SameKernel(alias, original) => {
                    let mut sizes = self.sizes.write();
                    let entry = sizes.get(&call.number(original)).cloned().flatten();
                    sizes.insert(call.number(alias), entry);
                }
                _ => {}
            }
        }
    }

    /// Adds the kernels that a call names, for the runtime to be asked about. CUDA has two calls
    /// for that, and which one fits depends on whether the kernel came from a library.
    fn add_for_runtime(&self, call: Invocation) {
        let from_library = call.function.module_kind() == ModuleKind::Library;
        if call.function.lists_kernels() {
            for kernel in Value::nth(call.outputs, 0).list() {
                self.ask_later(kernel.number(), from_library);
            }
        }
        for effect in call.function.spec.effects {
            match *effect {
                Effect::Names { kernel, .. } => self.ask_later(call.number(kernel), from_library),
                Effect::SameKernel(alias, _) => self.ask_later(call.number(alias), false),
                _ => {}
            }
        }
    }

    fn ask_later(&self, kernel: u64, is_library_kernel: bool) {
        self.sizes.write().insert(kernel, Some(Sizes::AskRuntime { is_library_kernel }));
    }

    /// Notes the module of each kernel that a call made, and forgets those of an unloaded module.
    fn update_origins(&self, call: Invocation) {
        let made = call.handles_made().into_iter();
        for (_, kernel) in made.filter(|(object, _)| *object == Object::Kernel) {
            let mut origins = self.origins.write();
            let mut module = origins.get(&kernel).copied();
            call.inputs(|part| match part.handle() {
                Some((Object::Module, from)) => module = Some(from),
                Some((Object::Kernel, from)) => module = origins.get(&from).copied(),
                _ => {}
            });
            origins.insert(kernel, module.unwrap_or(0));
        }
        if let Some((Object::Module, module)) = call.destroyed() {
            let gone: Vec<_> = self.origins.write().extract_if(|_, from| *from == module).collect();
            gone.into_iter().for_each(|(kernel, _)| self.ask_later(kernel, false));
        }
    }
}
