//! The `host*` records as typed values. This file and `table/host.rs` alone know their names and the
//! positions of their arguments.

use hrr_format::{Encoder, Value};

use crate::call::{Invocation, Membership, PEER_ADDRESS};
use crate::spec::{Element, HostRecordKind, Tensor};
use crate::table::host::Author;

/// A part of some host memory when tracking began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece<'a> {
    pub at: u64,
    pub size: u64,
    /// Bytes or a payload. [`Value::None`] stands for zeros.
    pub bytes: &'a Value,
}

/// Bytes of tracked host memory that changed. `before` and `after` are bytes or payloads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change<'a> {
    pub at: u64,
    pub size: u64,
    pub before: &'a Value,
    pub after: &'a Value,
    pub by: Author,
}

/// A stored list of [`Piece`]s, each made by [`Piece::store`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pieces<'a>(pub &'a [Value]);

/// A stored list of [`Change`]s, each made by [`Change::store`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Changes<'a>(pub &'a [Value]);

fn fields<const COUNT: usize>(of: &Value) -> [&Value; COUNT] {
    std::array::from_fn(|index| Value::nth(of.list(), index))
}

impl Piece<'_> {
    pub fn store(at: u64, size: u64, bytes: Value) -> Value {
        Value::List(vec![Value::Number(at), Value::Number(size), bytes])
    }
}

impl Change<'_> {
    pub fn store(at: u64, size: u64, before: Value, after: Value, by: Author) -> Value {
        let [at, size, by] = [at, size, by as u64].map(Value::Number);
        Value::List(vec![at, size, before, after, by])
    }
}

impl<'a> Pieces<'a> {
    pub fn iter(self) -> impl Iterator<Item = Piece<'a>> {
        self.0.iter().map(fields).map(|[at, size, bytes]| Piece {
            at: at.number(),
            size: size.number(),
            bytes,
        })
    }
}

impl<'a> Changes<'a> {
    pub fn iter(self) -> impl Iterator<Item = Change<'a>> {
        self.0.iter().map(fields).map(|[at, size, before, after, by]| Change {
            at: at.number(),
            size: size.number(),
            before,
            after,
            by: Author::of(by.number()),
        })
    }
}

/// Something that the host did, or that capture noted, with no call to the runtime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostRecord<'a> {
    /// From here on, changes to this host memory are recorded. It is `pageable` if the runtime
    /// neither allocated nor registered it.
    Tracks {
        at: u64,
        size: u64,
        is_pageable: bool,
        contents: Pieces<'a>,
    },
    Stores(Changes<'a>),
    /// A readback of tracked pages that the device changed, made while no work is in flight.
    ReadsBack {
        at: u64,
        size: u64,
    },
    /// The host may have read results here, while work in flight kept them from being compared.
    MayHaveRead {
        at: u64,
    },
    /// A stream's callback began, so the program may know that the stream has got this far.
    EntersCallback {
        function: u64,
        data: u64,
    },
    RanCallback {
        function: u64,
        data: u64,
        changes: Changes<'a>,
    },
    /// The program's own allocator hands out a block of an allocation.
    AllocatesBlock {
        at: u64,
        size: u64,
        /// Set if a framework has said what the block holds.
        tensor: Option<Tensor>,
    },
    DeclaresType {
        at: u64,
        size: u64,
        element: Element,
    },
    FreesBlock {
        at: u64,
    },
    /// A ROCTX or NVTX range, the `nth` of its name. One with the `id` 0 is on its thread's stack.
    EntersRange {
        name: &'a [u8],
        nth: u64,
        id: u64,
    },
    LeavesRange {
        id: u64,
    },
    Marks {
        name: &'a [u8],
    },
    /// This thread begins to exit the process, while another that has made calls is still alive.
    /// The runtime's destructors come next, so no other thread may be in a call from here on.
    Exits,
    /// A graph is about to be launched for the first time, and the pageable memory that one of its
    /// copies reads has changed since that copy was captured.
    ChangedSource {
        at: u64,
        size: u64,
    },
    /// The first record of a capture that leaves out work until its window opens. The last `kept`
    /// snapshots are whole.
    AwaitsWindow {
        kept: u64,
    },
    BeginsSnapshot,
    EndsSnapshot,
    ClosesWindow,
    /// A communicator's handle stands for this from now on. With the handle 0, the thread's next call
    /// is to join the communicator.
    KnowsRank {
        communicator: u64,
        membership: Membership,
    },
    /// Memory that an operation reads, as a hash, or has written. `node` is 0 outside a graph.
    /// Both are copies, so [`Invocation::host_record`] does not give them.
    Sends {
        node: u64,
        at: u64,
        size: u64,
        stream: u64,
    },
    Receives {
        node: u64,
        at: u64,
        size: u64,
        stream: u64,
    },
    /// The data of such a node, for the launch of its graph that comes next.
    FeedsNode {
        node: u64,
        size: u64,
    },
    /// The window has closed, so the rank's later operations are not in the trace.
    StopsCollectives,
    /// The first record of a rank that `--ranks` left out. It has only its calls to NCCL or RCCL.
    KeepsOnlyCollectives,
    /// A library got a kernel through a private interface. The record's output is the kernel.
    FindsKernel {
        module: u64,
        name: &'a [u8],
    },
    /// An attribute of such a kernel, as capture found it.
    SetsUpKernel {
        kernel: u64,
        attribute: u64,
        value: u64,
    },
}

impl HostRecord<'_> {
    /// The function name under which the record is stored.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tracks { .. } => "hostShares",
            Self::Stores(_) => "hostStores",
            Self::ReadsBack { .. } => "hostSees",
            Self::MayHaveRead { .. } => "hostGlimpses",
            Self::EntersCallback { .. } => "hostEntersCallback",
            Self::RanCallback { .. } => "hostRanCallback",
            Self::AllocatesBlock { tensor: None, .. } => "hostAllocatesBlock",
            Self::AllocatesBlock { tensor: Some(_), .. } => "hostAllocatesTensor",
            Self::DeclaresType { .. } => "hostDeclaresType",
            Self::FreesBlock { .. } => "hostFreesBlock",
            Self::EntersRange { .. } => "hostEntersRange",
            Self::LeavesRange { .. } => "hostLeavesRange",
            Self::Marks { .. } => "hostMarks",
            Self::Exits => "hostExits",
            Self::ChangedSource { .. } => "hostChangedSource",
            Self::AwaitsWindow { .. } => "hostAwaitsWindow",
            Self::BeginsSnapshot => "hostBeginsSnapshot",
            Self::EndsSnapshot => "hostEndsSnapshot",
            Self::ClosesWindow => "hostClosesWindow",
            Self::KnowsRank { .. } => "hostKnowsRank",
            Self::Sends { .. } => "hostSends",
            Self::Receives { .. } => "hostReceives",
            Self::FeedsNode { .. } => "hostFeedsNode",
            Self::StopsCollectives => "hostStopsCollectives",
            Self::KeepsOnlyCollectives => "hostKeepsOnlyCollectives",
            Self::FindsKernel { .. } => "hostFindsKernel",
            Self::SetsUpKernel { .. } => "hostSetsUpKernel",
        }
    }

    /// Encodes [`Self::args`] for the record of a block, without allocating. A framework makes more
    /// of those than launches.
    ///
    /// # Panics
    /// If the record is of another kind.
    #[inline]
    pub fn encode_block(&self, to: &mut Encoder) {
        let mut list = |len, numbers: &[u64]| {
            to.list(len);
            numbers.iter().for_each(|number| to.number(*number));
        };
        match *self {
            Self::FreesBlock { at } => list(1, &[at]),
            Self::AllocatesBlock { at, size, tensor: None } => list(2, &[at, size]),
            Self::AllocatesBlock { at, size, tensor: Some(tensor) } => {
                list(5, &[at, size, tensor.element as u64]);
                list(tensor.shape().len(), tensor.shape());
                to.number(tensor.shape().len() as u64);
            }
            _ => unreachable!("the record is of a block"),
        }
    }

    /// The arguments with which the record is stored.
    pub fn args(&self) -> Vec<Value> {
        let numbers = |all: &[u64]| all.iter().copied().map(Value::Number).collect::<Vec<_>>();
        let with_list = |head: &[u64], items: &[Value]| {
            let mut args = numbers(head);
            args.extend([Value::List(items.into()), Value::Number(items.len() as u64)]);
            args
        };
        let text = |name: &[u8]| Value::Bytes(name.into());
        match *self {
            Self::Tracks { at, size, is_pageable, contents } => {
                with_list(&[at, size, is_pageable.into()], contents.0)
            }
            Self::Stores(changes) => with_list(&[], changes.0),
            Self::RanCallback { function, data, changes } => {
                with_list(&[function, data], changes.0)
            }
            Self::ReadsBack { at, size } | Self::AllocatesBlock { at, size, tensor: None } => {
                numbers(&[at, size])
            }
            Self::AllocatesBlock { at, size, tensor: Some(tensor) } => {
                with_list(&[at, size, tensor.element as u64], &numbers(tensor.shape()))
            }
            Self::DeclaresType { at, size, element } => numbers(&[at, size, element as u64]),
            Self::MayHaveRead { at } | Self::FreesBlock { at } => numbers(&[at]),
            Self::EntersCallback { function, data } => numbers(&[function, data]),
            Self::EntersRange { name, nth, id } => {
                vec![text(name), Value::Number(nth), Value::Number(id)]
            }
            Self::LeavesRange { id } => numbers(&[id]),
            Self::Marks { name } => vec![text(name)],
            Self::ChangedSource { at, size } => numbers(&[at, size]),
            Self::AwaitsWindow { kept } => numbers(&[kept]),
            Self::KnowsRank { communicator, membership: Membership { id, rank, size } } => {
                numbers(&[communicator, id, rank.into(), size.into()])
            }
            Self::Sends { node, at, size, stream } => {
                numbers(&[PEER_ADDRESS + node, at, size, stream])
            }
            Self::Receives { node, at, size, stream } => {
                numbers(&[at, PEER_ADDRESS + node, size, stream])
            }
            Self::FeedsNode { node, size } => numbers(&[node, size]),
            Self::Exits
            | Self::BeginsSnapshot
            | Self::EndsSnapshot
            | Self::ClosesWindow
            | Self::StopsCollectives
            | Self::KeepsOnlyCollectives => Vec::new(),
            // The first argument is the place for the output. Any address but null will do.
            Self::FindsKernel { module, name } => {
                vec![Value::Number(1), Value::Number(module), text(name)]
            }
            Self::SetsUpKernel { kernel, attribute, value } => numbers(&[kernel, attribute, value]),
        }
    }
}

impl<'a> Invocation<'a> {
    /// The typed form of a host record. It is `None` for a call, and for a record that is replayed
    /// as a call, whose effects say what it does.
    pub fn host_record(&self) -> Option<HostRecord<'a>> {
        use HostRecord::*;
        let act = self.function.host_record_kind()?;
        let [a, b, c, d] = std::array::from_fn(|index| Value::nth(self.args, index));
        let (first, second) = (a.number(), b.number());
        Some(match act {
            HostRecordKind::Tracks => Tracks {
                at: first,
                size: second,
                is_pageable: c.number() != 0,
                contents: Pieces(d.list()),
            },
            HostRecordKind::Stores => Stores(Changes(a.list())),
            HostRecordKind::ReadsBack => ReadsBack { at: first, size: second },
            HostRecordKind::MayHaveRead => MayHaveRead { at: first },
            HostRecordKind::EntersCallback => EntersCallback { function: first, data: second },
            HostRecordKind::RanCallback => {
                RanCallback { function: first, data: second, changes: Changes(c.list()) }
            }
            HostRecordKind::AllocatesBlock => {
                let shape = d.list().iter().map(Value::number);
                let tensor = Element::numbered(c.number()).map(|it| Tensor::new(it, shape));
                AllocatesBlock { at: first, size: second, tensor }
            }
            HostRecordKind::DeclaresType => {
                DeclaresType { at: first, size: second, element: Element::numbered(c.number())? }
            }
            HostRecordKind::FreesBlock => FreesBlock { at: first },
            HostRecordKind::EntersRange => {
                EntersRange { name: a.bytes(), nth: second, id: c.number() }
            }
            HostRecordKind::LeavesRange => LeavesRange { id: first },
            HostRecordKind::Marks => Marks { name: a.bytes() },
            HostRecordKind::Exits => Exits,
            HostRecordKind::ChangedSource => ChangedSource { at: first, size: second },
            HostRecordKind::Window => {
                let all =
                    [AwaitsWindow { kept: first }, BeginsSnapshot, EndsSnapshot, ClosesWindow];
                all.into_iter().find(|it| it.name() == self.function.spec.name)?
            }
            HostRecordKind::KnowsRank => {
                let [rank, size] = [c, d].map(|it| it.number() as u32);
                KnowsRank { communicator: first, membership: Membership { id: second, rank, size } }
            }
            HostRecordKind::FeedsNode => FeedsNode { node: first, size: second },
            HostRecordKind::StopsCollectives => StopsCollectives,
            HostRecordKind::KeepsOnlyCollectives => KeepsOnlyCollectives,
            HostRecordKind::ReplayedAs(_) => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::HostRecord::*;
    use super::*;
    use crate::table::Function;

    #[test]
    fn each_record_fits_its_entry_and_reads_back_as_it_was_stored() {
        let (old, new) = (Value::Bytes(vec![1, 2]), Value::Bytes(vec![3, 4]));
        let changes = [Change::store(8, 2, old.clone(), new.clone(), Author::Both)];
        let pieces = [Piece::store(8, 2, old.clone())];
        let (changes, contents, name) = (Changes(&changes), Pieces(&pieces), &b"step"[..]);
        let change = Change { at: 8, size: 2, before: &old, after: &new, by: Author::Both };
        assert!(changes.iter().eq([change]));
        assert!(contents.iter().eq([Piece { at: 8, size: 2, bytes: &old }]));
        for record in [
            Tracks { at: 8, size: 16, is_pageable: true, contents },
            Stores(changes),
            ReadsBack { at: 8, size: 16 },
            MayHaveRead { at: 8 },
            EntersCallback { function: 1, data: 2 },
            RanCallback { function: 1, data: 2, changes },
            AllocatesBlock { at: 8, size: 16, tensor: None },
            AllocatesBlock { at: 8, size: 16, tensor: Some(Tensor::new(Element::F16, [2, 4])) },
            DeclaresType { at: 8, size: 16, element: Element::F32 },
            FreesBlock { at: 8 },
            EntersRange { name, nth: 3, id: 4 },
            LeavesRange { id: 4 },
            Marks { name },
            Exits,
            ChangedSource { at: 8, size: 4 },
            AwaitsWindow { kept: 2 },
            BeginsSnapshot,
            EndsSnapshot,
            ClosesWindow,
            KnowsRank { communicator: 1, membership: Membership { id: 2, rank: 3, size: 4 } },
            Sends { node: 1, at: 8, size: 4, stream: 3 },
            Receives { node: 0, at: 8, size: 4, stream: 3 },
            FeedsNode { node: 1, size: 4 },
            StopsCollectives,
            KeepsOnlyCollectives,
            FindsKernel { module: 5, name },
            SetsUpKernel { kernel: 6, attribute: 8, value: 9 },
        ] {
            let (function, args) = (Function::named(record.name()).unwrap(), record.args());
            assert_eq!(args.len(), function.spec.params.len(), "{record:?}");
            let is_call = matches!(
                record,
                FindsKernel { .. } | SetsUpKernel { .. } | Sends { .. } | Receives { .. }
            );
            let read = Invocation { function, args: &args, outputs: &[] }.host_record();
            assert_eq!(read, (!is_call).then_some(record));
        }
    }
}
