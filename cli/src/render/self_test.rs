//! The results of the self-test, as a Markdown table for a bug report.

use hrr_engine::tasks::self_test::{Failure, Outcome, SelfTest, Success, Test};
use hrr_playback::Machine;
use serde::Serialize;

use super::words::{count, devices};
use crate::terminal::{Line, Tone};

#[derive(Serialize)]
struct Row {
    test: &'static str,
    /// `passed`, `failed` or `skipped`.
    result: &'static str,
    detail: String,
}

#[derive(Serialize)]
pub struct Report<'a> {
    hrr_version: &'static str,
    linux_version: &'a str,
    runtime: String,
    #[serde(flatten)]
    machine: &'a Machine,
    self_test: Vec<Row>,
    passed: bool,
    /// The folder with the traces, if a test failed.
    traces: Option<String>,
}

impl<'a> Report<'a> {
    pub fn of(results: &'a SelfTest) -> Self {
        Self {
            hrr_version: env!("CARGO_PKG_VERSION"),
            linux_version: &results.linux_version,
            runtime: results.runtime.display().to_string(),
            machine: &results.machine,
            self_test: results.outcomes.iter().map(row).collect(),
            passed: !results.has_failed(),
            traces: results.traces.as_ref().map(|folder| folder.display().to_string()),
        }
    }

    pub fn lines(&self) -> Vec<Line> {
        let Self { hrr_version, linux_version, runtime, machine, .. } = self;
        let mut lines = vec![
            format!("- hrr {hrr_version} on Linux {linux_version}"),
            format!("- HIP {}: {runtime}", machine.version),
        ];
        lines.extend(devices(machine).map(|device| format!("- {device}")));
        lines.extend(
            [
                "",
                "| test            | result  | detail |",
                "|-----------------|---------|--------|",
            ]
            .map(String::from),
        );
        lines.extend(self.self_test.iter().map(|Row { test, result, detail }| {
            format!("| {test:<15} | {result:<7} | {} |", detail.replace('|', "\\|"))
        }));
        lines.push(String::new());
        let verdict = match &self.traces {
            None => String::from("PASSED").into(),
            Some(folder) => Line::verdict(
                Tone::Bad,
                "FAILED",
                format!(": please report this table, with the traces in {folder}"),
            ),
        };
        lines.into_iter().map(Line::from).chain([verdict]).collect()
    }
}

fn row((test, outcome): &(Test, Outcome)) -> Row {
    let (result, detail) = match outcome {
        Outcome::Passed(seen) => ("passed", success(seen)),
        Outcome::Failed(why) => ("failed", failure(why)),
        Outcome::Skipped => ("skipped", "there is one device".into()),
    };
    Row { test: test.name(), result, detail }
}

fn placement(placed: u64, allocations: u64) -> String {
    format!("{placed} of {} at the recorded address", count(allocations, "allocation"))
}

fn success(success: &Success) -> String {
    match *success {
        Success::AllPlaced { allocations } => placement(allocations, allocations),
        Success::Matched { readbacks } => format!("{} matched", count(readbacks, "readback")),
        Success::FaultNamed => "the replay named the launch and the address".into(),
    }
}

/// The last line of a child's standard error, without hrr's prefix.
fn quoted(message: &Option<String>) -> &str {
    message.as_deref().map_or("it printed no message", |line| line.trim_start_matches("hrr: "))
}

fn failure(failure: &Failure) -> String {
    match failure {
        Failure::CouldNotRun { message } => format!("it could not run: {}", quoted(message)),
        Failure::ProgramFailed { message } => format!("the program failed: {}", quoted(message)),
        Failure::Differs { call, function, kind } => {
            format!("the replay differs at call {call}, {function}: {kind}")
        }
        Failure::Incomplete { reason } => format!("the replay is incomplete: {reason}"),
        Failure::NothingCompared => "no result was compared".into(),
        Failure::NotAllPlaced { placed, allocations } => {
            format!("only {}", placement(*placed, *allocations))
        }
        Failure::ProgramDidNotFault => "the bad address caused no fault".into(),
        Failure::ReplayDidNotFault { message } => {
            format!("the replay did not fault; {}", quoted(message))
        }
        Failure::LaunchNotNamed => "the replay failed, and did not name the launch".into(),
        Failure::AddressNotNamed { runtime_said } => {
            format!("the replay did not name the address: {runtime_said}")
        }
    }
}
