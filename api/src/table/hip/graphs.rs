//! Graphs: their nodes and edges, their instances, and capture from streams.

use super::copies::{Copy3D, RuntimeCopy3D};
use crate::table::words::*;

structs! {
    KernelNode { block: Dim3, extra: PackedArgs, kernel: Kernel, grid: Dim3, args: KernelArgs, shared: Uint }
    FillNode { dst: Addr, element: Uint, height: Size, pitch: Size, value: Hex32, width: Size }
    DriverFillNode {
        dst: Addr, element: InRocm6<Uint, 20>, height: InRocm6<Size, 32>, pitch: InRocm6<Size, 8>,
        value: InRocm6<Hex32, 16>, width: InRocm6<Size, 24>,
    }
    CopyNode { flags: Hex32, reserved: Reserved<12>, copy: RuntimeCopy3D }
    AnyNode { kind: Tag, reserved: Reserved<12>, node: NodeOfKind, more: Reserved<8> }
    Instantiation { failed_node: Dropped, flags: Hex64, result: DroppedCount, upload_stream: Stream }
}
impl Description for AnyNode {}

unions! {
    NodeOfKind[232] {
        0 => kernel: KernelNode, 1 => copy: CopyNode, 2 => fill: FillNode, 3 => host: HostNode,
        4 => child: Graph, 5 => empty: Empty, 6 => wait: Event, 7 => record: Event,
        10 => allocate: AllocationNode, 11 => free: Addr,
    }
    // HIP orders the fields of an access window otherwise than CUDA.
    HipAttributeValue[64] {
        0 => ignored: Empty, 1 => window: HipAccessWindow, 2 | 3 | 5 | 8 | 10 => number: Int,
        4 => cluster: Dim3, 9 => domains: [Hex8; 2],
    }
}

structs! {
    HipAccessWindow { base: Addr, hit: Uint, hit_ratio: Float, miss: Uint, size: Size }
    HipLaunchAttribute { id: Tag, value: HipAttributeValue }
}

calls! {
    hipGraphCreate(graph: Out<Graph>, flags: Hex32) => [EditsGraph(GraphEdit::Create)];
    hipGraphClone(clone: Out<Graph>, graph: Graph) => [reads_graph(graph)];
    hipGraphDestroy(graph: Graph) => [destroys(graph)];
    hipGraphDestroyNode(node: Node) => [destroys(node)];
    hipGraphAddDependencies(graph: Graph, from: Array<Node>, to: Array<Node>, count: LongCount)
        => [EditsGraph(GraphEdit::AddEdges)];
    hipGraphRemoveDependencies(graph: Graph, from: Array<Node>, to: Array<Node>, count: LongCount)
        => [EditsGraph(GraphEdit::RemoveEdges)];

    // These change nothing, but the program may use the handles that they give.
    hipGraphGetNodes(graph: Graph, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    hipGraphGetRootNodes(graph: Graph, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    hipGraphGetEdges(graph: Graph, from: Filled<Node>, to: Filled<Node>, count: InOut<LongCount>) => [Finds];
    hipGraphNodeGetDependencies(node: Node, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    hipGraphNodeGetDependentNodes(node: Node, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    hipGraphNodeFindInClone(found: Out<Node>, node: Node, clone: Graph) => [FindsInClone];
    hipGraphChildGraphNodeGetGraph(node: Node, child: Out<Graph>) => [Finds, EditsGraph(GraphEdit::Unfollowed)];
    hipGraphKernelNodeGetParams(node: Node, params: Out<KernelNode>) => [hands_out_arguments(node)];
    hipGraphHostNodeGetParams(node: Node, params: Out<HostNode>) => [Query];

    hipGraphAddNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: InOut<AnyNode>)
        => [InGraph, copies_as(params), allocates_in_graph(params)];
    hipGraphAddEmptyNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount);
    hipGraphAddKernelNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<KernelNode>)
        => [InGraph];
    hipGraphAddMemcpyNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        copy: In<RuntimeCopy3D>)
        => [InGraph, copies_as(copy)];
    hipGraphAddMemcpyNode1D(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        dst: Addr, src: Addr, size: Size, kind: CopyKind)
        => [InGraph, copies(dst, src, size, by(kind))];
    hipGraphAddMemcpyNodeFromSymbol(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        dst: Addr, symbol: Symbol, size: Size, offset: Size, kind: CopyKind)
        => [InGraph, copies_out(dst, size, by(kind))];
    hipGraphAddMemcpyNodeToSymbol(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        symbol: Symbol, src: Addr, size: Size, offset: Size, kind: CopyKind)
        => [InGraph, copies_in(src, size, by(kind))];
    hipGraphAddMemsetNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<FillNode>)
        => [InGraph];
    hipGraphAddHostNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<HostNode>);
    hipGraphAddChildGraphNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        child: Graph)
        => [reads_graph(child)];
    hipGraphAddEventRecordNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        event: Event);
    hipGraphAddEventWaitNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        event: Event) => [DescribesWait];
    hipGraphAddMemAllocNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: InOut<AllocationNode>)
        => [InGraph, allocates_in_graph(params)];
    hipGraphAddMemFreeNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        ptr: Addr);
    hipGraphAddBatchMemOpNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<MemoryOperations>)
        => [InGraph, AwaitsValue];
    hipDrvGraphAddMemcpyNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        copy: In<Copy3D>, context: Context)
        => [InGraph, copies_as(copy)];
    hipDrvGraphAddMemsetNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<DriverFillNode>, context: Context)
        => [InGraph];
    hipDrvGraphAddMemFreeNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        ptr: Addr);

    hipGraphNodeSetParams(node: Node, params: In<AnyNode>)
        => [InGraph, copies_as(params), EditsGraph(GraphEdit::SetNode)];
    hipGraphKernelNodeSetParams(node: Node, params: In<KernelNode>)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    hipGraphMemcpyNodeSetParams(node: Node, copy: In<RuntimeCopy3D>)
        => [InGraph, copies_as(copy), EditsGraph(GraphEdit::SetNode)];
    hipGraphMemcpyNodeSetParams1D(node: Node, dst: Addr, src: Addr, size: Size, kind: CopyKind)
        => [InGraph, copies(dst, src, size, by(kind)), EditsGraph(GraphEdit::SetNode)];
    hipGraphMemcpyNodeSetParamsFromSymbol(node: Node, dst: Addr, symbol: Symbol,
        size: Size, offset: Size, kind: CopyKind)
        => [InGraph, copies_out(dst, size, by(kind)), EditsGraph(GraphEdit::SetNode)];
    hipGraphMemcpyNodeSetParamsToSymbol(node: Node, symbol: Symbol, src: Addr,
        size: Size, offset: Size, kind: CopyKind)
        => [InGraph, copies_in(src, size, by(kind)), EditsGraph(GraphEdit::SetNode)];
    hipGraphMemsetNodeSetParams(node: Node, params: In<FillNode>)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    hipGraphHostNodeSetParams(node: Node, params: In<HostNode>) => [EditsGraph(GraphEdit::SetNode)];
    hipGraphEventRecordNodeSetEvent(node: Node, event: Event) => [EditsGraph(GraphEdit::SetNode)];
    hipGraphEventWaitNodeSetEvent(node: Node, event: Event) => [EditsGraph(GraphEdit::SetNode), DescribesWait];
    hipGraphBatchMemOpNodeSetParams(node: Node, params: In<MemoryOperations>)
        => [InGraph, AwaitsValue, EditsGraph(GraphEdit::SetNode)];
    hipGraphExecNodeSetParams(executable: Executable, node: Node, params: In<AnyNode>)
        => [InGraph, copies_as(params), EditsGraph(GraphEdit::SetNode)];
    hipGraphExecKernelNodeSetParams(executable: Executable, node: Node, params: In<KernelNode>)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    hipGraphExecMemcpyNodeSetParams(executable: Executable, node: Node, copy: In<RuntimeCopy3D>)
        => [InGraph, copies_as(copy), EditsGraph(GraphEdit::SetNode)];
    hipGraphExecMemcpyNodeSetParams1D(executable: Executable, node: Node, dst: Addr, src: Addr, size: Size, kind: CopyKind)
        => [InGraph, copies(dst, src, size, by(kind)), EditsGraph(GraphEdit::SetNode)];
    hipGraphExecMemcpyNodeSetParamsFromSymbol(executable: Executable, node: Node, dst: Addr, symbol: Symbol,
        size: Size, offset: Size, kind: CopyKind)
        => [InGraph, copies_out(dst, size, by(kind)), EditsGraph(GraphEdit::SetNode)];
    hipGraphExecMemcpyNodeSetParamsToSymbol(executable: Executable, node: Node, symbol: Symbol, src: Addr,
        size: Size, offset: Size, kind: CopyKind)
        => [InGraph, copies_in(src, size, by(kind)), EditsGraph(GraphEdit::SetNode)];
    hipGraphExecMemsetNodeSetParams(executable: Executable, node: Node, params: In<FillNode>)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    hipGraphExecHostNodeSetParams(executable: Executable, node: Node, params: In<HostNode>)
        => [EditsGraph(GraphEdit::SetNode)];
    hipGraphExecEventRecordNodeSetEvent(executable: Executable, node: Node, event: Event)
        => [EditsGraph(GraphEdit::SetNode)];
    hipGraphExecEventWaitNodeSetEvent(executable: Executable, node: Node, event: Event)
        => [EditsGraph(GraphEdit::SetNode), DescribesWait];
    hipGraphExecBatchMemOpNodeSetParams(executable: Executable, node: Node, params: In<MemoryOperations>)
        => [InGraph, AwaitsValue, EditsGraph(GraphEdit::SetNode)];
    hipDrvGraphMemcpyNodeSetParams(node: Node, copy: In<Copy3D>)
        => [InGraph, copies_as(copy), EditsGraph(GraphEdit::SetNode)];
    hipDrvGraphExecMemcpyNodeSetParams(executable: Executable, node: Node, copy: In<Copy3D>, context: Context)
        => [InGraph, copies_as(copy), EditsGraph(GraphEdit::SetNode)];
    hipDrvGraphExecMemsetNodeSetParams(executable: Executable, node: Node, params: In<DriverFillNode>,
        context: Context)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    hipGraphExecChildGraphNodeSetParams(executable: Executable, node: Node, child: Graph)
        => [reads_graph(child), EditsGraph(GraphEdit::SetNode)];
    hipGraphKernelNodeSetAttribute(node: Node, attribute: Tag, value: In<HipAttributeValue>) => [Sets];
    hipGraphKernelNodeCopyAttributes(from: Node, to: Node);
    hipGraphNodeSetEnabled(executable: Executable, node: Node, enabled: Uint) => [Sets];

    hipGraphInstantiate(executable: Out<Executable>, graph: Graph, failed_node: Dropped, log: Dropped,
        log_size: Dropped)
        => [reads_graph(graph)];
    hipGraphInstantiateWithFlags(executable: Out<Executable>, graph: Graph, flags: Hex64) => [reads_graph(graph)];
    hipGraphInstantiateWithParams(executable: Out<Executable>, graph: Graph, params: In<Instantiation>)
        => [reads_graph(graph)];
    hipGraphExecUpdate(executable: Executable, graph: Graph, failed_node: Out<Hex64>, result: Out<Uint>)
        => [reads_graph(graph)];
    hipGraphUpload(executable: Executable, stream: Stream) => [runs_on(stream)];
    hipGraphLaunch(executable: Executable, stream: Stream) => [LaunchesGraph, runs_on(stream)];
    hipGraphExecDestroy(executable: Executable) => [destroys(executable)];

    hipStreamBeginCapture(stream: Stream, mode: CaptureMode) => [begins_capture(stream)];
    hipStreamBeginCaptureToGraph(stream: Stream, graph: Graph, after: Array<Node>, edges: Array<EdgeData>,
        count: LongCount, mode: CaptureMode)
        => [begins_capture(stream)];
    hipStreamEndCapture(stream: Stream, graph: Out<Graph>) => [ends_capture(stream)];
    hipStreamGetCaptureInfo_v2(stream: Stream, status: Out<Uint>, id: Out<Size>, graph: Out<Graph>,
        last: Lent<Node>, count: Out<LongCount>) => [Finds];
    hipStreamUpdateCaptureDependencies(stream: Stream, nodes: Array<Node>, count: LongCount, flags: Hex32)
        => [EditsGraph(GraphEdit::Unfollowed)];
    hipThreadExchangeStreamCaptureMode(mode: InOut<CaptureMode>) => [AffectsGraphs];

    hipUserObjectCreate(object: Out<UserObject>, data: UserData, destroy: Destructor, references: Uint,
        flags: Hex32);
    hipUserObjectRetain(object: UserObject, references: Uint);
    hipUserObjectRelease(object: UserObject, references: Uint);
    hipGraphRetainUserObject(graph: Graph, object: UserObject, references: Uint, flags: Hex32);
    hipGraphReleaseUserObject(graph: Graph, object: UserObject, references: Uint);

    hipDeviceGraphMemTrim(device: Int) => [AffectsGraphs];
    hipDeviceSetGraphMemAttribute(device: Int, attribute: Uint, value: In<Size>) => [AffectsGraphs, Sets];
}

queries! { QUERIES -> Status:
    hipGraphNodeGetType hipGraphNodeGetEnabled hipGraphExecGetFlags hipGraphDebugDotPrint
    hipGraphKernelNodeGetAttribute hipGraphMemcpyNodeGetParams hipDrvGraphMemcpyNodeGetParams
    hipGraphMemsetNodeGetParams hipGraphMemAllocNodeGetParams hipGraphMemFreeNodeGetParams
    hipGraphEventRecordNodeGetEvent hipGraphEventWaitNodeGetEvent hipGraphBatchMemOpNodeGetParams
    hipGraphExternalSemaphoresSignalNodeGetParams hipGraphExternalSemaphoresWaitNodeGetParams
    hipDeviceGetGraphMemAttribute hipStreamIsCapturing hipStreamGetCaptureInfo
}
