//! Why a program cannot be started or recorded, as far as its file shows.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object, ReadCache, elf};
use rustix::process::{getgid, getuid};

/// What keeps the capture library out of an executable.
#[derive(Debug)]
pub enum Obstacle {
    /// The dynamic loader ignores `LD_PRELOAD` for a program that gains privileges.
    Privileged(PathBuf, Privilege),
    OtherArchitecture(PathBuf, Architecture),
    StaticallyLinked(PathBuf),
}

#[derive(Clone, Copy, Debug)]
pub enum Privilege {
    Setuid,
    Setgid,
    Capabilities,
}

/// A program that the system refused to start.
#[derive(Debug)]
pub struct NotStarted {
    pub error: io::Error,
    pub hint: Option<StartHint>,
}

#[derive(Debug)]
pub enum StartHint {
    /// The name has no slash, and a file of that name is in the current folder.
    InCurrentFolder,
    InterpreterMissing,
    Obstacle(Obstacle),
}

impl NotStarted {
    pub(super) fn new(program: &Path, error: io::Error) -> Self {
        let hint = match error.kind() {
            _ if program.parent() == Some("".as_ref()) && program.is_file() => {
                Some(StartHint::InCurrentFolder)
            }
            ErrorKind::NotFound if program.is_file() => Some(StartHint::InterpreterMissing),
            ErrorKind::PermissionDenied => None,
            _ => Obstacle::of(program).map(StartHint::Obstacle),
        };
        Self { error, hint }
    }
}

impl Obstacle {
    pub(super) fn of(program: &Path) -> Option<Self> {
        let path = executable(locate(program)?)?;
        let about = path.metadata().ok()?;
        let has_capabilities = rustix::fs::getxattr(&path, "security.capability", &mut [0u8; 64])
            .is_ok()
            && !getuid().is_root();
        let privilege = if about.mode() & libc::S_ISUID != 0 && about.uid() != getuid().as_raw() {
            Some(Privilege::Setuid)
        } else if about.mode() & libc::S_ISGID != 0 && about.gid() != getgid().as_raw() {
            Some(Privilege::Setgid)
        } else {
            has_capabilities.then_some(Privilege::Capabilities)
        };
        if let Some(privilege) = privilege {
            return Some(Self::Privileged(path, privilege));
        }
        let bytes = ReadCache::new(File::open(&path).ok()?);
        let architecture = object::File::parse(&bytes).ok()?.architecture();
        if architecture != Architecture::X86_64 {
            return Some(Self::OtherArchitecture(path, architecture));
        }
        let file = ElfFile64::<Endianness, _>::parse(&bytes).ok()?;
        let is_dynamic =
            file.elf_program_headers().iter().any(|it| it.p_type(file.endian()) == elf::PT_INTERP);
        (!is_dynamic).then_some(Self::StaticallyLinked(path))
    }
}

/// Finds a program as a shell does.
fn locate(program: &Path) -> Option<PathBuf> {
    if program.as_os_str().as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let mut paths = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .collect::<Vec<_>>()
        .into_iter();
    paths.find(|path| {
        path.metadata().is_ok_and(|about| about.is_file() && about.mode() & 0o111 != 0)
    })
}

/// The file that the kernel runs: a script's interpreter, or else the file itself.
fn executable(path: PathBuf) -> Option<PathBuf> {
    let mut start = Vec::new();
    path.is_file().then_some(())?;
    // A program need not be readable.
    let _ = File::open(&path).and_then(|file| file.take(256).read_to_end(&mut start));
    let Some(line) = start.strip_prefix(b"#!") else { return Some(path) };
    let interpreter = line.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(OsStr::from_bytes(interpreter))).filter(|path| path.is_file())
}
