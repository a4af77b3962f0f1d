//! The settings that all fabrics share: links, switches and endpoints.

use serde::{Deserialize, Serialize};

use crate::coding::Fec;
use crate::support::Invalid;
use crate::units::{BitRate, Bytes, Millimetres, Picos};

/// `[link]`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LinkSettings {
    /// Per port and direction, net of FEC.
    pub rate: BitRate,
    pub cable: Millimetres,
    /// Bit error rate before FEC.
    pub ber: f64,
    pub fec: Fec,
}

impl Default for LinkSettings {
    fn default() -> Self {
        Self { rate: BitRate::gbps(800), cable: Millimetres(3000), ber: 0.0, fec: Fec::Rs544 }
    }
}

/// `[switch]`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SwitchSettings {
    /// Pin to pin, its own PHYs included.
    pub latency: Picos,
    /// Ingress buffer of each port.
    pub buffer: Option<Bytes>,
    /// Ports of one chip.
    pub radix: Option<u32>,
    pub cut_through: bool,
}

impl Default for SwitchSettings {
    fn default() -> Self {
        Self { latency: Picos::from_nanos(250), buffer: None, radix: None, cut_through: true }
    }
}

/// `[endpoint]`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EndpointSettings {
    /// On-chip and memory time of one access, charged at the target.
    pub latency: Picos,
    /// Transactions in flight on each port.
    pub outstanding: Option<u32>,
    /// Receive buffer of each port.
    pub buffer: Option<Bytes>,
}

impl Default for EndpointSettings {
    fn default() -> Self {
        Self { latency: Picos::from_nanos(100), outstanding: None, buffer: None }
    }
}

/// The shared settings, checked and with every default worked out.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub accelerators: u16,
    /// Ports that lead from one accelerator to any one other.
    pub paths: usize,
    pub switched: bool,
    /// Whether links carry real bytes: the `wire` fidelity.
    pub wire: bool,
    pub rate: BitRate,
    /// Along one cable.
    pub propagation: Picos,
    pub fec: Fec,
    pub codeword_loss: f64,
    pub switch_latency: Picos,
    pub cut_through: bool,
    pub switch_buffer: Bytes,
    pub endpoint_buffer: Bytes,
    pub endpoint_latency: Picos,
    pub outstanding: u32,
    /// A generous estimate, the same for every fabric, from which windows and buffers are sized.
    pub round_trip: Picos,
}

/// Twinax, from the SUE latency budget.
const PICOS_PER_METRE: u64 = 4600;
/// Allowed for the stacks and PHYs of two accelerators, one way, when sizing windows.
const STACK_ALLOWANCE: Picos = Picos::from_nanos(250);
/// UALink's 11-bit tag. The default stays within it, so that it can be the same for every fabric.
const MOST_OUTSTANDING_BY_DEFAULT: u64 = 2048;

impl Hardware {
    /// Fills in the defaults that follow from other settings. `transaction` is the workload's usual
    /// transaction size. The pod's shape and the fidelity are left as for two switched accelerators
    /// at `flit`, for the caller to set.
    pub fn resolve(
        link: &LinkSettings,
        switch: &mut SwitchSettings,
        endpoint: &mut EndpointSettings,
        transaction: Bytes,
    ) -> Result<Self, Invalid> {
        Invalid::unless_within("link.ber", link.ber, 0.0..=0.5)?;
        Invalid::unless_within("link.cable", link.cable, Millimetres(0)..=Millimetres(1_000_000))?;
        let latencies = Picos(0)..=Picos::from_micros(100);
        Invalid::unless_within("switch.latency", switch.latency, latencies.clone())?;
        Invalid::unless_within("endpoint.latency", endpoint.latency, latencies)?;

        let propagation = Picos(link.cable.0 * PICOS_PER_METRE / 1000);
        let one_way = switch.latency + propagation * 2 + STACK_ALLOWANCE;
        let round_trip = one_way * 2 + endpoint.latency;

        let in_flight = link.rate.bytes_in(round_trip * 2).0.div_ceil(transaction.0);
        let outstanding = in_flight.next_power_of_two().min(MOST_OUTSTANDING_BY_DEFAULT) as u32;
        let outstanding = *endpoint.outstanding.get_or_insert(outstanding);

        // A credit comes back in about `one_way`. Up to three classes each get twice what that holds.
        let buffer = Bytes(link.rate.bytes_in(one_way * 6).0.next_power_of_two()).max(Bytes::kib(512));
        let buffers = Bytes(0)..=Bytes(1 << 30);
        let buffer_of = |key, setting: &mut Option<Bytes>| {
            Invalid::unless_within(key, *setting.get_or_insert(buffer.min(*buffers.end())), buffers.clone())
        };
        Ok(Self {
            accelerators: 2,
            paths: 1,
            switched: true,
            wire: false,
            rate: link.rate,
            propagation,
            fec: link.fec,
            codeword_loss: link.fec.loss(link.ber),
            switch_latency: switch.latency,
            cut_through: switch.cut_through,
            switch_buffer: buffer_of("switch.buffer", &mut switch.buffer)?,
            endpoint_buffer: buffer_of("endpoint.buffer", &mut endpoint.buffer)?,
            endpoint_latency: endpoint.latency,
            outstanding: Invalid::unless_within("endpoint.outstanding", outstanding, 1..=16_384)?,
            round_trip,
        })
    }

    /// What is left of a switch's latency after its PHYs, which take `phy` to receive and send.
    pub fn core_delay(&self, phy: Picos) -> Result<Picos, Invalid> {
        let least = phy + Picos::from_nanos(1);
        if self.switched && self.switch_latency < least {
            let cause = format!("{} is pin to pin, and the switch's own PHYs take {phy}", self.switch_latency);
            return Err(Invalid::new("switch.latency", cause, format!("choose {least} or more")));
        }
        Ok(self.switch_latency.max(least) - phy)
    }

    /// The receive buffers of an accelerator's port and of the port at the other end of its link,
    /// each with the key that sets it.
    pub fn buffers(&self) -> [(&'static str, Bytes); 2] {
        let near = ("endpoint.buffer", self.endpoint_buffer);
        [near, if self.switched { ("switch.buffer", self.switch_buffer) } else { near }]
    }
}

#[cfg(test)]
impl Default for Hardware {
    fn default() -> Self {
        Self::resolve(&LinkSettings::default(), &mut Default::default(), &mut Default::default(), Bytes(256)).unwrap()
    }
}
