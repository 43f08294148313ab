//! Writes a new trace from the calls of another.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::seal::seal;
use crate::model::{Call, End, Exit, Flow, Location, NO_THREAD, Note};
use crate::read::Trace;
use crate::write::{Keep, ThreadLog, Writer};

/// Adds calls to a new trace, either copied from a source trace or made by the caller.
pub struct TraceBuilder<'a> {
    source: &'a Trace,
    pub writer: &'a Writer,
    /// The new trace's logs, by the source's thread numbers.
    logs: HashMap<u32, ThreadLog<'a>>,
    /// The latest start of a call so far. No later call may start before it.
    time: u64,
    calls: u64,
}

impl TraceBuilder<'_> {
    /// Writes a trace into the empty file at `path`, with the calls that `fill` adds. The new trace
    /// belongs to no set, even if `source` does.
    pub fn write<T>(
        source: &Trace,
        path: &Path,
        fill: impl FnOnce(&mut TraceBuilder) -> io::Result<T>,
    ) -> io::Result<T> {
        let writer = Writer::begin(path, source.header.process.clone())?;
        source.header.device.iter().try_for_each(|device| writer.note_device(device.clone()))?;
        if source.header.digests_only {
            writer.note_digests_only()?;
        }
        if source.header.all_code {
            writer.note_all_code()?;
        }
        if source.header.no_data {
            writer.note(&Note { no_data: Some(true), ..Note::default() })?;
        }
        let result = fill(&mut TraceBuilder {
            source,
            writer: &writer,
            logs: HashMap::new(),
            time: 0,
            calls: 0,
        })?;
        drop(writer);
        Ok(result)
    }

    /// Seals the trace that [`Self::write`] wrote. If `end` is `None`, its run exited with 0.
    pub fn seal(path: &Path, end: Option<End>) -> io::Result<()> {
        seal(path, end.unwrap_or(End { exit: Exit::Code(0), missed: Vec::new(), timeout: None }))
    }

    /// How many calls have been added.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Copies a call of the source. Returns its new number.
    pub fn copy(&mut self, call: Call) -> io::Result<u64> {
        self.copy_with(call, None)
    }

    /// Copies a call of the source, with `readback`, if given, in place of the bytes that it read
    /// back. Returns the call's new number.
    pub fn copy_with(&mut self, mut call: Call, readback: Option<&[u8]>) -> io::Result<u64> {
        let (source, writer) = (self.source, self.writer);
        call.args.iter_mut().try_for_each(|value| writer.import_value(value, source))?;
        let data = call.outcome.iter_mut().flat_map(|outcome| &mut outcome.data);
        for (flow, payload) in data.filter_map(|data| Some((data.flow, data.payload.as_mut()?))) {
            *payload = match readback.filter(|_| flow == Flow::Readback) {
                Some(bytes) if source.has_bytes(payload) => writer.store(bytes)?,
                Some(bytes) => writer.store_as(bytes, Keep::Digests)?,
                None => writer.import(payload, source)?,
            };
        }
        let locations =
            source.stacks().with_library(call.stack).map(|it: &Location| writer.location(it));
        call.stack = writer.stack(&locations.collect::<Result<_, _>>()?)?;
        self.add(&source.functions()[call.function], &call)
    }

    /// Adds a call whose payloads [`Self::writer`] has stored. Returns its number.
    pub fn add(&mut self, function: &str, call: &Call) -> io::Result<u64> {
        let writer = self.writer;
        let open = || if call.thread == NO_THREAD { writer.threadless() } else { writer.thread() };
        self.time = self.time.max(call.start_ns);
        let log = self.logs.entry(call.thread).or_insert_with(open);
        log.copy(writer.function(function)?, call, self.time)?;
        self.calls += 1;
        Ok(self.calls)
    }
}
