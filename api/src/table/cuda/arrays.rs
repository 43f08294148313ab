//! Arrays, and the copies that only they have.

use crate::table::words::*;

structs! {
    Tiles { level: Uint, layer: Uint, corner: Dim3, extent: Dim3 }
    Tail { layer: Uint, offset: Size, size: Size }
    SparseTarget { kind: Tag, resource: SparseResource }
    SparsePart { kind: Tag, region: SparseRegion }
    SparseMapping {
        target: SparseTarget, part: SparsePart, operation: Uint, backing_kind: Uint, backing: Backing,
        offset: Size, devices: Hex32, flags: Hex32, reserved: Reserved<8>,
    }
}

unions! {
    SparseResource[8] { 0 => array: GpuArray, 1 => mipmap: Mipmap }
    SparseRegion[32] { 0 => tiles: Tiles, 1 => tail: Tail }
}

calls! {
    cuArrayCreate_v2(array: Out<GpuArray>, shape: In<ArrayDescriptor>) => [formats(shape)];
    cuArray3DCreate_v2(array: Out<GpuArray>, shape: In<ArrayDescriptor3D>) => [formats(shape)];
    cuArrayGetPlane(plane: Out<GpuArray>, array: GpuArray, index: Uint) => [Finds];
    cuArrayDestroy(array: GpuArray) => [destroys(array)];
    cuMipmappedArrayCreate(mipmap: Out<Mipmap>, shape: In<ArrayDescriptor3D>, levels: Uint) => [formats(shape)];
    cuMipmappedArrayGetLevel(array: Out<GpuArray>, mipmap: Mipmap, level: Uint) => [formats(mipmap), Finds];
    cuMipmappedArrayDestroy(mipmap: Mipmap) => [destroys(mipmap)];
    cuMemMapArrayAsync(mappings: Array<SparseMapping>, count: Count, stream: Stream) => [runs_on(stream)];

    cuMemcpyHtoA_v2(dst: GpuArray, offset: Size, src: Addr, size: Size)
        => [copies_in(src, size, ToDevice), BlocksForHost];
    cuMemcpyAtoH_v2(dst: Addr, src: GpuArray, offset: Size, size: Size)
        => [copies_out(dst, size, ToHost), BlocksForHost];
    cuMemcpyHtoAAsync_v2(dst: GpuArray, offset: Size, src: Addr, size: Size, stream: Stream)
        => [copies_in(src, size, ToDevice), runs_on(stream)];
    cuMemcpyAtoHAsync_v2(dst: Addr, src: GpuArray, offset: Size, size: Size, stream: Stream)
        => [copies_out(dst, size, ToHost), runs_on(stream)];
    cuMemcpyDtoA_v2(dst: GpuArray, offset: Size, src: Addr, size: Size) => [copies_in(src, size, OnDevice)];
    cuMemcpyAtoD_v2(dst: Addr, src: GpuArray, offset: Size, size: Size) => [copies_out(dst, size, OnDevice)];
    cuMemcpyAtoA_v2(dst: GpuArray, dst_offset: Size, src: GpuArray, src_offset: Size, size: Size)
        => [copies_between_arrays(size)];
}

queries! { QUERIES -> Status:
    cuArrayGetDescriptor cuArrayGetDescriptor_v2 cuArray3DGetDescriptor cuArray3DGetDescriptor_v2
    cuArrayGetMemoryRequirements cuArrayGetSparseProperties cuMipmappedArrayGetMemoryRequirements
    cuMipmappedArrayGetSparseProperties
}
