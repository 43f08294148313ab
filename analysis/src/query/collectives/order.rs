//! Finds ranks that have the same operations, in orders in which each waits for another.
//!
//! It runs the job as if each operation, or group, held up its process until all its ranks had come to
//! it. On separate streams they need not, so a finding is only possible.

use std::collections::{HashMap, HashSet};

use super::finding::{RankFinding, RankFindingKind, RankSide};
use super::job::{Entry, Job, Rank};

/// How many ranks of a deadlock are shown.
const MOST_SIDES: usize = 8;

/// One operation, on all its ranks: the communicator, the pair of a transfer, and the ordinal.
type Key = (usize, Option<(u32, u32)>, usize);

struct Part<'a> {
    key: Key,
    entry: &'a Entry,
    rank: &'a Rank,
}

pub fn deadlock(job: &Job) -> Option<RankFinding> {
    let mut parts: Vec<Vec<Part>> = job.endings.iter().map(|_| Vec::new()).collect();
    let mut members = HashMap::<Key, Vec<usize>>::new();
    for (at, communicator) in job.communicators.iter().enumerate() {
        // A process that drives several ranks may do so from as many threads.
        let processes: HashSet<_> = communicator.ranks.values().map(|it| it.member).collect();
        for (&own, rank) in
            communicator.ranks.iter().filter(|_| processes.len() == communicator.ranks.len())
        {
            let sends = rank.sends.iter().map(|(to, list)| (Some((own, *to)), list));
            let receives = rank.receives.iter().map(|(from, list)| (Some((*from, own)), list));
            for (pair, list) in sends.chain(receives).chain([(None, &rank.collectives)]) {
                for (nth, entry) in list.iter().enumerate() {
                    parts[rank.member].push(Part { key: (at, pair, nth), entry, rank });
                    members.entry((at, pair, nth)).or_default().push(rank.member);
                }
            }
        }
    }
    parts.iter_mut().for_each(|own| own.sort_by_key(|it| (it.entry.group, it.entry.call)));
    let groups: Vec<Vec<_>> = parts
        .iter()
        .map(|own| own.chunk_by(|a, b| a.entry.group == b.entry.group).collect())
        .collect();

    // For each process, how many groups it has passed, and how many operations of the next are open.
    let (mut passed, mut open) = (vec![0; groups.len()], vec![0; groups.len()]);
    let (mut arrivals, mut ready) = (HashMap::<Key, usize>::new(), Vec::from_iter(0..groups.len()));
    while let Some(member) = ready.pop() {
        let Some(group) = groups[member].get(passed[member]) else { continue };
        open[member] = group.len();
        for Part { key, .. } in *group {
            let arrived = arrivals.entry(*key).or_default();
            *arrived += 1;
            if *arrived < members[key].len() {
                continue;
            }
            for &other in &members[key] {
                open[other] -= 1;
                if open[other] == 0 {
                    passed[other] += 1;
                    ready.push(other);
                }
            }
        }
    }

    // Each process that is held up waits for another that is, so following them leads into a cycle.
    let current = |member: usize| groups[member].get(passed[member]).copied().unwrap_or_default();
    let held_by =
        |member| current(member).iter().find(|it| arrivals[&it.key] < members[&it.key].len());
    let mut chain = vec![(0..groups.len()).find_map(held_by)?];
    let start = loop {
        let key = chain.last()?.key;
        let next =
            *members[&key].iter().find(|it| current(**it).iter().all(|part| part.key != key))?;
        match chain.iter().position(|it| it.rank.member == next) {
            Some(start) => break start,
            None => chain.push(held_by(next)?),
        }
    };
    let cycle = &chain[start..];
    Some(RankFinding {
        kind: RankFindingKind::Order,
        certain: false,
        what: format!("{} ranks wait for each other in a circle: each for the next, which has that operation later", cycle.len()),
        why: Some("an operation may hold up all later ones of its process; give them one order, or one group".into()),
        sides: cycle.iter().take(MOST_SIDES).map(|it| RankSide::of(&[it.rank], it.entry.call)).collect(),
    })
}
