//! Streams and events.

use crate::table::words::*;

calls! {
    cuStreamCreate(stream: Out<Stream>, flags: StreamFlags) => [creates(stream, flags)];
    cuStreamCreateWithPriority(stream: Out<Stream>, flags: StreamFlags, priority: Int)
        => [creates(stream, flags)];
    cuStreamDestroy(stream: Stream) => [destroys(stream)];
    cuStreamDestroy_v2(stream: Stream) => [destroys(stream)];
    cuStreamGetCtx(stream: Stream, context: Out<Context>) => [Finds];
    cuStreamGetCtx_v2(stream: Stream, context: Out<Context>, green: Out<Context>) => [Finds];
    cuStreamSetAttribute(stream: Stream, attribute: Tag, value: In<AttributeValue>) => [Sets];
    cuStreamCopyAttributes(to: Stream, from: Stream);
    cuStreamSynchronize(stream: Stream) => [waits_for(stream)];
    cuStreamQuery(stream: Stream) => [Polls("cuStreamSynchronize"), waits_for(stream)];
    cuStreamWaitEvent(stream: Stream, event: Event, flags: Hex32) => [AwaitsEvent, runs_on(stream)];
    cuStreamWriteValue32(stream: Stream, dst: Addr, value: Hex32, flags: Hex32)
        => [stores(dst, value, 4), runs_on(stream)];
    cuStreamWriteValue32_v2(stream: Stream, dst: Addr, value: Hex32, flags: Hex32)
        => [stores(dst, value, 4), runs_on(stream)];
    cuStreamWriteValue64(stream: Stream, dst: Addr, value: Hex64, flags: Hex32)
        => [stores(dst, value, 8), runs_on(stream)];
    cuStreamWriteValue64_v2(stream: Stream, dst: Addr, value: Hex64, flags: Hex32)
        => [stores(dst, value, 8), runs_on(stream)];
    cuStreamWaitValue32(stream: Stream, ptr: Addr, value: Hex32, comparison: Comparison)
        => [AwaitsValue, runs_on(stream)];
    cuStreamWaitValue32_v2(stream: Stream, ptr: Addr, value: Hex32, comparison: Comparison)
        => [AwaitsValue, runs_on(stream)];
    cuStreamWaitValue64(stream: Stream, ptr: Addr, value: Hex64, comparison: Comparison)
        => [AwaitsValue, runs_on(stream)];
    cuStreamWaitValue64_v2(stream: Stream, ptr: Addr, value: Hex64, comparison: Comparison)
        => [AwaitsValue, runs_on(stream)];
    cuStreamBatchMemOp(stream: Stream, count: Count, operations: Array<MemoryOperation>, flags: Hex32)
        => [AwaitsValue, runs_on(stream)];
    cuStreamBatchMemOp_v2(stream: Stream, count: Count, operations: Array<MemoryOperation>, flags: Hex32)
        => [AwaitsValue, runs_on(stream)];
    cuStreamAddCallback(stream: Stream, function: StreamCallback, data: UserData, flags: Hex32) => [runs_on(stream)];
    cuLaunchHostFunc(stream: Stream, function: HostFunction, data: UserData) => [runs_on(stream)];
    cuLaunchHostFunc_v2(stream: Stream, function: HostFunction, data: UserData, mode: Uint) => [runs_on(stream)];

    cuEventCreate(event: Out<Event>, flags: EventFlags);
    cuEventDestroy(event: Event) => [destroys(event)];
    cuEventDestroy_v2(event: Event) => [destroys(event)];
    cuEventRecord(event: Event, stream: Stream) => [runs_on(stream)];
    cuEventRecordWithFlags(event: Event, stream: Stream, flags: Hex32) => [runs_on(stream)];
    cuEventSynchronize(event: Event) => [WaitsForEvent];
    cuEventQuery(event: Event) => [Polls("cuEventSynchronize")];

    cuEventElapsedTime(milliseconds: Dropped, start: Event, stop: Event) => [Query, NeedsEventsReached];
    cuEventElapsedTime_v2(milliseconds: Dropped, start: Event, stop: Event) => [Query, NeedsEventsReached];
    cuCtxGetStreamPriorityRange(least: Out<Int>, greatest: Out<Int>) => [Query];
}

queries! { QUERIES -> Status:
    cuStreamGetFlags cuStreamGetPriority cuStreamGetDevice cuStreamGetId cuStreamGetAttribute
}
