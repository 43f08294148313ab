//! Finds runtimes where replay would, and reads their exports without loading them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use hrr_format::Platform;
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use crate::runtime::search::{installed_runtimes, runtime_under};

const PLATFORMS: [Platform; 2] = [Platform::Amd, Platform::Nvidia];

/// A runtime's library, as a file.
pub struct RuntimeFile {
    pub path: PathBuf,
    pub platform: Platform,
    /// The functions that it exports.
    pub functions: BTreeSet<String>,
}

/// A path that the user gave leads to no runtime.
#[derive(Debug, thiserror::Error)]
#[error("--runtime {}: {why}; give libamdhip64, libcuda.so.1 or the prefix that holds it", path.display())]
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
    #[error("it exports neither hipInit nor cuInit")]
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
        let platform = match ["hipInit", "cuInit"].map(|mark| functions.contains(mark)) {
            [true, _] => Platform::Amd,
            [_, true] => Platform::Nvidia,
            _ => return Err(NotARuntime::OtherLibrary),
        };
        Ok(Self { path, platform, functions })
    }
}

/// The runtimes at these paths, each a library or a prefix that holds one. With no paths, the first
/// installed runtime of each platform.
pub fn find_runtimes(paths: &[PathBuf]) -> Result<Vec<RuntimeFile>, FindError> {
    if paths.is_empty() { Ok(installed()) } else { paths.iter().map(|path| chosen(path)).collect() }
}

fn chosen(path: &Path) -> Result<RuntimeFile, FindError> {
    let within = || PLATFORMS.into_iter().find_map(|platform| runtime_under(path, platform, None));
    let file =
        if path.is_dir() { within().ok_or(NotARuntime::EmptyPrefix) } else { Ok(path.into()) };
    file.and_then(RuntimeFile::read).map_err(|why| FindError { path: path.into(), why })
}

fn installed() -> Vec<RuntimeFile> {
    let first =
        |platform| installed_runtimes(platform, None).find_map(|path| RuntimeFile::read(path).ok());
    PLATFORMS.into_iter().filter_map(first).collect()
}
