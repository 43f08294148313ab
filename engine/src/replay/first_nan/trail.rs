//! Follows NaNs and infinities through a part of a run, from the work that made them onwards.
//!
//! Each buffer that holds any has a label, which says where they came from. Work passes the gravest
//! label among its inputs on to its outputs, and is itself the origin if no input explains them.
//! Nothing says which of a kernel's buffers it reads, so all count, but for those whose old
//! contents are stale or are overwritten.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use hrr_analysis::{FlowBuffer, FlowKind, FlowStep, Shadow};
use hrr_api::Element;
use hrr_playback::{BeforeAndAfter, Census};

/// Where some NaNs or infinities came from. An earlier source is less than a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    /// The index of the step that made them. `None` if none was seen to.
    pub step: Option<usize>,
    /// The indices of the step and of its buffer in which they were first counted.
    pub seen: (usize, usize),
    /// Whether that count is from before that step.
    pub is_before: bool,
}

/// From the most harmless to the gravest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    #[default]
    None,
    /// The buffer was seen to be finite.
    Finite,
    /// And was then given to a loss scaler.
    Scaled,
    /// This step may have written it, and its type was not known then.
    Unread(usize),
    /// They are left from an earlier use of the memory.
    Stale,
    /// Minus infinity that was given as a constant.
    Constant(Source),
    /// Minus infinity and nothing worse: a mask's, or the logarithm of 0. `None` if it is from
    /// before the steps.
    Minus(Option<Source>),
    /// A loss scaler has looked at them, and so its optimizer skips the step.
    Caught(Source),
    Made(Reverse<Source>),
    /// They are from before the steps.
    Earlier,
}

/// What a step did to each of its buffers. `None` for a buffer that was not looked at.
pub type Outcomes = Vec<Option<BeforeAndAfter>>;

pub struct Trail<'a> {
    steps: &'a [FlowStep],
    /// The first call of the part of the run that the steps are from.
    first_call: u64,
    labels: Shadow<Label>,
    /// The last kernel's gravest input and its buffers of no known type, which may be a workspace
    /// that the next one reads.
    carried: Option<(Label, Vec<Range<u64>>)>,
    /// For each step that is an origin, the labels that its buffers had.
    pub inputs: HashMap<usize, Vec<Option<Label>>>,
}

pub fn is_only_minus(census: &Census) -> bool {
    census.non_finite() == census.minus_infinities
}

/// Whether a buffer may hold floats of which nothing tells.
pub fn is_untyped(buffer: &FlowBuffer) -> bool {
    buffer.typed.is_none_or(|it| matches!(it.element, Element::U8 | Element::I8))
}

impl<'a> Trail<'a> {
    pub fn new(steps: &'a [FlowStep], first_call: u64) -> Self {
        let (labels, carried, inputs) = Default::default();
        Self { steps, first_call, labels, carried, inputs }
    }

    fn gravest(&self, range: &Range<u64>) -> Option<Label> {
        self.labels.within(range.clone()).map(|(_, label)| *label).max()
    }

    /// The label of what a buffer was seen to hold before its step, which is not all finite.
    pub fn explain(&self, seen: (usize, usize), census: &Census) -> Label {
        let buffer = &self.steps[seen.0].buffers[seen.1];
        let source = |step| Source { step, seen, is_before: true };
        let has_gap = !self.labels.gaps(buffer.range.clone()).is_empty();
        let is_watched = self.first_call <= buffer.made_by.max(1);
        match self.gravest(&buffer.range) {
            Some(label) if label > Label::Stale => label,
            _ if has_gap && !is_watched && is_only_minus(census) => Label::Minus(None),
            _ if has_gap && !is_watched => Label::Earlier,
            Some(Label::Unread(step)) => self.origin(source(Some(step)), census),
            Some(Label::Finite | Label::Scaled) if !has_gap => self.origin(source(None), census),
            _ => Label::Stale,
        }
    }

    fn origin(&self, source: Source, census: &Census) -> Label {
        match source.step.map(|step| self.steps[step].kind) {
            _ if !is_only_minus(census) => Label::Made(Reverse(source)),
            Some(FlowKind::Kernel { is_given_minus_infinity: false, .. }) | None => {
                Label::Minus(Some(source))
            }
            Some(_) => Label::Constant(source),
        }
    }

    /// The label of a buffer as an input of its step, if it may be one.
    fn input(&self, seen: (usize, usize), outcome: Option<&BeforeAndAfter>) -> Option<Label> {
        let (step, buffer) = (&self.steps[seen.0], &self.steps[seen.0].buffers[seen.1]);
        let Some(BeforeAndAfter { before, after, kept }) = outcome else {
            let (label, ranges) = self.carried.as_ref()?;
            return ranges.contains(&buffer.range).then_some(*label);
        };
        if before.non_finite() == 0 || !buffer.may_read || 2 * kept < before.non_finite() {
            None
        } else if !buffer.is_new {
            Some(self.explain(seen, before))
        } else if step.node.is_some() && before.checksum == after.checksum {
            // A node's buffer counts as new in every launch of its graph.
            self.gravest(&buffer.range).max(Some(Label::Stale))
        } else {
            None
        }
    }

    /// The label of a buffer that is not all finite after its step. `own` is its label as an input.
    fn output(
        &self,
        seen: (usize, usize),
        outcome: &BeforeAndAfter,
        [own, gravest]: [Option<Label>; 2],
    ) -> Label {
        let (buffer, BeforeAndAfter { before, after, kept }) =
            (&self.steps[seen.0].buffers[seen.1], outcome);
        let has_no_more =
            buffer.may_read && *kept == after.non_finite() && after.nans <= before.nans;
        if let Some(own) = own.filter(|_| has_no_more) {
            return own;
        }
        match gravest {
            // Lasting state that the scaler did not look at, such as a weight, is spoilt after all.
            Some(Label::Caught(source)) if *kept == 0 && self.outlives(buffer, source) => {
                Label::Made(Reverse(source))
            }
            Some(label @ (Label::Caught(_) | Label::Made(_) | Label::Earlier)) => label,
            Some(label @ Label::Minus(_)) if after.nans == 0 => label,
            Some(label @ Label::Constant(_)) if is_only_minus(after) => label,
            _ if has_no_more => Label::Stale,
            _ => self.origin(Source { step: Some(seen.0), seen, is_before: false }, after),
        }
    }

    fn outlives(&self, buffer: &FlowBuffer, source: Source) -> bool {
        let step = &self.steps[source.step.unwrap_or(source.seen.0)];
        (1..step.node.unwrap_or(step.call)).contains(&buffer.made_by)
            && !buffer.is_new
            && self.gravest(&buffer.range) != Some(Label::Scaled)
    }

    /// Notes that a step may have written a buffer that was not looked at. The buffer may be a whole
    /// pool, so what is known of its parts stays.
    fn mark_unread(&mut self, buffer: &FlowBuffer, step: usize) {
        self.labels.update(buffer.range.clone(), |_, label| {
            if buffer.is_new || matches!(label, Label::None | Label::Unread(_)) {
                *label = Label::Unread(step);
            }
        });
    }

    pub fn follow(&mut self, at: usize, outcomes: &Outcomes) {
        let step = &self.steps[at];
        let outcome = |nth: usize| outcomes.get(nth).and_then(Option::as_ref);
        let inputs: Vec<_> =
            (0..step.buffers.len()).map(|nth| self.input((at, nth), outcome(nth))).collect();
        let gravest = inputs.iter().flatten().max().copied();
        let is_scaler = matches!(step.kind, FlowKind::Kernel { is_loss_scaler: true, .. });
        let mut untyped = Vec::new();
        for (nth, buffer) in step.buffers.iter().enumerate() {
            let label = match (outcome(nth), inputs[nth]) {
                (None, _) if !buffer.may_write => continue,
                (None, _) if !buffer.may_read => {
                    let from = step.buffers.iter().find(|it| it.may_read);
                    from.and_then(|it| self.gravest(&it.range)).unwrap_or(Label::Unread(at))
                }
                (None, _) => {
                    if is_untyped(buffer) {
                        self.mark_unread(buffer, at);
                        untyped.push(buffer.range.clone());
                    }
                    continue;
                }
                (Some(it), _) if it.after.non_finite() == 0 => {
                    let was_scaled = self.gravest(&buffer.range) == Some(Label::Scaled);
                    if is_scaler || was_scaled && !buffer.is_new {
                        Label::Scaled
                    } else {
                        Label::Finite
                    }
                }
                (Some(it), own) => self.output((at, nth), it, [own, gravest]),
            };
            if let Label::Made(Reverse(source)) | Label::Minus(Some(source)) = label
                && source.step == Some(at)
            {
                self.inputs.insert(at, inputs.clone());
            }
            match label {
                Label::Made(Reverse(source)) if is_scaler => {
                    self.labels.set(buffer.range.clone(), Label::Caught(source))
                }
                _ => self.labels.set(buffer.range.clone(), label),
            }
        }
        if matches!(step.kind, FlowKind::Kernel { .. }) {
            // A label is carried once, since a workspace is given to many kernels that do not read it.
            let own = inputs.iter().enumerate().filter(|(nth, _)| outcome(*nth).is_some());
            let own = own.filter_map(|(_, label)| *label).max();
            self.carried = own.filter(|it| *it > Label::Stale).map(|label| (label, untyped));
        }
    }
}
