//! A table entry with every offset worked out, for the calls that need nothing but to be written down.

use hrr_api::{
    Abi, Direction, Effect, Field, Function, Kind, Object, Returns, Shape, Style, count_of,
};
use hrr_format::Clock;

/// A number's place in the struct or frame around it.
#[derive(Clone, Copy)]
pub struct Slot {
    pub at: u64,
    pub width: usize,
    pub signed: bool,
}

pub enum Step {
    Number(Slot),
    /// It must not be host memory.
    Address(Slot),
    Kernel(Slot),
    /// A kernel that has been given another handle before.
    Aliased(Slot),
    /// The call needs more than this path does, unless it has this value.
    Exactly(Slot, u64),
    Packed(Slot),
    Nothing,
    Output(Slot),
    Arguments(Slot),
    List(Vec<Step>),
    Behind(Slot, Box<Step>),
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

pub struct Recipe {
    pub args: Step,
    /// Each output's pointer in the frame, and the number behind it.
    pub outputs: Vec<(Slot, Slot)>,
    pub is_query: bool,
    /// A query with no recorded arguments.
    pub is_bare: bool,
    /// The kernel for which it gives another handle, as its one output.
    pub aliased: Option<Slot>,
}

/// `hipMemcpyDeviceToDevice`.
const ON_DEVICE: u64 = 3;

fn slot(abi: Abi, kind: Kind, at: usize) -> Slot {
    Slot {
        at: at as u64,
        width: abi.measure(kind).0,
        signed: matches!(kind, Kind::Number(4, Style::Signed)),
    }
}

/// Whether no other part of capture follows what a call does with this.
fn is_plain(kind: Kind) -> bool {
    match kind {
        Kind::Number(_, style) => !matches!(style, Style::InvertedInRocm5),
        Kind::Handle(object) => matches!(object, Object::Stream | Object::Event | Object::Context),
        _ => false,
    }
}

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

fn step(abi: Abi, kind: Kind, at: usize) -> Option<Step> {
    let slot = slot(abi, kind, at);
    Some(match kind {
        _ if is_plain(kind) => Step::Number(slot),
        Kind::Address => Step::Address(slot),
        Kind::Handle(Object::Kernel) => Step::Kernel(slot),
        Kind::KernelArgs => Step::Arguments(slot),
        Kind::PackedArgs => Step::Packed(slot),
        Kind::Reserved(_) => Step::Nothing,
        Kind::Out(&kind) if is_plain(kind) => Step::Output(slot),
        Kind::In(&kind) => Step::Behind(slot, step(abi, kind, 0)?.into()),
        Kind::Struct(fields) => Step::List(list(
            abi,
            fields,
            abi.in_struct(fields).map(|place| at + place.start).collect(),
        )?),
        _ => return None,
    })
}

impl Recipe {
    pub fn clock(&self) -> Clock {
        if self.is_query { Clock::Skipped } else { Clock::Read }
    }

    pub fn of(function: Function, abi: Abi) -> Option<Self> {
        let (spec, is_query) = (function.spec, function.is_query());
        let places: Vec<_> = abi.in_frame(spec.params).map(|place| place.start).collect();
        if let ([Effect::SameKernel(alias, original)], Abi::Cuda) = (spec.effects, abi) {
            let [alias, original] =
                [alias, original].map(|at| slot(abi, spec.params[*at].kind, places[*at]));
            return Some(Self {
                args: Step::List(vec![Step::Output(alias), Step::Aliased(original)]),
                outputs: vec![(alias, Slot { at: 0, ..original })],
                is_query,
                is_bare: false,
                aliased: Some(original),
            });
        }
        let mut steps = list(abi, spec.params, places.clone())?;
        for effect in spec.effects {
            match *effect {
                Effect::Query
                | Effect::Launches
                | Effect::RunsOn(_)
                | Effect::Fills(_)
                | Effect::AwaitsEvent
                | Effect::Selects(_) => {}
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
        // What these free is looked for afterwards.
        let may_end_context = spec.name.starts_with("cuCtxDe")
            || spec.name.starts_with("cuDevicePrimaryCtx") && !is_query;
        let names_kernel =
            || spec.params.iter().any(|param| matches!(param.kind, Kind::Handle(Object::Kernel)));
        (spec.returns == Returns::Status && !may_end_context && !(is_query && names_kernel())).then(
            || Self {
                args: Step::List(steps),
                outputs: outputs.collect(),
                is_query,
                is_bare: is_query && spec.params.is_empty(),
                aliased: None,
            },
        )
    }
}
