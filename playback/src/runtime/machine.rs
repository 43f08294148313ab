//! What a machine has, and whether that is enough for a trace.

use std::collections::HashMap;
use std::ffi::CStr;
use std::path::Path;

use hrr_api::code_object::{self, Demands, Stored, chip_of, has_xnack};
use hrr_api::{Invocation, Kind, Memory, Style, architecture_in, release_of, version_text};
use hrr_format::{Header, Platform, Trace};
use serde::{Deserialize, Serialize};

use crate::player::pass::unreadable;
use crate::runtime::calls::Runtime;
use crate::sys::address_of;

/// With it, AMD's runtime takes a chip for another.
const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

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
        runtime.own(["hipDeviceGetName", "cuDeviceGetName"], &[address_of(&mut name), 255, device]);
        runtime.own(
            ["hipDeviceTotalMem", "cuDeviceTotalMem_v2"],
            &[address_of(&mut memory_bytes), device],
        );
        let call = [
            runtime.abi.properties_call().to_str().unwrap_or_default(),
            "cuDeviceComputeCapability",
        ];
        let architecture = if runtime.platform == Platform::Amd {
            let mut properties = [0u64; 1024];
            runtime.own(call, &[address_of(&mut properties), device]);
            architecture_in(&properties)
        } else {
            let (mut major, mut minor) = (0i32, 0i32);
            runtime.own(call, &[address_of(&mut major), address_of(&mut minor), device]);
            format!("sm_{major}{minor}")
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        Self { name, architecture, memory_bytes }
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
    /// Starts a runtime, which may abort, and which stays loaded.
    pub fn probe(
        platform: Platform,
        runtime: &Path,
        software_gpu: Option<&Path>,
    ) -> Result<Self, crate::LoadError> {
        Runtime::load(platform, None, Some(runtime), software_gpu).map(|runtime| Self::of(&runtime))
    }

    pub(crate) fn of(runtime: &Runtime) -> Self {
        let mut version = 0i32;
        runtime.own(["hipRuntimeGetVersion", "cuDriverGetVersion"], &[address_of(&mut version)]);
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
            recorded.filter(|it| chip_of(&it.architecture) != chip_of(&own.architecture))
        {
            let (was, is) = (chip_of(&recorded.architecture), chip_of(&own.architecture));
            let overrides = overrides(header).filter(|_| !is_software);
            return Err(format!(
                "the trace is from a {was} ({}), and the GPU here is a {is} ({}){}; replay it on a {was}, {ANYWAY}",
                recorded.name,
                own.name,
                overrides.map_or(String::new(), |it| format!("; {it}"))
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

    /// Refuses a trace whose code AMD's runtime here would not load. Only another chip or an older
    /// runtime than the recording's makes it look at the code.
    pub(crate) fn can_load(&self, trace: &Trace) -> Result<(), String> {
        let recorded = trace.header.device.as_ref();
        let Some(recorded) = recorded.filter(|_| trace.header.process.platform == Platform::Amd)
        else {
            return Ok(());
        };
        let (chip, here) = (chip_of(&self.devices[0].architecture), release_of(&self.version));
        let is_older = here < release_of(&recorded.runtime_version);
        let is_other_chip = chip != chip_of(&recorded.architecture);
        if !is_older && !is_other_chip {
            return Ok(());
        }
        for image in hrr_api::used_code(trace).map_err(unreadable)? {
            let image = Stored::new(trace, &image);
            let targets = code_object::architectures(&image);
            match code_object::demands(&image, chip).map(first_release_for) {
                None if is_other_chip && !targets.is_empty() => {
                    return Err(format!(
                        "the trace uses code that is only for {}, and the GPU here is a {chip}; replay it on a GPU that it has code for",
                        targets.join(", ")
                    ));
                }
                Some((needed @ (major, minor), what)) if is_older && here < Some(needed) => {
                    return Err(format!(
                        "the runtime here, HIP {}, is too old for the trace's code, which has {what}; name ROCm {major}.{minor} or later with --runtime",
                        self.version
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What a reader must know of the two machines.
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
        let overrides = overrides(header).filter(|_| !is_software);
        [host_stores, xnack.map(String::from), overrides].into_iter().flatten().collect()
    }
}

/// Says so if [`OVERRIDE`] is not as it was. A trace never sets it: the wrong value can hang a GPU.
fn overrides(header: &Header) -> Option<String> {
    let (was, is) = (header.process.settings.get(OVERRIDE).cloned(), std::env::var(OVERRIDE).ok());
    let shown = |value: &Option<String>| value.clone().unwrap_or("unset".into());
    (was != is).then(|| {
        format!("{OVERRIDE} was {} in the recording, and is {} here", shown(&was), shown(&is))
    })
}
