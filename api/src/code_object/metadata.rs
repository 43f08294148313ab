//! The notes in which an AMD code object describes its kernels.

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
}

#[derive(Deserialize)]
struct ArgMetadata {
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

/// Each kernel's name, and the sizes of the arguments that the program passes.
pub fn kernels(elf: &[u8]) -> impl Iterator<Item = (String, Vec<usize>)> + use<> {
    let kernels = metadata(elf).into_iter().flat_map(|metadata| metadata.kernels);
    kernels.map(|KernelMetadata { name, args }| {
        let passed = args.iter().filter(|arg| !arg.kind.starts_with("hidden_"));
        (name, passed.map(|arg| arg.size as usize).collect())
    })
}
