//! Stream-ordered pools, virtual memory and multicast.

use crate::table::words::*;

structs! {
    BackingProperties {
        kind: Uint, handles: Hex32, place: Place, security: Dropped, compression: Hex8, rdma: Hex8, usage: Hex16,
        reserved: Reserved<4>,
    }
    MulticastProperties { devices: Uint, size: Size, handles: Hex64, flags: Hex64 }
}

calls! {
    cuMemAllocAsync(ptr: Out<Addr>, size: Size, stream: Stream) => [allocates(ptr, size, Pooled), runs_on(stream)];
    cuMemAllocFromPoolAsync(ptr: Out<Addr>, size: Size, pool: Pool, stream: Stream)
        => [allocates(ptr, size, Pooled), runs_on(stream)];
    cuMemFreeAsync(ptr: Addr, stream: Stream) => [frees(ptr), runs_on(stream)];
    cuMemPoolCreate(pool: Out<Pool>, properties: In<PoolProperties>);
    cuMemPoolDestroy(pool: Pool) => [destroys(pool)];
    cuMemPoolTrimTo(pool: Pool, keep: Size);
    cuMemPoolSetAttribute(pool: Pool, attribute: Tag, value: In<PoolValue>) => [Sets];
    cuMemPoolSetAccess(pool: Pool, access: Array<Access>, count: LongCount) => [Sets];
    cuDeviceGetDefaultMemPool(pool: Out<Pool>, device: Int) => [Finds];
    cuDeviceGetMemPool(pool: Out<Pool>, device: Int) => [Finds];
    cuDeviceSetMemPool(device: Int, pool: Pool) => [Sets];
    cuMemGetDefaultMemPool(pool: Out<Pool>, place: In<Place>, kind: Uint) => [Finds];
    cuMemGetMemPool(pool: Out<Pool>, place: In<Place>, kind: Uint) => [Finds];
    cuMemSetMemPool(place: In<Place>, kind: Uint, pool: Pool) => [Sets];

    cuMemAddressReserve(ptr: Out<Addr>, size: Size, alignment: Size, hint: Hex64, flags: Hex64)
        => [allocates(ptr, size, Virtual), hints(hint)];
    cuMemAddressFree(ptr: Addr, size: Size) => [frees(ptr)];
    cuMemCreate(backing: Out<Backing>, size: Size, properties: In<BackingProperties>, flags: Hex64)
        => [CreatesBacking];
    cuMemRetainAllocationHandle(backing: Out<Backing>, ptr: Addr) => [NeedsOwnAllocation];
    cuMemRelease(backing: Backing);
    cuMemMap(ptr: Addr, size: Size, offset: Size, backing: Backing, flags: Hex64) => [maps(ptr, size, backing)];
    cuMemUnmap(ptr: Addr, size: Size) => [unmaps(ptr, size)];
    cuMemSetAccess(ptr: Addr, size: Size, access: Array<Access>, count: LongCount) => [permits(ptr, size)];

    // A multicast group is mapped like memory, but has no memory of its own for replay to fill.
    cuMulticastCreate(group: Out<Backing>, properties: In<MulticastProperties>);
    cuMulticastAddDevice(group: Backing, device: Int);
    cuMulticastUnbind(group: Backing, device: Int, offset: Size, size: Size);
    // These wait until every device has joined the group, perhaps in another process.
    cuMulticastBindMem(group: Backing, offset: Size, backing: Backing, backing_offset: Size, size: Size, flags: Hex64)
        => [WaitsForEvent];
    cuMulticastBindMem_v2(group: Backing, device: Int, offset: Size, backing: Backing, backing_offset: Size,
        size: Size, flags: Hex64)
        => [WaitsForEvent];
    cuMulticastBindAddr(group: Backing, offset: Size, ptr: Addr, size: Size, flags: Hex64)
        => [WaitsForEvent, NeedsOwnAllocation];
    cuMulticastBindAddr_v2(group: Backing, device: Int, offset: Size, ptr: Addr, size: Size, flags: Hex64)
        => [WaitsForEvent, NeedsOwnAllocation];
}

queries! { QUERIES -> Status:
    cuMemPoolGetAttribute cuMemPoolGetAccess cuMemGetAccess cuMemGetAllocationPropertiesFromHandle
    cuMemGetAllocationGranularity cuMulticastGetGranularity
}
