//! Collectives, sends and receives, and their groups. [`crate::Operation`] goes by the names of
//! these parameters.

use super::communicators::Communicator;
use crate::spec::Effect;
use crate::table::words::*;

const fn operates(pattern: Pattern) -> Effect {
    Communicates(Step::Operates(pattern))
}

calls! {
    ncclAllReduce(send: Addr, receive: Addr, count: Size, element: DataType, reduction: Reduction, comm: Communicator, stream: Stream)
        => [operates(Pattern::AllReduce)];
    ncclReduce(send: Addr, receive: Addr, count: Size, element: DataType, reduction: Reduction, root: Int, comm: Communicator, stream: Stream)
        => [operates(Pattern::Reduce)];
    ncclReduceScatter(send: Addr, receive: Addr, count: Size, element: DataType, reduction: Reduction, comm: Communicator, stream: Stream)
        => [operates(Pattern::ReduceScatter)];
    ncclBroadcast(send: Addr, receive: Addr, count: Size, element: DataType, root: Int, comm: Communicator, stream: Stream)
        => [operates(Pattern::Broadcast)];
    ncclBcast(buffer: Addr, count: Size, element: DataType, root: Int, comm: Communicator, stream: Stream)
        => [operates(Pattern::Broadcast)];
    ncclAllGather(send: Addr, receive: Addr, count: Size, element: DataType, comm: Communicator, stream: Stream)
        => [operates(Pattern::AllGather)];
    ncclGather(send: Addr, receive: Addr, count: Size, element: DataType, root: Int, comm: Communicator, stream: Stream)
        => [operates(Pattern::Gather)];
    ncclScatter(send: Addr, receive: Addr, count: Size, element: DataType, root: Int, comm: Communicator, stream: Stream)
        => [operates(Pattern::Scatter)];
    ncclSend(send: Addr, count: Size, element: DataType, peer: Int, comm: Communicator, stream: Stream)
        => [operates(Pattern::Send)];
    ncclRecv(receive: Addr, count: Size, element: DataType, peer: Int, comm: Communicator, stream: Stream)
        => [operates(Pattern::Receive)];

    ncclGroupStart() => [Communicates(Step::BeginsGroup)];
    ncclGroupEnd() => [Communicates(Step::EndsGroup)];
    ncclGroupSimulateEnd(estimate: Dropped) => [Communicates(Step::DropsGroup)];
}

pub mod of_nccl {
    use super::*;

    const ONE_SIDED: &str =
        "it lets ranks reach each other's memory with no call on the other side";

    calls! {
        ncclAlltoAll(send: Addr, receive: Addr, count: Size, element: DataType, comm: Communicator, stream: Stream)
            => [operates(Pattern::AllToAll)];
    }

    refused! {
        ONE_SIDED: ncclPutSignal ncclSignal ncclWaitSignal ncclDevCommCreate ncclDevCommDestroy
            ncclGetPeerDevicePointer ncclGetMultimemDevicePointer ncclGetLsaDevicePointer
            ncclGetLsaMultimemDevicePointer;
    }
}

pub mod of_rccl {
    use super::*;

    const OWN_ALGORITHM: &str =
        "what it reads and writes is in an algorithm's file, which hrr does not read";

    calls! {
        ncclAllReduceWithBias(send: Addr, receive: Addr, count: Size, element: DataType, reduction: Reduction, comm: Communicator, stream: Stream, bias: Addr)
            => [operates(Pattern::AllReduce)];
        ncclAllToAll(send: Addr, receive: Addr, count: Size, element: DataType, comm: Communicator, stream: Stream)
            => [operates(Pattern::AllToAll)];
        // Each list has a number of elements for each rank.
        ncclAllToAllv(send: Addr, send_counts: Dropped, send_offsets: Dropped, receive: Addr, receive_counts: Dropped,
            receive_offsets: Dropped, element: DataType, comm: Communicator, stream: Stream)
            => [operates(Pattern::AllToAllVaried)];
    }

    queries! { QUERIES -> Nothing:
        rcclGetAlgoInfo rcclGetAlgoName rcclGetProtocolName mscclLoadAlgo mscclUnloadAlgo
    }

    refused! { OWN_ALGORITHM: mscclRunAlgo; }
}
