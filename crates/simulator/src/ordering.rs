//! Which operations can overtake one another, and what a fence must therefore wait for. Every fidelity uses these
//! rules.

use flitwise_base::transaction::{ENGINES, Engine, Op};
use flitwise_protocol::{Order, Reach, Segmentation};

/// Returns the order that one engine's requests keep on their way to a target, if `ports` of the source's ports lead
/// there. One stack keeps the order in `segmentation`, and load balancing over several stacks weakens it.
#[inline]
pub fn order_over_ports(segmentation: &Segmentation, ports: usize, ports_per_stack: usize) -> Order {
    segmentation.order.over(ports.div_ceil(ports_per_stack), segmentation.load_balancing)
}

/// What a fence needs to know of an operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tracked {
    pub op: Op,
    pub engine: Engine,
    /// Whether a later write of the same engine to the same target could overtake the operation.
    pub is_unordered: bool,
}

impl Tracked {
    /// Describes an operation whose path keeps `order`.
    #[inline]
    pub fn new(op: Op, engine: Engine, order: Order) -> Self {
        Self { op, engine, is_unordered: op.sends_data() && order.reach != Reach::All }
    }

    /// A fence orders writes and copies, but not the cores' loads.
    #[inline]
    fn is_ordered_by_fences(self) -> bool {
        self.op.sends_data() || self.engine == Engine::Copy
    }
}

/// Counts the outstanding operations of one driver, and says when a fence may complete. A fence waits only for what
/// the fabric could reorder.
///
/// Call `add` when an operation is taken from the driver, and `remove` when it completes. Once every operation before a
/// fence has been sent, ask `allows`, and ask again after each `remove`. Fences themselves are not added.
#[derive(Debug, Default)]
pub(crate) struct FenceTracker {
    outstanding: u32,
    /// How many of the outstanding operations a later write of their own engine could overtake.
    unordered: u32,
    /// The number of each engine's outstanding operations that a fence orders.
    ordered_by_fences: [u32; ENGINES],
}

impl FenceTracker {
    #[inline]
    pub fn add(&mut self, operation: Tracked) {
        debug_assert!(!operation.op.is_fence(), "a fence does not wait for another fence");
        self.outstanding += 1;
        self.unordered += u32::from(operation.is_unordered);
        self.ordered_by_fences[operation.engine as usize] += u32::from(operation.is_ordered_by_fences());
    }

    #[inline]
    pub fn remove(&mut self, operation: Tracked) {
        debug_assert!(self.outstanding > 0, "an operation has completed twice");
        self.outstanding -= 1;
        self.unordered -= u32::from(operation.is_unordered);
        self.ordered_by_fences[operation.engine as usize] -= u32::from(operation.is_ordered_by_fences());
    }

    /// Returns whether no operation is outstanding.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// Returns whether an `Op::Fence` or `Op::Quiet` of `engine` may complete.
    ///
    /// A quiet waits for every operation. A fence waits for the writes that a later one could overtake, and for the
    /// writes and copies of other engines, since nothing keeps two engines in order.
    #[inline]
    pub fn allows(&self, fence: Op, engine: Engine) -> bool {
        debug_assert!(fence.is_fence());
        if fence == Op::Quiet {
            return self.is_idle();
        }
        let of_other_engines = self.ordered_by_fences.iter().sum::<u32>() - self.ordered_by_fences[engine as usize];
        self.unordered == 0 && of_other_engines == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_waits_only_for_what_could_be_overtaken_and_a_quiet_waits_for_everything() {
        let cases = [
            (Op::Write, Engine::Cores, Order::STRICT, false),
            (Op::Write, Engine::Cores, Order::SAME_LINE, true),
            (Op::Atomic, Engine::Cores, Order::NONE, true),
            (Op::Read, Engine::Cores, Order::NONE, false),
            (Op::Write, Engine::Copy, Order::STRICT, true),
            (Op::Read, Engine::Copy, Order::STRICT, true),
        ];
        for (op, engine, order, fence_waits) in cases {
            let operation = Tracked::new(op, engine, order);
            let mut tracker = FenceTracker::default();
            tracker.add(operation);
            assert_eq!(tracker.allows(Op::Fence, Engine::Cores), !fence_waits, "{operation:?}");
            assert!(!tracker.allows(Op::Quiet, Engine::Cores));
            tracker.remove(operation);
            assert!(tracker.allows(Op::Fence, Engine::Cores) && tracker.allows(Op::Quiet, Engine::Cores));
        }
    }
}
