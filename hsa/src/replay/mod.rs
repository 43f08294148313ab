//! HSA in a replay.
//!
//! The trace's signals serve only as names. Each piece of work gets a signal of the replay's own, and
//! a name stands for the unfinished work that was given it. So no work ever waits for a later call,
//! and any calls can be cut from a trace without leaving a wait that never ends.

mod entry_points;
mod own_calls;
mod work;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use hrr_api::{Agent, Ranges};
use parking_lot::Mutex;

use crate::library::Function::hsa_init;
use crate::library::{Hsa, SUCCESS};
use crate::locks::Locks;
use crate::packet::Ring;
use crate::topology::Topology;
use work::{Piece, Work};

/// The entry points have no user data, so they find the replay here.
static REPLAY: OnceLock<Replay> = OnceLock::new();

#[derive(Clone, Copy)]
struct Queue {
    ring: Ring,
    agent: u64,
}

pub struct Replay {
    pub hsa: Hsa,
    pub topology: Topology,
    /// No runtime above HSA is loaded that could take the replay's own calls.
    is_alone: bool,
    work: Mutex<Work>,
    known: Mutex<Known>,
}

/// What earlier calls have made.
#[derive(Default)]
struct Known {
    queues: HashMap<u64, Queue>,
    /// The memory that came from HSA itself, of which a runtime above it knows nothing.
    memory: Ranges<()>,
    locks: Locks,
    /// The GPU that stands in for a thread's current device.
    device: u16,
    /// For each of the replay's own events on a queue, the work that it was recorded after.
    events: HashMap<u64, Option<Arc<Piece>>>,
    last_event: u64,
}

impl Replay {
    /// Starts the runtime. A process has only one replay. `None` if the runtime does not start.
    #[allow(unsafe_code)]
    pub fn start(hsa: Hsa, is_alone: bool) -> Option<&'static Self> {
        // SAFETY: the function takes no arguments.
        (unsafe { hsa.call(hsa_init, &[]) } == SUCCESS).then_some(())?;
        let (topology, (work, known)) = (Topology::of(&hsa), Default::default());
        Some(REPLAY.get_or_init(|| Self { hsa, topology, is_alone, work, known }))
    }

    fn get() -> &'static Self {
        REPLAY.wait()
    }

    /// Makes an executable of a code object, for the agent with this stored number.
    pub fn load(&self, image: &'static [u8], agent: Agent) -> Option<u64> {
        self.hsa.load(image, self.topology.agent(agent))
    }

    pub fn has_kernel(&self, executable: u64, name: &str, agent: Agent) -> bool {
        let name = [name.as_bytes(), crate::symbols::DESCRIPTOR].concat();
        self.hsa.symbol(executable, &name, self.topology.agent(agent)).is_some()
    }
}
