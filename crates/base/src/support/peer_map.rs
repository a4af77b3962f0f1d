//! A compact map from the ids of peers to their state.

use super::growth::push_sparingly;

/// Holds state for each peer of an accelerator or a port. A peer's state is created when it is first needed.
#[derive(Clone)]
pub struct PeerMap<T> {
    /// The index of each peer's state in `values`, or `ABSENT`.
    indices: Vec<u16>,
    values: Vec<T>,
}

const ABSENT: u16 = u16::MAX;

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { indices: Vec::new(), values: Vec::new() }
    }
}

impl<T> PeerMap<T> {
    #[inline]
    pub fn get(&self, peer: u16) -> Option<&T> {
        self.values.get(usize::from(*self.indices.get(usize::from(peer))?))
    }

    /// Returns the peers that have state, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = (u16, &T)> {
        (0..self.indices.len() as u16).filter_map(|peer| Some((peer, self.get(peer)?)))
    }
}

impl<T: Default> PeerMap<T> {
    /// Returns the state of a peer, which starts as the default.
    #[inline]
    pub fn entry(&mut self, peer: u16) -> &mut T {
        let index = self.indices.get(usize::from(peer)).copied().unwrap_or(ABSENT);
        let index = if usize::from(index) < self.values.len() { index } else { self.insert(peer) };
        &mut self.values[usize::from(index)]
    }

    #[cold]
    fn insert(&mut self, peer: u16) -> u16 {
        let len = self.indices.len().max(usize::from(peer) + 1).next_multiple_of(32);
        self.indices.reserve_exact(len - self.indices.len());
        self.indices.resize(len, ABSENT);
        push_sparingly(&mut self.values, T::default());
        self.indices[usize::from(peer)] = self.values.len() as u16 - 1;
        self.indices[usize::from(peer)]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::support::Rng;

    #[test]
    fn behaves_as_a_map_while_it_fills() {
        let mut rng = Rng::new(1, &[]);
        let mut peers = PeerMap::<u64>::default();
        let mut model = BTreeMap::new();
        for step in 0..2000 {
            let peer = rng.below(if step < 1000 { 200 } else { 1024 }) as u16;
            *peers.entry(peer) += step;
            *model.entry(peer).or_default() += step;
            assert!(peers.iter().eq(model.iter().map(|(&peer, value)| (peer, value))));
        }
    }
}
