//! Allocation and fills.

use crate::table::words::*;

calls! {
    hipMalloc(ptr: Out<Addr>, size: Size) => [allocates(ptr, size, Device)];
    hipExtMallocWithFlags(ptr: Out<Addr>, size: Size, flags: Grain)
        => [allocates(ptr, size, Device), of_grain(flags)];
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
    hipMemAdvise_v2(ptr: Addr, size: Size, advice: Advice, place: Place);
    hipMemPrefetchAsync_v2(ptr: Addr, size: Size, place: Place, flags: Hex32, stream: Stream) => [runs_on(stream)];
    hipMemPrefetchBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount,
        places: Array<Place>, firsts: Array<Size>, place_count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    hipMemDiscardAndPrefetchBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount,
        places: Array<Place>, firsts: Array<Size>, place_count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    hipDrvMemDiscardAndPrefetchBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount,
        places: Array<Place>, firsts: Array<Size>, place_count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    hipMemDiscardBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    hipDrvMemDiscardBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    hipStreamAttachMemAsync(stream: Stream, ptr: Addr, size: Size, flags: AttachFlags) => [runs_on(stream)];
    hipPointerSetAttribute(value: In<Uint>, attribute: Uint, ptr: Addr) => [NeedsOwnAllocation, Sets];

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
    hipMemsetD2D8(dst: Addr, pitch: Size, value: Hex8, width: Size, height: Size)
        => [fills_rows((dst, pitch), (width, height), 1), BlocksForHost];
    hipMemsetD2D8Async(dst: Addr, pitch: Size, value: Hex8, width: Size, height: Size, stream: Stream)
        => [fills_rows((dst, pitch), (width, height), 1), runs_on(stream)];
    hipMemsetD2D16(dst: Addr, pitch: Size, value: Hex16, width: Size, height: Size)
        => [fills_rows((dst, pitch), (width, height), 2), BlocksForHost];
    hipMemsetD2D16Async(dst: Addr, pitch: Size, value: Hex16, width: Size, height: Size, stream: Stream)
        => [fills_rows((dst, pitch), (width, height), 2), runs_on(stream)];
    hipMemsetD2D32(dst: Addr, pitch: Size, value: Hex32, width: Size, height: Size)
        => [fills_rows((dst, pitch), (width, height), 4), BlocksForHost];
    hipMemsetD2D32Async(dst: Addr, pitch: Size, value: Hex32, width: Size, height: Size, stream: Stream)
        => [fills_rows((dst, pitch), (width, height), 4), runs_on(stream)];
    hipMemset3D(dst: PitchedPtr, value: Hex32, extent: Extent)
        => [fills_volume(dst, extent), BlocksForHost];
    hipMemset3DAsync(dst: PitchedPtr, value: Hex32, extent: Extent, stream: Stream)
        => [fills_volume(dst, extent), runs_on(stream)];

    hipMemGetInfo(free: Out<Size>, total: Out<Size>) => [Query];
}

queries! { QUERIES -> Status:
    hipHostGetFlags hipMemGetAddressRange hipMemPtrGetInfo hipMemRangeGetAttribute
    hipMemRangeGetAttributes hipPointerGetAttribute hipPointerGetAttributes
    hipDrvPointerGetAttributes
}
