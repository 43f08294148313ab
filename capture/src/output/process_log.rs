//! Appends to the run's process log, from which `hrr capture` learns which programs start, what
//! they do that is in no trace, and how they end.

use std::ffi::CString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use hrr_format::run::{Event, PROCESS_LOG};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

use super::settings;
use crate::sys::process::{preserving_errno, start_time};

pub struct ProcessLog {
    /// `None` where there is no `hrr capture`.
    path: Option<CString>,
}

impl ProcessLog {
    /// The run's log. The first call reports that this program has started.
    pub fn get() -> &'static Self {
        static LOG: OnceLock<ProcessLog> = OnceLock::new();
        LOG.get_or_init(|| preserving_errno(Self::open))
    }

    fn open() -> Self {
        let path =
            settings().folder.as_ref().map(|folder| folder.join(PROCESS_LOG).into_os_string());
        let log = Self { path: path.and_then(|path| CString::new(path.into_vec()).ok()) };
        log.append(&Event::Started { pid: std::process::id(), born: start_time() });
        settings().rank.inspect(|rank| log.append(&Event::Ranked(*rank)));
        log
    }

    /// Adds one line. This neither allocates nor locks, so a signal handler may call it. A failure
    /// is ignored, as there is nowhere else to report it.
    pub fn append(&self, event: &Event) {
        const LONGEST: usize = 1024;
        let Some(path) = &self.path else { return };
        let mut line = [b'\n'; LONGEST];
        let mut room = &mut line[..LONGEST - 1];
        let _ = write!(room, "{event}");
        let len = LONGEST - room.len();
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
        let Ok(file) = rustix::fs::open(&**path, flags, Mode::empty()) else { return };
        // Linux kills a program that writes past its limit on the size of files.
        let fits = |limit| {
            rustix::fs::fstat(&file).is_ok_and(|about| about.st_size as u64 + (64 << 10) < limit)
        };
        if getrlimit(Resource::Fsize).current.is_none_or(fits) {
            let _ = rustix::io::write(&file, &line[..len]);
        }
    }
}
