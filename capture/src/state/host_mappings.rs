//! Host memory that the program makes and maps itself, with `cuMemCreate` or `hipMemCreate`.

use std::collections::HashSet;
use std::ops::Range;

use hrr_api::{Effect, Invocation, Ranges};

use crate::sys::maps::mapping_at;

#[derive(Default)]
pub struct HostMappings {
    /// The handles of physical memory on the host.
    backings: HashSet<u64>,
    mapped: Ranges<()>,
}

impl HostMappings {
    /// Takes in a successful call. Returns the mappings whose access it has set, each with whether
    /// the host can now read it.
    pub fn follow(&mut self, call: Invocation) -> Vec<(Range<u64>, bool)> {
        match *call.function.spec.effects {
            [Effect::CreatesBacking] if call.asks_for_host_memory() => {
                _ = self.backings.insert(call.number(0))
            }
            [Effect::CreatesBacking] => _ = self.backings.remove(&call.number(0)),
            [Effect::Maps { at, len, backing }]
                if self.backings.contains(&call.number(backing)) =>
            {
                self.mapped.insert(call.number(at), call.number(len), ());
            }
            [Effect::Permits { at, len }] => {
                let start = call.number(at);
                let all = self.mapped.overlapping(start, start.saturating_add(call.number(len)));
                let is_readable = |at| mapping_at(at).is_some_and(|it| it.is_readable);
                return all.map(|it| (it.start..it.end, is_readable(it.start))).collect();
            }
            _ => _ = call.unmapped().map(|it| self.mapped.remove_all(it.start, it.end)),
        }
        Vec::new()
    }
}
