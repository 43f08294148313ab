//! Which GPU the device is. That is settled when the runtime first asks.

use std::sync::LazyLock;

use parking_lot::Mutex;

use super::settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Gfx900,
    Gfx906,
    Gfx908,
    Gfx90a,
    Gfx942,
}

impl Family {
    /// The preferred come first. Older runtimes do not know the last.
    pub const ALL: [Self; 5] =
        [Self::Gfx90a, Self::Gfx908, Self::Gfx906, Self::Gfx900, Self::Gfx942];

    pub fn name(self) -> &'static str {
        ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx942"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    /// The PCI id of a card that has it.
    pub fn chip(self) -> u32 {
        [0x6860, 0x66a1, 0x738c, 0x740c, 0x74a1][self as usize]
    }

    /// Registers have room for [`crate::execute::LANES`]. A narrower wave leaves the upper lanes disabled.
    pub fn lanes(self) -> usize {
        64
    }

    /// Whether a work-item's three ids come in one register.
    pub fn packs_ids(self) -> bool {
        self >= Self::Gfx90a
    }

    pub fn has_images(self) -> bool {
        self != Self::Gfx942
    }
}

#[derive(Clone, Copy)]
pub struct Architecture {
    pub family: Family,
    /// With error-correcting registers, a load of half a register clears the other half.
    pub has_ecc: bool,
    /// A kernel that touches a page which was not given to the device gets it from the host.
    pub has_xnack: bool,
}

impl Architecture {
    fn of(family: Family) -> Self {
        Self { family, has_ecc: family != Family::Gfx900, has_xnack: settings::switch("HSA_XNACK") }
    }

    /// As in `gfx90a` or `gfx906:sramecc-:xnack+`.
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        parts.next().and_then(Family::named).map(Self::of).and_then(|plain| {
            parts.try_fold(plain, |it, feature| match feature {
                "sramecc+" | "sramecc-" => {
                    Some(Self { has_ecc: plain.has_ecc && feature.ends_with('+'), ..it })
                }
                "xnack+" | "xnack-" => Some(Self { has_xnack: feature.ends_with('+'), ..it }),
                _ => None,
            })
        })
    }

    pub fn isa_name(self) -> String {
        let sign = |on| if on { '+' } else { '-' };
        let ecc = if self.family == Family::Gfx900 {
            String::new()
        } else {
            format!(":sramecc{}", sign(self.has_ecc))
        };
        format!("amdgcn-amd-amdhsa--{}{ecc}:xnack{}", self.family.name(), sign(self.has_xnack))
    }
}

/// Those that the program's code objects have in common so far.
static OFFERED: Mutex<Vec<Family>> = Mutex::new(Vec::new());

/// Takes the architectures of one of the program's bundles, with spaces between them.
pub fn offer(names: &str) {
    let mut offered = OFFERED.lock();
    let is_possible = |it: &Family| {
        (offered.is_empty() || offered.contains(it))
            && names.split(' ').any(|name| name == it.name())
    };
    let common: Vec<_> = Family::ALL.into_iter().filter(is_possible).collect();
    if !common.is_empty() {
        *offered = common;
    }
}

pub static TARGET: LazyLock<Architecture> = LazyLock::new(|| {
    settings::read(
        "HRR_SOFTGPU_ARCH",
        "gfx900, gfx906, gfx908, gfx90a or gfx942",
        Architecture::parse,
    )
    .unwrap_or_else(|| Architecture::of(*OFFERED.lock().first().unwrap_or(&Family::ALL[0])))
});
