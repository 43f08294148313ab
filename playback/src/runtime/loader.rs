//! Loads a runtime, and says why if that fails.
#![allow(unsafe_code)]

use std::error::Error;
use std::path::Path;

use hrr_format::{Device, Platform};
use libloading::os::unix::{Library as Handle, RTLD_GLOBAL, RTLD_LAZY};

use crate::runtime::search::{installed_runtimes, runtime_under};

/// Why a runtime could not be started.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(pub(crate) String);

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Library(&'static Handle);

impl Library {
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: this runs the initialisers of a library that the user installed or named.
        match unsafe { Handle::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => Err(LoadError(error.source().unwrap_or(&error).to_string())),
        }
    }

    pub fn symbol(self, name: &str) -> Option<usize> {
        // SAFETY: only the address is taken.
        unsafe { self.0.get::<usize>(name) }.ok().map(|symbol| symbol.into_raw() as usize)
    }

    /// Calls a function whose arguments are all integers or pointers. `None` if it is not exported.
    ///
    /// # Safety
    /// `words` must be valid arguments for that function.
    pub unsafe fn call(self, name: &str, words: &[u64]) -> Option<u64> {
        let frame = hrr_api::layout::frame_of(words);
        self.symbol(name).map(|function| crate::runtime::calls::invoke(function, &frame))
    }
}

/// Tries each installed runtime, the best first. The error says why the first does not load, and is
/// `None` if there is none.
fn first_found(platform: Platform, version: Option<&str>) -> Result<Library, Option<String>> {
    let mut refusal = None;
    for path in installed_runtimes(platform, version) {
        match Library::open(&path) {
            Ok(library) => return Ok(library),
            Err(LoadError(why)) => {
                tracing::debug!("passed over: {why}");
                refusal = refusal.or(Some(why));
            }
        }
    }
    Err(refusal)
}

/// The next step, where the runtime is the right one and the loader refuses it all the same.
fn remedy(why: &str) -> Option<&'static str> {
    if why.contains("cannot enable executable stack") {
        Some("glibc 2.41 and later load it only with GLIBC_TUNABLES=glibc.rtld.execstack=2")
    } else if why.contains("undefined symbol: hsa_") {
        Some(
            "the HSA library lacks that function; if that is the software GPU, upgrade hrr or name an older runtime with --runtime",
        )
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
    first_found(other, None).map_or("no GPU runtime", |_| name)
}

pub fn load_runtime(
    platform: Platform,
    recorded: Option<&Device>,
    chosen: Option<&Path>,
) -> Result<Library, String> {
    let version = recorded.map(|device| device.runtime_version.as_str());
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
        return first_found(platform, version).map_err(|refusal| {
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
        Ok(about) if about.is_dir() => {
            runtime_under(chosen, platform, version).ok_or(refuse("no runtime is in it"))?
        }
        Ok(about) if about.is_file() => Path::new(".").join(chosen),
        _ => return Err(refuse("no such file or folder")),
    };
    let library = Library::open(&file).map_err(|LoadError(why)| match remedy(&why) {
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
