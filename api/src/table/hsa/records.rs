//! What a program does through HSA with no call: the packets that it writes, and what it learns of
//! symbols and signals. Capture writes these records. Traces store their names, so those cannot change.

use hrr_format::Value;

use crate::spec::Agent;
use crate::table::words::*;

const UNKNOWN_PACKET: &str = "hrr does not know this type of packet";

calls! {
    // The kernel's argument segment is `args` and then `hidden`.
    aqlKernelDispatch(queue: Stream, kernel: Kernel, items: Dim3, block: Dim3, shared: Uint, stack: Uint,
        args: PackedArgs, hidden: Bytes, hidden_size: LongCount, header: PacketHeader, done: Event)
        -> Nothing => [Launches, runs_on(queue), is_packet(header), signals(done)];
    // Also a barrier that waits for one signal of several, or for some value: a replay waits for all
    // the work of those signals.
    aqlBarrier(queue: Stream, count: Count, after: Array<Event>, header: PacketHeader, done: Event)
        -> Nothing => [runs_on(queue), is_packet(header), signals_after(after, done)];
    aqlOtherPacket(queue: Stream, header: PacketHeader) -> Nothing => [NotReplayable(UNKNOWN_PACKET)];

    hostFindsHsaKernel(kernel: Out<Kernel>, executable: Module, name: Text, agent: AgentId)
        => [Host(HostRecordKind::ReplayedAs("hostFindsHsaKernel")), names_kernel(kernel, executable, name)];
    hostFindsHsaVariable(ptr: Out<Addr>, size: Out<Size>, executable: Module, name: Text, agent: AgentId)
        => [Host(HostRecordKind::ReplayedAs("hostFindsHsaVariable")), allocates(ptr, size, Variable)];
    hostSeesSignal(signal: Event) => [Host(HostRecordKind::ReplayedAs("hostSeesSignal")), WaitsForEvent];
    hostWaitsForQueues() => [Host(HostRecordKind::ReplayedAs("hostWaitsForQueues")), WaitsForDevice];
}

/// One of these records, as capture writes it.
#[derive(Clone, Copy)]
pub enum QueueRecord<'a> {
    Dispatch {
        queue: u64,
        kernel: u64,
        items: [u32; 3],
        block: [u32; 3],
        shared: u32,
        stack: u32,
        args: &'a [u8],
        hidden: &'a [u8],
        header: u32,
        done: u64,
    },
    Barrier {
        queue: u64,
        after: &'a [u64],
        header: u32,
        done: u64,
    },
    OtherPacket {
        queue: u64,
        header: u32,
    },
    FindsKernel {
        kernel: u64,
        executable: u64,
        name: &'a [u8],
        agent: Agent,
    },
    FindsVariable {
        at: u64,
        size: u64,
        executable: u64,
        name: &'a [u8],
        agent: Agent,
    },
    /// The program has learnt that the signal's work is done, in a handler or from a wait for many.
    SeesSignal(u64),
}

impl QueueRecord<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dispatch { .. } => "aqlKernelDispatch",
            Self::Barrier { .. } => "aqlBarrier",
            Self::OtherPacket { .. } => "aqlOtherPacket",
            Self::FindsKernel { .. } => "hostFindsHsaKernel",
            Self::FindsVariable { .. } => "hostFindsHsaVariable",
            Self::SeesSignal(_) => "hostSeesSignal",
        }
    }

    pub fn args(self) -> Vec<Value> {
        use Value::{List, Number};
        // Any address but null will do for the place of an output.
        const PLACE: Value = Number(1);
        let (small, bytes) = (|it: u32| Number(it.into()), |it: &[u8]| Value::Bytes(it.into()));
        match self {
            Self::Dispatch {
                queue,
                kernel,
                items,
                block,
                shared,
                stack,
                args,
                hidden,
                header,
                done,
            } => vec![
                Number(queue),
                Number(kernel),
                List(items.map(small).into()),
                List(block.map(small).into()),
                small(shared),
                small(stack),
                bytes(args),
                bytes(hidden),
                Number(hidden.len() as u64),
                small(header),
                Number(done),
            ],
            Self::Barrier { queue, after, header, done } => {
                let (count, after) = (after.len() as u64, after.iter().copied().map(Number));
                vec![
                    Number(queue),
                    Number(count),
                    List(after.collect()),
                    small(header),
                    Number(done),
                ]
            }
            Self::OtherPacket { queue, header } => vec![Number(queue), small(header)],
            Self::FindsKernel { executable, name, agent, .. } => {
                vec![PLACE, Number(executable), bytes(name), Number(agent.stored())]
            }
            Self::FindsVariable { executable, name, agent, .. } => {
                vec![PLACE, PLACE, Number(executable), bytes(name), Number(agent.stored())]
            }
            Self::SeesSignal(signal) => vec![Number(signal)],
        }
    }

    pub fn outputs(self) -> Vec<Value> {
        match self {
            Self::FindsKernel { kernel, .. } => vec![Value::Number(kernel)],
            Self::FindsVariable { at, size, .. } => [at, size].map(Value::Number).into(),
            _ => Vec::new(),
        }
    }
}
