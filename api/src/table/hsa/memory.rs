//! Allocation, locking, copies and fills.

use crate::table::words::*;

const SHARED: &str = "hrr does not replay memory that HSA shares with other processes or drivers";
const VIRTUAL: &str = "hrr does not replay HSA's calls for virtual memory";
const MIGRATING: &str = "it is for memory that migrates, whose contents are not recorded";
const FILES: &str = "it moves bytes between a file and the GPU, and those are not recorded";

structs! {
    Pitched { base: Addr, pitch: Size, slice: Size }
}

calls! {
    hsa_amd_memory_pool_allocate(pool: PoolId, size: Size, flags: Hex32, ptr: Out<Addr>)
        => [allocates(ptr, size, Device), from_pool(pool)];
    hsa_memory_allocate(region: PoolId, size: Size, ptr: Out<Addr>)
        => [allocates(ptr, size, Device), from_pool(region)];
    hsa_amd_memory_pool_free(ptr: Addr) => [frees(ptr)];
    hsa_memory_free(ptr: Addr) => [frees(ptr)];
    hsa_amd_agents_allow_access(count: Count, agents: Array<AgentId>, flags: Dropped, ptr: Addr) => [EnablesPeer];
    hsa_memory_assign_agent(ptr: Addr, agent: AgentId, access: Uint) => [EnablesPeer];

    hsa_amd_memory_lock(ptr: Addr, size: Size, agents: Array<AgentId>, count: Count, device: Out<Hex64>)
        => [allocates(ptr, size, Registered), locks(device)];
    hsa_amd_memory_lock_to_pool(ptr: Addr, size: Size, agents: Array<AgentId>, count: Count, pool: PoolId,
        flags: Hex32, device: Out<Hex64>)
        => [allocates(ptr, size, Registered), locks(device)];
    hsa_amd_memory_unlock(ptr: Addr) => [frees(ptr)];

    hsa_memory_copy(dst: Addr, src: Addr, size: Size)
        => [copies(dst, src, size, Inferred), BlocksForHost, Synchronous];
    hsa_amd_memory_fill(dst: Addr, value: Hex32, count: Size) => [fills(dst, count, 4), BlocksForHost, Synchronous];
    hsa_amd_memory_async_copy(dst: Addr, dst_agent: AgentId, src: Addr, src_agent: AgentId, size: Size,
        count: Count, after: Array<Event>, done: Event)
        => [copies(dst, src, size, Inferred), signals_after(after, done)];
    hsa_amd_memory_async_copy_on_engine(dst: Addr, dst_agent: AgentId, src: Addr, src_agent: AgentId, size: Size,
        count: Count, after: Array<Event>, done: Event, engine: Hex32, force: Hex8)
        => [copies(dst, src, size, Inferred), signals_after(after, done)];
    hsa_amd_memory_async_copy_rect(dst: In<Pitched>, dst_corner: In<Dim3>, src: In<Pitched>, src_corner: In<Dim3>,
        extent: In<Dim3>, agent: AgentId, direction: Uint, count: Count, after: Array<Event>, done: Event)
        => [copies_box((dst, dst_corner), (src, src_corner), extent), signals_after(after, done)];
}

// To register memory is only a hint, which AMD's runtime ignores.
queries! { QUERIES -> Status:
    hsa_agent_iterate_regions hsa_region_get_info hsa_amd_agent_iterate_memory_pools
    hsa_amd_memory_pool_get_info hsa_amd_agent_memory_pool_get_info hsa_amd_memory_pool_can_migrate
    hsa_amd_memory_copy_engine_status hsa_amd_memory_get_preferred_copy_engine
    hsa_amd_pointer_info hsa_amd_pointer_info_set_userdata hsa_memory_register hsa_memory_deregister
    hsa_amd_register_deallocation_callback hsa_amd_deregister_deallocation_callback
    hsa_amd_svm_attributes_get hsa_amd_vmem_get_access hsa_amd_vmem_get_alloc_properties_from_handle
}

refused! {
    SHARED:
        hsa_amd_ipc_memory_create hsa_amd_ipc_memory_attach hsa_amd_ipc_memory_detach
        hsa_amd_portable_export_dmabuf hsa_amd_portable_export_dmabuf_v2 hsa_amd_portable_close_dmabuf
        hsa_amd_vmem_export_shareable_handle hsa_amd_vmem_import_shareable_handle;
    GRAPHICS: hsa_amd_interop_map_buffer hsa_amd_interop_unmap_buffer;
    VIRTUAL:
        hsa_amd_vmem_address_reserve hsa_amd_vmem_address_reserve_align hsa_amd_vmem_address_free
        hsa_amd_vmem_handle_create hsa_amd_vmem_handle_release hsa_amd_vmem_retain_alloc_handle
        hsa_amd_vmem_map hsa_amd_vmem_unmap hsa_amd_vmem_set_access;
    MIGRATING: hsa_amd_memory_migrate hsa_amd_svm_attributes_set hsa_amd_svm_prefetch_async;
    FILES: hsa_amd_ais_file_read hsa_amd_ais_file_write;
}
