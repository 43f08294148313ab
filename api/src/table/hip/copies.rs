//! Copies.

use crate::table::words::*;

structs! {
    RuntimeSide { array: MeasuredArray, corner: Position, pointer: PitchedPtr }
    RuntimeCopy3D { src: RuntimeSide, dst: RuntimeSide, extent: Extent, kind: CopyKind }
    PeerSide { array: MeasuredArray, corner: Position, pointer: PitchedPtr, device: Int }
    PeerCopy3D { src: PeerSide, dst: PeerSide, extent: Extent }
    Side3D {
        x: WidenedSize, y: WidenedSize, z: WidenedSize, level: WidenedSize, kind: MemoryType,
        host: Addr, device: Addr, array: GpuArray, pitch: WidenedSize, rows: WidenedSize,
    }
    Copy3D { src: Side3D, dst: Side3D, width: WidenedSize, height: WidenedSize, depth: WidenedSize }
}
impl Description for RuntimeCopy3D {}
impl Description for PeerCopy3D {}
impl Description for Copy3D {}

calls! {
    hipMemcpy(dst: Addr, src: Addr, size: Size, kind: CopyKind)
        => [copies(dst, src, size, by(kind)), BlocksForHost];
    hipMemcpyWithStream(dst: Addr, src: Addr, size: Size, kind: CopyKind, stream: Stream)
        => [copies(dst, src, size, by(kind)), runs_on(stream), BlocksForHost];
    hipMemcpyAsync(dst: Addr, src: Addr, size: Size, kind: CopyKind, stream: Stream)
        => [copies(dst, src, size, by(kind)), runs_on(stream)];
    hipMemcpyHtoD(dst: Addr, src: Addr, size: Size) => [copies(dst, src, size, ToDevice), BlocksForHost];
    hipMemcpyDtoH(dst: Addr, src: Addr, size: Size) => [copies(dst, src, size, ToHost), BlocksForHost];
    hipMemcpyDtoD(dst: Addr, src: Addr, size: Size) => [copies(dst, src, size, OnDevice), BlocksForHost];
    hipMemcpyHtoDAsync(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [copies(dst, src, size, ToDevice), runs_on(stream)];
    hipMemcpyDtoHAsync(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [copies(dst, src, size, ToHost), runs_on(stream)];
    hipMemcpyDtoDAsync(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [copies(dst, src, size, OnDevice), runs_on(stream)];
    hipMemcpyPeer(dst: Addr, dst_device: Int, src: Addr, src_device: Int, size: Size)
        => [copies(dst, src, size, OnDevice)];
    hipMemcpyPeerAsync(dst: Addr, dst_device: Int, src: Addr, src_device: Int, size: Size, stream: Stream)
        => [copies(dst, src, size, OnDevice), runs_on(stream)];

    hipMemcpyToSymbol(symbol: Symbol, src: Addr, size: Size, offset: Size, kind: CopyKind)
        => [copies_in(src, size, by(kind)), BlocksForHost];
    hipMemcpyToSymbolAsync(symbol: Symbol, src: Addr, size: Size, offset: Size, kind: CopyKind, stream: Stream)
        => [copies_in(src, size, by(kind)), runs_on(stream)];
    hipMemcpyFromSymbol(dst: Addr, symbol: Symbol, size: Size, offset: Size, kind: CopyKind)
        => [copies_out(dst, size, by(kind)), BlocksForHost];
    hipMemcpyFromSymbolAsync(dst: Addr, symbol: Symbol, size: Size, offset: Size, kind: CopyKind, stream: Stream)
        => [copies_out(dst, size, by(kind)), runs_on(stream)];

    hipMemcpy2D(dst: Addr, dst_pitch: Size, src: Addr, src_pitch: Size, width: Size, height: Size, kind: CopyKind)
        => [copies_rows((dst, dst_pitch), (src, src_pitch), (width, height), kind), BlocksForHost];
    hipMemcpy2DAsync(dst: Addr, dst_pitch: Size, src: Addr, src_pitch: Size, width: Size, height: Size,
        kind: CopyKind, stream: Stream)
        => [copies_rows((dst, dst_pitch), (src, src_pitch), (width, height), kind), runs_on(stream)];
    hipMemcpyParam2D(copy: In<Copy2D>) => [copies_as(copy), BlocksForHost];
    hipMemcpyParam2DAsync(copy: In<Copy2D>, stream: Stream) => [copies_as(copy), runs_on(stream)];
    hipDrvMemcpy2DUnaligned(copy: In<Copy2D>) => [copies_as(copy), BlocksForHost];
    hipMemcpy3D(copy: In<RuntimeCopy3D>) => [copies_as(copy), BlocksForHost];
    hipMemcpy3DAsync(copy: In<RuntimeCopy3D>, stream: Stream) => [copies_as(copy), runs_on(stream)];
    hipDrvMemcpy3D(copy: In<Copy3D>) => [copies_as(copy), BlocksForHost];
    hipDrvMemcpy3DAsync(copy: In<Copy3D>, stream: Stream) => [copies_as(copy), runs_on(stream)];
    hipMemcpy3DPeer(copy: In<PeerCopy3D>) => [copies_as(copy), BlocksForHost];
    hipMemcpy3DPeerAsync(copy: In<PeerCopy3D>, stream: Stream) => [copies_as(copy), runs_on(stream)];

    hipMemcpyBatchAsync(dst: Array<Addr>, src: Array<Addr>, sizes: Array<Size>, count: LongCount,
        attributes: Array<CopyAttributes>, firsts: Array<Size>, attribute_count: LongCount, failed: Out<Size>,
        stream: Stream)
        => [Batched, copies_each(dst, src, sizes), runs_on(stream)];
    hipMemcpy3DBatchAsync(count: LongCount, batch: Array<BatchCopy3D>, failed: Out<Size>, flags: Hex64, stream: Stream)
        => [Batched, copies_as(batch), runs_on(stream)];
}
