//! The choice between a real AMD GPU and the software one.

use hrr_api::code_object::architectures;
use hrr_format::{Trace, Value};
use rustix::fs::{Access, access};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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

/// The runtime's own message for this names neither the cause nor the cure.
pub fn warn_of_other_architecture(trace: &Trace) {
    let args = trace.calls().map_while(Result::ok).flat_map(|call| call.args);
    let images = args.filter_map(|arg| {
        if let Value::Payload(image) = arg { trace.read(&image).ok() } else { None }
    });
    let mut built_for = images.map(|image| architectures(&image));
    let own = trace.header.device.as_ref().map_or("", |it| family(&it.architecture));
    if let Some(others) = built_for.find(|all| !all.is_empty() && !all.iter().any(|one| one == own))
    {
        let advice = match others.iter().find(|it| SOFTWARE_ARCHITECTURES.contains(&it.as_str())) {
            Some(_) if own.is_empty() => {
                "the runtime does not know that one; it needs a newer ROCm".into()
            }
            Some(other) => {
                format!("the software GPU had become a {own}; set HRR_SOFTGPU_ARCH={other}")
            }
            None => format!(
                "the software GPU runs {}; build it with --offload-arch=gfx90a",
                SOFTWARE_ARCHITECTURES.join(", ")
            ),
        };
        say!("the program has kernels for {}, and {advice}", others.join(", "));
    }
}

fn family(architecture: &str) -> &str {
    architecture.split(':').next().unwrap_or_default()
}

pub fn is_from_silicon(trace: &Trace) -> bool {
    trace.header.device.as_ref().is_some_and(|it| it.name != "hrr software GPU")
}

/// The variables that make the software GPU like the device that a trace was made on.
pub fn environment(trace: &Trace) -> Vec<(&'static str, String)> {
    let architecture = trace
        .header
        .device
        .iter()
        .map(|it| &it.architecture)
        .filter(|it| SOFTWARE_ARCHITECTURES.contains(&family(it)));
    let recorded = |name| Some((name, trace.header.process.settings.get(name)?));
    // With these a user may try what the recording did not.
    let own = ["HRR_SOFTGPU_SEED", "HRR_SOFTGPU_CHECKS"]
        .into_iter()
        .filter(|name| std::env::var_os(name).is_none());
    let all = own
        .chain(["HRR_SOFTGPU_DEVICES"])
        .filter_map(recorded)
        .chain(architecture.map(|it| ("HRR_SOFTGPU_ARCH", it)));
    let is_plain = |text: &str| text.len() < 100 && text.bytes().all(|it| it.is_ascii_graphic());
    all.filter(|(_, text)| is_plain(text)).map(|(name, text)| (name, text.clone())).collect()
}
