//! A list that stores each distinct value once, so that a job which repeats itself takes little memory.

use std::collections::BTreeMap;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence<T> {
    distinct: Vec<T>,
    /// The place of each item among the distinct values.
    indices: Indices,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Indices {
    Narrow(Vec<u8>),
    Wide(Vec<u32>),
}

impl<T> Sequence<T> {
    pub fn len(&self) -> u32 {
        match &self.indices {
            Indices::Narrow(indices) => indices.len() as u32,
            Indices::Wide(indices) => indices.len() as u32,
        }
    }

    /// Returns the place of an item among the [`distinct`](Self::distinct) values.
    #[inline]
    pub fn index_of(&self, item: u32) -> usize {
        match &self.indices {
            Indices::Narrow(indices) => indices[item as usize].into(),
            Indices::Wide(indices) => indices[item as usize] as usize,
        }
    }

    #[inline]
    pub fn get(&self, item: u32) -> &T {
        &self.distinct[self.index_of(item)]
    }

    /// Returns the distinct values, in the order in which they first appear.
    pub fn distinct(&self) -> &[T] {
        &self.distinct
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len()).map(|item| self.get(item))
    }
}

pub struct SequenceBuilder<T> {
    sequence: Sequence<T>,
    index_of_value: BTreeMap<T, u32>,
}

impl<T: Clone + Ord> SequenceBuilder<T> {
    pub fn new() -> Self {
        let sequence = Sequence { distinct: Vec::new(), indices: Indices::Narrow(Vec::new()) };
        Self { sequence, index_of_value: BTreeMap::new() }
    }

    pub fn len(&self) -> u32 {
        self.sequence.len()
    }

    pub fn push(&mut self, value: &T) {
        let Sequence { distinct, indices } = &mut self.sequence;
        let index = match self.index_of_value.get(value) {
            Some(&index) => index,
            None => {
                let index = distinct.len() as u32;
                distinct.push(value.clone());
                self.index_of_value.insert(value.clone(), index);
                index
            }
        };
        match (&mut *indices, u8::try_from(index)) {
            (Indices::Narrow(narrow), Ok(index)) => narrow.push(index),
            (Indices::Narrow(narrow), Err(_)) => {
                *indices = Indices::Wide(narrow.iter().copied().map(u32::from).chain([index]).collect());
            }
            (Indices::Wide(wide), _) => wide.push(index),
        }
    }

    pub fn finish(mut self) -> Sequence<T> {
        self.sequence.distinct.shrink_to_fit();
        match &mut self.sequence.indices {
            Indices::Narrow(indices) => indices.shrink_to_fit(),
            Indices::Wide(indices) => indices.shrink_to_fit(),
        }
        self.sequence
    }
}

impl<T: Clone + Ord> FromIterator<T> for Sequence<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut builder = SequenceBuilder::new();
        for value in values {
            builder.push(&value);
        }
        builder.finish()
    }
}

/// Gives each of the values a number, such that equal values have the same. The numbers count from 0 in the order in
/// which the values first appear.
pub fn number_by_value<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut number_of_value = BTreeMap::new();
    let mut numbers = Vec::new();
    for value in values {
        let next_number = number_of_value.len() as u32;
        numbers.push(*number_of_value.entry(value).or_insert(next_number));
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_keeps_its_items_when_it_outgrows_narrow_indices() {
        for period in [3, 256, 257, 1000] {
            let items = Vec::from_iter((0..3000).map(|item| item % period));
            let sequence = Sequence::from_iter(items.iter().copied());
            assert!(sequence.iter().eq(&items));
            assert_eq!(sequence.distinct().len(), period);
        }
    }
}
