//! What a machine has, and whether that is enough for a trace.

use std::collections::HashMap;
use std::ffi::CStr;
use std::path::Path;

use hrr_api::{Invocation, Kind, Memory, Style, architecture_in, version_text};
use hrr_format::{Header, Platform};
use serde::{Deserialize, Serialize};

use crate::runtime::{Runtime, place};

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

/// The least that a trace needs.
#[derive(Default)]
pub struct Needs {
    devices: u64,
    /// The most device memory that it has at once.
    memory: u64,
    live: HashMap<u64, u64>,
    held: u64,
}

impl Needs {
    /// After a call that succeeded.
    pub fn follow(&mut self, call: Invocation) {
        for (at, param) in call.function.spec.params.iter().enumerate() {
            if let (Kind::Number(_, Style::Signed), "device" | "peer") = (param.kind, param.name) {
                self.devices =
                    self.devices.max(u64::try_from(call.number(at) as i32).map_or(0, |it| it + 1));
            }
        }
        let new =
            call.allocation().filter(|new| matches!(new.memory, Memory::Device | Memory::Pooled));
        let gone = new.map(|new| new.address).or(call.freed());
        self.held =
            self.held.saturating_sub(gone.and_then(|at| self.live.remove(&at)).unwrap_or(0));
        // Whose memory it was is not known, and to count too little refuses nothing.
        if call.may_end_context() {
            (self.live, self.held) = Default::default();
        } else if let Some(new) = new {
            self.live.insert(new.address, new.len);
            self.held = self.held.saturating_add(new.len);
            self.memory = self.memory.max(self.held);
        }
    }
}

impl Gpu {
    fn of(runtime: &Runtime, device: u64) -> Self {
        let (mut name, mut memory_bytes) = ([0u8; 256], 0u64);
        runtime.own(["hipDeviceGetName", "cuDeviceGetName"], &[place(&mut name), 255, device]);
        runtime
            .own(["hipDeviceTotalMem", "cuDeviceTotalMem_v2"], &[place(&mut memory_bytes), device]);
        let call = [
            runtime.dialect.properties_call().to_str().unwrap_or_default(),
            "cuDeviceComputeCapability",
        ];
        let architecture = if runtime.platform == Platform::Amd {
            let mut properties = [0u64; 1024];
            runtime.own(call, &[place(&mut properties), device]);
            architecture_in(&properties)
        } else {
            let (mut major, mut minor) = (0i32, 0i32);
            runtime.own(call, &[place(&mut major), place(&mut minor), device]);
            format!("sm_{major}{minor}")
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        Self { name, architecture, memory_bytes }
    }
}

/// Without its features.
fn family(architecture: &str) -> &str {
    architecture.split(':').next().unwrap_or_default()
}

pub fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

impl Machine {
    /// Starts a runtime, which may abort, and which stays loaded.
    pub fn probe(
        platform: Platform,
        runtime: &Path,
        software_gpu: Option<&Path>,
    ) -> Result<Self, String> {
        Runtime::load(platform, None, Some(runtime), software_gpu).map(|runtime| Self::of(&runtime))
    }

    pub(crate) fn of(runtime: &Runtime) -> Self {
        let mut version = 0i32;
        runtime.own(["hipRuntimeGetVersion", "cuDriverGetVersion"], &[place(&mut version)]);
        let devices =
            (0..runtime.device_count().max(1) as u64).map(|device| Gpu::of(runtime, device));
        Self { version: version_text(runtime.platform, version), devices: devices.collect() }
    }

    /// The error names both sides.
    pub(crate) fn suits(
        &self,
        header: &Header,
        needs: &Needs,
        is_software: bool,
    ) -> Result<(), String> {
        const ANYWAY: &str = "or try it here with --any-gpu";
        let (own, count) = (&self.devices[0], self.devices.len());
        let recorded = header.device.as_ref().filter(|it| !it.architecture.is_empty());
        if let Some(recorded) =
            recorded.filter(|it| family(&it.architecture) != family(&own.architecture))
        {
            let (was, is) = (family(&recorded.architecture), family(&own.architecture));
            return Err(format!(
                "the trace is from a {was} ({}), and the GPU here is a {is} ({}); replay it on a {was}, {ANYWAY}",
                recorded.name, own.name
            ));
        } else if needs.devices > count as u64 {
            let advice = match is_software {
                true => format!("set HRR_SOFTGPU_DEVICES={} and hide none of them", needs.devices),
                false => "replay it on a machine with more".into(),
            };
            return Err(format!(
                "the trace uses {} devices, and the runtime here has {count}; {advice}, {ANYWAY}",
                needs.devices
            ));
        }
        let used = self.devices.iter().take(needs.devices.max(1) as usize);
        match used.map(|gpu| gpu.memory_bytes).sum::<u64>() {
            memory if (1..needs.memory).contains(&memory) => Err(format!(
                "the trace holds {} of device memory at once, and there is {} here ({}); replay it on a larger GPU, {ANYWAY}",
                gibibytes(needs.memory),
                gibibytes(memory),
                own.name
            )),
            _ => Ok(()),
        }
    }
}
