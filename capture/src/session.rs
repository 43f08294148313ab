//! This process's part in the run: whether it writes the trace, and what it does if it cannot.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use hrr_api::is_registration;
use hrr_format::{MISSED_VARIABLE, OUTPUT_VARIABLE, Platform, Process, Writer};

use crate::hooks::Hook;
use crate::host;
use crate::knowledge::Knowledge;
use crate::runtime::Runtime;

/// The only environment variables that a trace stores.
const SETTINGS: &[&str] = &[
    "AMD_DIRECT_DISPATCH",
    "AMD_SERIALIZE_COPY",
    "AMD_SERIALIZE_KERNEL",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "GPU_MAX_HW_QUEUES",
    "HIP_LAUNCH_BLOCKING",
    "HIP_VISIBLE_DEVICES",
    "HRR_SOFTGPU_FILL",
    "HSA_ENABLE_SDMA",
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_XNACK",
    "ROCR_VISIBLE_DEVICES",
];

pub struct Session {
    pub writer: Writer,
    pub runtime: &'static Runtime,
    pub known: &'static Knowledge,
    pub described: AtomicBool,
}

/// The error says why this process records nothing.
static SESSION: OnceLock<Result<Session, String>> = OnceLock::new();
static STOPPED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);
static REPORTED: AtomicBool = AtomicBool::new(false);

const SECOND_PROCESS: &str = "a trace holds only the first process to use the GPU";

impl Session {
    /// The session that records this call, if one does.
    pub fn for_call(hook: &Hook) -> Option<&'static Self> {
        let matters =
            || !is_registration(&hook.name) && !hook.function.is_some_and(|entry| entry.is_query());
        let report = |why: &&str| {
            if matters() {
                report_missed(&format!("made GPU calls that were not recorded: {why}"));
            }
        };
        Self::get(hook.platform)?.inspect_err(report).ok()
    }

    /// The number by which the trace names a hook's function.
    pub fn number_of(&self, hook: &Hook) -> io::Result<usize> {
        match hook.id.get() {
            Some(id) => Ok(*id),
            None => self.writer.function(&hook.name).map(|id| *hook.id.get_or_init(|| id)),
        }
    }

    /// Begins at the first call. `None` once recording has stopped.
    fn get(platform: Platform) -> Option<Result<&'static Self, &'static str>> {
        if is_forked() {
            return Some(Err(SECOND_PROCESS));
        }
        (!STOPPED.load(Relaxed)).then(|| match SESSION.get_or_init(|| Self::begin(platform)) {
            Ok(session) if session.runtime.platform == platform => Ok(session),
            Ok(_) => Err("a trace holds only the first platform that a process uses"),
            Err(why) => Err(why.as_str()),
        })
    }

    fn begin(platform: Platform) -> Result<Self, String> {
        extern "C" fn in_child() {
            FORKED.store(true, Relaxed);
            REPORTED.store(false, Relaxed);
        }
        host::on_fork(in_child);
        let path = std::env::var_os(OUTPUT_VARIABLE).ok_or("the trace's name was not passed on")?;
        let runtime = Runtime::loaded(platform).ok_or("its runtime library has an unknown name")?;
        let setting = |name: &&str| Some((name.to_string(), std::env::var(name).ok()?));
        let runtime_path = runtime.path.to_string_lossy().into_owned();
        let process = Process {
            platform,
            command: command_line(),
            pid: std::process::id(),
            started: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs()),
            runtime_path: std::fs::canonicalize(&runtime_path)
                .map_or(runtime_path, |path| path.to_string_lossy().into_owned()),
            settings: SETTINGS.iter().filter_map(setting).collect(),
            hrr_version: env!("CARGO_PKG_VERSION").into(),
            origin: None,
        };
        let writer =
            Writer::begin(Path::new(&path), process).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => SECOND_PROCESS.into(),
                _ => format!("the trace could not be begun: {error}"),
            })?;
        Ok(Self { writer, runtime, known: Box::leak(Box::default()), described: false.into() })
    }
}

fn command_line() -> Vec<String> {
    let bytes = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// A forked child has none of the trace's mappings, and may hold copies of taken locks.
pub fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

/// Gives up recording, and says why in the trace.
pub fn stop(reason: &str) {
    if let (false, Some(Ok(session))) = (STOPPED.swap(true, Relaxed) || is_forked(), SESSION.get())
    {
        session.writer.stop(reason);
    }
}

/// Tells `hrr capture`, once, that this process does something that is not in the trace.
pub fn report_missed(what: &str) {
    if let (false, Some(path)) = (REPORTED.swap(true, Relaxed), std::env::var_os(MISSED_VARIABLE)) {
        let name = command_line().into_iter().next().unwrap_or_default();
        let line = format!("process {} ({}) {what}\n", std::process::id(), name.escape_debug());
        // There is nobody else to tell if this fails.
        let _ = File::options()
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(line.as_bytes()));
    }
}
