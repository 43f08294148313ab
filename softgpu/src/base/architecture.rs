//! The architectures that the software GPU can be, and the one that it is in this process.
//!
//! All that differs between architectures is a field of [`Architecture`]. Other code tests those
//! fields, and never an architecture's name.

use std::sync::LazyLock;

use parking_lot::Mutex;

use super::settings;

/// A family of instruction encodings.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Gfx9,
    Rdna3,
    Rdna4,
}

#[derive(Clone, Copy)]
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
    /// Page faults can be retried: the `xnack` target feature.
    pub has_xnack: bool,
    /// Its 8-bit floats are the Open Compute Project's. Otherwise they have no infinity and no
    /// negative zero, and their exponents' bias is one more.
    pub has_ocp_float8: bool,
    /// A work-group's id arrives in the trap handler's registers.
    pub has_ids_in_ttmp: bool,
    /// A buffer's descriptor says how its range is checked, in `OOB_SELECT`.
    pub has_range_check_modes: bool,
    /// The bytes of shared memory that a work-group can have.
    pub shared_capacity: u32,
}

const GFX900: Architecture = Architecture {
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
    has_xnack: true,
    has_ocp_float8: false,
    has_ids_in_ttmp: false,
    has_range_check_modes: false,
    shared_capacity: 64 << 10,
};

const GFX906: Architecture = Architecture {
    name: "gfx906",
    pci_id: 0x66a1,
    opcode_groups: &["gcn", "mad-f32", "dot"],
    has_sramecc: true,
    ..GFX900
};

const GFX908: Architecture = Architecture {
    name: "gfx908",
    pci_id: 0x738c,
    opcode_groups: &["gcn", "mad-f32", "dot", "cdna1", "cdna1-mfma"],
    ..GFX906
};

const GFX90A: Architecture = Architecture {
    name: "gfx90a",
    pci_id: 0x740c,
    opcode_groups: &["mad-f32", "dot", "cdna1", "cdna1-mfma", "cdna2", "cdna2-only"],
    has_packed_ids: true,
    has_kernarg_preload: true,
    has_unified_vgprs: true,
    ..GFX908
};

const GFX942: Architecture = Architecture {
    name: "gfx942",
    pci_id: 0x74a1,
    opcode_groups: &["dot", "cdna1", "cdna2", "cdna3", "xf32"],
    has_images: false,
    has_scratch_sve: true,
    ..GFX90A
};

const GFX950: Architecture = Architecture {
    name: "gfx950",
    pci_id: 0x75a0,
    opcode_groups: &["dot", "cdna1", "cdna2", "cdna3", "cdna4"],
    has_ocp_float8: true,
    shared_capacity: 160 << 10,
    ..GFX942
};

const GFX1100: Architecture = Architecture {
    name: "gfx1100",
    pci_id: 0x744c,
    encoding: Encoding::Rdna3,
    opcode_groups: &["rdna3"],
    has_wave32: true,
    has_packed_ids: true,
    has_scratch_sve: true,
    has_xnack: false,
    has_range_check_modes: true,
    ..GFX900
};

const GFX1150: Architecture = Architecture {
    name: "gfx1150",
    pci_id: 0x150e,
    opcode_groups: &["rdna3", "scalar-float"],
    ..GFX1100
};

const GFX1200: Architecture = Architecture {
    name: "gfx1200",
    pci_id: 0x7590,
    encoding: Encoding::Rdna4,
    opcode_groups: &["rdna4", "scalar-float"],
    has_ocp_float8: true,
    has_ids_in_ttmp: true,
    ..GFX1100
};

/// In order of preference, for a program that has code for several. The later ones need newer
/// runtimes.
pub static ARCHITECTURES: &[Architecture] = &[
    GFX90A,
    GFX908,
    GFX906,
    GFX900,
    GFX942,
    GFX950,
    GFX1100,
    Architecture { name: "gfx1101", pci_id: 0x747e, ..GFX1100 },
    Architecture { name: "gfx1102", pci_id: 0x7480, ..GFX1100 },
    Architecture { name: "gfx1103", pci_id: 0x15bf, ..GFX1100 },
    GFX1150,
    Architecture { name: "gfx1151", pci_id: 0x1586, ..GFX1150 },
    GFX1200,
    Architecture { name: "gfx1201", pci_id: 0x7550, ..GFX1200 },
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
        let has_xnack = architecture.has_xnack && settings::switch("HSA_XNACK");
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
                "xnack+" | "xnack-" => {
                    Some(Self { has_xnack: architecture.has_xnack && is_on, ..target })
                }
                _ => None,
            }
        })
    }

    /// The name by which the runtime picks code objects.
    pub fn isa_name(self) -> String {
        let Architecture { name, has_sramecc, has_xnack, .. } = *self.architecture;
        let feature = |name, exists, is_on| match (exists, is_on) {
            (false, _) => String::new(),
            (true, true) => format!(":{name}+"),
            (true, false) => format!(":{name}-"),
        };
        let ecc = feature("sramecc", has_sramecc, self.has_ecc);
        format!("amdgcn-amd-amdhsa--{name}{ecc}{}", feature("xnack", has_xnack, self.has_xnack))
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
    names.sort_unstable_by_key(|name| (name.len(), *name));
    let last = names.pop().unwrap_or_default();
    settings::read("HRR_SOFTGPU_ARCH", &format!("{} or {last}", names.join(", ")), Target::parse)
        .unwrap_or_else(|| {
            Target::new(CANDIDATES.lock().first().copied().unwrap_or(&ARCHITECTURES[0]))
        })
});
