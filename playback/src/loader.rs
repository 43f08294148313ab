//! Finds and loads a runtime. A trace may say which version it prefers, but never names a file.
#![allow(unsafe_code)]

use std::error::Error;
use std::path::{Path, PathBuf};

use hrr_format::{Device, Platform};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Loaded(&'static Library);

impl Loaded {
    pub fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: this runs the initialisers of a library that the user installed or named.
        match unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => Err(error.source().unwrap_or(&error).to_string()),
        }
    }

    pub fn symbol(self, name: &str) -> Option<usize> {
        // SAFETY: only the address is taken.
        unsafe { self.0.get::<usize>(name) }.ok().map(|symbol| symbol.into_raw() as usize)
    }
}

/// File names, the best first. `version` is the one to prefer.
pub fn runtime_names(platform: Platform, version: Option<&str>) -> Vec<String> {
    if platform == Platform::Nvidia {
        return vec!["libcuda.so.1".into()];
    }
    let recorded = version.and_then(|version| version.split('.').next()?.parse::<u8>().ok());
    let majors = recorded.into_iter().chain([7, 6, 5, 4]);
    majors.map(|major| format!("libamdhip64.so.{major}")).chain(["libamdhip64.so".into()]).collect()
}

pub fn runtime_under(prefix: &Path, names: &[String]) -> Option<PathBuf> {
    let folders = ["lib", "lib64", "lib/x86_64-linux-gnu", "."].map(|folder| prefix.join(folder));
    let mut paths =
        names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    paths.find(|path| path.is_file())
}

/// A Python wheel's copy has a hash in its name.
fn renamed_in(folder: &Path) -> Option<PathBuf> {
    let entries = folder.read_dir().ok()?.flatten();
    let renamed = entries.filter(|it| it.file_name().to_string_lossy().starts_with("libamdhip64-"));
    renamed.map(|entry| entry.path()).max()
}

/// Where a runtime is looked for, the best first.
fn first_found(names: &[String]) -> Option<Loaded> {
    let prefix = |prefix: Option<PathBuf>| runtime_under(&prefix?, names);
    let mut candidates = (prefix(std::env::var_os("ROCM_PATH").map(PathBuf::from)).into_iter())
        .chain(names.iter().map(PathBuf::from))
        .chain(prefix(Some("/opt/rocm".into())));
    candidates.find_map(|path| {
        Loaded::open(&path).inspect_err(|why| tracing::debug!("passed over: {why}")).ok()
    })
}

pub fn load_runtime(
    platform: Platform,
    recorded: Option<&Device>,
    chosen: Option<&Path>,
) -> Result<Loaded, String> {
    let names = runtime_names(platform, recorded.map(|device| device.runtime_version.as_str()));
    let (what, mark, advice) = match platform {
        Platform::Amd => (
            "AMD's HIP runtime (libamdhip64)",
            "hipInit",
            "install it (on Debian and Ubuntu: libamdhip64-dev), or name one with --runtime",
        ),
        Platform::Nvidia => (
            "NVIDIA's driver (libcuda.so.1)",
            "cuInit",
            "replay it on a machine with an NVIDIA GPU, or name the driver with --runtime",
        ),
    };
    let Some(chosen) = chosen else {
        return first_found(&names).ok_or_else(|| {
            let (other, instead) = match platform {
                Platform::Amd => (Platform::Nvidia, "only NVIDIA's driver"),
                Platform::Nvidia => (Platform::Amd, "only AMD's runtime"),
            };
            let here = first_found(&runtime_names(other, None)).map_or("no GPU runtime", |_| instead);
            let from = recorded.map_or(String::new(), |device| format!(" is from a {} and", device.name));
            format!("the trace{from} needs {what}, which was not found: this machine has {here}; {advice}")
        });
    };
    let refuse = |why: &str| {
        format!("--runtime {}: {why}; give {what} or the prefix that holds it", chosen.display())
    };
    let file = match chosen.metadata() {
        Ok(about) if about.is_dir() => runtime_under(chosen, &names)
            .or_else(|| renamed_in(chosen))
            .ok_or(refuse("no runtime is in it"))?,
        Ok(about) if about.is_file() => Path::new(".").join(chosen),
        _ => return Err(refuse("no such file or folder")),
    };
    let library = Loaded::open(&file).map_err(|why| refuse(&why))?;
    library
        .symbol(mark)
        .map(|_| library)
        .ok_or(refuse("it is not the runtime that the trace needs"))
}
