//! The memory that one piece of work touches. For a copy or a fill that is exact. For a kernel it
//! is guessed from the arguments, unless a replay observed the kernel.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use hrr_api::code_object::Argument;
use hrr_api::{
    Dispatch, Effect, Element, Function, Invocation, KernelFinding, Location, Object, Ranges, Side,
    Tensor, Transfer,
};
use hrr_format::{Call, Error, Trace};

use super::Model;
use super::kernel::{Kernel, Parameter};
use super::memory::{Pointer, PointerSource};

/// A copy with more rows counts as one uncertain access, from its first byte to its last.
const MAX_ROWS: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
}

#[derive(Clone)]
pub struct Access {
    pub range: Range<u64>,
    pub kind: AccessKind,
    pub is_certain: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum WorkKind {
    Copy,
    Kernel,
    Checkpoint,
    /// An allocation or a free in stream order.
    Lifetime,
    /// A graph that could not be followed.
    Opaque,
    /// An event, a wait or a callback.
    #[default]
    Ordering,
}

/// What a call says of one of its addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OperandKind {
    Device,
    Host,
    /// The runtime works it out from the address, as with `hipMemcpyDefault`.
    Inferred,
}

/// An address that a copy, a fill or a failed free was given.
#[derive(Clone)]
pub struct Operand {
    /// From the address to the last byte that the call covers.
    pub range: Range<u64>,
    pub kind: OperandKind,
}

/// A buffer that a kernel is given, as things stood when its launch was described.
#[derive(Clone)]
pub struct Given {
    /// The address that the kernel gets, and the end of the block or allocation that it is in.
    pub onwards: Range<u64>,
    /// A whole block, or the part of an allocation that the kernel is guessed to use.
    pub range: Range<u64>,
    /// The call that made the block or the allocation.
    pub made_by: u64,
    pub may_write: bool,
    pub tensor: Option<Tensor>,
    /// What the kernel's signature says of its elements.
    pub element: Option<Element>,
}

/// The part of a piece of work that only a kernel's launch has.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Rc<Kernel>,
    /// The words of the arguments that may be pointers, each with its argument's type and size.
    pub pointers: Vec<(Pointer, Parameter, usize)>,
    pub buffers: Vec<Given>,
    /// The bytes of each argument. They are kept only for a graph's node, to match it with its
    /// dispatch.
    pub arguments: Vec<Vec<u8>>,
    /// Whether a replay saw what the kernel touched.
    pub is_observed: bool,
    /// The address at which the kernel faulted in that replay.
    pub fault: Option<u64>,
    /// Whether that replay followed the values that the kernel loaded from unwritten memory.
    pub follows_values: bool,
    /// Its mistakes in that replay.
    pub findings: Vec<KernelFinding>,
}

/// What a piece of work has in common with its repeats in a loop.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct WorkKey {
    pub function: usize,
    pub kernel: u64,
    pub stack: u32,
}

/// A copy, a fill, a kernel launch or anything else that is queued on a stream or held in a graph's
/// node.
#[derive(Clone, Default)]
pub struct Work {
    /// The call that described the work. For a graph's node, that is not the call that runs it.
    pub call: u64,
    /// For a node that was edited: the call that added it, and those that set its attributes.
    pub earlier_calls: Vec<u64>,
    pub key: WorkKey,
    pub kind: WorkKind,
    /// The reads come before the writes.
    pub accesses: Vec<Access>,
    pub operands: Vec<Operand>,
    /// For a graph's node: each address that it holds, and the call that had allocated the memory
    /// there when the node was described.
    pub held: Vec<(u64, u64)>,
    /// The whole blocks or allocations that a kernel's arguments point into or beside, and whether it may
    /// write to each.
    pub reach: Vec<(Range<u64>, bool)>,
    pub launch: Option<Launch>,
    /// Whether the call looks synchronous. On device memory it may still return at once.
    pub looks_synchronous: bool,
    /// Whether it stands for what a collective sent or received.
    pub is_exchange: bool,
}

/// Every address in an allocation that some kernel is given. Programs and frameworks cut several
/// arrays from one allocation, so a kernel is guessed to stop short of the next such address.
pub fn kernel_pointers(trace: &Trace) -> Result<BTreeSet<u64>, Error> {
    let (functions, mut allocations, mut kernel_pointers) =
        (Function::all_of(trace), Ranges::new(), BTreeSet::new());
    for call in trace.calls() {
        let call = call?;
        let Some(function) = functions[call.function].filter(|it| !it.is_query()) else { continue };
        let call = Invocation::of(function, &call);
        call.allocation().map(|new| allocations.insert(new.address, new.len, ()));
        let words = call.kernel_words().into_iter().map(|(.., word)| word);
        kernel_pointers.extend(words.filter(|word| allocations.at(*word).is_some()));
    }
    Ok(kernel_pointers)
}

impl Work {
    fn add(
        &mut self,
        ranges: impl IntoIterator<Item = Range<u64>>,
        kind: AccessKind,
        is_certain: bool,
    ) {
        self.accesses.extend(ranges.into_iter().filter(|it| !it.is_empty()).map(|range| Access {
            range,
            kind,
            is_certain,
        }));
    }

    /// Whether an observed dispatch can be this launch: it has the kernel's name, and holds the
    /// arguments in their order.
    pub fn matches(&self, seen: &Dispatch) -> bool {
        let Some(launch) = &self.launch else { return false };
        let mut rest = &seen.arguments[..];
        let is_next = |argument: &Vec<u8>| {
            let step = argument.len().clamp(1, 4);
            let at = (0..=rest.len()).step_by(step).find(|at| rest[*at..].starts_with(argument));
            at.map(|at| rest = &rest[at + argument.len()..]).is_some()
        };
        let name = &launch.kernel.name;
        (name.is_empty() || name == seen.kernel.as_bytes()) && launch.arguments.iter().all(is_next)
    }
}

impl Model<'_> {
    /// The work that a call queues or, if `is_graph_node`, adds to a graph.
    pub fn work_of(&self, call: &Call, invocation: Invocation, is_graph_node: bool) -> Work {
        let kernel = invocation.handles(Object::Kernel).first().copied();
        let mut work = Work {
            call: call.number,
            key: WorkKey {
                function: call.function,
                kernel: kernel.unwrap_or(0),
                stack: call.stack,
            },
            looks_synchronous: invocation.has(|effect| matches!(effect, Effect::BlocksForHost)),
            is_exchange: invocation.function.is_exchange(),
            ..Work::default()
        };
        let mut transfers = invocation.transfers();
        transfers.extend(invocation.is_in_graph().then(|| invocation.described_fill()).flatten());
        if let Some(kernel) = kernel {
            work.kind = WorkKind::Kernel;
            self.guess_accesses(&mut work, kernel, invocation, is_graph_node);
        } else if !transfers.is_empty() {
            work.kind = if invocation.function.is_checkpoint() {
                WorkKind::Checkpoint
            } else {
                WorkKind::Copy
            };
            for kind in [AccessKind::Read, AccessKind::Write] {
                for copy in &transfers {
                    self.add_operand(&mut work, (call.thread, invocation), copy, kind);
                }
            }
        } else if let Some(at) =
            invocation.freed().or(invocation.allocation().map(|new| new.address))
        {
            let whole = self.memory.buffer_at(at).map(|it| it.range()).filter(|_| !is_graph_node);
            work.kind = WorkKind::Lifetime;
            let operand = Operand { range: at..at, kind: OperandKind::Device };
            work.operands.extend((!call.succeeded()).then_some(operand));
            work.add(whole, AccessKind::Write, true);
        }
        if is_graph_node {
            let pointers = work.launch.iter().flat_map(|it| &it.pointers).map(|it| it.0.value);
            let addresses = work.operands.iter().map(|it| it.range.start).chain(pointers);
            let live = |at| self.memory.buffer_at(at).filter(|it| it.freed_by.is_none());
            work.held = addresses.filter_map(|at| Some((at, live(at)?.made_by))).collect();
        }
        work
    }

    fn add_operand(
        &self,
        work: &mut Work,
        (thread, call): (u32, Invocation),
        copy: &Transfer,
        kind: AccessKind,
    ) {
        let mut side = if kind == AccessKind::Read { copy.from } else { copy.to };
        let is_device = |side: Side| side.locate(None) == Location::Device;
        let declared = match () {
            _ if is_device(side) => OperandKind::Device,
            _ if is_device(copy.from) || is_device(copy.to) => OperandKind::Host,
            _ => OperandKind::Inferred,
        };
        side.base = match (side.base, call.named("symbol").zip(call.named("offset"))) {
            (0, Some((symbol, offset))) => {
                let start = self.memory.variable(thread, symbol.value.number());
                start.map_or(0, |start| start.saturating_add(offset.value.number()))
            }
            (base, _) => self.memory.resolve(base),
        };
        let Some(buffer) = self.memory.buffer_at(side.base).filter(|_| copy.size() > 0) else {
            return;
        };
        let hull = side.base..side.base.saturating_add(copy.reach(&side));
        if !call.restores_snapshot() {
            work.operands.push(Operand { range: hull.clone(), kind: declared });
        }
        match copy.rows(side, MAX_ROWS) {
            _ if buffer.freed_by.is_some() => {}
            Some(rows) => work.add(rows, kind, true),
            None => work.add([hull], kind, false),
        }
    }

    /// The tensor of a graph at an address, if its block is freed and its allocation is not.
    pub(crate) fn result_of_graph(&self, address: u64) -> Option<&Given> {
        self.memory.block_at(address)?.freed_by?;
        let whole = self.memory.buffer_at(address).filter(|it| it.freed_by.is_none())?;
        self.graph_tensors.at(address).map(|it| &it.value).filter(|it| whole.made_by < it.made_by)
    }

    fn guess_accesses(&self, work: &mut Work, kernel: u64, call: Invocation, is_graph_node: bool) {
        let (kernel, args) = (self.kernels.get(kernel), call.kernel_args());
        let (mut pointers, mut buffers) = (Vec::new(), Vec::new());
        for (index, offset, word) in call.kernel_words() {
            let (value, parameter) =
                (self.memory.resolve(word), kernel.parameter(index, args.len()));
            let object = self.memory.object_at(value);
            if parameter == Parameter::Number {
                continue;
            }
            let (may_write, element) = match parameter {
                Parameter::Pointer { is_const, element, .. } => (!is_const, element),
                Parameter::Operands => (offset == 0, None),
                _ => (true, None),
            };
            if object.is_none() {
                let beside = self.memory.beside(value).map(|it| (it.range(), may_write));
                let known = work.reach.len();
                work.reach.extend(beside);
                if work.reach.len() > known || !self.memory.is_host(value) {
                    continue;
                }
            }
            // Padding between packed arguments often holds a part of an old pointer.
            let is_argument =
                |it: &Argument| it.place.start <= offset && offset + 8 <= it.place.end;
            if object.is_none_or(|it| it.freed_by.is_some())
                && call.has_packed_args()
                && kernel.layout(self.trace).is_some_and(|it| !it.arguments.iter().any(is_argument))
            {
                continue;
            }
            if let Some(given) = self.result_of_graph(value) {
                let kind = if may_write { AccessKind::Write } else { AccessKind::Read };
                work.add(std::iter::once(value..given.range.end), kind, false);
                work.reach.push((given.range.clone(), may_write));
                let onwards = value..given.range.end;
                buffers.push(Given { onwards, may_write, element, ..given.clone() });
                continue;
            }
            let carrier = PointerSource::Argument { index: index + 1, offset };
            pointers.push((Pointer { value, carrier }, parameter, args[index].bytes().len()));
            let Some(object) = object.filter(|it| it.freed_by.is_none()) else { continue };
            let next = self
                .kernel_pointers
                .range(value.saturating_add(1)..)
                .next()
                .filter(|_| self.memory.block_at(value).is_none());
            let end = object.range().end.min(next.copied().unwrap_or(u64::MAX));
            work.add(
                std::iter::once(value..end),
                if may_write { AccessKind::Write } else { AccessKind::Read },
                false,
            );
            work.reach.push((object.range(), may_write));
            let range = self.memory.block_at(value).map_or(value..end, |block| block.range());
            buffers.push(Given {
                onwards: value..object.range().end,
                range,
                made_by: object.made_by,
                may_write,
                tensor: object.tensor,
                element,
            });
        }
        work.accesses.sort_by_key(|access| access.kind != AccessKind::Read);
        let arguments =
            args.iter().filter(|_| is_graph_node).map(|arg| arg.bytes().to_vec()).collect();
        work.launch = Some(Launch {
            kernel,
            pointers,
            buffers,
            arguments,
            is_observed: false,
            fault: None,
            follows_values: false,
            findings: Vec::new(),
        });
    }

    /// Replaces a kernel's guessed accesses with the observed ones, if the call has a matching
    /// dispatch that has not been used yet.
    pub(super) fn observe(&mut self, call: u64, work: Rc<Work>) -> Rc<Work> {
        let Some(left) = self.observed.get_mut(&call) else { return work };
        let Some(at) = left.iter().rposition(|seen| work.matches(seen)) else { return work };
        let (seen, mut work) = (left.remove(at), Rc::unwrap_or_clone(work));
        work.accesses.clear();
        for (ranges, kind) in [
            (seen.reads, AccessKind::Read),
            (seen.writes, AccessKind::Write),
            (seen.atomics, AccessKind::Atomic),
        ] {
            let resolved = ranges.into_iter().map(|it| {
                let start = self.memory.resolve(it.start);
                start..start.saturating_add(it.end - it.start)
            });
            work.add(resolved, kind, true);
        }
        if let Some(launch) = &mut work.launch {
            (launch.is_observed, launch.fault) = (true, seen.fault);
            (launch.follows_values, launch.findings) = (seen.follows_values, seen.findings);
        }
        work.into()
    }
}
