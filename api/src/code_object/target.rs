//! The names of AMD's chips, and which of them a code object can run on.

use super::{ELF, Source};

/// The low byte of `e_flags` for each target. The tests hold it against LLVM's assembler.
#[rustfmt::skip]
pub const MACHINES: [(u8, &str); 40] = [
    (0x2a, "gfx803"), (0x2c, "gfx900"), (0x2d, "gfx902"), (0x2e, "gfx904"), (0x2f, "gfx906"),
    (0x30, "gfx908"), (0x31, "gfx909"), (0x3f, "gfx90a"), (0x32, "gfx90c"), (0x4c, "gfx942"),
    (0x4f, "gfx950"), (0x33, "gfx1010"), (0x34, "gfx1011"), (0x35, "gfx1012"), (0x42, "gfx1013"),
    (0x36, "gfx1030"), (0x37, "gfx1031"), (0x38, "gfx1032"), (0x39, "gfx1033"), (0x3e, "gfx1034"),
    (0x3d, "gfx1035"), (0x45, "gfx1036"), (0x41, "gfx1100"), (0x46, "gfx1101"), (0x47, "gfx1102"),
    (0x44, "gfx1103"), (0x43, "gfx1150"), (0x4a, "gfx1151"), (0x55, "gfx1152"), (0x58, "gfx1153"),
    (0x48, "gfx1200"), (0x4e, "gfx1201"), (0x49, "gfx1250"), (0x5a, "gfx1251"),
    (0x51, "gfx9-generic"), (0x5f, "gfx9-4-generic"), (0x52, "gfx10-1-generic"),
    (0x53, "gfx10-3-generic"), (0x54, "gfx11-generic"), (0x59, "gfx12-generic"),
];

/// Each generic target, and how the names of its chips begin.
const GENERIC: [(&str, &[&str]); 6] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx12-generic", &["gfx120"]),
];

/// An architecture without its features: `gfx90a` for `gfx90a:sramecc+:xnack-`.
pub fn chip_of(architecture: &str) -> &str {
    architecture.split(':').next().unwrap_or_default()
}

/// Whether kernels on this architecture can use ordinary host memory.
pub fn has_xnack(architecture: &str) -> bool {
    architecture.contains(":xnack+")
}

/// Whether code for a target, which may be a generic one, runs on a chip.
pub fn runs_on(target: &str, chip: &str) -> bool {
    let covers = |(generic, chips): &(&str, &[&str])| {
        *generic == target && chips.iter().any(|start| chip.starts_with(start))
    };
    target == chip || GENERIC.iter().any(covers)
}

/// The target of a code object that is in no bundle. `None` unless it is AMD's, for a known chip.
pub(super) fn of_elf(source: &dyn Source) -> Option<&'static str> {
    const AMDGPU: u64 = 224;
    (source.starts_with(ELF) && source.number(18, 2)? == AMDGPU).then_some(())?;
    let machine = source.number(48, 1)? as u8;
    MACHINES.iter().find(|(known, _)| *known == machine).map(|(_, name)| *name)
}

/// The chip to choose for code of this target. For a generic one that is the first of its family:
/// ROCm 7.2 finds no `gfx9-generic` code for a gfx906 with ECC.
pub fn chip_for(target: &str) -> &str {
    MACHINES.iter().map(|it| it.1).find(|chip| runs_on(target, chip)).unwrap_or(target)
}
