//! One accelerator's part in synthetic traffic.

use super::{Fence, Pattern, Plan};
use flitwise_base::support::{PeerMap, Rng};
use flitwise_base::transaction::{Driver, DriverCapabilities, EndpointId, Op, Operation, Signal, Status};
use flitwise_base::units::{Picos, Time};

const FENCE_PHASE: u8 = 1;

pub struct Sender {
    plan: Plan,
    id: EndpointId,
    /// In an open loop, the mean time between operations in picoseconds.
    gap: Option<f64>,
    rng: Rng,
    sent: u64,
    in_flight: u64,
    due: Time,
    /// What must come before the next operation.
    fence: Option<Fence>,
    /// Addresses run on separately for each target.
    sent_to: PeerMap<u64>,
}

impl Sender {
    pub(super) fn new(plan: Plan, id: EndpointId, gap: Option<f64>) -> Self {
        let rng = Rng::new(plan.context.seed, &[Rng::WORKLOAD, id.into()]);
        let (sent, (in_flight, due, fence, sent_to)) =
            (if plan.sends(id) { 0 } else { plan.count }, Default::default());
        let mut sender = Self { plan, id, gap, rng, sent, in_flight, due, fence, sent_to };
        sender.draw_arrival();
        sender
    }

    fn draw_arrival(&mut self) {
        if let Some(gap) = self.gap {
            self.due += Picos(self.rng.exponential(gap).round() as u64);
        }
    }
}

impl Driver for Sender {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { fences: self.plan.fence.is_some(), ..DriverCapabilities::default() }
    }

    fn next_due(&self) -> Time {
        if self.exhausted() || self.in_flight == self.plan.outstanding { Time::NEVER } else { self.due }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let Plan { pattern, op, operator, engine, size, address, stride, slots, count, .. } = self.plan;
        self.in_flight += 1;
        if let Some(fence) = self.fence.take() {
            return Some(Operation::fence(
                if fence == Fence::Quiet { Op::Quiet } else { Op::Fence },
                engine,
                FENCE_PHASE,
            ));
        }
        let turn = match pattern {
            Pattern::Uniform => self.rng.below(self.plan.peers().into()),
            Pattern::AllToAll => self.sent % u64::from(self.plan.peers()),
            _ => 0,
        };
        let target = self.plan.target(self.id, turn as EndpointId);
        let earlier = self.sent_to.entry(target);
        let (slot, due) = (slots.map_or(*earlier, |slots| self.rng.below(slots)), self.gap.map(|_| self.due));
        (*earlier, self.sent) = (*earlier + 1, self.sent + 1);
        self.draw_arrival();
        if let Some((fence, batch)) = self.plan.fence {
            self.fence = (self.sent.is_multiple_of(batch) || self.sent == count).then_some(fence);
        }
        let posted = self.plan.fence.is_some();
        Some(Operation { operator, due, posted, ..Operation::new(op, engine, target, address + slot * stride, size.0) })
    }

    fn exhausted(&self) -> bool {
        self.sent == self.plan.count && self.fence.is_none()
    }

    fn on_completed(&mut self, _now: Time, _label: u32, _status: Status, _signals: &mut Vec<Signal>) {
        self.in_flight -= 1;
    }
}
