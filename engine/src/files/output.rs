//! Writes files so that they appear whole or not at all.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hrr_format::Interrupt;
use hrr_format::set::folder_of;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use tempfile::{NamedTempFile, TempDir};

use crate::error::{Error, Result};

/// A file that the user has asked for.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    pub path: &'a Path,
    /// Whether an existing file may be replaced.
    pub force: bool,
    /// The flag that named the file, for the advice in errors.
    pub flag: &'static str,
}

impl<'a> Output<'a> {
    pub fn new(path: &'a Path, force: bool) -> Self {
        Self { path, force, flag: "-o" }
    }

    /// Whether the file exists. Fails if it does, and may not be replaced.
    pub(crate) fn is_taken(self) -> Result<bool> {
        let (path, flag) = (self.path.into(), self.flag);
        match self.path.symlink_metadata() {
            Ok(about) if !about.is_file() => Err(Error::NotRegularFile { path, flag }),
            Ok(_) if !self.force => Err(Error::Exists { path, flag }),
            found => Ok(found.is_ok()),
        }
    }

    /// Has `fill` write a temporary file in the same folder, and then gives that the name. An
    /// [`Error::Io`] from `fill` is taken for a failure to write this file.
    pub fn write<T>(self, fill: impl FnOnce(&NamedTempFile) -> Result<T>) -> Result<T> {
        let unwritable =
            |error| Error::Unwritable { path: self.path.into(), error, flag: self.flag };
        self.is_taken()?;
        let file = NamedTempFile::new_in(folder_of(self.path)).map_err(unwritable)?;
        let result = fill(&file).map_err(|error| match error {
            Error::Io(error) => unwritable(error),
            other => other,
        })?;
        Interrupt::check()?;
        rename(file.path(), self.path, self.force).map_err(unwritable)?;
        Ok(result)
    }
}

/// Renames a file. Without `replace`, fails if the new name is in use.
pub fn rename(from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    let flags = if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    match renameat_with(CWD, from, CWD, to, flags) {
        // NFS does not know the flag.
        Err(Errno::INVAL | Errno::NOSYS) if replace || !to.exists() => std::fs::rename(from, to),
        result => Ok(result?),
    }
}

/// A temporary folder that only this user can enter.
pub fn private_folder(prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir()
}
