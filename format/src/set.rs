//! The file names of a set: the traces of one run's processes.
//!
//! The members of `trace.hrr` are `trace.LABEL.hrr`. A label is one or more parts with dots between
//! them, such as `rank3` or `rank3.process2`. While a trace is written it may be `pid1234`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const ENDING: &[u8] = b".hrr";

fn split(name: &[u8]) -> (&[u8], &[u8]) {
    name.strip_suffix(ENDING).map_or((name, b""), |stem| (stem, ENDING))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

pub fn member(set: &Path, label: &str) -> PathBuf {
    let (stem, ending) = split(set.as_os_str().as_bytes());
    OsString::from_vec([stem, b".", label.as_bytes(), ending].concat()).into()
}

/// `rank0`, `rank0-2`, `rank0-3` and so on.
pub fn variants(label: &str) -> impl Iterator<Item = String> {
    (1..).map(move |nth: u32| if nth == 1 { label.into() } else { format!("{label}-{nth}") })
}

/// What a label sorts by. `None` if it is no label.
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

/// The files that are named as members of a set, with their labels, in order.
pub fn members(set: &Path) -> Vec<(String, PathBuf)> {
    let Some(name) = set.file_name() else { return Vec::new() };
    let (stem, ending) = split(name.as_bytes());
    let label = |name: OsString| {
        let label = name.as_bytes().strip_prefix(stem)?.strip_prefix(b".")?.strip_suffix(ending)?;
        let label = str::from_utf8(label).ok()?;
        order(label).map(|_| label.to_owned())
    };
    let entries = std::fs::read_dir(folder_of(set)).into_iter().flatten().map_while(Result::ok);
    let mut labels: Vec<_> = entries.filter_map(|entry| label(entry.file_name())).collect();
    sort(&mut labels);
    labels.into_iter().map(|label| (label.clone(), member(set, &label))).collect()
}
