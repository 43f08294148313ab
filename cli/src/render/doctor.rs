//! The runtimes, devices and permissions of this machine.

use hrr_api::Api;
use hrr_engine::tasks::doctor::{Runtime, Survey};
use hrr_format::Platform;
use hrr_playback::Machine;
use serde::Serialize;
use serde_json::{Value, json};

use super::words::devices;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize)]
struct RuntimeFields<'a> {
    platform: Platform,
    path: String,
    software_gpu: bool,
    #[serde(flatten)]
    machine: Option<&'a Machine>,
    /// Why the runtime has no device.
    error: Option<String>,
}

/// Something that hrr must be able to use.
#[derive(Serialize)]
struct Permission {
    path: String,
    purpose: &'static str,
    problem: Option<String>,
}

fn permissions(survey: &Survey) -> Vec<Permission> {
    let (libraries, (temporary, is_usable)) =
        (survey.library_folder.as_ref(), &survey.temporary_folder);
    let mut all = vec![
        Permission {
            path: libraries.map_or("$XDG_CACHE_HOME".into(), |folder| folder.display().to_string()),
            purpose: "hrr's libraries",
            problem: libraries.err().map(ToString::to_string),
        },
        Permission {
            path: temporary.display().to_string(),
            purpose: "temporary files",
            problem: is_usable
                .as_ref()
                .err()
                .map(|error| format!("{}; set TMPDIR to another folder", error.kind())),
        },
    ];
    all.extend(survey.device_files.iter().map(|(path, access)| Permission {
        path: path.display().to_string(),
        purpose: "a GPU's driver",
        problem: access.as_ref().err().map(|error| {
            format!("{error}; join the group that owns it, or pass it into the container")
        }),
    }));
    all
}

pub fn json(survey: &Survey) -> Value {
    let runtimes = survey.runtimes.iter().map(|it| RuntimeFields {
        platform: it.platform,
        path: it.path.display().to_string(),
        software_gpu: it.software_gpu,
        machine: it.machine.as_ref().ok(),
        error: it.machine.as_ref().err().map(ToString::to_string),
    });
    json!({
        "hrr_version": VERSION,
        "runtimes": runtimes.collect::<Vec<_>>(),
        "permissions": permissions(survey),
        "ready": survey.is_ready(),
    })
}

pub fn lines(survey: &Survey) -> Vec<String> {
    let mut lines = vec![format!("hrr {VERSION}")];
    for Runtime { platform, path, software_gpu, machine } in &survey.runtimes {
        let version = machine.as_ref().map_or(String::new(), |it| format!(" {}", it.version));
        let device = if *software_gpu { "on the software GPU" } else { "on real GPUs" };
        lines.push(format!(
            "{}{version}, {device}: {}",
            Api::of(*platform).words.runtime,
            path.display()
        ));
        match machine {
            Ok(machine) => lines.extend(devices(machine).map(|device| format!("  {device}"))),
            Err(why) => lines.push(format!("  no device: {why}")),
        }
    }
    if survey.runtimes.is_empty() {
        lines.push("no runtime: install AMD's (on Debian and Ubuntu: libamdhip64-dev) or NVIDIA's driver, or give --runtime".into());
    }
    for Permission { path, purpose, problem } in permissions(survey) {
        lines.push(format!("{path}, for {purpose}: {}", problem.as_deref().unwrap_or("usable")));
    }
    lines.push(if survey.is_ready() { "READY" } else { "NOT READY" }.into());
    lines
}
