//! Finds the runtimes, devices and permissions that this machine has.

use std::io;
use std::path::{Path, PathBuf};

use hrr_api::Api;
use hrr_format::Platform;
use hrr_playback::{Machine, find_runtimes};
use rustix::fs::{Access, access};

use crate::error::Result;
use crate::frontend::{Frontend, Library};
use crate::process::{Gpu, probe};

/// A runtime, on real GPUs or on the software GPU.
pub struct Runtime {
    pub platform: Platform,
    pub path: PathBuf,
    pub software_gpu: bool,
    /// Its version and devices, or why it has no device.
    pub machine: Result<Machine>,
}

pub struct Survey {
    pub runtimes: Vec<Runtime>,
    /// The folder that hrr's libraries are loaded from.
    pub library_folder: Result<PathBuf>,
    /// The folder for temporary files, and whether one can be made there.
    pub temporary_folder: (PathBuf, io::Result<()>),
    /// The GPU drivers' device files, and whether each can be opened.
    pub device_files: Vec<(PathBuf, io::Result<()>)>,
}

impl Survey {
    /// Tries the runtimes at `paths`. With no paths, tries those that a replay would find.
    pub fn of(frontend: &dyn Frontend, paths: &[PathBuf]) -> Result<Self> {
        let software_gpu = frontend.library(Library::SoftwareGpu);
        let mut runtimes = Vec::new();
        let libraries = find_runtimes(paths)?;
        // To try HIP is to try the HSA that it runs on.
        let is_covered = |api: &Api| {
            !api.is_main() && libraries.iter().any(|it| it.api == Api::of(api.platform))
        };
        for library in libraries.iter().filter(|it| !is_covered(it.api)) {
            let has_software_gpu = library.api.behaviour.runs_on_software_gpu;
            let real = (!has_software_gpu || !Gpu::Auto.is_software()).then_some(None);
            let software = software_gpu.as_deref().ok().filter(|_| has_software_gpu).map(Some);
            runtimes.extend(real.into_iter().chain(software).map(|software_gpu| Runtime {
                platform: library.api.platform,
                path: library.path.clone(),
                software_gpu: software_gpu.is_some(),
                machine: probe(frontend, &library.path, software_gpu),
            }));
        }
        Ok(Self {
            runtimes,
            library_folder: software_gpu.map(|file| file.parent().unwrap_or(&file).into()),
            temporary_folder: (std::env::temp_dir(), tempfile::tempfile().map(drop)),
            device_files: device_files(),
        })
    }

    /// Whether some runtime has a device, and hrr can use its folders.
    pub fn is_ready(&self) -> bool {
        self.runtimes.iter().any(|it| it.machine.is_ok())
            && self.library_folder.is_ok()
            && self.temporary_folder.1.is_ok()
    }
}

fn device_files() -> Vec<(PathBuf, io::Result<()>)> {
    let within = |folder: &str, start: &'static str| {
        let entries = Path::new(folder).read_dir().into_iter().flatten().flatten();
        let is_wanted = move |entry: &std::fs::DirEntry| {
            entry.file_name().to_string_lossy().starts_with(start) && !entry.path().is_dir()
        };
        entries.filter(is_wanted).map(|entry| entry.path())
    };
    let mut files: Vec<_> = within("/dev", "kfd")
        .chain(within("/dev/dri", "renderD"))
        .chain(within("/dev", "nvidia"))
        .collect();
    files.sort();
    let with_access = |path: PathBuf| {
        let access = access(&path, Access::READ_OK | Access::WRITE_OK).map_err(io::Error::from);
        (path, access)
    };
    files.into_iter().map(with_access).collect()
}
