//! Replays one trace or many. One that fails, or cannot be read, does not stop the rest.

use std::collections::HashMap;
use std::path::PathBuf;

use super::update::update;
use crate::error::{Error, Result};
use crate::files::{self, Member, TraceSet, run_of};
use crate::frontend::{Event, Frontend};
use crate::replay::{self, Baseline, Options, Results, Unread};

/// One of several parts of a suite.
#[derive(Clone, Copy)]
pub struct Shard {
    /// Counted from 1.
    pub nth: usize,
    pub count: usize,
}

pub struct Suite<'a> {
    /// Traces, sets or folders.
    pub names: &'a [PathBuf],
    pub shard: Option<Shard>,
    /// Make the bytes that truly differ the expected ones, in the traces themselves.
    pub update: bool,
    pub baseline: Option<Baseline>,
}

impl Suite<'_> {
    pub fn run(&self, frontend: &dyn Frontend, options: &Options) -> Result<Results> {
        let options =
            &Options { timing: options.timing || self.baseline.is_some(), ..options.clone() };
        let (set, unread) = match (self.names, self.shard) {
            ([only], None) if !only.is_dir() => (TraceSet::find(self.names)?, Vec::new()),
            _ => self.open()?,
        };
        let mut results = Results { unread, ..replay::replay(frontend, set, options)? };
        for (member, outcome) in results.set.members.iter_mut().zip(&mut results.outcomes) {
            let Ok(replayed) = outcome else { continue };
            if self.update
                && let Err(error) = update(frontend, member, replayed, options)
            {
                frontend.notify(Event::NotUpdated { path: &member.path, error: &error });
            }
            if let Some(baseline) = &self.baseline
                && let Err(error) = baseline.compare(member, &mut replayed.report)
            {
                *outcome = Err(error);
            }
        }
        Ok(results)
    }

    /// The shard's traces that can be replayed, and its other files. The members of a set stay in
    /// one shard.
    fn open(&self) -> Result<(TraceSet, Vec<Unread>)> {
        let (mut found, mut places) = (Vec::new(), HashMap::new());
        for name in self.names {
            for path in files::expand(name)? {
                match files::find_members(&path) {
                    Ok(members) => found.extend(members.into_iter().map(Ok)),
                    Err(error) => found.push(Err(Unread { path, error })),
                }
            }
        }
        let Shard { nth, count } = self.shard.unwrap_or(Shard { nth: 1, count: 1 });
        found.retain(|it| {
            let key = match it {
                Ok(member)
                    if member.trace.header.roster.is_some()
                        || member.trace.header.end.is_none() =>
                {
                    run_of(&member.trace).unwrap_or_default().into()
                }
                Ok(Member { path, .. }) | Err(Unread { path, .. }) => path.clone(),
            };
            let next = places.len();
            *places.entry(key).or_insert(next) % count + 1 == nth
        });
        if found.is_empty() {
            return Err(Error::EmptyShard { nth, count, traces: places.len() });
        }
        let (mut members, mut unread) = (Vec::new(), Vec::new());
        for member in found {
            match member.map(|member| TraceSet::of(vec![member])) {
                Ok(own) => match own.check_all() {
                    Ok(()) => members.extend(own.members),
                    Err(error) => unread.push(Unread { path: own.first().path.clone(), error }),
                },
                Err(file) => unread.push(file),
            }
        }
        Ok((TraceSet::of(members).without_idle_ranks(self.names), unread))
    }
}
