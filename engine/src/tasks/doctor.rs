//! `hrr doctor`: what hrr finds on this machine.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hrr_format::Platform;
use hrr_playback::{Machine, find_runtimes, gibibytes};
use rustix::fs::{Access, access};
use serde::Serialize;

use crate::args::{Doctor, Probe};
use crate::gpu::Gpu;
use crate::output::{ending, print_json, print_lines};
use crate::{carried, signals};

#[derive(Serialize)]
struct Runtime {
    platform: Platform,
    path: String,
    software_gpu: bool,
    #[serde(flatten)]
    machine: Option<Machine>,
    /// Why it has no device.
    error: Option<String>,
}

/// Something that hrr must be able to use.
#[derive(Serialize)]
struct Permission {
    path: String,
    purpose: &'static str,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Report {
    hrr_version: &'static str,
    runtimes: Vec<Runtime>,
    permissions: Vec<Permission>,
    /// Some runtime has a device, and hrr has its folders.
    ready: bool,
}

/// In a child, as a runtime may abort or hang. The answer is the last line that it prints.
pub fn ask(runtime: &Path, software_gpu: Option<&PathBuf>) -> anyhow::Result<Machine> {
    const PATIENCE: Duration = Duration::from_secs(60);
    let (mut answer, started) = (
        File::from(rustix::fs::memfd_create("answer", rustix::fs::MemfdFlags::CLOEXEC)?),
        Instant::now(),
    );
    let mut command = Command::new("/proc/self/exe");
    command.args(["internal-probe", "--"]).arg(runtime).args(software_gpu);
    let mut child = command.stdout(answer.try_clone()?).stderr(Stdio::null()).spawn()?;
    while child.try_wait()?.is_none() && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    let (exit, mut text) = (signals::exit_of(child.wait()?), Vec::new());
    answer.rewind().and_then(|()| answer.read_to_end(&mut text))?;
    match serde_json::from_str::<Result<Machine, String>>(
        String::from_utf8_lossy(&text).lines().last().unwrap_or_default(),
    ) {
        Ok(answer) => answer.map_err(anyhow::Error::msg),
        Err(_) if started.elapsed() >= PATIENCE => {
            anyhow::bail!("it did not start in a minute; check its driver")
        }
        Err(_) => anyhow::bail!("its process {} as it started; reinstall it", ending(exit)),
    }
}

pub fn probe(args: &Probe) -> anyhow::Result<u8> {
    let platform = find_runtimes(std::slice::from_ref(&args.runtime))?[0].platform;
    let machine = Machine::probe(platform, &args.runtime, args.software_gpu.as_deref());
    print_json(&machine.map_err(|error| error.to_string()))?;
    Ok(0)
}

fn device_files() -> Vec<Permission> {
    let within = |folder: &str, start: &'static str| {
        let entries = Path::new(folder).read_dir().into_iter().flatten().flatten();
        let is_wanted = move |entry: &std::fs::DirEntry| {
            entry.file_name().to_string_lossy().starts_with(start) && !entry.path().is_dir()
        };
        entries.filter(is_wanted).map(|entry| entry.path())
    };
    let mut files: Vec<_> = within("/dev", "kfd")
        .chain(within("/dev/dri", "renderD"))
        .chain(within("/dev", "nvidia"))
        .collect();
    files.sort();
    let permission = |path: PathBuf| Permission {
        problem: access(&path, Access::READ_OK | Access::WRITE_OK).err().map(|error| {
            format!("{error}; join the group that owns it, or pass it into the container")
        }),
        path: path.display().to_string(),
        purpose: "a GPU's driver",
    };
    files.into_iter().map(permission).collect()
}

fn lines(report: &Report) -> Vec<String> {
    let mut lines = vec![format!("hrr {}", report.hrr_version)];
    for Runtime { platform, path, software_gpu, machine, error } in &report.runtimes {
        let name = if *platform == Platform::Amd { "AMD's HIP runtime" } else { "NVIDIA's driver" };
        let version = machine.as_ref().map_or(String::new(), |it| format!(" {}", it.version));
        lines.push(format!(
            "{name}{version}, {}: {path}",
            if *software_gpu { "on the software GPU" } else { "on real GPUs" }
        ));
        for (number, gpu) in machine.iter().flat_map(|it| it.devices.iter().enumerate()) {
            lines.push(format!(
                "  device {number}: {} ({}), {}",
                gpu.name,
                gpu.architecture,
                gibibytes(gpu.memory_bytes)
            ));
        }
        lines.extend(error.iter().map(|why| format!("  no device: {why}")));
    }
    if report.runtimes.is_empty() {
        lines.push("no runtime: install AMD's (on Debian and Ubuntu: libamdhip64-dev) or NVIDIA's driver, or give --runtime".into());
    }
    for Permission { path, purpose, problem } in &report.permissions {
        lines.push(format!("{path}, for {purpose}: {}", problem.as_deref().unwrap_or("usable")));
    }
    lines.push(if report.ready { "READY" } else { "NOT READY" }.into());
    lines
}

pub fn command(args: &Doctor) -> anyhow::Result<u8> {
    let software_gpu = carried::SOFTWARE_GPU.unpack();
    let mut found = Vec::new();
    for library in find_runtimes(&args.runtime)? {
        let is_amd = library.platform == Platform::Amd;
        let real = (!is_amd || !Gpu::Auto.is_software()).then_some(None);
        for software_gpu in real.into_iter().chain(software_gpu.iter().filter(|_| is_amd).map(Some))
        {
            let answer = ask(&library.path, software_gpu);
            found.push(Runtime {
                platform: library.platform,
                path: library.path.display().to_string(),
                software_gpu: software_gpu.is_some(),
                error: answer.as_ref().err().map(ToString::to_string),
                machine: answer.ok(),
            });
        }
    }
    let cache = software_gpu.as_ref().ok().and_then(|library| library.parent());
    let mut permissions = vec![
        Permission {
            path: cache.map_or("$XDG_CACHE_HOME".into(), |folder| folder.display().to_string()),
            purpose: "hrr's libraries",
            problem: software_gpu.as_ref().err().map(ToString::to_string),
        },
        Permission {
            path: std::env::temp_dir().display().to_string(),
            purpose: "temporary files",
            problem: tempfile::tempfile()
                .err()
                .map(|error| format!("{}; set TMPDIR to another folder", error.kind())),
        },
    ];
    let ready = found.iter().any(|it| it.machine.is_some())
        && permissions.iter().all(|it| it.problem.is_none());
    permissions.extend(device_files());
    let report =
        Report { hrr_version: env!("CARGO_PKG_VERSION"), runtimes: found, permissions, ready };
    if args.json { print_json(&report) } else { print_lines(lines(&report)) }?;
    Ok((!ready).into())
}
