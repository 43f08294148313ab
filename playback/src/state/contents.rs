//! A payload's bytes: read ahead if they are few enough, and else taken from the trace in pieces.

use std::sync::Arc;

use hrr_format::{Error, Payload, Trace};

const LARGEST_HELD: u64 = 16 << 20;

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

    /// False if the trace has only its hashes.
    pub fn has_bytes(&self) -> bool {
        self.held.is_some() || self.trace.has_bytes(&self.payload)
    }

    /// How many bytes it keeps in memory.
    pub fn held(&self) -> usize {
        self.held.as_ref().map_or(0, |bytes| bytes.len())
    }

    pub fn let_go(&mut self) {
        self.held = None;
    }

    /// Visits the bytes in order, each piece with its offset. There must be some.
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

    /// Whether this is the chunk at `offset`.
    pub fn matches(&self, offset: usize, chunk: &[u8]) -> Result<bool, Error> {
        match &self.held {
            Some(bytes) => Ok(bytes[offset..][..chunk.len()] == *chunk),
            None => self.trace.matches(&self.payload, offset as u64, chunk),
        }
    }
}
