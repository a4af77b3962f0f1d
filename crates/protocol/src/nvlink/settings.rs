//! What sets each generation of NVLink apart, and the configuration that follows from `[nvlink]` and the hardware.

use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::keys::FABRIC;
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::keys::{self, MAX_REPLAY_BUFFER};
use super::packet::{FLIT_BYTES, MAX_FLITS, TARGET_SHIFT};
use super::port::{self, TRAIN_FLITS};
use super::{NvLink, replay};
use crate::hardware::{Buffer, link};
use crate::{Coding, DeviceKind, Hardware};

const MAX_LINKS_PER_PORT: u64 = 10;
/// The default of `nvlink.ack_delay`, in flit times.
const ACK_DELAY_FLITS: u64 = 128;
/// The first generation whose switches have SHARP, NVIDIA's in-network compute.
const FIRST_WITH_SHARP: u8 = 4;

/// One generation of NVLink. The last three fields are the defaults of the keys with the same names, in bytes.
///
/// The rates are NVIDIA's. From generation 3 on, the overheads are fitted to nvbandwidth's measurements.
#[derive(Debug)]
struct Generation {
    number: u8,
    /// The rate of one link.
    gbps: u64,
    /// The lanes of one link in each direction.
    lanes: u64,
    fec: Fec,
    flit_overhead: u64,
    extended_writes: u64,
    extended_responses: u64,
}

static GENERATIONS: [Generation; 5] = [
    Generation {
        number: 1,
        gbps: 160,
        lanes: 8,
        fec: Fec::None,
        flit_overhead: 0,
        extended_writes: 0,
        extended_responses: 256,
    },
    Generation {
        number: 2,
        gbps: 200,
        lanes: 8,
        fec: Fec::None,
        flit_overhead: 0,
        extended_writes: 0,
        extended_responses: 256,
    },
    Generation {
        number: 3,
        gbps: 200,
        lanes: 4,
        fec: Fec::Rs544,
        flit_overhead: 0,
        extended_writes: 128,
        extended_responses: 256,
    },
    Generation {
        number: 4,
        gbps: 200,
        lanes: 2,
        fec: Fec::Rs544,
        flit_overhead: 1,
        extended_writes: 0,
        extended_responses: 256,
    },
    Generation {
        number: 5,
        gbps: 400,
        lanes: 2,
        fec: Fec::Rs544,
        flit_overhead: 0,
        extended_writes: 256,
        extended_responses: 128,
    },
];

impl Generation {
    /// Returns the latest generation whose links make up a port of `port_rate`. With `wanted`, only that one counts.
    fn find(wanted: Option<u8>, port_rate: BitRate) -> Option<&'static Self> {
        let fits = |generation: &Self| {
            let link_rate = generation.link_rate().0;
            port_rate.0.is_multiple_of(link_rate) && port_rate.0 / link_rate <= MAX_LINKS_PER_PORT
        };
        let is_wanted = |generation: &Self| wanted.is_none_or(|number| number == generation.number);
        GENERATIONS.iter().rfind(|generation| is_wanted(generation) && fits(generation))
    }

    fn choose(resolver: &mut Resolver, hardware: &Hardware) -> Result<&'static Self, Diagnostic> {
        let wanted = resolver.get_optional(&keys::GENERATION)?;
        // The whole pod has one generation, which the accelerators' ports choose.
        let number = wanted.or(Self::find(None, hardware.budget.port_rate).map(|generation| generation.number));
        let Some(generation) = Self::find(number, hardware.rate) else {
            let fabric = number.map_or("NVLink".into(), |number| format!("NVLink generation {number}"));
            let remedy = "a port is 1 to 10 links of 160Gb/s (generation 1), 200Gb/s (2 to 4) or 400Gb/s (5), and \
                          `nvlink.generation` sets one generation for the whole pod";
            return Err(hardware.refuse_rate(&fabric, remedy));
        };
        resolver.record(&keys::GENERATION, generation.number);
        Ok(generation)
    }

    fn link_rate(&self) -> BitRate {
        BitRate::gbps(self.gbps)
    }
}

/// Returns whether the switches of the generation that these keys and this port rate choose have SHARP.
pub fn has_sharp(resolver: &Resolver, port_rate: BitRate) -> bool {
    let generation = Generation::find(resolver.peek(&keys::GENERATION), port_rate);
    generation.is_some_and(|generation| generation.number >= FIRST_WITH_SHARP)
}

pub fn configure(resolver: &mut Resolver, hardware: &Hardware) -> Result<NvLink, Diagnostic> {
    let generation = Generation::choose(resolver, hardware)?;
    let link_rate = generation.link_rate();
    let links_per_port = hardware.rate.0 / link_rate.0;
    hardware.warn_if_store_and_forward(resolver, "NVLink", "packet");
    if generation.number == 1 && hardware.pod.hops > 0 {
        resolver.assume("NVLink generation 1 had no switch, so its use through one is assumed");
    }
    hardware.pod.check_address_bits(TARGET_SHIFT, &FABRIC, "use a smaller workload")?;
    let fec = hardware.fec.unwrap_or(generation.fec);
    if fec == Fec::Rs272 {
        let cause = "NVLink's FEC is not public, and its losses are drawn as those of RS(544,514)";
        return Err(link::FEC.error(cause, "choose \"rs544\" or \"none\""));
    }

    let link_latency = resolver.get(&keys::LINK_LATENCY)?;
    let flit_overhead = resolver.get_or(&keys::FLIT_OVERHEAD, Bytes(generation.flit_overhead))?;
    let extended_writes = resolver.get_or(&keys::EXTENDED_WRITES, Bytes(generation.extended_writes))?;
    let extended_responses = resolver.get_or(&keys::EXTENDED_RESPONSES, Bytes(generation.extended_responses))?;
    let flit_time = link_rate.time_to_send(Bytes(u64::from(FLIT_BYTES) + flit_overhead.0));
    let ack_delay = resolver.get_or(&keys::ACK_DELAY, flit_time * ACK_DELAY_FLITS)?;
    let timing = LinkTiming { flit_time, delay: flit_time + link_latency + hardware.propagation, ack_delay };
    let port = port::Config {
        wire: hardware.pod.wire,
        flit_time,
        delay: timing.delay,
        ack_delay,
        replay: configure_replay(resolver, generation, timing, hardware.is_lossy(fec))?,
        extended_writes: extended_writes.0 as u16,
        extended_responses: extended_responses.0 as u16,
        ids_in_header: resolver.get(&keys::IDS_IN_HEADER)?,
        confirms_copies_separately: hardware.qos == Some(true),
        recovery_delay: hardware.pod.recovery_delay,
    };
    let [endpoint_credits, switch_credits] = DeviceKind::BOTH.map(|end| credits(hardware.buffer(end), links_per_port));
    Ok(NvLink {
        generation: generation.number,
        links_per_port: links_per_port as usize,
        lane_rate: BitRate(link_rate.0 / generation.lanes),
        confirm: resolver.get(&keys::CONFIRM)?,
        coding: Coding::plain(fec, link_rate),
        port,
        buffers: [endpoint_credits?, switch_credits?],
        core_delay: hardware.core_delay(link_latency)?,
    })
}

/// The times of one link that size its replay.
#[derive(Clone, Copy)]
struct LinkTiming {
    flit_time: Picos,
    /// The time from sending a flit to its arrival.
    delay: Picos,
    ack_delay: Picos,
}

impl LinkTiming {
    /// Returns the longest time from the start of a packet until its acknowledgement is back.
    fn round_trip(self) -> Picos {
        self.delay * 2 + self.ack_delay + self.flit_time * 3 * (TRAIN_FLITS + u64::from(MAX_FLITS))
    }
}

/// Configures link-level replay. Its time-out and its limit apply only if the link `is_lossy`.
fn configure_replay(
    resolver: &mut Resolver,
    generation: &Generation,
    timing: LinkTiming,
    is_lossy: bool,
) -> Result<replay::Config, Diagnostic> {
    let round_trip = timing.round_trip();
    let mut timeout = round_trip * 4;
    if is_lossy {
        timeout = resolver.get_within(&keys::REPLAY_TIMEOUT, timeout, round_trip..=Picos::from_micros(10_000))?;
    }
    let limit = resolver.get_if(is_lossy, &keys::REPLAY_LIMIT)?.unwrap_or(replay::DEFAULT_LIMIT);

    let ids = u64::from(replay::WINDOW);
    let round_trip_flits = round_trip / timing.flit_time;
    let default_flits = if generation.number == 1 {
        ids
    } else {
        round_trip_flits.max(timing.delay * 4 / timing.flit_time).next_power_of_two().clamp(ids, MAX_REPLAY_BUFFER)
    };
    let flits = resolver.get_or(&keys::REPLAY_BUFFER, default_flits)?;
    if flits > ids && !flits.is_power_of_two() {
        let cause = format!("in a buffer of more than {ids} flits, 2, 4 or more share an ID");
        return Err(keys::REPLAY_BUFFER.error(cause, format!("choose {}", flits.next_power_of_two())));
    }
    // A packet of 128 B is about 8 flits, and takes a whole ID however many flits an ID could cover.
    let covered_flits = flits.min(8 * ids);
    if round_trip_flits > covered_flits {
        resolver.warn(format!(
            "a link's round trip is {round_trip_flits} flits, so NVLink's replay buffer, whose IDs cover about \
             {covered_flits}, limits its rate"
        ));
    }
    let flits_per_id = flits.div_ceil(ids).next_power_of_two();
    let buffer = (flits / flits_per_id) as u16;
    Ok(replay::Config { buffer, grain: flits_per_id.ilog2(), timeout, limit, lossy: false })
}

/// Returns the credits of each VC, in flits. A port's buffer is divided equally among its links and their two VCs.
fn credits(buffer: Buffer, links_per_port: u64) -> Result<u32, Diagnostic> {
    let bytes_per_credit = 2 * links_per_port * u64::from(FLIT_BYTES);
    let credits = (buffer.size.0 / bytes_per_credit) as u32;
    if credits < MAX_FLITS {
        let cause = format!("the credits are too few: each VC of each link needs a packet of {MAX_FLITS} flits");
        let min_size = Bytes(bytes_per_credit * u64::from(MAX_FLITS));
        return Err(buffer.key.error(cause, format!("choose {min_size} or more")));
    }
    Ok(credits)
}
