//! Streams and events.

use super::graphs::HipAttributeValue;
use crate::table::words::*;

calls! {
    hipStreamCreate(stream: Out<Stream>);
    hipStreamCreateWithFlags(stream: Out<Stream>, flags: StreamFlags) => [creates(stream, flags)];
    hipStreamCreateWithPriority(stream: Out<Stream>, flags: StreamFlags, priority: Int)
        => [creates(stream, flags)];
    hipExtStreamCreateWithCUMask(stream: Out<Stream>, count: Count, mask: Array<Hex32>);
    hipStreamDestroy(stream: Stream) => [destroys(stream)];
    hipStreamSynchronize(stream: Stream) => [waits_for(stream)];
    hipStreamQuery(stream: Stream) => [Polls("hipStreamSynchronize"), waits_for(stream)];
    hipStreamWaitEvent(stream: Stream, event: Event, flags: Hex32) => [AwaitsEvent, runs_on(stream)];
    hipStreamWriteValue32(stream: Stream, dst: Addr, value: Hex32, flags: Hex32)
        => [stores(dst, value, 4), runs_on(stream)];
    hipStreamWriteValue64(stream: Stream, dst: Addr, value: Hex64, flags: Hex32)
        => [stores(dst, value, 8), runs_on(stream)];
    hipStreamWaitValue32(stream: Stream, ptr: Addr, value: Hex32, comparison: Comparison, mask: Hex32)
        => [AwaitsValue, runs_on(stream)];
    hipStreamWaitValue64(stream: Stream, ptr: Addr, value: Hex64, comparison: Comparison, mask: Hex64)
        => [AwaitsValue, runs_on(stream)];
    hipStreamBatchMemOp(stream: Stream, count: Count, operations: Array<MemoryOperation>, flags: Hex32)
        => [AwaitsValue, runs_on(stream)];
    hipStreamAddCallback(stream: Stream, function: StreamCallback, data: UserData, flags: Hex32) => [runs_on(stream)];
    hipLaunchHostFunc(stream: Stream, function: HostFunction, data: UserData) => [runs_on(stream)];
    hipStreamSetAttribute(stream: Stream, attribute: Tag, value: In<HipAttributeValue>) => [Sets];
    hipStreamCopyAttributes(to: Stream, from: Stream);

    hipEventCreate(event: Out<Event>);
    hipEventCreateWithFlags(event: Out<Event>, flags: EventFlags);
    hipEventDestroy(event: Event) => [destroys(event)];
    hipEventRecord(event: Event, stream: Stream) => [runs_on(stream)];
    hipEventRecordWithFlags(event: Event, stream: Stream, flags: Hex32) => [runs_on(stream)];
    hipEventSynchronize(event: Event) => [WaitsForEvent];
    hipEventQuery(event: Event) => [Polls("hipEventSynchronize")];

    hipEventElapsedTime(milliseconds: Dropped, start: Event, stop: Event) => [Query, NeedsEventsReached];
    hipDeviceGetStreamPriorityRange(least: Out<Int>, greatest: Out<Int>) => [Query];
}

queries! { QUERIES -> Status:
    hipStreamGetFlags hipStreamGetPriority hipStreamGetDevice hipExtStreamGetCUMask
    hipStreamGetAttribute hipStreamGetId
}
