/// State for each peer of an accelerator or port, created when the two first talk.
#[derive(Clone)]
pub struct PeerMap<T> {
    /// By peer: its place in `values`, or `ABSENT`.
    places: Vec<u16>,
    values: Vec<T>,
}

const ABSENT: u16 = u16::MAX;

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { places: Vec::new(), values: Vec::new() }
    }
}

impl<T> PeerMap<T> {
    #[inline]
    pub fn get(&self, peer: u16) -> Option<&T> {
        self.values.get(usize::from(*self.places.get(usize::from(peer))?))
    }

    /// In ascending order of peer.
    pub fn iter(&self) -> impl Iterator<Item = (u16, &T)> {
        (0..self.places.len() as u16).filter_map(|peer| Some((peer, self.get(peer)?)))
    }
}

impl<T: Default> PeerMap<T> {
    #[inline]
    pub fn entry(&mut self, peer: u16) -> &mut T {
        let place = self.places.get(usize::from(peer)).copied().unwrap_or(ABSENT);
        let place = if usize::from(place) < self.values.len() { place } else { self.insert(peer) };
        &mut self.values[usize::from(place)]
    }

    #[cold]
    fn insert(&mut self, peer: u16) -> u16 {
        let len = self.places.len().max(usize::from(peer) + 1).next_multiple_of(32);
        self.places.reserve_exact(len - self.places.len());
        self.places.resize(len, ABSENT);
        super::push_sparingly(&mut self.values, T::default());
        self.places[usize::from(peer)] = self.values.len() as u16 - 1;
        self.places[usize::from(peer)]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::support::Rng;

    #[test]
    fn behaves_as_a_map_while_it_fills() {
        let (mut rng, mut peers, mut model) = (Rng::new(1, &[]), PeerMap::<u64>::default(), BTreeMap::new());
        for step in 0..2000 {
            let peer = rng.below(if step < 1000 { 200 } else { 1024 }) as u16;
            *peers.entry(peer) += step;
            *model.entry(peer).or_default() += step;
            assert!(peers.iter().eq(model.iter().map(|(&peer, value)| (peer, value))));
        }
    }
}
