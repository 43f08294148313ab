//! Replays one launch alone, with another kernel or in another shape, and times it.
//!
//! The launch is extracted, so its verdict compares its memory with what the recorded kernel left
//! in a replay of the whole trace.

use std::io;
use std::path::{Path, PathBuf};

use hrr_analysis::KernelLaunch;
use hrr_api::{Function, Invocation, LaunchShape, NewShape};
use hrr_format::{Call, Trace, TraceBuilder};
use tempfile::TempDir;

use super::extract::{Extracted, extract};
use super::launches::Launches;
use crate::error::{Error, Result};
use crate::files::{Member, Output, TraceSet, private_folder};
use crate::frontend::Frontend;
use crate::replay::{Options, Replayed, Tolerance, gpu_times_with, replay_one};

/// How often the launch is timed, after one run that loads its code and warms the caches.
const TIMED_RUNS: usize = 3;

#[derive(Clone, Default)]
pub struct Change {
    /// A code object to take the kernel from.
    pub kernel: Option<PathBuf>,
    pub shape: Option<NewShape>,
    pub tolerance: Option<Tolerance>,
}

/// One launch in a trace of its own, which is removed when this is dropped.
pub struct Alone {
    launch: KernelLaunch,
    extracted: Extracted,
    options: Options,
    folder: TempDir,
}

pub struct Relaunched {
    pub replayed: Replayed,
    /// The median time on the GPU. `None` if the launch did not run to its end each time.
    pub seconds: Option<f64>,
    /// The changed launch, as the only one of its trace.
    pub launches: Launches,
    /// The launch's number in the whole trace.
    pub call: u64,
    pub shape: Option<LaunchShape>,
}

impl Relaunched {
    pub fn member(&self) -> &Member {
        self.launches.set.first()
    }
}

fn folder() -> Result<TempDir> {
    private_folder("hrr-launch-").map_err(Error::NoTemporaryFolder)
}

impl Alone {
    /// This replays the trace as far as the launch.
    pub fn extract(frontend: &dyn Frontend, launches: &Launches, index: usize) -> Result<Self> {
        let (launch, options) = (launches.all[index].clone(), launches.options.clone());
        if launch.node.is_some() {
            return Err(Error::LaunchInGraph(launch.call));
        }
        let (folder, calls) = (folder()?, launch.call..=launch.call);
        let (from, path) = (launches.set.first().file(), folder.path().join("recorded.hrr"));
        let extracted =
            extract(frontend, &from, calls, &options.target, Output::new(&path, false))?;
        Ok(Self { launch, extracted, options, folder })
    }

    /// The launch's call in the extracted trace, in its new shape.
    fn changed_call(&self, trace: &Trace, shape: Option<NewShape>) -> Result<Call> {
        let call = trace.calls().nth(self.extracted.restoring.end as usize - 1);
        let call = call.ok_or(Error::NothingToExtract)??;
        let Some(shape) = shape else { return Ok(call) };
        let args = Function::all_of(trace)[call.function]
            .and_then(|function| Invocation::of(function, &call).reshaped(shape));
        Ok(Call { args: args.ok_or(Error::LaunchWithoutShape(self.launch.call))?, ..call })
    }

    pub fn replay(&self, frontend: &dyn Frontend, change: &Change) -> Result<Relaunched> {
        let recorded = crate::files::open(&self.extracted.path)?;
        let (launch, folder) = (self.changed_call(&recorded, change.shape)?, folder()?);
        let symbol = &self.launch.described.launched.symbol;
        let with_kernel = |file: Option<&Path>| Options {
            replace_kernel: Vec::from_iter(file.map(|it| format!("{symbol}={}", it.display()))),
            tolerance: change.tolerance,
            ..self.options.clone()
        };
        // The output may be read after the user has rebuilt the file, so a copy is used. The errors
        // are to name the user's own.
        let copy = change.kernel.as_ref().map(|_| folder.path().join("kernel"));
        if let Some((file, copy)) = change.kernel.as_ref().zip(copy.as_ref()) {
            with_kernel(Some(file)).settings(frontend, &recorded)?;
            std::fs::copy(file, copy).map_err(Error::NoTemporaryFile)?;
        }
        let options = with_kernel(copy.as_deref());

        let path = folder.path().join("launch.hrr");
        let changed = |call: Call| if call.number == launch.number { launch.clone() } else { call };
        let set = write(&recorded, &path, recorded.calls().map(|call| call.map(changed)))?;
        let mut replayed = replay_one(frontend, &set, &options)?;
        if self.extracted.has_faulted {
            let why =
                "the recorded launch did not run to its end, so there is no output to compare with";
            replayed.report.missing.push(why.into());
        }
        if copy.is_some() && self.extracted.has_variables {
            let note = "the recorded code has __device__ or __constant__ variables, and the new kernel's own start from their initial values";
            replayed.report.notes.push(note.into());
        }
        let has_run = replayed.report.counts.is_some();
        let seconds =
            has_run.then(|| self.time(frontend, &recorded, &launch, &options)).transpose()?;
        let only = KernelLaunch { call: launch.number, ..self.launch.clone() };
        Ok(Relaunched {
            replayed,
            seconds: seconds.flatten(),
            launches: Launches::new(vec![only], set, options, Some(folder)),
            call: self.launch.call,
            shape: Function::all_of(&recorded)[launch.function]
                .and_then(|it| Invocation::of(it, &launch).shape()),
        })
    }

    /// Runs the launch several times, each time on its recorded input.
    fn time(
        &self,
        frontend: &dyn Frontend,
        recorded: &Trace,
        launch: &Call,
        options: &Options,
    ) -> Result<Option<f64>> {
        let restoring = &self.extracted.restoring;
        let mut calls: Vec<_> =
            recorded.calls().take(restoring.end as usize - 1).collect::<Result<_, _>>()?;
        calls.push(launch.clone());
        let (round, mut timed) = (calls[restoring.start as usize - 1..].to_vec(), Vec::new());
        // The call after the launch waits for the device.
        let wait = recorded.calls().nth(restoring.end as usize).transpose()?;
        for _ in 0..TIMED_RUNS {
            calls.extend(wait.clone());
            calls.extend(round.iter().cloned());
            timed.push(calls.len() as u64);
        }
        let path = self.folder.path().join("timed.hrr");
        let set = write(recorded, &path, calls.into_iter().map(Ok));
        let times = set.and_then(|set| {
            gpu_times_with(frontend, set.first(), options.settings(frontend, &set.first().trace)?)
        });
        let _ = std::fs::remove_file(path);
        let times = match times {
            Err(Error::EndedBeforeTimes(_)) => return Ok(None),
            other => other?,
        };
        let mut times: Vec<_> = timed.iter().filter_map(|call| times.get(&(*call, None))).collect();
        times.sort();
        Ok(times.get(times.len() / 2).map(|nanoseconds| **nanoseconds as f64 / 1e9))
    }
}

/// Writes a trace of some calls of `source`, and opens it.
fn write(
    source: &Trace,
    path: &Path,
    mut calls: impl Iterator<Item = Result<Call, hrr_format::Error>>,
) -> Result<TraceSet> {
    let copy = |builder: &mut TraceBuilder| {
        calls.try_for_each(|call| builder.copy(call.map_err(io::Error::other)?).map(drop))
    };
    std::fs::write(path, [])
        .and_then(|()| TraceBuilder::write(source, path, copy))
        .and_then(|()| TraceBuilder::seal(path, None))
        .map_err(Error::NoTemporaryFile)?;
    TraceSet::open_one(path)
}
