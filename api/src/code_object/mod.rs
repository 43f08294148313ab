//! Code objects: how long one is, and what arguments an AMD kernel takes.

mod bundle;
pub mod compressed;
pub mod kpack;
mod metadata;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Read};

use serde::de::DeserializeOwned;

use crate::layout::word;

/// The first word of the struct that compilers put around a fat binary. A pointer follows at 8.
pub const HIP_WRAPPER: u32 = 0x4849_5046;
pub const CUDA_WRAPPER: u32 = 0x4662_43b1;

const ELF: &[u8] = b"\x7fELF";
const CUDA_FAT_BINARY: &[u8] = b"\x50\xed\x55\xba";

/// The most that one code object may unpack to.
const MOST_UNPACKED: u64 = 2 << 30;

/// And the most that so many bytes may. Code shrinks by less than 100 to 1, apart from its zeros.
fn most_unpacked(packed: u64) -> u64 {
    packed.saturating_mul(1024).saturating_add(256 << 20).min(MOST_UNPACKED)
}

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

/// Reads a source in order, from an offset to wherever it ends.
struct Stream<'a, S: ?Sized>(&'a S, u64);

impl<S: Source + ?Sized> Read for Stream<'_, S> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut len = into.len();
        while len > 0 && !self.0.read(self.1, &mut into[..len]) {
            len /= 2;
        }
        self.1 += len as u64;
        Ok(len)
    }
}

/// Exactly `len` bytes. Memory is taken as they come, and not on the word of a header.
fn read_exactly(from: impl Read, len: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = (len <= MOST_UNPACKED).then(|| from.take(len).read_to_end(&mut bytes))?;
    (read.ok()? as u64 == len).then_some(bytes)
}

fn from_message_pack<T: DeserializeOwned>(from: impl Read) -> Option<T> {
    let mut reader = rmp_serde::Deserializer::new(from);
    reader.set_max_depth(16); // capture runs on the program's stacks, which may be small
    T::deserialize(&mut reader).ok()
}

/// The furthest end of the two header tables and of the sections that have bytes.
fn elf_size(source: &(impl Source + ?Sized)) -> Option<u64> {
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
pub fn size(source: &(impl Source + ?Sized)) -> Option<u64> {
    if source.starts_with(ELF) {
        elf_size(source)
    } else if source.starts_with(bundle::MAGIC) {
        bundle::size(source)
    } else if source.starts_with(compressed::MAGIC) {
        compressed::size(source)
    } else if source.starts_with(CUDA_FAT_BINARY) {
        source.number(6, 2)?.checked_add(source.number(8, 8)?)
    } else {
        text_size(source)
    }
}

/// Reads ahead where it can, and byte by byte where the source ends.
pub fn text_size(source: &(impl Source + ?Sized)) -> Option<u64> {
    let (mut block, mut at) = ([0; 256], 0);
    while source.read(at, &mut block) && !block.contains(&0) {
        at += block.len() as u64;
    }
    while source.number(at, 1)? != 0 {
        at += 1;
    }
    Some(at + 1)
}

fn unpacked(image: &[u8]) -> Cow<'_, [u8]> {
    compressed::unpack(image).map_or(image.into(), Cow::from)
}

/// The AMD architectures that a bundle has code for.
pub fn architectures(image: &[u8]) -> Vec<String> {
    let entries = bundle::entries(&*unpacked(image)).unwrap_or_default();
    entries.iter().filter_map(bundle::Entry::architecture).map(String::from).collect()
}

/// For each kernel of an AMD code object or bundle, the size of each argument that the program
/// passes. Empty if the metadata cannot be read.
pub fn argument_sizes(image: &[u8]) -> HashMap<String, Vec<usize>> {
    let image = unpacked(image);
    let Some(entries) = bundle::entries(&*image) else {
        return metadata::kernels(&image).collect();
    };
    entries.iter().filter_map(|entry| entry.bytes(&image)).flat_map(metadata::kernels).collect()
}
