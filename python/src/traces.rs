//! The tasks on a whole trace, or on a set of traces.

use std::path::PathBuf;

use hrr::render::{self, messages};
use hrr_engine::files::Output;
use hrr_engine::process::Gpu;
use hrr_engine::replay::{Options, Target};
use hrr_engine::tasks::diff::Comparison;
use hrr_engine::tasks::suite::Suite;
use hrr_engine::tasks::{check, extract, info};
use pyo3::prelude::*;

use crate::launches::{Launches, tolerance};
use crate::reports::Report;
use crate::worker::{Listener, run};

/// The fields of a `_trace.Machine`.
#[derive(FromPyObject)]
struct Machine {
    gpu: String,
    runtime: Option<PathBuf>,
    any_gpu: bool,
    timeout: Option<u64>,
}

impl From<Machine> for Target {
    fn from(Machine { gpu, runtime, any_gpu, timeout }: Machine) -> Self {
        let gpu = match gpu.as_str() {
            "soft" => Gpu::Soft,
            "real" => Gpu::Real,
            _ => Gpu::Auto,
        };
        Self { gpu, runtime, any_gpu, timeout }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ReplayFlags {
    tolerance: Option<String>,
    #[pyo3(default)]
    faithful: bool,
    #[pyo3(default)]
    guard: bool,
    #[pyo3(default)]
    timing: bool,
    #[pyo3(default)]
    first_nan: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct CheckFlags {
    confirm: bool,
    strict: bool,
    leaks: bool,
    suppressions: Option<PathBuf>,
}

/// The name of a trace or of a set. Each method takes a `_progress.Progress` first.
#[pyclass(frozen, module = "hrr._native")]
pub struct Traces {
    /// The `hrr` executable.
    hrr: PathBuf,
    path: PathBuf,
}

impl Traces {
    fn run<T: Send + 'static>(
        &self,
        progress: &Bound<PyAny>,
        task: impl FnOnce(&Listener, PathBuf) -> hrr_engine::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let path = self.path.clone();
        run(progress, &self.hrr, |listener| task(listener, path))
    }
}

#[pymethods]
impl Traces {
    #[new]
    fn new(hrr: PathBuf, path: PathBuf) -> Self {
        Self { hrr, path }
    }

    fn info(&self, progress: &Bound<PyAny>) -> PyResult<Report> {
        self.run(progress, |_, path| {
            let set = info::open_for_summary(&path)?;
            Ok(Report::new(&render::info::json(&set)?, render::info::lines(&set)?))
        })
    }

    fn replay(&self, progress: &Bound<PyAny>, on: Machine, flags: ReplayFlags) -> PyResult<Report> {
        let ReplayFlags { faithful, guard, timing, first_nan, .. } = flags;
        let (target, tolerance) = (on.into(), tolerance(flags.tolerance)?);
        let options =
            Options { target, tolerance, faithful, guard, timing, first_nan, ..Options::default() };
        self.run(progress, move |listener, path| {
            let suite = Suite { names: &[path], shard: None, update: false, baseline: None };
            Report::of_replays(suite.run(listener, &options)?)
        })
    }

    fn check(&self, progress: &Bound<PyAny>, on: Machine, flags: CheckFlags) -> PyResult<Report> {
        let (target, CheckFlags { confirm, strict, leaks, suppressions }) =
            (Target::from(on), flags);
        let observe_on = (target.gpu == Gpu::Soft).then(|| target.clone());
        let confirm_on = confirm.then_some(target);
        let options = check::Options { observe_on, confirm_on, strict, leaks, suppressions };
        self.run(progress, move |listener, path| {
            let checks = check::check(listener, &path, &options)?;
            Ok(Report::new(&render::check::json(&checks), render::check::lines(&checks)))
        })
    }

    fn diff(&self, progress: &Bound<PyAny>, other: PathBuf) -> PyResult<Report> {
        self.run(progress, move |_, path| {
            let comparison = Comparison::of(&path, &other)?;
            Ok(Report::new(&render::diff::json(&comparison), render::diff::lines(&comparison)))
        })
    }

    fn extract(
        &self,
        progress: &Bound<PyAny>,
        on: Machine,
        calls: (u64, u64),
        output: PathBuf,
        force: bool,
    ) -> PyResult<()> {
        self.run(progress, move |listener, path| {
            let output = Output { path: &output, force, flag: "output" };
            let new = extract::extract(listener, &path, calls.0..=calls.1, &on.into(), output)?;
            if new.has_faulted {
                messages::extracted(&new).skip(1).for_each(|it| listener.warn(&it));
            } else if let Some(call) = new.first_difference(listener)? {
                listener.warn(&messages::replayed_alone(&new, Some(call)));
            }
            Ok(())
        })
    }

    fn launches(&self, progress: &Bound<PyAny>, on: Machine, kernel: String) -> PyResult<Launches> {
        let options = Options { target: on.into(), ..Options::default() };
        let found = self.run(progress, move |_, path| {
            hrr_engine::tasks::launches::Launches::find(&path, &kernel, options)
        })?;
        Ok(Launches::new(self.hrr.clone(), found))
    }
}
