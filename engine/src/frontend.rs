//! What the engine needs from the program that uses it, and what it tells that program.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::time::Instant;

use crate::error::Error;

/// The shared libraries that the engine loads into other processes.
#[derive(Clone, Copy, Debug)]
pub enum Library {
    Capture,
    SoftwareGpu,
}

/// The program that uses the engine, such as the `hrr` command.
pub trait Frontend {
    /// The `hrr` executable. Its hidden commands do all the work that needs a GPU runtime.
    fn hrr(&self) -> &Path;

    /// The path of a library. The engine asks only when it needs one, so a frontend may unpack it
    /// here. The file must stay, since a recorded program's children may outlive the frontend.
    fn library(&self, library: Library) -> Result<PathBuf, Error>;

    fn notify(&self, event: Event);

    /// Waits for the program that is being recorded, and returns `None` at the deadline. A
    /// frontend may forward signals to it meanwhile. If the user is to open and close the capture
    /// window, the frontend calls `toggle_window` at each request.
    ///
    /// The default only waits, which suits a frontend that asks for no timeout and no such window.
    fn wait_for_program(
        &self,
        program: &mut Child,
        _deadline: Option<Instant>,
        _toggle_window: Option<&mut dyn FnMut()>,
    ) -> io::Result<Option<ExitStatus>> {
        program.wait().map(Some)
    }
}

/// Progress, or a problem that does not stop the task.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The running passes have issued `done` of their calls. `total` is 0 until it is known.
    Progress {
        done: u64,
        total: u64,
    },
    /// The passes that [`Event::Progress`] told of have ended.
    PassesEnded,
    /// [`Gpu::Auto`](crate::process::Gpu::Auto) found no real GPU. This may come several times.
    FellBackToSoftwareGpu,

    /// The capture window was toggled for the `nth` time, counted from 1.
    WindowToggled {
        nth: usize,
    },
    WindowNotToggled(&'a io::Error),
    /// The recorded program ran out of time, and was killed.
    TimedOut {
        program: &'a Path,
        seconds: u64,
    },
    /// A file that the recorded run may have written cannot be opened as a trace.
    TraceUnreadable {
        path: &'a Path,
        error: &'a hrr_format::Error,
    },
    /// A new trace keeps its temporary name.
    TraceNotRenamed {
        path: &'a Path,
        error: &'a io::Error,
    },
    /// The end of the run could not be written to a new trace.
    TraceNotSealed {
        path: &'a Path,
        error: &'a io::Error,
    },
    /// A process outlived the recorded program, and still writes this trace.
    StillRecording(&'a Path),
    /// A new trace still holds the calls outside its window.
    WindowNotCut(&'a Error),
    /// The last rank of a job could not correct the set's lists of members.
    SetNotTidied {
        set: &'a Path,
        error: &'a io::Error,
    },
    /// Only one rank of a job used the GPU, so its trace took the name of the set.
    LoneRankRenamed {
        from: &'a Path,
        to: &'a Path,
    },

    /// Memory was saved from a replay that had departed from the recording at this call.
    SavedAfterDeparture {
        call: u64,
    },
    /// A reduction has found a smaller trace that fails in the same way.
    StillFails {
        calls: u64,
    },
    /// A trace keeps the bytes that it expected.
    NotUpdated {
        path: &'a Path,
        error: &'a Error,
    },
    /// The self-test is starting the test of this name.
    Testing(&'a str),
}
