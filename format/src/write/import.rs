//! Copies payloads from another trace.

use std::io;

use super::store::Keep;
use super::writer::Writer;
use crate::model::{CHUNK, Payload, Value};
use crate::read::Trace;

impl Writer {
    /// Stores a payload of the trace `from` in this one, and returns the new payload. A payload
    /// that is only promised or only hashed stays so. A trace marked `no_data` gives zeros.
    pub(crate) fn import(&self, payload: &Payload, from: &Trace) -> io::Result<Payload> {
        let len = payload.size();
        if from.is_promised(payload) {
            return Ok(self.promise(len)?.payload());
        } else if from.header.no_data {
            return self.store.put_filled(len, Keep::Settled, |_, into| into.fill(0));
        } else if !from.has_bytes(payload) {
            let hash = |nth| from.nth_hash(payload, nth).map_err(io::Error::other);
            return self.store.put_hashes(len, hash);
        }
        let mut failure = None;
        let read = |offset: u64, into: &mut [u8]| {
            let chunk = from.nth_chunk(payload, offset / CHUNK as u64);
            chunk
                .map(|chunk| into.copy_from_slice(&chunk))
                .map_err(|error| failure = Some(error))
                .is_ok()
        };
        let stored = self.store.put_in_order(len, read)?;
        let why = || {
            failure.map_or("a payload could not be copied".into(), |it| format!("the trace {it}"))
        };
        stored.ok_or_else(|| io::Error::other(why()))
    }

    /// Replaces every payload within `value` by the result of [`Self::import`].
    pub(crate) fn import_value(&self, value: &mut Value, from: &Trace) -> io::Result<()> {
        match value {
            Value::Payload(payload) => self.import(payload, from).map(|new| *payload = new),
            Value::List(items) => {
                items.iter_mut().try_for_each(|item| self.import_value(item, from))
            }
            _ => Ok(()),
        }
    }
}
