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

/// Tries each place where a runtime may be, the best first. The error says why the first one that
/// is there does not load, and is `None` if there is none.
fn first_found(names: &[String]) -> Result<Loaded, Option<String>> {
    let prefix = |prefix: Option<PathBuf>| runtime_under(&prefix?, names);
    let candidates = (prefix(std::env::var_os("ROCM_PATH").map(PathBuf::from)).into_iter())
        .chain(names.iter().map(PathBuf::from))
        .chain(prefix(Some("/opt/rocm".into())));
    let mut refusal = None;
    for path in candidates {
        let why = match Loaded::open(&path) {
            Ok(library) => return Ok(library),
            Err(why) => why,
        };
        tracing::debug!("passed over: {why}");
        // The loader has the same words for a library that the runtime needs, under that one's name.
        let is_absent = why.starts_with(&format!("{}: cannot open shared", path.display()))
            && why.ends_with("No such file or directory");
        refusal = refusal.or((!is_absent).then_some(why));
    }
    Err(refusal)
}

/// The next step, where the runtime is the right one and the loader refuses it all the same.
fn remedy(why: &str) -> Option<&'static str> {
    if why.contains("cannot enable executable stack") {
        Some("glibc 2.41 and later load it only with GLIBC_TUNABLES=glibc.rtld.execstack=2")
    } else if why.contains("No such file or directory") {
        Some("install that library, or add its folder to LD_LIBRARY_PATH")
    } else {
        None
    }
}

/// What a machine has that lacks the runtime of this platform.
fn instead_of(platform: Platform) -> &'static str {
    let (other, name) = match platform {
        Platform::Amd => (Platform::Nvidia, "only NVIDIA's driver"),
        Platform::Nvidia => (Platform::Amd, "only AMD's runtime"),
    };
    first_found(&runtime_names(other, None)).map_or("no GPU runtime", |_| name)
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
        return first_found(&names).map_err(|refusal| {
            let from = recorded.map_or(String::new(), |it| format!(" is from a {} and", it.name));
            let fault =
                refusal.map_or("was not found".into(), |why| format!("does not load ({why})"));
            let next = match remedy(&fault) {
                Some(remedy) => remedy.into(),
                None => format!("this machine has {}; {advice}", instead_of(platform)),
            };
            format!("the trace{from} needs {what}, which {fault}: {next}")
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
    let library = Loaded::open(&file).map_err(|why| match remedy(&why) {
        Some(remedy) => format!("--runtime {}: {why}; {remedy}", chosen.display()),
        None => refuse(&why),
    })?;
    library
        .symbol(mark)
        .map(|_| library)
        .ok_or(refuse("it is not the runtime that the trace needs"))
}

#[cfg(test)]
mod tests {
    /// Older versions of glibc load such a library, so these are the words of 2.41.
    #[test]
    fn a_runtime_that_asks_for_an_executable_stack() {
        let why = "libamdhip64.so.6: cannot enable executable stack as shared object requires: \
                   Invalid argument";
        assert!(super::remedy(why).unwrap().contains("glibc.rtld.execstack=2"));
    }
}
