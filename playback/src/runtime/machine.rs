//! What a machine has, and whether that is enough for a trace.

use std::path::Path;

use hrr_api::code_object::{self, Demands, Stored, chip_of, has_xnack};
use hrr_api::{Allocations, Api, Invocation, Kind, Live, Memory, Style, release_of};
use hrr_format::{Header, Trace};
use serde::{Deserialize, Serialize};

use super::{LoadError, Runtime};
use crate::protocol::TraceError;

/// This variable makes AMD's runtime take a chip for another.
const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";
const ANYWAY: &str = "or try it here with --any-gpu";

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub architecture: String,
    pub memory_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub version: String,
    pub devices: Vec<Gpu>,
}

/// Why a trace is not replayed on this machine. Each message names both sides.
#[derive(Debug, thiserror::Error)]
pub enum Unsuitable {
    #[error(
        "the trace is from a {recorded_chip} ({recorded_gpu}), and the GPU here is a {chip} ({gpu}){}; replay it on a {recorded_chip}, {ANYWAY}",
        changed_override.as_ref().map_or(String::new(), |note| format!("; {note}"))
    )]
    OtherChip {
        recorded_chip: Box<str>,
        recorded_gpu: Box<str>,
        chip: Box<str>,
        gpu: Box<str>,
        changed_override: Option<String>,
    },
    #[error(
        "the trace uses {needed} devices, and the runtime here has {count}; {}, {ANYWAY}",
        match is_software {
            true => format!("set HRR_SOFTGPU_DEVICES={needed} and hide none of them"),
            false => "replay it on a machine with more".into(),
        }
    )]
    TooFewDevices { needed: u64, count: usize, is_software: bool },
    #[error(
        "the trace holds {} of device memory at once, and there is {} here ({gpu}); replay it on a larger GPU, {ANYWAY}",
        gibibytes(*needed),
        gibibytes(*memory)
    )]
    TooLittleMemory { needed: u64, memory: u64, gpu: String },
    #[error(
        "the trace uses code that is only for {}, and the GPU here is a {chip}; replay it on a GPU that it has code for",
        targets.join(", ")
    )]
    NoCodeForChip { targets: Vec<String>, chip: String },
    #[error(
        "the runtime here, HIP {version}, is too old for the trace's code, which has {feature}; name ROCm {major}.{minor} or later with --runtime"
    )]
    RuntimeTooOld { version: String, feature: String, major: u32, minor: u32 },
    #[error(transparent)]
    Trace(#[from] TraceError),
}

/// The least that a trace needs of a machine.
#[derive(Default)]
pub struct Needs {
    devices: u64,
    /// The most device memory that the trace holds at once.
    peak_memory: u64,
    /// The live device allocations, and the sum of their sizes.
    live: Allocations,
    live_bytes: u64,
}

impl Needs {
    /// Has the trace run on the first device, if the machine lacks the one that it names. Returns
    /// whether that is so.
    pub fn move_to_first_device(&mut self, machine: &Machine) -> bool {
        let is_moved = self.devices > machine.devices.len() as u64;
        self.devices = if is_moved { 1 } else { self.devices };
        is_moved
    }

    /// Takes note of a call that succeeded.
    pub fn follow(&mut self, call: Invocation) {
        if call.function.step().is_some() {
            return;
        }
        for (at, param) in call.function.spec.params.iter().enumerate() {
            if let (Kind::Number(_, Style::Signed), "device" | "peer") = (param.kind, param.name) {
                self.devices =
                    self.devices.max(u64::try_from(call.number(at) as i32).map_or(0, |it| it + 1));
            }
        }
        self.devices = self.devices.max(call.gpu().map_or(0, |it| u64::from(it) + 1));
        let size = |ended: Live<()>| ended.end - ended.start;
        let new =
            call.allocation().filter(|new| matches!(new.memory, Memory::Device | Memory::Pooled));
        if call.function.may_end_context() {
            // It is not known which memory the context owned. To count too little refuses nothing.
            (self.live, self.live_bytes) = Default::default();
        } else if let Some(new) = new {
            self.live_bytes -= self.live.insert(new, ()).into_iter().map(size).sum::<u64>();
            self.live_bytes += new.len;
            self.peak_memory = self.peak_memory.max(self.live_bytes);
        } else if let Some(freed) = call.freed().and_then(|address| self.live.free(address)) {
            self.live_bytes -= size(freed);
        }
    }
}

/// The first ROCm release that loads some code, and what in the code needs that.
fn first_release_for(Demands { is_generic, version }: Demands) -> ((u32, u32), String) {
    match version {
        _ if is_generic => ((6, 4), "a generic target".into()),
        ..=4 => ((4, 1), format!("code object version {version}")),
        5 => ((5, 2), "code object version 5".into()),
        _ => ((6, 2), format!("code object version {version}")),
    }
}

pub fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

impl Machine {
    /// Starts a runtime and asks it. The runtime may abort the process, and it stays loaded.
    pub fn probe(
        api: &'static Api,
        runtime: &Path,
        software_gpu: Option<&Path>,
    ) -> Result<Self, LoadError> {
        Runtime::load(&[api], None, Some(runtime), software_gpu).map(|runtime| Self::of(&runtime))
    }

    pub(crate) fn of(runtime: &Runtime) -> Self {
        let version = runtime.version();
        let devices = (0..runtime.device_count().max(1) as u64).map(|device| Gpu {
            name: runtime.device_name(device),
            memory_bytes: runtime.device_memory(device),
            architecture: runtime.architecture(device),
        });
        Self { version, devices: devices.collect() }
    }

    /// Checks that the GPUs are of the recorded chip, and that there are enough with enough memory.
    pub(crate) fn suits(
        &self,
        header: &Header,
        needs: &Needs,
        is_software: bool,
    ) -> Result<(), Unsuitable> {
        let (gpu, count) = (&self.devices[0], self.devices.len());
        let recorded = header.device.as_ref().filter(|it| !it.architecture.is_empty());
        if let Some(recorded) =
            recorded.filter(|it| chip_of(&it.architecture) != chip_of(&gpu.architecture))
        {
            return Err(Unsuitable::OtherChip {
                recorded_chip: chip_of(&recorded.architecture).into(),
                recorded_gpu: recorded.name.as_str().into(),
                chip: chip_of(&gpu.architecture).into(),
                gpu: gpu.name.as_str().into(),
                changed_override: changed_override(header).filter(|_| !is_software),
            });
        } else if needs.devices > count as u64 {
            return Err(Unsuitable::TooFewDevices { needed: needs.devices, count, is_software });
        }
        let used = self.devices.iter().take(needs.devices.max(1) as usize);
        let (needed, memory) = (needs.peak_memory, used.map(|gpu| gpu.memory_bytes).sum());
        if (1..needed).contains(&memory) {
            return Err(Unsuitable::TooLittleMemory { needed, memory, gpu: gpu.name.clone() });
        }
        Ok(())
    }

    /// Checks that the runtime here would load the trace's code, where hrr can read that code. The
    /// code is looked at only on another chip, or on an older runtime than the recording's.
    pub(crate) fn can_load(&self, trace: &Trace) -> Result<(), Unsuitable> {
        let can_read_code = Api::of_trace(trace).behaviour.code_describes_arguments;
        let Some(recorded) = trace.header.device.as_ref().filter(|_| can_read_code) else {
            return Ok(());
        };
        let (chip, here) = (chip_of(&self.devices[0].architecture), release_of(&self.version));
        let is_older = here < release_of(&recorded.runtime_version);
        let is_other_chip = chip != chip_of(&recorded.architecture);
        if !is_older && !is_other_chip {
            return Ok(());
        }
        for image in hrr_api::used_code(trace).map_err(TraceError::Unreadable)? {
            let image = Stored::new(trace, &image);
            let targets = code_object::architectures(&image);
            match code_object::demands(&image, chip).map(first_release_for) {
                None if is_other_chip && !targets.is_empty() => {
                    return Err(Unsuitable::NoCodeForChip { targets, chip: chip.into() });
                }
                Some((needed @ (major, minor), feature)) if is_older && here < Some(needed) => {
                    let version = self.version.clone();
                    return Err(Unsuitable::RuntimeTooOld { version, feature, major, minor });
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What a reader must know of the recording's machine and this one.
    pub(crate) fn notes(&self, header: &Header, is_software: bool) -> Vec<String> {
        let Some(recorded) = &header.device else { return Vec::new() };
        let host_stores = recorded.host_reaches_memory.then(|| {
            "the host could store straight into the recorded GPU's memory (a large BAR, or an APU); such stores are not recorded, and would show as differences".into()
        });
        let xnack =
            match (has_xnack(&recorded.architecture), has_xnack(&self.devices[0].architecture)) {
                (true, true) => {
                    Some("with XNACK, kernels can use ordinary host memory, which is not recorded")
                }
                (true, false) => Some("XNACK was on in the recording, and is off here"),
                (false, true) => Some("XNACK was off in the recording, and is on here"),
                (false, false) => None,
            };
        let changed = changed_override(header).filter(|_| !is_software);
        [host_stores, xnack.map(String::from), changed].into_iter().flatten().collect()
    }
}

/// A note, if [`OVERRIDE`] is not as it was in the recording. Replay never sets it from a trace, as
/// the wrong value can hang a GPU.
fn changed_override(header: &Header) -> Option<String> {
    let (was, is) = (header.process.settings.get(OVERRIDE).cloned(), std::env::var(OVERRIDE).ok());
    let shown = |value: &Option<String>| value.clone().unwrap_or("unset".into());
    (was != is).then(|| {
        format!("{OVERRIDE} was {} in the recording, and is {} here", shown(&was), shown(&is))
    })
}
