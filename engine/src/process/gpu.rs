//! Chooses between a real AMD GPU and the software GPU, and sets up a child's environment for it.

use hrr_api::Api;
use hrr_api::code_object::{Stored, architectures, chip_for, chip_of, has_xnack, runs_on};
use hrr_format::{Exit, Trace};
use rustix::fs::{Access, access};

use crate::frontend::{Event, Frontend};

/// The chips that the software GPU can be.
pub const SOFTWARE_CHIPS: [&str; 14] = [
    "gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1101", "gfx1102",
    "gfx1103", "gfx1150", "gfx1151", "gfx1200", "gfx1201",
];

/// The device for AMD's runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gpu {
    /// A real GPU if there is one, and otherwise the software GPU.
    #[default]
    Auto,
    Real,
    Soft,
}

impl Gpu {
    pub fn is_software(self) -> bool {
        let has_amd_gpu = || access("/dev/kfd", Access::READ_OK | Access::WRITE_OK).is_ok();
        self == Self::Soft || self == Self::Auto && !has_amd_gpu()
    }

    /// To be called once it is known that the software GPU is in use.
    pub(crate) fn notify_of_fallback(self, frontend: &dyn Frontend) {
        if self == Self::Auto {
            frontend.notify(Event::FellBackToSoftwareGpu);
        }
    }
}

/// The chips of the software GPU that have code in each of these lists of targets. Those that older
/// runtimes know come first.
fn chips_for(targets: &[Vec<String>]) -> impl Iterator<Item = &'static str> {
    let (oldest, newer) = SOFTWARE_CHIPS.split_at(4);
    (oldest.iter().rev().chain(newer).copied())
        .filter(|chip| targets.iter().all(|own| own.iter().any(|it| chip_for(it) == *chip)))
}

/// The targets of each code object that a trace uses.
fn used_targets(trace: &Trace) -> Vec<Vec<String>> {
    let used = hrr_api::used_code(trace).unwrap_or_default();
    let targets = used.iter().map(|image| architectures(&Stored::new(trace, image)));
    targets.filter(|all| !all.is_empty()).collect()
}

/// A program's kernels are built for other chips than the one that the software GPU was. The
/// runtime's own message for this names neither the cause nor the cure.
#[derive(Debug)]
pub struct ForeignCode {
    /// The targets that the kernels are built for.
    pub targets: Vec<String>,
    /// The chip that the software GPU was. `None` if the runtime did not accept it.
    pub chip: Option<String>,
    /// A chip of the software GPU that would run the kernels.
    pub suitable: Option<&'static str>,
}

impl ForeignCode {
    /// `loaded` has the targets of each code object that the program loaded. Unless the program
    /// failed, only the code that it used matters.
    pub(crate) fn find(trace: &Trace, loaded: &[Vec<String>], exit: Exit) -> Option<Self> {
        let own = trace.header.device.as_ref().map_or("", |it| chip_of(&it.architecture));
        // A runtime that does not know the chip returns an error or aborts. It crashes as it starts
        // for other reasons, such as after `clearenv`.
        let has_failed = exit != Exit::Code(0);
        if own.is_empty() && exit == Exit::Signal(libc::SIGSEGV) {
            return None;
        }
        let is_foreign = |all: &&Vec<String>| !all.iter().any(|it| runs_on(it, own));
        let loaded = loaded.iter().find(is_foreign)?;
        let used = used_targets(trace);
        let targets = used.iter().find(is_foreign).or(has_failed.then_some(loaded))?;
        Some(Self {
            targets: targets.clone(),
            chip: (!own.is_empty()).then(|| own.into()),
            suitable: chips_for(std::slice::from_ref(targets)).next(),
        })
    }
}

/// OpenMP found no GPU, and ran the program's target regions on the CPU.
#[derive(Debug)]
pub struct CpuFallback {
    /// The AMD targets that the regions are built for, as far as they are known.
    pub targets: Vec<String>,
    pub on_software_gpu: bool,
}

impl CpuFallback {
    /// Whether the software GPU was there, and can be none of the targets.
    pub fn lacks_software_chip(&self) -> bool {
        let has_chip = chips_for(std::slice::from_ref(&self.targets)).next().is_some();
        self.on_software_gpu && !self.targets.is_empty() && !has_chip
    }
}

/// Whether the trace was recorded on a real GPU.
pub fn is_from_hardware(trace: &Trace) -> bool {
    trace.header.device.as_ref().is_some_and(|it| it.name != "hrr software GPU")
}

/// The software GPU's architecture for a trace: the recorded one, or with `--any-gpu` one that all
/// the code in use is built for, unless the user has chosen.
fn architecture_for(trace: &Trace, any_gpu: bool) -> Option<String> {
    let recorded = trace.header.device.as_ref().map(|it| it.architecture.clone());
    recorded.filter(|it| SOFTWARE_CHIPS.contains(&chip_of(it))).or_else(|| {
        (any_gpu && std::env::var_os("HRR_SOFTGPU_ARCH").is_none()).then_some(())?;
        chips_for(&used_targets(trace)).next().map(String::from)
    })
}

/// The variables that make AMD's runtime, and the software GPU, as they were in the recording.
pub fn environment(trace: &Trace, any_gpu: bool) -> Vec<(&'static str, String)> {
    if !Api::of_trace(trace).behaviour.runs_on_software_gpu {
        return Vec::new();
    }
    let recorded = |name| Some((name, trace.header.process.settings.get(name)?.clone()));
    let architecture = trace.header.device.as_ref().map_or("", |it| &it.architecture);
    let xnack =
        architecture.contains(":xnack").then(|| u8::from(has_xnack(architecture)).to_string());
    // The user's own values of these win, so as to try what the recording did not.
    let unless_set = ["HRR_SOFTGPU_SEED", "HRR_SOFTGPU_CHECKS"].into_iter().filter_map(recorded);
    let unless_set = unless_set.chain(xnack.map(|it| ("HSA_XNACK", it)));
    let all = unless_set
        .filter(|(name, _)| std::env::var_os(name).is_none())
        .chain(["HRR_SOFTGPU_DEVICES", "HRR_SOFTGPU_LARGE_BAR"].into_iter().filter_map(recorded))
        .chain(architecture_for(trace, any_gpu).map(|it| ("HRR_SOFTGPU_ARCH", it)))
        // With core dumps off, ROCm 7 would outlive a fault, and never print its address.
        .chain([("HIP_SKIP_ABORT_ON_GPU_ERROR", "0".into())]);
    let is_plain = |text: &str| text.len() < 100 && text.bytes().all(|it| it.is_ascii_graphic());
    all.filter(|(_, text)| is_plain(text)).collect()
}
