//! Arrays, and the copies that only they have.

use crate::table::words::*;

structs! {
    Channels { bits: [Int; 4], kind: Uint }
}

calls! {
    hipMallocArray(array: Out<GpuArray>, channels: In<Channels>, width: Size, height: Size, flags: Hex32)
        => [formats(channels)];
    hipMalloc3DArray(array: Out<GpuArray>, channels: In<Channels>, extent: Extent, flags: Hex32)
        => [formats(channels)];
    hipArrayCreate(array: Out<GpuArray>, shape: In<ArrayDescriptor>) => [formats(shape)];
    hipArray3DCreate(array: Out<GpuArray>, shape: In<ArrayDescriptor3D>) => [formats(shape)];
    hipFreeArray(array: GpuArray) => [destroys(array)];
    hipArrayDestroy(array: GpuArray) => [destroys(array)];
    hipMallocMipmappedArray(mipmap: Out<Mipmap>, channels: In<Channels>, extent: Extent, levels: Uint, flags: Hex32)
        => [formats(channels)];
    hipMipmappedArrayCreate(mipmap: Out<Mipmap>, shape: In<ArrayDescriptor3D>, levels: Uint) => [formats(shape)];
    hipGetMipmappedArrayLevel(array: Out<GpuArray>, mipmap: Mipmap, level: Uint) => [formats(mipmap), Finds];
    hipMipmappedArrayGetLevel(array: Out<GpuArray>, mipmap: Mipmap, level: Uint) => [formats(mipmap), Finds];
    hipFreeMipmappedArray(mipmap: Mipmap) => [destroys(mipmap)];
    hipMipmappedArrayDestroy(mipmap: Mipmap) => [destroys(mipmap)];

    hipMemcpyToArray(dst: GpuArray, x: Size, y: Size, src: Addr, size: Size, kind: CopyKind)
        => [copies_in(src, size, by(kind)), BlocksForHost];
    hipMemcpyFromArray(dst: Addr, src: GpuArray, x: Size, y: Size, size: Size, kind: CopyKind)
        => [copies_out(dst, size, by(kind)), BlocksForHost];
    hipMemcpy2DToArray(dst: GpuArray, x: Size, y: Size, src: Addr, pitch: Size, width: Size, height: Size,
        kind: CopyKind)
        => [copies_rows_in((src, pitch), (width, height), kind), BlocksForHost];
    hipMemcpy2DToArrayAsync(dst: GpuArray, x: Size, y: Size, src: Addr, pitch: Size, width: Size, height: Size,
        kind: CopyKind, stream: Stream)
        => [copies_rows_in((src, pitch), (width, height), kind), runs_on(stream)];
    hipMemcpy2DFromArray(dst: Addr, pitch: Size, src: GpuArray, x: Size, y: Size, width: Size, height: Size,
        kind: CopyKind)
        => [copies_rows_out((dst, pitch), (width, height), kind), BlocksForHost];
    hipMemcpy2DFromArrayAsync(dst: Addr, pitch: Size, src: GpuArray, x: Size, y: Size, width: Size, height: Size,
        kind: CopyKind, stream: Stream)
        => [copies_rows_out((dst, pitch), (width, height), kind), runs_on(stream)];
    hipMemcpy2DArrayToArray(dst: GpuArray, dst_x: Size, dst_y: Size, src: GpuArray, src_x: Size, src_y: Size,
        width: Size, height: Size, kind: CopyKind)
        => [copies_between_arrays(width)];
    hipMemcpyHtoA(dst: GpuArray, offset: Size, src: Addr, size: Size) => [copies_in(src, size, ToDevice), BlocksForHost];
    hipMemcpyAtoH(dst: Addr, src: GpuArray, offset: Size, size: Size) => [copies_out(dst, size, ToHost), BlocksForHost];
    hipMemcpyHtoAAsync(dst: GpuArray, offset: Size, src: Addr, size: Size, stream: Stream)
        => [copies_in(src, size, ToDevice), runs_on(stream)];
    hipMemcpyAtoHAsync(dst: Addr, src: GpuArray, offset: Size, size: Size, stream: Stream)
        => [copies_out(dst, size, ToHost), runs_on(stream)];
    hipMemcpyDtoA(dst: GpuArray, offset: Size, src: Addr, size: Size) => [copies_in(src, size, OnDevice), BlocksForHost];
    hipMemcpyAtoD(dst: Addr, src: GpuArray, offset: Size, size: Size) => [copies_out(dst, size, OnDevice), BlocksForHost];
    hipMemcpyAtoA(dst: GpuArray, dst_offset: Size, src: GpuArray, src_offset: Size, size: Size)
        => [copies_between_arrays(size)];
}

queries! { QUERIES -> Status:
    hipArrayGetDescriptor hipArray3DGetDescriptor hipArrayGetInfo hipGetChannelDesc
    hipMipmappedArrayGetMemoryRequirements
}
