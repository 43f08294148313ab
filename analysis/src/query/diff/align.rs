//! Decides which thread, which object and which call of one run stands for which of the other.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp};

use super::DifferenceKind;
use super::fingerprint::{Fingerprint, Made, Renumbering};

/// After this long, the rest of the runs is aligned only roughly. The first difference is still
/// exact.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// With more ways to pair the threads that are unlike, they are paired in order.
const MOST_PAIRINGS: usize = 4096;
/// How many other calls a pair with equal data counts for, in matching the objects that they use.
const EQUAL_DATA: u64 = 16;

/// The calls of one thread in each run. A run that lacks the thread has none.
pub type Threads = [Vec<Fingerprint>; 2];

/// Pairs the threads of two runs: first those that are equal, then those that make the same calls,
/// then those that have the most in common.
pub fn pair(mut a: Vec<Vec<Fingerprint>>, mut b: Vec<Vec<Fingerprint>>) -> Vec<Threads> {
    let mut pairs = Vec::new();
    for aspects in [DifferenceKind::StructArgument as usize, 1] {
        let is_match = |x: &[Fingerprint], y: &[Fingerprint]| {
            x.iter().map(|it| &it.hashes[..aspects]).eq(y.iter().map(|it| &it.hashes[..aspects]))
        };
        a.retain_mut(|ours| {
            let found = b.iter().position(|other| is_match(ours, other));
            found.map(|at| pairs.push([std::mem::take(ours), b.remove(at)])).is_none()
        });
    }
    let mut candidates: Vec<_> = (0..a.len().min(b.len())).map(|at| (at, at)).collect();
    if (2..=MOST_PAIRINGS).contains(&(a.len() * b.len())) {
        let outlines = |calls: &Vec<Fingerprint>| calls.iter().map(|it| it.outline).collect();
        let [x, y]: [Vec<HashSet<u64>>; 2] = [&a, &b].map(|it| it.iter().map(outlines).collect());
        candidates = (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j))).collect();
        candidates.sort_by_cached_key(|(i, j)| Reverse(x[*i].intersection(&y[*j]).count()));
    }
    for (i, j) in candidates {
        if !a[i].is_empty() && !b[j].is_empty() {
            pairs.push([std::mem::take(&mut a[i]), std::mem::take(&mut b[j])]);
        }
    }
    pairs.extend(a.into_iter().filter(|it| !it.is_empty()).map(|ours| [ours, Vec::new()]));
    pairs.extend(b.into_iter().filter(|it| !it.is_empty()).map(|other| [Vec::new(), other]));
    pairs
}

/// A stretch of the calls of each thread.
pub struct Stretch {
    pub calls: [Range<usize>; 2],
    /// Whether the calls stand for each other, one by one.
    pub is_paired: bool,
}

fn stretches(threads: &Threads, key: fn(&Fingerprint) -> u64, deadline: Instant) -> Vec<Stretch> {
    let [x, y] = threads.each_ref().map(|calls| calls.iter().map(key).collect::<Vec<_>>());
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &x, &y, Some(deadline));
    let stretch = |step: DiffOp| Stretch {
        calls: [step.old_range(), step.new_range()],
        is_paired: matches!(step, DiffOp::Equal { .. }),
    };
    steps.into_iter().map(stretch).collect()
}

/// Aligns each pair of threads by their outlines.
pub fn by_outline(all: &[Threads]) -> Vec<Vec<Stretch>> {
    let deadline = Instant::now() + TIME_LIMIT;
    all.iter().map(|threads| stretches(threads, |it| it.outline, deadline)).collect()
}

/// Aligns each pair of threads by their equal calls. Keeps the alignment by outline if that pairs
/// more calls, as it does where a program's allocator gave one run other addresses.
pub fn by_calls(all: &[Threads], rough: Vec<Vec<Stretch>>) -> Vec<Vec<Stretch>> {
    let deadline = Instant::now() + TIME_LIMIT;
    let paired = |all: &[Stretch]| -> usize {
        all.iter().filter(|it| it.is_paired).map(|it| it.calls[0].len()).sum()
    };
    let best = |(threads, rough): (&Threads, Vec<Stretch>)| {
        let exact = stretches(threads, Fingerprint::shape, deadline);
        if paired(&rough) > paired(&exact) { rough } else { exact }
    };
    all.iter().zip(rough).map(best).collect()
}

/// An object is known by how many its thread made before it, so extra objects in one run put the
/// later ones out of step. This gives each object of the second run the number of the one that
/// aligned calls most often use in its place. `None` if there are no extra objects.
pub fn renumber(
    all: &[Threads],
    rough: &[Vec<Stretch>],
    made: [&[Made]; 2],
) -> Option<Renumbering> {
    let stretches = || {
        all.iter().zip(rough).flat_map(|([a, b], rough)| {
            rough.iter().map(|it| (it.is_paired, &a[it.calls[0].clone()], &b[it.calls[1].clone()]))
        })
    };
    stretches().find(|(is_paired, a, b)| !is_paired && a.iter().chain(*b).any(|it| it.makes))?;
    // For each pair of objects, its weight and the last call that added to it.
    let mut votes = BTreeMap::<(u32, u32), (u64, u64)>::new();
    for (ours, other) in stretches().filter(|it| it.0).flat_map(|(_, a, b)| a.iter().zip(b)) {
        let has_equal_data = ours.raw_data.is_some() && ours.raw_data == other.raw_data;
        for (x, y) in ours.objects().zip(other.objects()) {
            let vote = votes.entry((x, y)).or_default();
            *vote = (vote.0 + if has_equal_data { EQUAL_DATA } else { 1 }, other.call);
        }
    }
    let mut votes: Vec<_> = votes.into_iter().collect();
    // An alignment pairs a call with the first that fits, which may be one of the extra calls.
    votes.sort_by_key(|(_, vote)| Reverse(*vote));
    let (mut taken, mut numbers) = (HashSet::new(), Renumbering::new());
    for ((x, y), _) in votes {
        let (ours, other) = (made[0][x as usize], made[1][y as usize]);
        if ours.kind == other.kind && !numbers.contains_key(&y) && taken.insert(x) {
            numbers.insert(y, ours.nth);
        }
    }
    Some(numbers)
}
