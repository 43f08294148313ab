//! Clang's offload bundle: a list of targets, each with its code object.

use super::{Member, Source};

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

const MOST_ENTRIES: u64 = 1024;
const LONGEST_TARGET: u64 = 1024;
const PAGE: u64 = 4096;

pub struct Entry {
    offset: u64,
    size: u64,
    /// The entry's target, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
    target: String,
}

impl Entry {
    /// The entry's architecture. `None` for the host's entry, and for code that is not for a chip.
    pub(super) fn member(&self) -> Option<Member> {
        let name = &self.target[self.target.find("gfx")?..];
        let target = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next()?.into();
        Some(Member { target, offset: self.offset, size: self.size })
    }
}

/// The bundle's entries, or `None` if this is not a bundle.
pub fn entries(source: &(impl Source + ?Sized)) -> Option<Vec<Entry>> {
    let count = source.starts_with(MAGIC).then(|| source.number(24, 8))??;
    let mut at = 32;
    let entry = |_| {
        let [offset, size, len] = [0, 8, 16].map(|by| source.number(at + by, 8));
        let mut target = vec![0; len.filter(|len| *len <= LONGEST_TARGET)? as usize];
        source.read(at + 24, &mut target).then_some(())?;
        at += 24 + len?;
        Some(Entry {
            offset: offset?,
            size: size?,
            target: String::from_utf8_lossy(&target).into(),
        })
    };
    (count <= MOST_ENTRIES).then(|| (0..count).map(entry).collect())?
}

pub fn size(source: &(impl Source + ?Sized)) -> Option<u64> {
    entries(source)?.iter().map(|entry| entry.offset.saturating_add(entry.size)).max()
}

/// The entries of a bundle as the compiler makes them, for code objects of these sizes.
fn lay_out<'a>(objects: impl Iterator<Item = (&'a str, u64)>) -> Vec<Entry> {
    let devices = objects.map(|(name, size)| (format!("hipv4-amdgcn-amd-amdhsa--{name}"), size));
    let all: Vec<_> =
        [("host-x86_64-unknown-linux".to_owned(), 0)].into_iter().chain(devices).collect();
    let mut end = all.iter().fold(32, |len, (target, _)| len + 24 + target.len() as u64);
    let entries = all.into_iter().map(|(target, size)| {
        let offset = end.next_multiple_of(PAGE);
        end = offset + size;
        Entry { offset, size, target }
    });
    entries.collect()
}

/// The length of what [`build`] makes of code objects with these targets and sizes.
pub fn built_size<'a>(objects: impl Iterator<Item = (&'a str, u64)>) -> u64 {
    lay_out(objects).last().map_or(0, |last| last.offset + last.size)
}

/// A bundle of each target's code object.
pub fn build(objects: &[(String, Vec<u8>)]) -> Vec<u8> {
    let entries = lay_out(objects.iter().map(|(name, object)| (&name[..], object.len() as u64)));
    let mut bundle = [MAGIC, &entries.len().to_le_bytes()].concat();
    for Entry { offset, size, target } in &entries {
        bundle.extend([*offset, *size, target.len() as u64].map(u64::to_le_bytes).as_flattened());
        bundle.extend(target.bytes());
    }
    for (entry, (_, object)) in entries[1..].iter().zip(objects) {
        bundle.resize(entry.offset as usize, 0);
        bundle.extend(object);
    }
    bundle
}
