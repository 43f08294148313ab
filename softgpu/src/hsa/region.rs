//! Regions: the standard's way to allocate memory, which GCC's OpenMP runtime uses. Here each region
//! is one of the pools, under the same handle.

use std::ffi::c_void;

use super::agent::{ARGUMENTS, Agent, COARSE, FINE, Pool, SHARED, hsa_amd_memory_pool_get_info};
use super::memory::{hsa_amd_memory_pool_allocate, hsa_amd_memory_pool_free};
use super::{INVALID_AGENT, Out, Status, Visitor, status, visit};

/// A GPU's regions include those of the host that it can reach.
#[unsafe(no_mangle)]
extern "C" fn hsa_agent_iterate_regions(
    agent: Agent,
    visitor: Visitor,
    data: *mut c_void,
) -> Status {
    let own = [COARSE, SHARED].map(|kind| Pool::of(agent, kind));
    let own = own.into_iter().filter(|_| agent != Agent::CPU);
    let of_host = [FINE, ARGUMENTS, COARSE].map(|kind| Pool::of(Agent::CPU, kind));
    visit(&own.chain(of_host).map(Pool::handle).collect::<Vec<_>>(), visitor, data)
}

/// Regions and pools number their attributes alike, apart from the largest allocation.
#[unsafe(no_mangle)]
extern "C" fn hsa_region_get_info(region: Pool, attribute: u32, out: Out) -> Status {
    hsa_amd_memory_pool_get_info(region, if attribute == 4 { 16 } else { attribute }, out)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_memory_allocate(region: Pool, len: u64, out: Out) -> Status {
    hsa_amd_memory_pool_allocate(region, len, 0, out)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_memory_free(address: u64) -> Status {
    hsa_amd_memory_pool_free(address)
}

/// Says which agent will use some memory next. Memory is always coherent, so that changes nothing.
#[unsafe(no_mangle)]
extern "C" fn hsa_memory_assign_agent(address: u64, agent: Agent) -> Status {
    if agent == Agent::CPU || agent.device().is_some() {
        status(address != 0)
    } else {
        INVALID_AGENT
    }
}
