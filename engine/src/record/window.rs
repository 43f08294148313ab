//! `hrr capture` of a part of a run: the flags, and cutting the trace down to that part.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Context;
use hrr_analysis::Cut;
use hrr_api::{Function, HostAct};
use hrr_format::run::Window;
use hrr_format::{Call, Exit, NO_THREAD, Outcome, Platform};

use crate::destination::write_whole;
use crate::rewrite::rewrite;
use crate::set;

#[derive(clap::Args)]
#[command(next_help_heading = "A window of a long run")]
pub struct Flags {
    /// Record only these launches, such as 9000..9100, and what follows each
    #[arg(long, value_name = "RANGE", value_parser = numbers, group = "window")]
    launches: Option<RangeInclusive<u64>>,
    /// Record only a range of ROCTX or NVTX with this name, which may end in *
    #[arg(long, value_name = "NAME", group = "window")]
    range: Option<String>,
    /// Which of those ranges, such as 5000 or 5000..5002 [default: 1]
    #[arg(long, value_name = "RANGE", value_parser = numbers, requires = "range")]
    nth: Option<RangeInclusive<u64>>,
    /// Keep only the last N of those ranges, however the run ends
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), requires = "range", conflicts_with_all = ["nth", "max_size"])]
    keep_last: Option<u32>,
    /// Record from when hrr gets SIGUSR1 until it gets another
    #[arg(long, group = "window")]
    on_signal: bool,
}

fn numbers(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    crate::args::calls(text).or(Err("give a number from 1, such as 41, or a range such as 41..60"))
}

impl Flags {
    pub fn wanted(&self) -> Option<Window> {
        let (first, last) = self.nth.clone().map_or((1, 1), RangeInclusive::into_inner);
        let ranges = self.range.clone().map(|name| match self.keep_last {
            Some(count) => Window::Last(count.into(), name),
            None => Window::Ranges(first, last, name),
        });
        let launches = self.launches.clone().map(|it| Window::Launches(*it.start(), *it.end()));
        ranges.or(launches).or(self.on_signal.then_some(Window::Signalled))
    }
}

pub fn why_never_open(wanted: &Window) -> String {
    match wanted {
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

pub fn cut(path: &Path, output: &Path, force: bool) -> anyhow::Result<()> {
    let mut trace = set::open(path)?;
    let cut = Cut::of(&trace).with_context(|| path.display().to_string())?;
    let cut = cut.context("the window never opened; capture it again")?;
    // How the run ended later says nothing of the window.
    for end in trace.header.end.iter_mut().filter(|_| cut.is_closed) {
        (end.exit, end.timeout) = (Exit::Code(0), None);
    }
    let (functions, worker) = (Function::all_of(&trace), std::cell::Cell::new(None));
    let copy = |draft: &mut hrr_format::TraceBuilder, call: Call| {
        let function = functions[call.function];
        if cut.keeps(call.number)
            && function.is_none_or(|it| it.host_act() != Some(HostAct::Window))
        {
            worker.set(
                Some(call.thread)
                    .filter(|it| {
                        *it != NO_THREAD
                            && function.is_some_and(|it| it.spec.name.contains("Launch"))
                    })
                    .or(worker.get()),
            );
            draft.copy(call)?;
        }
        Ok(())
    };
    // Work that faults after the window has closed must still get to do so.
    let wait = |draft: &mut hrr_format::TraceBuilder| {
        let name = if trace.header.process.platform == Platform::Amd {
            "hipDeviceSynchronize"
        } else {
            "cuCtxSynchronize"
        };
        let call = |thread| Call { thread, outcome: Some(Outcome::default()), ..Call::default() };
        worker
            .get()
            .filter(|_| cut.is_closed)
            .map_or(Ok(()), |thread| draft.add(name, &call(thread)).map(drop))
    };
    write_whole(output, force, |file| Ok(rewrite(&trace, file.path(), copy, wait)?))
}
