//! Finds runtimes where replay would, and reads their exports without loading them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use hrr_format::Platform;
use hrr_playback::{runtime_names, runtime_under};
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
    let file = match path.is_dir() {
        true => {
            runtime_under(path, &PLATFORMS.map(|platform| runtime_names(platform, None)).concat())
                .context("no runtime is in it")
        }
        false => Ok(path.into()),
    };
    file.and_then(Library::read).map_err(|why| {
        let advice = "give libamdhip64, libcuda.so.1 or the prefix that holds it";
        anyhow::anyhow!("--runtime {}: {why:#}; {advice}", path.display())
    })
}

/// The first runtime of each platform: under `ROCM_PATH`, where the dynamic linker looks, or under
/// `/opt/rocm`.
fn installed() -> Vec<Library> {
    let cache = Command::new("/sbin/ldconfig").arg("-p").output().map(|output| output.stdout);
    let cache = String::from_utf8_lossy(&cache.unwrap_or_default()).into_owned();
    let cached = cache.lines().filter(|line| line.contains("x86-64"));
    let cached = cached.filter_map(|line| Path::new(line.split_once(" => ")?.1).parent());
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders: Vec<_> =
        std::env::split_paths(&searched).filter(|_| !searched.is_empty()).collect();
    folders.extend(cached.collect::<BTreeSet<_>>().into_iter().map(PathBuf::from));

    let first = |platform| {
        let names = &runtime_names(platform, None);
        let linked = names.iter().flat_map(|name| folders.iter().map(move |it| it.join(name)));
        let named =
            std::env::var_os("ROCM_PATH").and_then(|prefix| runtime_under(prefix.as_ref(), names));
        let mut paths =
            named.into_iter().chain(linked).chain(runtime_under("/opt/rocm".as_ref(), names));
        paths.find_map(|path| Library::read(path).ok())
    };
    PLATFORMS.into_iter().filter_map(first).collect()
}
