//! A run laid out in tracks: one for each host thread, and one for each stream.
//!
//! A trace has the host's times and not the device's. A stream's work is drawn from the earliest
//! moment that its order allows, and for as long as it took in a replay, or else as its call took.

use std::collections::HashMap;
use std::rc::Rc;

use hrr_api::{Epoch, Observed, Order, QueueId};
use hrr_format::{Error, Trace};

use crate::describe::{MarkerRange, Markers, function_name, shortened, site};
use crate::model::{Model, WorkKind};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Track {
    /// A thread's markers.
    Markers(u32),
    Thread(u32),
    /// A stream, and the queue within it: the stream itself, or a branch of a graph that it runs.
    Stream(QueueId, QueueId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BarKind {
    Kernel,
    /// A copy or a fill.
    Copy,
    /// An event or a callback on a stream.
    Order,
    /// A call in which a thread only waits.
    Wait,
    Call,
    /// A marker's range.
    Range,
}

/// The category in a Perfetto timeline, and the class in the HTML report.
impl std::fmt::Display for BarKind {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Order => "order",
            Self::Wait => "wait",
            Self::Call => "call",
            Self::Range => "range",
        })
    }
}

#[derive(Clone)]
pub struct Bar {
    pub call: u64,
    pub node: Option<u64>,
    pub track: Track,
    pub label: String,
    /// The line of the user's code that made the call, or that described the node.
    pub site: Option<Rc<str>>,
    pub kind: BarKind,
    pub start_ns: u64,
    pub duration_ns: u64,
}

/// The nanoseconds that work took on the GPU, by its call and its node.
pub type GpuTimes = HashMap<(u64, Option<u64>), u64>;

/// Gives `visit` each bar, and returns the names of the tracks. Queries are left out, and a marker
/// range is visited when it ends.
pub fn timeline(
    trace: &Trace,
    gpu_times: &GpuTimes,
    mut visit: impl FnMut(Bar),
) -> Result<HashMap<Track, String>, Error> {
    let (mut model, mut names) = (Model::new(trace, Observed::new())?, HashMap::new());
    // A bar starts after all that its clock lists, so clocks must stay whole.
    model.order = Order::new(trace.header.process.platform);
    // When each queue's executions end, by tick, back to the last that the host has waited for.
    let mut ends = HashMap::<QueueId, std::collections::BTreeMap<u64, u64>>::new();
    let labels: Vec<_> =
        trace.functions().iter().map(|name| shortened(&function_name(name), 80)).collect();
    let mut sites = HashMap::new();
    let mut site_of =
        |stack| sites.entry(stack).or_insert_with(|| site(trace, stack).map(Rc::from)).clone();
    let (mut markers, mut last_ns) = (Markers::default(), 0);
    let span = |MarkerRange { call, thread, start_ns, title, .. },
                end_ns: u64,
                names: &mut HashMap<_, _>| {
        names
            .entry(Track::Markers(thread))
            .or_insert_with(|| format!("markers of thread {thread}"));
        let duration_ns = end_ns.saturating_sub(start_ns).max(1);
        Bar {
            call,
            node: None,
            track: Track::Markers(thread),
            label: title,
            site: None,
            kind: BarKind::Range,
            start_ns,
            duration_ns,
        }
    };
    for call in trace.calls() {
        let call = call?;
        let invocation = model.invocation(&call);
        last_ns = last_ns.max(call.start_ns.saturating_add(call.duration_ns));
        if let Some(ended) = invocation.and_then(|record| markers.follow(&call, record)) {
            visit(span(ended, call.start_ns, &mut names));
        }

        let is_shown =
            !model.is_incidental(&call) && invocation.is_none_or(|it| !it.function.is_annotation());
        let (number, duration_ns) = (call.number, call.duration_ns.max(1));
        if is_shown {
            let (track, kind) = (
                Track::Thread(call.thread),
                if invocation.is_some_and(|it| it.waits() && !it.is_work()) {
                    BarKind::Wait
                } else {
                    BarKind::Call
                },
            );
            names.entry(track).or_insert_with(|| {
                if call.thread == 0 {
                    "host memory".into()
                } else {
                    format!("thread {}", call.thread)
                }
            });
            visit(Bar {
                call: number,
                node: None,
                track,
                label: labels[call.function].clone(),
                site: site_of(call.stack),
                kind,
                start_ns: call.start_ns,
                duration_ns,
            });
        }
        model.follow(&call, &mut |model, execution| {
            let (work, Epoch { queue, tick }) = (execution.work, execution.epoch);
            if !is_shown
                || work.kind == WorkKind::Ordering && invocation.is_some_and(|it| it.waits())
            {
                return;
            }
            let before = execution
                .clock
                .epochs()
                .iter()
                .filter_map(|it| ends.get(&it.queue)?.range(..=it.tick).next_back());
            let start_ns = before.map(|(_, end)| *end).fold(call.start_ns, u64::max);
            let node = (work.call != number).then_some(work.call);
            let measured = gpu_times.get(&(number, node)).copied();
            // Beside measured work, an event or a wait takes no time.
            let is_instant = work.kind == WorkKind::Ordering && !gpu_times.is_empty();
            let duration_ns = measured.unwrap_or(if is_instant { 1 } else { duration_ns });
            let queue_ends = ends.entry(queue).or_default();
            while queue_ends
                .first_key_value()
                .is_some_and(|(&tick, _)| model.order.is_finished(Epoch { queue, tick }))
            {
                queue_ends.pop_first();
            }
            queue_ends.insert(tick, start_ns.saturating_add(duration_ns));
            let track = Track::Stream(execution.stream, queue);
            names.entry(track).or_insert_with(|| {
                let name = model.stream_name(execution.stream);
                if queue == execution.stream {
                    name.to_string()
                } else {
                    format!("{name}, in a graph")
                }
            });
            let title = work
                .launch
                .as_ref()
                .map(|it| shortened(it.kernel.title(), 120))
                .filter(|it| !it.is_empty());
            let kind = match work.kind {
                WorkKind::Kernel | WorkKind::Opaque => BarKind::Kernel,
                WorkKind::Copy => BarKind::Copy,
                _ => BarKind::Order,
            };
            let label = title.unwrap_or_else(|| labels[work.key.function].clone());
            let site = site_of(work.key.stack);
            visit(Bar { call: number, node, track, label, site, kind, start_ns, duration_ns });
        })?;
    }
    markers.open.into_values().for_each(|open| visit(span(open, last_ns, &mut names)));
    Ok(names)
}
