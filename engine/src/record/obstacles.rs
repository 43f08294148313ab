//! Why a program cannot be recorded, as far as its file shows.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object, ReadCache, elf};
use rustix::process::{getgid, getuid};

/// As a shell finds it.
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

pub fn why_not_recorded(program: &Path) -> Option<String> {
    let path = executable(locate(program)?)?;
    let (about, name) = (path.metadata().ok()?, path.display());
    let has_capabilities = rustix::fs::getxattr(&path, "security.capability", &mut [0u8; 64])
        .is_ok()
        && !getuid().is_root();
    let privilege = if about.mode() & libc::S_ISUID != 0 && about.uid() != getuid().as_raw() {
        Some("is setuid")
    } else if about.mode() & libc::S_ISGID != 0 && about.gid() != getgid().as_raw() {
        Some("is setgid")
    } else {
        has_capabilities.then_some("has file capabilities")
    };
    if let Some(privilege) = privilege {
        return Some(format!(
            "{name} {privilege}, so the loader keeps hrr's library out of it; record a plain copy"
        ));
    }
    let bytes = ReadCache::new(File::open(&path).ok()?);
    let architecture = object::File::parse(&bytes).ok()?.architecture();
    if architecture != Architecture::X86_64 {
        return Some(format!(
            "{name} is built for {architecture:?}, and hrr records x86-64 programs; build it for that"
        ));
    }
    let file = ElfFile64::<Endianness, _>::parse(&bytes).ok()?;
    let is_dynamic =
        file.elf_program_headers().iter().any(|it| it.p_type(file.endian()) == elf::PT_INTERP);
    (!is_dynamic).then(|| {
        format!(
            "{name} is linked statically, so no library can be loaded into it; link it dynamically"
        )
    })
}
