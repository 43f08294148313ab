//! Finds the `.kpack` archives that hold a binary's kernels, where the runtime would look.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hrr_api::code_object::Source;
use hrr_api::code_object::kpack::{ANY_ARCHITECTURE, Archive, Found, Reference};
use parking_lot::Mutex;

use crate::sys::memory::CheckedMemory;
use crate::sys::objects;

/// The index of each archive, since a library registers hundreds of bundles from the same ones. The
/// files are not kept open.
static INDEXES: Mutex<BTreeMap<PathBuf, Option<Archive>>> = Mutex::new(BTreeMap::new());

pub struct FileSource(pub File);

impl Source for FileSource {
    fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        self.0.read_exact_at(into, offset).is_ok()
    }
}

fn binary_at(address: u64) -> Option<PathBuf> {
    let mut found = None;
    objects::each(|object| {
        if object.contains(address as usize) {
            let path = if object.path.is_empty() { c"/proc/self/exe" } else { object.path };
            found = Some(PathBuf::from(OsStr::from_bytes(path.to_bytes())));
        }
    });
    found?.canonicalize().ok()
}

/// The pattern's paths for every architecture that is installed. Which GPU the program will use is
/// not known yet, and asking would start the runtime.
fn expand(pattern: &Path) -> Option<Vec<PathBuf>> {
    let ((before, after), varying) = pattern
        .ancestors()
        .find_map(|path| Some((path.file_name()?.to_str()?.split_once(ANY_ARCHITECTURE)?, path)))?;
    let rest = pattern.strip_prefix(varying).ok()?;
    let entries = varying.parent()?.read_dir().ok()?.flatten().filter(|entry| {
        let name = entry.file_name();
        let middle = name.to_str().and_then(|name| name.strip_prefix(before)?.strip_suffix(after));
        middle.is_some_and(|middle| middle.starts_with("gfx"))
    });
    let whole = |start: PathBuf| start.components().chain(rest.components()).collect();
    let mut paths: Vec<_> = entries.map(|entry| whole(entry.path())).collect();
    paths.sort();
    Some(paths)
}

fn search_paths(reference: &Reference, binary: &Path) -> Vec<PathBuf> {
    let given = |name| {
        let list = std::env::var_os(name).filter(|list| !list.is_empty())?;
        Some(std::env::split_paths(&list).collect::<Vec<_>>())
    };
    given("ROCM_KPACK_PATH").unwrap_or_else(|| {
        let own = reference.paths.iter().filter_map(|path| Some(binary.parent()?.join(path)));
        let own = own.flat_map(|path| expand(&path).unwrap_or(vec![path]));
        given("ROCM_KPACK_PATH_PREFIX").into_iter().flatten().chain(own).collect()
    })
}

/// Calls `then` with the code that the wrapper at this address refers to.
pub fn find<T>(wrapper: u64, then: impl FnOnce(&Found<FileSource>) -> T) -> Option<T> {
    let field = |offset, width| CheckedMemory(wrapper).number(offset, width);
    let reference = Reference::read(&CheckedMemory(field(8, 8)?))?;
    let paths = search_paths(&reference, &binary_at(wrapper)?);
    // Opening a pipe could wait for ever.
    let paths = paths.iter().filter_map(|path| path.canonicalize().ok().filter(|it| it.is_file()));
    let files: Vec<_> =
        paths.filter_map(|path| Some((FileSource(File::open(&path).ok()?), path))).collect();
    let mut indexes = INDEXES.lock();
    for (file, path) in &files {
        indexes.entry(path.clone()).or_insert_with(|| Archive::read(file));
    }
    let archives = files.iter().filter_map(|(file, path)| Some((indexes[path].as_ref()?, file)));
    reference.find(field(16, 4)? as u32, archives).map(|found| then(&found))
}
