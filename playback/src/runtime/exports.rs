//! Finds runtimes where replay would, and reads their exports without loading them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use hrr_api::{Api, OwnCall};
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use super::search::{installed_runtimes, runtime_under};

/// A runtime's library, as a file.
pub struct RuntimeFile {
    pub path: PathBuf,
    pub api: &'static Api,
    /// The functions that it exports.
    pub functions: BTreeSet<String>,
}

/// A path that the user gave leads to no runtime.
#[derive(Debug, thiserror::Error)]
#[error("--runtime {}: {why}; give {} or the prefix that holds it", path.display(), Api::ALL.map(|api| api.words.library).join(", "))]
pub struct FindError {
    path: PathBuf,
    why: NotARuntime,
}

#[derive(Debug, thiserror::Error)]
enum NotARuntime {
    #[error("no runtime is in it")]
    EmptyPrefix,
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is not a shared library: {0}")]
    NotALibrary(object::Error),
    #[error("it exports none of {}", Api::ALL.map(|api| api.own_name(OwnCall::Init).unwrap_or_default()).join(", "))]
    OtherLibrary,
    #[error(transparent)]
    Symbols(#[from] object::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl RuntimeFile {
    fn read(path: PathBuf) -> Result<Self, NotARuntime> {
        if !path.metadata()?.is_file() {
            return Err(NotARuntime::NotAFile);
        }
        let bytes = ReadCache::new(std::fs::File::open(&path)?);
        let file = object::File::parse(&bytes).map_err(NotARuntime::NotALibrary)?;
        let functions: BTreeSet<String> = (file.dynamic_symbols())
            .filter(|it| it.kind() == SymbolKind::Text && it.is_global() && !it.is_undefined())
            .map(|symbol| Ok(String::from_utf8_lossy(symbol.name_bytes()?).into()))
            .collect::<object::Result<_>>()?;
        let api =
            Api::of_exports(|name| functions.contains(name)).ok_or(NotARuntime::OtherLibrary)?;
        Ok(Self { path, api, functions })
    }
}

/// The runtimes at these paths, each a library or a prefix that holds one. With no paths, the first
/// installed runtime of each API.
pub fn find_runtimes(paths: &[PathBuf]) -> Result<Vec<RuntimeFile>, FindError> {
    if paths.is_empty() { Ok(installed()) } else { paths.iter().map(|path| chosen(path)).collect() }
}

fn chosen(path: &Path) -> Result<RuntimeFile, FindError> {
    let within = || Api::ALL.into_iter().find_map(|api| runtime_under(path, api, None));
    let file =
        if path.is_dir() { within().ok_or(NotARuntime::EmptyPrefix) } else { Ok(path.into()) };
    file.and_then(RuntimeFile::read).map_err(|why| FindError { path: path.into(), why })
}

fn installed() -> Vec<RuntimeFile> {
    let first = |api| installed_runtimes(api, None).find_map(|path| RuntimeFile::read(path).ok());
    Api::ALL.into_iter().filter_map(first).collect()
}
