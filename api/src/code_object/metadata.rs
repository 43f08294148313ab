//! The notes in which an AMD code object describes its kernels.

use std::ops::Range;

use object::LittleEndian as LE;
use object::read::elf::{ElfFile64, ProgramHeader};
use serde::{Deserialize, Serialize};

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
    #[serde(rename = ".private_segment_fixed_size", default)]
    stack: u64,
    #[serde(rename = ".vgpr_count", default)]
    vgprs: u64,
    #[serde(rename = ".agpr_count", default)]
    agprs: u64,
    #[serde(rename = ".sgpr_count", default)]
    sgprs: u64,
    #[serde(rename = ".vgpr_spill_count", default)]
    spilled_vgprs: u64,
    #[serde(rename = ".wavefront_size", default)]
    wave_size: u64,
}

#[derive(Deserialize)]
struct ArgMetadata {
    #[serde(rename = ".name", default)]
    name: Option<String>,
    /// As the source has it. OpenCL gives it.
    #[serde(rename = ".type_name", default)]
    type_name: Option<String>,
    /// Such as `u32`. Assembly gives it.
    #[serde(rename = ".value_type", default)]
    value_type: Option<String>,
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
    /// Those that the program passes.
    pub arguments: Vec<Argument>,
    /// The most threads in a block, which `__launch_bounds__` sets.
    pub max_block: Option<u64>,
    pub resources: Resources,
    /// Where the arguments begin that the runtime adds.
    pub first_hidden: Option<usize>,
    /// The places of the hidden pointers through which the kernel asks things of the host.
    pub host_channels: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Argument {
    /// Where it lies in the buffer of all arguments.
    pub place: Range<usize>,
    pub name: Option<String>,
    pub type_name: Option<String>,
    pub is_pointer: bool,
}

/// What a kernel takes of a compute unit.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Resources {
    pub vgprs: u64,
    pub agprs: u64,
    pub sgprs: u64,
    pub spilled_vgprs: u64,
    /// The bytes that the kernel declares, for each work-group.
    pub shared_memory: u64,
    /// In bytes, for each work-item.
    pub stack: u64,
    pub wave_size: u64,
}

impl From<ArgMetadata> for Argument {
    fn from(ArgMetadata { name, type_name, value_type, offset, size, kind }: ArgMetadata) -> Self {
        let is_pointer = kind == "global_buffer";
        let value_type = value_type.map(|it| if is_pointer { it + "*" } else { it });
        let place = offset as usize..offset as usize + size as usize;
        Self { place, name, type_name: type_name.or(value_type), is_pointer }
    }
}

/// Each kernel, by its name.
pub fn kernels(elf: &[u8]) -> impl Iterator<Item = (String, KernelLayout)> + use<> {
    metadata(elf).into_iter().flat_map(|metadata| metadata.kernels).map(|kernel| {
        let KernelMetadata {
            vgprs,
            agprs,
            sgprs,
            spilled_vgprs,
            shared_memory,
            stack,
            wave_size,
            ..
        } = kernel;
        let resources =
            Resources { vgprs, agprs, sgprs, spilled_vgprs, shared_memory, stack, wave_size };
        let offsets = |is_wanted: fn(&str) -> bool| {
            kernel.args.iter().filter(move |it| is_wanted(&it.kind)).map(|it| it.offset as usize)
        };
        let first_hidden = offsets(|kind| kind.starts_with("hidden_")).min();
        let is_channel =
            |kind: &str| matches!(kind, "hidden_hostcall_buffer" | "hidden_default_queue");
        let host_channels = offsets(is_channel).collect();
        let passed = kernel.args.into_iter().filter(|arg| !arg.kind.starts_with("hidden_"));
        let arguments = passed.map(Argument::from).collect();
        (
            kernel.name,
            KernelLayout {
                arguments,
                max_block: kernel.max_block,
                resources,
                first_hidden,
                host_channels,
            },
        )
    })
}
