//! Shadow memory: a value for each byte of the address space, stored as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

/// A value for each address. Neighbours with equal values are one entry.
pub struct Shadow<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Shadow<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + Default + PartialEq> Shadow<T> {
    /// The parts of a range that have a value other than the default, lowest first.
    pub fn within(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = (Range<u64>, &T)> {
        let first =
            self.0.range(..=range.start).next_back().map_or(range.start, |(start, _)| *start);
        let parts = self.0.range(first..range.end.max(first));
        let clipped = parts.map(move |(start, (end, value))| {
            (range.start.max(*start)..range.end.min(*end), value)
        });
        clipped.filter(|(part, _)| !part.is_empty())
    }

    /// The parts of a range that have the default value, lowest first.
    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut at, end) = (range.start, range.end..range.end);
        let parts = self.within(range).map(|(part, _)| part).chain([end]);
        parts
            .map(|part| std::mem::replace(&mut at, part.end)..part.start)
            .filter(|gap| !gap.is_empty())
            .collect()
    }

    fn split(&mut self, at: u64) {
        if let Some((_, (end, value))) =
            self.0.range_mut(..at).next_back().filter(|(_, (end, _))| *end > at)
        {
            let rest = (std::mem::replace(end, at), value.clone());
            self.0.insert(at, rest);
        }
    }

    /// Changes each part of a range, lowest first.
    pub fn update(&mut self, range: Range<u64>, mut change: impl FnMut(Range<u64>, &mut T)) {
        // Fast path for a range that is exactly one entry, as in a loop that touches the same
        // bytes.
        if let Some((_, value)) = self.0.get_mut(&range.start).filter(|(end, _)| *end == range.end)
        {
            change(range.clone(), value);
            if *value == T::default() {
                self.0.remove(&range.start);
            }
            return;
        }
        self.split(range.start);
        self.split(range.end);
        let mut at = range.start;
        while at < range.end {
            let next = || self.0.range(at..range.end).next().map_or(range.end, |(start, _)| *start);
            let gap = (next(), T::default());
            let (end, mut value) = self.0.remove(&at).unwrap_or(gap);
            change(at..end, &mut value);
            match self.0.range_mut(..at).next_back() {
                _ if value == T::default() => {}
                Some((_, before)) if before.0 == at && before.1 == value => before.0 = end,
                _ => _ = self.0.insert(at, (end, value)),
            }
            at = end;
        }
    }

    pub fn set(&mut self, range: Range<u64>, value: T) {
        if !self
            .within(range.clone())
            .next()
            .is_some_and(|(part, own)| part == range && *own == value)
        {
            self.update(range, |_, own| *own = value.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_an_array() {
        let (mut random, mut shadow, mut array) =
            (fastrand::Rng::with_seed(1), Shadow::<u8>::default(), [0; 40]);
        for _ in 0..20_000 {
            let (start, add) = (random.u64(..40), random.u8(..3));
            let range = start..random.u64(start..=40);
            let is_update = random.bool();
            match is_update {
                true => shadow.update(range.clone(), |_, value| *value = (*value + add) % 3),
                false => shadow.set(range.clone(), 0),
            }
            let mut seen = [0; 40];
            shadow.within(0..40).for_each(|(part, value)| {
                seen[part.start as usize..part.end as usize].fill(*value)
            });
            let changed = &mut array[range.start as usize..range.end as usize];
            changed.iter_mut().for_each(|it| *it = if is_update { (*it + add) % 3 } else { 0 });
            assert_eq!(seen, array);
            let gaps: Vec<_> = shadow.gaps(0..40).into_iter().flatten().collect();
            assert_eq!(gaps, (0..40).filter(|at| array[*at as usize] == 0).collect::<Vec<_>>());
        }
    }
}
