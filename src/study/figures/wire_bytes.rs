//! What the accelerators' ports spent their line rate on.

use flitwise_base::units::{BitRate, Time};
use flitwise_protocol::Usage;
use flitwise_simulator::pod::PodConfig;
use serde::{Serialize, Serializer};

/// A rate in bits per second, times picoseconds, divided by this is bytes.
const BIT_PICOS_PER_BYTE_SECOND: u128 = 8_000_000_000_000;

/// The bytes that left the accelerators' ports during a run, by purpose. The parts add up to `total`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct WireBytes {
    #[serde(serialize_with = "as_json_number")]
    pub payload: u128,
    /// The bytes of commands, responses and flags.
    #[serde(serialize_with = "as_json_number")]
    pub transaction: u128,
    /// The bytes of link-layer framing.
    #[serde(serialize_with = "as_json_number")]
    pub link: u128,
    #[serde(serialize_with = "as_json_number")]
    pub flow_control: u128,
    #[serde(serialize_with = "as_json_number")]
    pub retransmitted: u128,
    #[serde(serialize_with = "as_json_number")]
    pub fec: u128,
    #[serde(serialize_with = "as_json_number")]
    pub idle: u128,
    #[serde(serialize_with = "as_json_number")]
    pub total: u128,
}

impl WireBytes {
    /// Accounts for the line rate of `links` links from the start of the run until `end`.
    pub fn of(usage: Usage, pod: &PodConfig, end: Time) -> Self {
        let mut total = 0;
        let mut capacity = 0;
        for (port, links) in pod.links_of(0..pod.wiring.nodes()) {
            let bytes_at =
                |rate: BitRate| links as u128 * u128::from(rate.0) * u128::from(end.0) / BIT_PICOS_PER_BYTE_SECOND;
            total += bytes_at(port.capabilities.coding.line_rate);
            capacity += bytes_at(port.capabilities.coding.rate);
        }
        Self {
            payload: usage.payload.into(),
            transaction: usage.transaction.into(),
            link: usage.link.into(),
            flow_control: usage.flow_control.into(),
            retransmitted: usage.retransmitted.into(),
            fec: total - capacity,
            idle: capacity.saturating_sub(usage.total().into()),
            total,
        }
    }

    /// Returns the label of each part, with its share of the total.
    pub fn shares(&self) -> [(&'static str, f64); 7] {
        let share = |bytes: u128| bytes as f64 / self.total.max(1) as f64;
        [
            ("payload", share(self.payload)),
            ("commands and responses", share(self.transaction)),
            ("link framing", share(self.link)),
            ("flow control", share(self.flow_control)),
            ("retransmitted", share(self.retransmitted)),
            ("FEC", share(self.fec)),
            ("idle", share(self.idle)),
        ]
    }

    /// Returns whether more bytes were counted than the ports could have sent.
    pub fn exceeds_capacity(&self) -> bool {
        self.payload + self.transaction + self.link + self.flow_control + self.retransmitted > self.total - self.fec
    }
}

/// Writes a count as an integer if it fits in 64 bits, and otherwise as a float, which readers of JSON can still take.
/// The ports of a large pod pass 64 bits in a quarter of an hour.
fn as_json_number<S: Serializer>(bytes: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    match u64::try_from(*bytes) {
        Ok(bytes) => serializer.serialize_u64(bytes),
        Err(_) => serializer.serialize_f64(*bytes as f64),
    }
}
