//! The flow of data through a part of a run: each piece of work, with the buffers that it is given.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use hrr_api::{Element, Invocation, Observed, Tensor};
use hrr_format::{Call, Error, Trace};

use super::readbacks::bytes_read;
use crate::model::{
    AccessKind, Execution, Launch, Model, Operations, Typed, Types, Work, WorkKind,
};

/// A part of the names of PyTorch's kernel that looks for overflow in scaled gradients.
const LOSS_SCALER: &[u8] = b"non_finite_check_and_unscale";

#[derive(Clone)]
pub struct FlowBuffer {
    pub range: Range<u64>,
    /// The call that made its block or allocation. 0 for a copy's, which is exact.
    pub made_by: u64,
    pub typed: Option<Typed>,
    pub tensor: Option<Tensor>,
    pub may_read: bool,
    pub may_write: bool,
    /// No earlier work was given it, so it holds whatever its memory held before.
    pub is_new: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlowKind {
    Kernel {
        /// It is given minus infinity as a number, as one that makes a mask is.
        is_given_minus_infinity: bool,
        is_loss_scaler: bool,
    },
    /// A copy or a fill.
    Copy,
    /// An upload that restores memory as it was when a window opened.
    Snapshot,
    /// What a collective or a receive wrote. Its inputs are what the rank sent.
    Received,
    Readback,
}

pub struct FlowStep {
    pub call: u64,
    /// The call that described the node, if the work is part of a graph that can be taken apart.
    pub node: Option<u64>,
    pub kind: FlowKind,
    pub buffers: Vec<FlowBuffer>,
}

#[derive(Default)]
struct Follower {
    types: Types,
    /// By the call that made a buffer and its start, the call that described the first work on it.
    first_users: HashMap<(u64, u64), u64>,
    steps: Vec<FlowStep>,
    operations: Operations,
    /// If the current call records received data, what its operation sent.
    sent: Option<Vec<Range<u64>>>,
}

/// Whether a kernel's arguments hold minus infinity, in some type, outside their pointers.
fn has_minus_infinity<'a>(launch: &Launch, arguments: impl Iterator<Item = &'a [u8]>) -> bool {
    let is_pointer = |word: &&[u8]| {
        launch.pointers.iter().any(|(pointer, ..)| pointer.value.to_le_bytes() == *word)
    };
    arguments.flat_map(|it| it.chunks(8)).filter(|word| !is_pointer(word)).any(|word| {
        let types = [Element::F16, Element::Bf16, Element::F32, Element::F64];
        types.into_iter().any(|it| it.numbers(word).any(|number| number == f64::NEG_INFINITY))
    })
}

impl Follower {
    fn follow_operations(&mut self, call: &Call, invocation: Invocation) {
        self.operations.follow(call, invocation);
        let issued = self.operations.behind(call, invocation);
        self.sent = issued.map(|it| it.sent());
        if let Some((element, copy)) =
            issued.and_then(|it| it.operation.element).zip(invocation.transfer())
        {
            let received = copy.to.base..copy.to.base.saturating_add(copy.size());
            for bytes in self.sent.iter().flatten().cloned().chain([received]) {
                self.types.follow_operation(bytes, element);
            }
        }
    }

    fn buffers(&mut self, model: &Model, work: &Work) -> Vec<FlowBuffer> {
        let mut buffers = Vec::<FlowBuffer>::new();
        for access in work.accesses.iter().filter(|_| work.kind == WorkKind::Copy) {
            let (range, may_write) = (access.range.clone(), access.kind != AccessKind::Read);
            let object = model.memory.object_at(range.start);
            // A kernel may later be given the whole, or just this part.
            for start in
                object.iter().flat_map(|it| [(it.made_by, it.start), (it.made_by, range.start)])
            {
                self.first_users.entry(start).or_insert(work.call);
            }
            let (typed, tensor) = (self.types.of(&range), object.and_then(|it| it.tensor));
            let may_read = !may_write;
            buffers.push(FlowBuffer {
                range,
                made_by: 0,
                typed,
                tensor,
                may_read,
                may_write,
                is_new: false,
            });
        }
        for given in work.launch.iter().flat_map(|it| &it.buffers) {
            // A buffer that is given twice may be both read and written.
            if let Some(known) = buffers.iter_mut().find(|it| it.range == given.range) {
                known.may_write |= given.may_write;
                continue;
            }
            let whole = model.memory.object_at(given.range.start).map_or(0, |it| it.start);
            let first = self.first_users.get(&(given.made_by, whole)).copied().unwrap_or(work.call);
            let first =
                *self.first_users.entry((given.made_by, given.range.start)).or_insert(first);
            buffers.push(FlowBuffer {
                range: given.range.clone(),
                made_by: given.made_by,
                typed: self.types.of(&given.range),
                tensor: given.tensor,
                may_read: true,
                may_write: given.may_write,
                is_new: first == work.call,
            });
        }
        buffers
    }

    fn add(&mut self, model: &Model, call: Invocation, execution: &Execution, is_separable: bool) {
        let (work, number) = (execution.work, execution.call);
        let mut buffers = self.buffers(model, work);
        let sent = self.sent.take();
        if let (Some(sent), Some(written)) = (&sent, buffers.first().cloned()) {
            for range in sent {
                if range.start <= written.range.start && written.range.end <= range.end {
                    buffers[0].may_read = true;
                    continue;
                }
                let (range, typed) = (range.clone(), self.types.of(range));
                buffers.push(FlowBuffer {
                    range,
                    typed,
                    tensor: None,
                    may_read: true,
                    may_write: false,
                    ..written
                });
            }
        }
        let kind = match &work.launch {
            Some(launch) => {
                let own = call.kernel_args().into_iter().map(|it| it.bytes());
                let arguments = launch.arguments.iter().map(Vec::as_slice).chain(own);
                FlowKind::Kernel {
                    is_given_minus_infinity: has_minus_infinity(launch, arguments),
                    is_loss_scaler: launch
                        .kernel
                        .name
                        .windows(LOSS_SCALER.len())
                        .any(|it| it == LOSS_SCALER),
                }
            }
            None if buffers.iter().all(|it| !it.may_write) => return,
            None if call.restores_snapshot() => FlowKind::Snapshot,
            None if sent.is_some() => FlowKind::Received,
            None => FlowKind::Copy,
        };
        match self.steps.last_mut().filter(|last| last.call == number && !is_separable) {
            Some(whole) => {
                let is_unknown =
                    |new: &FlowBuffer| whole.buffers.iter().all(|it| it.range != new.range);
                let unknown: Vec<_> = buffers.into_iter().filter(is_unknown).collect();
                whole.buffers.extend(unknown);
                whole.buffers.iter_mut().for_each(|it| it.may_write = true);
            }
            None => {
                let node = is_separable.then_some(work.call);
                self.steps.push(FlowStep { call: number, node, kind, buffers })
            }
        }
    }
}

/// The work and the readbacks of these calls, in order. A graph that cannot be taken apart is one
/// step, with the buffers of all its nodes.
pub fn data_flow(trace: &Trace, calls: RangeInclusive<u64>) -> Result<Vec<FlowStep>, Error> {
    let (mut model, mut follower) = (Model::new(trace, Observed::new())?, Follower::default());
    for call in trace.calls().take(*calls.end() as usize) {
        let mut call = call?;
        let reads_back = call.data().iter().any(|it| it.flow == hrr_format::Flow::Readback);
        model.invocation(&call).inspect(|it| follower.follow_operations(&call, *it));
        call.outcome.iter_mut().for_each(|outcome| outcome.data.clear());
        let invocation =
            model.invocation(&call).filter(|it| call.succeeded() && !it.function.is_checkpoint());
        invocation.inspect(|it| follower.types.follow_call(*it));
        let is_separable = invocation.is_some_and(|it| model.launches_separable_graph(it));
        model.follow(&call, &mut |model, execution| {
            if let Some(invocation) = invocation {
                follower.types.follow_work(execution.work);
                follower.add(model, invocation, execution, is_separable);
            }
        })?;
        if let Some(range) =
            invocation.filter(|it| reads_back && !it.function.is_exchange()).and_then(bytes_read)
        {
            let (typed, tensor) = (follower.types.of(&range), None);
            let source = FlowBuffer {
                range,
                made_by: 0,
                typed,
                tensor,
                may_read: true,
                may_write: false,
                is_new: false,
            };
            let (call, kind) = (call.number, FlowKind::Readback);
            follower.steps.push(FlowStep { call, node: None, kind, buffers: vec![source] });
        }
        if !calls.contains(&call.number) {
            follower.steps.clear();
        }
    }
    Ok(follower.steps)
}
