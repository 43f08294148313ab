//! The two libraries inside the binary, unpacked to where the loader can take them from.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{StatVfsMountFlags, statvfs};

pub struct Embedded {
    name: &'static str,
    bytes: &'static [u8],
}

pub const CAPTURE: Embedded = Embedded {
    name: "capture",
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/libhrr_capture.so")),
};
pub const SOFTWARE_GPU: Embedded = Embedded {
    name: "softgpu",
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/libhrr_softgpu.so")),
};

impl Embedded {
    /// Returns the library's path, in the first folder that is private and allows execution. The
    /// file stays, since the program's children may outlive hrr. Its name has its hash.
    pub fn unpack(&self) -> anyhow::Result<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let own = format!("hrr-{}", rustix::process::geteuid().as_raw());
        let temporary = [std::env::temp_dir().join(&own), Path::new("/tmp").join(&own)];
        let mut folders = cache.map(|cache| cache.join("hrr")).into_iter().chain(temporary);
        folders.find_map(|folder| self.unpack_into(&folder).ok()).context(
            "there is no folder that hrr can unpack its libraries into and run them from; \
             set XDG_CACHE_HOME to one of your own, with no space or colon in its path",
        )
    }

    fn unpack_into(&self, folder: &Path) -> io::Result<PathBuf> {
        let unfit = || Err(io::ErrorKind::PermissionDenied.into());
        // LD_PRELOAD has no way to quote these characters.
        if folder.is_relative() || folder.to_string_lossy().contains([' ', ':', '$']) {
            return unfit();
        }
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let about = folder.symlink_metadata()?;
        let ours = about.uid() == rustix::process::geteuid().as_raw() && about.mode() & 0o022 == 0;
        if !ours || statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return unfit();
        }
        let path = folder.join(format!(
            "libhrr-{}-{}.so",
            self.name,
            &blake3::hash(self.bytes).to_hex()[..16]
        ));
        if std::fs::read(&path).ok().as_deref() != Some(self.bytes) {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(self.bytes)?;
            file.persist(&path)?;
        }
        Ok(path)
    }
}
