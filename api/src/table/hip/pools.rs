//! Stream-ordered pools, and virtual memory.

use crate::table::words::*;

structs! {
    BackingProperties {
        kind: InEarlyRocm5<Uint, 16>, handles: InEarlyRocm5<Hex32, 12>, place: InEarlyRocm5<Place, 4>,
        security: InEarlyRocm5<Dropped, 24>, compression: InEarlyRocm5<Hex8, 0>,
        rdma: InEarlyRocm5<Hex8, 1>, usage: InEarlyRocm5<Hex16, 20>,
    }
}

calls! {
    hipMallocAsync(ptr: Out<Addr>, size: Size, stream: Stream) => [allocates(ptr, size, Pooled), runs_on(stream)];
    hipMallocFromPoolAsync(ptr: Out<Addr>, size: Size, pool: Pool, stream: Stream)
        => [allocates(ptr, size, Pooled), runs_on(stream)];
    hipFreeAsync(ptr: Addr, stream: Stream) => [frees(ptr), runs_on(stream)];
    hipMemPoolCreate(pool: Out<Pool>, properties: In<PoolProperties>);
    hipMemPoolDestroy(pool: Pool) => [destroys(pool)];
    hipMemPoolTrimTo(pool: Pool, keep: Size);
    hipMemPoolSetAttribute(pool: Pool, attribute: Tag, value: In<PoolValue>) => [Sets];
    hipMemPoolSetAccess(pool: Pool, access: Array<Access>, count: LongCount) => [Sets];
    hipDeviceGetDefaultMemPool(pool: Out<Pool>, device: Int) => [Finds];
    hipDeviceGetMemPool(pool: Out<Pool>, device: Int) => [Finds];
    hipDeviceSetMemPool(device: Int, pool: Pool) => [Sets];
    hipMemGetMemPool(pool: Out<Pool>, place: In<Place>, kind: Uint) => [Finds];
    hipMemSetMemPool(place: In<Place>, kind: Uint, pool: Pool) => [Sets];

    hipMemAddressReserve(ptr: Out<Addr>, size: Size, alignment: Size, hint: Hex64, flags: Hex64)
        => [allocates(ptr, size, Virtual), hints(hint)];
    hipMemAddressFree(ptr: Addr, size: Size) => [frees(ptr)];
    hipMemCreate(backing: Out<Backing>, size: Size, properties: In<BackingProperties>, flags: Hex64)
        => [CreatesBacking];
    hipMemRetainAllocationHandle(backing: Out<Backing>, ptr: Addr) => [NeedsOwnAllocation];
    hipMemRelease(backing: Backing);
    hipMemMap(ptr: Addr, size: Size, offset: Size, backing: Backing, flags: Hex64) => [maps(ptr, size, backing)];
    hipMemUnmap(ptr: Addr, size: Size) => [unmaps(ptr, size)];
    hipMemSetAccess(ptr: Addr, size: Size, access: Array<Access>, count: LongCount) => [permits(ptr, size)];
}

queries! { QUERIES -> Status:
    hipMemPoolGetAttribute hipMemPoolGetAccess hipMemGetAccess hipMemGetAllocationPropertiesFromHandle
    hipMemGetAllocationGranularity
}
