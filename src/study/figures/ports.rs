//! The counters of each port, which `--telemetry` writes.

use flitwise_base::units::Time;
use flitwise_protocol::{CLASSES, Capabilities, DeviceKind, Identity};
use flitwise_simulator::pod::PortTelemetry;
use serde::Serialize;

/// The counters of one direction of a link, taken at the port that sends.
#[derive(Clone, Debug, Serialize)]
pub struct PortFigures {
    pub device: DeviceKind,
    pub id: u16,
    pub port: u16,
    pub peer_device: DeviceKind,
    pub peer_id: u16,
    pub peer_port: u16,
    /// The share of the run for which the port was sending, on any virtual channel.
    pub utilisation: f64,
    pub replays: u64,
    /// The virtual channels that were used.
    pub vcs: Vec<VcFigures>,
    #[serde(skip)]
    pub sender: Identity,
    #[serde(skip)]
    pub receiver: Identity,
}

/// The counters of one virtual channel of a port.
#[derive(Clone, Debug, Serialize)]
pub struct VcFigures {
    pub vc: &'static str,
    pub bytes: u64,
    /// The mean depth of the egress queue, which only a switch's port has.
    pub queue_mean_bytes: Option<f64>,
    pub queue_max_bytes: Option<u64>,
    pub credit_stalls: u64,
    pub pauses: u64,
    /// The time for which the channel waited for credits or was paused.
    pub held_ns: f64,
    pub ecn_marks: u64,
}

impl VcFigures {
    fn was_used(&self) -> bool {
        self.bytes + self.credit_stalls + self.pauses > 0 || self.queue_max_bytes.is_some_and(|bytes| bytes > 0)
    }
}

impl PortFigures {
    /// Converts a port's counters at the `end` of a run.
    pub fn of(reading: &PortTelemetry, capabilities: &Capabilities, end: Time) -> Self {
        let &PortTelemetry { port: sender, partner: receiver, port_counters: ref counters, queues, .. } = reading;
        let vc_figures = |class: usize| {
            let class_counters = counters.classes[class];
            let queue = queues.map(|queues| queues[class]);
            VcFigures {
                vc: capabilities.class_names[class],
                bytes: counters.bytes[class],
                queue_mean_bytes: queue.map(|queue| queue.area as f64 / end.0.max(1) as f64),
                queue_max_bytes: queue.map(|queue| queue.peak),
                credit_stalls: class_counters.stalls,
                pauses: class_counters.pauses,
                held_ns: class_counters.blocked_for.as_nanos(),
                ecn_marks: class_counters.ecn_marks,
            }
        };
        let capacity = capabilities.coding.rate.bytes_in(end.since_start()).0.max(1);
        Self {
            device: sender.end,
            id: sender.id,
            port: sender.port,
            peer_device: receiver.end,
            peer_id: receiver.id,
            peer_port: receiver.port,
            utilisation: (counters.bytes.iter().sum::<u64>() as f64 / capacity as f64).min(1.0),
            replays: counters.replays,
            vcs: (0..CLASSES).map(vc_figures).filter(VcFigures::was_used).collect(),
            sender,
            receiver,
        }
    }

    /// Returns the longest time for which any one virtual channel waited for credits or was paused.
    pub fn held_ns(&self) -> f64 {
        self.vcs.iter().map(|vc| vc.held_ns).fold(0.0, f64::max)
    }
}
