//! Reads the operations of all ranks, and sorts them by communicator.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hrr_api::{
    Element, Function, HostRecord, Invocation, Membership, Operation, Pattern, REDUCTIONS, Step,
};
use hrr_format::{Error, Exit, Trace};

use super::finding::RankSide;
use crate::describe::{CallRef, stack};
use crate::model::Operations;

/// What all ranks must agree on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signature {
    pub pattern: Pattern,
    pub count: u64,
    pub element: Option<Element>,
    /// All reductions that the program made count as one.
    pub reduction: u32,
    pub root: u32,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub call: u64,
    pub signature: Signature,
    /// A hash of its stack, which is the same on each rank for the same place. 0 if there is none.
    pub place: u64,
    /// The call that began its group, or else its own.
    pub group: u64,
}

/// One rank of one communicator.
#[derive(Default)]
pub struct Rank {
    /// The index of its trace.
    pub member: usize,
    /// See [`RankSide::ranks`].
    pub number: u32,
    pub collectives: Vec<Entry>,
    /// By peer.
    pub sends: BTreeMap<u32, Vec<Entry>>,
    pub receives: BTreeMap<u32, Vec<Entry>>,
}

pub struct Communicator {
    pub size: u32,
    pub ranks: BTreeMap<u32, Rank>,
}

/// How a trace ends.
pub struct Ending {
    /// The process went on after its last recorded operation.
    pub is_open: bool,
    pub exit: Option<Exit>,
    pub timeout: Option<u64>,
    /// The call that never returned, or else the last.
    pub last_call: u64,
}

#[derive(Default)]
pub struct Job {
    pub communicators: Vec<Communicator>,
    /// For each trace.
    pub endings: Vec<Ending>,
    pub operations: u64,
    /// How many operations are on communicators with no id.
    pub unmatched: u64,
    by_id: HashMap<u64, usize>,
}

impl RankSide {
    /// `call` is that of the first rank.
    pub(super) fn of(ranks: &[&Rank], call: u64) -> Self {
        let mut numbers: Vec<_> = ranks.iter().map(|it| it.number).collect();
        numbers.sort_unstable();
        Self {
            ranks: numbers,
            member: ranks[0].member,
            path: String::new(),
            at: CallRef::call(call),
        }
    }
}

fn rank_in_job(trace: &Trace) -> Option<u32> {
    trace.header.process.origin.as_ref()?.rank
}

impl Job {
    /// `size` is how many traces the run made.
    pub fn read(traces: &[&Trace], size: usize) -> Result<Self, Error> {
        let mut job = Self::default();
        for trace in traces {
            let ending = job.add(trace)?;
            job.endings.push(ending);
        }
        // A rank that never began to join is known only if the communicator is that of the whole job.
        let is_of_job = |it: &&mut Communicator| {
            it.size as usize == size
                && it.ranks.len() < size
                && it.ranks.iter().all(|(rank, it)| rank_in_job(traces[it.member]) == Some(*rank))
                && it.ranks.values().all(|it| {
                    it.collectives.len() == 1
                        && it.collectives[0].signature.pattern == Pattern::Join
                })
        };
        for communicator in job.communicators.iter_mut().filter(is_of_job) {
            for (member, trace) in traces.iter().enumerate() {
                if let Some(number) = rank_in_job(trace).filter(|it| *it < communicator.size) {
                    communicator.ranks.entry(number).or_insert(Rank {
                        member,
                        number,
                        ..Rank::default()
                    });
                }
            }
        }
        Ok(job)
    }

    pub fn has_succeeded(&self) -> bool {
        self.endings.iter().all(|it| it.exit == Some(Exit::Code(0)))
    }

    /// `None` for a communicator with no id.
    fn rank(
        &mut self,
        trace: &Trace,
        Membership { id, rank, size }: Membership,
    ) -> Option<&mut Rank> {
        let at =
            *self.by_id.entry(Some(id).filter(|it| *it != 0)?).or_insert(self.communicators.len());
        if at == self.communicators.len() {
            self.communicators.push(Communicator { size, ranks: BTreeMap::new() });
        }
        let (member, number) = (self.endings.len(), rank_in_job(trace).unwrap_or(rank));
        let own = self.communicators[at].ranks.entry(rank).or_insert(Rank {
            member,
            number,
            ..Rank::default()
        });
        // A copy of a trace may be in the set too.
        (own.member == member).then_some(own)
    }

    fn add(&mut self, trace: &Trace) -> Result<Ending, Error> {
        let (functions, mut operations) = (Function::all_of(trace), Operations::default());
        let (mut places, mut groups) = (HashMap::new(), HashMap::<u32, Vec<u64>>::new());
        let (mut last_call, mut unreturned) = (0, None);
        let mut is_open = trace.header.stopped.is_some() || trace.is_damaged();
        for call in trace.calls() {
            let call = call?;
            let Some(function) = functions[call.function].filter(|it| !it.is_query()) else {
                continue;
            };
            let invocation = Invocation::of(function, &call);
            if function.host_record_kind().is_none() {
                last_call = call.number;
                unreturned = unreturned.or(call.outcome.is_none().then_some(call.number));
            }
            match (invocation.host_record(), function.step()) {
                (Some(HostRecord::KnowsRank { membership, .. }), _) => {
                    _ = self.rank(trace, membership)
                }
                (Some(HostRecord::StopsCollectives), _) => is_open = true,
                (_, Some(Step::BeginsGroup)) => {
                    groups.entry(call.thread).or_default().push(call.number)
                }
                (_, Some(Step::EndsGroup | Step::DropsGroup)) => {
                    _ = groups.entry(call.thread).or_default().pop()
                }
                _ => {}
            }
            let Some(issued) = operations.follow(&call, invocation) else { continue };
            self.operations += 1;
            let Some(rank) = self.rank(trace, issued.membership) else {
                self.unmatched += 1;
                continue;
            };
            let Operation { pattern, count, element, reduction, other, .. } = issued.operation;
            let hash = || {
                BuildHasherDefault::<DefaultHasher>::default().hash_one(stack(trace, call.stack))
            };
            let (list, root) = match pattern {
                Pattern::Send => (rank.sends.entry(other).or_default(), 0),
                Pattern::Receive => (rank.receives.entry(other).or_default(), 0),
                _ => (&mut rank.collectives, other),
            };
            let reduction = reduction.min(REDUCTIONS.len() as u32);
            list.push(Entry {
                call: call.number,
                signature: Signature { pattern, count, element, reduction, root },
                place: if call.stack == 0 {
                    0
                } else {
                    *places.entry(call.stack).or_insert_with(hash)
                },
                group: groups
                    .get(&call.thread)
                    .and_then(|it| it.first().copied())
                    .unwrap_or(call.number),
            });
        }
        let end = trace.header.end.as_ref();
        let (exit, timeout) = (end.map(|it| it.exit), end.and_then(|it| it.timeout));
        Ok(Ending { is_open, exit, timeout, last_call: unreturned.unwrap_or(last_call) })
    }
}
