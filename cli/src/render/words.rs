//! Phrases and layouts that several reports share.

use std::path::Path;

use hrr_analysis::{Launched, TypeSource, Typed};
use hrr_engine::Grade;
use hrr_playback::{Machine, gibibytes};

use crate::terminal::{Line, Tone};

/// A number with its noun, in the singular or the plural.
pub fn count(number: u64, noun: &str) -> String {
    match (number, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "copy" | "query") => format!("{number} {}ies", &noun[..noun.len() - 1]),
        (_, "launch") => format!("{number} launches"),
        _ => format!("{number} {noun}s"),
    }
}

/// A type, and how it is known where that is not sure.
pub fn type_words(Typed { element, source }: Typed) -> String {
    match source {
        TypeSource::Framework | TypeSource::Declared | TypeSource::Tolerance => element.to_string(),
        TypeSource::Signature => format!("{element} (by a kernel's signature)"),
        TypeSource::Guess => format!("{element} (a guess)"),
    }
}

pub fn tone(grade: Grade) -> Tone {
    match grade {
        Grade::Passed => Tone::Good,
        Grade::Incomplete => Tone::Unsure,
        Grade::Failed | Grade::CouldNotRun => Tone::Bad,
    }
}

/// A labelled row under a verdict.
pub fn row(label: &str, text: impl std::fmt::Display) -> Line {
    format!("  {label:<10} {text}").into()
}

/// The report on one member of a set, under its path.
pub fn under_path(path: &Path, lines: Vec<Line>) -> impl Iterator<Item = Line> + use<> {
    [format!("{}:", path.display()).into()].into_iter().chain(lines.into_iter().map(Line::indented))
}

/// A line for a call's place in the source, and one for the ranges that it lies in.
pub fn whereabouts<'a>(
    site: &'a Option<String>,
    range: &'a Option<String>,
) -> impl Iterator<Item = String> + Clone + 'a {
    site.iter()
        .map(|site| format!("at {site}"))
        .chain(range.iter().map(|range| format!("in {range}")))
}

/// The rows for what the headline of a launch leaves out. `call` is the one that describes it.
pub fn launch_rows(launched: Option<&Launched>, call: u64) -> Vec<(&'static str, String)> {
    let arguments = launched.and_then(Launched::long_arguments).map(|it| ("args", it));
    let hint =
        || ("whole", format!("`hrr kernels --call {call}` has the whole name and arguments"));
    arguments.into_iter().chain(launched.filter(|it| it.is_shortened()).map(|_| hint())).collect()
}

/// Names the traces of a run that are not in a set. `None` if there are none.
pub fn absent(labels: &[String]) -> Option<String> {
    const SHOWN: usize = 8;
    let shown = labels[..labels.len().min(SHOWN)].join(", ");
    let more = labels.len().saturating_sub(SHOWN);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    (!labels.is_empty()).then(|| format!("the run also has the traces of {shown}{more}"))
}

/// Counts the traces of a set that `--ranks` left out. `None` if there are none.
pub fn calls_only(traces: usize) -> Option<String> {
    (traces > 0).then(|| {
        format!("--ranks kept only the calls to NCCL or RCCL in {}", count(traces as u64, "trace"))
    })
}

/// A line for each of a machine's GPUs.
pub fn devices(machine: &Machine) -> impl Iterator<Item = String> {
    machine.devices.iter().enumerate().map(|(number, gpu)| {
        format!(
            "device {number}: {} ({}), {}",
            gpu.name,
            gpu.architecture,
            gibibytes(gpu.memory_bytes)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nouns_agree_with_their_numbers() {
        let all = [(1, "copy"), (2, "copy"), (0, "launch"), (3, "call")]
            .map(|(number, noun)| count(number, noun));
        assert_eq!(all, ["1 copy", "2 copies", "0 launches", "3 calls"]);
    }

    #[test]
    fn a_long_list_of_absent_traces_is_cut() {
        let labels: Vec<_> = (0..10).map(|rank| format!("rank{rank}")).collect();
        assert_eq!(absent(&[]), None);
        assert_eq!(absent(&labels[..2]).unwrap(), "the run also has the traces of rank0, rank1");
        assert!(absent(&labels).unwrap().ends_with("rank7 and 2 more"));
    }
}
