//! `hrr doctor --self-test`: captures and replays built-in programs, and prints a table for a bug report.

#[path = "../../../cli/src/self_test/mod.rs"]
mod programs;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail};
use clap::ValueEnum;
use hrr_format::Platform;
use hrr_playback::{Machine, find_runtimes, gibibytes};
use serde::Serialize;
use serde_json::Value;

use crate::args::Doctor;
use crate::output::{count, print_json, print_lines, say};
use crate::{carried, doctor};
pub use programs::program;

/// In seconds, for each program and for each call of its replay.
const TIMEOUT: &str = "--timeout=120";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Test {
    Placement,
    PinnedMemory,
    Graph,
    SeveralDevices,
    /// It comes last, since a fault may leave a GPU in need of a reset.
    Fault,
}

#[derive(Serialize)]
struct Row {
    test: String,
    /// `passed`, `failed` or `skipped`.
    result: &'static str,
    detail: String,
}

#[derive(Serialize)]
struct Report {
    hrr_version: &'static str,
    linux_version: String,
    runtime: String,
    #[serde(flatten)]
    machine: Machine,
    self_test: Vec<Row>,
    passed: bool,
    /// The folder with the traces, if a test failed.
    traces: Option<String>,
}

/// Holds the report of a round trip against what the test must give. Both sides say what was seen.
fn judge(test: Test, report: &Value, last_words: &str) -> Result<String, String> {
    let (counts, first) = (&report["counts"], &report["differences"][0]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    if test == Test::Fault {
        let (culprit, address) = (&first["culprit"]["function"], &first["address"]["address"]);
        return match () {
            _ if report["recorded_exit"]["code"] == 0 => {
                Err("the bad address caused no fault".into())
            }
            _ if first.is_null() => Err(format!("the replay did not fault; {last_words}")),
            _ if culprit != "hipModuleLaunchKernel" => {
                Err("the replay failed, and did not name the launch".into())
            }
            _ if *address != programs::BAD_ADDRESS => Err(format!(
                "the replay did not name the address: {}",
                text(&first["runtime_said"])
            )),
            _ => Ok("the replay named the launch and the address".into()),
        };
    }
    let [all, placed, readbacks] = ["allocations", "allocations_at_recorded_address", "readbacks"]
        .map(|name| counts[name].as_u64().unwrap_or(0));
    let placement = format!("{placed} of {} at the recorded address", count(all, "allocation"));
    let is_about_placement = matches!(test, Test::Placement | Test::SeveralDevices);
    match () {
        _ if report["recorded_exit"]["code"] != 0 => {
            Err(format!("the program failed: {last_words}"))
        }
        _ if !first.is_null() => Err(format!(
            "the replay differs at call {}, {}: {}",
            first["call"],
            text(&first["function"]),
            text(&first["kind"])
        )),
        _ if report["verdict"] != "verified" => Err(format!(
            "the replay is incomplete: {}{}",
            text(&report["left_out"][0]["reason"]),
            text(&report["missing"][0])
        )),
        _ if readbacks == 0 => Err("no result was compared".into()),
        _ if is_about_placement && placed < all => Err(format!("only {placement}")),
        _ if is_about_placement => Ok(placement),
        _ => Ok(format!("{} matched", count(readbacks, "readback"))),
    }
}

fn run(
    test: Test,
    args: &Doctor,
    (runtime, machine): (&Path, &Machine),
    folder: &Path,
) -> anyhow::Result<Row> {
    let name = test.to_possible_value().context("each test has a name")?.get_name().to_owned();
    let devices = if test == Test::SeveralDevices { 2 } else { 1 };
    if machine.devices.len() < devices {
        return Ok(Row { test: name, result: "skipped", detail: "there is one device".into() });
    }
    say!("testing {name}");
    let (hrr, gpu) = (
        std::env::current_exe()?,
        if args.gpu.is_software() { "--gpu=soft" } else { "--gpu=real" },
    );
    let output = Command::new(&hrr)
        .current_dir(folder)
        .args(["roundtrip", "--json", gpu, TIMEOUT, &format!("--output={name}.hrr")])
        .arg(&hrr)
        .args(["internal-program", &name])
        .arg(runtime)
        .args(machine.devices[..devices].iter().map(|device| &device.architecture))
        .output()
        .context("cannot start a test")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let last_words = said.lines().last().unwrap_or("it said nothing").trim_start_matches("hrr: ");
    let judged = match serde_json::from_slice(&output.stdout) {
        Ok(report) => judge(test, &report, last_words),
        Err(_) => Err(format!("it could not run: {last_words}")),
    };
    let (result, detail) = judged.map_or_else(|why| ("failed", why), |seen| ("passed", seen));
    Ok(Row { test: name, result, detail })
}

/// In Markdown.
fn lines(report: &Report) -> Vec<String> {
    let Report { hrr_version, linux_version, runtime, machine, .. } = report;
    let mut lines = vec![
        format!("- hrr {hrr_version} on Linux {linux_version}"),
        format!("- HIP {}: {runtime}", machine.version),
    ];
    lines.extend(machine.devices.iter().enumerate().map(|(number, gpu)| {
        format!(
            "- device {number}: {} ({}), {}",
            gpu.name,
            gpu.architecture,
            gibibytes(gpu.memory_bytes)
        )
    }));
    lines.extend(
        ["", "| test            | result  | detail |", "|-----------------|---------|--------|"]
            .map(String::from),
    );
    lines.extend(report.self_test.iter().map(|Row { test, result, detail }| {
        format!("| {test:<15} | {result:<7} | {} |", detail.replace('|', "\\|"))
    }));
    lines.push(String::new());
    lines.push(match &report.traces {
        None => "PASSED".into(),
        Some(folder) => format!("FAILED: please report this table, with the traces in {folder}"),
    });
    lines
}

pub fn command(args: &Doctor) -> anyhow::Result<u8> {
    let libraries = find_runtimes(&args.runtime)?;
    let runtime = match &Vec::from_iter(libraries.iter().filter(|it| it.platform == Platform::Amd))
        [..]
    {
        [only] => std::path::absolute(&only.path)?,
        [] => bail!(
            "the self-test needs AMD's HIP runtime (libamdhip64); install it, or name one with --runtime"
        ),
        _ => bail!("the self-test takes one runtime at a time; give --runtime once"),
    };
    let software_gpu =
        args.gpu.is_software().then(|| carried::SOFTWARE_GPU.unpack()).transpose()?;
    let machine =
        doctor::ask(&runtime, software_gpu.as_ref()).context("the self-test needs an AMD GPU")?;
    if hrr_api::release_of(&machine.version) < Some((6, 1)) {
        bail!(
            "the self-test needs ROCm 6.1 or later, and this is HIP {}; name another with --runtime",
            machine.version
        );
    }
    let folder = tempfile::Builder::new().prefix("hrr-self-test-").tempdir();
    let folder = folder.context("cannot make a temporary folder; set TMPDIR")?;
    let rows = Test::value_variants()
        .iter()
        .map(|test| run(*test, args, (&runtime, &machine), folder.path()));
    let self_test = rows.collect::<anyhow::Result<Vec<_>>>()?;
    let passed = self_test.iter().all(|row| row.result != "failed");
    let report = Report {
        hrr_version: env!("CARGO_PKG_VERSION"),
        linux_version: std::fs::read_to_string("/proc/sys/kernel/osrelease")
            .unwrap_or_default()
            .trim()
            .into(),
        runtime: runtime.display().to_string(),
        machine,
        self_test,
        passed,
        traces: (!passed).then(|| folder.keep().display().to_string()),
    };
    if args.json { print_json(&report) } else { print_lines(lines(&report)) }?;
    Ok((!passed).into())
}
