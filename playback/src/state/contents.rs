//! A payload's bytes: read ahead if they are few enough, and else taken from the trace in pieces.

use std::sync::Arc;

use hrr_format::{Error, Payload, Trace, Value};

const LARGEST_HELD: u64 = 16 << 20;

/// The bytes of a [`hrr_api::Kind::Data`] value, which are in the record or in a payload.
pub fn data_bytes(trace: &Trace, value: &Value) -> Result<Vec<u8>, Error> {
    match value {
        Value::Payload(payload) => trace.read(payload),
        other => Ok(other.bytes().to_vec()),
    }
}

#[derive(Clone)]
pub struct Contents {
    trace: &'static Trace,
    payload: Arc<Payload>,
    held: Option<Arc<Vec<u8>>>,
}

impl Contents {
    pub fn read(trace: &'static Trace, payload: &Payload) -> Result<Self, Error> {
        let holds = payload.size() <= LARGEST_HELD && trace.has_bytes(payload);
        let held = holds.then(|| trace.read(payload)).transpose()?.map(Arc::new);
        Ok(Self { trace, payload: Arc::new(payload.clone()), held })
    }

    pub fn size(&self) -> usize {
        self.payload.size() as usize
    }

    /// False if the trace has only the hashes of the bytes.
    pub fn has_bytes(&self) -> bool {
        self.held.is_some() || self.trace.has_bytes(&self.payload)
    }

    /// How many bytes are kept in memory.
    pub fn held(&self) -> usize {
        self.held.as_ref().map_or(0, |bytes| bytes.len())
    }

    /// Drops the bytes that were read ahead. Later visits read them from the trace again.
    pub fn unload(&mut self) {
        self.held = None;
    }

    /// Visits the bytes in order, each piece with its offset. The trace must have the bytes.
    pub fn visit(&self, mut visit: impl FnMut(usize, &[u8])) -> Result<(), Error> {
        if let Some(bytes) = &self.held {
            visit(0, bytes);
            return Ok(());
        }
        let mut offset = 0;
        for chunk in self.trace.chunks(&self.payload) {
            let chunk = chunk?;
            visit(offset, &chunk);
            offset += chunk.len();
        }
        Ok(())
    }

    /// Whether `chunk` equals the recorded chunk at `offset`.
    pub fn matches(&self, offset: usize, chunk: &[u8]) -> Result<bool, Error> {
        match &self.held {
            Some(bytes) => Ok(bytes[offset..][..chunk.len()] == *chunk),
            None => self.trace.matches(&self.payload, offset as u64, chunk),
        }
    }
}
