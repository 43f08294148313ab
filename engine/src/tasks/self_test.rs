//! Captures and replays hrr's built-in programs, to see whether it works on this machine's GPU.

use std::path::{Path, PathBuf};
use std::process::Command;

use hrr_api::Function;
use hrr_playback::{Machine, RuntimeFile, find_runtimes};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::frontend::{Event, Frontend, Library};
use crate::process::{Gpu, probe};
use crate::replay::Verdict;

/// In seconds, for each program and for each call of its replay.
const TIMEOUT: &str = "--timeout=120";

/// The address on which [`Test::Fault`] faults. No process has memory this low.
pub const BAD_ADDRESS: u64 = 0x2000;

/// A program that `hrr internal-program` runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Placement,
    PinnedMemory,
    Graph,
    SeveralDevices,
    Fault,
}

impl Test {
    /// The fault comes last, since it may leave a GPU in need of a reset.
    pub const ALL: [Self; 5] =
        [Self::Placement, Self::PinnedMemory, Self::Graph, Self::SeveralDevices, Self::Fault];

    pub fn name(self) -> &'static str {
        match self {
            Self::Placement => "placement",
            Self::PinnedMemory => "pinned-memory",
            Self::Graph => "graph",
            Self::SeveralDevices => "several-devices",
            Self::Fault => "fault",
        }
    }
}

pub enum Outcome {
    Passed(Success),
    Failed(Failure),
    /// The test needs two devices.
    Skipped,
}

pub enum Success {
    AllPlaced {
        allocations: u64,
    },
    Matched {
        readbacks: u64,
    },
    /// The replay named the faulting launch and the address.
    FaultNamed,
}

/// Each `message` is the last line of the round trip's standard error.
pub enum Failure {
    CouldNotRun { message: Option<String> },
    ProgramFailed { message: Option<String> },
    Differs { call: u64, function: String, kind: String },
    Incomplete { reason: String },
    NothingCompared,
    NotAllPlaced { placed: u64, allocations: u64 },
    ProgramDidNotFault,
    ReplayDidNotFault { message: Option<String> },
    LaunchNotNamed,
    AddressNotNamed { runtime_said: String },
}

pub struct SelfTest {
    pub linux_version: String,
    pub runtime: PathBuf,
    pub machine: Machine,
    pub outcomes: Vec<(Test, Outcome)>,
    /// The folder in which the traces are kept. `None` if no test failed.
    pub traces: Option<PathBuf>,
}

impl SelfTest {
    /// Uses the HIP runtime among `runtimes`, or with none the installed one.
    pub fn run(frontend: &dyn Frontend, runtimes: &[PathBuf], gpu: Gpu) -> Result<Self> {
        let is_hip = |it: &RuntimeFile| it.api.is_main() && it.api.behaviour.runs_on_software_gpu;
        let runtime = match &Vec::from_iter(find_runtimes(runtimes)?.into_iter().filter(is_hip))[..]
        {
            [only] => std::path::absolute(&only.path)?,
            [] => return Err(Error::SelfTestWithoutRuntime),
            _ => return Err(Error::SelfTestWithSeveralRuntimes),
        };
        let software_gpu =
            gpu.is_software().then(|| frontend.library(Library::SoftwareGpu)).transpose()?;
        let machine = probe(frontend, &runtime, software_gpu.as_deref())
            .map_err(|error| Error::SelfTestWithoutGpu(error.into()))?;
        if hrr_api::release_of(&machine.version) < Some((6, 1)) {
            return Err(Error::SelfTestOnOldRuntime(machine.version));
        }
        let folder = tempfile::Builder::new().prefix("hrr-self-test-").tempdir();
        let folder = folder.map_err(Error::NoTemporaryFolder)?;
        let linux_version =
            std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into();
        let mut all = Self { linux_version, runtime, machine, outcomes: Vec::new(), traces: None };
        for test in Test::ALL {
            all.outcomes.push((test, all.round_trip(frontend, test, gpu, folder.path())?));
        }
        all.traces = all.has_failed().then(|| folder.keep());
        Ok(all)
    }

    pub fn has_failed(&self) -> bool {
        self.outcomes.iter().any(|(_, outcome)| matches!(outcome, Outcome::Failed(_)))
    }

    fn round_trip(
        &self,
        frontend: &dyn Frontend,
        test: Test,
        gpu: Gpu,
        folder: &Path,
    ) -> Result<Outcome> {
        let count = if test == Test::SeveralDevices { 2 } else { 1 };
        let Some(devices) = self.machine.devices.get(..count) else { return Ok(Outcome::Skipped) };
        let name = test.name();
        frontend.notify(Event::Testing(name));
        let hrr = frontend.hrr().canonicalize()?;
        let gpu = if gpu.is_software() { "--gpu=soft" } else { "--gpu=real" };
        let output = Command::new(&hrr)
            .current_dir(folder)
            .args(["roundtrip", "--json", gpu, TIMEOUT, &format!("--output={name}.hrr")])
            .arg(&hrr)
            .args(["internal-program", name])
            .arg(&self.runtime)
            .args(devices.iter().map(|device| &device.architecture))
            .output()
            .map_err(Error::SelfTestNotStarted)?;
        let message = String::from_utf8_lossy(&output.stderr).lines().last().map(String::from);
        let judged = match serde_json::from_slice(&output.stdout) {
            Ok(report) if test == Test::Fault => judge_fault(&report, message),
            Ok(report) => judge(test, &report, message),
            Err(_) => Err(Failure::CouldNotRun { message }),
        };
        Ok(judged.map_or_else(Outcome::Failed, Outcome::Passed))
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// `report` is the JSON of a round trip, which must have verified.
fn judge(test: Test, report: &Value, message: Option<String>) -> Result<Success, Failure> {
    let (counts, first) = (&report["counts"], &report["differences"][0]);
    let [allocations, placed, readbacks] =
        ["allocations", "allocations_at_recorded_address", "readbacks"]
            .map(|name| counts[name].as_u64().unwrap_or(0));
    let is_about_placement = matches!(test, Test::Placement | Test::SeveralDevices);
    match () {
        _ if report["recorded_exit"]["code"] != 0 => Err(Failure::ProgramFailed { message }),
        _ if !first.is_null() => Err(Failure::Differs {
            call: first["call"].as_u64().unwrap_or(0),
            function: text(&first["function"]),
            kind: text(&first["kind"]),
        }),
        _ if report["verdict"] != Verdict::Verified.name() => Err(Failure::Incomplete {
            reason: text(&report["left_out"][0]["reason"]) + &text(&report["missing"][0]),
        }),
        _ if readbacks == 0 => Err(Failure::NothingCompared),
        _ if is_about_placement && placed < allocations => {
            Err(Failure::NotAllPlaced { placed, allocations })
        }
        _ if is_about_placement => Ok(Success::AllPlaced { allocations }),
        _ => Ok(Success::Matched { readbacks }),
    }
}

/// `report` is the JSON of a round trip, which must have found the launch and the address at fault.
fn judge_fault(report: &Value, message: Option<String>) -> Result<Success, Failure> {
    let first = &report["differences"][0];
    let culprit = Function::named(&text(&first["culprit"]["function"]));
    match () {
        _ if report["recorded_exit"]["code"] == 0 => Err(Failure::ProgramDidNotFault),
        _ if first.is_null() => Err(Failure::ReplayDidNotFault { message }),
        _ if !culprit.is_some_and(|it| it.is_launch()) => Err(Failure::LaunchNotNamed),
        _ if first["address"]["address"] != BAD_ADDRESS => {
            Err(Failure::AddressNotNamed { runtime_said: text(&first["runtime_said"]) })
        }
        _ => Ok(Success::FaultNamed),
    }
}
