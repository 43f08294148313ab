//! The `.kpack` archives in which ROCm keeps a binary's kernels outside it.
//!
//! An archive begins with `KPAK`, a version of 32 bits, and the offset of its table of contents,
//! which is MessagePack. The layout is that of `shared/kpack` in AMD's ROCm/rocm-systems.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Read};

use serde::Deserialize;

use super::{
    MOST_UNPACKED, Source, Stream, bundle, chip_of, compressed, from_message_pack, most_unpacked,
    read_exactly,
};

/// The magic number that a wrapper has in place of [`super::HIP_WRAPPER`] if its code is in an
/// archive. The wrapper's pointer leads to a [`Reference`], and the word at offset 16 tells which
/// of the binary's bundles is meant.
pub const WRAPPER: u32 = u32::from_le_bytes(*b"HIPK");

/// In a search path, this stands for an architecture's name.
pub const ANY_ARCHITECTURE: &str = "@GFXARCH@";

const LONGEST_REFERENCE: u64 = 64 << 10;
const LONGEST_CONTENTS: u64 = 64 << 20;
const MOST_FRAMES: u64 = 1 << 20;

#[derive(Deserialize)]
pub struct Reference {
    #[serde(rename = "kernel_name")]
    binary: String,
    /// The paths of archives, relative to the binary's folder.
    #[serde(rename = "kpack_search_paths")]
    pub paths: Vec<String>,
}

#[derive(Deserialize)]
struct Contents {
    /// The code objects, by binary and bundle, and then by architecture.
    toc: HashMap<String, BTreeMap<String, Item>>,
    compression_scheme: Option<String>,
    #[serde(default)]
    blobs: Vec<Blob>,
    #[serde(default)]
    zstd_offset: u64,
}

#[derive(Deserialize)]
struct Item {
    ordinal: usize,
    #[serde(default)]
    original_size: u64,
}

#[derive(Deserialize)]
struct Blob {
    offset: u64,
    size: u64,
}

/// An archive's index. Its bytes stay where they are.
pub struct Archive {
    items: HashMap<String, BTreeMap<String, Item>>,
    blobs: Vec<Blob>,
    is_compressed: bool,
}

/// Finds the zstd frames. They are stored as a 32-bit count, and then each frame after its 32-bit
/// size.
fn frames(source: &(impl Source + ?Sized), start: u64) -> Option<Vec<Blob>> {
    let count = source.number(start, 4).filter(|count| *count <= MOST_FRAMES)?;
    let mut at = start + 4;
    let frame = |_| {
        let (size, offset) = (source.number(at, 4)?, at + 4);
        at = offset + size;
        Some(Blob { offset, size })
    };
    (0..count).map(frame).collect()
}

impl Archive {
    pub fn read(source: &(impl Source + ?Sized)) -> Option<Self> {
        let start = source.starts_with(b"KPAK\x01\0\0\0").then(|| source.number(8, 8))??;
        let Contents { toc: items, compression_scheme, blobs, zstd_offset } =
            from_message_pack(BufReader::new(Stream(source, start).take(LONGEST_CONTENTS)))?;
        Some(match compression_scheme.as_deref() {
            None | Some("none") => Self { items, blobs, is_compressed: false },
            Some("zstd-per-kernel") => {
                Self { items, blobs: frames(source, zstd_offset)?, is_compressed: true }
            }
            _ => return None,
        })
    }

    /// The length of a code object once it is decompressed. `None` if that cannot be right.
    fn size_of(&self, item: &Item) -> Option<u64> {
        let stored = self.blobs.get(item.ordinal)?.size;
        let size = if self.is_compressed { item.original_size } else { stored };
        (size <= most_unpacked(stored)).then_some(size)
    }

    fn object(&self, source: &(impl Source + ?Sized), item: &Item) -> Option<Vec<u8>> {
        let &Blob { offset, size } = self.blobs.get(item.ordinal)?;
        let stream = BufReader::new(Stream(source, offset).take(size));
        match self.is_compressed {
            true => read_exactly(compressed::zstd(stream)?, item.original_size),
            false => read_exactly(stream, size),
        }
    }
}

/// The code objects of one bundle, which are still in their archives.
pub struct Found<'a, S: ?Sized>(Vec<Place<'a, S>>);

struct Place<'a, S: ?Sized> {
    target: &'a str,
    size: u64,
    archive: &'a Archive,
    source: &'a S,
    item: &'a Item,
}

impl<S: Source + ?Sized> Found<'_, S> {
    pub fn architectures(&self) -> Vec<String> {
        self.0.iter().map(|place| chip_of(place.target).into()).collect()
    }

    /// The length of [`Self::bundle`], which takes no decompression.
    pub fn size(&self) -> u64 {
        bundle::built_size(self.0.iter().map(|place| (place.target, place.size)))
    }

    /// Builds an ordinary bundle of these code objects. `None` if one is damaged.
    pub fn bundle(&self) -> Option<Vec<u8>> {
        let read = |it: &Place<S>| Some((it.target.into(), it.archive.object(it.source, it.item)?));
        Some(bundle::build(&self.0.iter().map(read).collect::<Option<Vec<_>>>()?))
    }
}

impl Reference {
    pub fn read(source: &(impl Source + ?Sized)) -> Option<Self> {
        from_message_pack(Stream(source, 0).take(LONGEST_REFERENCE))
    }

    /// Takes each architecture from the first archive that has it. `None` if none has any, or an
    /// index is damaged.
    pub fn find<'a, S: Source + ?Sized + 'a>(
        &self,
        index: u32,
        archives: impl IntoIterator<Item = (&'a Archive, &'a S)>,
    ) -> Option<Found<'a, S>> {
        const MOST_ARCHITECTURES: usize = 256;
        let key = format!("{}#{index}", self.binary);
        let (mut places, mut room) = (Vec::<Place<S>>::new(), MOST_UNPACKED);
        for (archive, source) in archives {
            for (target, item) in archive.items.get(&key).into_iter().flatten() {
                if places.iter().all(|known| known.target != target) {
                    (places.len() < MOST_ARCHITECTURES).then_some(())?;
                    let size = archive.size_of(item)?;
                    room = room.checked_sub(size)?;
                    places.push(Place { target, size, archive, source, item });
                }
            }
        }
        // From an archive a runtime takes the closest fit, and from a bundle the first that fits.
        places.sort_by_key(|Place { target, .. }| {
            (target.contains("generic"), Reverse(target.matches(':').count()))
        });
        (!places.is_empty()).then_some(Found(places))
    }
}
