//! Writes a new trace from the calls of another.

use crate::Keep;
use crate::model::notes::Note;
use std::collections::HashMap;
use std::io;
use std::path::Path;

use crate::{
    CHUNK, Call, End, Exit, Location, NO_THREAD, Payload, ThreadLog, Trace, Value, Writer,
};

/// Stores a payload of one trace in another. A trace that is marked as having no data gives zeros.
fn carry_payload(payload: &mut Payload, from: &Trace, to: &Writer) -> io::Result<()> {
    if from.is_promised(payload) {
        *payload = to.promise(payload.size())?.payload();
        return Ok(());
    } else if from.header.no_data {
        let zeros = to.take(payload.size(), Keep::Settled, &|_, into| {
            into.fill(0);
            true
        })?;
        *payload = zeros.ok_or_else(|| io::Error::other("a payload could not be written"))?;
        return Ok(());
    } else if !from.has_bytes(payload) {
        *payload = to.store.take_hashes(payload.size(), |nth| {
            from.nth_hash(payload, nth).map_err(io::Error::other)
        })?;
        return Ok(());
    }

    let mut failure = None;
    let read = |offset: u64, into: &mut [u8]| {
        let chunk = from.nth_chunk(payload, offset / CHUNK as u64);
        chunk
            .map(|chunk| into.copy_from_slice(&chunk))
            .map_err(|error| failure = Some(error))
            .is_ok()
    };
    let stored = to.store_from(payload.size(), read)?;
    let why =
        || failure.map_or("a payload could not be copied".into(), |it| format!("the trace {it}"));
    *payload = stored.ok_or_else(|| io::Error::other(why()))?;
    Ok(())
}

/// The same for all that an argument holds.
pub(crate) fn carry(value: &mut Value, from: &Trace, to: &Writer) -> io::Result<()> {
    match value {
        Value::Payload(payload) => carry_payload(payload, from, to),
        Value::List(items) => items.iter_mut().try_for_each(|item| carry(item, from, to)),
        _ => Ok(()),
    }
}

pub struct TraceBuilder<'a> {
    source: &'a Trace,
    pub writer: &'a Writer,
    logs: HashMap<u32, ThreadLog<'a>>,
    time: u64,
    calls: u64,
}

impl TraceBuilder<'_> {
    /// Fills the empty file at `path`. It stands alone, whatever set `source` is of.
    pub fn write<T>(
        source: &Trace,
        path: &Path,
        fill: impl FnOnce(&mut TraceBuilder) -> io::Result<T>,
    ) -> io::Result<T> {
        let writer = Writer::begin(path, source.header.process.clone())?;
        source.header.device.iter().try_for_each(|device| writer.describe(device.clone()))?;
        source.header.digests_only.then(|| writer.note_digests_only()).transpose()?;
        source.header.all_code.then(|| writer.note_all_code()).transpose()?;
        source
            .header
            .no_data
            .then(|| writer.note(&Note { no_data: Some(true), ..Note::default() }))
            .transpose()?;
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

    /// Ends what [`Self::write`] wrote, as a run that went well unless `end` says otherwise.
    pub fn seal(path: &Path, end: Option<End>) -> io::Result<()> {
        crate::seal(
            path,
            end.unwrap_or(End { exit: Exit::Code(0), missed: Vec::new(), timeout: None }),
        )
    }

    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Copies a call of the source. Returns its new number.
    pub fn copy(&mut self, call: Call) -> io::Result<u64> {
        self.copy_with(call, None)
    }

    /// The same, with other bytes for what it read back.
    pub fn copy_with(&mut self, mut call: Call, readback: Option<&[u8]>) -> io::Result<u64> {
        let (source, writer) = (self.source, self.writer);
        call.args.iter_mut().try_for_each(|value| carry(value, source, writer))?;
        let data = call.outcome.iter_mut().flat_map(|outcome| &mut outcome.data);
        for (flow, payload) in data.filter_map(|data| Some((data.flow, data.payload.as_mut()?))) {
            let Some(bytes) = readback.filter(|_| flow == crate::Flow::Readback) else {
                carry_payload(payload, source, writer)?;
                continue;
            };
            let keep = if source.has_bytes(payload) { Keep::Settled } else { Keep::Digests };
            let new = writer.take(bytes.len() as u64, keep, &|at, into| {
                into.copy_from_slice(&bytes[at as usize..][..into.len()]);
                true
            })?;
            *payload = new.ok_or_else(|| io::Error::other("a payload could not be written"))?;
        }
        let locations = source.stacks().get(call.stack).map(|it: &Location| writer.location(it));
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
