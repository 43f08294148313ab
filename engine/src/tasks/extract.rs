//! `hrr extract`: a replay saves the memory before and after some calls. The new trace sets up what
//! they need, uploads the first, makes the calls, and reads back the second.

use std::collections::BTreeSet;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::bail;
use hrr_analysis::Slice;
use hrr_format::{Call, Data, Flow, Outcome, Platform, Trace, TraceBuilder, Value};
use hrr_playback::{Area, Pass, Saved, Settings, Snapshots};

use crate::args::{Device, Machine};
use crate::destination::write_whole;
use crate::output::{count, say};
use crate::set::Set;
use crate::{passes, replay};

/// Any address of ordinary memory will do for the host's side of a copy.
const HOST: u64 = 4096;

#[derive(clap::Args)]
pub struct Extract {
    /// A file that `hrr capture` wrote
    trace: PathBuf,
    /// The number of a launch in `hrr dump`, or a range of calls such as 41..60
    #[arg(long, value_name = "RANGE", value_parser = crate::args::calls)]
    calls: RangeInclusive<u64>,
    /// The new trace
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    machine: Machine,
}

pub fn require_call(trace: &Trace, number: u64) -> anyhow::Result<()> {
    match trace.calls().take(number as usize).count() as u64 {
        calls if calls < number => {
            bail!("the trace ends at call {calls}; `hrr dump` shows the numbers")
        }
        _ => Ok(()),
    }
}

pub fn warn_of_doubts(pass: &Pass) {
    if let Some(call) = pass.first_doubt() {
        say!(
            "call {call} was not replayed quite as recorded, so this memory may not be what the program had"
        );
    }
}

/// Copies the calls of `trace` that are among `kept`. `before` is called ahead of each.
pub fn copy_calls(
    trace: &Trace,
    kept: &BTreeSet<u64>,
    draft: &mut TraceBuilder,
    mut before: impl FnMut(&mut TraceBuilder, &Call) -> io::Result<()>,
) -> io::Result<()> {
    for call in trace.calls().take(kept.last().map_or(0, |last| *last as usize)) {
        let call = call.map_err(io::Error::other)?;
        if kept.contains(&call.number) {
            before(draft, &call)?;
            draft.copy(call)?;
        }
    }
    Ok(())
}

/// Adds calls of hrr's own, on the thread of the calls that are cut.
struct Scribe {
    platform: Platform,
    thread: u32,
}

impl Scribe {
    fn add(
        &self,
        draft: &mut TraceBuilder,
        names: [&str; 2],
        args: Vec<Value>,
        data: Vec<Data>,
    ) -> io::Result<()> {
        let thread = if names[0].starts_with("host") { hrr_format::NO_THREAD } else { self.thread };
        let call = Call {
            thread,
            args,
            outcome: Some(Outcome { data, ..Outcome::default() }),
            ..Call::default()
        };
        draft.add(names[usize::from(self.platform == Platform::Nvidia)], &call).map(drop)
    }

    fn wait(&self, draft: &mut TraceBuilder) -> io::Result<()> {
        self.add(draft, ["hipDeviceSynchronize", "cuCtxSynchronize"], Vec::new(), Vec::new())
    }

    fn copy(
        &self,
        draft: &mut TraceBuilder,
        flow: Flow,
        Saved { area, is_tracked, bytes, .. }: Saved,
    ) -> io::Result<()> {
        let (Area { start, len, is_symbol }, payload) = (area, draft.writer.store(bytes)?);
        let numbers =
            |numbers: &[u64]| numbers.iter().copied().map(Value::Number).collect::<Vec<_>>();
        let (names, args) = match flow {
            Flow::Upload if is_tracked => {
                let change = Value::List(vec![
                    Value::Number(start),
                    Value::Number(len),
                    Value::Payload(payload),
                ]);
                let args =
                    [numbers(&[start, len, 0]), vec![Value::List(vec![change]), Value::Number(1)]]
                        .concat();
                return self.add(draft, ["hostShares"; 2], args, Vec::new());
            }
            Flow::Upload if is_symbol => {
                (["hipMemcpyToSymbol"; 2], numbers(&[start, HOST, len, 0, 1]))
            }
            Flow::Upload => (["hipMemcpyHtoD", "cuMemcpyHtoD_v2"], numbers(&[start, HOST, len])),
            Flow::Readback if is_tracked => (["hostSees"; 2], numbers(&[start, len])),
            Flow::Readback if is_symbol => {
                (["hipMemcpyFromSymbol"; 2], numbers(&[HOST, start, len, 0, 2]))
            }
            Flow::Readback => (["hipMemcpyDtoH", "cuMemcpyDtoH_v2"], numbers(&[HOST, start, len])),
        };
        self.add(draft, names, args, vec![Data::new(flow, Some(payload))])
    }
}

/// Returns how many calls the new trace has.
fn write(
    trace: &Trace,
    path: &Path,
    kept: &BTreeSet<u64>,
    first: u64,
    [before, after]: [Vec<Saved>; 2],
) -> io::Result<u64> {
    let mut scribe = Scribe { platform: trace.header.process.platform, thread: 1 };
    let mut before = Some(before);
    let calls = TraceBuilder::write(trace, path, |draft| {
        copy_calls(trace, kept, draft, |draft, call| {
            scribe.thread =
                if call.thread == hrr_format::NO_THREAD { scribe.thread } else { call.thread };
            let Some(saved) = before.take_if(|saved| call.number >= first && !saved.is_empty())
            else {
                return Ok(());
            };
            saved.into_iter().try_for_each(|it| scribe.copy(draft, Flow::Upload, it))?;
            scribe.wait(draft)
        })?;
        scribe.wait(draft)?;
        after.into_iter().try_for_each(|it| scribe.copy(draft, Flow::Readback, it))?;
        Ok(draft.calls())
    })?;
    TraceBuilder::seal(path, None).map(|()| calls)
}

pub fn command(args: &Extract) -> anyhow::Result<u8> {
    let set = Set::open_one(&args.trace)?;
    let (member, first) = (&set.members[0], *args.calls.start());
    let trace = &member.trace;
    require_call(trace, first)?;
    let slice = Slice::of(trace, first, *args.calls.end())?;
    let (calls, last) = (slice.calls_in(args.calls.clone()), slice.last_call);
    if slice.free_calls().last().is_none_or(|last| *last < first) {
        bail!(
            "there is no launch, copy or wait among those calls; `hrr dump --function Launch` shows the launches"
        );
    }
    let settings = replay::plain_settings(trace, &args.machine, args.device)?;
    let (needed, mut areas) = (slice.close(calls.iter().copied()), slice.areas(&calls));
    areas.retain(|area| !area.is_empty());
    let variables: Vec<_> = slice.variables(&needed).filter(|it| it.made_by < first).collect();
    let areas = areas.into_iter().map(|it| Area {
        start: it.start,
        len: it.end - it.start,
        is_symbol: false,
    });
    let areas = areas
        .chain(variables.iter().map(|it| Area {
            start: it.start,
            len: it.len,
            is_symbol: it.is_symbol,
        }))
        .collect();
    let snapshots = Some(Snapshots { after: vec![last, first - 1], areas, follow_pointers: true });

    let (size, has_faulted) = write_whole(&args.output, args.force, |file| {
        let pass = passes::alone(
            member,
            Settings { snapshots, stop_after: Some(last), ..settings.clone() },
        )?;
        if let Some(call) = pass.ended_in().filter(|_| !pass.has_saved(first - 1)) {
            bail!("the replay ended in call {call}, before those calls; `hrr replay` says why");
        }
        warn_of_doubts(&pass);
        // Pinned memory that only copies use has its bytes in those calls.
        let saved = [first - 1, last].map(|after| {
            pass.saved(after).filter(|it| it.is_tracked || !it.is_on_host).collect::<Vec<_>>()
        });
        let makers = saved.iter().flatten().filter_map(|it| slice.maker(it.area.start));
        let kept = slice.close(
            calls.iter().copied().chain(makers).chain(variables.iter().map(|it| it.made_by)),
        );
        Ok((write(trace, file.path(), &kept, first, saved)?, pass.ended_in().is_some()))
    })?;
    let (output, bytes) = (args.output.display(), args.output.metadata()?.len());
    say!("wrote {} to {output} ({})", count(size, "call"), count(bytes, "byte"));
    if has_faulted {
        say!("those calls ended the replay, so the new trace reads nothing back");
        return Ok(0);
    }
    let new = Set::open_one(&args.output)?;
    let pass = passes::alone(&new.members[0], Settings { stop_after: Some(u64::MAX), ..settings })?;
    let Some(call) = pass.first_doubt().or(pass.ended_in()) else {
        say!("alone, they give the same bytes as in the whole replay");
        return Ok(0);
    };
    say!(
        "alone, they differ at call {call}: a kernel is unstable, or needs state that was not saved; see `hrr replay {output}`"
    );
    Ok(3)
}
