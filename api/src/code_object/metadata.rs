//! The notes in which an AMD code object describes its kernels.

use std::ops::Range;

use object::LittleEndian as LE;
use object::read::elf::{ElfFile64, ProgramHeader};
use serde::Deserialize;

const METADATA_NOTE: u32 = 32;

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
    #[serde(rename = ".max_flat_workgroup_size", default)]
    max_block: Option<u64>,
    #[serde(rename = ".group_segment_fixed_size", default)]
    shared_memory: u64,
}

#[derive(Deserialize)]
struct ArgMetadata {
    #[serde(rename = ".offset", default)]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

/// A link of several objects, as with `-fgpu-rdc`, may leave one note for each.
fn metadata(elf: &[u8]) -> Vec<Metadata> {
    let Ok(file) = ElfFile64::<LE>::parse(elf) else { return Vec::new() };
    let segments = file.elf_program_headers().iter();
    let notes = segments.filter_map(|segment| segment.notes(LE, elf).ok()?);
    let notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let notes = notes.filter(|note| note.name() == b"AMDGPU" && note.n_type(LE).0 == METADATA_NOTE);
    notes.filter_map(|note| super::from_message_pack(note.desc())).collect()
}

/// What a code object says of one kernel.
#[derive(Clone, Debug, Default)]
pub struct KernelLayout {
    /// Where each argument that the program passes lies in the buffer of all arguments.
    pub arguments: Vec<Range<usize>>,
    /// The most threads in a block, which `__launch_bounds__` sets.
    pub max_block: Option<u64>,
    /// The bytes of shared memory that the kernel declares.
    pub shared_memory: u64,
}

/// Each kernel, by its name.
pub fn kernels(elf: &[u8]) -> impl Iterator<Item = (String, KernelLayout)> + use<> {
    let kernels = metadata(elf).into_iter().flat_map(|metadata| metadata.kernels);
    kernels.map(|KernelMetadata { name, args, max_block, shared_memory }| {
        let passed = args.iter().filter(|arg| !arg.kind.starts_with("hidden_"));
        let place =
            |arg: &ArgMetadata| arg.offset as usize..arg.offset as usize + arg.size as usize;
        (name, KernelLayout { arguments: passed.map(place).collect(), max_block, shared_memory })
    })
}
