//! Cuts some calls into a trace of their own.
//!
//! A replay saves the memory before and after the calls. The new trace sets up what they need,
//! uploads the memory from before, makes the calls, and expects to read back the memory from after.

use std::collections::BTreeSet;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use hrr_analysis::Slice;
use hrr_api::{Api, HostRecord, OwnCall, Piece, Pieces};
use hrr_format::{Call, Data, Flow, NO_THREAD, Outcome, Trace, TraceBuilder, Value};
use hrr_playback::{Area, Moment, Saved, Settings, Snapshots};

use super::snapshots::{notify_of_departure, require_call};
use crate::error::{Error, Result};
use crate::files::{Output, TraceSet, copy_calls};
use crate::frontend::Frontend;
use crate::process::run_alone;
use crate::replay::Target;

/// Any address of ordinary memory will do for the host's side of a copy.
const HOST: u64 = 4096;

// The `kind` argument of a copy to or from a symbol.
const HOST_TO_DEVICE: u64 = 1;
const DEVICE_TO_HOST: u64 = 2;

/// The new trace.
pub struct Extracted {
    pub path: PathBuf,
    pub calls: u64,
    pub file_bytes: u64,
    /// The calls ended the replay, so the new trace reads nothing back.
    pub has_faulted: bool,
    /// The memory that it restores includes variables of the code.
    pub has_variables: bool,
    /// The calls that restore the memory. The extracted calls follow them.
    pub restoring: Range<u64>,
    settings: Settings,
}

impl Extracted {
    /// Replays the new trace, and returns the first call that does not do as in the whole replay.
    pub fn first_difference(&self, frontend: &dyn Frontend) -> Result<Option<u64>> {
        let set = TraceSet::open_one(&self.path)?;
        let settings = Settings { stop_after: Some(u64::MAX), ..self.settings.clone() };
        let pass = run_alone(frontend, set.first(), settings)?;
        Ok(pass.first_doubt().or(pass.ended_in()))
    }
}

pub fn extract(
    frontend: &dyn Frontend,
    name: &Path,
    range: RangeInclusive<u64>,
    target: &Target,
    output: Output,
) -> Result<Extracted> {
    let set = TraceSet::open_one(name)?;
    let (member, first) = (set.first(), *range.start());
    let trace = &member.trace;
    require_call(trace, first)?;
    let slice = Slice::of(trace, first, *range.end())?;
    let (calls, last) = (slice.calls_in(range.clone()), slice.last_call);
    if slice.optional_calls().last().is_none_or(|last| *last < first) {
        return Err(Error::NothingToExtract);
    }
    let settings = target.settings(frontend, trace)?;
    let (needed, mut areas) = (slice.with_dependencies(calls.iter().copied()), slice.areas(&calls));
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

    let ((calls, restoring), has_faulted) = output.write(|file| {
        let pass = run_alone(
            frontend,
            member,
            Settings { snapshots, stop_after: Some(last), ..settings.clone() },
        )?;
        if let Some(call) = pass.ended_in().filter(|_| !pass.has_saved(first - 1)) {
            return Err(Error::EndedBeforeCalls(call));
        }
        notify_of_departure(frontend, &pass);
        // Pinned memory that only copies use has its bytes in those calls.
        let saved = [first - 1, last].map(|after| {
            pass.saved(Moment::AfterCall(after))
                .filter(|it| it.is_tracked || !it.is_on_host)
                .collect::<Vec<_>>()
        });
        let allocating_calls =
            saved.iter().flatten().filter_map(|it| slice.allocating_call(it.area.start));
        let kept = slice.with_dependencies(
            calls
                .iter()
                .copied()
                .chain(allocating_calls)
                .chain(variables.iter().map(|it| it.made_by)),
        );
        Ok((write(trace, file.path(), &kept, first, saved)?, pass.ended_in().is_some()))
    })?;
    let file_bytes = output.path.metadata()?.len();
    Ok(Extracted {
        path: output.path.into(),
        calls,
        file_bytes,
        has_faulted,
        has_variables: !variables.is_empty(),
        restoring,
        settings,
    })
}

/// Adds hrr's own calls to the new trace, on the thread of the extracted calls.
struct OwnCalls {
    /// The trace's. The last reaches the memory of all, and the first has registered variables.
    apis: Vec<&'static Api>,
    thread: u32,
}

fn add(
    builder: &mut TraceBuilder,
    name: &str,
    thread: u32,
    args: Vec<Value>,
    data: Vec<Data>,
) -> io::Result<()> {
    let outcome = Some(Outcome { data, ..Outcome::default() });
    builder.add(name, &Call { thread, args, outcome, ..Call::default() }).map(drop)
}

impl OwnCalls {
    fn call(
        &self,
        builder: &mut TraceBuilder,
        call: OwnCall,
        args: &[u64],
        data: Vec<Data>,
    ) -> io::Result<()> {
        let name = self
            .apis
            .iter()
            .rev()
            .find_map(|api| api.own_name(call))
            .ok_or(io::ErrorKind::Unsupported)?;
        add(builder, name, self.thread, args.iter().copied().map(Value::Number).collect(), data)
    }

    fn wait(&self, builder: &mut TraceBuilder) -> io::Result<()> {
        let mut waits = self.apis.iter().filter_map(|api| api.own_name(OwnCall::SynchronizeDevice));
        waits.try_for_each(|name| add(builder, name, self.thread, Vec::new(), Vec::new()))
    }

    /// Uploads saved memory, or reads it back.
    fn copy(&self, builder: &mut TraceBuilder, flow: Flow, saved: Saved) -> io::Result<()> {
        let (Area { start, len, is_symbol }, payload) =
            (saved.area, builder.writer.store(saved.bytes)?);
        if saved.is_tracked && flow == Flow::Upload {
            let contents = Pieces(&[Piece::store(start, len, Value::Payload(payload))]);
            let record = HostRecord::Tracks { at: start, size: len, is_pageable: false, contents };
            return add(builder, record.name(), NO_THREAD, record.args(), Vec::new());
        }
        let data = vec![Data::new(flow, Some(payload))];
        let (call, args): (_, &[u64]) = match flow {
            Flow::Readback if saved.is_tracked => {
                let record = HostRecord::ReadsBack { at: start, size: len };
                return add(builder, record.name(), NO_THREAD, record.args(), data);
            }
            Flow::Readback if is_symbol => {
                (OwnCall::DownloadFromSymbol, &[HOST, start, len, 0, DEVICE_TO_HOST])
            }
            Flow::Readback => (OwnCall::Download, &[HOST, start, len]),
            Flow::Upload if is_symbol => {
                (OwnCall::UploadToSymbol, &[start, HOST, len, 0, HOST_TO_DEVICE])
            }
            Flow::Upload => (OwnCall::Upload, &[start, HOST, len]),
        };
        self.call(builder, call, args, data)
    }
}

/// Writes the `kept` calls, with uploads before call `first` and readbacks at the end. Returns how
/// many calls the new trace has, and which of them restore the memory.
fn write(
    trace: &Trace,
    path: &Path,
    kept: &BTreeSet<u64>,
    first: u64,
    [before, after]: [Vec<Saved>; 2],
) -> io::Result<(u64, Range<u64>)> {
    let mut own = OwnCalls { apis: Api::all_of(trace), thread: 1 };
    let (mut before, mut restoring) = (Some(before), 0..0);
    let calls = TraceBuilder::write(trace, path, |builder| {
        copy_calls(trace, kept, builder, |builder, call| {
            own.thread = if call.thread == NO_THREAD { own.thread } else { call.thread };
            let Some(saved) = before.take_if(|_| call.number >= first) else { return Ok(()) };
            let start = builder.calls() + 1;
            if !saved.is_empty() {
                saved.into_iter().try_for_each(|it| own.copy(builder, Flow::Upload, it))?;
                own.wait(builder)?;
            }
            restoring = start..builder.calls() + 1;
            Ok(())
        })?;
        own.wait(builder)?;
        after.into_iter().try_for_each(|it| own.copy(builder, Flow::Readback, it))?;
        Ok(builder.calls())
    })?;
    TraceBuilder::seal(path, None).map(|()| (calls, restoring))
}
