/// Classes below this share the link by weight. Those from it up go first, the highest before the rest.
pub const WEIGHTED: usize = 4;

/// Chooses the QoS queue that sends next. Weights count frames.
#[derive(Clone)]
pub struct Scheduler {
    weights: [u8; WEIGHTED],
    current: usize,
    /// Frames left in the current class's turn.
    left: u8,
}

impl Scheduler {
    pub fn new(weights: [u8; WEIGHTED]) -> Self {
        Self { weights, current: 0, left: weights[0] }
    }

    /// `ready` has a bit for each class that could send, and at least one.
    #[inline]
    pub fn choose(&self, ready: u8) -> usize {
        if ready >> WEIGHTED != 0 {
            return ready.ilog2() as usize;
        }
        let first = self.current + usize::from(self.left == 0);
        (((ready | ready << WEIGHTED) >> first).trailing_zeros() as usize + first) % WEIGHTED
    }

    #[inline]
    pub fn served(&mut self, class: usize) {
        if class < WEIGHTED {
            if class != self.current || self.left == 0 {
                (self.current, self.left) = (class, self.weights[class]);
            }
            self.left = self.left.saturating_sub(1);
        }
    }
}
