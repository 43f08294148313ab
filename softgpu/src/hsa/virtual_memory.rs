//! Virtual memory management: address reservations, physical memory, and mappings between them.

use std::os::fd::IntoRawFd;

use super::agent::{Agent, Pool};
use super::{INVALID_ARGUMENT, InArray, Out, Status, status};
use crate::memory::virtual_memory;

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_reserve(out: Out, len: u64, hint: u64) -> Status {
    hsa_amd_vmem_address_reserve_align(out, len, hint, 0, 0)
}

/// Refuses all flags. The only one asks for ordinary host memory, which only a device with shared
/// virtual memory needs.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_reserve_align(
    out: Out,
    len: u64,
    hint: u64,
    alignment: u64,
    flags: u64,
) -> Status {
    if flags != 0 || alignment.count_ones() > 1 {
        return INVALID_ARGUMENT;
    }
    out.write_created(virtual_memory::reserve(hint, len, alignment))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_free(start: u64, len: u64) -> Status {
    status(virtual_memory::unreserve(start, len))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_retain_alloc_handle(out: Out, start: u64) -> Status {
    out.write_found(virtual_memory::retain(start))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_handle_create(
    pool: Pool,
    len: u64,
    _kind: u32,
    _flags: u64,
    out: Out,
) -> Status {
    out.write_created(virtual_memory::create(pool.agent().device(), len))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_handle_release(handle: u64) -> Status {
    status(virtual_memory::release(handle))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_map(start: u64, len: u64, _offset: u64, handle: u64) -> Status {
    status(virtual_memory::map(start, len, handle))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_unmap(start: u64, len: u64) -> Status {
    status(virtual_memory::unmap(start, len))
}

/// `hsa_amd_memory_access_desc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Grant {
    permission: u32,
    agent: Agent,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_set_access(
    start: u64,
    len: u64,
    grants: InArray<Grant>,
    count: usize,
) -> Status {
    // The host can reach every mapping here, so it needs no grant.
    status(grants.to_vec(count).into_iter().all(|Grant { permission, agent }| {
        agent
            .device()
            .is_none_or(|device| virtual_memory::set_access(start, len, device, permission))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_get_access(address: u64, out: Out, agent: Agent) -> Status {
    out.write_found(agent.device().and_then(|device| virtual_memory::access(address, device)))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_export_shareable_handle(out: Out, handle: u64) -> Status {
    out.write_found(virtual_memory::export(handle).map(IntoRawFd::into_raw_fd))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_import_shareable_handle(descriptor: i32, out: Out) -> Status {
    out.write_found(virtual_memory::import(descriptor))
}
