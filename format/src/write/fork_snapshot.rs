//! Carries calls from a process's trace into that of its forked child.

use crate::edit::builder::carry;
use std::io;

use memmap2::Mmap;

use crate::read::merge::Calls;
use crate::read::trace::Index;
use crate::{Moment, Promise, ThreadLog, Trace, Value, Writer};

/// A trace as it was at a fork. It can be read even after the file is removed.
pub struct ForkSnapshot {
    pub(crate) file: Mmap,
    /// The first order number that was given out after the fork.
    pub(crate) order: u64,
}

impl ForkSnapshot {
    /// Copies the calls to the functions that `wanted` accepts, which must have no host data.
    /// `writer` is new, and gets the parent's device and its numbers for functions.
    /// Returns the arguments that the parent had only promised, each with its call's outputs.
    /// `was_promised` knows those by their outputs, since the parent may have stored them by now.
    pub fn pass_on(
        self,
        writer: &Writer,
        log: &mut ThreadLog,
        wanted: impl Fn(&str) -> bool,
        was_promised: impl Fn(&[Value]) -> bool,
    ) -> io::Result<Vec<(Vec<Value>, Promise)>> {
        // The parent writes on, and a segment's head may be read while it changes.
        let index = (0..100).find_map(|_| {
            Index::build(&self.file, None).ok().filter(|index| index.damage.is_none())
        });
        let index = index.ok_or_else(|| io::Error::other("the parent's trace cannot be read"))?;
        let parent = Trace::indexed(self.file, index).map_err(io::Error::other)?;
        parent.header.device.iter().try_for_each(|device| writer.describe(device.clone()))?;
        parent.functions().iter().try_for_each(|name| writer.function(name).map(drop))?;
        let mut promised = Vec::new();
        for call in Calls::new(&parent).before(self.order) {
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
                    _ => carry(value, &parent, writer)?,
                }
            }
            outcome.outputs.iter_mut().try_for_each(|value| carry(value, &parent, writer))?;
            log.enter(call.function, &call.args)?;
            log.leave(outcome, Moment::Entry)?;
        }
        Ok(promised)
    }
}
