//! Calls that failed, and runs that crashed or hung.

use hrr_api::{Effect, Invocation, is_fault};
use hrr_format::{Call, End, Exit};

use super::bounds;
use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::{CallRef, function_name};
use crate::model::{Model, chip_of};

/// The signals that a process brings on itself, by their numbers on Linux.
const CRASHES: [(i32, &str); 7] = [
    (4, "SIGILL"),
    (5, "SIGTRAP"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (11, "SIGSEGV"),
    (31, "SIGSYS"),
];

#[derive(Default)]
pub struct Failures {
    has_faulted: bool,
    /// The calls that never returned, each with its thread.
    unreturned: Vec<(u64, u32)>,
    /// The last call that the program made, other than a query.
    last_call: u64,
    /// The thread that began to exit the process while others were alive.
    pub exiting_thread: Option<u32>,
    /// The last call that another thread made after that.
    late_call: Option<u64>,
}

impl Failures {
    /// Takes in any call of the program other than a query.
    pub fn note_call(&mut self, call: &Call) {
        self.last_call = call.number;
        if self.exiting_thread.is_some_and(|it| it != call.thread) {
            self.late_call = Some(call.number);
        }
    }

    /// Takes in a call that failed or never returned.
    pub fn follow(
        &mut self,
        model: &Model,
        (call, invocation): (&Call, Invocation),
        checked: &mut CheckReport,
    ) {
        let status = call.outcome.as_ref().map(|outcome| outcome.status);
        let work = model.work_of(call, invocation, false);
        let layout = work
            .launch
            .as_ref()
            .filter(|_| status.is_some())
            .and_then(|it| it.kernel.layout(model.trace));
        let broken = invocation.broken_limit(model.api, chip_of(model.trace), layout);
        // AMD's runtime refuses a launch over its bound with the status of a fault.
        let is_fault = status.is_some_and(is_fault) && broken.is_none();
        // After a kernel's fault, every later call returns that fault again.
        if is_fault && std::mem::replace(&mut self.has_faulted, true) {
            return;
        }
        let is_explained = bounds::check_operands(model, call.number, &work, false, checked);
        // The kernel may have begun, and the fault may be its own.
        if is_fault || status.is_none() {
            bounds::check_pointers(model, call.number, &work, checked);
        }
        let Some(status) = status else {
            return self.unreturned.push((call.number, call.thread));
        };
        if is_explained {
            return;
        }
        let certain = is_fault || invocation.loses_work_on_failure();
        let is_misuse = invocation.has(|it| matches!(it, Effect::Frees(_) | Effect::Destroys(_)));
        if !certain && !is_misuse && model.has_succeeded() {
            let name = function_name(&model.trace.functions()[call.function]);
            return *checked.harmless_failures.entry(name).or_default() += 1;
        }
        let kind = FindingKind::FailedCall;
        let key =
            FindingKey { detail: status as u64, ..FindingKey::of(kind, certain, work.key, None) };
        checked.add(key, [call.number, 0], || {
            let what = format!(
                "the call returned {}",
                invocation.function.api.unwrap_or(model.api).status_name(status)
            );
            Finding {
                why: broken.map(|limit| format!("the kernel did not run: {limit}")),
                ..Finding::new(kind, certain, CallRef::call(call.number), what)
            }
        });
    }

    /// Reports how the run ended.
    pub fn end(self, model: &Model, checked: &mut CheckReport) {
        let is_late = |it: &&(u64, u32)| self.exiting_thread.is_some_and(|thread| thread != it.1);
        let late = self.unreturned.iter().find(is_late).map(|it| it.0).or(self.late_call);
        let mut report = |kind, certain, call: u64, what: String| {
            let key = FindingKey::of(kind, certain, Default::default(), None);
            checked.add(key, [call, 0], || Finding {
                why: late.map(|it| format!("a thread was in call {it} while the process exited, which destroys the runtime")),
                fix: late.map(|_| "join the threads that use the GPU before the process exits".into()),
                ..Finding::new(kind, certain, CallRef::call(call), what)
            });
        };
        let (last, place) = match self.unreturned.first() {
            Some((call, _)) => (*call, "in this call"),
            None => (self.last_call, "after this call, its last"),
        };
        match model.trace.header.end {
            Some(End { timeout: Some(seconds), .. }) => {
                let what = format!("the program was still running after {seconds} s, {place}");
                report(FindingKind::Hang, true, last, what)
            }
            Some(End { exit: Exit::Signal(signal), .. }) => {
                match CRASHES.iter().find(|(number, _)| *number == signal) {
                    Some((_, name)) => report(
                        FindingKind::Crash,
                        true,
                        last,
                        format!("the program died of {name} {place}"),
                    ),
                    None => checked.missing.push(format!(
                        "signal {signal} stopped the program {} call {last}, so it may have hung",
                        if self.unreturned.is_empty() { "after" } else { "in" }
                    )),
                }
            }
            _ if model.trace.is_cut_short() => {}
            _ => self.unreturned.iter().for_each(|(call, _)| {
                let what =
                    "the call never returned: its thread was still in it when the process exited";
                report(FindingKind::FailedCall, false, *call, what.into())
            }),
        }
    }
}
