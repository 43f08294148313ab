//! What the system says about itself: one CPU, some GPUs, and their memory pools.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{Answer, INVALID_AGENT, INVALID_ARGUMENT, SUCCESS, Status, Visitor, status, visit};
use crate::base::architecture::OWN;
use crate::base::devices;
use crate::base::settings::LARGE_BAR;
use crate::device::SHARED_CAPACITY;
use crate::memory::{self, CAPACITY, PAGE};

const TICKS_PER_SECOND: u64 = 1_000_000_000;
const MOST_SCRATCH: u64 = 8 << 30;

/// How much scratch memory each device may keep between launches. These keep none, whatever it is.
static SCRATCH_LIMITS: [AtomicU64; devices::MOST] = [const { AtomicU64::new(MOST_SCRATCH) }; _];

/// With a large BAR, the runtime writes to these registers to flush its stores to device memory.
static FLUSH_REGISTERS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

/// The CPU is 1, and the devices follow.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct Agent(u64);

impl Agent {
    pub const CPU: Self = Self(1);

    pub fn of(device: usize) -> Self {
        Self(device as u64 + 2)
    }

    pub fn device(self) -> Option<usize> {
        (self.0 as usize).checked_sub(2).filter(|device| *device < *crate::base::settings::DEVICES)
    }
}

/// An agent, and below it a byte for the kind.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Pool(u64);

// But for the last, these are `hsa_amd_memory_pool_global_flag_t`.
pub const FINE: u8 = 2;
const ARGUMENTS: u8 = 3;
pub const COARSE: u8 = 4;
const SHARED: u8 = 5;

impl Pool {
    pub fn agent(self) -> Agent {
        Agent(self.0 >> 8)
    }

    pub fn kind(self) -> u8 {
        self.0 as u8
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_info(attribute: u32, answer: Answer) -> Status {
    match attribute {
        0 | 1 => answer.give(1u16),                // version
        2 => answer.give(crate::base::sys::now()), // timestamp
        3 => answer.give(TICKS_PER_SECOND),        // timestamp frequency
        4 => answer.give(u64::MAX),                // longest wait
        0x201..=0x204 => answer.give(false),       // shared virtual memory, MWAITX, dma-buf
        0x205 => answer.give(true),                // virtual memory
        0x206 => answer.give(OWN.has_xnack),
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_iterate_agents(visitor: Visitor, data: *mut c_void) -> Status {
    let agents =
        std::iter::once(Agent::CPU).chain((0..*crate::base::settings::DEVICES).map(Agent::of));
    visit(&agents.map(|agent| agent.0).collect::<Vec<_>>(), visitor, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_get_info(agent: Agent, attribute: u32, answer: Answer) -> Status {
    let (is_gpu, device) = (agent != Agent::CPU, agent.device().unwrap_or(0));
    let node = agent.0 as u32 - 1;
    match attribute {
        0 if is_gpu => answer.bytes(format!("{}\0", OWN.family.name()).as_bytes()),
        0 => answer.text(c"host"),
        1 => answer.text(c"hrr"),                        // vendor
        2 | 17 => answer.give(u32::from(is_gpu)),        // feature, device type
        16 | 0xA004 => answer.give(node),                // node
        4 => answer.give(0u32),                          // the base profile
        6 => answer.give(OWN.family.lanes() as u32),     // lanes in a wave
        7 => answer.give([1024u16; 3]),                  // work-group dimensions
        8 => answer.give(1024u32),                       // work-group size
        9 => answer.give([u32::MAX; 3]),                 // grid dimensions
        10 => answer.give(u32::MAX),                     // grid size
        12 | 13 => answer.give(64u32),                   // queues, smallest queue
        14 => answer.give(1u32 << 17),                   // largest queue
        18 => answer.give([16u32 << 10, 8 << 20, 0, 0]), // caches
        20 | 0x3000..=0x300B => super::image::agent_info(attribute, answer),
        21 | 22 => answer.give(1u16),               // version
        0xA000 => answer.give(OWN.family.chip()),   // chip id
        0xA001 => answer.give(64u32),               // cache line
        0xA002 | 0xA014 => answer.give(8u32),       // compute units
        0xA003 | 0xA008 => answer.give(1000u32),    // clocks in MHz
        0xA006 => answer.give(node << 8),           // PCI address
        0xA007 => answer.give(4096u32),             // memory bus
        0xA009 => answer.text(c"hrr software GPU"), // product
        0xA00A => answer.give(32u32),               // waves in a compute unit
        0xA00B => answer.give(4u32),                // SIMDs in a compute unit
        0xA00E if *LARGE_BAR => answer.give(FLUSH_REGISTERS.each_ref().map(AtomicU32::as_ptr)),
        0xA00E => answer.give([0u64; 2]), // no host data path to flush
        0xA00F | 0xA012 => answer.give(0u32), // PCI domain, revision
        0xA010 => answer.give(true),      // cooperative queues
        0xA011 => answer.bytes(format!("GPU-{node:016x}\0").as_bytes()), // UUID
        0xA013 => answer.give(false),     // direct host access
        0xA015 => answer.give(memory::available(device)), // free memory
        0xA016 => answer.give(TICKS_PER_SECOND), // timestamp frequency
        0xA10A => answer.give(2u32),      // copy engines
        0xA111 => answer.give(1u32),      // compute dies
        0xA113 => answer.give(Agent::CPU), // nearest CPU
        0xA114 => answer.give([0u8; 8]),  // memory properties
        0xA116 => answer.give(MOST_SCRATCH),
        0xA117 => answer.give(SCRATCH_LIMITS[device].load(Relaxed)),
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_set_async_scratch_limit(agent: Agent, limit: u64) -> Status {
    let Some(device) = agent.device() else { return INVALID_AGENT };
    status((limit <= MOST_SCRATCH).then(|| SCRATCH_LIMITS[device].store(limit, Relaxed)).is_some())
}

/// Memory is always coherent, which satisfies both of the types that may be asked for.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_coherency_set_type(agent: Agent, kind: u32) -> Status {
    match agent.device() {
        None => INVALID_AGENT,
        Some(_) if kind > 1 => INVALID_ARGUMENT,
        Some(_) => SUCCESS,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_iterate_isas(_agent: u64, visitor: Visitor, data: *mut c_void) -> Status {
    visit(&[1], visitor, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_isa_get_info_alt(_isa: u64, attribute: u32, answer: Answer) -> Status {
    match attribute {
        0 => answer.give(OWN.isa_name().len() as u32),
        1 => answer.bytes(OWN.isa_name().as_bytes()),
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_iterate_memory_pools(
    agent: Agent,
    visitor: Visitor,
    data: *mut c_void,
) -> Status {
    let kinds =
        if agent == Agent::CPU { [FINE, ARGUMENTS, COARSE] } else { [COARSE, FINE, SHARED] };
    visit(&kinds.map(|kind| agent.0 << 8 | u64::from(kind)), visitor, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_pool_get_info(pool: Pool, attribute: u32, answer: Answer) -> Status {
    match (attribute, pool.kind()) {
        (0, SHARED) => answer.give(3u32), // segment: group
        (0, _) => answer.give(0u32),      // segment: global
        (1, SHARED) => answer.give(u32::from(COARSE)),
        (1, kind) => answer.give(u32::from(kind)),
        (2, SHARED) => answer.give(u64::from(SHARED_CAPACITY)),
        (2 | 16, _) => answer.give(CAPACITY),
        (5, kind) => answer.give(kind != SHARED), // can allocate
        (6 | 7 | 18, _) => answer.give(PAGE),     // granule, alignment
        _ => INVALID_ARGUMENT,
    }
}

/// `hsa_amd_memory_pool_link_info_t`.
#[repr(C)]
struct Link {
    latency_and_bandwidth: [u32; 4],
    /// Without atomics, ROCm 6 refuses kernels that use `printf` or `malloc`.
    atomics_and_coherence: [bool; 3],
    kind: u32,
    distance: u32,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_memory_pool_get_info(
    agent: Agent,
    pool: Pool,
    attribute: u32,
    answer: Answer,
) -> Status {
    const PCIE: u32 = 2;
    match attribute {
        // Never. By this answer the runtime tells that there is no large BAR.
        0 if agent == Agent::CPU && pool.agent() != agent && !*LARGE_BAR => answer.give(0u32),
        0 if [agent, Agent::CPU].contains(&pool.agent()) => answer.give(1u32), // always
        0 => answer.give(2u32),                                                // once it is allowed
        1 => answer.give(u32::from(pool.agent() != agent)),                    // hops
        2 => answer.give(Link {
            latency_and_bandwidth: [0; 4],
            atomics_and_coherence: [true; 3],
            kind: PCIE,
            distance: 20,
        }),
        _ => INVALID_ARGUMENT,
    }
}
