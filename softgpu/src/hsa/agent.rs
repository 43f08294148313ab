//! What the system says about itself: one CPU, some GPUs, and their memory pools.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{INVALID_AGENT, INVALID_ARGUMENT, Out, SUCCESS, Status, Visitor, status, visit};
use crate::base::architecture::TARGET;
use crate::base::devices;
use crate::base::settings::{DEVICES, LARGE_BAR};
use crate::base::sys;
use crate::memory::{self, CAPACITY, PAGE};

const TICKS_PER_SECOND: u64 = 1_000_000_000;
const MAX_SCRATCH: u64 = 8 << 30;

/// How much scratch memory each device may keep between launches. The limit is only stored and
/// reported: a software device keeps none.
static SCRATCH_LIMITS: [AtomicU64; devices::MAX] = [const { AtomicU64::new(MAX_SCRATCH) }; _];

/// With a large BAR, the runtime writes to these registers to flush its stores to device memory.
static FLUSH_REGISTERS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

/// An `hsa_agent_t`. The CPU is 1, and the devices follow.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct Agent(u64);

impl Agent {
    pub const CPU: Self = Self(1);

    pub fn of(device: usize) -> Self {
        Self(device as u64 + 2)
    }

    pub fn device(self) -> Option<usize> {
        (self.0 as usize).checked_sub(2).filter(|device| *device < *DEVICES)
    }
}

/// An `hsa_amd_memory_pool_t`: the pool's kind in the low byte, and its agent above that.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Pool(u64);

// The kinds of pool. All but `SHARED` are values of `hsa_amd_memory_pool_global_flag_t`.
pub const FINE: u8 = 2;
pub const ARGUMENTS: u8 = 3;
pub const COARSE: u8 = 4;
pub const SHARED: u8 = 5;

impl Pool {
    pub fn of(agent: Agent, kind: u8) -> Self {
        Self(agent.0 << 8 | u64::from(kind))
    }

    pub fn handle(self) -> u64 {
        self.0
    }

    pub fn agent(self) -> Agent {
        Agent(self.0 >> 8)
    }

    pub fn kind(self) -> u8 {
        self.0 as u8
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_info(attribute: u32, out: Out) -> Status {
    match attribute {
        0 | 1 => out.write(1u16),          // version
        2 => out.write(sys::now()),        // timestamp
        3 => out.write(TICKS_PER_SECOND),  // timestamp frequency
        4 => out.write(u64::MAX),          // longest wait
        0x201..=0x204 => out.write(false), // shared virtual memory, MWAITX, dma-buf
        0x205 => out.write(true),          // virtual memory
        0x206 => out.write(TARGET.has_xnack),
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_iterate_agents(visitor: Visitor, data: *mut c_void) -> Status {
    let agents = std::iter::once(Agent::CPU).chain((0..*DEVICES).map(Agent::of));
    visit(&agents.map(|agent| agent.0).collect::<Vec<_>>(), visitor, data)
}

/// What compilers choose unless told otherwise. Each kernel's descriptor has that kernel's own
/// size.
fn default_wave_size() -> u32 {
    if TARGET.architecture.has_wave32 { 32 } else { 64 }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_get_info(agent: Agent, attribute: u32, out: Out) -> Status {
    let (is_gpu, device) = (agent != Agent::CPU, agent.device().unwrap_or(0));
    let node = agent.0 as u32 - 1;
    match attribute {
        0 if is_gpu => out.write_bytes(format!("{}\0", TARGET.architecture.name).as_bytes()),
        0 => out.write_str(c"host"),
        1 => out.write_str(c"hrr"),                    // vendor
        2 | 17 => out.write(u32::from(is_gpu)),        // feature, device type
        16 | 0xA004 => out.write(node),                // node
        4 | 15 => out.write(0u32),                     // base profile, multi-producer queues
        6 => out.write(default_wave_size()),           // lanes in a wave
        7 => out.write([1024u16; 3]),                  // work-group dimensions
        8 => out.write(1024u32),                       // work-group size
        9 => out.write([u32::MAX; 3]),                 // grid dimensions
        10 => out.write(u32::MAX),                     // grid size
        12 | 13 => out.write(64u32),                   // queues, smallest queue
        14 => out.write(1u32 << 17),                   // largest queue
        18 => out.write([16u32 << 10, 8 << 20, 0, 0]), // caches
        20 | 0x3000..=0x300B => super::image::agent_info(attribute, out),
        21 | 22 => out.write(1u16),                      // version
        0xA000 => out.write(TARGET.architecture.pci_id), // chip id
        0xA001 => out.write(64u32),                      // cache line
        0xA002 | 0xA014 => out.write(8u32),              // compute units
        0xA003 | 0xA008 => out.write(1000u32),           // clocks in MHz
        0xA006 => out.write(node << 8),                  // PCI address
        0xA007 => out.write(4096u32),                    // memory bus
        0xA009 => out.write_str(c"hrr software GPU"),    // product
        0xA00A => out.write(32u32),                      // waves in a compute unit
        0xA00B => out.write(4u32),                       // SIMDs in a compute unit
        0xA00E if *LARGE_BAR => out.write(FLUSH_REGISTERS.each_ref().map(AtomicU32::as_ptr)),
        0xA00E => out.write([0u64; 2]), // no host data path to flush
        0xA00F | 0xA012 => out.write(0u32), // PCI domain, revision
        0xA010 => out.write(true),      // cooperative queues
        0xA011 => out.write_bytes(format!("GPU-{node:016x}\0").as_bytes()), // UUID
        0xA013 => out.write(false),     // direct host access
        0xA015 => out.write(memory::available(device)), // free memory
        0xA016 => out.write(TICKS_PER_SECOND), // timestamp frequency
        0xA10A => out.write(2u32),      // copy engines
        0xA111 => out.write(1u32),      // compute dies
        0xA113 => out.write(Agent::CPU), // nearest CPU
        0xA114 => out.write([0u8; 8]),  // memory properties
        0xA116 => out.write(MAX_SCRATCH),
        0xA117 => out.write(SCRATCH_LIMITS[device].load(Relaxed)),
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_set_async_scratch_limit(agent: Agent, limit: u64) -> Status {
    let Some(device) = agent.device() else { return INVALID_AGENT };
    status((limit <= MAX_SCRATCH).then(|| SCRATCH_LIMITS[device].store(limit, Relaxed)).is_some())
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
extern "C" fn hsa_isa_get_info_alt(_isa: u64, attribute: u32, out: Out) -> Status {
    match attribute {
        0 => out.write(TARGET.isa_name().len() as u32),
        1 => out.write_bytes(TARGET.isa_name().as_bytes()),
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
    visit(&kinds.map(|kind| Pool::of(agent, kind).handle()), visitor, data)
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn hsa_amd_memory_pool_get_info(
    pool: Pool,
    attribute: u32,
    out: Out,
) -> Status {
    match (attribute, pool.kind()) {
        (0, SHARED) => out.write(3u32), // segment: group
        (0, _) => out.write(0u32),      // segment: global
        (1, SHARED) => out.write(u32::from(COARSE)),
        (1, kind) => out.write(u32::from(kind)),
        (2, SHARED) => out.write(u64::from(TARGET.architecture.shared_capacity)),
        (2 | 16, _) => out.write(CAPACITY),
        (5, kind) => out.write(kind != SHARED), // can allocate
        (6 | 7 | 18, _) => out.write(PAGE),     // granule, alignment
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
    out: Out,
) -> Status {
    const PCIE: u32 = 2;
    match attribute {
        // Never accessible. From this answer the runtime learns that there is no large BAR.
        0 if agent == Agent::CPU && pool.agent() != agent && !*LARGE_BAR => out.write(0u32),
        0 if [agent, Agent::CPU].contains(&pool.agent()) => out.write(1u32), // always
        0 => out.write(2u32),                                                // once it is allowed
        1 => out.write(u32::from(pool.agent() != agent)),                    // hops
        2 => out.write(Link {
            latency_and_bandwidth: [0; 4],
            atomics_and_coherence: [true; 3],
            kind: PCIE,
            distance: 20,
        }),
        _ => INVALID_ARGUMENT,
    }
}
