//! Where a run's traces go. Older traces stay until there are new ones to replace them.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hrr_format::set;

use crate::error::{Error, Result};
use crate::files::{Output, is_member, rename};

pub struct Destination {
    /// The trace, or the name of the set.
    pub path: PathBuf,
    /// An empty file holds the name, for the first process to fill.
    pub is_reserved: bool,
    /// The files that had this name, or a member's, before the run.
    older: Vec<PathBuf>,
    force: bool,
}

/// Creates a file that only its owner can read, since a trace holds the program's data and kernels.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

impl Destination {
    /// Fails unless the traces can be written, so that no long run is recorded in vain.
    pub fn claim(path: PathBuf, force: bool) -> Result<Self> {
        let is_reserved = !Output::new(&path, force).is_taken()?;
        let mut older: Vec<_> = set::members(&path).into_iter().map(|(_, path)| path).collect();
        older.iter().try_for_each(|member| Output::new(member, force).is_taken().map(drop))?;
        // If the name is in use, this only shows that the folder takes new files.
        let made = match is_reserved {
            true => create(&path).map(drop),
            false => tempfile::tempfile_in(set::folder_of(&path)).map(drop),
        };
        if let Err(error) = made {
            return Err(Error::Uncreatable { path, error });
        }
        older.extend((!is_reserved).then(|| path.clone()));
        Ok(Self { path, is_reserved, older, force })
    }

    /// The files that the run's processes may have written.
    pub fn candidates(&self) -> Vec<PathBuf> {
        let members = set::members(&self.path).into_iter();
        let pending = members.filter(|(label, _)| label.starts_with("pid")).map(|(_, path)| path);
        let all = std::iter::once(self.path.clone()).chain(pending);
        all.filter(|path| !self.older.contains(path)).collect()
    }

    /// Gives a trace its final name: that of the member with this label, or else the destination's
    /// own.
    pub fn publish(&self, pending: &Path, label: Option<&str>) -> io::Result<PathBuf> {
        let path = label.map_or_else(|| self.path.clone(), |label| set::member(&self.path, label));
        if path != pending {
            rename(pending, &path, self.force)?;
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
