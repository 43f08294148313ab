//! Replays a trace while it looks at the buffers of a part of its work.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use hrr_analysis::{CallRef, FlowBuffer, FlowKind, FlowStep, MemoryState, Typed};
use hrr_format::Trace;
use hrr_playback::{Census, Event, Floats, Inspection, Pass, Settings, WorkId};

use super::found::{Contents, Origin, OriginKind, Peer};
use super::trail::{Label, Outcomes, Source, Trail, is_untyped};
use super::{Candidate, Play};
use crate::error::Result;

pub struct Window {
    steps: Vec<FlowStep>,
    outcomes: Vec<Outcomes>,
    /// See [`Trail::inputs`].
    inputs: HashMap<usize, Vec<Option<Label>>>,
    /// By call, each candidate for which the replay gave a NaN or an infinity.
    pub results: HashMap<u64, (Census, Label)>,
    pub pass: Pass,
}

fn floats(buffer: &FlowBuffer) -> Option<Floats> {
    let element = buffer.typed?.element;
    let (start, len) = (buffer.range.start, buffer.range.end - buffer.range.start);
    element.is_float().then_some(Floats { start, len, element, may_write: buffer.may_write })
}

fn id(step: &FlowStep) -> WorkId {
    WorkId { call: step.call, node: step.node }
}

/// Gives a guess at a readback's type to the buffers that are just those bytes.
fn spread_guesses(steps: &mut [FlowStep], candidates: &HashMap<u64, &Candidate>) {
    let guessed = |step: &FlowStep| {
        let candidate = candidates.get(&step.call).filter(|_| step.kind == FlowKind::Readback)?;
        Some((step.buffers[0].range.clone(), candidate.typed))
    };
    let guesses: HashMap<_, Typed> = steps.iter().filter_map(guessed).collect();
    for buffer in steps.iter_mut().flat_map(|it| &mut it.buffers) {
        buffer.typed = buffer.typed.or(guesses.get(&buffer.range).copied());
    }
}

impl Window {
    pub fn inspect(
        trace: &Trace,
        calls: RangeInclusive<u64>,
        candidates: &[Candidate],
        play: &Play,
    ) -> Result<Self> {
        let candidates: HashMap<_, _> = candidates.iter().map(|it| (it.call, it)).collect();
        let mut steps = hrr_analysis::data_flow(trace, calls.clone())?;
        spread_guesses(&mut steps, &candidates);
        let (mut inspections, mut inspected) = (Vec::new(), Vec::new());
        for (at, step) in steps.iter().enumerate().filter(|(_, it)| it.kind != FlowKind::Readback) {
            let buffers: Vec<_> = step.buffers.iter().filter_map(floats).collect();
            if !buffers.is_empty() {
                inspections.push(Inspection { work: id(step), buffers });
                inspected.push(at);
            }
        }
        let (nodes, stop_after) =
            (hrr_analysis::graph_nodes(trace, calls.clone())?, Some(*calls.end()));
        let pass = play.pass(&|own| Settings {
            inspections: inspections.clone(),
            nodes: nodes.clone(),
            stop_after,
            ..own
        })?;

        let mut outcomes = vec![Outcomes::new(); steps.len()];
        for event in &pass.events {
            let Event::Inspected(index, found) = event else { continue };
            let (at, mut found) = (inspected[*index], found.iter().copied());
            outcomes[at] =
                steps[at].buffers.iter().map(|it| floats(it).and_then(|_| found.next()?)).collect();
        }
        let (mut trail, mut results) = (Trail::new(&steps, *calls.start()), HashMap::new());
        for (at, step) in steps.iter().enumerate() {
            if step.kind != FlowKind::Readback {
                trail.follow(at, &outcomes[at]);
            } else if let Some(candidate) = candidates.get(&step.call) {
                let unchanged = pass.finished().map(|_| candidate.recorded);
                let census =
                    pass.bytes(step.call).map(|it| Census::of(candidate.typed.element, it));
                let census = census.or(unchanged).filter(|it| it.non_finite() > 0);
                results.extend(census.map(|it| (step.call, (it, trail.explain((at, 0), &it)))));
            }
        }
        let inputs = trail.inputs;
        Ok(Self { steps, outcomes, inputs, results, pass })
    }

    fn call_ref(&self, source: Source) -> CallRef {
        let step = &self.steps[source.step.unwrap_or(source.seen.0)];
        CallRef::work(step.call, step.node.unwrap_or(step.call))
    }

    /// Describes a source. `result` is the count of the readback that it reached.
    pub fn origin(
        &self,
        trace: &Trace,
        source: Source,
        result: Census,
        play: &Play,
    ) -> Result<Option<Origin>> {
        let at = source.step.unwrap_or(source.seen.0);
        let step = &self.steps[at];
        // A node's blocks are those that there were when it was captured.
        let memory = MemoryState::after(trace, step.node.unwrap_or(step.call))?;
        let contents = |buffer: &FlowBuffer, census| {
            Some(Contents {
                buffer: memory.object_at(buffer.range.start).map(|it| it.allocation.clone()),
                shape: buffer
                    .tensor
                    .filter(|it| it.bytes() == buffer.range.end - buffer.range.start)
                    .map(|it| it.shape().into()),
                ..Contents::new(buffer.typed?, buffer.range.end - buffer.range.start, census)
            })
        };
        let seen = self.outcomes[source.seen.0].get(source.seen.1).copied().flatten();
        let census = seen.map_or(result, |it| if source.is_before { it.before } else { it.after });
        let Some(output) = contents(&self.steps[source.seen.0].buffers[source.seen.1], census)
        else {
            return Ok(None);
        };
        let kind = match (source.step, step.kind) {
            (None, _) => OriginKind::Unseen,
            (_, FlowKind::Kernel { .. }) => OriginKind::Launch,
            (_, FlowKind::Snapshot) => OriginKind::Window,
            (_, FlowKind::Received) => OriginKind::Peer,
            _ => OriginKind::Upload,
        };
        let mut origin = Origin {
            kind,
            by: self.call_ref(source),
            output,
            inputs: Vec::new(),
            untyped_buffers: 0,
            instruction: None,
            peer: None,
        };
        if kind == OriginKind::Peer
            && let Some(received) = hrr_analysis::received_in(trace, step.call)?
        {
            let (communicator_size, rank) = (received.membership.size, received.source);
            origin.by = CallRef::call(received.call);
            let (origins, record) = (Vec::new(), step.call);
            origin.peer = Some(Peer { communicator_size, rank, origins, received, record });
        }
        if kind == OriginKind::Launch {
            let seen = step.buffers.iter().zip(&self.outcomes[at]).enumerate();
            let seen: Vec<_> =
                seen.filter_map(|(nth, (buffer, it))| Some((nth, buffer, (*it)?))).collect();
            let is_unchanged =
                |it: &hrr_playback::BeforeAndAfter| it.before.checksum == it.after.checksum;
            // What it changed is an input only of a kernel that works in place.
            let size = |it: &FlowBuffer| it.range.end - it.range.start;
            let largest = seen.iter().filter(|it| is_unchanged(&it.2)).map(|it| size(it.1)).max();
            for (nth, buffer, outcome) in seen {
                if is_unchanged(&outcome) || !buffer.is_new && Some(size(buffer)) > largest {
                    let infinity_from = match self.inputs.get(&at).and_then(|it| it[nth]) {
                        Some(
                            Label::Minus(Some(from))
                            | Label::Constant(from)
                            | Label::Made(Reverse(from)),
                        ) => Some(self.call_ref(from)),
                        _ => None,
                    };
                    let input = contents(buffer, outcome.before);
                    origin.inputs.extend(input.map(|it| Contents { infinity_from, ..it }));
                }
            }
            origin.untyped_buffers = step.buffers.iter().filter(|it| is_untyped(it)).count() as u64;
            origin.instruction = instruction(trace, step, play)?;
        }
        let inputs = origin.inputs.iter_mut().flat_map(|it| &mut it.infinity_from);
        CallRef::fill_in(trace, inputs.chain([&mut origin.by]))?;
        Ok(Some(origin))
    }
}

/// On the software GPU, runs a launch once more to see which instruction it is.
fn instruction(trace: &Trace, step: &FlowStep, play: &Play) -> Result<Option<String>> {
    if !play.is_on_software_gpu {
        return Ok(None);
    }
    let nodes = hrr_analysis::graph_nodes(trace, step.call..=step.call)?;
    let (watch_floats, stop_after) = (Some(id(step)), Some(step.call));
    let pass =
        play.pass(&|own| Settings { watch_floats, nodes: nodes.clone(), stop_after, ..own })?;
    Ok(pass.events.into_iter().find_map(|event| match event {
        Event::Instruction(text) => Some(text),
        _ => None,
    }))
}
