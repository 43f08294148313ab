//! Copies that mean something else because their stream was being captured into a graph.

use std::collections::HashMap;

use hrr_api::{Effect, Invocation};
use hrr_format::Call;

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::CallRef;
use crate::model::WorkKey;

#[derive(Default)]
pub struct CapturedCopies {
    /// The last captured copy from each address.
    sources: HashMap<u64, (u64, WorkKey)>,
}

impl CapturedCopies {
    /// Takes in a call that went into a graph.
    pub fn follow(&mut self, call: &Call, invocation: Invocation, checked: &mut CheckReport) {
        let work = WorkKey { function: call.function, kernel: 0, stack: call.stack };
        self.sources.extend(invocation.transfer().map(|it| (it.from.base, (call.number, work))));
        if !invocation.has(|it| matches!(it, Effect::BlocksForHost)) {
            return;
        }
        let kind = FindingKind::BlockingInCapture;
        checked.add(FindingKey::of(kind, true, work, None), [call.number, 0], || {
            let what = "a blocking copy was made on a stream that was being captured into a graph";
            let why =
                "the copy becomes a node of the graph, and the call returns with nothing copied";
            Finding {
                why: Some(why.into()),
                fix: Some("make the copy before the capture begins or after it ends".into()),
                ..Finding::new(kind, true, CallRef::call(call.number), what.into())
            }
        });
    }

    /// Reports a source that changed before its graph's first launch. The program may mean that.
    pub fn changed_source(&self, at: u64, size: u64, checked: &mut CheckReport) {
        let Some(&(copy, work)) = self.sources.get(&at) else { return };
        let kind = FindingKind::ChangedSource;
        checked.add(FindingKey::of(kind, false, work, None), [copy, 0], || {
            let what = format!(
                "the {size} B of host memory that this copy reads changed between its capture and the graph's first launch"
            );
            Finding {
                why: Some("a graph keeps the address of a copy's source, and reads it at each launch".into()),
                fix: Some("keep that memory, with its bytes, for as long as the graph".into()),
                ..Finding::new(kind, false, CallRef::call(copy), what)
            }
        });
    }
}
