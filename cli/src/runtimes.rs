//! Finds runtimes where replay would, and reads their exports without loading them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use hrr_format::Platform;
use hrr_playback::{installed_runtimes, runtime_under};
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

pub struct Library {
    pub path: PathBuf,
    pub platform: Platform,
    /// The functions that it exports.
    pub functions: BTreeSet<String>,
}

impl Library {
    fn read(path: PathBuf) -> anyhow::Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let bytes = ReadCache::new(std::fs::File::open(&path)?);
        let file = object::File::parse(&bytes).context("it is not a shared library")?;
        let functions: BTreeSet<String> = (file.dynamic_symbols())
            .filter(|it| it.kind() == SymbolKind::Text && it.is_global() && !it.is_undefined())
            .map(|symbol| Ok(String::from_utf8_lossy(symbol.name_bytes()?).into()))
            .collect::<object::Result<_>>()?;
        let platform = match ["hipInit", "cuInit"].map(|mark| functions.contains(mark)) {
            [true, _] => Platform::Amd,
            [_, true] => Platform::Nvidia,
            _ => bail!("it exports neither hipInit nor cuInit"),
        };
        Ok(Self { path, platform, functions })
    }
}

const PLATFORMS: [Platform; 2] = [Platform::Amd, Platform::Nvidia];

/// Those at these paths, or with none the installed ones.
pub fn find(paths: &[PathBuf]) -> anyhow::Result<Vec<Library>> {
    if paths.is_empty() { Ok(installed()) } else { paths.iter().map(|path| chosen(path)).collect() }
}

/// A library, or a prefix that holds one.
fn chosen(path: &Path) -> anyhow::Result<Library> {
    let within = || PLATFORMS.into_iter().find_map(|platform| runtime_under(path, platform, None));
    let file =
        if path.is_dir() { within().context("no runtime is in it") } else { Ok(path.into()) };
    file.and_then(Library::read).map_err(|why| {
        let advice = "give libamdhip64, libcuda.so.1 or the prefix that holds it";
        anyhow::anyhow!("--runtime {}: {why:#}; {advice}", path.display())
    })
}

/// The first runtime of each platform.
fn installed() -> Vec<Library> {
    let first =
        |platform| installed_runtimes(platform, None).find_map(|path| Library::read(path).ok());
    PLATFORMS.into_iter().filter_map(first).collect()
}
