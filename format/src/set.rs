//! The file names of a set: the traces of one run's processes.
//!
//! The members of `trace.hrr` are named `trace.LABEL.hrr`. A label is one or more parts separated
//! by dots, such as `rank3` or `rank3.process2`. While a trace is being written, its label may be
//! like `pid1234`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const EXTENSION: &[u8] = b".hrr";

/// Splits a name into its stem and [`EXTENSION`], which is empty if the name lacks it.
fn split(name: &[u8]) -> (&[u8], &[u8]) {
    name.strip_suffix(EXTENSION).map_or((name, b""), |stem| (stem, EXTENSION))
}

/// The folder that holds a file, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// The path of the member with this label.
pub fn member(set: &Path, label: &str) -> PathBuf {
    let (stem, extension) = split(set.as_os_str().as_bytes());
    OsString::from_vec([stem, b".", label.as_bytes(), extension].concat()).into()
}

/// The labels to try in turn if one is taken: `rank0`, `rank0-2`, `rank0-3` and so on.
pub fn variants(label: &str) -> impl Iterator<Item = String> {
    (1..).map(move |nth: u32| if nth == 1 { label.into() } else { format!("{label}-{nth}") })
}

/// A label's sort key. Returns `None` if the text is not a valid label.
pub fn order(label: &str) -> Option<Vec<(usize, u32, u32)>> {
    let part = |part: &str| {
        let mut kinds = ["rank", "process", "pid"].into_iter().enumerate();
        let (kind, rest) = kinds.find_map(|(at, kind)| Some((at, part.strip_prefix(kind)?)))?;
        let (number, nth) = rest.split_once('-').unwrap_or((rest, "1"));
        Some((kind, number.parse().ok()?, nth.parse().ok()?))
    };
    label.split('.').map(part).collect()
}

pub fn sort(labels: &mut [String]) {
    labels.sort_by_cached_key(|label| order(label));
}

/// Lists the files that are named as members of a set, with their labels, in sorted order.
pub fn members(set: &Path) -> Vec<(String, PathBuf)> {
    let Some(name) = set.file_name() else { return Vec::new() };
    let (stem, extension) = split(name.as_bytes());
    let label = |name: OsString| {
        let label =
            name.as_bytes().strip_prefix(stem)?.strip_prefix(b".")?.strip_suffix(extension)?;
        let label = str::from_utf8(label).ok()?;
        order(label).map(|_| label.to_owned())
    };
    let entries = std::fs::read_dir(folder_of(set)).into_iter().flatten().map_while(Result::ok);
    let mut labels: Vec<_> = entries.filter_map(|entry| label(entry.file_name())).collect();
    sort(&mut labels);
    labels.into_iter().map(|label| (label.clone(), member(set, &label))).collect()
}
