//! Reads the memory of kernels' arguments from a replay, before and after their launches.
//!
//! A replay may take minutes, and whoever reads one buffer usually wants more. So one pass saves
//! the buffers of as many of the listed launches as fit a budget.

use std::path::Path;
use std::sync::Arc;

use hrr_analysis::KernelLaunch;
use hrr_format::Exit;
use hrr_playback::{Area, Event, Moment, Pass, Settings, WorkId};
use tempfile::TempDir;

use super::snapshots::notify_of_departure;
use crate::error::{Error, Result, describe_exit};
use crate::files::{Member, TraceSet};
use crate::frontend::Frontend;
use crate::process::run_alone;
use crate::replay::Options;

/// The most bytes that a pass saves without having been asked for them. They go to a temporary file.
const BUDGET: u64 = 1 << 30;
/// What one buffer counts for at least, since even a small one makes the replay wait for the GPU.
const LEAST_COST: u64 = 16 << 10;

/// Some memory at one launch.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// An index of [`Launches::all`].
    pub launch: usize,
    pub start: u64,
    pub len: u64,
    pub is_after: bool,
}

pub struct Launches {
    pub all: Arc<[KernelLaunch]>,
    pub(super) set: TraceSet,
    pub(super) options: Options,
    last_pass: Option<Pass>,
    /// Holds the trace, if that is the temporary one of a changed launch.
    folder: Option<TempDir>,
}

fn id(launch: &KernelLaunch) -> WorkId {
    WorkId { call: launch.call, node: launch.node }
}

impl Launches {
    /// The launches of the kernels that have `kernel` in their names.
    pub fn find(name: &Path, kernel: &str, options: Options) -> Result<Self> {
        let set = TraceSet::open_one(name)?;
        let Member { path, trace, .. } = set.first();
        let all = hrr_analysis::kernel_launches(trace, kernel)
            .map_err(|error| Error::Trace { path: path.clone(), error })?;
        Ok(Self::new(all, set, options, None))
    }

    pub(super) fn new(
        all: Vec<KernelLaunch>,
        set: TraceSet,
        options: Options,
        folder: Option<TempDir>,
    ) -> Self {
        Self { all: all.into(), set, options, last_pass: None, folder }
    }

    /// What is wanted, then the other buffers of its launch, of later launches, and of earlier ones.
    fn plan(&self, wanted: Wanted) -> Vec<(WorkId, Vec<Area>)> {
        let (earlier, later) = self.all.split_at(wanted.launch);
        let (mut plan, mut left) = (Vec::new(), BUDGET);
        for launch in later.iter().chain(earlier.iter().rev()) {
            let mut areas = Vec::new();
            for range in launch.buffers.iter().map(|it| &it.range) {
                let area =
                    Area { start: range.start, len: range.end - range.start, is_symbol: false };
                let cost = area.len.max(LEAST_COST).saturating_mul(2);
                if cost <= left && !areas.contains(&area) {
                    left -= cost;
                    areas.push(area);
                }
            }
            if plan.is_empty() && !areas.iter().any(|it| wanted.is_in(it)) {
                areas.push(Area { start: wanted.start, len: wanted.len, is_symbol: false });
            }
            plan.extend((!areas.is_empty()).then(|| (id(launch), areas)));
        }
        plan
    }

    fn moment(&self, wanted: Wanted) -> Moment {
        let work = id(&self.all[wanted.launch]);
        if wanted.is_after { Moment::AfterLaunch(work) } else { Moment::BeforeLaunch(work) }
    }

    fn replay(&self, frontend: &dyn Frontend, wanted: Wanted) -> Result<Pass> {
        let plan = self.plan(wanted);
        let (member, calls) = (self.set.first(), plan.iter().map(|(work, _)| work.call));
        let (first, last) = (calls.clone().min().unwrap_or(1), calls.max().unwrap_or(1));
        let nodes = match plan.iter().any(|(work, _)| work.node.is_some()) {
            true => hrr_analysis::graph_nodes(&member.trace, first..=last)?,
            false => Default::default(),
        };
        // A run that was killed may have hung in a later launch, which must not hold this one up.
        let exit = member.trace.header.end.as_ref().map(|end| end.exit);
        let may_hang = !matches!(exit, Some(Exit::Code(0)));
        let settings = Settings {
            around_launches: plan,
            may_give_up_after: may_hang.then(|| self.moment(wanted)),
            nodes,
            stop_after: Some(last),
            ..self.options.settings(frontend, &member.trace)?
        };
        run_alone(frontend, member, settings)
    }

    /// Replays the trace, unless the last replay saved these bytes too.
    pub fn read(&mut self, frontend: &dyn Frontend, wanted: Wanted) -> Result<&[u8]> {
        let work = id(&self.all[wanted.launch]);
        let moment = self.moment(wanted);
        let has_it = |pass: &Pass| pass.saved(moment).any(|it| wanted.is_in(&it.area));
        let pass = match self.last_pass.take().filter(has_it) {
            Some(pass) => pass,
            None => self.replay(frontend, wanted)?,
        };
        let pass = &*self.last_pass.insert(pass);
        let saved = pass.saved(moment).find(|it| wanted.is_in(&it.area));
        // A launch that was refused or left out wrote nothing, so there is no output to give.
        let saved = saved.filter(|_| !wanted.is_after || has_run(pass, work.call));
        let is_changed = self.folder.is_some();
        let unread = || match is_changed {
            true => Error::ChangedLaunchUnread,
            false => Error::LaunchMemoryUnread { call: work.call, why: why_unread(pass, work) },
        };
        let bytes = &saved.ok_or_else(unread)?.bytes[..wanted.len as usize];
        if pass.first_doubt().is_some_and(|call| call < work.call) {
            notify_of_departure(frontend, pass);
        }
        Ok(bytes)
    }
}

impl Wanted {
    fn is_in(&self, area: &Area) -> bool {
        area.start == self.start && area.len >= self.len
    }
}

fn has_run(pass: &Pass, launch: u64) -> bool {
    !pass.events.iter().any(|event| {
        matches!(event, Event::Status { call, .. } | Event::LeftOut { call, .. } if *call == launch)
    })
}

fn why_unread(pass: &Pass, work: WorkId) -> String {
    let next = "a replay of the whole trace says why";
    let has_faulted = pass.events.iter().any(|it| matches!(it, Event::Fault(_)));
    match pass.ended_in().filter(|call| *call <= work.call) {
        Some(call) if pass.killed.is_some() => format!("the replay hung in call {call}; {next}"),
        Some(call) if has_faulted => format!("the GPU faulted by call {call}; {next}"),
        Some(call) => format!("the replay {} in call {call}; {next}", describe_exit(pass.exit)),
        None if !has_run(pass, work.call) => format!("the launch did not run as recorded; {next}"),
        None if work.node.is_some() && pass.saved(Moment::BeforeLaunch(work)).next().is_none() => {
            "its graph cannot be run one node at a time; read the memory at a launch outside the graph".into()
        }
        None => "it is not all mapped, or other work had to go on running; ask for a smaller shape, or choose another launch".into(),
    }
}
