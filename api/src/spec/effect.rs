//! What a call does, and the typed constructors with which the table says so.

use std::marker::PhantomData;

use crate::spec::kind::{
    Addr, Array, Backing, Context, Event, Extent, Graph, Hex64, In, InOut, Int, Kernel, LongCount,
    Module, Node, Out, PitchedPtr, PoolId, Size, Stream, Symbol, Text, Token,
};
use crate::spec::names::{CopyKind, Grain, PacketHeader, StreamFlags};

/// The kinds of allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Device,
    /// A `__device__` variable: its module owns it, and gives it its first bytes.
    Variable,
    Pinned,
    /// Memory that the program allocated itself, and then pinned with `hipHostRegister`.
    Registered,
    Managed,
    /// From a stream-ordered pool.
    Pooled,
    /// Allocated anew by each launch of a graph, always at the same address.
    OfGraph,
    /// Reserved addresses, to which the program maps memory itself.
    Virtual,
    /// Memory of another process, opened through IPC.
    Imported,
}

impl Memory {
    pub fn is_host_visible(self) -> bool {
        matches!(self, Self::Pinned | Self::Registered | Self::Managed)
    }
}

/// How a linear copy tells which of its sides are device memory.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// The parameter with this index is a `hipMemcpyKind`.
    Given(usize),
    Inferred,
    ToDevice,
    ToHost,
    OnDevice,
}

/// How a call describes its copy. Numbers are the indices of parameters.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// A side with no address is a symbol or an array.
    Linear { to: Option<usize>, from: Option<usize>, len: usize, direction: Direction },
    /// Each side is an address and a pitch, or else an array.
    Pitched {
        to: Option<[usize; 2]>,
        from: Option<[usize; 2]>,
        width: usize,
        height: usize,
        kind: usize,
    },
    /// Each struct in this parameter that has a `src` and a `dst` describes one copy.
    Described(usize),
    /// Lists of addresses and of lengths.
    Listed { to: usize, from: usize, len: usize },
    /// Each side is a struct with an address and its pitches, and a corner.
    Boxed { to: [usize; 2], from: [usize; 2], extent: usize },
}

/// What a fill covers. Numbers are the indices of parameters, but `element` is in bytes.
#[derive(Clone, Copy, Debug)]
pub enum Area {
    Linear {
        to: usize,
        count: usize,
        element: u64,
    },
    Pitched {
        to: usize,
        pitch: usize,
        width: usize,
        height: usize,
        element: u64,
    },
    Volume {
        to: usize,
        extent: usize,
    },
    /// One value, which the host may be waiting to see.
    Value {
        to: usize,
        value: usize,
        element: u64,
    },
}

/// The kinds of host record: things that the host did with no call to the runtime.
/// [`crate::HostRecord`] has their values and meanings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostRecordKind {
    Tracks,
    Stores,
    ReadsBack,
    MayHaveRead,
    EntersCallback,
    RanCallback,
    /// An allocator of the program hands out a part of an allocation, or takes it back.
    AllocatesBlock,
    FreesBlock,
    DeclaresType,
    /// A marker of ROCTX or NVTX.
    EntersRange,
    LeavesRange,
    Marks,
    Exits,
    ChangedSource,
    /// A note on a capture window. `hrr capture` cuts the trace by these notes, and then drops
    /// them.
    Window,
    KnowsRank,
    FeedsNode,
    StopsCollectives,
    KeepsOnlyCollectives,
    /// Replay issues the call of this name, which takes the same arguments.
    ReplayedAs(&'static str),
}

/// How a call changes its thread's stack of current contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextSwitch {
    Set,
    Push,
    Pop,
}

/// How a call changes a graph. A call that adds a node is known by its `after` parameter instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphEdit {
    /// Makes an empty graph.
    Create,
    AddEdges,
    RemoveEdges,
    /// Replaces the work of an existing node.
    SetNode,
    /// Changes the graph, or lets the program change it, in a way that analysis does not follow.
    Unfollowed,
}

/// Which ranks an operation moves data between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    AllReduce,
    Reduce,
    ReduceScatter,
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    AllToAll,
    /// Each pair of ranks has its own count.
    AllToAllVaried,
    Send,
    Receive,
    /// These two move no data, but all ranks must take part in them as in any collective.
    Split,
    Join,
}

/// What a call of NCCL or RCCL does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Makes this rank's part of a new communicator.
    Joins,
    /// Makes all ranks of a communicator, one for each of some devices.
    JoinsAll,
    /// Makes a communicator of some ranks of another. Only those ranks call it.
    Derives,
    Operates(Pattern),
    /// The thread's operations are only noted from here on, and queued when its last group ends.
    BeginsGroup,
    EndsGroup,
    /// Ends a group, and queues nothing.
    DropsGroup,
    /// Tells whether a communicator that does not block has queued its work.
    Polls,
    /// Touches none of the program's data.
    Manages,
}

/// One thing that a call does. Numbers are the indices of parameters.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// Changes nothing on the GPU or in what later calls do, so it is not replayed.
    Query,
    /// The query succeeds only if the GPU has reached all its events, so it works as a poll.
    NeedsEventsReached,
    /// No replay can issue the call, for this reason.
    NotReplayable(&'static str),
    /// The entry is a host record, and not a call to the runtime.
    Host(HostRecordKind),
    /// Asks whether work is done. Replay skips a poll that said "not ready", and issues the waiting
    /// call of this name for one that said "done".
    Polls(&'static str),
    /// Allocates `len` bytes, or `len` bytes for each row.
    Allocates {
        at: usize,
        len: usize,
        rows: Option<usize>,
        memory: Memory,
    },
    AllocatesVolume {
        at: usize,
        extent: usize,
    },
    /// The parameter may describe a node that allocates: see `AllocationNode` in the table.
    AllocatesInGraph(usize),
    /// The memory that the call allocates has contents from the start, so replay must not fill it.
    Initialises,
    /// This `hipExtMallocWithFlags` flag may ask for memory that the host reaches.
    OfGrain(usize),
    /// The address at which the program would like its reservation to start.
    Hints(usize),
    /// Gives the address of another process's memory. Capture adds its size to the outputs.
    Imports(usize),
    /// Makes physical memory that a later call maps.
    CreatesBacking,
    Maps {
        at: usize,
        len: usize,
        backing: usize,
    },
    /// Sets who may use mapped memory.
    Permits {
        at: usize,
        len: usize,
    },
    /// Works only on memory from the allocator that the program used, so replay cannot substitute
    /// mapped memory.
    NeedsOwnAllocation,
    EnablesPeer,
    /// This parameter gives the element format of the array or mipmap that the call makes. It is a
    /// descriptor or another mipmap.
    Formats(usize),
    /// Gives the address of a registered variable.
    Locates {
        at: usize,
        symbol: usize,
    },
    Frees(usize),
    Destroys(usize),
    /// The handle is the primary context of this device.
    Retains {
        context: usize,
        device: usize,
    },
    /// Gives the device's address for host memory.
    Aliases {
        device: usize,
        host: usize,
    },
    CreatesStream {
        stream: usize,
        flags: usize,
    },
    /// The symbol stands for the variable of this name and size.
    Declares {
        symbol: usize,
        name: usize,
        len: usize,
    },
    /// The handle stands for the kernel of this name, in this module.
    Names {
        kernel: usize,
        module: usize,
        name: usize,
    },
    /// The first handle stands for the same kernel as the second.
    SameKernel(usize, usize),
    /// The call's work goes on the streams in this parameter. Without this effect, work goes on the
    /// null stream.
    RunsOn(usize),
    Copies(Shape),
    /// Writes memory with values that its arguments give.
    Fills(Area),
    Launches,
    /// Sets up a launch that a later call of the thread makes.
    Configures,
    /// Launches on the stream that the thread last configured.
    LaunchesAsConfigured,
    /// Later work waits for the call's event. Any other call that queues work records the events
    /// that it is given.
    AwaitsEvent,
    /// Makes this device the thread's current one.
    Selects(usize),
    /// A copy that capture made, to hash what the thread's last launch may have written.
    Checkpoint,
    /// The call's stream waits until memory holds some value.
    AwaitsValue,
    /// The call's copies run as a batch. Capture cannot put a callback behind each, so it tracks
    /// their host memory instead.
    Batched,
    /// The call only describes work, which a graph will run.
    InGraph,
    LaunchesGraph,
    /// Reads the nodes of this graph as they stand.
    ReadsGraph(usize),
    /// Gives the program pointers to the arguments inside this node.
    HandsOutArguments(usize),
    BeginsCapture(usize),
    EndsCapture(usize),
    /// The call is complete when it returns if it touches host memory. If it touches only device
    /// memory, it may not be.
    BlocksForHost,
    WaitsForStream(usize),
    WaitsForEvent,
    WaitsForDevice,
    /// Destroys all the device's allocations.
    Resets,
    /// Sets an attribute or a setting, so that to repeat the call changes nothing.
    Sets,
    /// Returns handles of objects that exist already, and that the program may have seen before.
    Finds,
    SelectsContext(ContextSwitch),
    CreatesContext,
    /// Destroys a context or drops a reference to one, so all that the context owns may go.
    EndsContext,
    /// Drops a reference to the primary context of this device. The context ends with the last.
    Releases(usize),
    EditsGraph(GraphEdit),
    /// Returns the node of a cloned graph that corresponds to a node of the original.
    FindsInClone,
    /// The graph node that the call describes waits for its event, and does not record it.
    DescribesWait,
    /// Changes how graphs are captured or given memory, without naming a graph.
    AffectsGraphs,
    /// Supplies one argument of the launch that the thread has configured.
    SetsArgument,
    Unmaps {
        at: usize,
        len: usize,
    },
    /// The memory is the host's or a device's, as this pool is.
    FromPool(usize),
    /// Gives the address at which devices reach the host memory that the call registers. A trace has
    /// the host's address wherever the program used that one.
    Locks(usize),
    /// The first module is made of the code of the second.
    SameCode(usize, usize),
    /// The symbols of this module have their addresses from now on.
    Freezes(usize),
    /// Makes a queue that the program writes packets into.
    CreatesQueue(usize),
    /// The entry is a packet in such a queue, and this parameter is its header.
    IsPacket(usize),
    /// The work waits for the signals in `after`, and lowers `done` when it ends. No other order
    /// holds, but what a packet's header asks for.
    Signalled {
        after: Option<usize>,
        done: usize,
    },
    /// The copy or fill waits for no other work, and is complete when the call returns.
    Synchronous,
    /// The host changes this signal. If that is a doorbell, the call submits the queue's packets.
    SetsSignal(usize),
    /// The program may learn from the call that the work of any of its signals is done.
    WatchesSignals,
    /// The runtime will call `function` when the signal's work is done.
    AttachesHandler {
        signal: usize,
        function: usize,
    },
    /// The call is one of NCCL or RCCL. A replay does not issue it.
    Communicates(Step),
    /// A copy that capture made of what an operation sends to other ranks, or receives from them.
    Exchanges,
}

impl Effect {
    /// Whether the effect only changes a setting or returns an existing handle. It makes no memory
    /// and queues no work, so the fast paths of capture and replay need do nothing about it.
    pub fn is_passive(self) -> bool {
        use Effect::*;
        matches!(self, Sets | Finds | Selects(_) | SelectsContext(_))
    }
}

/// A parameter of type `T`, as the effects in the table name it.
pub struct Arg<T>(pub usize, PhantomData<T>);

impl<T> Arg<T> {
    pub const fn next(count: &mut usize) -> Self {
        *count += 1;
        Self(*count - 1, PhantomData)
    }
}

impl<T> Clone for Arg<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Arg<T> {}

/// A parameter that gives a value of type `T`, whether the caller or the call supplies it.
pub trait Gives<T> {}
impl<T> Gives<T> for T {}
impl<T> Gives<T> for Out<T> {}
impl<T> Gives<T> for Token<T> {}
impl Gives<Size> for LongCount {}

/// A parameter that names streams: a stream, or structs that each have one.
pub trait Streams {}
impl Streams for Stream {}

/// A struct that describes a copy.
pub trait Description {}
impl<T: Description> Description for In<T> {}
impl<T: Description> Description for InOut<T> {}
impl<T: Description> Description for Array<T> {}

pub const fn allocates(
    at: Arg<impl Gives<Addr>>,
    len: Arg<impl Gives<Size>>,
    memory: Memory,
) -> Effect {
    Effect::Allocates { at: at.0, len: len.0, rows: None, memory }
}

pub const fn allocates_rows(at: Arg<Out<Addr>>, pitch: Arg<Out<Size>>, rows: Arg<Size>) -> Effect {
    Effect::Allocates { at: at.0, len: pitch.0, rows: Some(rows.0), memory: Memory::Device }
}

pub const fn allocates_volume(at: Arg<Out<PitchedPtr>>, extent: Arg<Extent>) -> Effect {
    Effect::AllocatesVolume { at: at.0, extent: extent.0 }
}

pub const fn locates(at: Arg<Out<Addr>>, symbol: Arg<Symbol>) -> Effect {
    Effect::Locates { at: at.0, symbol: symbol.0 }
}

pub const fn allocates_in_graph<T>(node: Arg<T>) -> Effect {
    Effect::AllocatesInGraph(node.0)
}

pub const fn of_grain(flags: Arg<Grain>) -> Effect {
    Effect::OfGrain(flags.0)
}

pub const fn hints(address: Arg<Hex64>) -> Effect {
    Effect::Hints(address.0)
}

pub const fn imports(at: Arg<Out<Addr>>) -> Effect {
    Effect::Imports(at.0)
}

pub const fn maps(at: Arg<Addr>, len: Arg<Size>, backing: Arg<Backing>) -> Effect {
    Effect::Maps { at: at.0, len: len.0, backing: backing.0 }
}

pub const fn unmaps(at: Arg<Addr>, len: Arg<Size>) -> Effect {
    Effect::Unmaps { at: at.0, len: len.0 }
}

pub const fn permits(at: Arg<Addr>, len: Arg<Size>) -> Effect {
    Effect::Permits { at: at.0, len: len.0 }
}

pub const fn formats<T>(like: Arg<T>) -> Effect {
    Effect::Formats(like.0)
}

pub const fn reads_graph(graph: Arg<Graph>) -> Effect {
    Effect::ReadsGraph(graph.0)
}

pub const fn hands_out_arguments(node: Arg<Node>) -> Effect {
    Effect::HandsOutArguments(node.0)
}

pub const fn begins_capture(stream: Arg<Stream>) -> Effect {
    Effect::BeginsCapture(stream.0)
}

pub const fn ends_capture(stream: Arg<Stream>) -> Effect {
    Effect::EndsCapture(stream.0)
}

pub const fn selects(device: Arg<Int>) -> Effect {
    Effect::Selects(device.0)
}

pub const fn frees(at: Arg<Addr>) -> Effect {
    Effect::Frees(at.0)
}

pub const fn destroys<T>(handle: Arg<T>) -> Effect {
    Effect::Destroys(handle.0)
}

pub const fn retains(context: Arg<Out<Context>>, device: Arg<Int>) -> Effect {
    Effect::Retains { context: context.0, device: device.0 }
}

pub const fn releases(device: Arg<Int>) -> Effect {
    Effect::Releases(device.0)
}

pub const fn aliases(device: Arg<Out<Addr>>, host: Arg<Addr>) -> Effect {
    Effect::Aliases { device: device.0, host: host.0 }
}

pub const fn creates(stream: Arg<Out<Stream>>, flags: Arg<StreamFlags>) -> Effect {
    Effect::CreatesStream { stream: stream.0, flags: flags.0 }
}

pub const fn names_kernel(
    kernel: Arg<impl Gives<Kernel>>,
    module: Arg<Module>,
    name: Arg<Text>,
) -> Effect {
    Effect::Names { kernel: kernel.0, module: module.0, name: name.0 }
}

pub const fn declares(symbol: Arg<Token<Symbol>>, name: Arg<Text>, len: Arg<Size>) -> Effect {
    Effect::Declares { symbol: symbol.0, name: name.0, len: len.0 }
}

pub const fn same_kernel(new: Arg<Out<Kernel>>, known: Arg<Kernel>) -> Effect {
    Effect::SameKernel(new.0, known.0)
}

pub const fn runs_on(streams: Arg<impl Streams>) -> Effect {
    Effect::RunsOn(streams.0)
}

pub const fn waits_for(stream: Arg<Stream>) -> Effect {
    Effect::WaitsForStream(stream.0)
}

pub const fn by(kind: Arg<CopyKind>) -> Direction {
    Direction::Given(kind.0)
}

pub const fn copies(
    to: Arg<Addr>,
    from: Arg<Addr>,
    len: Arg<Size>,
    direction: Direction,
) -> Effect {
    Effect::Copies(Shape::Linear { to: Some(to.0), from: Some(from.0), len: len.0, direction })
}

/// A copy to a symbol or an array.
pub const fn copies_in(from: Arg<Addr>, len: Arg<Size>, direction: Direction) -> Effect {
    Effect::Copies(Shape::Linear { to: None, from: Some(from.0), len: len.0, direction })
}

/// A copy from a symbol or an array.
pub const fn copies_out(to: Arg<Addr>, len: Arg<Size>, direction: Direction) -> Effect {
    Effect::Copies(Shape::Linear { to: Some(to.0), from: None, len: len.0, direction })
}

pub const fn copies_rows(
    (to, to_pitch): (Arg<Addr>, Arg<Size>),
    (from, from_pitch): (Arg<Addr>, Arg<Size>),
    (width, height): (Arg<Size>, Arg<Size>),
    kind: Arg<CopyKind>,
) -> Effect {
    let (to, from) = (Some([to.0, to_pitch.0]), Some([from.0, from_pitch.0]));
    Effect::Copies(Shape::Pitched { to, from, width: width.0, height: height.0, kind: kind.0 })
}

pub const fn copies_rows_in(
    (from, pitch): (Arg<Addr>, Arg<Size>),
    (width, height): (Arg<Size>, Arg<Size>),
    kind: Arg<CopyKind>,
) -> Effect {
    let (to, from) = (None, Some([from.0, pitch.0]));
    Effect::Copies(Shape::Pitched { to, from, width: width.0, height: height.0, kind: kind.0 })
}

pub const fn copies_rows_out(
    (to, pitch): (Arg<Addr>, Arg<Size>),
    (width, height): (Arg<Size>, Arg<Size>),
    kind: Arg<CopyKind>,
) -> Effect {
    let (to, from) = (Some([to.0, pitch.0]), None);
    Effect::Copies(Shape::Pitched { to, from, width: width.0, height: height.0, kind: kind.0 })
}

pub const fn copies_between_arrays(len: Arg<Size>) -> Effect {
    Effect::Copies(Shape::Linear {
        to: None,
        from: None,
        len: len.0,
        direction: Direction::OnDevice,
    })
}

pub const fn copies_as(description: Arg<impl Description>) -> Effect {
    Effect::Copies(Shape::Described(description.0))
}

pub const fn copies_each(
    to: Arg<Array<Addr>>,
    from: Arg<Array<Addr>>,
    len: Arg<Array<Size>>,
) -> Effect {
    Effect::Copies(Shape::Listed { to: to.0, from: from.0, len: len.0 })
}

pub const fn fills(to: Arg<Addr>, count: Arg<Size>, element: u64) -> Effect {
    Effect::Fills(Area::Linear { to: to.0, count: count.0, element })
}

pub const fn fills_rows(
    (to, pitch): (Arg<Addr>, Arg<Size>),
    (width, height): (Arg<Size>, Arg<Size>),
    element: u64,
) -> Effect {
    Effect::Fills(Area::Pitched {
        to: to.0,
        pitch: pitch.0,
        width: width.0,
        height: height.0,
        element,
    })
}

pub const fn fills_volume(to: Arg<PitchedPtr>, extent: Arg<Extent>) -> Effect {
    Effect::Fills(Area::Volume { to: to.0, extent: extent.0 })
}

pub const fn stores<T>(to: Arg<Addr>, value: Arg<T>, element: u64) -> Effect {
    Effect::Fills(Area::Value { to: to.0, value: value.0, element })
}

pub const fn from_pool(pool: Arg<PoolId>) -> Effect {
    Effect::FromPool(pool.0)
}

pub const fn locks(device: Arg<Out<Hex64>>) -> Effect {
    Effect::Locks(device.0)
}

pub const fn same_code(new: Arg<Module>, known: Arg<Module>) -> Effect {
    Effect::SameCode(new.0, known.0)
}

pub const fn freezes(module: Arg<Module>) -> Effect {
    Effect::Freezes(module.0)
}

pub const fn creates_queue(queue: Arg<Out<Stream>>) -> Effect {
    Effect::CreatesQueue(queue.0)
}

pub const fn is_packet(header: Arg<PacketHeader>) -> Effect {
    Effect::IsPacket(header.0)
}

pub const fn signals(done: Arg<Event>) -> Effect {
    Effect::Signalled { after: None, done: done.0 }
}

pub const fn signals_after(after: Arg<Array<Event>>, done: Arg<Event>) -> Effect {
    Effect::Signalled { after: Some(after.0), done: done.0 }
}

pub const fn sets_signal(signal: Arg<Event>) -> Effect {
    Effect::SetsSignal(signal.0)
}

pub const fn attaches_handler<T>(signal: Arg<Event>, function: Arg<T>) -> Effect {
    Effect::AttachesHandler { signal: signal.0, function: function.0 }
}

pub const fn copies_box<Side, Triple>(
    to: (Arg<Side>, Arg<Triple>),
    from: (Arg<Side>, Arg<Triple>),
    extent: Arg<Triple>,
) -> Effect {
    let (to, from) = ([to.0.0, to.1.0], [from.0.0, from.1.0]);
    Effect::Copies(Shape::Boxed { to, from, extent: extent.0 })
}
