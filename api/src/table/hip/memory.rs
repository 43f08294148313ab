//! Allocation and fills.

use crate::table::words::*;

calls! {
    hipMalloc(ptr: Out<Addr>, size: Size) => [allocates(ptr, size, Device)];
    hipExtMallocWithFlags(ptr: Out<Addr>, size: Size, flags: Grain) => [allocates(ptr, size, Device)];
    hipMallocPitch(ptr: Out<Addr>, pitch: Out<Size>, width: Size, height: Size)
        => [allocates_rows(ptr, pitch, height)];
    hipMemAllocPitch(ptr: Out<Addr>, pitch: Out<Size>, width: Size, height: Size, element: Uint)
        => [allocates_rows(ptr, pitch, height)];
    hipMalloc3D(ptr: Out<PitchedPtr>, extent: Extent) => [allocates_volume(ptr, extent)];
    hipMallocManaged(ptr: Out<Addr>, size: Size, flags: AttachFlags) => [allocates(ptr, size, Managed)];
    hipHostMalloc(ptr: Out<Addr>, size: Size, flags: PinnedFlags) => [allocates(ptr, size, Pinned)];
    hipHostAlloc(ptr: Out<Addr>, size: Size, flags: PinnedFlags) => [allocates(ptr, size, Pinned)];
    hipMallocHost(ptr: Out<Addr>, size: Size) => [allocates(ptr, size, Pinned)];
    hipMemAllocHost(ptr: Out<Addr>, size: Size) => [allocates(ptr, size, Pinned)];
    hipHostRegister(ptr: Addr, size: Size, flags: RegisterFlags) => [allocates(ptr, size, Registered)];
    hipHostGetDevicePointer(device: Out<Addr>, host: Addr, flags: Hex32) => [aliases(device, host)];
    hipFree(ptr: Addr) => [frees(ptr)];
    hipHostFree(ptr: Addr) => [frees(ptr)];
    hipFreeHost(ptr: Addr) => [frees(ptr)];
    hipHostUnregister(ptr: Addr) => [frees(ptr)];
    hipMemAdvise(ptr: Addr, size: Size, advice: Advice, device: Int);
    hipMemPrefetchAsync(ptr: Addr, size: Size, device: Int, stream: Stream) => [runs_on(stream)];

    hipMemset(dst: Addr, value: Hex32, size: Size) => [fills(dst, size, 1), BlocksForHost];
    hipMemsetAsync(dst: Addr, value: Hex32, size: Size, stream: Stream)
        => [fills(dst, size, 1), runs_on(stream)];
    hipMemsetD8(dst: Addr, value: Hex8, count: Size) => [fills(dst, count, 1), BlocksForHost];
    hipMemsetD8Async(dst: Addr, value: Hex8, count: Size, stream: Stream)
        => [fills(dst, count, 1), runs_on(stream)];
    hipMemsetD16(dst: Addr, value: Hex16, count: Size) => [fills(dst, count, 2), BlocksForHost];
    hipMemsetD16Async(dst: Addr, value: Hex16, count: Size, stream: Stream)
        => [fills(dst, count, 2), runs_on(stream)];
    hipMemsetD32(dst: Addr, value: Hex32, count: Size) => [fills(dst, count, 4), BlocksForHost];
    hipMemsetD32Async(dst: Addr, value: Hex32, count: Size, stream: Stream)
        => [fills(dst, count, 4), runs_on(stream)];
    hipMemset2D(dst: Addr, pitch: Size, value: Hex32, width: Size, height: Size)
        => [fills_rows((dst, pitch), (width, height), 1), BlocksForHost];
    hipMemset2DAsync(dst: Addr, pitch: Size, value: Hex32, width: Size, height: Size, stream: Stream)
        => [fills_rows((dst, pitch), (width, height), 1), runs_on(stream)];
    hipMemset3D(dst: PitchedPtr, value: Hex32, extent: Extent)
        => [fills_volume(dst, extent), BlocksForHost];
    hipMemset3DAsync(dst: PitchedPtr, value: Hex32, extent: Extent, stream: Stream)
        => [fills_volume(dst, extent), runs_on(stream)];

    hipMemGetInfo(free: Out<Size>, total: Out<Size>) => [Query];
}

queries! { QUERIES -> Status:
    hipHostGetFlags hipMemGetAddressRange hipMemPtrGetInfo hipMemRangeGetAttribute
    hipMemRangeGetAttributes hipPointerGetAttribute hipPointerGetAttributes
    hipDrvPointerGetAttributes hipMemGetAllocationGranularity
}
