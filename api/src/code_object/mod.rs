//! Code objects: how long one is, which chips it has code for, and what arguments its kernels take.

mod bundle;
pub mod compressed;
pub mod kpack;
mod metadata;
mod stored;
mod target;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io::{self, Read};

use serde::de::DeserializeOwned;

use crate::spec::layout::word;
pub use metadata::{Argument, KernelLayout, Resources};
pub use stored::Stored;
pub use target::{MACHINES, chip_for, chip_of, has_xnack, runs_on};

/// The first word of the struct that compilers put around a fat binary. A pointer follows at 8.
pub const HIP_WRAPPER: u32 = 0x4849_5046;
pub const CUDA_WRAPPER: u32 = 0x4662_43b1;

const ELF: &[u8] = b"\x7fELF";
const CUDA_FAT_BINARY: &[u8] = b"\x50\xed\x55\xba";

/// The most that one code object may unpack to.
const MOST_UNPACKED: u64 = 2 << 30;

/// The most that this many compressed bytes may unpack to. Code shrinks by less than 100 to 1,
/// apart from its zeros.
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

impl Source for Vec<u8> {
    fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        Source::read(&self[..], offset, into)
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
        self.1 = self.1.saturating_add(len as u64);
        Ok(len)
    }
}

/// Reads exactly `len` bytes. The buffer grows as they arrive, so a header that lies about the
/// length takes no memory.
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

/// The length of a terminated text. This reads in blocks, and byte by byte near the end of the
/// source.
pub fn text_size(source: &(impl Source + ?Sized)) -> Option<u64> {
    let (mut block, mut at) = ([0; 256], 0);
    while source.read(at, &mut block) {
        match block.iter().position(|byte| *byte == 0) {
            Some(end) => return Some(at + end as u64 + 1),
            None => at += block.len() as u64,
        }
    }
    while source.number(at, 1)? != 0 {
        at += 1;
    }
    Some(at + 1)
}

/// The code for one target, at its place in the uncompressed bundle.
struct Member {
    /// The target without its features. It is empty if it is not known.
    target: String,
    offset: u64,
    size: u64,
}

/// Gives `look` the uncompressed bytes of an AMD code object or bundle, and the code for each target
/// in them. A compressed bundle is decompressed only as far as `look` reads.
fn with_members<T>(image: &dyn Source, look: impl FnOnce(&dyn Source, Vec<Member>) -> T) -> T {
    let unpacking = compressed::Unpacking::new(image);
    let plain = unpacking.as_ref().map_or(image, |it| it);
    let members = match bundle::entries(plain) {
        Some(entries) => entries.iter().filter_map(bundle::Entry::member).collect(),
        None => {
            Vec::from_iter(plain.starts_with(ELF).then(|| elf_size(plain)).flatten().map(|size| {
                Member { target: target::of_elf(plain).unwrap_or_default().into(), offset: 0, size }
            }))
        }
    };
    look(plain, members)
}

/// The targets that an AMD code object or bundle has code for, without their features.
pub fn architectures(image: &dyn Source) -> Vec<String> {
    with_members(image, |_, members| {
        members.into_iter().map(|it| it.target).filter(|target| !target.is_empty()).collect()
    })
}

/// What a runtime must understand to load some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demands {
    pub is_generic: bool,
    /// The code object version.
    pub version: u64,
}

/// The least that any of the code for a chip demands. `None` if there is no code for it.
pub fn demands(image: &dyn Source, chip: &str) -> Option<Demands> {
    with_members(image, |plain, members| {
        let demands = members.iter().filter(|it| runs_on(&it.target, chip)).filter_map(|it| {
            // The ELF header's ABI version counts from code object version 2.
            let version = plain.number(it.offset.checked_add(8)?, 1)? + 2;
            Some(Demands { is_generic: it.target != chip, version })
        });
        demands.min()
    })
}

/// The size of each argument that the program passes, for each of the [`kernels`].
pub fn argument_sizes(image: &dyn Source, chip: &str) -> HashMap<String, Vec<usize>> {
    let sizes = |layout: KernelLayout| layout.arguments.iter().map(|it| it.place.len()).collect();
    kernels(image, chip).into_iter().map(|(name, layout)| (name, sizes(layout))).collect()
}

/// Gives `look` each ELF file in an AMD code object or bundle that is for `chip`, or all if none is.
pub fn for_each_elf(image: &dyn Source, chip: &str, look: impl FnMut(Vec<u8>)) {
    with_members(image, |plain, mut members| {
        if members.iter().any(|it| runs_on(&it.target, chip)) {
            members.retain(|it| runs_on(&it.target, chip));
        }
        members
            .iter()
            .filter_map(|it| read_exactly(Stream(plain, it.offset), it.size))
            .for_each(look)
    })
}

/// The kernels of the code that [`for_each_elf`] finds. Empty if the metadata cannot be read.
pub fn kernels(image: &dyn Source, chip: &str) -> HashMap<String, KernelLayout> {
    let mut all = HashMap::new();
    for_each_elf(image, chip, |elf| all.extend(metadata::kernels(&elf)));
    all
}
