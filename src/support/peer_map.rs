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
        let mut place = usize::from(self.places.get(usize::from(peer)).copied().unwrap_or(ABSENT));
        if place >= self.values.len() {
            place = self.insert(peer.into()).into();
        }
        &mut self.values[place]
    }

    #[cold]
    fn insert(&mut self, peer: usize) -> u16 {
        self.places.resize(self.places.len().max(peer + 1), ABSENT);
        self.places[peer] = self.values.len() as u16;
        self.values.push(T::default());
        self.places[peer]
    }
}
