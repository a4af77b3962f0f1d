//! The tables that all fabrics share: `[link]`, `[switch]` and `[endpoint]`.

use serde::{Deserialize, Serialize};

use crate::LoadBalancing;
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::transaction::Operator;
use flitwise_base::units::{BitRate, Bytes, Millimetres, Picos};

/// `[link]`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LinkSettings {
    /// Per port and direction, net of FEC.
    pub rate: BitRate,
    pub cable: Millimetres,
    pub medium: Medium,
    /// What the optical modules add to one crossing.
    pub module_latency: Option<Picos>,
    /// Bit error rate before FEC.
    pub ber: f64,
    /// The mean of the wrong bits in a row.
    pub burst_length: Option<f64>,
    pub fec: Option<Fec>,
    /// How long a link is down while it trains at another width.
    pub retrain_time: Option<Picos>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Medium {
    Copper,
    /// Modules with a DSP.
    Optical,
    /// Linear-drive modules, which have none.
    LinearOptical,
}

impl Default for LinkSettings {
    fn default() -> Self {
        let (rate, cable) = (BitRate::gbps(800), Millimetres(3000));
        Self {
            rate,
            cable,
            medium: Medium::Copper,
            module_latency: None,
            ber: 0.0,
            burst_length: None,
            fec: None,
            retrain_time: None,
        }
    }
}

impl LinkSettings {
    /// From one port's pins to the other's. The figures for cables are those of the SUE latency budget.
    pub(super) fn flight_time(&mut self) -> Result<Picos, Invalid> {
        Invalid::unless_within("link.cable", self.cable, Millimetres(0)..=Millimetres(1_000_000))?;
        let (picos_per_metre, modules) = match self.medium {
            Medium::Copper => (4600, None),
            Medium::Optical => (4960, Some(Picos::from_nanos(100))),
            Medium::LinearOptical => (4960, Some(Picos(0))),
        };
        self.module_latency = modules.map(|usual| self.module_latency.unwrap_or(usual));
        let modules = self.module_latency.unwrap_or_default();
        // A link's round trip must stay well within the 1 ms after which UALink declares it down.
        Invalid::unless_within("link.module_latency", modules, Picos(0)..=Picos::from_micros(250))?;
        Ok(Picos(self.cable.0 * picos_per_metre / 1000) + modules)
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
    /// Of one chip, in each direction. It gives the radix for any port rate.
    pub capacity: Option<BitRate>,
    pub cut_through: bool,
    /// Whether it multicasts and reduces. Unset, each fabric has what its specification has.
    pub in_network: Option<bool>,
    /// The bytes of load-reduces that each port can have in progress.
    pub reduction_buffer: Option<Bytes>,
    /// What computing adds to a round trip.
    pub reduction_latency: Option<Picos>,
}

/// The in-network compute of one switch port.
#[derive(Clone, Copy, Debug)]
pub struct Reducers {
    pub table: Bytes,
    pub latency: Picos,
}

impl Default for SwitchSettings {
    fn default() -> Self {
        let (buffer, radix, capacity, in_network, reduction_buffer, reduction_latency) = Default::default();
        let (latency, cut_through) = (Picos::from_nanos(250), true);
        Self { latency, buffer, radix, capacity, cut_through, in_network, reduction_buffer, reduction_latency }
    }
}

impl SwitchSettings {
    /// `usual` is the table's default size.
    pub(super) fn reducers(&mut self, used: bool, usual: Bytes) -> Result<Option<Reducers>, Invalid> {
        self.reduction_buffer = used.then(|| self.reduction_buffer.unwrap_or(usual));
        self.reduction_latency = used.then(|| self.reduction_latency.unwrap_or(Picos::from_nanos(200)));
        let Some((table, latency)) = self.reduction_buffer.zip(self.reduction_latency) else { return Ok(None) };
        let latencies = Picos::from_nanos(20)..=Picos::from_micros(10);
        Ok(Some(Reducers {
            table: Invalid::unless_within("switch.reduction_buffer", table, Bytes(256)..=Bytes(1 << 30))?,
            latency: Invalid::unless_within("switch.reduction_latency", latency, latencies)?,
        }))
    }

    pub fn radix(&mut self, rate: BitRate) -> Result<Option<usize>, Invalid> {
        if let Some(capacity) = self.capacity {
            Invalid::unless_within("switch.capacity", capacity, BitRate(2 * rate.0)..=BitRate::gbps(1_000_000))?;
            let ports = (capacity.0 / rate.0) as u32;
            if *self.radix.get_or_insert(ports) > ports {
                let cause = format!("a chip of {capacity} has only {ports} ports of {rate}");
                return Err(Invalid::new("switch.radix", cause, "remove it, or `switch.capacity`"));
            }
        }
        self.radix.map(|radix| Ok(Invalid::unless_within("switch.radix", radix, 2..=u32::MAX)? as usize)).transpose()
    }
}

/// `[endpoint]`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EndpointSettings {
    /// On-chip and memory time of one access, charged at the target.
    pub latency: Picos,
    /// The most bytes that one load or store of the cores moves.
    pub store_size: Option<Bytes>,
    /// Transactions in flight on each port.
    pub outstanding: Option<u32>,
    /// Their payload, so that a fabric with larger transactions does not have more in flight.
    pub outstanding_bytes: Option<Bytes>,
    /// Receive buffer of each port.
    pub buffer: Option<Bytes>,
    /// What other accelerators' accesses can draw from its memory, reads and writes together.
    pub memory_bandwidth: Option<BitRate>,
    /// Unset, each fabric takes its own.
    pub spreading: Option<LoadBalancing>,
    /// From the compute die to each IO die, one way. The dies share the ports in equal runs.
    pub die_delays: Option<Vec<Picos>>,
    /// Whether copies are kept out of the way of loads and stores.
    pub qos: Option<bool>,
    /// How long it waits for a response.
    pub timeout: Option<Picos>,
    /// The operators that it can carry out for others. Unset: all.
    pub atomics: Option<Vec<Operator>>,
}

impl Default for EndpointSettings {
    fn default() -> Self {
        let (outstanding, outstanding_bytes, buffer, memory_bandwidth, spreading, die_delays, qos) = Default::default();
        let (latency, timeout, atomics) = (Picos::from_nanos(100), None, None);
        Self {
            latency,
            store_size: None,
            outstanding,
            outstanding_bytes,
            buffer,
            memory_bandwidth,
            spreading,
            die_delays,
            qos,
            timeout,
            atomics,
        }
    }
}

impl EndpointSettings {
    /// By default that of a B200's HBM, and never so little that the ports could use half of it.
    pub(super) fn memory_bandwidth(&mut self, ports: BitRate) -> Result<BitRate, Invalid> {
        let bandwidth = *self.memory_bandwidth.get_or_insert(BitRate::gbps(64_000).max(BitRate(4 * ports.0)));
        Invalid::unless_within("endpoint.memory_bandwidth", bandwidth, BitRate::gbps(1)..=BitRate::gbps(1_000_000_000))
    }

    /// By default the largest transaction that every fabric can carry.
    pub(super) fn store_size(&mut self) -> Result<u64, Invalid> {
        Invalid::unless_power_of_two("endpoint.store_size", *self.store_size.get_or_insert(Bytes(256)), 64..=256)
    }

    pub(super) fn die_delays(&self) -> Result<Vec<Picos>, Invalid> {
        let (key, delays) = ("endpoint.die_delays", self.die_delays.as_deref().unwrap_or(&[Picos(0)]));
        if delays.is_empty() {
            return Err(Invalid::new(key, "the list is empty", "give a delay for each IO die, such as [0, \"40ns\"]"));
        }
        delays.iter().map(|&delay| Invalid::unless_within(key, delay, Picos(0)..=Picos::from_micros(10))).collect()
    }
}
