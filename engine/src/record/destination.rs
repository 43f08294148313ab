//! Where a run's traces go. Older ones stay until there are new ones to replace them.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

use anyhow::{anyhow, bail};
use hrr_format::{Error, Trace, set};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

pub struct Destination {
    /// The trace, or the name of the set.
    pub path: PathBuf,
    /// An empty file holds the name, for the first process to fill.
    pub is_reserved: bool,
    /// What had that name, or a member's, before the run.
    older: Vec<PathBuf>,
    force: bool,
}

/// Whether something is there that may be replaced.
pub fn is_taken(path: &Path, force: bool) -> anyhow::Result<bool> {
    match path.symlink_metadata() {
        Ok(about) if !about.is_file() => {
            bail!("{} is not a regular file; give another name with -o", path.display())
        }
        Ok(_) if !force => {
            bail!(
                "{} exists; give another name with -o, or replace it with --force",
                path.display()
            )
        }
        found => Ok(found.is_ok()),
    }
}

/// Whether a file that has a member's name is one, and not a capture of its own or no trace at all.
pub fn is_member(path: &Path) -> bool {
    match Trace::open(path) {
        Ok(trace) => trace.header.roster.is_some() || trace.header.end.is_none(),
        Err(error) => !matches!(error, Error::Foreign | Error::NotAFile),
    }
}

/// A trace holds the program's data and kernels.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

pub fn rename(from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    let flags = if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    match renameat_with(CWD, from, CWD, to, flags) {
        // NFS does not know the flag.
        Err(Errno::INVAL | Errno::NOSYS) if replace || !to.exists() => std::fs::rename(from, to),
        result => Ok(result?),
    }
}

/// Has `fill` write a draft, which then takes the name. So the file appears whole or not at all.
pub fn write_whole<T>(
    path: &Path,
    force: bool,
    fill: impl FnOnce(&NamedTempFile) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let unwritable = |error: io::Error| {
        anyhow!("cannot write {}: {error}; give another name with -o", path.display())
    };
    is_taken(path, force)?;
    let draft = NamedTempFile::new_in(set::folder_of(path)).map_err(unwritable)?;
    let result =
        fill(&draft).map_err(|error| error.downcast().map_or_else(|other| other, unwritable))?;
    rename(draft.path(), path, force).map_err(unwritable)?;
    Ok(result)
}

impl Destination {
    pub fn claim(path: PathBuf, force: bool) -> anyhow::Result<Self> {
        let is_reserved = !is_taken(&path, force)?;
        let mut older: Vec<_> = set::members(&path).into_iter().map(|(_, path)| path).collect();
        older.iter().try_for_each(|member| is_taken(member, force).map(drop))?;
        // If the name is in use, this only shows that the folder takes new files.
        let made = match is_reserved {
            true => create(&path).map(drop),
            false => tempfile::tempfile_in(set::folder_of(&path)).map(drop),
        };
        if let Err(error) = made {
            bail!("cannot create {}: {error}; give another name with -o", path.display());
        }
        older.extend((!is_reserved).then(|| path.clone()));
        Ok(Self { path, is_reserved, older, force })
    }

    /// The files that the run's processes may have written.
    pub fn drafts(&self) -> Vec<PathBuf> {
        let members = set::members(&self.path).into_iter();
        let drafts = members.filter(|(label, _)| label.starts_with("pid")).map(|(_, path)| path);
        let all = std::iter::once(self.path.clone()).chain(drafts);
        all.filter(|path| !self.older.contains(path)).collect()
    }

    /// Gives a draft its name: a member's, or with no label the destination's own.
    pub fn publish(&self, draft: &Path, label: Option<&str>) -> io::Result<PathBuf> {
        let path = label.map_or_else(|| self.path.clone(), |label| set::member(&self.path, label));
        if path != draft {
            rename(draft, &path, self.force)?;
        }
        Ok(path)
    }

    /// Removes what is left of an earlier run.
    pub fn remove_older(&self, published: &[PathBuf]) -> io::Result<()> {
        let left = self.older.iter().filter(|path| !published.contains(path) && path.exists());
        left.filter(|path| **path == self.path || is_member(path))
            .try_for_each(std::fs::remove_file)
    }
}
