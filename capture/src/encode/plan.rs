//! A table entry with every offset worked out in advance, for the calls that no feature needs to
//! see.

use hrr_api::{
    Abi, Direction, Effect, Field, Function, GraphEdit, Kind, Object, Returns, Shape, Style,
    count_of,
};
use hrr_format::Clock;

use crate::state::Runtime;

/// A number's place in the struct or frame around it.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub at: u64,
    pub width: usize,
    pub signed: bool,
}

/// How to write one argument, or one field of a struct.
pub(super) enum Step {
    Number(Slot),
    /// An address. If it is host-visible memory, the call needs the slow path.
    Address(Slot),
    Kernel(Slot),
    /// A kernel's handle, for which an earlier call must have given an alias.
    Aliased(Slot),
    /// A number. If it does not have this value, the call needs the slow path.
    Exactly(Slot, u64),
    /// A launch's `extra` list, which holds its kernel's arguments in one buffer.
    PackedArguments(Slot),
    Nothing,
    Output(Slot),
    /// A launch's list of pointers to its kernel's arguments.
    KernelArguments(Slot),
    List(Vec<Step>),
    Pointee(Slot, Box<Step>),
    Items {
        pointer: Slot,
        count: Slot,
        size: u64,
        item: Box<Step>,
    },
    Union {
        tag: Slot,
        variants: Vec<(&'static [u64], Step)>,
    },
}

/// How to record the calls of one function on the fast path.
pub struct Plan {
    pub(super) params: &'static [Field],
    pub(super) args: Step,
    /// For each output, its pointer in the frame and the number that the pointer leads to.
    pub(super) outputs: Vec<(Slot, Slot)>,
    pub is_query: bool,
    pub is_launch: bool,
    /// The call is a query with no recorded arguments.
    pub is_bare: bool,
    /// The call gives an executable the contents of a graph, which some features may have to see.
    pub reads_graph: bool,
    /// The kernel for which the call gives another handle, as its one output.
    pub(super) aliased: Option<Slot>,
}

/// The kind of a copy from device to device.
const ON_DEVICE: u64 = 3;

fn slot(abi: Abi, kind: Kind, at: usize) -> Slot {
    Slot {
        at: at as u64,
        width: abi.measure(kind).0,
        signed: matches!(kind, Kind::Number(4, Style::Signed)),
    }
}

/// Whether an argument of this kind is stored as it is, and no feature looks at it.
fn is_plain(kind: Kind) -> bool {
    match kind {
        Kind::Number(_, style) => !matches!(style, Style::InvertedInRocm5),
        Kind::Handle(object) => {
            use Object::*;
            matches!(object, Stream | Event | Context | Graph | Executable | Node)
        }
        _ => false,
    }
}

/// The steps for the fields of a struct or a frame, which lie at these offsets.
fn list(abi: Abi, fields: &[Field], places: Vec<usize>) -> Option<Vec<Step>> {
    let slot_of = |index: usize| slot(abi, fields[index].kind, places[index]);
    let tag = fields.iter().position(|field| matches!(field.kind, Kind::Number(_, Style::Tag)));
    let steps = fields.iter().enumerate().map(|(index, field)| match field.kind {
        Kind::Array(&kind) => Some(Step::Items {
            pointer: slot_of(index),
            count: slot_of(count_of(fields, index)?),
            size: abi.measure(kind).0 as u64,
            item: step(abi, kind, 0)?.into(),
        }),
        Kind::Union(_, variants) => {
            let steps = variants
                .iter()
                .filter_map(|it| Some((it.tags, step(abi, it.field.kind, places[index])?)));
            Some(Step::Union { tag: slot_of(tag?), variants: steps.collect() })
        }
        kind => step(abi, kind, places[index]),
    });
    steps.collect()
}

/// `None` if a value of this kind always needs the slow path.
fn step(abi: Abi, kind: Kind, at: usize) -> Option<Step> {
    let slot = slot(abi, kind, at);
    Some(match kind {
        _ if is_plain(kind) => Step::Number(slot),
        Kind::Address => Step::Address(slot),
        Kind::Handle(Object::Kernel) => Step::Kernel(slot),
        Kind::KernelArgs => Step::KernelArguments(slot),
        Kind::PackedArgs => Step::PackedArguments(slot),
        Kind::Reserved(_) => Step::Nothing,
        Kind::Out(&kind) if is_plain(kind) => Step::Output(slot),
        Kind::In(&kind) => Step::Pointee(slot, step(abi, kind, 0)?.into()),
        Kind::Struct(fields) => Step::List(list(
            abi,
            fields,
            abi.in_struct(fields).map(|place| at + place.start).collect(),
        )?),
        _ => return None,
    })
}

impl Plan {
    /// Queries are not timed, since reading the clock takes longer than most of them do.
    pub fn clock(&self) -> Clock {
        if self.is_query { Clock::Skipped } else { Clock::Read }
    }

    #[inline]
    pub fn has_outputs(&self) -> bool {
        !self.outputs.is_empty()
    }

    /// `None` for a function whose calls always need the slow path.
    pub fn of(function: Function, runtime: &Runtime) -> Option<Self> {
        let abi = runtime.abi;
        let (spec, is_query) = (function.spec, function.is_query());
        let places: Vec<_> = abi.in_frame(spec.params).map(|place| place.start).collect();
        if let [Effect::SameKernel(alias, original)] = spec.effects
            && runtime.describes_kernels()
        {
            let [alias, original] =
                [alias, original].map(|at| slot(abi, spec.params[*at].kind, places[*at]));
            return Some(Self {
                params: spec.params,
                args: Step::List(vec![Step::Output(alias), Step::Aliased(original)]),
                outputs: vec![(alias, Slot { at: 0, ..original })],
                is_query,
                is_launch: function.is_launch(),
                is_bare: false,
                reads_graph: false,
                aliased: Some(original),
            });
        }
        let mut steps = list(abi, spec.params, places.clone())?;
        // JAX gives each kernel of a graph new arguments before each launch. No feature needs to see
        // that, as it does any other call about a graph.
        let updates_kernel = matches!(
            (spec.params, spec.effects),
            (
                [Field { kind: Kind::Handle(Object::Executable), .. }, _, Field { kind: Kind::In(Kind::Struct(node)), .. }],
                [Effect::InGraph, Effect::EditsGraph(GraphEdit::SetNode)],
            ) if node.iter().any(|it| matches!(it.kind, Kind::KernelArgs))
        );
        // It does the same with each graph that is a node of another.
        let reads_graph =
            matches!(spec.effects, [Effect::ReadsGraph(_), Effect::EditsGraph(GraphEdit::SetNode)])
                && spec.params.iter().all(|it| is_plain(it.kind));
        let is_update = updates_kernel || reads_graph;
        if function.uses_graph() && !is_update {
            return None;
        }
        for effect in spec.effects.iter().filter(|_| !is_update) {
            match *effect {
                Effect::Query
                | Effect::NeedsEventsReached
                | Effect::Launches
                | Effect::RunsOn(_)
                | Effect::Fills(_)
                | Effect::AwaitsEvent => {}
                _ if effect.is_passive() => {}
                Effect::Copies(Shape::Linear { direction: Direction::OnDevice, .. }) => {}
                Effect::Copies(Shape::Linear { direction: Direction::Given(at), .. }) => {
                    steps[at] =
                        Step::Exactly(slot(abi, spec.params[at].kind, places[at]), ON_DEVICE);
                }
                _ => return None,
            }
        }
        let outputs = spec.params.iter().zip(places).filter_map(|(param, at)| match param.kind {
            Kind::Out(&kind) => Some((slot(abi, param.kind, at), slot(abi, kind, 0))),
            _ => None,
        });
        // Where a query's outputs went says nothing, and its entry is shorter without that.
        if is_query && steps.iter().all(|step| matches!(step, Step::Output(_))) {
            steps.clear();
        }
        let names_kernel =
            || spec.params.iter().any(|param| matches!(param.kind, Kind::Handle(Object::Kernel)));
        (spec.returns == Returns::Status && !(is_query && names_kernel())).then(|| Self {
            params: spec.params,
            args: Step::List(steps),
            outputs: outputs.collect(),
            is_query,
            is_launch: function.is_launch(),
            is_bare: is_query && spec.params.is_empty(),
            reads_graph,
            aliased: None,
        })
    }
}
