//! `[nvlink]`, and what sets each generation apart.

use serde::{Deserialize, Serialize};

use super::packet::{FLIT_BYTES, MAX_FLITS, TARGET_SHIFT};
use super::port::{self, TRAIN_FLITS};
use super::{NvLink, replay};
use crate::{Coding, Confirm, End, Hardware, resolve_if};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::units::{BitRate, Bytes, Picos};

/// The most links that stand in for one port.
const MAX_GANG: u64 = 10;
/// By default, the flit times for which an acknowledgement or a credit waits for a packet to ride on.
const ACK_DELAY_FLITS: u64 = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub generation: Option<u8>,
    /// One link crossing, both ends together, without the cable.
    pub link_latency: Picos,
    pub confirm: Confirm,
    /// In flits.
    pub replay_buffer: Option<u64>,
    /// The line time that each flit takes beyond its own 16 B.
    pub flit_overhead: Option<Bytes>,
    /// Writes up to this long always carry an address extension.
    pub extended_writes: Option<Bytes>,
    /// Read responses longer than this always carry an address extension.
    pub extended_responses: Option<Bytes>,
    /// Whether a request's header names its requester and target, so that a change of either needs no address
    /// extension.
    pub ids_in_header: bool,
    /// How long an acknowledgement or a credit waits for a packet to ride on.
    pub ack_delay: Option<Picos>,
    /// Without an acknowledgement for this long, a sender replays.
    pub replay_timeout: Option<Picos>,
    /// Replays without progress before the link is down.
    pub replay_limit: Option<u8>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            generation: None,
            link_latency: Picos::from_nanos(50),
            confirm: Confirm::LastWrite,
            replay_buffer: None,
            flit_overhead: None,
            extended_writes: None,
            extended_responses: None,
            ids_in_header: false,
            ack_delay: None,
            replay_timeout: None,
            replay_limit: None,
        }
    }
}

/// The rates are NVIDIA's. From generation 3 on, the overheads are fitted to nvbandwidth's measurements.
#[derive(Debug)]
pub struct Generation {
    pub number: u8,
    gbps: u64,
    fec: Fec,
    /// The defaults of the keys with these names.
    flit_overhead: u64,
    extended_writes: u64,
    extended_responses: u64,
}

#[rustfmt::skip]
static GENERATIONS: [Generation; 5] = [
    Generation { number: 1, gbps: 160, fec: Fec::None,  flit_overhead: 0, extended_writes: 0,   extended_responses: 256 },
    Generation { number: 2, gbps: 200, fec: Fec::None,  flit_overhead: 0, extended_writes: 0,   extended_responses: 256 },
    Generation { number: 3, gbps: 200, fec: Fec::Rs544, flit_overhead: 0, extended_writes: 128, extended_responses: 256 },
    Generation { number: 4, gbps: 200, fec: Fec::Rs544, flit_overhead: 1, extended_writes: 0,   extended_responses: 256 },
    Generation { number: 5, gbps: 400, fec: Fec::Rs544, flit_overhead: 0, extended_writes: 256, extended_responses: 128 },
];

impl Settings {
    /// Checks the settings and fills in their defaults.
    pub fn resolve(&mut self, hardware: &Hardware, warnings: &mut Vec<String>) -> Result<NvLink, Invalid> {
        let (generation, links_per_port) = self.generation(hardware.rate)?;
        let (rate, number) = (BitRate::gbps(generation.gbps), generation.number);
        hardware.warn_if_store_and_forward("NVLink", "packet", warnings);
        hardware.pod.check_address_bits(TARGET_SHIFT, "pod.fabric", "use a smaller workload")?;
        let fec = hardware.fec.unwrap_or(generation.fec);
        if fec == Fec::Rs272 {
            let cause = "NVLink's FEC is not public, and its losses are drawn as those of RS(544,514)";
            return Err(Invalid::new("link.fec", cause, "choose \"rs544\" or \"none\""));
        }

        let latencies = Picos::from_nanos(1)..=Picos::from_micros(10);
        let crossing = Invalid::unless_within("nvlink.link_latency", self.link_latency, latencies.clone())?;
        let size = |key, setting: &mut Option<Bytes>, default, max| {
            Invalid::unless_within(key, *setting.get_or_insert(Bytes(default)), Bytes(0)..=Bytes(max))
                .map(|size| size.0)
        };
        let flit_overhead = size("nvlink.flit_overhead", &mut self.flit_overhead, generation.flit_overhead, 16)?;
        let extended_writes =
            size("nvlink.extended_writes", &mut self.extended_writes, generation.extended_writes, 1024)?;
        let extended_responses =
            size("nvlink.extended_responses", &mut self.extended_responses, generation.extended_responses, 1024)?;
        let flit_time = rate.time_to_send(Bytes(u64::from(FLIT_BYTES) + flit_overhead));
        let ack_delay = *self.ack_delay.get_or_insert(flit_time * ACK_DELAY_FLITS);
        Invalid::unless_within("nvlink.ack_delay", ack_delay, latencies)?;
        let delay = flit_time + crossing + hardware.propagation;
        // From a packet starting until its acknowledgement is back, at worst.
        let round_trip = delay * 2 + ack_delay + flit_time * 3 * (TRAIN_FLITS + u64::from(MAX_FLITS));
        let is_lossy = hardware.is_lossy(fec);
        let timeout = resolve_if(is_lossy, &mut self.replay_timeout, round_trip * 4);
        Invalid::unless_within("nvlink.replay_timeout", timeout, round_trip..=Picos::from_micros(10_000))?;
        let limit = resolve_if(is_lossy, &mut self.replay_limit, replay::DEFAULT_LIMIT);
        Invalid::unless_within("nvlink.replay_limit", limit, 1..=100)?;
        let (needed, window, most) = (round_trip / flit_time, u64::from(replay::WINDOW), 1 << 15);
        let usual = if number == 1 {
            window
        } else {
            needed.max(delay * 4 / flit_time).next_power_of_two().clamp(window, most)
        };
        let buffer = *self.replay_buffer.get_or_insert(usual);
        let grain = Invalid::unless_within("nvlink.replay_buffer", buffer, MAX_FLITS.into()..=most)?
            .div_ceil(window)
            .next_power_of_two();
        if buffer > window && !buffer.is_power_of_two() {
            let cause = format!("in a buffer of more than {window} flits, 2, 4 or more share an ID");
            return Err(Invalid::new("nvlink.replay_buffer", cause, format!("choose {}", buffer.next_power_of_two())));
        }
        // A packet of 128 B is about 8 flits, and takes an ID however coarse they are.
        if needed > buffer.min(8 * window) {
            warnings.push(format!(
                "a link's round trip is {needed} flits, so NVLink's replay buffer, whose IDs cover about {}, limits its rate",
                buffer.min(8 * window)
            ));
        }
        let (buffer, grain) = ((buffer / grain) as u16, grain.ilog2());
        let port = port::Config {
            wire: hardware.pod.wire,
            flit_time,
            delay,
            stall_timeout: ack_delay,
            replay: replay::Config { buffer, grain, timeout, limit, lossy: false },
            extends_writes: extended_writes as u16,
            extends_responses: extended_responses as u16,
            ids_in_header: self.ids_in_header,
            copies_apart: hardware.qos == Some(true),
            recovery_delay: hardware.pod.recovery_delay,
        };
        let [endpoint, switch] = End::BOTH.map(|end| credits(hardware.buffer(end), links_per_port));
        let (buffers, core_delay) = ([endpoint?, switch?], hardware.core_delay(crossing)?);
        let (links_per_port, coding) = (links_per_port as usize, Coding::plain(fec, rate));
        Ok(NvLink { generation, links_per_port, confirm: self.confirm, coding, port, buffers, core_delay })
    }

    /// What a run with these resolved settings takes for granted.
    pub fn assumptions(&self, hardware: &Hardware) -> Vec<&'static str> {
        let is_switched_pascal = self.generation == Some(1) && hardware.pod.hops > 0;
        Vec::from_iter(
            is_switched_pascal.then_some("NVLink generation 1 had no switch, so its use through one is assumed"),
        )
    }

    /// SHARP came with generation 4.
    pub fn has_sharp(&self, port: BitRate) -> bool {
        self.clone().generation(port).is_ok_and(|(generation, _)| generation.number >= 4)
    }

    /// By default the latest whose links make up the port. Also gives how many it takes.
    fn generation(&mut self, port: BitRate) -> Result<(&'static Generation, u64), Invalid> {
        self.generation.map(|number| Invalid::unless_within("nvlink.generation", number, 1..=5)).transpose()?;
        let links_per_port = |generation: &'static Generation| {
            let link = BitRate::gbps(generation.gbps).0;
            (port.0.is_multiple_of(link) && port.0 / link <= MAX_GANG).then_some((generation, port.0 / link))
        };
        let mut allowed = GENERATIONS.iter().rev().filter(|known| self.generation.is_none_or(|n| n == known.number));
        let found = allowed.find_map(links_per_port).ok_or_else(|| {
            let which = self.generation.map_or(String::new(), |number| format!(" generation {number}"));
            let remedy = "a port is 1 to 10 links of 160Gb/s (generation 1), 200Gb/s (2 to 4) or 400Gb/s (5)";
            Invalid::new("link.rate", format!("NVLink{which} has no {port} port"), remedy)
        })?;
        self.generation = Some(found.0.number);
        Ok(found)
    }
}

/// A port's buffer is shared equally among the links of its gang, and their two VCs.
fn credits((key, buffer): (&'static str, Bytes), links_per_port: u64) -> Result<u32, Invalid> {
    let per_credit = 2 * links_per_port * u64::from(FLIT_BYTES);
    if buffer.0 / per_credit < MAX_FLITS.into() {
        let cause = format!("the credits are too few: each VC of each link needs a packet of {MAX_FLITS} flits");
        return Err(Invalid::new(key, cause, format!("choose {} or more", Bytes(per_credit * u64::from(MAX_FLITS)))));
    }
    Ok((buffer.0 / per_credit) as u32)
}
