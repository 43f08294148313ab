//! This process's trace file, and where it is created.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use hrr_format::run::Event;
use hrr_format::{Keep, Origin, Platform, Process, Promise, Writer, set};
use parking_lot::Mutex;

use super::{ProcessLog, settings};
use crate::sys::process::{command_line, start_time};

/// The only environment variables that a trace stores.
const STORED_VARIABLES: &[&str] = &[
    "AMD_DIRECT_DISPATCH",
    "AMD_SERIALIZE_COPY",
    "AMD_SERIALIZE_KERNEL",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "GPU_MAX_HW_QUEUES",
    "HIP_LAUNCH_BLOCKING",
    "HIP_VISIBLE_DEVICES",
    "HRR_SOFTGPU_CHECKS",
    "HRR_SOFTGPU_DEVICES",
    "HRR_SOFTGPU_FILL",
    "HRR_SOFTGPU_LARGE_BAR",
    "HRR_SOFTGPU_SEED",
    "HSA_ENABLE_SDMA",
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_XNACK",
    "ROCR_VISIBLE_DEVICES",
];

pub struct ProcessTrace {
    pub writer: Writer,
    /// Whether readbacks are stored whole or as hashes.
    pub readbacks: Keep,
    /// By module, the code objects that a record names but that are not stored yet.
    pub promised_code: Mutex<HashMap<u64, Promise>>,
    is_in_window: AtomicBool,
    /// How many threads have a log, and have not ended.
    pub(super) live_threads: AtomicUsize,
}

impl ProcessTrace {
    /// Begins the trace of a process that uses the runtime at `runtime_path`. `output` is the one
    /// in the settings.
    pub fn create(output: &Path, platform: Platform, runtime_path: &CStr) -> io::Result<Self> {
        let (settings, process_log) = (settings(), ProcessLog::get());
        let path = match settings.is_preloaded_by_hand {
            true => create_in_folder(output).inspect_err(|error| {
                let advice = "set HIP_HRR_CAPTURE_OUTPUT to another folder";
                eprintln!("hrr: cannot write a trace in {}: {error}; {advice}", output.display())
            })?,
            false if settings.claim_output() => output.into(),
            false => create_set_member(output)?,
        };
        let writer = Writer::begin(&path, describe_process(platform, runtime_path))?;
        if settings.all_code {
            writer.note_all_code()?;
        }
        if settings.digests_only {
            writer.note_digests_only()?;
        }
        settings.max_size.inspect(|bytes| writer.limit_to(*bytes));
        let (pid, start_ns) = (std::process::id(), writer.start_ns());
        process_log.append(&Event::Began { pid, born: start_time(), start_ns });
        Ok(Self {
            writer,
            readbacks: if settings.digests_only { Keep::Digests } else { Keep::Staged },
            promised_code: Mutex::default(),
            is_in_window: settings.window.is_none().into(),
            live_threads: AtomicUsize::new(0),
        })
    }

    /// Whether the GPU's work is being recorded. That is always so unless a window was asked for.
    #[inline]
    pub fn is_in_window(&self) -> bool {
        self.is_in_window.load(Relaxed)
    }

    pub fn set_in_window(&self, is_in_window: bool) {
        self.is_in_window.store(is_in_window, Relaxed);
    }
}

/// Creates an empty file beside the output. `hrr capture` gives it its name when the run is over.
fn create_set_member(output: &Path) -> io::Result<PathBuf> {
    create_unique(&format!("pid{}", std::process::id()), |label| set::member(output, label))
}

/// Creates an empty file in the folder that all processes share where there is no `hrr capture`.
fn create_in_folder(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    create_unique(&format!("pid-{}", std::process::id()), |label| {
        folder.join(format!("{label}.hrr"))
    })
}

/// Creates the file for the first variant of `label` that is not taken.
fn create_unique(label: &str, path_of: impl Fn(&str) -> PathBuf) -> io::Result<PathBuf> {
    let create = |label: String| {
        let path = path_of(&label);
        File::options().write(true).create_new(true).mode(0o600).open(&path).map(|_| path)
    };
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AlreadyExists;
    let made = set::variants(label).map(create).find(|made| !made.as_ref().is_err_and(is_taken));
    made.unwrap_or_else(|| Err(io::ErrorKind::AlreadyExists.into()))
}

fn describe_process(platform: Platform, runtime_path: &CStr) -> Process {
    let variable = |name: &&str| Some((name.to_string(), std::env::var(name).ok()?));
    let runtime_path = runtime_path.to_string_lossy().into_owned();
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Process {
        platform,
        command: command_line(),
        pid: std::process::id(),
        started: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs()),
        runtime_path: std::fs::canonicalize(&runtime_path)
            .map_or(runtime_path, |path| path.to_string_lossy().into_owned()),
        settings: STORED_VARIABLES.iter().filter_map(variable).collect(),
        hrr_version: env!("CARGO_PKG_VERSION").into(),
        origin: Some(Origin {
            run: settings().run_id.clone(),
            rank: settings().rank.map(|rank| rank.number),
            clock: boot.trim().into(),
            start_ns: 0,
        }),
    }
}
