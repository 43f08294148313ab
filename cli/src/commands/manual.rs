//! The examples in `--help`, the man page, and completions for shells.

use std::io::{self, Write};

use clap::{Command, CommandFactory};

use super::Hrr;

/// Each command line, and what it does. The tests run them in this order.
const EXAMPLES: [(&str, &str); 27] = [
    ("capture ./app --size 4096", "record a run into trace.hrr"),
    ("capture -o late.hrr --launches 2.. ./app", "record from the second launch on"),
    ("replay trace.hrr", "issue the same calls, and compare every byte read back"),
    ("replay trace.hrr --stress", "force other orders of the streams"),
    ("replay traces --junit results.xml", "replay a folder, for CI"),
    (
        "replay trace.hrr --under 'nice -n 5'",
        "run the replaying process under a tool, such as rocgdb",
    ),
    ("roundtrip ./app", "capture and replay at once"),
    ("info trace.hrr", "what it holds, and what it exposes"),
    ("dump trace.hrr --function launch", "list the launches"),
    ("kernels trace.hrr", "list the kernels, with their registers"),
    ("kernels trace.hrr -o kernels.co", "save their code object"),
    ("check trace.hrr", "find races and misuse of memory, with no GPU"),
    ("diff trace.hrr other.hrr", "show where two runs first differ"),
    ("extract trace.hrr --calls 10..30 -o part.hrr", "copy some calls into a trace of their own"),
    ("reduce failing.hrr -o few.hrr", "shrink a trace that fails"),
    ("export trace.hrr --format cpp -o program.cpp", "write a program that needs no hrr"),
    ("export trace.hrr --format perfetto -o timeline.json", "write a timeline"),
    ("report trace.hrr -o report.html", "write an HTML report"),
    ("verify trace.hrr", "check the file"),
    ("pack trace.hrr -o small.hrr", "compress it"),
    ("pack trace.hrr --no-data -o calls.hrr", "keep only the calls"),
    ("coverage --runtime /usr", "compare hrr's list of calls with a runtime's exports"),
    ("doctor", "see why a replay finds no GPU"),
    (
        "doctor --self-test --gpu soft",
        "capture and replay built-in programs; without --gpu, on your card",
    ),
    ("preload", "for a launcher that hrr cannot wrap"),
    ("completions bash > hrr.bash", "then source that file"),
    ("man > hrr.1", "then read it with man -l"),
];

const EXIT_STATUS: &str = "Exit status of replay, roundtrip, check, diff and report:
  0 all is well   1 a difference or a finding   2 could not run   3 neither, but incomplete";

/// The examples of these commands, at most `most` for each.
fn examples(commands: &[&str], most: usize) -> String {
    let of = |name: &str| {
        EXAMPLES
            .iter()
            .filter(|(line, _)| line.split(' ').next() == Some(name))
            .take(most)
            .collect::<Vec<_>>()
    };
    let all: Vec<_> = commands.iter().flat_map(|name| of(name)).collect();
    let width = all.iter().map(|(line, _)| line.len()).max().unwrap_or(0);
    all.iter().fold("Examples:".into(), |text, (line, what)| {
        format!("{text}\n  hrr {line:width$}  # {what}")
    })
}

/// The command line, with examples in each command's help.
pub fn command() -> Command {
    let overview =
        format!("{}\n\n{EXIT_STATUS}", examples(&["capture", "replay", "roundtrip", "check"], 1));
    Hrr::command().after_help(overview).mut_subcommands(|command| {
        let own = examples(&[command.get_name()], usize::MAX);
        command.after_help(own)
    })
}

/// The command line without its hidden commands.
fn shown() -> Command {
    let all = command();
    let commands = all.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    Command::new("hrr")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommands(commands)
}

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<u8> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown(), "hrr", &mut script);
    Ok(io::stdout().write_all(&script).map(|()| 0)?)
}

/// One page, with a section for each command.
pub fn man() -> anyhow::Result<u8> {
    let (mut page, all) = (Vec::new(), shown().disable_help_subcommand(true));
    let whole = clap_mangen::Man::new(all.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    writeln!(page, ".SH \"EXIT STATUS\"\n.nf\n{EXIT_STATUS}\n.fi")?;
    for command in all.get_subcommands() {
        let (name, mut options) = (command.get_name(), Vec::new());
        clap_mangen::Man::new(command.clone()).render_options_section(&mut options)?;
        let options = String::from_utf8_lossy(&options).replace(".SH", ".SS");
        let (about, examples) = (
            command.get_about().cloned().unwrap_or_default(),
            examples(&[name], usize::MAX).replace('-', "\\-"),
        );
        writeln!(
            page,
            ".SH \"HRR {}\"\n{about}.\n.PP\n.nf\n{examples}\n.fi\n{}",
            name.to_uppercase(),
            options.trim_end()
        )?;
    }
    Ok(io::stdout().write_all(&page).map(|()| 0)?)
}
