//! What the system says about itself: one CPU, one gfx90a, and their memory pools.

use std::ffi::c_void;

use super::{Answer, INVALID_ARGUMENT, ISA, Status, Visitor, visit};
use crate::dispatch::SHARED_CAPACITY;
use crate::memory::{self, CAPACITY, PAGE};

pub const CPU: u64 = 1;
pub const GPU: u64 = 2;

const HOST_FINE: u64 = 1;
const HOST_ARGUMENTS: u64 = 2;
const HOST_COARSE: u64 = 3;
const DEVICE_COARSE: u64 = 4;
const DEVICE_FINE: u64 = 5;
const DEVICE_SHARED: u64 = 6;

const TICKS_PER_SECOND: u64 = 1_000_000_000;

pub fn is_device_pool(pool: u64) -> bool {
    pool >= DEVICE_COARSE
}

#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_info(attribute: u32, answer: Answer) -> Status {
    match attribute {
        0 | 1 => answer.give(1u16),          // version
        2 => answer.give(crate::now()),      // timestamp
        3 => answer.give(TICKS_PER_SECOND),  // timestamp frequency
        4 => answer.give(u64::MAX),          // longest wait
        0x201..=0x204 => answer.give(false), // shared virtual memory, MWAITX, dma-buf
        0x205 => answer.give(true),          // virtual memory
        0x206 => answer.give(false),         // XNACK
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_iterate_agents(visitor: Visitor, data: *mut c_void) -> Status {
    visit(&[CPU, GPU], visitor, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_get_info(agent: u64, attribute: u32, answer: Answer) -> Status {
    let is_gpu = u32::from(agent == GPU);
    match attribute {
        0 => answer.text(if agent == GPU { c"gfx90a" } else { c"host" }),
        1 => answer.text(c"hrr"),                        // vendor
        2 | 16 | 17 | 0xA004 => answer.give(is_gpu),     // feature, node, device type, node id
        4 => answer.give(0u32),                          // the base profile
        6 => answer.give(64u32),                         // lanes in a wave
        7 => answer.give([1024u16; 3]),                  // work-group dimensions
        8 => answer.give(1024u32),                       // work-group size
        9 => answer.give([u32::MAX; 3]),                 // grid dimensions
        10 => answer.give(u32::MAX),                     // grid size
        12 | 13 => answer.give(64u32),                   // queues, smallest queue
        14 => answer.give(1u32 << 17),                   // largest queue
        18 => answer.give([16u32 << 10, 8 << 20, 0, 0]), // caches
        20 | 0x3000..=0x300B => super::image::agent_info(attribute, answer),
        21 | 22 => answer.give(1u16),                   // version
        0xA000 => answer.give(0x740cu32),               // chip id
        0xA001 => answer.give(64u32),                   // cache line
        0xA002 | 0xA014 => answer.give(8u32),           // compute units
        0xA003 | 0xA008 => answer.give(1000u32),        // clocks in MHz
        0xA006 => answer.give(0x100u32),                // PCI address
        0xA007 => answer.give(4096u32),                 // memory bus
        0xA009 => answer.text(c"hrr software GPU"),     // product
        0xA00A => answer.give(32u32),                   // waves in a compute unit
        0xA00B => answer.give(4u32),                    // SIMDs in a compute unit
        0xA00E => answer.give([0u64; 2]),               // no host data path to flush
        0xA00F | 0xA012 => answer.give(0u32),           // PCI domain, revision
        0xA010 => answer.give(true),                    // cooperative queues
        0xA011 => answer.text(c"GPU-0000000000000001"), // UUID
        0xA013 => answer.give(false),                   // direct host access
        0xA015 => answer.give(memory::available()),     // free memory
        0xA016 => answer.give(TICKS_PER_SECOND),        // timestamp frequency
        0xA10A => answer.give(2u32),                    // copy engines
        0xA113 => answer.give(CPU),                     // nearest CPU
        0xA114 => answer.give([0u8; 8]),                // memory properties
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_iterate_isas(_agent: u64, visitor: Visitor, data: *mut c_void) -> Status {
    visit(&[1], visitor, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_isa_get_info_alt(_isa: u64, attribute: u32, answer: Answer) -> Status {
    match attribute {
        0 => answer.give(ISA.count_bytes() as u32),
        1 => answer.bytes(ISA.to_bytes()),
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_iterate_memory_pools(
    agent: u64,
    visitor: Visitor,
    data: *mut c_void,
) -> Status {
    let pools = match agent {
        GPU => [DEVICE_COARSE, DEVICE_FINE, DEVICE_SHARED],
        _ => [HOST_FINE, HOST_ARGUMENTS, HOST_COARSE],
    };
    visit(&pools, visitor, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_pool_get_info(pool: u64, attribute: u32, answer: Answer) -> Status {
    match (attribute, pool) {
        (0, DEVICE_SHARED) => answer.give(3u32), // segment: group
        (0, _) => answer.give(0u32),             // segment: global
        (1, HOST_FINE | DEVICE_FINE) => answer.give(2u32),
        (1, HOST_ARGUMENTS) => answer.give(3u32),
        (1, _) => answer.give(4u32),
        (2, DEVICE_SHARED) => answer.give(u64::from(SHARED_CAPACITY)),
        (2 | 16, _) => answer.give(CAPACITY),
        (5, _) => answer.give(pool != DEVICE_SHARED), // can allocate
        (6 | 7 | 18, _) => answer.give(PAGE),         // granule, alignment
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
    agent: u64,
    pool: u64,
    attribute: u32,
    answer: Answer,
) -> Status {
    const PCIE: u32 = 2;
    match attribute {
        // If the CPU could reach device pools, ROCm 5 would do small copies with plain stores.
        0 => answer.give(u32::from(agent == GPU || !is_device_pool(pool))),
        1 => answer.give(u32::from((agent == GPU) != is_device_pool(pool))), // hops
        2 => answer.give(Link {
            latency_and_bandwidth: [0; 4],
            atomics_and_coherence: [true; 3],
            kind: PCIE,
            distance: 20,
        }),
        _ => INVALID_ARGUMENT,
    }
}
