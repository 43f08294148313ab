//! Allocation, copies and fills.

use crate::table::words::*;

structs! {
    Side3D {
        x: Size, y: Size, z: Size, level: Size, kind: MemoryType, host: Addr, device: Addr,
        array: GpuArray, reserved: Dropped, pitch: Size, rows: Size,
    }
    Copy3D { src: Side3D, dst: Side3D, width: Size, height: Size, depth: Size }
    PeerSide {
        x: Size, y: Size, z: Size, level: Size, kind: MemoryType, host: Addr, device: Addr,
        array: GpuArray, context: Context, pitch: Size, rows: Size,
    }
    PeerCopy { src: PeerSide, dst: PeerSide, width: Size, height: Size, depth: Size }
    Decompression {
        src_size: Size, dst_size: Size, produced: Addr, src: Addr, dst: Addr, algorithm: Uint, reserved: Reserved<20>,
    }
}
impl Description for Copy3D {}
impl Description for PeerCopy {}

calls! {
    cuMemAlloc_v2(ptr: Out<Addr>, size: Size) => [allocates(ptr, size, Device)];
    cuMemAllocPitch_v2(ptr: Out<Addr>, pitch: Out<Size>, width: Size, height: Size, element: Uint)
        => [allocates_rows(ptr, pitch, height)];
    cuMemAllocManaged(ptr: Out<Addr>, size: Size, flags: AttachFlags) => [allocates(ptr, size, Managed)];
    cuMemAllocHost_v2(ptr: Out<Addr>, size: Size) => [allocates(ptr, size, Pinned)];
    cuMemHostAlloc(ptr: Out<Addr>, size: Size, flags: PinnedFlags) => [allocates(ptr, size, Pinned)];
    cuMemHostRegister(ptr: Addr, size: Size, flags: RegisterFlags) => [allocates(ptr, size, Registered)];
    cuMemHostRegister_v2(ptr: Addr, size: Size, flags: RegisterFlags) => [allocates(ptr, size, Registered)];
    cuMemHostGetDevicePointer_v2(device: Out<Addr>, host: Addr, flags: Hex32) => [aliases(device, host)];
    cuMemFree_v2(ptr: Addr) => [frees(ptr)];
    cuMemFreeHost(ptr: Addr) => [frees(ptr)];
    cuMemHostUnregister(ptr: Addr) => [frees(ptr)];
    cuMemAdvise(ptr: Addr, size: Size, advice: Advice, device: Int);
    cuMemAdvise_v2(ptr: Addr, size: Size, advice: Advice, place: Place);
    cuMemPrefetchAsync(ptr: Addr, size: Size, device: Int, stream: Stream) => [runs_on(stream)];
    cuMemPrefetchAsync_v2(ptr: Addr, size: Size, place: Place, flags: Hex32, stream: Stream)
        => [runs_on(stream)];
    cuMemPrefetchBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount,
        places: Array<Place>, firsts: Array<Size>, place_count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    cuMemDiscardAndPrefetchBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount,
        places: Array<Place>, firsts: Array<Size>, place_count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    cuMemDiscardBatchAsync(ptrs: Array<Addr>, sizes: Array<Size>, count: LongCount, flags: Hex64, stream: Stream)
        => [runs_on(stream)];
    cuStreamAttachMemAsync(stream: Stream, ptr: Addr, size: Size, flags: AttachFlags) => [runs_on(stream)];
    cuPointerSetAttribute(value: In<Uint>, attribute: Uint, ptr: Addr) => [NeedsOwnAllocation, Sets];

    cuMemcpy(dst: Addr, src: Addr, size: Size) => [copies(dst, src, size, Inferred), BlocksForHost];
    cuMemcpyHtoD_v2(dst: Addr, src: Addr, size: Size) => [copies(dst, src, size, ToDevice), BlocksForHost];
    cuMemcpyDtoH_v2(dst: Addr, src: Addr, size: Size) => [copies(dst, src, size, ToHost), BlocksForHost];
    cuMemcpyDtoD_v2(dst: Addr, src: Addr, size: Size) => [copies(dst, src, size, OnDevice)];
    cuMemcpyAsync(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [copies(dst, src, size, Inferred), runs_on(stream)];
    cuMemcpyHtoDAsync_v2(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [copies(dst, src, size, ToDevice), runs_on(stream)];
    cuMemcpyDtoHAsync_v2(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [copies(dst, src, size, ToHost), runs_on(stream)];
    cuMemcpyDtoDAsync_v2(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [copies(dst, src, size, OnDevice), runs_on(stream)];
    cuMemcpyPeer(dst: Addr, dst_context: Context, src: Addr, src_context: Context, size: Size)
        => [copies(dst, src, size, OnDevice)];
    cuMemcpyPeerAsync(dst: Addr, dst_context: Context, src: Addr, src_context: Context, size: Size,
        stream: Stream)
        => [copies(dst, src, size, OnDevice), runs_on(stream)];
    cuMemcpy2D_v2(copy: In<Copy2D>) => [copies_as(copy), BlocksForHost];
    cuMemcpy2DUnaligned_v2(copy: In<Copy2D>) => [copies_as(copy), BlocksForHost];
    cuMemcpy2DAsync_v2(copy: In<Copy2D>, stream: Stream) => [copies_as(copy), runs_on(stream)];
    cuMemcpy3D_v2(copy: In<Copy3D>) => [copies_as(copy), BlocksForHost];
    cuMemcpy3DAsync_v2(copy: In<Copy3D>, stream: Stream) => [copies_as(copy), runs_on(stream)];
    cuMemcpy3DPeer(copy: In<PeerCopy>) => [copies_as(copy), BlocksForHost];
    cuMemcpy3DPeerAsync(copy: In<PeerCopy>, stream: Stream) => [copies_as(copy), runs_on(stream)];

    cuMemcpyBatchAsync(dst: Array<Addr>, src: Array<Addr>, sizes: Array<Size>, count: LongCount,
        attributes: Array<CopyAttributes>, firsts: Array<Size>, attribute_count: LongCount, failed: Out<Size>,
        stream: Stream)
        => [Batched, copies_each(dst, src, sizes), runs_on(stream)];
    cuMemcpyBatchAsync_v2(dst: Array<Addr>, src: Array<Addr>, sizes: Array<Size>, count: LongCount,
        attributes: Array<CopyAttributes>, firsts: Array<Size>, attribute_count: LongCount, stream: Stream)
        => [Batched, copies_each(dst, src, sizes), runs_on(stream)];
    cuMemcpy3DBatchAsync(count: LongCount, batch: Array<BatchCopy3D>, failed: Out<Size>, flags: Hex64, stream: Stream)
        => [Batched, copies_as(batch), runs_on(stream)];
    cuMemcpy3DBatchAsync_v2(count: LongCount, batch: Array<BatchCopy3D>, flags: Hex64, stream: Stream)
        => [Batched, copies_as(batch), runs_on(stream)];
    // Each of these is a batch of one copy: like a batch, it may touch pageable memory after it
    // returns.
    cuMemcpyWithAttributesAsync(dst: Addr, src: Addr, size: Size, attributes: In<CopyAttributes>, stream: Stream)
        => [Batched, copies(dst, src, size, Inferred), runs_on(stream)];
    cuMemcpy3DWithAttributesAsync(copy: In<BatchCopy3D>, flags: Hex64, stream: Stream)
        => [Batched, copies_as(copy), runs_on(stream)];
    cuMemBatchDecompressAsync(batch: Array<Decompression>, count: LongCount, flags: Hex32, failed: Out<Size>,
        stream: Stream)
        => [Batched, runs_on(stream)];

    cuMemsetD8_v2(dst: Addr, value: Hex8, count: Size) => [fills(dst, count, 1), BlocksForHost];
    cuMemsetD8Async(dst: Addr, value: Hex8, count: Size, stream: Stream)
        => [fills(dst, count, 1), runs_on(stream)];
    cuMemsetD2D8_v2(dst: Addr, pitch: Size, value: Hex8, width: Size, height: Size)
        => [fills_rows((dst, pitch), (width, height), 1), BlocksForHost];
    cuMemsetD2D8Async(dst: Addr, pitch: Size, value: Hex8, width: Size, height: Size, stream: Stream)
        => [fills_rows((dst, pitch), (width, height), 1), runs_on(stream)];
    cuMemsetD16_v2(dst: Addr, value: Hex16, count: Size) => [fills(dst, count, 2), BlocksForHost];
    cuMemsetD16Async(dst: Addr, value: Hex16, count: Size, stream: Stream)
        => [fills(dst, count, 2), runs_on(stream)];
    cuMemsetD2D16_v2(dst: Addr, pitch: Size, value: Hex16, width: Size, height: Size)
        => [fills_rows((dst, pitch), (width, height), 2), BlocksForHost];
    cuMemsetD2D16Async(dst: Addr, pitch: Size, value: Hex16, width: Size, height: Size, stream: Stream)
        => [fills_rows((dst, pitch), (width, height), 2), runs_on(stream)];
    cuMemsetD32_v2(dst: Addr, value: Hex32, count: Size) => [fills(dst, count, 4), BlocksForHost];
    cuMemsetD32Async(dst: Addr, value: Hex32, count: Size, stream: Stream)
        => [fills(dst, count, 4), runs_on(stream)];
    cuMemsetD2D32_v2(dst: Addr, pitch: Size, value: Hex32, width: Size, height: Size)
        => [fills_rows((dst, pitch), (width, height), 4), BlocksForHost];
    cuMemsetD2D32Async(dst: Addr, pitch: Size, value: Hex32, width: Size, height: Size, stream: Stream)
        => [fills_rows((dst, pitch), (width, height), 4), runs_on(stream)];

    cuMemGetInfo_v2(free: Out<Size>, total: Out<Size>) => [Query];
}

queries! { QUERIES -> Status:
    cuMemGetAddressRange_v2 cuMemHostGetFlags cuMemRangeGetAttribute cuMemRangeGetAttributes
    cuPointerGetAttribute cuPointerGetAttributes cuMemGetAddressRange cuMemGetInfo cuMemGetLocationInfo
    cuMemGetAttribute cuMemGetAttribute_v2
}
