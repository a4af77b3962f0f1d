//! The driver of one accelerator in synthetic traffic.

use flitwise_base::support::{PeerMap, Rng};
use flitwise_base::transaction::{Driver, DriverCapabilities, EndpointId, Op, Operation, Signal, Status};
use flitwise_base::units::{Picos, Time};

use super::stream::{Fence, Fencing, OperationStream, Pattern};

/// Fences are counted in this phase, apart from the data.
const FENCE_PHASE: u8 = 1;

pub struct Sender {
    stream: OperationStream,
    id: EndpointId,
    /// The mean time between operations in picoseconds, if the loop is open.
    mean_gap: Option<f64>,
    rng: Rng,
    sent: u64,
    in_flight: u64,
    max_in_flight: u64,
    /// The time at which the next operation arrives. It stays at zero in a closed loop.
    next_arrival: Time,
    /// The fence that must come before the next operation.
    pending_fence: Option<Fence>,
    /// The number of operations that have gone to each target. Each target's addresses advance separately.
    sent_to: PeerMap<u64>,
}

impl Sender {
    pub fn new(stream: OperationStream, id: EndpointId, mean_gap: Option<f64>) -> Self {
        let mut sender = Self {
            stream,
            id,
            mean_gap,
            rng: Rng::new(stream.context.seed, &[Rng::WORKLOAD, id.into()]),
            // An accelerator that the pattern leaves out starts as if it had sent everything.
            sent: if stream.is_sender(id) { 0 } else { stream.count },
            in_flight: 0,
            max_in_flight: stream.max_outstanding.unwrap_or(u64::MAX),
            next_arrival: Time::ZERO,
            pending_fence: None,
            sent_to: PeerMap::default(),
        };
        sender.draw_next_arrival();
        sender
    }

    fn draw_next_arrival(&mut self) {
        if let Some(mean_gap) = self.mean_gap {
            self.next_arrival += Picos(self.rng.exponential(mean_gap).round() as u64);
        }
    }
}

impl Driver for Sender {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { fences: self.stream.fencing.is_some(), ..DriverCapabilities::default() }
    }

    fn next_deadline(&self) -> Time {
        if self.is_exhausted() || self.in_flight == self.max_in_flight { Time::NEVER } else { self.next_arrival }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let OperationStream { op, operator, engine, size, count, first_address, stride, fencing, .. } = self.stream;
        self.in_flight += 1;
        if let Some(fence) = self.pending_fence.take() {
            let op = if fence == Fence::Quiet { Op::Quiet } else { Op::Fence };
            return Some(Operation::fence(op, engine, FENCE_PHASE));
        }

        let peer_index = match self.stream.pattern {
            Pattern::Uniform => self.rng.below(self.stream.peers().into()),
            Pattern::AllToAll => self.sent % u64::from(self.stream.peers()),
            Pattern::Pair | Pattern::Permutation | Pattern::Incast => 0,
        };
        let target = self.stream.target(self.id, peer_index as EndpointId);
        let sent_to_target = self.sent_to.entry(target);
        let strides = match self.stream.random_addresses {
            Some(addresses) => self.rng.below(addresses),
            None => *sent_to_target,
        };
        *sent_to_target += 1;
        self.sent += 1;

        let due = self.mean_gap.is_some().then_some(self.next_arrival);
        self.draw_next_arrival();
        if let Some(Fencing { fence, batch }) = fencing
            && (self.sent.is_multiple_of(batch) || self.sent == count)
        {
            self.pending_fence = Some(fence);
        }
        let operation = Operation::new(op, engine, target, first_address + strides * stride, size.0);
        Some(Operation { operator, due, posted: fencing.is_some(), ..operation })
    }

    fn is_exhausted(&self) -> bool {
        self.sent == self.stream.count && self.pending_fence.is_none()
    }

    fn on_completed(&mut self, _now: Time, _label: u32, _status: Status, _signals: &mut Vec<Signal>) {
        self.in_flight -= 1;
    }
}
