//! Runs a task on a thread of its own, while the calling thread shows progress and takes signals.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hrr::frontend::libraries;
use hrr::render::messages;
use hrr::terminal::printable;
use hrr_engine::{Event, Frontend, Library};
use hrr_format::Interrupt;
use parking_lot::Mutex;
use pyo3::prelude::*;

pyo3::create_exception!(hrr, Error, pyo3::exceptions::PyException, "A task could not run.");

/// How often Python gets to handle signals.
const TICK: Duration = Duration::from_millis(50);
/// How long an interrupted task gets to end its children and remove its files. If it needs longer,
/// it does that in the background.
const GRACE: Duration = Duration::from_secs(2);

pub fn error(cause: impl std::fmt::Display) -> PyErr {
    Error::new_err(printable(&cause.to_string()))
}

/// What the task has to tell, until the calling thread takes it.
#[derive(Default)]
struct News {
    /// How many calls the running replay has issued, and of how many.
    progress: (u64, u64),
    notes: Vec<String>,
    warnings: Vec<String>,
}

/// The engine's frontend in Python.
pub struct Listener {
    hrr: PathBuf,
    news: Arc<Mutex<News>>,
}

impl Listener {
    pub fn warn(&self, text: &str) {
        self.news.lock().warnings.push(printable(text));
    }
}

impl Frontend for Listener {
    fn hrr(&self) -> &Path {
        &self.hrr
    }

    fn library(&self, library: Library) -> hrr_engine::Result<PathBuf> {
        let path = match library {
            Library::SoftwareGpu => libraries::SOFTWARE_GPU.unpack().map_err(Into::into),
            Library::Capture => Err("only `hrr capture` records programs".into()),
        };
        path.map_err(hrr_engine::Error::Frontend)
    }

    fn notify(&self, event: Event) {
        let texts = || messages::event(event).into_iter().map(|it| printable(&it));
        match event {
            Event::Progress { done, total } => self.news.lock().progress = (done, total),
            Event::PassesEnded => self.news.lock().progress = (0, 0),
            Event::FellBackToSoftwareGpu => self.news.lock().notes.extend(texts()),
            _ => self.news.lock().warnings.extend(texts()),
        }
    }
}

/// Calls the methods of a `_progress.Progress`.
fn tell(progress: &Bound<PyAny>, news: &Mutex<News>) -> PyResult<()> {
    let (calls, notes, warnings) = {
        let News { progress, notes, warnings } = &mut *news.lock();
        (*progress, std::mem::take(notes), std::mem::take(warnings))
    };
    progress.call_method1("update", (calls, notes, warnings)).map(drop)
}

/// Runs `task` to its end, or until a signal handler or `progress` raises an exception.
pub fn run<T: Send + 'static>(
    progress: &Bound<PyAny>,
    hrr: &Path,
    task: impl FnOnce(&Listener) -> hrr_engine::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (py, interrupt, news) =
        (progress.py(), Interrupt::default(), Arc::<Mutex<News>>::default());
    let (listener, watched) = (Listener { hrr: hrr.into(), news: news.clone() }, interrupt.clone());
    let (sender, receiver) = mpsc::channel();
    // As much stack as the command's main thread has.
    std::thread::Builder::new().name("hrr".into()).stack_size(8 << 20).spawn(move || {
        watched.watch();
        let _ = sender.send(task(&listener));
    })?;
    let receiver = Mutex::new(receiver);
    let wait = |time| py.detach(|| receiver.lock().recv_timeout(time));
    loop {
        let received = wait(TICK);
        if let Err(raised) = py.check_signals().and_then(|()| tell(progress, &news)) {
            interrupt.raise();
            let _ = wait(GRACE);
            return Err(raised);
        }
        match received {
            Ok(result) => return result.map_err(error),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                return Err(error(
                    "hrr has a bug, and printed where; please report it, with the trace",
                ));
            }
        }
    }
}
