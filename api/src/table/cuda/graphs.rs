//! Graphs: their nodes and edges, their instances, and capture from streams.

use super::memory::Copy3D;
use crate::table::words::*;

const RECAPTURE: &str = "a function of the program decides how the graph is changed";

structs! {
    FirstKernelNode { function: Kernel, grid: Dim3, block: Dim3, shared: Uint, args: KernelArgs, extra: PackedArgs }
    KernelNode {
        function: Kernel, grid: Dim3, block: Dim3, shared: Uint, args: KernelArgs, extra: PackedArgs,
        kernel: Kernel, context: Context,
    }
    FillNode { dst: Addr, pitch: Size, value: Hex32, element: Uint, width: Size, height: Size }
    FillInContext { fill: FillNode, context: Context }
    HostInContext { function: HostFunction, data: UserData, mode: Uint, context: Context }
    CopyNode { flags: Hex32, reserved: Reserved<4>, context: Context, copy: Copy3D }
    ChildNode { graph: Graph, ownership: Uint }
    ConditionalNode { condition: Condition, kind: Uint, count: Count, bodies: Produced<Graph>, context: Context }
    AnyNode { kind: Tag, reserved: Reserved<12>, node: NodeOfKind, more: Reserved<8> }
    Instantiation { flags: Hex64, upload_stream: Stream, failed_node: Dropped, result: DroppedCount }
    UpdateResult { result: Uint, failed_node: Hex64, failed_from: Hex64 }
}
impl Description for AnyNode {}

unions! {
    NodeOfKind[232] {
        0 => kernel: KernelNode, 1 => copy: CopyNode, 2 => fill: FillInContext, 3 => host: HostInContext,
        4 => child: ChildNode, 5 => empty: Empty, 6 => wait: Event, 7 => record: Event,
        10 => allocate: AllocationNode, 11 => free: Addr, 12 => operations: MemoryOperations,
        13 => conditional: ConditionalNode,
    }
}

calls! {
    cuGraphCreate(graph: Out<Graph>, flags: Hex32) => [EditsGraph(GraphEdit::Create)];
    cuGraphClone(clone: Out<Graph>, graph: Graph) => [reads_graph(graph)];
    cuGraphDestroy(graph: Graph) => [destroys(graph)];
    cuGraphConditionalHandleCreate(condition: Out<Condition>, graph: Graph, context: Context, initial: Uint, flags: Hex32);
    cuGraphDestroyNode(node: Node) => [destroys(node)];
    cuGraphAddDependencies(graph: Graph, from: Array<Node>, to: Array<Node>, count: LongCount)
        => [EditsGraph(GraphEdit::AddEdges)];
    cuGraphAddDependencies_v2(graph: Graph, from: Array<Node>, to: Array<Node>, edges: Array<EdgeData>,
        count: LongCount) => [EditsGraph(GraphEdit::AddEdges)];
    cuGraphRemoveDependencies(graph: Graph, from: Array<Node>, to: Array<Node>, count: LongCount)
        => [EditsGraph(GraphEdit::RemoveEdges)];
    cuGraphRemoveDependencies_v2(graph: Graph, from: Array<Node>, to: Array<Node>, edges: Array<EdgeData>,
        count: LongCount) => [EditsGraph(GraphEdit::RemoveEdges)];

    // These change nothing, but the program may use the handles that they give.
    cuGraphGetNodes(graph: Graph, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    cuGraphGetRootNodes(graph: Graph, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    cuGraphGetEdges(graph: Graph, from: Filled<Node>, to: Filled<Node>, count: InOut<LongCount>) => [Finds];
    cuGraphGetEdges_v2(graph: Graph, from: Filled<Node>, to: Filled<Node>, edges: Filled<EdgeData>,
        count: InOut<LongCount>) => [Finds];
    cuGraphNodeGetDependencies(node: Node, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    cuGraphNodeGetDependencies_v2(node: Node, nodes: Filled<Node>, edges: Filled<EdgeData>, count: InOut<LongCount>)
        => [Finds];
    cuGraphNodeGetDependentNodes(node: Node, nodes: Filled<Node>, count: InOut<LongCount>) => [Finds];
    cuGraphNodeGetDependentNodes_v2(node: Node, nodes: Filled<Node>, edges: Filled<EdgeData>,
        count: InOut<LongCount>) => [Finds];
    cuGraphNodeFindInClone(found: Out<Node>, node: Node, clone: Graph) => [FindsInClone];
    cuGraphNodeGetContainingGraph(node: Node, graph: Out<Graph>) => [Finds];
    cuGraphChildGraphNodeGetGraph(node: Node, child: Out<Graph>) => [Finds, EditsGraph(GraphEdit::Unfollowed)];
    cuGraphNodeGetParams(node: Node, params: Out<AnyNode>) => [hands_out_arguments(node)];
    cuGraphKernelNodeGetParams(node: Node, params: Out<FirstKernelNode>) => [hands_out_arguments(node)];
    cuGraphKernelNodeGetParams_v2(node: Node, params: Out<KernelNode>) => [hands_out_arguments(node)];
    cuGraphHostNodeGetParams(node: Node, params: Out<HostNode>) => [Query];

    cuGraphAddNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: InOut<AnyNode>)
        => [InGraph, copies_as(params), allocates_in_graph(params)];
    cuGraphAddNode_v2(node: Out<Node>, graph: Graph, after: Array<Node>, edges: Array<EdgeData>, count: LongCount,
        params: InOut<AnyNode>)
        => [InGraph, copies_as(params), allocates_in_graph(params)];
    cuGraphAddNode_v3(node: Out<Node>, graph: Graph, after: Array<Node>, edges: Array<EdgeData>, count: LongCount,
        params: InOut<AnyNode>)
        => [InGraph, copies_as(params), allocates_in_graph(params)];
    cuGraphAddEmptyNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount);
    cuGraphAddKernelNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<FirstKernelNode>)
        => [InGraph];
    cuGraphAddKernelNode_v2(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<KernelNode>)
        => [InGraph];
    cuGraphAddMemcpyNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        copy: In<Copy3D>, context: Context)
        => [InGraph, copies_as(copy)];
    cuGraphAddMemsetNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<FillNode>, context: Context)
        => [InGraph];
    cuGraphAddHostNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount, params: In<HostNode>);
    cuGraphAddChildGraphNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount, child: Graph)
        => [reads_graph(child)];
    cuGraphAddEventRecordNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount, event: Event);
    cuGraphAddEventWaitNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount, event: Event)
        => [DescribesWait];
    cuGraphAddMemAllocNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: InOut<AllocationNode>)
        => [InGraph, allocates_in_graph(params)];
    cuGraphAddMemFreeNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount, ptr: Addr);
    cuGraphAddBatchMemOpNode(node: Out<Node>, graph: Graph, after: Array<Node>, count: LongCount,
        params: In<MemoryOperations>)
        => [InGraph, AwaitsValue];

    cuGraphNodeSetParams(node: Node, params: In<AnyNode>)
        => [InGraph, copies_as(params), EditsGraph(GraphEdit::SetNode)];
    cuGraphNodeSetParams_v2(node: Node, params: In<AnyNode>)
        => [InGraph, copies_as(params), EditsGraph(GraphEdit::SetNode)];
    cuGraphKernelNodeSetParams(node: Node, params: In<FirstKernelNode>) => [InGraph, EditsGraph(GraphEdit::SetNode)];
    cuGraphKernelNodeSetParams_v2(node: Node, params: In<KernelNode>) => [InGraph, EditsGraph(GraphEdit::SetNode)];
    cuGraphMemcpyNodeSetParams(node: Node, copy: In<Copy3D>)
        => [InGraph, copies_as(copy), EditsGraph(GraphEdit::SetNode)];
    cuGraphMemsetNodeSetParams(node: Node, params: In<FillNode>) => [InGraph, EditsGraph(GraphEdit::SetNode)];
    cuGraphHostNodeSetParams(node: Node, params: In<HostNode>) => [EditsGraph(GraphEdit::SetNode)];
    cuGraphEventRecordNodeSetEvent(node: Node, event: Event) => [EditsGraph(GraphEdit::SetNode)];
    cuGraphEventWaitNodeSetEvent(node: Node, event: Event) => [EditsGraph(GraphEdit::SetNode), DescribesWait];
    cuGraphBatchMemOpNodeSetParams(node: Node, params: In<MemoryOperations>)
        => [InGraph, AwaitsValue, EditsGraph(GraphEdit::SetNode)];
    cuGraphKernelNodeSetAttribute(node: Node, attribute: Tag, value: In<AttributeValue>) => [Sets];
    cuGraphKernelNodeCopyAttributes(to: Node, from: Node);

    cuGraphExecNodeSetParams(executable: Executable, node: Node, params: In<AnyNode>)
        => [InGraph, copies_as(params), EditsGraph(GraphEdit::SetNode)];
    cuGraphExecKernelNodeSetParams(executable: Executable, node: Node, params: In<FirstKernelNode>)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    cuGraphExecKernelNodeSetParams_v2(executable: Executable, node: Node, params: In<KernelNode>)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    cuGraphExecMemcpyNodeSetParams(executable: Executable, node: Node, copy: In<Copy3D>, context: Context)
        => [InGraph, copies_as(copy), EditsGraph(GraphEdit::SetNode)];
    cuGraphExecMemsetNodeSetParams(executable: Executable, node: Node, params: In<FillNode>, context: Context)
        => [InGraph, EditsGraph(GraphEdit::SetNode)];
    cuGraphExecHostNodeSetParams(executable: Executable, node: Node, params: In<HostNode>)
        => [EditsGraph(GraphEdit::SetNode)];
    cuGraphExecEventRecordNodeSetEvent(executable: Executable, node: Node, event: Event)
        => [EditsGraph(GraphEdit::SetNode)];
    cuGraphExecEventWaitNodeSetEvent(executable: Executable, node: Node, event: Event)
        => [EditsGraph(GraphEdit::SetNode), DescribesWait];
    cuGraphExecBatchMemOpNodeSetParams(executable: Executable, node: Node, params: In<MemoryOperations>)
        => [InGraph, AwaitsValue, EditsGraph(GraphEdit::SetNode)];
    cuGraphExecChildGraphNodeSetParams(executable: Executable, node: Node, child: Graph)
        => [reads_graph(child), EditsGraph(GraphEdit::SetNode)];
    cuGraphNodeSetEnabled(executable: Executable, node: Node, enabled: Uint) => [Sets];

    cuGraphInstantiate(executable: Out<Executable>, graph: Graph, failed_node: Dropped, log: Dropped,
        log_size: Dropped)
        => [reads_graph(graph)];
    cuGraphInstantiate_v2(executable: Out<Executable>, graph: Graph, failed_node: Dropped, log: Dropped,
        log_size: Dropped)
        => [reads_graph(graph)];
    cuGraphInstantiateWithFlags(executable: Out<Executable>, graph: Graph, flags: Hex64) => [reads_graph(graph)];
    cuGraphInstantiateWithParams(executable: Out<Executable>, graph: Graph, params: In<Instantiation>)
        => [reads_graph(graph)];
    cuGraphExecUpdate(executable: Executable, graph: Graph, failed_node: Out<Hex64>, result: Out<Uint>)
        => [reads_graph(graph)];
    cuGraphExecUpdate_v2(executable: Executable, graph: Graph, result: Out<UpdateResult>) => [reads_graph(graph)];
    cuGraphUpload(executable: Executable, stream: Stream) => [runs_on(stream)];
    cuGraphLaunch(executable: Executable, stream: Stream) => [LaunchesGraph, runs_on(stream)];
    cuGraphExecDestroy(executable: Executable) => [destroys(executable)];

    cuStreamBeginCapture(stream: Stream) => [begins_capture(stream)];
    cuStreamBeginCapture_v2(stream: Stream, mode: CaptureMode) => [begins_capture(stream)];
    cuStreamBeginCaptureToGraph(stream: Stream, graph: Graph, after: Array<Node>, edges: Array<EdgeData>,
        count: LongCount, mode: CaptureMode)
        => [begins_capture(stream)];
    cuStreamBeginRecaptureToGraph(stream: Stream, mode: CaptureMode, graph: Graph, function: Dropped, data: Dropped)
        => [begins_capture(stream), NotReplayable(RECAPTURE)];
    cuStreamEndCapture(stream: Stream, graph: Out<Graph>) => [ends_capture(stream)];
    cuStreamGetCaptureInfo_v2(stream: Stream, status: Out<Uint>, id: Out<Size>, graph: Out<Graph>,
        last: Lent<Node>, count: Out<LongCount>) => [Finds];
    cuStreamGetCaptureInfo_v3(stream: Stream, status: Out<Uint>, id: Out<Size>, graph: Out<Graph>,
        last: Lent<Node>, edges: Out<Hex64>, count: Out<LongCount>) => [Finds];
    cuStreamUpdateCaptureDependencies(stream: Stream, nodes: Array<Node>, count: LongCount, flags: Hex32)
        => [EditsGraph(GraphEdit::Unfollowed)];
    cuStreamUpdateCaptureDependencies_v2(stream: Stream, nodes: Array<Node>, edges: Array<EdgeData>,
        count: LongCount, flags: Hex32) => [EditsGraph(GraphEdit::Unfollowed)];
    cuThreadExchangeStreamCaptureMode(mode: InOut<CaptureMode>) => [AffectsGraphs];

    cuUserObjectCreate(object: Out<UserObject>, data: UserData, destroy: Destructor, references: Uint, flags: Hex32);
    cuUserObjectRetain(object: UserObject, references: Uint);
    cuUserObjectRelease(object: UserObject, references: Uint);
    cuGraphRetainUserObject(graph: Graph, object: UserObject, references: Uint, flags: Hex32);
    cuGraphReleaseUserObject(graph: Graph, object: UserObject, references: Uint);

    cuDeviceGraphMemTrim(device: Int) => [AffectsGraphs];
    cuDeviceSetGraphMemAttribute(device: Int, attribute: Uint, value: In<Size>) => [AffectsGraphs, Sets];
}

queries! { QUERIES -> Status:
    cuGraphGetId cuGraphExecGetId cuGraphExecGetFlags cuGraphDebugDotPrint cuGraphNodeGetType
    cuGraphNodeGetEnabled cuGraphNodeGetLocalId cuGraphNodeGetToolsId cuGraphKernelNodeGetAttribute
    cuGraphMemcpyNodeGetParams cuGraphMemsetNodeGetParams cuGraphMemAllocNodeGetParams
    cuGraphMemFreeNodeGetParams cuGraphEventRecordNodeGetEvent cuGraphEventWaitNodeGetEvent
    cuGraphBatchMemOpNodeGetParams cuGraphExternalSemaphoresSignalNodeGetParams
    cuGraphExternalSemaphoresWaitNodeGetParams cuDeviceGetGraphMemAttribute cuStreamIsCapturing
    cuStreamGetCaptureInfo
}
