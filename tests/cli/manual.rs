//! Runs the commands that the manual and `--help` show, and follows the manual's links.

#[path = "../harness/install_steps.rs"]
mod install_steps;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use crate::harness::{Lab, Output, TRACE, Target, binary, root};

/// The runtime that the transcripts show. Its version is the same on every system.
const TARGET: Target = Target::Rocm6;

/// Commands that no test runs. They start the tests themselves, need an NVIDIA GPU or gigabytes of
/// libraries, or install what the tests already have.
const NOT_RUN: [&str; 6] = [
    "./do test",
    "./do check",
    "./do libraries",
    "./do nvidia",
    "./do frameworks",
    "sudo apt-get update && sudo apt-get install -y libamdhip64-dev",
];

/// A Markdown file of the manual.
struct Page {
    /// From the top of the checkout.
    path: PathBuf,
    text: String,
}

/// A command in a code block, with the lines of its output that the page shows.
struct Example<'a> {
    command: &'a str,
    shown: Vec<&'a str>,
}

fn pages() -> Vec<Page> {
    let mut paths = Vec::from(["README.md", "CONTRIBUTING.md", "docs"].map(PathBuf::from));
    let mut pages = Vec::new();
    while let Some(path) = paths.pop() {
        let file = root().join(&path);
        if file.is_dir() {
            let entries = fs::read_dir(file).unwrap();
            paths.extend(entries.map(|entry| path.join(entry.unwrap().file_name())));
        } else if !file.is_symlink() && path.extension().is_some_and(|it| it == "md") {
            pages.push(Page { path, text: fs::read_to_string(file).unwrap() });
        }
    }
    pages
}

impl Page {
    fn examples(&self) -> Vec<Example<'_>> {
        let mut examples: Vec<Example> = Vec::new();
        for block in self.text.split("```").skip(1).step_by(2) {
            let (language, lines) = block.split_once('\n').unwrap();
            for line in lines.lines().filter(|line| !line.is_empty()) {
                let command = match language {
                    "sh" => line.split(" #").next(),
                    "yaml" => line.split_once("run: ").map(|(_, step)| step),
                    "console" => line.strip_prefix("$ "),
                    _ => None,
                };
                match command {
                    Some(it) => examples.push(Example { command: it.trim(), shown: Vec::new() }),
                    None if language == "console" => examples.last_mut().unwrap().shown.push(line),
                    None => {}
                }
            }
        }
        examples
    }

    /// The text outside code blocks.
    fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }

    /// The anchors that GitHub gives to the headings.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose().flat_map(str::lines).filter(|line| line.starts_with('#'));
        let anchor = |heading: &str| {
            let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
        };
        headings.map(anchor).collect()
    }

    fn relative_links(&self) -> impl Iterator<Item = &str> {
        let links = self.prose().flat_map(|text| text.split("](").skip(1));
        links.map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
    }
}

/// Gives a folder what the examples take for granted.
fn prepare(lab: &mut Lab) {
    lab.install("special/long_job");
    fs::create_dir(lab.path("traces")).unwrap();
    for name in ["a", "b", "c", "d"] {
        fs::copy(root().join("tests/golden/format-1.hrr"), lab.path(&format!("traces/{name}.hrr")))
            .unwrap();
    }
    for folder in ["target", "tests"] {
        std::os::unix::fs::symlink(root().join(folder), lab.path(folder)).unwrap();
    }
    let path = std::env::var("PATH").unwrap();
    lab.set("PATH", format!("{}:{path}", binary().parent().unwrap().display()));
    lab.set("ROCM_PATH", TARGET.prefix().unwrap().to_str().unwrap());
    for name in [
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
        "SHARD",
        "SLURM_ARRAY_TASK_ID",
    ] {
        lab.set(name, "1");
    }
    lab.set("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"); // Open MPI 5
}

/// Runs a line of shell. Standard error joins standard output, as on a terminal.
fn run(lab: &Lab, line: &str) -> Output {
    Output::of(lab.program("bash").args(["-c", &format!("exec 2>&1; {line}")]))
}

/// Does what a `hipcc` command would, but from the cache of fixtures and for [`TARGET`].
fn build_fixture(lab: &Lab, command: &str) {
    let rest = command.strip_prefix("hipcc --offload-arch=gfx90a -std=c++17 -O2 ").unwrap();
    let words: Vec<_> = rest.split(' ').collect();
    let [flags @ .., source, "-o", output] = &words[..] else { panic!("cannot parse {command}") };
    let name = source.strip_prefix("fixtures/").unwrap().strip_suffix(".hip").unwrap();
    let fixture = |flags: &[&str]| [&[name], flags].concat().join(" ");
    let built = match flags {
        [flags @ .., "--genco"] => TARGET.module(&fixture(flags)),
        _ => TARGET.program(&fixture(flags)),
    };
    // Copied by another process, for the reason that `Lab::install` gives.
    Output::of(lab.tool("cp").arg(built).arg(output)).exits(0);
}

/// Writes a baseline with very long times, so that no real time decides the verdict.
fn write_slow_baseline(lab: &Lab) {
    let mut times = lab.on_device(&["replay", "traces", "--timing", "--json"]).json();
    for member in times["members"].as_array_mut().unwrap() {
        member["timing"][0]["mean_seconds"] = 1e3.into();
    }
    fs::write(lab.path("times.json"), times.to_string()).unwrap();
}

fn builds_or_installs(command: &str) -> bool {
    ["./do ", "cargo ", "pip ", "tar ", "sudo "].iter().any(|start| command.starts_with(start))
}

/// Leaves one space between words, since the padding of a column depends on the numbers in it.
fn without_padding(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether a line of output is the one shown, in which each `…` stands for any text.
fn is_shown_as(line: &str, shown: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else { return line == shown };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).filter_map(|at| line.get(at..)).any(|end| is_shown_as(end, rest))
    })
}

/// A command must exit with 0, unless the page shows a finding or a fault that says otherwise.
fn ends_as_shown(status: ExitStatus, shown: &[&str]) -> bool {
    const FINDINGS: [&str; 11] = [
        "MISMATCH",
        "MISSING WAIT",
        "DIVERGENT BARRIER",
        "UNSTABLE",
        "NAN",
        "DIVERGED",
        "FAULT",
        "RACE",
        "OUT OF BOUNDS",
        "NEVER WRITTEN",
        "the first ",
    ];
    let shows = |start: &str| shown.iter().any(|line| line.starts_with(start));
    match status.code() {
        Some(1) => FINDINGS.into_iter().any(shows),
        Some(code) => code == 0,
        None => shows("hrr: software GPU: memory access fault"),
    }
}

/// Runs a page's examples in order, in one folder. Returns how many there were.
fn run_examples(page: &Page) -> usize {
    let mut examples = page.examples();
    examples.retain(|example| !builds_or_installs(example.command));
    if examples.is_empty() {
        return 0;
    }
    let mut lab = Lab::new(TARGET);
    prepare(&mut lab);
    let runtime = TARGET.prefix().unwrap().join("lib");
    let link_flags = format!(
        "{0}/libamdhip64.so.6 -Wl,-rpath,{0} -Wl,--allow-shlib-undefined",
        runtime.display()
    );
    for Example { command, shown } in &examples {
        if command.starts_with("hipcc ") {
            build_fixture(&lab, command);
            continue;
        }
        if command.contains("--baseline") {
            write_slow_baseline(&lab);
        }
        let line = command.replace("--gpu real", "--gpu soft").replace("-lamdhip64", &link_flags);
        let (output, page) = (run(&lab, &line), page.path.display());
        assert!(ends_as_shown(output.status, shown), "{page}: `{command}` fails");
        let mut printed = output.stdout.lines().map(without_padding);
        for shown in shown.iter().filter(|line| **line != "…") {
            let is_printed = printed.any(|line| is_shown_as(&line, &without_padding(shown)));
            assert!(is_printed, "{page}: `{command}` does not print: {shown}");
        }
    }
    examples.len()
}

fn run_pages(is_wanted: impl Fn(&Path) -> bool) -> usize {
    pages().iter().filter(|page| is_wanted(&page.path)).map(run_examples).sum()
}

#[test]
fn the_examples_in_the_guides_are_real() {
    // tests/python runs that page.
    let is_wanted = |path: &Path| path.starts_with("docs/guides") && !path.ends_with("python.md");
    assert!(run_pages(is_wanted) > 60);
}

#[test]
fn the_examples_on_the_other_pages_are_real() {
    assert!(run_pages(|path| !path.starts_with("docs/guides")) > 15);
}

#[test]
fn the_commands_that_build_or_install_are_those_that_the_installation_test_runs() {
    let pages = pages();
    let commands = pages.iter().flat_map(Page::examples).map(|example| example.command);
    let shown: BTreeSet<_> = commands.filter(|command| builds_or_installs(command)).collect();
    let steps = install_steps::STEPS.map(|(command, ..)| command);
    assert_eq!(shown, steps.into_iter().chain(NOT_RUN).collect());
}

#[test]
fn every_link_and_anchor_resolves() {
    let (pages, mut broken) = (pages(), Vec::new());
    let resolve = |path: &Path| root().join(path).canonicalize().ok();
    for page in &pages {
        for link in page.relative_links() {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { &page.path } else { &page.path.with_file_name(file) };
            let has_anchor = |it: &Page| {
                resolve(&it.path) == resolve(path) && it.anchors().iter().any(|it| it == anchor)
            };
            if resolve(path).is_none() || !anchor.is_empty() && !pages.iter().any(has_anchor) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let (readme, others): (Vec<_>, Vec<_>) =
        pages().into_iter().partition(|page| page.path == Path::new("README.md"));
    for Page { path, .. } in others {
        assert!(readme[0].relative_links().any(|link| path == Path::new(link)), "{path:?}");
    }
}

#[test]
fn every_command_has_examples_that_run() {
    let (mut lab, mut commands) = (Lab::with(Target::System, "bugs/steps", &[]), 0);
    lab.edit_payloads(|_, flow, bytes| {
        bytes[1] ^= u8::from(flow == Some(hrr_format::Flow::Readback))
    });
    fs::rename(lab.path(TRACE), lab.path("failing.hrr")).unwrap();
    lab.capture("special/long_job", &[]);
    fs::rename(lab.path(TRACE), lab.path("other.hrr")).unwrap();
    prepare(&mut lab);
    let help = lab.hrr(&["--help"]).exits(0).stdout;
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .map_while(|line| line.split_whitespace().next());
    for name in listed.filter(|name| *name != "help") {
        let help = lab.hrr(&[name, "--help"]).exits(0).stdout;
        let examples: Vec<_> = help.split("Examples:\n").nth(1).unwrap().lines().collect();
        assert!(
            !examples.is_empty()
                && examples.iter().all(|line| line.starts_with(&format!("  hrr {name}")))
        );
        examples.iter().for_each(|line| _ = run(&lab, line).exits(0));
        commands += 1;
    }
    assert_eq!(commands, 19);
}
