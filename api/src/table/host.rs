//! What the host does to the GPU's work with no call. Capture writes these records itself.

use crate::spec::Kind;
use crate::table::words::*;
use crate::table::{cuda, hip};

/// Who changed some bytes, as far as capture could tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// No work was under way that could have.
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
    By = Kind::Number(4, Style::Enum(&[(0, "Host"), (1, "HostAndPerhapsDevice"), (2, "HostOrDevice")]));
}

structs! {
    // No bytes stand for zeros.
    Piece { at: Addr, size: LongCount, bytes: Data }
    Change { at: Addr, size: LongCount, before: Data, after: Data, by: By }
}

calls! {
    // From here on the memory is watched. It is `lent` if the runtime did not allocate or register it.
    hostShares(at: Addr, size: Size, lent: Uint, contents: Array<Piece>, count: Count) => [Host(HostAct::Shares)];
    hostStores(changes: Array<Change>, count: Count) => [Host(HostAct::Stores)];
    // A readback of pages that changed, now that no work is under way.
    hostSees(src: Addr, size: Size) => [Host(HostAct::Sees)];
    // The host may have read results here, while other work kept them from being compared.
    hostGlimpses(src: Addr) => [Host(HostAct::Glimpses)];
    // The program may learn from it that its stream has got this far.
    hostEntersCallback(function: Hex64, data: Hex64) => [Host(HostAct::EntersCallback)];
    hostRanCallback(function: Hex64, data: Hex64, changes: Array<Change>, count: Count)
        => [Host(HostAct::RunsCallback)];
    // See `include/hrr.h`.
    hostAllocatesBlock(at: Addr, size: Size) => [Host(HostAct::AllocatesBlock)];
    hostFreesBlock(at: Addr) => [Host(HostAct::FreesBlock)];
    // It is the `nth` of its name. A range with the `id` 0 is on its thread's stack.
    hostEntersRange(name: Text, nth: Size, id: Size) => [Host(HostAct::EntersRange)];
    hostLeavesRange(id: Size) => [Host(HostAct::LeavesRange)];
    hostMarks(name: Text) => [Host(HostAct::Marks)];
    // The first record of a trace that lacks work. `kept` is how many of the last snapshots are whole.
    hostAwaitsWindow(kept: Size) => [Host(HostAct::Window)];
    hostBeginsSnapshot() => [Host(HostAct::Window)];
    hostEndsSnapshot() => [Host(HostAct::Window)];
    hostClosesWindow() => [Host(HostAct::Window)];
    hostChecksHipOutput(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [Host(HostAct::ComesTo("hipMemcpyDtoHAsync")), Checkpoint, copies(dst, src, size, ToHost), runs_on(stream)];
    hostChecksCudaOutput(dst: Addr, src: Addr, size: Size, stream: Stream)
        => [Host(HostAct::ComesTo("cuMemcpyDtoHAsync_v2")), Checkpoint, copies(dst, src, size, ToHost), runs_on(stream)];
    hostEditsHipNode(node: Node, params: In<hip::KernelNode>)
        => [Host(HostAct::ComesTo("hipGraphKernelNodeSetParams")), EditsGraph(GraphEdit::SetNode)];
    hostEditsCudaNode(node: Node, params: In<cuda::KernelNode>)
        => [Host(HostAct::ComesTo("cuGraphKernelNodeSetParams_v2")), EditsGraph(GraphEdit::SetNode)];
    // One of CUDA's libraries got the kernel, and set its shared memory, by a private way.
    hostFindsKernel(kernel: Out<Kernel>, module: Module, name: Text)
        => [Host(HostAct::ComesTo("cuModuleGetFunction")), names_kernel(kernel, module, name)];
    hostSetsUpKernel(kernel: Kernel, attribute: KernelAttribute, value: Int)
        => [Host(HostAct::ComesTo("cuFuncSetAttribute")), Sets];
}
