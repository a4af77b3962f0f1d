use crate::CLASSES;

/// Chooses the QoS queue that sends next. Weights count frames. Classes of weight 0 go first, the
/// highest before the rest.
#[derive(Clone)]
pub struct Scheduler {
    weights: [u8; CLASSES],
    /// A bit for each class of weight 0.
    urgent: u8,
    current: usize,
    /// Frames left in the current class's turn.
    left: u8,
}

impl Scheduler {
    pub fn new(weights: [u8; CLASSES]) -> Self {
        let urgent = (0..CLASSES).map(|class| u8::from(weights[class] == 0) << class).sum();
        Self { weights, urgent, current: 0, left: weights[0] }
    }

    /// `ready` has a bit for each class that could send, and at least one.
    #[inline]
    pub fn choose(&self, ready: u8) -> usize {
        if ready & self.urgent != 0 {
            return (ready & self.urgent).ilog2() as usize;
        }
        let first = self.current + usize::from(self.left == 0);
        (ready.rotate_right(first as u32).trailing_zeros() as usize + first) % CLASSES
    }

    #[inline]
    pub fn served(&mut self, class: usize) {
        if self.urgent >> class & 1 == 0 {
            if class != self.current || self.left == 0 {
                (self.current, self.left) = (class, self.weights[class]);
            }
            self.left = self.left.saturating_sub(1);
        }
    }
}
