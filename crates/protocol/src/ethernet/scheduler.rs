//! The egress scheduler: strict priority above weighted round robin.

use crate::CLASSES;

/// Chooses the class that sends next. A weight is a number of frames in each round. Classes of weight 0 have strict
/// priority over the others, and among them the highest class goes first.
///
/// The caller calls `choose`, and then `served` if the chosen class did send.
#[derive(Clone)]
pub struct Scheduler {
    weights: [u8; CLASSES],
    /// A bit for each class of weight 0.
    strict_priority: u8,
    current: usize,
    /// The frames that are left in the current class's turn.
    left: u8,
}

impl Scheduler {
    pub fn new(weights: [u8; CLASSES]) -> Self {
        let strict_priority = (0..CLASSES).map(|class| u8::from(weights[class] == 0) << class).sum();
        Self { weights, strict_priority, current: 0, left: weights[0] }
    }

    /// Returns the class that sends next. `ready` has a bit for each class that could send, and must not be zero.
    #[inline]
    pub fn choose(&self, ready: u8) -> usize {
        debug_assert_ne!(ready, 0);
        if ready & self.strict_priority != 0 {
            return (ready & self.strict_priority).ilog2() as usize;
        }
        let first = self.current + usize::from(self.left == 0);
        (ready.rotate_right(first as u32).trailing_zeros() as usize + first) % CLASSES
    }

    /// Charges one frame to `class`.
    #[inline]
    pub fn served(&mut self, class: usize) {
        if self.strict_priority >> class & 1 == 0 {
            if class != self.current || self.left == 0 {
                self.current = class;
                self.left = self.weights[class];
            }
            self.left = self.left.saturating_sub(1);
        }
    }
}
