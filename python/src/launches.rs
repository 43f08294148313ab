//! Lists launches, reads their memory, and replays one alone.

use std::path::PathBuf;
use std::sync::Arc;

use hrr::render;
use hrr_analysis::KernelLaunch;
use hrr_api::{Element, NewShape};
use hrr_engine::replay::Tolerance;
use hrr_engine::tasks::launches::{self, Wanted};
use hrr_engine::tasks::relaunch::{Alone, Change};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::reports::Report;
use crate::worker::run;

pub fn tolerance(text: Option<String>) -> PyResult<Option<Tolerance>> {
    let parsed = text.map(|it| it.parse::<Tolerance>()).transpose();
    parsed.map_err(|error| PyValueError::new_err(format!("tolerance: {error}")))
}

/// The fields of a `_launch.Buffer`.
#[derive(IntoPyObject)]
struct Buffer(usize, usize, u64, u64, Option<&'static str>, Option<Vec<u64>>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ChangeFlags {
    kernel: Option<PathBuf>,
    grid: Option<[u64; 3]>,
    block: Option<[u64; 3]>,
    shared: Option<u64>,
    tolerance: Option<String>,
}

struct Replays {
    launches: launches::Launches,
    /// The launch that was last replayed alone, by its index. A user who tunes it replays it often.
    alone: Option<(usize, Alone)>,
}

#[pyclass(frozen, module = "hrr._native")]
pub struct Launches {
    hrr: PathBuf,
    all: Arc<[KernelLaunch]>,
    /// Only tasks lock this, so a wait for it can be interrupted.
    replays: Arc<Mutex<Replays>>,
}

impl Launches {
    pub fn new(hrr: PathBuf, launches: launches::Launches) -> Self {
        let all = launches.all.clone();
        Self { hrr, all, replays: Arc::new(Replays { launches, alone: None }.into()) }
    }
}

#[pymethods]
impl Launches {
    fn __len__(&self) -> usize {
        self.all.len()
    }

    fn describe(&self, index: usize) -> Report {
        let launch = &self.all[index];
        Report::new(&render::launch::json(launch), render::launch::lines(launch))
    }

    fn buffers(&self, index: usize) -> Vec<Buffer> {
        let buffers = self.all[index].buffers.iter().map(|it| {
            let (start, size) = (it.range.start, it.range.end - it.range.start);
            let shape = it.tensor.map(|tensor| tensor.shape().to_vec());
            Buffer(it.argument, it.pointer_at, start, size, it.element.map(Element::name), shape)
        });
        buffers.collect()
    }

    /// `widen` names a type that NumPy lacks. Its numbers are then given as `f32`.
    fn read<'py>(
        &self,
        progress: &Bound<'py, PyAny>,
        launch: usize,
        memory: (u64, u64),
        is_after: bool,
        widen: Option<&str>,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let wanted = Wanted { launch, start: memory.0, len: memory.1, is_after };
        let (replays, narrow) = (self.replays.clone(), widen.and_then(Element::named));
        let bytes: Vec<u8> = run(progress, &self.hrr, move |listener| {
            let launches = &mut replays.lock().launches;
            let bytes = launches.read(listener, wanted)?;
            Ok(match narrow {
                Some(narrow) => {
                    narrow.numbers(bytes).flat_map(|it| (it as f32).to_le_bytes()).collect()
                }
                None => bytes.into(),
            })
        })?;
        Ok(PyByteArray::new(progress.py(), &bytes))
    }

    /// Also returns the changed launch, to read its output from.
    fn replay(
        &self,
        progress: &Bound<PyAny>,
        index: usize,
        flags: ChangeFlags,
    ) -> PyResult<(Report, Self)> {
        let ChangeFlags { kernel, grid, block, shared, .. } = flags;
        let shape = (grid.or(block).is_some() || shared.is_some()).then_some(NewShape {
            grid,
            block,
            shared,
        });
        let change = Change { kernel, shape, tolerance: tolerance(flags.tolerance)? };
        let replays = self.replays.clone();
        let (report, changed) = run(progress, &self.hrr, move |listener| {
            let Replays { launches, alone } = &mut *replays.lock();
            let own = match alone.take().filter(|(own, _)| *own == index) {
                Some(own) => own,
                None => (index, Alone::extract(listener, launches, index)?),
            };
            let relaunched = alone.insert(own).1.replay(listener, &change)?;
            let json = render::launch::replayed_json(&relaunched)?;
            Ok((
                Report::new(&json, render::launch::replayed_lines(&relaunched)?),
                relaunched.launches,
            ))
        })?;
        Ok((report, Self::new(self.hrr.clone(), changed)))
    }
}
