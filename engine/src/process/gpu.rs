//! The choice between a real AMD GPU and the software one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::code_object::{Stored, architectures, chip_for, chip_of, has_xnack, runs_on};
use hrr_format::{Platform, Trace};
use rustix::fs::{Access, access};

use crate::output::say;

const SOFTWARE_ARCHITECTURES: [&str; 5] = ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx942"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Gpu {
    /// A real GPU if there is one, and otherwise the software GPU
    Auto,
    /// Only a real GPU
    Real,
    /// hrr's software GPU
    Soft,
}

impl Gpu {
    pub fn is_software(self) -> bool {
        let has_amd_gpu = || access("/dev/kfd", Access::READ_OK | Access::WRITE_OK).is_ok();
        self == Self::Soft || self == Self::Auto && !has_amd_gpu()
    }

    /// Called once it is known that AMD's runtime was used.
    pub fn announce_fallback(self) {
        static IS_SAID: AtomicBool = AtomicBool::new(false);
        if self == Self::Auto && self.is_software() && !IS_SAID.swap(true, Relaxed) {
            say!("no AMD GPU can be opened, so the software GPU stands in");
        }
    }
}

/// The chips of the software GPU that have code in each of these lists of targets. Those that older
/// runtimes know come first.
fn chips_for(targets: &[Vec<String>]) -> impl Iterator<Item = &'static str> {
    const PREFERRED: [&str; 5] = ["gfx90a", "gfx908", "gfx906", "gfx900", "gfx942"];
    PREFERRED
        .into_iter()
        .filter(|chip| targets.iter().all(|own| own.iter().any(|it| chip_for(it) == *chip)))
}

/// The targets of each code object that a trace uses.
fn used_targets(trace: &Trace) -> Vec<Vec<String>> {
    let used = hrr_api::used_code(trace).unwrap_or_default();
    let targets = used.iter().map(|image| architectures(&Stored::new(trace, image)));
    targets.filter(|all| !all.is_empty()).collect()
}

/// The runtime's own message for this names neither the cause nor the cure. `targets` has those of
/// each code object that the program loaded. Unless it failed, only code that it used matters.
pub fn warn_of_other_architecture(trace: &Trace, targets: &[Vec<String>], has_failed: bool) {
    let own = trace.header.device.as_ref().map_or("", |it| chip_of(&it.architecture));
    let is_foreign = |all: &&Vec<String>| !all.iter().any(|it| runs_on(it, own));
    let Some(loaded) = targets.iter().find(is_foreign) else { return };
    let used = used_targets(trace);
    let Some(others) = used.iter().find(is_foreign).or(has_failed.then_some(loaded)) else {
        return;
    };
    let advice = match chips_for(std::slice::from_ref(others)).next() {
        Some(_) if own.is_empty() => {
            "the runtime does not know that one; it needs a newer ROCm".into()
        }
        Some(other) => format!("the software GPU had become a {own}; set HRR_SOFTGPU_ARCH={other}"),
        None => format!(
            "the software GPU runs {}; build it with --offload-arch=gfx90a",
            SOFTWARE_ARCHITECTURES.join(", ")
        ),
    };
    say!("the program has kernels for {}, and {advice}", others.join(", "));
}

pub fn is_from_silicon(trace: &Trace) -> bool {
    trace.header.device.as_ref().is_some_and(|it| it.name != "hrr software GPU")
}

/// The software GPU's architecture for a trace: the recorded one, or with `--any-gpu` one that all
/// the code in use is built for, unless the user has chosen.
fn architecture_for(trace: &Trace, any_gpu: bool) -> Option<String> {
    let recorded = trace.header.device.as_ref().map(|it| it.architecture.clone());
    recorded.filter(|it| SOFTWARE_ARCHITECTURES.contains(&chip_of(it))).or_else(|| {
        (any_gpu && std::env::var_os("HRR_SOFTGPU_ARCH").is_none()).then_some(())?;
        chips_for(&used_targets(trace)).next().map(String::from)
    })
}

/// The variables that make AMD's runtime, and the software GPU, as they were in the recording.
pub fn environment(trace: &Trace, any_gpu: bool) -> Vec<(&'static str, String)> {
    if trace.header.process.platform != Platform::Amd {
        return Vec::new();
    }
    let recorded = |name| Some((name, trace.header.process.settings.get(name)?.clone()));
    let architecture = trace.header.device.as_ref().map_or("", |it| &it.architecture);
    let xnack =
        architecture.contains(":xnack").then(|| u8::from(has_xnack(architecture)).to_string());
    // With these a user may try what the recording did not.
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
