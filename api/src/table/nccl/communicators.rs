//! Communicators, and the memory and the reductions that go with them.

use crate::spec::{Kind, Object};
use crate::table::words::*;

params! {
    Communicator = Kind::Handle(Object::Communicator);
    // It holds a network address. Capture stores its hash in its place.
    UniqueId = Kind::Opaque(128);
}

calls! {
    ncclCommInitRank(new: Out<Communicator>, size: Int, id: UniqueId, rank: Int) => [Communicates(Step::Joins)];
    ncclCommInitRankConfig(new: Out<Communicator>, size: Int, id: UniqueId, rank: Int, config: Dropped)
        => [Communicates(Step::Joins)];
    // The first of the ids stands for them all.
    ncclCommInitRankScalable(new: Out<Communicator>, size: Int, rank: Int, ids: Int, id: In<UniqueId>, config: Dropped)
        => [Communicates(Step::Joins)];
    ncclCommInitAll(new: Filled<Communicator>, size: Count, devices: Array<Int>) => [Communicates(Step::JoinsAll)];
    ncclCommSplit(comm: Communicator, color: Int, key: Int, new: Out<Communicator>, config: Dropped)
        => [Communicates(Step::Operates(Pattern::Split))];
    ncclCommShrink(comm: Communicator, excluded: Array<Int>, count: Count, new: Out<Communicator>, config: Dropped, flags: Hex32)
        => [Communicates(Step::Derives)];
    ncclCommFinalize(comm: Communicator) => [Communicates(Step::Manages)];
    ncclCommDestroy(comm: Communicator) => [Communicates(Step::Manages), destroys(comm)];
    ncclCommAbort(comm: Communicator) => [Communicates(Step::Manages), destroys(comm)];
    ncclCommGetAsyncError(comm: Communicator, status: Out<Int>) => [Query, Communicates(Step::Polls)];

    ncclMemAlloc(ptr: Out<Addr>, size: Size) => [allocates(ptr, size, Device)];
    ncclMemFree(ptr: Addr) => [frees(ptr)];
    ncclCommRegister(comm: Communicator, at: Addr, size: Size, handle: Out<Hex64>) => [Communicates(Step::Manages)];
    ncclCommDeregister(comm: Communicator, handle: Hex64) => [Communicates(Step::Manages)];
    ncclCommWindowRegister(comm: Communicator, at: Addr, size: Size, window: Out<Hex64>, flags: Hex32)
        => [Communicates(Step::Manages)];
    ncclCommWindowDeregister(comm: Communicator, window: Hex64) => [Communicates(Step::Manages)];
    ncclRedOpCreatePreMulSum(operation: Out<Int>, scalar: Addr, element: DataType, is_on_host: Int, comm: Communicator)
        => [Communicates(Step::Manages)];
    ncclRedOpDestroy(operation: Int, comm: Communicator) => [Communicates(Step::Manages)];
}

queries! { QUERIES -> Nothing:
    ncclGetVersion ncclGetUniqueId ncclGetErrorString ncclGetLastError ncclResetDebugInit ncclCommCount
    ncclCommCuDevice ncclCommUserRank
}

pub mod of_nccl {
    use super::*;

    calls! {
        ncclCommRevoke(comm: Communicator, flags: Hex32) => [Communicates(Step::Manages)];
        ncclCommSuspend(comm: Communicator, flags: Hex32) => [Communicates(Step::Manages)];
        ncclCommResume(comm: Communicator) => [Communicates(Step::Manages)];
        // Only some ranks are given the id, so the ranks of the new communicator cannot be matched.
        ncclCommGrow(comm: Communicator, size: Int, id: Dropped, rank: Int, new: Out<Communicator>, config: Dropped)
            => [Communicates(Step::Manages)];
    }

    queries! { QUERIES -> Nothing:
        ncclCommGetUniqueId ncclCommMemStats ncclCommQueryProperties ncclWinGetUserPtr ncclTeamLsa ncclTeamRail
        ncclTeamWorld ncclTeamRankToLsa ncclTeamRankToWorld ncclParamBind ncclParamDumpAll ncclParamGet
        ncclParamGetAllParameterKeys ncclParamGetParameter ncclParamGetStr ncclParamGetI8 ncclParamGetI16
        ncclParamGetI32 ncclParamGetI64 ncclParamGetU8 ncclParamGetU16 ncclParamGetU32 ncclParamGetU64
        ncclGinBarrierCreateRequirement ncclGinInboxA2ACreateRequirement ncclGinOutboxCreateRequirement
        ncclLLA2ACalcSlots ncclLLA2ACreateRequirement ncclLsaBarrierCreateRequirement
    }
}
