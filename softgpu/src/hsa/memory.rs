//! Allocation, locking and sharing.

use std::os::fd::IntoRawFd;

use super::agent::{Agent, COARSE, FINE, Pool};
use super::{INVALID_ALLOCATION, INVALID_ARGUMENT, InArray, Out, SUCCESS, Status, status};
use crate::memory::interprocess::{self, Handle};
use crate::memory::{self, LOCKED, Owner};

#[unsafe(no_mangle)]
pub(super) extern "C" fn hsa_amd_memory_pool_allocate(
    pool: Pool,
    len: u64,
    _: u32,
    out: Out,
) -> Status {
    if len == 0 {
        return INVALID_ARGUMENT;
    }
    out.write_created(memory::allocate_on(pool.agent().device(), len, pool.kind() != COARSE))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agents_allow_access(
    count: u32,
    agents: InArray<Agent>,
    _flags: usize,
    address: u64,
) -> Status {
    let devices = agents.to_vec(count as usize).into_iter().filter_map(Agent::device);
    let is_allowed = memory::allow(address, devices.fold(0, |set, device| set | 1 << device));
    if is_allowed { SUCCESS } else { INVALID_ALLOCATION }
}

/// Registering memory is only a hint, which AMD's library ignores too.
#[unsafe(no_mangle)]
extern "C" fn hsa_memory_register(address: u64, len: u64) -> Status {
    status(address == 0 || len != 0)
}

/// Withdraws the hint of `hsa_memory_register`. AMD's library accepts any range.
#[unsafe(no_mangle)]
extern "C" fn hsa_memory_deregister() -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn hsa_amd_memory_pool_free(address: u64) -> Status {
    status(address == 0 || memory::free(address))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_lock(
    host: u64,
    len: u64,
    agents: usize,
    agent_count: i32,
    out: Out,
) -> Status {
    hsa_amd_memory_lock_to_pool(host, len, agents, agent_count, 0, 0, out)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_lock_to_pool(
    host: u64,
    len: u64,
    _agents: usize,
    _agent_count: i32,
    _pool: u64,
    _flags: u32,
    out: Out,
) -> Status {
    if host == 0 || len == 0 { INVALID_ARGUMENT } else { out.write(memory::lock(host, len)) }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_unlock(host: u64) -> Status {
    memory::unlock(host);
    SUCCESS
}

/// `hsa_amd_pointer_info_t`, which has grown from version to version.
#[repr(C)]
#[derive(Default)]
struct PointerInfo {
    /// The caller says here how many bytes its struct has, and is told how many were written.
    size: u32,
    kind: u32,
    device: u64,
    host: u64,
    len: u64,
    user_data: u64,
    agent: Agent,
    grain: u32,
    is_registered: u32,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_pointer_info(address: u64, out: *mut PointerInfo) -> Status {
    // SAFETY: every version of the struct starts with its size.
    let Some(&room @ 1..) = (unsafe { out.cast::<u32>().as_ref() }) else {
        return INVALID_ARGUMENT;
    };
    let region = memory::region_at(address).or_else(|| memory::region_at(address | LOCKED));
    let info = region.map_or_else(PointerInfo::default, |region| PointerInfo {
        kind: match region.owner {
            Owner::Locked(_) => 2,
            Owner::Attached => 4,
            _ => 1,
        },
        device: memory::device_address(region.start),
        host: region.start & !LOCKED,
        len: region.len,
        agent: match region.owner {
            Owner::Device | Owner::Mapped | Owner::Attached => Agent::of(region.device),
            Owner::Host | Owner::Internal | Owner::Locked(_) => Agent::CPU,
        },
        grain: if region.fine_grained { FINE } else { COARSE }.into(),
        is_registered: 1,
        ..PointerInfo::default()
    });
    let info = PointerInfo { size: room.min(size_of::<PointerInfo>() as u32), ..info };
    // SAFETY: neither struct is shorter than `size`, and ours has no padding.
    unsafe { out.cast::<u8>().copy_from((&raw const info).cast(), info.size as usize) };
    SUCCESS
}

/// Gives a file descriptor for the allocation around a range, and the range's offset in it.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_portable_export_dmabuf(
    address: u64,
    len: u64,
    descriptor: Out,
    offset: Out,
) -> Status {
    let region = memory::region_at(address).filter(|it| (1..=it.end() - address).contains(&len));
    match region.and_then(|it| Some((interprocess::export_file(it.start)?, address - it.start))) {
        Some((file, at)) => descriptor.write(file.into_raw_fd()).max(offset.write(at)),
        None => INVALID_ALLOCATION,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_memory_create(start: u64, _len: u64, out: Out) -> Status {
    out.write_found(interprocess::export(start))
}

/// The runtime lists every device, the current one first.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_memory_attach(
    &handle: &Handle,
    _len: u64,
    count: u32,
    agents: InArray<Agent>,
    out: Out,
) -> Status {
    let device = agents.to_vec(count as usize).into_iter().find_map(Agent::device);
    out.write_found(interprocess::attach(handle, device.unwrap_or(0)))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_memory_detach(start: u64) -> Status {
    status(interprocess::detach(start))
}
