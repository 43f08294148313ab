//! `hrr check`.

use crate::output::whereabouts;
use std::path::PathBuf;

use hrr_analysis::{Bytes, Checked, Finding, Named, Problem};
use hrr_api::Observed;

use serde_json::json;

use crate::args::{Device, Machine};
use crate::gpu::Gpu;
use crate::output::{count, print_json, print_lines};
use crate::set::{Member, Set};
use crate::{passes, replay};

/// Of the certain findings, and of the others.
const SHOWN: [usize; 2] = [20, 5];

#[derive(clap::Args)]
pub struct Check {
    /// A file that `hrr capture` wrote, or the name that it was given for several
    trace: PathBuf,
    /// Replay it on the software GPU, to see exactly what its kernels touch
    #[arg(long, value_parser = ["soft"])]
    gpu: Option<String>,
    /// With --gpu soft, the runtime to replay on: a library, or a ROCm prefix
    #[arg(long, value_name = "PATH", requires = "gpu")]
    runtime: Option<PathBuf>,
    /// With --gpu soft, go on with guesses if one call takes this long
    #[arg(long, value_name = "SECONDS", requires = "gpu", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Also fail for what is only possible, such as a guess about a kernel
    #[arg(long)]
    strict: bool,
    /// Make an error of each allocation that is never freed
    #[arg(long)]
    leaks: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Clean,
    Incomplete,
    Failed,
}

impl Verdict {
    pub fn of(checked: &Checked, is_strict: bool) -> Self {
        let [errors, possible] = totals(checked);
        match () {
            _ if errors > 0 || is_strict && possible > 0 => Self::Failed,
            _ if !checked.unchecked.is_empty() || !checked.missing.is_empty() => Self::Incomplete,
            _ => Self::Clean,
        }
    }

    pub fn status(self) -> u8 {
        [0, 3, 1][self as usize]
    }
}

fn totals(checked: &Checked) -> [u64; 2] {
    let listed =
        |certain| checked.findings.iter().filter(|it| it.certain == certain).count() as u64;
    [listed(true) + checked.unlisted[0], listed(false) + checked.unlisted[1]]
}

fn examine(member: &Member, args: &Check) -> anyhow::Result<Checked> {
    let observe = |_| {
        let machine = Machine { runtime: args.runtime.clone(), any_gpu: false };
        let plain = replay::plain_settings(
            &member.trace,
            &machine,
            Device { gpu: Gpu::Soft, timeout: args.timeout },
        )?;
        passes::observed(member, plain)
    };
    let pass = args.gpu.as_ref().map(observe).transpose()?;
    let mut checked = hrr_analysis::check(
        &member.trace,
        pass.as_ref().map_or(Observed::new(), |it| it.observed()),
        args.leaks,
    )?;
    if let Some(call) = pass.as_ref().and_then(|pass| pass.ended_in()) {
        checked.missing.push(format!(
            "the replay on the software GPU ended in call {call}; `hrr replay --gpu soft` says why"
        ));
    } else if pass.is_some() && checked.launches_guessed > 0 {
        checked.unchecked.insert(
            "they could not be observed, so what they touch is a guess".into(),
            checked.launches_guessed,
        );
    }
    Ok(checked)
}

pub fn command(args: &Check) -> anyhow::Result<u8> {
    let set = Set::open(std::slice::from_ref(&args.trace))?;
    let all =
        set.members.iter().map(|member| examine(member, args)).collect::<Result<Vec<_>, _>>()?;
    let floor =
        if set.absent.is_empty() || set.is_single { Verdict::Clean } else { Verdict::Incomplete };
    let verdict = all.iter().map(|it| Verdict::of(it, args.strict)).fold(floor, Verdict::max);
    let members = set.members.iter().zip(&all);
    if args.json {
        let fields = |(member, checked): (&Member, &Checked)| {
            let verdict = [(String::from("verdict"), json!(Verdict::of(checked, args.strict)))];
            let path =
                (!set.is_single).then(|| ("path".into(), member.path.to_string_lossy().into()));
            let own = json!(checked).as_object().cloned().into_iter().flatten();
            verdict.into_iter().chain(path).chain(own).collect::<serde_json::Value>()
        };
        let mut members: Vec<_> = members.map(fields).collect();
        print_json(&if set.is_single {
            members.remove(0)
        } else {
            json!({"verdict": verdict, "absent": set.absent, "members": members})
        })?;
    } else if set.is_single {
        print_lines(lines(&all[0], args.strict))?;
    } else {
        for (member, checked) in members {
            let own = lines(checked, args.strict)
                .into_iter()
                .map(|line| format!("  {line}").trim_end().to_owned());
            print_lines(
                [format!("{}:", member.path.display())]
                    .into_iter()
                    .chain(own)
                    .chain([String::new()]),
            )?;
        }
        print_lines(
            set.absent_text()
                .into_iter()
                .chain(["races between processes are not looked for".into()]),
        )?;
    }
    Ok(verdict.status())
}

/// The kind of problem, and the memory that it is about.
pub fn heading(finding: &Finding) -> String {
    let kind = match finding.kind {
        Problem::Race => "RACE",
        Problem::PinnedReuse => "PINNED MEMORY REUSED",
        Problem::UseAfterFree => "USE AFTER FREE",
        Problem::OutOfBounds => "OUT OF BOUNDS",
        Problem::NeverWritten => "NEVER WRITTEN",
        Problem::HostPointer => "HOST POINTER",
        Problem::FailedCall => "FAILED CALL",
        Problem::Leak => "LEAK",
    };
    let bytes = finding.bytes.as_ref().map_or(String::new(), |Bytes { buffer, offset, length }| {
        let part =
            if *length > 1 { format!("{length} bytes from offset") } else { "offset".into() };
        format!(
            ": {part} {offset} of {} ({} B, from call {})",
            buffer.allocation, buffer.size, buffer.made_by
        )
    });
    format!("{}{kind}{bytes}", if finding.certain { "" } else { "POSSIBLE " })
}

/// All that follows the heading, with a label for each row.
pub fn rows(finding: &Finding) -> Vec<(String, String)> {
    let call = |named: &Named| {
        let site = whereabouts(&named.site, &named.range).map(|text| (String::new(), text));
        let node = named
            .node
            .map_or(String::new(), |node| format!("a graph, with the node from call {node}: "));
        [(format!("call {}", named.call), format!("{node}{}", named.text))]
            .into_iter()
            .chain(site)
            .collect::<Vec<_>>()
    };
    let mut rows: Vec<_> = finding.other.iter().chain([&finding.at]).flat_map(call).collect();
    let is_guess = !finding.certain
        && finding.kind != Problem::FailedCall
        && (finding.what.contains(" may ") || finding.what.contains("kernel"));
    let more = [
        ("what", Some(finding.what.clone())),
        ("why", finding.why.clone()),
        ("fix", finding.fix.clone()),
        ("guess", is_guess.then(|| "what a kernel touches is guessed from its arguments".into())),
        (
            "again",
            (finding.count > 1)
                .then(|| format!("the like of it {} more", count(finding.count - 1, "time"))),
        ),
    ];
    rows.extend(more.into_iter().filter_map(|(label, text)| Some((label.into(), text?))));
    rows
}

pub fn summary(checked: &Checked, is_strict: bool) -> Vec<String> {
    let [errors, possible] = totals(checked);
    let found: String = match (errors, possible) {
        (0, 0) => "nothing found".into(),
        (_, 0) => count(errors, "error"),
        (0, _) => format!("no error, but {}", count(possible, "possible one")),
        _ => format!("{}, and {}", count(errors, "error"), count(possible, "possible one")),
    };
    let word = [if possible > 0 { "PASSED" } else { "CLEAN" }, "INCOMPLETE", "FAILED"]
        [Verdict::of(checked, is_strict) as usize];
    let mut lines = vec![format!(
        "{word}: {found} in {} on {}",
        count(checked.calls, "call"),
        count(checked.streams, "stream")
    )];
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<10} {text}"));
    match (checked.launches_observed, checked.launches_guessed) {
        (0, 0) => {}
        (0, guessed) => {
            row("kernels", format!("what {} touched is a guess", count(guessed, "launch")))
        }
        (observed, _) => {
            row("kernels", format!("what {} touched was observed", count(observed, "launch")))
        }
    }
    if checked.launches_with_stray_words > 0 {
        row(
            "padding",
            format!(
                "{} had structs with what look like stale pointers; the run ended well, so they are not listed",
                count(checked.launches_with_stray_words, "launch")
            ),
        );
    }
    if checked.leaks.allocations > 0 {
        let (allocations, bytes) =
            (count(checked.leaks.allocations, "allocation"), checked.leaks.bytes);
        let is_listed = checked.findings.iter().any(|it| it.kind == Problem::Leak);
        row(
            "leaks",
            format!(
                "{allocations} of {bytes} B in all never freed{}",
                if is_listed { "" } else { "; --leaks lists them" }
            ),
        );
    }
    checked
        .unchecked
        .iter()
        .for_each(|(why, calls)| row("unchecked", format!("{}: {why}", count(*calls, "call"))));
    checked.missing.iter().for_each(|what| row("missing", what.clone()));
    lines
}

fn lines(checked: &Checked, is_strict: bool) -> Vec<String> {
    let shown = |certain: bool| {
        checked
            .findings
            .iter()
            .filter(move |it| it.certain == certain)
            .take(SHOWN[usize::from(!certain)])
    };
    let mut lines = Vec::new();
    for finding in shown(true).chain(shown(false)) {
        lines.push(heading(finding));
        lines
            .extend(rows(finding).into_iter().map(|(label, text)| format!("  {label:<10} {text}")));
        lines.push(String::new());
    }
    lines.extend(summary(checked, is_strict));
    let hidden = checked.findings.len() - shown(true).chain(shown(false)).count();
    lines.extend((hidden > 0).then(|| format!("  {:<10} --json lists {hidden} more", "more")));
    lines
}
