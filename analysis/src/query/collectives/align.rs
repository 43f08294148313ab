//! Finds the first operation of a communicator on which its ranks disagree. What follows it is out of
//! step in any case, and so is not looked at.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use hrr_api::{Pattern, REDUCTIONS};
use hrr_format::Exit;

use super::finding::RankFindingKind::{self, *};
use super::finding::{RankFinding, RankSide};
use super::job::{Communicator, Ending, Entry, Job, Rank, Signature};

/// SIGHUP, SIGINT, SIGKILL and SIGTERM, which come from outside. A rank that got one may only have
/// been behind.
const STOPS: [i32; 4] = [1, 2, 9, 15];

pub fn findings(job: &Job, communicator: &Communicator) -> Vec<RankFinding> {
    let mut all = Vec::from_iter(collectives(job, communicator));
    for (&number, rank) in &communicator.ranks {
        let sent = rank.sends.keys().map(|to| (number, *to));
        // The other pairs have a sender.
        let unsent = rank.receives.keys().map(|from| (*from, number));
        let has_no_send = |(from, to): &(u32, u32)| {
            communicator.ranks.get(from).is_some_and(|it| !it.sends.contains_key(to))
        };
        all.extend(
            sent.chain(unsent.filter(has_no_send))
                .filter_map(|it| transfers(job, communicator, it)),
        );
    }
    all
}

fn collectives(job: &Job, communicator: &Communicator) -> Option<RankFinding> {
    let longest = communicator.ranks.values().max_by_key(|it| it.collectives.len())?;
    let parting = |rank: &Rank| {
        let mut pairs = rank.collectives.iter().zip(&longest.collectives);
        let is_short =
            rank.collectives.len() < longest.collectives.len() && !job.endings[rank.member].is_open;
        pairs
            .position(|(a, b)| a.signature != b.signature)
            .or(is_short.then_some(rank.collectives.len()))
    };
    let at = communicator.ranks.values().filter_map(parting).min()?;
    let (present, mut behind): (Vec<_>, Vec<_>) =
        communicator.ranks.values().partition(|it| at < it.collectives.len());
    behind.retain(|it| !job.endings[it.member].is_open);

    let mut groups = HashMap::<Signature, Vec<&Rank>>::new();
    present.iter().for_each(|it| groups.entry(it.collectives[at].signature).or_default().push(it));
    // Which signature has followed which so far. It decides between groups of one size.
    let history = &longest.collectives[..at];
    let follows: HashSet<_> =
        history.windows(2).map(|it| [it[0].signature, it[1].signature]).collect();
    let is_usual = |next| history.last().is_some_and(|it| follows.contains(&[it.signature, next]));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(signature, ranks)| {
        (
            Reverse(ranks.len()),
            !is_usual(*signature),
            ranks[0].number,
            ranks[0].collectives[at].call,
        )
    });
    let usual = &groups[0].1;
    let odd = groups.get(1).map_or(&behind, |(_, ranks)| ranks);
    let (ours, theirs) = (&odd[0].collectives, &usual[0].collectives);
    let is_at = |list: &[Entry], nth: usize, other: &Entry| {
        list.get(nth).is_some_and(|it| it.place == other.place)
    };

    // Where collectives are alike, only their places show that one was left out, and that may be long ago.
    let slip = |ours: &[Entry], theirs: &[Entry]| {
        let has_slipped = |nth: &usize| {
            ours[*nth].place != 0
                && !is_at(theirs, *nth, &ours[*nth])
                && is_at(theirs, nth + 1, &ours[*nth])
        };
        (0..at.min(ours.len())).find(has_slipped)
    };
    // With no majority, either side may be the one.
    let sides = [Some([usual, odd]), (usual.len() == odd.len()).then_some([odd, usual])]
        .into_iter()
        .flatten();
    let slips = sides.filter_map(|[usual, odd]| {
        Some((slip(&odd[0].collectives, &usual[0].collectives)?, usual, odd))
    });
    if let Some((nth, usual, odd)) = slips.min_by_key(|it| it.0) {
        let is_alike = |it: &&Rank| is_at(&it.collectives, nth, &odd[0].collectives[nth]);
        let slipped: Vec<_> = odd.iter().copied().filter(is_alike).collect();
        return Some(mismatch(Skipped, [usual, &slipped], nth));
    } else if groups.len() == 1 {
        return Some(waiting(job, RankSide::of(usual, theirs[at].call), &behind));
    }
    let signature = |list: &[Entry], ahead: usize| list.get(at + ahead).map(|it| it.signature);
    // Whether the first list goes on as the second does one call later, for so many calls.
    let is_ahead = |first, second, calls: usize| {
        (0..calls).all(|nth| {
            signature(first, nth).is_some() && signature(first, nth) == signature(second, nth + 1)
        })
    };
    let is_elsewhere = ours[at].place == 0 || ours[at].place != theirs[at].place;
    let is_next = signature(theirs, 1).is_none()
        && follows.contains(&[theirs[at].signature, ours[at].signature]);
    let kind = match () {
        _ if is_ahead(ours, theirs, 2)
            || is_elsewhere && (is_ahead(ours, theirs, 1) || is_next) =>
        {
            Skipped
        }
        _ if is_ahead(theirs, ours, 2) || is_elsewhere && is_ahead(theirs, ours, 1) => Extra,
        _ => difference(theirs[at].signature, ours[at].signature),
    };
    Some(mismatch(kind, [usual, odd], at))
}

fn difference(a: Signature, b: Signature) -> RankFindingKind {
    let is_transfer = matches!(a.pattern, Pattern::Send | Pattern::Receive);
    match () {
        _ if a.pattern != b.pattern && !is_transfer => Function,
        _ if a.element != b.element => Type,
        _ if a.count != b.count => Size,
        _ if a.reduction != b.reduction => Operation,
        _ => Root,
    }
}

fn mismatch(kind: RankFindingKind, ranks: [&[&Rank]; 2], at: usize) -> RankFinding {
    let entries = ranks.map(|it| it[0].collectives[at]);
    let why = format!(
        "it is collective {} of their communicator, and they are out of step from there on",
        at + 1
    );
    RankFinding { why: Some(why), ..disagreement(kind, ranks, entries) }
}

/// The second side is the odd one.
fn disagreement(kind: RankFindingKind, ranks: [&[&Rank]; 2], entries: [Entry; 2]) -> RankFinding {
    let sides = [0, 1].map(|at| RankSide::of(ranks[at], entries[at].call));
    let ([usual, odd], [a, b]) =
        (sides.each_ref().map(RankSide::title), entries.map(|it| it.signature));
    let differ = |noun: &str, value: &dyn Fn(Signature) -> String| {
        format!("{odd} gave the {noun} {}, and {usual} gave {}", value(b), value(a))
    };
    let what = match kind {
        Skipped => {
            format!("{odd} left out a collective that {usual} called, and went on to the next")
        }
        Extra => format!("{odd} called a collective that {usual} did not"),
        Size => differ("count", &|it| it.count.to_string()),
        Type => differ("type", &|it| it.element.map_or("an unknown one", |it| it.name()).into()),
        Operation => differ("operation", &|it| {
            REDUCTIONS.get(it.reduction as usize).map_or("a custom one", |it| it.1).into()
        }),
        Root => differ("root", &|it| it.root.to_string()),
        Function | Waiting | Order => format!("{odd} called another collective than {usual}"),
    };
    RankFinding { kind, certain: true, what, why: None, sides: sides.into() }
}

/// The sends of one rank to another, against the receives of that.
fn transfers(
    job: &Job,
    communicator: &Communicator,
    (from, to): (u32, u32),
) -> Option<RankFinding> {
    let (sender, receiver) = (communicator.ranks.get(&from)?, communicator.ranks.get(&to)?);
    let [sends, receives] = [sender.sends.get(&to), receiver.receives.get(&from)]
        .map(|it| it.map_or(&[][..], Vec::as_slice));
    // A send and a receive only move bytes, so their types may differ.
    let bytes = |it: &Entry| {
        it.signature.count.saturating_mul(it.signature.element.map_or(1, |it| it.width() as u64))
    };
    if let Some((send, receive)) = sends.iter().zip(receives).find(|(a, b)| bytes(a) != bytes(b)) {
        let kind = difference(send.signature, receive.signature);
        return Some(disagreement(kind, [&[sender], &[receiver]], [*send, *receive]));
    }
    let unreceived = sends.get(receives.len()).map(|it| (sender, it, receiver));
    let (waiter, entry, other) =
        unreceived.or(receives.get(sends.len()).map(|it| (receiver, it, sender)))?;
    (!job.endings[other.member].is_open)
        .then(|| waiting(job, RankSide::of(&[waiter], entry.call), &[other]))
}

fn waiting(job: &Job, waiters: RankSide, behind: &[&Rank]) -> RankFinding {
    let Ending { exit, timeout, last_call, .. } = job.endings[behind[0].member];
    let absent = RankSide::of(behind, last_call);
    let what = format!(
        "the operation of {} waits for {}, which never came to it",
        waiters.title(),
        absent.title()
    );
    let (has_hung, first) = (job.endings.iter().any(|it| it.timeout.is_some()), behind[0].number);
    let (ending, is_own) = match (timeout, exit) {
        (Some(seconds), _) => (format!("was still running after {seconds} s"), true),
        (_, Some(Exit::Code(code))) => (format!("exited with {code}"), true),
        (_, Some(Exit::Signal(signal))) => {
            (format!("died of signal {signal}"), !STOPS.contains(&signal))
        }
        (_, None) => ("was not seen to end".into(), false),
    };
    let certain = is_own || has_hung;
    let doubt = if certain { "" } else { ", so it may only have been behind" };
    let why = format!("rank {first} {ending}{doubt}; call {last_call} is its last");
    RankFinding { kind: Waiting, certain, what, why: Some(why), sides: vec![waiters, absent] }
}
