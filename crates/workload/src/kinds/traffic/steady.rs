//! Synthetic traffic as `flow` sees it: one operation, repeated in a pattern.

use std::sync::Arc;

use flitwise_base::support::Rng;
use flitwise_base::transaction::{Driver, EndpointId, Op, Operation, Pacing, SteadyTraffic};
use flitwise_base::units::{Bytes, Picos, Time};

use super::sender::Sender;
use super::stream::{Fence, OperationStream};
use crate::platform::WorkloadNodes;

/// The arrivals of up to this many operations are drawn to find the last. With more, it is within 1% of their mean.
const MAX_DRAWN_ARRIVALS: u64 = 50_000;

/// The senders of one workload.
#[derive(Clone)]
pub struct Senders {
    pub stream: OperationStream,
    /// The mean time between the operations of each accelerator in picoseconds, if the loop is open.
    pub mean_gaps: Option<Vec<f64>>,
}

impl Senders {
    fn sender(&self, id: EndpointId) -> Sender {
        Sender::new(self.stream, id, self.mean_gaps.as_ref().map(|gaps| gaps[usize::from(id)]))
    }
}

impl SteadyTraffic for Senders {
    fn operation(&self) -> Operation {
        let OperationStream { op, operator, engine, size, .. } = self.stream;
        Operation { operator, ..Operation::new(op, engine, 0, 0, size.0) }
    }

    fn count(&self) -> u64 {
        self.stream.count
    }

    fn pacing(&self) -> Pacing {
        let op_of = |fence| if fence == Fence::Quiet { Op::Quiet } else { Op::Fence };
        Pacing {
            has_load: self.mean_gaps.is_some(),
            max_outstanding: self.stream.max_outstanding,
            fence: self.stream.fencing.map(|fencing| (op_of(fencing.fence), fencing.batch)),
        }
    }

    fn is_sender(&self, accelerator: EndpointId) -> bool {
        self.stream.is_sender(accelerator)
    }

    fn targets(&self, sender: EndpointId) -> Vec<EndpointId> {
        self.stream.targets_of(sender).collect()
    }

    fn addresses(&self, max_count: u64) -> Vec<u64> {
        let OperationStream { first_address, stride, count, random_addresses, .. } = self.stream;
        let mut rng = Rng::new(self.stream.context.seed, &[]);
        let strides = match random_addresses {
            Some(addresses) if addresses > max_count => (0..max_count).map(|_| rng.below(addresses)).collect(),
            _ => Vec::from_iter(0..random_addresses.unwrap_or(count).min(max_count)),
        };
        strides.into_iter().map(|strides| first_address + strides * stride).collect()
    }

    fn stride(&self) -> Option<u64> {
        self.stream.random_addresses.is_none().then_some(self.stream.stride)
    }

    fn arrival_time(&self, sender: EndpointId) -> Option<Picos> {
        let mean_gap = self.mean_gaps.as_ref()?[usize::from(sender)];
        if self.stream.count > MAX_DRAWN_ARRIVALS {
            return Some(Picos((mean_gap * self.stream.count as f64) as u64));
        }
        let mut driver = self.sender(sender);
        let last = (0..self.stream.count).filter_map(|_| driver.poll(Time::ZERO)?.due).last();
        last.map(Time::since_start)
    }

    fn nodes(&self) -> [EndpointId; 2] {
        [self.stream.context.accelerators, self.stream.context.memory_nodes]
    }

    fn among(&self, accelerators: &[EndpointId], memory_nodes: EndpointId) -> Arc<dyn SteadyTraffic> {
        let context =
            WorkloadNodes { accelerators: accelerators.len() as EndpointId, memory_nodes, ..self.stream.context };
        let gaps_of_kept = |gaps: &Vec<f64>| accelerators.iter().map(|&id| gaps[usize::from(id)]).collect();
        Arc::new(Self {
            stream: OperationStream { context, ..self.stream },
            mean_gaps: self.mean_gaps.as_ref().map(gaps_of_kept),
        })
    }

    fn with_operations(&self, count: u64, size: u64) -> Arc<dyn SteadyTraffic> {
        Arc::new(Self { stream: OperationStream { count, size: Bytes(size), ..self.stream }, ..self.clone() })
    }

    fn without_load(&self) -> Arc<dyn SteadyTraffic> {
        Arc::new(Self { mean_gaps: None, ..*self })
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        (0..self.stream.context.accelerators).map(|id| Box::new(self.sender(id)) as _).collect()
    }
}
