//! The sizes of each kernel's arguments, which a launch does not give.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use hrr_format::Platform;
use parking_lot::RwLock;

use crate::code::Module;
use crate::runtime::Runtime;

pub type Sizes = Arc<[usize]>;

#[derive(Clone)]
enum Known {
    Sizes(Sizes),
    /// AMD only: the metadata of its module has them.
    Named(Weak<Module>, Arc<str>),
    /// NVIDIA's driver is asked at the first launch, since asking loads the kernel.
    Later {
        is_library_kernel: bool,
    },
}

/// A handle that is used again is learnt again, so nothing needs to be forgotten.
#[derive(Default)]
pub struct Kernels {
    kernels: RwLock<HashMap<u64, Option<Known>>>,
    /// For a handle, the last that was given out to stand for it.
    aliases: RwLock<HashMap<u64, u64>>,
}

impl Kernels {
    pub fn add_from_metadata(&self, kernel: u64, module: Option<Arc<Module>>, name: &[u8]) {
        let name = String::from_utf8_lossy(name).into();
        let known = module.map(|module| Known::Named(Arc::downgrade(&module), name));
        self.kernels.write().insert(kernel, known);
    }

    pub fn add_for_driver(&self, kernel: u64, is_library_kernel: bool) {
        self.kernels.write().insert(kernel, Some(Known::Later { is_library_kernel }));
    }

    pub fn add_alias(&self, new: u64, known: u64) {
        let mut kernels = self.kernels.write();
        let known = kernels.get(&known).cloned().flatten();
        kernels.insert(new, known);
    }

    /// cuDNN asks for the same one before each launch.
    pub fn alias_of(&self, original: u64) -> Option<u64> {
        self.aliases.read().get(&original).copied()
    }

    /// Says whether the handle stood for another kernel before.
    pub fn note_alias(&self, alias: u64, original: u64) -> bool {
        let mut aliases = self.aliases.write();
        let earlier = aliases.extract_if(|_, known| *known == alias).count();
        aliases.insert(original, alias);
        earlier > 0
    }

    pub fn forget_aliases(&self) {
        self.aliases.write().clear();
    }

    /// The sizes, if a launch has needed them before.
    pub fn launched(&self, kernel: u64) -> Option<Sizes> {
        match self.kernels.read().get(&kernel)? {
            Some(Known::Sizes(sizes)) => Some(sizes.clone()),
            _ => None,
        }
    }

    pub fn sizes(&self, kernel: u64, runtime: &Runtime) -> Option<Sizes> {
        let known = self.kernels.read().get(&kernel).cloned().flatten();
        let sizes: Sizes = match known {
            Some(Known::Sizes(sizes)) => return Some(sizes),
            Some(Known::Named(module, name)) => module.upgrade()?.sizes.get()?.get(&*name).cloned(),
            Some(Known::Later { is_library_kernel }) => {
                runtime.argument_sizes(kernel, is_library_kernel)
            }
            None if runtime.platform == Platform::Amd || kernel == 0 => None,
            None => runtime.argument_sizes(kernel, false),
        }?
        .into();
        self.kernels.write().insert(kernel, Some(Known::Sizes(sizes.clone())));
        Some(sizes)
    }
}
