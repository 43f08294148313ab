//! Launches that a thread sets up in steps: `hipConfigureCall` names the stream, and a later
//! `hipLaunchByPtr` on the same thread runs the kernel there.

use std::collections::BTreeMap;

use crate::call::Invocation;
use crate::spec::Effect;

/// The streams of the launch that each thread last configured.
#[derive(Clone, Debug, Default)]
pub struct PendingLaunch(BTreeMap<u32, Vec<u64>>);

impl PendingLaunch {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Takes in a successful call. It must be given every call that configures a launch.
    pub fn follow(&mut self, thread: u32, call: Invocation) {
        if call.has(|effect| matches!(effect, Effect::Configures)) {
            self.0.insert(thread, call.streams());
        }
    }

    /// The streams that a call's work goes on. Unlike [`Invocation::streams`], this is right for
    /// the last step of a launch too. That has no stream if its thread configured none.
    pub fn streams(&self, thread: u32, call: Invocation) -> Vec<u64> {
        match call.has(|effect| matches!(effect, Effect::LaunchesAsConfigured)) {
            true => self.0.get(&thread).cloned().unwrap_or_default(),
            false => call.streams(),
        }
    }
}
