//! What the user asks of a replay, and the settings of its first pass.

use std::path::PathBuf;

use hrr_api::Api;
use hrr_format::Trace;
use hrr_playback::{Guard, Settings, Stress};

use super::replace::replacements;
use super::tolerance::Tolerance;
use crate::error::{Error, Result};
use crate::frontend::{Frontend, Library};
use crate::process::Gpu;

/// Where to replay.
#[derive(Clone, Default)]
pub struct Target {
    pub gpu: Gpu,
    /// A library or a ROCm prefix. By default an installed runtime is used.
    pub runtime: Option<PathBuf>,
    /// Replay even if the GPUs are of another architecture, too few or too small.
    pub any_gpu: bool,
    /// The seconds after which a call counts as hung.
    pub timeout: Option<u64>,
}

/// What new allocations start out holding: a byte, or whatever the runtime gives.
#[derive(Clone, Copy)]
pub struct Fill(pub Option<u8>);

impl Fill {
    /// Reads `165`, `0xA5` or `none`.
    pub fn parse(text: &str) -> Option<Self> {
        let byte = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(digits) => u8::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        (byte.is_some() || text.eq_ignore_ascii_case("none")).then_some(Self(byte))
    }
}

/// How to replay. The default is one repeatable replay.
#[derive(Clone, Default)]
pub struct Options {
    pub target: Target,
    /// Without a runtime in `target`, load the one at the trace's recorded path. This lets a trace
    /// choose a library, so it is only for a trace that the caller has just recorded.
    pub use_recorded_runtime: bool,
    /// Replay as the program ran: no fill, no drains, and its own allocator calls.
    pub faithful: bool,
    /// By default 0, or none for a faithful replay. If it is given, the blocks of the program's own
    /// allocator get it too.
    pub fill: Option<Fill>,
    /// Do not finish the null stream's work before work on a non-blocking stream.
    pub no_drain: bool,
    /// How often to replay. 0 counts as 1.
    pub repeat: usize,
    pub tolerance: Option<Tolerance>,
    /// Look for the launch that made the first NaN or infinity that was read back.
    pub first_nan: bool,
    /// Measure the GPU time of each kernel and graph.
    pub timing: bool,
    /// Replay once more, with unmapped pages after each device allocation.
    pub guard: bool,
    /// The seed with which to force other orders of the streams.
    pub stress: Option<u64>,
    /// The last round of the stress to try, if not all.
    pub last_stress_round: Option<u64>,
    /// Kernels to take from other code objects, each as `NAME=FILE`.
    pub replace_kernel: Vec<String>,
    /// The seconds that a process may wait for a peer.
    pub peer_timeout: Option<u64>,
    /// A shell command to run the first pass under, such as a debugger.
    pub under: Option<String>,
}

impl Target {
    /// The settings for a repeatable pass.
    pub(crate) fn settings(&self, frontend: &dyn Frontend, trace: &Trace) -> Result<Settings> {
        let has_software_gpu = Api::of_trace(trace).behaviour.runs_on_software_gpu;
        if trace.header.no_data {
            return Err(Error::NoDataToReplay);
        } else if self.gpu == Gpu::Soft && !has_software_gpu {
            return Err(Error::NoSoftwareGpu);
        }
        let software = has_software_gpu && self.gpu.is_software();
        if software {
            self.gpu.notify_of_fallback(frontend);
        }
        Ok(Settings {
            place: true,
            fill: Some(0),
            drain: true,
            // A run that was killed for hanging is likely to hang again.
            timeout: self.timeout.or(trace.header.end.as_ref().and_then(|end| end.timeout)),
            any_gpu: self.any_gpu,
            is_damaged: trace.is_damaged(),
            runtime: self.runtime.clone(),
            software_gpu: software.then(|| frontend.library(Library::SoftwareGpu)).transpose()?,
            ..Settings::default()
        })
    }
}

impl Options {
    pub(crate) fn settings(&self, frontend: &dyn Frontend, trace: &Trace) -> Result<Settings> {
        let stress = self.stress.map(|seed| Stress { seed, round: 0 });
        let mut settings = Settings {
            place: !self.faithful,
            fill: self.fill.map_or((!self.faithful).then_some(0), |fill| fill.0),
            fill_blocks: self.fill.is_some(),
            drain: !self.faithful && !self.no_drain && stress.is_none(),
            timing: self.timing,
            guard: self.guard.then_some(Guard::All),
            serial: stress.is_some(),
            stress,
            replacements: replacements(trace, &self.replace_kernel)?,
            ..self.target.settings(frontend, trace)?
        };
        if self.use_recorded_runtime {
            settings
                .runtime
                .get_or_insert_with(|| PathBuf::from(&trace.header.process.runtime_path));
        }
        Ok(settings)
    }
}
