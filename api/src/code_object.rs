//! Code objects: how long one is, and what arguments an AMD kernel takes.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::read::elf::{ElfFile64, ProgramHeader};
use serde::Deserialize;

use crate::layout::word;

/// The first word of the struct that compilers put around a fat binary. A pointer follows at 8.
pub const HIP_WRAPPER: u32 = 0x4849_5046;
pub const CUDA_WRAPPER: u32 = 0x4662_43b1;

const ELF: &[u8] = b"\x7fELF";
const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
const CUDA_FAT_BINARY: &[u8] = b"\x50\xed\x55\xba";
const METADATA_NOTE: u32 = 32;
const MOST_ENTRIES: u64 = 1 << 16;

/// Bytes whose end is not known. A read that would pass it fails.
pub trait Source {
    fn read(&self, offset: u64, into: &mut [u8]) -> bool;

    fn number(&self, offset: u64, width: usize) -> Option<u64> {
        let bytes = &mut [0; 8][..width];
        self.read(offset, bytes).then(|| word(bytes))
    }

    fn starts_with(&self, magic: &[u8]) -> bool {
        (0..).zip(magic).all(|(at, byte)| self.number(at, 1) == Some((*byte).into()))
    }
}

impl Source for [u8] {
    fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

/// The offset and size of each entry of a bundle.
fn bundle_entries(source: &(impl Source + ?Sized)) -> Option<Vec<(u64, u64)>> {
    let count = source.number(24, 8).filter(|count| *count <= MOST_ENTRIES)?;
    let mut at = 32u64;
    let entries = (0..count).map(|_| {
        let [offset, size, name_len] = [0, 8, 16].map(|by| source.number(at.checked_add(by)?, 8));
        at = at.checked_add(name_len?)?.checked_add(24)?;
        Some((offset?, size?))
    });
    entries.collect()
}

/// The furthest end of the two header tables and of the sections that have bytes.
fn elf_size(source: &impl Source) -> Option<u64> {
    const NO_BITS: u64 = 8;
    let table = |start, entry, count| {
        Some((source.number(start, 8)?, source.number(entry, 2)?, source.number(count, 2)?))
    };
    let (programs, sections) = (table(32, 54, 56)?, table(40, 58, 60)?);
    let table_end = |(start, entry, count): (u64, u64, u64)| start.checked_add(entry * count);
    let mut end = table_end(programs)?.max(table_end(sections)?);
    for header in (0..sections.2).map(|index| sections.0 + index * sections.1) {
        if source.number(header.checked_add(4)?, 4)? != NO_BITS {
            end = end
                .max(source.number(header + 24, 8)?.checked_add(source.number(header + 32, 8)?)?);
        }
    }
    Some(end)
}

/// The length of the code object at the start of `source`. What has no known magic number is text
/// (PTX), up to and with its terminator.
pub fn size(source: &impl Source) -> Option<u64> {
    if source.starts_with(ELF) {
        elf_size(source)
    } else if source.starts_with(BUNDLE) {
        bundle_entries(source)?.into_iter().map(|(offset, size)| offset.saturating_add(size)).max()
    } else if source.starts_with(COMPRESSED_BUNDLE) {
        match source.number(4, 2)? {
            2 => source.number(8, 4),
            3 => source.number(8, 8),
            _ => None,
        }
    } else if source.starts_with(CUDA_FAT_BINARY) {
        source.number(6, 2)?.checked_add(source.number(8, 8)?)
    } else {
        text_size(source)
    }
}

/// Reads ahead where it can, and byte by byte where the source ends.
pub fn text_size(source: &impl Source) -> Option<u64> {
    let (mut block, mut at) = ([0; 256], 0);
    while source.read(at, &mut block) && !block.contains(&0) {
        at += block.len() as u64;
    }
    while source.number(at, 1)? != 0 {
        at += 1;
    }
    Some(at + 1)
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args", default)]
    args: Vec<ArgMetadata>,
}

#[derive(Deserialize)]
struct ArgMetadata {
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

fn metadata(elf: &[u8]) -> Option<Metadata> {
    let file = ElfFile64::<LE>::parse(elf).ok()?;
    let segments = file.elf_program_headers().iter();
    let notes = segments.filter_map(|segment| segment.notes(LE, elf).ok()?);
    let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let note = notes.find(|note| note.name() == b"AMDGPU" && note.n_type(LE).0 == METADATA_NOTE)?;
    rmp_serde::from_slice(note.desc()).ok()
}

/// The AMD architectures that a bundle has code for.
pub fn architectures(image: &[u8]) -> Vec<String> {
    let entries = bundle_entries(image).filter(|_| image.starts_with(BUNDLE)).unwrap_or_default();
    // The entries' names come before the first entry's bytes.
    let head =
        entries.iter().map(|(offset, _)| *offset as usize).min().and_then(|end| image.get(..end));
    let head = String::from_utf8_lossy(head.unwrap_or_default());
    let names = head
        .match_indices("gfx")
        .filter_map(|(at, _)| head[at..].split(|c: char| !c.is_ascii_alphanumeric()).next());
    names.map(String::from).collect()
}

/// For each kernel of an AMD code object or bundle, the size of each argument that the program
/// passes. Empty if the metadata cannot be read.
pub fn argument_sizes(image: &[u8]) -> HashMap<String, Vec<usize>> {
    let entries = match image.starts_with(BUNDLE) {
        true => bundle_entries(image).unwrap_or_default(),
        false => vec![(0, image.len() as u64)],
    };
    let elves =
        entries.into_iter().filter_map(|(at, len)| image.get(at as usize..)?.get(..len as usize));
    let kernels = elves.filter_map(metadata).flat_map(|metadata| metadata.kernels);
    let sizes = kernels.map(|KernelMetadata { name, args }| {
        let passed = args.iter().filter(|arg| !arg.kind.starts_with("hidden_"));
        (name, passed.map(|arg| arg.size as usize).collect())
    });
    sizes.collect()
}
