//! Single lines for standard error: the engine's events, and what a command has written.

use std::path::Path;

use hrr_api::Element;
use hrr_engine::Event;
use hrr_engine::tasks::extract::Extracted;
use hrr_engine::tasks::npy::SavedBuffer;
use hrr_engine::tasks::pack::Packed;

use super::words::{absent, count, type_words};

/// `None` for an event that only moves the progress bar.
pub fn event(event: Event) -> Option<String> {
    Some(match event {
        Event::Progress { .. } | Event::PassesEnded => return None,
        Event::FellBackToSoftwareGpu => {
            "no AMD GPU can be opened, so hrr is using the software GPU".into()
        }
        Event::WindowToggled { nth: 1 } => "the window opens".into(),
        Event::WindowToggled { nth: 2 } => "the window closes".into(),
        Event::WindowToggled { .. } => "the window has closed already".into(),
        Event::WindowNotToggled(error) => format!("the signal cannot be passed on: {error}"),
        Event::TimedOut { program, seconds } => {
            format!("{} was still running after {seconds} s, so it is killed", program.display())
        }
        Event::TraceUnreadable { path, error } => format!("{}: {error}", path.display()),
        Event::TraceNotRenamed { path, error } => {
            format!("{} could not be renamed: {error}", path.display())
        }
        Event::TraceNotSealed { path, error } => {
            format!("cannot mark the end of {}: {error}", path.display())
        }
        Event::StillRecording(path) => format!(
            "the program left a process running, which is still being recorded in {}",
            path.display()
        ),
        Event::WindowNotCut(error) => {
            format!("the window could not be extracted: {error}; `hrr pack` tries again")
        }
        Event::SetNotTidied { set, error } => {
            format!("cannot finalize the set of traces {}: {error}", set.display())
        }
        Event::LoneRankRenamed { from, to } => {
            format!("no other rank used the GPU, so {} is now {}", from.display(), to.display())
        }
        Event::SavedAfterDeparture { call } => format!(
            "call {call} was not replayed exactly as recorded, so this memory may not be what the program had"
        ),
        Event::StillFails { calls } => format!("it still fails with {}", count(calls, "call")),
        Event::NotUpdated { path, error } => format!("{} is not updated: {error}", path.display()),
        Event::Testing(name) => format!("testing {name}"),
    })
}

/// A warning for each thing that a trace or a set lacks.
pub fn incomplete(missing: &[String]) -> impl Iterator<Item = String> {
    missing.iter().map(|what| format!("incomplete: {what}"))
}

/// The warning that traces with these labels are absent, if any are.
pub fn incomplete_set(labels: &[String]) -> Option<String> {
    incomplete(absent(labels).as_slice()).next()
}

/// For a trace that was named alone, though its run has others with these labels.
pub fn part_of_set(labels: &[String]) -> Option<String> {
    Some(format!("this is part of a set: {}", absent(labels)?))
}

pub fn trace_kept(path: &Path) -> String {
    format!("the trace is kept in {}", path.display())
}

pub fn extracted(new: &Extracted) -> impl Iterator<Item = String> {
    let (calls, size) = (count(new.calls, "call"), count(new.file_bytes, "byte"));
    let fault = "those calls ended the replay, so the new trace reads nothing back";
    [format!("wrote {calls} to {} ({size})", new.path.display())]
        .into_iter()
        .chain(new.has_faulted.then(|| fault.into()))
}

/// How the extracted calls did in a replay of their own.
pub fn replayed_alone(new: &Extracted, first_difference: Option<u64>) -> String {
    match first_difference {
        None => {
            "replayed alone, the extracted calls give the same bytes as in the whole replay".into()
        }
        Some(call) => format!(
            "replayed alone, the extracted calls differ at call {call}: a kernel is unstable, or needs state that was not saved; see `hrr replay {}`",
            new.path.display()
        ),
    }
}

pub fn saved(SavedBuffer { buffer, bytes, .. }: &SavedBuffer, call: u64, path: &Path) -> String {
    format!(
        "saved {bytes} bytes of {buffer}, as a replay has them after call {call}, in {}",
        path.display()
    )
}

/// Names the buffer's type, if the user did not ask for just that.
pub fn saved_type(saved: &SavedBuffer, asked: Option<Element>) -> Option<String> {
    let typed = saved.typed.filter(|it| Some(it.element) != asked)?;
    let advice = if asked.is_some() { "; --dtype auto saves it as that" } else { "" };
    Some(format!("its type is {}{advice}", type_words(typed)))
}

pub fn packed(
    Packed { source, source_bytes, output, output_bytes, omissions }: Packed,
) -> Vec<String> {
    let size = count(output_bytes, "byte");
    let mut lines = vec![format!(
        "packed {} into {} ({size}, from {source_bytes})",
        source.display(),
        output.display()
    )];
    if !omissions.payloads.is_empty() {
        let objects = count(omissions.payloads.len() as u64, "unused code object");
        lines.push(format!(
            "left out {objects}, in {}",
            count(omissions.calls.len() as u64, "call")
        ));
    }
    lines
}
