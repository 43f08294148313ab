//! HSA's executables, and the kernels that packets name by the addresses of their descriptors.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hrr_api::{Agent, Object, Style};
use hrr_hsa::Symbol;
use parking_lot::RwLock;

use super::HsaState;
use crate::state::code::{Module, Modules};

pub struct Kernel {
    pub executable: u64,
    pub name: Vec<u8>,
    pub agent: Agent,
    /// The bytes of all its arguments, and of those before the hidden ones.
    pub size: usize,
    pub passed: usize,
    /// Its metadata lists its arguments. GCC's does not, and its size is wrong too.
    pub is_described: bool,
    /// See [`hrr_api::code_object::KernelLayout::host_channels`].
    pub host_channels: Vec<usize>,
    /// A record has given out its handle.
    pub is_recorded: AtomicBool,
}

#[derive(Default)]
pub struct Executables {
    /// The code of each executable that is not yet frozen. The program may have destroyed its readers.
    code: RwLock<HashMap<u64, Vec<Arc<Module>>>>,
    /// An address that the runtime gives out again overwrites its entry.
    kernels: RwLock<HashMap<u64, Arc<Kernel>>>,
}

impl Executables {
    pub(super) fn add_code(&self, modules: &Modules, executable: u64, code: u64) {
        self.code
            .write()
            .entry(executable)
            .or_default()
            .extend(modules.module_of(Object::Module, code));
    }

    pub fn kernel(&self, handle: u64) -> Option<Arc<Kernel>> {
        self.kernels.read().get(&handle).cloned()
    }
}

impl HsaState {
    /// Notes the kernels of an executable that has just been frozen, and returns its variables.
    pub fn freeze(&self, executable: u64) -> Vec<(Symbol, Agent)> {
        let code = self.executables.code.write().remove(&executable).unwrap_or_default();
        let mut variables = Vec::new();
        for symbol in self.library.symbols(executable) {
            let stored = symbol.agent.filter(|it| *it != 0).map(|it| self.stored(Style::Agent, it));
            let agent = stored.and_then(Agent::of_stored).unwrap_or(Agent::Gpu(0));
            if !symbol.is_kernel {
                variables.extend((symbol.size > 0).then_some((symbol, agent)));
                continue;
            }
            let (name, size) = (String::from_utf8_lossy(&symbol.name), symbol.size as usize);
            let layout = code.iter().find_map(|module| module.layout(&name));
            // Pointers are looked for in whole words.
            let first_hidden =
                layout.and_then(|it| it.first_hidden).map(|it| it.next_multiple_of(8));
            let kernel = Kernel {
                passed: first_hidden.unwrap_or(size).min(size),
                host_channels: layout.map(|it| it.host_channels.clone()).unwrap_or_default(),
                is_described: layout
                    .is_some_and(|it| !it.arguments.is_empty() || it.first_hidden.is_some()),
                name: symbol.name,
                is_recorded: AtomicBool::new(false),
                executable,
                agent,
                size,
            };
            self.executables.kernels.write().insert(symbol.address, Arc::new(kernel));
        }
        variables
    }
}
