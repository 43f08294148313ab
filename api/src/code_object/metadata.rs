//! The note in which an AMD code object describes its kernels.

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

fn metadata(elf: &[u8]) -> Option<Metadata> {
    let file = ElfFile64::<LE>::parse(elf).ok()?;
    let segments = file.elf_program_headers().iter();
    let notes = segments.filter_map(|segment| segment.notes(LE, elf).ok()?);
    let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let note = notes.find(|note| note.name() == b"AMDGPU" && note.n_type(LE).0 == METADATA_NOTE)?;
    super::from_message_pack(note.desc())
}

/// Each kernel's name, and the sizes of the arguments that the program passes.
pub fn kernels(elf: &[u8]) -> impl Iterator<Item = (String, Vec<usize>)> + use<> {
    let kernels = metadata(elf).into_iter().flat_map(|metadata| metadata.kernels);
    kernels.map(|KernelMetadata { name, args }| {
        let passed = args.iter().filter(|arg| !arg.kind.starts_with("hidden_"));
        (name, passed.map(|arg| arg.size as usize).collect())
    })
}
