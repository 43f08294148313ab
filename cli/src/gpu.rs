//! The choice between a real AMD GPU and the software one.

use hrr_api::code_object::architectures;
use hrr_format::{Trace, Value};
use rustix::fs::{Access, access};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::output::say;

/// The one architecture that the software GPU runs.
pub const SOFTWARE_ARCHITECTURE: &str = "gfx90a";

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
            say!(
                "no AMD GPU can be opened, so the software GPU ({SOFTWARE_ARCHITECTURE}) stands in"
            );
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
    if let Some(others) =
        built_for.find(|all| !all.is_empty() && !all.iter().any(|one| one == SOFTWARE_ARCHITECTURE))
    {
        say!(
            "the program has kernels for {}, and the software GPU is a {SOFTWARE_ARCHITECTURE}; \
             build it with --offload-arch={SOFTWARE_ARCHITECTURE}",
            others.join(", ")
        );
    }
}
