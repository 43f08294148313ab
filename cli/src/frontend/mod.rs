//! Gives the engine this executable and its libraries, and shows its progress.

pub mod libraries;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::time::Instant;

use hrr_engine::{Error, Event, Frontend, Library};

use crate::render;
use crate::terminal::{Bar, say, wait_forwarding};

#[derive(Default)]
pub struct Cli {
    bar: RefCell<Option<Bar>>,
    has_told_of_fallback: Cell<bool>,
}

impl Frontend for Cli {
    /// This path works even if the executable is replaced while it runs.
    fn hrr(&self) -> &Path {
        Path::new("/proc/self/exe")
    }

    fn library(&self, library: Library) -> Result<PathBuf, Error> {
        let embedded = match library {
            Library::Capture => libraries::CAPTURE,
            Library::SoftwareGpu => libraries::SOFTWARE_GPU,
        };
        embedded.unpack().map_err(|error| Error::Frontend(error.into()))
    }

    fn notify(&self, event: Event) {
        match event {
            Event::Progress { done, total } => {
                self.bar.borrow_mut().get_or_insert_with(Bar::new).show(done, total)
            }
            Event::PassesEnded => drop(self.bar.take()),
            Event::FellBackToSoftwareGpu if self.has_told_of_fallback.replace(true) => {}
            _ => render::messages::event(event).into_iter().for_each(say),
        }
    }

    /// `SIGUSR1` toggles the window.
    fn wait_for_program(
        &self,
        program: &mut Child,
        deadline: Option<Instant>,
        mut toggle_window: Option<&mut dyn FnMut()>,
    ) -> io::Result<Option<ExitStatus>> {
        let takes = |signal| match &mut toggle_window {
            Some(toggle) if signal == libc::SIGUSR1 => {
                toggle();
                true
            }
            _ => false,
        };
        wait_forwarding(program, takes, deadline)
    }
}
