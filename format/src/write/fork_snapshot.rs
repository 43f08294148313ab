//! Copies calls from a process's trace into the trace of its forked child.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::Mmap;

use super::store::Promise;
use super::thread_log::{Moment, ThreadLog};
use super::writer::Writer;
use crate::model::Value;
use crate::read::{Merge, Trace};
use crate::wire::mapping;

/// The parent's trace as it was at a fork. It stays readable even if the file is removed.
pub struct ForkSnapshot {
    file: Mmap,
    /// The first order number that was given out after the fork.
    order: u64,
}

impl Writer {
    /// Takes a snapshot of the parent's trace, in a child that has just been forked. This is the
    /// only method that a child may call on its parent's writer.
    pub fn fork_snapshot(&self) -> io::Result<ForkSnapshot> {
        let file = mapping::read_only(&self.allocator.open()?)?;
        Ok(ForkSnapshot { file, order: self.timeline.next_order.load(Relaxed) })
    }
}

impl ForkSnapshot {
    /// Copies the calls of the functions that `wanted` accepts, which must move no host data.
    /// `writer` must be new. It gets the parent's device, and the parent's numbers for functions.
    ///
    /// An argument that was only promised at the fork becomes a promise in the child too. Those
    /// promises are returned, each with the outputs of its call. The parent may have stored such an
    /// argument since, so `was_promised` identifies these calls by their outputs.
    pub fn copy_into(
        self,
        writer: &Writer,
        log: &mut ThreadLog,
        wanted: impl Fn(&str) -> bool,
        was_promised: impl Fn(&[Value]) -> bool,
    ) -> io::Result<Vec<(Vec<Value>, Promise)>> {
        let parent = Trace::from_live_mapping(self.file)?;
        parent.header.device.iter().try_for_each(|device| writer.note_device(device.clone()))?;
        parent.functions().iter().try_for_each(|name| writer.function(name).map(drop))?;
        let mut promised = Vec::new();
        for call in Merge::new(&parent).before(self.order) {
            let mut call = call.map_err(io::Error::other)?;
            let is_wanted = parent.functions().get(call.function).is_some_and(|name| wanted(name));
            let Some(outcome) = call.outcome.as_mut().filter(|_| is_wanted) else { continue };
            for value in &mut call.args {
                match value {
                    Value::Payload(payload)
                        if was_promised(&outcome.outputs) || parent.is_promised(payload) =>
                    {
                        let promise = writer.promise(payload.size())?;
                        *payload = promise.payload();
                        promised.push((outcome.outputs.clone(), promise));
                    }
                    _ => writer.import_value(value, &parent)?,
                }
            }
            outcome.outputs.iter_mut().try_for_each(|value| writer.import_value(value, &parent))?;
            log.enter(call.function, &call.args)?;
            log.leave(outcome, Moment::Entry)?;
        }
        Ok(promised)
    }
}
