//! Receives a trace from standard input or a pipe.
//!
//! A trace is mapped, and each pass of a replay opens it again. So it is first copied to a file.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::error::{Error, Result};

/// How long a named pipe may be without a writer.
const WRITER_LIMIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The copy of a stream. It has no name in any folder, so it goes however the process ends.
pub struct Received(File);

impl Received {
    /// `None` if the name is neither standard input nor a pipe.
    pub fn from(name: &Path) -> Result<Option<Self>> {
        let in_trace = |error| Error::Trace { path: name.into(), error };
        let unreadable = |error| in_trace(hrr_format::Error::Unreadable(error));
        let Some(stream) = open(name).map_err(unreadable)? else { return Ok(None) };
        if stream.is_terminal() {
            return Err(Error::StreamIsTerminal(name.into()));
        }
        // What is not a trace may have no end.
        let mut start = Vec::new();
        (&stream).take(hrr_format::START as u64).read_to_end(&mut start).map_err(unreadable)?;
        if start.is_empty() {
            return Err(Error::StreamIsEmpty(name.into()));
        }
        hrr_format::check_start(&start).map_err(in_trace)?;
        let copy = || {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut start.chain(stream), &mut file)?;
            fcntl_setfd(&file, FdFlags::empty())?;
            Ok(Some(Self(file)))
        };
        copy().map_err(|error| Error::StreamNotCopied { path: name.into(), error })
    }

    /// Opens the copy in this process, and in its children, which inherit the descriptor.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

fn open(name: &Path) -> io::Result<Option<File>> {
    let input = io::stdin().as_fd().try_clone_to_owned().map(File::from);
    if name == Path::new("-") {
        return input.map(Some);
    }
    let Ok(about) = name.metadata() else { return Ok(None) };
    // To a child, a name such as /dev/stdin would mean another file.
    let is_named = |input: &File| {
        input.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (about.dev(), about.ino()))
    };
    if let Some(input) = input.ok().filter(is_named) {
        return Ok(Some(input));
    } else if !about.file_type().is_fifo() {
        return Ok(None);
    }
    // A plain open would wait for a writer for ever. Without one, a read finds the end at once.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let pipe = rustix::fs::open(name, flags, Mode::empty())?;
    poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&WRITER_LIMIT))?;
    rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
    Ok(Some(pipe.into()))
}
