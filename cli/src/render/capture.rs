//! What a capture says on standard error once the program has ended.

use std::path::{Path, PathBuf};

use hrr_analysis::Summary;
use hrr_engine::describe_exit;
use hrr_engine::process::{CpuFallback, ForeignCode, SOFTWARE_CHIPS};
use hrr_engine::record::{NoTrace, NotStarted, Obstacle, Privilege, Recording, StartHint};
use hrr_format::run::{Ranks, Window};
use hrr_format::{Exit, Trace, set};

use super::info::last_calls;
use super::messages::incomplete;
use super::words::count;

pub fn not_started(program: &Path, NotStarted { error, hint }: &NotStarted) -> String {
    let advice = match hint {
        Some(StartHint::InCurrentFolder) => format!("try ./{}", program.display()),
        Some(StartHint::InterpreterMissing) => {
            "its interpreter is missing; check a script's first line, and that it has Unix line endings".into()
        }
        Some(StartHint::Obstacle(found)) => obstacle(found),
        None => "check its path and mode".into(),
    };
    format!("cannot run {}: {error}; {advice}", program.display())
}

/// Why there is no trace, and why the kernels did not run on the GPU.
pub fn problems(recording: &Recording, program: &Path, output: &Path) -> Vec<String> {
    let fallback = recording.cpu_fallback.as_ref().map(cpu_fallback);
    let other = match (&recording.traces, &fallback) {
        (Ok(_), _) => recording.foreign_code.as_ref().map(foreign_code),
        (Err(NoTrace::NoGpuCall), Some(why)) => return vec![format!("there is no trace: {why}")],
        (Err(why), _) => Some(no_trace(why, recording.exit, program, output)),
    };
    fallback.into_iter().chain(other).collect()
}

fn cpu_fallback(fallback: &CpuFallback) -> String {
    let what = "OpenMP found no GPU, and ran the target regions on the CPU";
    let targets = fallback.targets.join(", ");
    if fallback.lacks_software_chip() {
        format!("{what}; they are built for {targets}, and {}", other_chips())
    } else if targets.is_empty() {
        format!("{what}; check OMP_TARGET_OFFLOAD, and that --offload-arch names the GPU's chip")
    } else {
        let chip = if fallback.on_software_gpu { "HRR_SOFTGPU_ARCH" } else { "the GPU" };
        format!(
            "{what}; they are built for {targets}, so check that against {chip}, and check OMP_TARGET_OFFLOAD"
        )
    }
}

fn other_chips() -> String {
    let chips = SOFTWARE_CHIPS.join(", ");
    format!("the software GPU runs {chips}; build it with --offload-arch=gfx90a")
}

fn no_trace(why: &NoTrace, exit: Exit, program: &Path, output: &Path) -> String {
    let (program, ended) = (program.display(), describe_exit(exit));
    let why = match why {
        NoTrace::Unfinished(error) => {
            return format!(
                "cannot finish {}: {error}; capture it again to another place",
                output.display()
            );
        }
        NoTrace::Missed(what) => what.clone(),
        NoTrace::Obstacle(found) => obstacle(found),
        NoTrace::LeftRunning { pid } => format!(
            "{program} left process {pid} running, which has not used the GPU yet; if it or a child does, that writes {}",
            set::member(output, "pid*").display()
        ),
        NoTrace::FailedToStart { on_software_gpu } => {
            let hint = match on_software_gpu {
                true => {
                    "; if that names an hsa_ function, the software GPU lacks it, so upgrade hrr or use an older ROCm"
                }
                false => "",
            };
            format!(
                "{program} {ended}, as when it or a program that it runs cannot start; see the message above{hint}"
            )
        }
        NoTrace::WindowNeverOpened(window) => never_opened(window),
        NoTrace::NoCollective => {
            format!("--ranks keeps only the calls of {program} to NCCL or RCCL, and it made none")
        }
        NoTrace::NoGpuCall => {
            let what = match exit {
                Exit::Code(0) => "made no GPU call".into(),
                _ => format!("{ended} before any GPU call"),
            };
            format!(
                "{program} {what}; hrr records programs that call HIP, CUDA or HSA through the dynamic loader"
            )
        }
    };
    format!("there is no trace: {why}")
}

fn obstacle(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Privileged(path, privilege) => {
            let privilege = match privilege {
                Privilege::Setuid => "is setuid",
                Privilege::Setgid => "is setgid",
                Privilege::Capabilities => "has file capabilities",
            };
            format!(
                "{} {privilege}, so the loader keeps hrr's library out of it; record a plain copy",
                path.display()
            )
        }
        Obstacle::OtherArchitecture(path, architecture) => format!(
            "{} is built for {architecture:?}, and hrr records x86-64 programs; build it for that",
            path.display()
        ),
        Obstacle::StaticallyLinked(path) => format!(
            "{} is linked statically, so no library can be loaded into it; link it dynamically",
            path.display()
        ),
    }
}

fn never_opened(window: &Window) -> String {
    match window {
        Window::Launches(first, _) => {
            format!("the program made fewer than {first} launches, or could not be stopped there")
        }
        Window::Signalled => "the program made no GPU call between two SIGUSR1 to hrr".into(),
        Window::Ranges(first @ 2.., _, name) => format!(
            "the program made no GPU call in its range {name:?} number {first}; a plain capture and `hrr dump --function Range` show its ranges"
        ),
        Window::Ranges(.., name) | Window::Last(_, name) => format!(
            "the program made no GPU call in a range {name:?}; a plain capture and `hrr dump --function Range` show its ranges"
        ),
    }
}

fn foreign_code(ForeignCode { targets, chip, suitable }: &ForeignCode) -> String {
    let advice = match (suitable, chip) {
        (Some(_), None) => "the runtime does not know that architecture; use a newer ROCm".into(),
        (Some(other), Some(own)) => {
            format!("the software GPU was emulating a {own}; set HRR_SOFTGPU_ARCH={other}")
        }
        (None, _) => other_chips(),
    };
    format!("the program has kernels for {}, and {advice}", targets.join(", "))
}

/// The [`summary`] of each trace. Those that `--ranks` left out are only counted.
pub fn summaries(paths: &[PathBuf], ranks: Option<&Ranks>) -> Vec<String> {
    let (mut lines, mut left_out, mut has_ranks) = (Vec::new(), 0, false);
    for path in paths {
        let trace = ranks.and_then(|_| Trace::open(path).ok());
        has_ranks |=
            trace.iter().flat_map(|it| &it.header.process.origin).any(|it| it.rank.is_some());
        match trace.as_ref().and_then(hrr_analysis::left_out_by_ranks) {
            Some(_) => left_out += 1,
            None => lines.extend(summary(path)),
        }
    }
    if left_out > 0 {
        lines.push(format!(
            "recorded only the calls to NCCL or RCCL in {}",
            count(left_out, "trace")
        ));
    } else if ranks.is_some() && !has_ranks && !paths.is_empty() {
        lines.push("--ranks left nothing out, since no launcher gave a process a rank".into());
    }
    lines
}

/// What a new trace holds and lacks, and where its run stood if it ended badly.
pub fn summary(path: &Path) -> Vec<String> {
    let (summary, trace) =
        match Trace::open(path).and_then(|trace| Ok((Summary::of(&trace)?, trace))) {
            Ok(both) => both,
            Err(error) => return vec![format!("{}: {error}", path.display())],
        };
    let Summary { counts, not_replayable, missing, .. } = &summary;
    let (calls, size) = (count(counts.calls, "call"), count(counts.file_bytes, "byte"));
    let mut lines = vec![format!("recorded {calls} in {} ({size})", path.display())];
    for (function, calls) in not_replayable {
        lines.push(format!("not replayable: {} to {function}", count(*calls, "call")));
    }
    lines.extend(incomplete(missing));
    lines.extend(
        last_calls(&trace, &summary).iter().map(|(label, text)| format!("{label}: {text}")),
    );
    if summary.last_launch.is_some() && trace.header.stopped.is_none() {
        lines.push(format!("`hrr replay {}` looks for the cause", path.display()));
    }
    lines
}

pub fn several_traces(set: &Path) -> String {
    format!("`hrr replay {}` replays them all", set.display())
}
