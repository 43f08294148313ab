//! Chooses a runtime's library and loads it, or says why it cannot and what to do next.

use std::path::{Path, PathBuf};

use hrr_api::{Api, OwnCall};
use hrr_format::Device;

use super::search::{installed_runtimes, runtime_under};
use super::{Library, LinkError};

/// Why a runtime could not be started.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    SoftwareGpu(LinkError),
    /// No installed runtime loads.
    #[error(
        "the trace{} needs {}, which {}: {advice}",
        recorded_gpu.as_ref().map_or(String::new(), |name| format!(" is from a {name} and")),
        described(api),
        why.as_ref().map_or("was not found".into(), |why| format!("does not load ({why})"))
    )]
    NotInstalled {
        api: &'static Api,
        recorded_gpu: Option<String>,
        /// Why the best of them does not load. `None` if there is none.
        why: Option<LinkError>,
        advice: String,
    },
    /// The path that the user gave leads to no runtime of this API.
    #[error("--runtime {}: {why}; give {} or the prefix that holds it", path.display(), described(api))]
    WrongPath { api: &'static Api, path: PathBuf, why: String },
    /// The user gave the right runtime, but this machine does not load it.
    #[error("--runtime {}: {why}; {advice}", path.display())]
    Unloadable { path: PathBuf, why: LinkError, advice: &'static str },
    #[error("the runtime finds no GPU; {advice}")]
    NoGpu { advice: &'static str },
}

fn described(api: &Api) -> String {
    format!("{} ({})", api.words.runtime, api.words.library)
}

/// Loads the runtime at `chosen`, or else the best installed one. `recorded` is what the trace was
/// made on.
pub fn load_library(
    api: &'static Api,
    recorded: Option<&Device>,
    chosen: Option<&Path>,
) -> Result<Library, LoadError> {
    let version = recorded.map(|device| device.runtime_version.as_str());
    let Some(chosen) = chosen else {
        return load_installed(api, version).map_err(|why| {
            let advice = match why.as_ref().and_then(|why| remedy(&why.0)) {
                Some(remedy) => remedy.into(),
                None => format!("this machine has {}; {}", instead_of(api), api.words.if_missing),
            };
            let recorded_gpu = recorded.map(|device| device.name.clone());
            LoadError::NotInstalled { api, recorded_gpu, why, advice }
        });
    };
    let wrong = |why: &str| LoadError::WrongPath { api, path: chosen.into(), why: why.into() };
    let file = match chosen.metadata() {
        Ok(about) if about.is_dir() => {
            runtime_under(chosen, api, version).ok_or_else(|| wrong("no runtime is in it"))?
        }
        Ok(about) if about.is_file() => Path::new(".").join(chosen),
        _ => return Err(wrong("no such file or folder")),
    };
    let library = Library::open(&file).map_err(|why| match remedy(&why.0) {
        Some(advice) => LoadError::Unloadable { path: chosen.into(), why, advice },
        None => wrong(&why.0),
    })?;
    match api.own_name(OwnCall::Init).and_then(|init| library.symbol(init)) {
        Some(_) => Ok(library),
        None => Err(wrong("it is not the runtime that the trace needs")),
    }
}

/// Tries each installed runtime, the best first. The error says why the first does not load, and is
/// `None` if there is none.
fn load_installed(api: &'static Api, version: Option<&str>) -> Result<Library, Option<LinkError>> {
    let mut first_error = None;
    for path in installed_runtimes(api, version) {
        match Library::open(&path) {
            Ok(library) => return Ok(library),
            Err(why) => {
                tracing::debug!("passed over: {why}");
                first_error = first_error.or(Some(why));
            }
        }
    }
    Err(first_error)
}

/// The next step for a user whose runtime is the right one, but is refused by the dynamic linker.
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

/// What a machine that lacks the runtime of this API has instead.
fn instead_of(api: &Api) -> String {
    let mut others =
        Api::ALL.into_iter().filter(|other| other.is_main() && other.platform != api.platform);
    match others.find(|other| load_installed(other, None).is_ok()) {
        Some(other) => format!("only {}", other.words.short_runtime),
        None => "no GPU runtime".into(),
    }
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
