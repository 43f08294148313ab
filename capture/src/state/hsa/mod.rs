//! What capture keeps of HSA, where a program orders its work by signals and writes packets itself.
#![allow(unsafe_code)]

mod executables;
mod queues;
mod work;

use hrr_api::{Agent, Effect, Invocation, Style};
use hrr_format::Device;
use hrr_hsa::{Hsa, Locks, Topology};
use parking_lot::RwLock;

use super::library::Library;
pub use executables::Executables;
pub use queues::Queues;
pub use work::{Copy, Work};

pub struct HsaState {
    pub library: Hsa,
    topology: RwLock<Topology>,
    pub locks: RwLock<Locks>,
    pub executables: Executables,
    pub queues: Queues,
    pub work: Work,
}

impl HsaState {
    pub(super) fn new(library: &Library) -> Self {
        let address_of =
            |name: &str| std::ffi::CString::new(name).map_or(0, |it| library.symbol(&it));
        // SAFETY: the library is pinned.
        let [library, for_work] = [(); 2].map(|()| unsafe { Hsa::new(address_of) });
        let (topology, locks, executables, queues) = Default::default();
        Self { library, topology, locks, executables, queues, work: Work::new(for_work) }
    }

    /// What a trace stores for the handle of an agent or a pool. A runtime that has been started again
    /// has new handles.
    pub fn stored(&self, style: Style, handle: u64) -> u64 {
        let known = self.topology.read().stored(style, handle);
        known.unwrap_or_else(|| {
            let mut topology = self.topology.write();
            *topology = Topology::of(&self.library);
            topology.stored(style, handle).unwrap_or(Agent::UNKNOWN)
        })
    }

    pub(super) fn describe_device(&self, runtime_version: String) -> Device {
        let (hsa, topology) = (&self.library, Topology::of(&self.library));
        Device {
            runtime_version,
            name: topology.name(hsa, 0),
            architecture: topology.architecture(hsa, 0),
            host_reaches_memory: topology.host_reaches_memory(hsa),
        }
    }

    /// Takes in a successful call.
    pub(super) fn update(&self, modules: &super::code::Modules, call: Invocation) {
        for effect in call.function.spec.effects {
            match *effect {
                Effect::Locks(device) => {
                    let locked = call.allocation().into_iter();
                    locked.for_each(|it| {
                        self.locks.write().add(it.address, call.number(device), it.len)
                    });
                }
                Effect::Frees(at) => self.locks.write().remove(call.number(at)),
                Effect::CreatesQueue(queue) => self.queues.add(&self.library, call.number(queue)),
                Effect::SameCode(executable, code) => {
                    self.executables.add_code(modules, call.number(executable), call.number(code))
                }
                _ => {}
            }
        }
    }
}
