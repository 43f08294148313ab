//! Clang's offload bundle: a list of targets, each with its code object.

use super::Source;

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

const MOST_ENTRIES: u64 = 1024;
const LONGEST_TARGET: u64 = 1024;
const PAGE: usize = 4096;

pub struct Entry {
    offset: u64,
    size: u64,
    /// Such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
    target: String,
}

impl Entry {
    pub fn bytes<'a>(&self, bundle: &'a [u8]) -> Option<&'a [u8]> {
        bundle.get(self.offset as usize..)?.get(..self.size as usize)
    }

    /// Without its features.
    pub fn architecture(&self) -> Option<&str> {
        let name = &self.target[self.target.find("gfx")?..];
        name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next()
    }
}

/// `None` if this is not a bundle.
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

/// A bundle as the compiler makes them, of each architecture's code object.
pub fn build(objects: &[(String, Vec<u8>)]) -> Vec<u8> {
    let devices = objects.iter().map(|(architecture, object)| {
        (format!("hipv4-amdgcn-amd-amdhsa--{architecture}"), &object[..])
    });
    let host = ("host-x86_64-unknown-linux".to_owned(), &[][..]);
    let all: Vec<_> = [host].into_iter().chain(devices).collect();
    let mut head = [MAGIC, &(all.len() as u64).to_le_bytes()].concat();
    let mut bundle =
        vec![0; all.iter().fold(head.len(), |len, (target, _)| len + 24 + target.len())];
    for (target, object) in all {
        bundle.resize(bundle.len().next_multiple_of(PAGE), 0);
        head.extend(
            [bundle.len(), object.len(), target.len()].map(usize::to_le_bytes).as_flattened(),
        );
        head.extend(target.bytes());
        bundle.extend(object);
    }
    bundle[..head.len()].copy_from_slice(&head);
    bundle
}
