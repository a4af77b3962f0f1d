//! Each port's counters. These types are the JSON format, field for field.

use serde::Serialize;

use flitwise_base::units::Time;
use flitwise_protocol::{CLASSES, Capabilities, End, Identity};
use flitwise_simulator::pod::Reading;

/// One direction of a link, at the port that sends.
#[derive(Clone, Debug, Serialize)]
pub struct PortFigures {
    /// `accelerator` or `switch`.
    pub device: &'static str,
    pub id: u16,
    pub port: u16,
    pub peer_device: &'static str,
    pub peer_id: u16,
    pub peer_port: u16,
    /// The share of the run that the bytes of all its VCs took.
    pub utilisation: f64,
    pub replays: u64,
    /// Those that were used.
    pub vcs: Vec<VcFigures>,
    #[serde(skip)]
    pub ends: [Identity; 2],
}

#[derive(Clone, Debug, Serialize)]
pub struct VcFigures {
    pub vc: &'static str,
    pub bytes: u64,
    pub queue_mean_bytes: Option<f64>,
    pub queue_max_bytes: Option<u64>,
    pub credit_stalls: u64,
    pub pauses: u64,
    /// By either.
    pub held_ns: f64,
    pub ecn_marks: u64,
}

impl PortFigures {
    pub fn of(
        &Reading { own, partner, ref port_counters, queues, .. }: &Reading,
        capabilities: &Capabilities,
        end: Time,
    ) -> Self {
        let vc = |class: usize| {
            let (gauge, queue) = (port_counters.classes[class], queues.map(|queues| queues[class]));
            VcFigures {
                vc: capabilities.class_names[class],
                bytes: port_counters.bytes[class],
                queue_mean_bytes: queue.map(|queue| queue.area as f64 / end.0.max(1) as f64),
                queue_max_bytes: queue.map(|queue| queue.peak),
                credit_stalls: gauge.stalls,
                pauses: gauge.pauses,
                held_ns: gauge.held_for.as_nanos(),
                ecn_marks: gauge.ecn_marks,
            }
        };
        let is_used = |vc: &VcFigures| vc.bytes + vc.credit_stalls + vc.pauses > 0 || vc.queue_max_bytes > Some(0);
        let device = |end: End| ["accelerator", "switch"][end as usize];
        let room = capabilities.coding.rate.bytes_in(end.since_start()).0.max(1);
        Self {
            device: device(own.end),
            id: own.id,
            port: own.port,
            peer_device: device(partner.end),
            peer_id: partner.id,
            peer_port: partner.port,
            utilisation: (port_counters.bytes.iter().sum::<u64>() as f64 / room as f64).min(1.0),
            replays: port_counters.replays,
            vcs: (0..CLASSES).map(vc).filter(is_used).collect(),
            ends: [own, partner],
        }
    }

    /// The longest that any VC waited for credits, or was paused.
    pub fn held_ns(&self) -> f64 {
        self.vcs.iter().map(|vc| vc.held_ns).fold(0.0, f64::max)
    }
}
