//! A map from address ranges that do not overlap.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Range<T> {
    pub start: u64,
    pub end: u64,
    pub value: T,
}

#[derive(Clone, Debug)]
pub struct Ranges<T>(BTreeMap<u64, Range<T>>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Ranges<T> {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Returns the ranges that the new one overlaps, and so replaces.
    pub fn insert(&mut self, start: u64, len: u64, value: T) -> Vec<Range<T>> {
        let end = start.saturating_add(len);
        let replaced = self.remove_all(start, end);
        self.0.insert(start, Range { start, end, value });
        replaced
    }

    /// Removes each range that overlaps this one, and gives them lowest first.
    pub fn remove_all(&mut self, start: u64, end: u64) -> Vec<Range<T>> {
        let overlapped: Vec<_> = self.overlapping(start, end).map(|range| range.start).collect();
        overlapped.into_iter().rev().filter_map(|start| self.0.remove(&start)).collect()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut Range<T>) -> bool) {
        self.0.retain(|_, range| keep(range));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remove(&mut self, start: u64) -> Option<Range<T>> {
        self.0.remove(&start)
    }

    pub fn at(&self, address: u64) -> Option<&Range<T>> {
        self.at_or_ending_at(address).filter(|range| address < range.end)
    }

    pub fn at_mut(&mut self, address: u64) -> Option<&mut Range<T>> {
        let (_, range) = self.0.range_mut(..=address).next_back()?;
        (address < range.end).then_some(range)
    }

    /// The range that a pointer belongs to. A pointer may stand just past the end of its array.
    pub fn at_or_ending_at(&self, address: u64) -> Option<&Range<T>> {
        let (_, range) = self.0.range(..=address).next_back()?;
        (address <= range.end).then_some(range)
    }

    /// The ranges that overlap `start..end`, highest first.
    pub fn overlapping(&self, start: u64, end: u64) -> impl Iterator<Item = &Range<T>> {
        self.0.range(..end).rev().map(|(_, range)| range).take_while(move |range| range.end > start)
    }

    /// All ranges, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Range<T>> {
        self.0.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut().map(|range| &mut range.value)
    }
}

/// Sorts ranges, and joins those that overlap or touch.
pub fn merged(mut runs: Vec<std::ops::Range<u64>>) -> Vec<std::ops::Range<u64>> {
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    runs
}
