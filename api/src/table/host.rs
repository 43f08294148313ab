//! Host records: things that the host did with no call to the runtime. Capture writes them itself,
//! and [`crate::HostRecord`] says what each means. Traces store these names, so they cannot change.

use crate::spec::Kind;
use crate::spec::element::ELEMENT_NAMES;
use crate::table::nccl::Communicator;
use crate::table::words::*;
use crate::table::{cuda, hip};

/// Who changed some bytes, as far as capture could tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// The host: no GPU work that could have changed them was in flight.
    Host,
    /// The host wrote to their page, and the device may have too.
    Both,
    /// The host or the device.
    Unknown,
}

impl Author {
    pub fn of(stored: u64) -> Self {
        [Self::Host, Self::Both].get(stored as usize).copied().unwrap_or(Self::Unknown)
    }
}

params! {
    Type = Kind::Number(4, Style::Enum(&ELEMENT_NAMES));
    By = Kind::Number(4, Style::Enum(&[(0, "Host"), (1, "HostAndPerhapsDevice"), (2, "HostOrDevice")]));
}

structs! {
    // A piece with no bytes is all zeros.
    Piece { at: Addr, size: LongCount, bytes: Data }
    Change { at: Addr, size: LongCount, before: Data, after: Data, by: By }
}

calls! {
    hostShares(at: Addr, size: Size, lent: Uint, contents: Array<Piece>, count: Count) => [Host(HostRecordKind::Tracks)];
    hostStores(changes: Array<Change>, count: Count) => [Host(HostRecordKind::Stores)];
    hostSees(src: Addr, size: Size) => [Host(HostRecordKind::ReadsBack)];
    hostGlimpses(src: Addr) => [Host(HostRecordKind::MayHaveRead)];
    hostEntersCallback(function: Hex64, data: Hex64) => [Host(HostRecordKind::EntersCallback)];
    hostRanCallback(function: Hex64, data: Hex64, changes: Array<Change>, count: Count)
        => [Host(HostRecordKind::RanCallback)];
    // See `include/hrr.h`.
    hostAllocatesBlock(at: Addr, size: Size) => [Host(HostRecordKind::AllocatesBlock)];
    hostAllocatesTensor(at: Addr, size: Size, element: Type, shape: Array<Size>, count: Count)
        => [Host(HostRecordKind::AllocatesBlock)];
    hostDeclaresType(at: Addr, size: Size, element: Type) => [Host(HostRecordKind::DeclaresType)];
    hostFreesBlock(at: Addr) => [Host(HostRecordKind::FreesBlock)];
    hostEntersRange(name: Text, nth: Size, id: Size) => [Host(HostRecordKind::EntersRange)];
    hostLeavesRange(id: Size) => [Host(HostRecordKind::LeavesRange)];
    hostMarks(name: Text) => [Host(HostRecordKind::Marks)];
    hostExits() => [Host(HostRecordKind::Exits)];
    hostChangedSource(at: Hex64, size: Size) => [Host(HostRecordKind::ChangedSource)];
    hostAwaitsWindow(kept: Size) => [Host(HostRecordKind::Window)];
    hostBeginsSnapshot() => [Host(HostRecordKind::Window)];
    hostEndsSnapshot() => [Host(HostRecordKind::Window)];
    hostClosesWindow() => [Host(HostRecordKind::Window)];
    hostChecksHipOutput(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [Host(HostRecordKind::ReplayedAs("hipMemcpyDtoHAsync")), Checkpoint, copies(dst, src, size, ToHost), runs_on(stream)];
    hostChecksCudaOutput(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [Host(HostRecordKind::ReplayedAs("cuMemcpyDtoHAsync_v2")), Checkpoint, copies(dst, src, size, ToHost), runs_on(stream)];
    // What an operation of NCCL or RCCL reads, before it, and what it has written, after it.
    hostSends(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [Host(HostRecordKind::ReplayedAs("hostSends")), Exchanges, copies(dst, src, size, ToHost), runs_on(stream)];
    hostReceives(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [Host(HostRecordKind::ReplayedAs("hostReceives")), Exchanges, copies(dst, src, size, ToDevice), runs_on(stream)];
    hostFeedsNode(node: Size, size: Size) => [Host(HostRecordKind::FeedsNode), Exchanges];
    hostKnowsRank(comm: Communicator, id: Hex64, rank: Uint, size: Uint) => [Host(HostRecordKind::KnowsRank)];
    hostStopsCollectives() => [Host(HostRecordKind::StopsCollectives)];
    hostKeepsOnlyCollectives() => [Host(HostRecordKind::KeepsOnlyCollectives)];
    hostEditsHipNode(node: Node, params: In<hip::KernelNode>)
        => [Host(HostRecordKind::ReplayedAs("hipGraphKernelNodeSetParams")), EditsGraph(GraphEdit::SetNode)];
    hostEditsCudaNode(node: Node, params: In<cuda::KernelNode>)
        => [Host(HostRecordKind::ReplayedAs("cuGraphKernelNodeSetParams_v2")), EditsGraph(GraphEdit::SetNode)];
    // One of CUDA's libraries got the kernel, and set its shared memory, through a private
    // interface.
    hostFindsKernel(kernel: Out<Kernel>, module: Module, name: Text)
        => [Host(HostRecordKind::ReplayedAs("cuModuleGetFunction")), names_kernel(kernel, module, name)];
    hostSetsUpKernel(kernel: Kernel, attribute: KernelAttribute, value: Int)
        => [Host(HostRecordKind::ReplayedAs("cuFuncSetAttribute")), Sets];
}
