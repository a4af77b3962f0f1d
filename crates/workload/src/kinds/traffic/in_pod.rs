//! Synthetic traffic as the workload of one pod.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::{Driver, EndpointId, SteadyTraffic};
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::steady::Senders;
use super::stream::OperationStream;
use crate::keys::{COUNT, LOAD};
use crate::workload::{OfferedLoad, Workload, WorkloadInfo};

const MAX_LOAD: f64 = 10.0;

/// The arrivals of traffic that offers a set load.
#[derive(Clone, Debug)]
pub struct OpenLoop {
    load: f64,
    /// The mean time between the operations of each accelerator, in picoseconds.
    mean_gaps: Vec<f64>,
}

impl OpenLoop {
    /// Reads `workload.load`. Returns `None` if it is not set, so that the loop is closed.
    pub fn resolve(
        resolver: &mut Resolver,
        stream: &OperationStream,
        port_rates: &[BitRate],
    ) -> Result<Option<Self>, Diagnostic> {
        let Some(load) = resolver.get_optional(&LOAD)? else { return Ok(None) };
        if !(load > 0.0 && load <= MAX_LOAD) {
            let remedy = "choose a share of the port rates above 0 and at most 10, such as 0.5 for 50%";
            return Err(LOAD.error(format!("{load} is out of range"), remedy));
        }
        let mean_gap = |rate: &BitRate| stream.size.0 as f64 * 8e12 / (load * rate.0 as f64);
        let mean_gaps: Vec<f64> = port_rates.iter().map(mean_gap).collect();
        if mean_gaps.iter().any(|gap| gap * stream.count as f64 > Picos::MAX.0 as f64) {
            let cause = "at this load the operations would take more than 1000 s to arrive";
            return Err(LOAD.error(cause, format!("raise it, or lower `{}`", resolver.name(&COUNT))));
        }
        Ok(Some(Self { load, mean_gaps }))
    }

    pub fn offer(&self, stream: &OperationStream) -> OfferedLoad {
        // In a cluster, every place in a pod has a sender in some pod.
        let senders = (0..).zip(&self.mean_gaps).filter(|&(id, _)| stream.is_sender(id) || stream.context.pods > 1);
        let longest_gap = senders.map(|(_, &gap)| gap).fold(0.0, f64::max);
        OfferedLoad {
            load: self.load,
            count: stream.count,
            duration: Picos((longest_gap * stream.count as f64) as u64),
        }
    }
}

pub struct PodTraffic {
    pub title: &'static str,
    pub stream: OperationStream,
    pub open_loop: Option<OpenLoop>,
}

impl PodTraffic {
    fn senders(&self) -> Senders {
        Senders { stream: self.stream, mean_gaps: self.open_loop.as_ref().map(|open_loop| open_loop.mean_gaps.clone()) }
    }

    /// Describes the traffic, as far as that does not depend on the number of its senders and targets.
    pub fn description(&self) -> WorkloadInfo {
        let stream = &self.stream;
        let offer = self.open_loop.as_ref().map(|open_loop| open_loop.offer(stream));
        WorkloadInfo {
            description: format!("{}{}", self.title, stream.describe(offer.map(|offer| offer.load))),
            operation_size: stream.size,
            extent: stream.extent(),
            engines: vec![stream.engine],
            offer,
            max_outstanding: stream.max_outstanding,
            is_steady: stream.fencing.is_none(),
            ..WorkloadInfo::default()
        }
    }
}

impl Workload for PodTraffic {
    fn info(&self) -> WorkloadInfo {
        let stream = &self.stream;
        let senders = (0..stream.context.accelerators).filter(|&id| stream.is_sender(id)).count() as u64;
        WorkloadInfo {
            payload: Some(Bytes(senders * stream.count * stream.op.payload(stream.size.0))),
            synchronisation: if stream.fencing.is_some() { &["fence"] } else { &[] },
            peers: stream.targets_of(0).count().max(1) as EndpointId,
            steady: Some(Arc::new(self.senders())),
            ..self.description()
        }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        self.senders().drivers()
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        self.stream.targets_of(from).any(|target| target == to)
    }
}
