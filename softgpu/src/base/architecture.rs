//! The architectures that the software GPU can be, and the one that it is in this process.
//!
//! All that differs between architectures is a field of [`Architecture`]. Other code tests those
//! fields, and never an architecture's name.

use std::sync::LazyLock;

use parking_lot::Mutex;

use super::settings;

/// A family of instruction encodings. Each has one decoder.
#[derive(Clone, Copy)]
pub enum Encoding {
    Gfx9,
}

pub struct Architecture {
    /// As in `--offload-arch`.
    pub name: &'static str,
    /// The PCI device id of a card that has this architecture.
    pub pci_id: u32,
    pub encoding: Encoding,
    /// The optional groups of opcodes that it has, as the encoding's opcode table names them.
    pub opcode_groups: &'static [&'static str],
    /// A kernel descriptor may ask for waves of 32 lanes instead of 64.
    pub has_wave32: bool,
    /// Registers can have error correction: the `sramecc` target feature.
    pub has_sramecc: bool,
    /// It has image instructions, and so textures and surfaces.
    pub has_images: bool,
    /// A work-item's three ids arrive packed into one register.
    pub has_packed_ids: bool,
    /// A kernel descriptor may ask for the first arguments in scalar registers.
    pub has_kernarg_preload: bool,
    /// Memory instructions may use accumulator registers, and matrix results may go to VGPRs.
    pub has_unified_vgprs: bool,
    /// A scratch instruction says with its SVE bit whether it adds a VGPR to the address. Other
    /// architectures add one exactly when there is no SGPR, and that bit means "load into LDS".
    pub has_scratch_sve: bool,
}

/// In order of preference, for a program that has code for several. gfx942 is last because older
/// runtimes do not know it.
pub static ARCHITECTURES: &[Architecture] = &[
    Architecture {
        name: "gfx90a",
        pci_id: 0x740c,
        encoding: Encoding::Gfx9,
        opcode_groups: &["mad-f32", "dot", "cdna1", "cdna1-mfma", "cdna2", "cdna2-only"],
        has_wave32: false,
        has_sramecc: true,
        has_images: true,
        has_packed_ids: true,
        has_kernarg_preload: true,
        has_unified_vgprs: true,
        has_scratch_sve: false,
    },
    Architecture {
        name: "gfx908",
        pci_id: 0x738c,
        encoding: Encoding::Gfx9,
        opcode_groups: &["gcn", "mad-f32", "dot", "cdna1", "cdna1-mfma"],
        has_wave32: false,
        has_sramecc: true,
        has_images: true,
        has_packed_ids: false,
        has_kernarg_preload: false,
        has_unified_vgprs: false,
        has_scratch_sve: false,
    },
    Architecture {
        name: "gfx906",
        pci_id: 0x66a1,
        encoding: Encoding::Gfx9,
        opcode_groups: &["gcn", "mad-f32", "dot"],
        has_wave32: false,
        has_sramecc: true,
        has_images: true,
        has_packed_ids: false,
        has_kernarg_preload: false,
        has_unified_vgprs: false,
        has_scratch_sve: false,
    },
    Architecture {
        name: "gfx900",
        pci_id: 0x6860,
        encoding: Encoding::Gfx9,
        opcode_groups: &["gcn", "mad-f32", "mad-mix"],
        has_wave32: false,
        has_sramecc: false,
        has_images: true,
        has_packed_ids: false,
        has_kernarg_preload: false,
        has_unified_vgprs: false,
        has_scratch_sve: false,
    },
    Architecture {
        name: "gfx942",
        pci_id: 0x74a1,
        encoding: Encoding::Gfx9,
        opcode_groups: &["dot", "cdna1", "cdna2", "cdna3"],
        has_wave32: false,
        has_sramecc: true,
        has_images: false,
        has_packed_ids: true,
        has_kernarg_preload: true,
        has_unified_vgprs: true,
        has_scratch_sve: true,
    },
];

/// An architecture with its target features, as in `gfx906:sramecc-:xnack+`.
#[derive(Clone, Copy)]
pub struct Target {
    pub architecture: &'static Architecture,
    /// Error correction is on, so a load of half a register clears the other half.
    pub has_ecc: bool,
    /// XNACK is on, so a kernel may touch pages of the host that were not given to the device.
    pub has_xnack: bool,
}

impl Target {
    fn new(architecture: &'static Architecture) -> Self {
        let has_xnack = settings::switch("HSA_XNACK");
        Self { architecture, has_ecc: architecture.has_sramecc, has_xnack }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        let name = parts.next()?;
        let architecture = ARCHITECTURES.iter().find(|it| it.name == name)?;
        parts.try_fold(Self::new(architecture), |target, feature| {
            let is_on = feature.ends_with('+');
            match feature {
                "sramecc+" | "sramecc-" => {
                    Some(Self { has_ecc: architecture.has_sramecc && is_on, ..target })
                }
                "xnack+" | "xnack-" => Some(Self { has_xnack: is_on, ..target }),
                _ => None,
            }
        })
    }

    /// The name by which the runtime picks code objects.
    pub fn isa_name(self) -> String {
        let sign = |on| if on { '+' } else { '-' };
        let ecc = if self.architecture.has_sramecc {
            format!(":sramecc{}", sign(self.has_ecc))
        } else {
            String::new()
        };
        format!("amdgcn-amd-amdhsa--{}{ecc}:xnack{}", self.architecture.name, sign(self.has_xnack))
    }
}

/// The architectures that all of the program's bundles so far have code for, the preferred first.
/// Empty until a bundle has code for one.
static CANDIDATES: Mutex<Vec<&Architecture>> = Mutex::new(Vec::new());

/// Narrows the choice of architecture to those in one of the program's bundles. `names` are
/// separated by spaces. A bundle that would leave no choice is ignored.
pub fn offer(names: &str) {
    let mut candidates = CANDIDATES.lock();
    let is_possible = |it: &&Architecture| {
        (candidates.is_empty() || candidates.iter().any(|other| other.name == it.name))
            && names.split(' ').any(|name| name == it.name)
    };
    let common: Vec<_> = ARCHITECTURES.iter().filter(is_possible).collect();
    if !common.is_empty() {
        *candidates = common;
    }
}

/// What every device of this process is. The runtime's first question about a device settles it.
pub static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let mut names: Vec<_> = ARCHITECTURES.iter().map(|it| it.name).collect();
    names.sort_unstable();
    let last = names.pop().unwrap_or_default();
    settings::read("HRR_SOFTGPU_ARCH", &format!("{} or {last}", names.join(", ")), Target::parse)
        .unwrap_or_else(|| {
            Target::new(CANDIDATES.lock().first().copied().unwrap_or(&ARCHITECTURES[0]))
        })
});
