//! The configuration of Ethernet's links and switch ports, as it follows from `[ethernet]` and the hardware.

use std::ops::RangeInclusive;

use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, Key, Resolver};
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::buffers::{self, Classes};
use super::command::HeaderSizes;
use super::config::EthernetConfig;
use super::frame::{MIN_FRAME, WIRE_EXTRA};
use super::keys::{self, FlowControl};
use super::line::{Line, Spacing};
use super::mac::{self, CC_UPDATE_PERIOD, FlowConfig};
use super::reliability::Reliability;
use super::switch_port::Marking;
use super::{llr, packing};
use crate::hardware::{MAX_BUFFER, PORT_RATES};
use crate::{Coding, DeviceKind, Hardware};

/// The size to which a network header can be padded.
const MAX_HEADER: Bytes = Bytes(128);

/// What the protocol above Ethernet will send.
pub struct Traffic {
    pub classes: Classes,
    /// The FEC of the protocol's links, unless `link.fec` chooses another.
    pub default_fec: Fec,
    /// Whether the protocol's frames have room for an ECN mark.
    pub ecn_capable: bool,
}

/// Configures the links and the switch ports that carry `traffic`.
pub fn configure(
    resolver: &mut Resolver,
    hardware: &Hardware,
    traffic: &Traffic,
) -> Result<EthernetConfig, Diagnostic> {
    // The scenario has applied the preset, so this only records its name.
    resolver.get_optional(&keys::SWITCH)?;
    let physical = PhysicalLayer::configure(resolver, hardware, hardware.fec.unwrap_or(traffic.default_fec))?;
    let coding = physical.coding;
    let has_llr = resolver.get(&keys::LLR)?;
    let uses_credits = resolver.get(&keys::FLOW_CONTROL)? == FlowControl::Cbfc;
    let classes = &traffic.classes;

    let ack_spacing = resolver.get_if(has_llr, &keys::ACK_SPACING)?.unwrap_or(keys::DEFAULT_ACK_SPACING);
    let spacing = Spacing {
        ack: keys::ACK_SPACING.check_power_of_two(ack_spacing, 512..=16_384)?,
        credits: resolver.get_if(uses_credits, &keys::CREDIT_SPACING)?.unwrap_or(keys::DEFAULT_CREDIT_SPACING).0,
    };
    // One credit return reports two classes.
    let classes_in_use = classes.iter().filter(|class| class.parts > 0).count() as u64;
    let credit_updates = if uses_credits { classes_in_use.div_ceil(2) } else { 0 };
    let byte_time = coding.rate.time_to_send(Bytes(1));
    let line = Line::new(byte_time, physical.latency + hardware.propagation, spacing, has_llr, credit_updates);
    let largest_frame = classes.iter().map(|class| class.largest_frame).fold(MIN_FRAME, u16::max);
    let largest_on_wire = u64::from(largest_frame + WIRE_EXTRA);

    // Headroom and timers allow for losses only if the run could see one.
    let is_lossy = hardware.is_lossy(coding.fec);
    let can_replay = has_llr && is_lossy;
    let llr = configure_llr(resolver, line, spacing.ack + 2 * largest_on_wire, can_replay)?;
    let pfc_reaction = resolver.get_if(!uses_credits, &keys::PFC_REACTION)?.unwrap_or(keys::DEFAULT_PFC_REACTION);
    let core_delay = hardware.core_delay(physical.latency)?;
    let flow_control = if uses_credits {
        LinkFlowControl::cbfc(resolver, hardware, classes)?
    } else {
        let in_flight = (line.delay * 2 + pfc_reaction) / byte_time;
        // A pause does not stop a replay.
        let replayed = if can_replay { llr.outstanding + largest_on_wire } else { 0 };
        let needs = PfcNeeds {
            headroom: Bytes(in_flight + 2 * largest_on_wire + u64::from(MIN_FRAME + WIRE_EXTRA) + replayed),
            in_core: core_delay * 2 / byte_time + largest_on_wire,
        };
        LinkFlowControl::pfc(resolver, hardware, classes, needs)?
    };

    let mac = |local: DeviceKind, partner: DeviceKind| mac::Config {
        wire: hardware.pod.wire,
        line,
        pcs: coding.pcs,
        fec_gather_time: coding.codeword_time * coding.interleave,
        link_down_delay: llr.replay_timer * (u64::from(llr.replay_limit) + 1),
        llr: has_llr.then_some(llr),
        flow_control: flow_control.by_ends[local as usize][partner as usize],
        pfc_reaction,
        cut_through: local == DeviceKind::Switch && hardware.cut_through,
        weights: classes.map(|class| class.weight),
    };
    Ok(EthernetConfig {
        macs: DeviceKind::BOTH.map(|local| DeviceKind::BOTH.map(|partner| mac(local, partner))),
        marking: configure_ecn(resolver, hardware, traffic.ecn_capable)?,
        coding,
        lanes: physical.lanes,
        core_delay,
        stall_timeout: (llr.data_age + CC_UPDATE_PERIOD) * 10,
        line,
        largest_frame,
        loses_frames: !has_llr && is_lossy,
        lacks_headroom: flow_control.lacks_headroom,
    })
}

/// The lanes, the FEC and the delay of a port, by IEEE 802.3bs, cd, ck, df and dj.
struct PhysicalLayer {
    coding: Coding,
    lanes: u64,
    /// The time in the MAC and the PHY at both ends of a link.
    latency: Picos,
}

impl PhysicalLayer {
    fn configure(resolver: &mut Resolver, hardware: &Hardware, fec: Fec) -> Result<Self, Diagnostic> {
        let rate = hardware.rate;
        if !PORT_RATES.contains(&rate) {
            return Err(hardware.refuse_rate("Ethernet", "choose 100Gb/s, 200Gb/s, 400Gb/s, 800Gb/s or 1600Gb/s"));
        }
        let lane_rate = resolver.get_or(&keys::LANE_RATE, BitRate::gbps(100).max(BitRate(rate.0 / 8)))?;
        if ![50, 100, 200].map(BitRate::gbps).contains(&lane_rate) || !(1..=8).contains(&(rate.0 / lane_rate.0)) {
            let cause = format!("lanes of {lane_rate} do not make a port of {rate}");
            return Err(keys::LANE_RATE.error(cause, "a port is 1, 2, 4 or 8 lanes of 50Gb/s, 100Gb/s or 200Gb/s"));
        }
        let interleave = if fec == Fec::None || rate == BitRate::gbps(100) {
            1
        } else if lane_rate == BitRate::gbps(200) || rate >= BitRate::gbps(800) {
            4
        } else {
            2
        };
        let coding = Coding::ethernet(fec, rate, interleave);
        // A decoder first collects its interleaved codewords. At 800G the sum is the 100 ns of SUE's latency budget.
        let gathering = coding.codeword_time * coding.interleave;
        let default_latency = match fec {
            Fec::Rs544 => Picos(74_400) + gathering,
            Fec::Rs272 => Picos(47_200) + gathering,
            _ => Picos::from_nanos(20),
        };
        Ok(Self { coding, lanes: rate.0 / lane_rate.0, latency: resolver.get_or(&keys::PHY_LATENCY, default_latency)? })
    }
}

/// Configures link-level retry. Its keys apply only if a link `can_replay`, but other timers follow from it anyway.
///
/// `ack_wait` is the most bytes that can go by on the wire while a frame and its acknowledgement wait and are sent.
fn configure_llr(
    resolver: &mut Resolver,
    line: Line,
    ack_wait: u64,
    can_replay: bool,
) -> Result<llr::Config, Diagnostic> {
    let ack_loop = line.delay * 2 + line.byte_time * ack_wait;
    let mut replay_timer = Picos::from_micros(1).max(line.delay * 8).max(ack_loop * 2);
    if can_replay {
        replay_timer =
            resolver.get_within(&keys::REPLAY_TIMEOUT, replay_timer, ack_loop..=Picos::from_micros(10_000))?;
    }
    Ok(llr::Config {
        outstanding: 2 * (ack_loop / line.byte_time),
        replay_timer,
        data_age: Picos::from_micros(100).max(replay_timer * 8),
        replay_limit: resolver.get_if(can_replay, &keys::REPLAY_LIMIT)?.unwrap_or(keys::DEFAULT_REPLAY_LIMIT),
    })
}

/// The flow control of every kind of link.
struct LinkFlowControl {
    /// The configuration of a MAC, indexed by its own [`DeviceKind`] and then by its partner's.
    by_ends: [[FlowConfig; 2]; 2],
    /// Whether a full buffer can drop frames.
    lacks_headroom: bool,
}

/// The buffer that each priority needs under PFC.
struct PfcNeeds {
    /// What can still arrive after a pause has been sent.
    headroom: Bytes,
    /// The bytes that a switch holds without congestion. A frame keeps its buffer while it crosses the core, and until
    /// its ingress port has learnt that it has left.
    in_core: u64,
}

impl LinkFlowControl {
    fn cbfc(resolver: &mut Resolver, hardware: &Hardware, classes: &Classes) -> Result<Self, Diagnostic> {
        let grants = [
            buffers::grant(resolver, hardware.buffer(DeviceKind::Accelerator), classes)?,
            buffers::grant(resolver, hardware.buffer(DeviceKind::Switch), classes)?,
        ];
        let by_ends = grants.map(|local| grants.map(|partner| FlowConfig::Cbfc { local, partner }));
        Ok(Self { by_ends, lacks_headroom: false })
    }

    fn pfc(
        resolver: &mut Resolver,
        hardware: &Hardware,
        classes: &Classes,
        needs: PfcNeeds,
    ) -> Result<Self, Diagnostic> {
        let headroom = resolver.get_or(&keys::PFC_HEADROOM, needs.headroom)?;
        let lacks_headroom = headroom < needs.headroom;
        if lacks_headroom {
            let needed = needs.headroom;
            resolver.warn(format!("`ethernet.pfc_headroom` is below the {needed} that PFC needs to lose nothing"));
        }
        let endpoint = buffers::thresholds(hardware.buffer(DeviceKind::Accelerator), headroom, classes)?;
        let switch = buffers::thresholds(hardware.buffer(DeviceKind::Switch), headroom, classes)?;
        if hardware.pod.hops > 0 && u64::from(switch[0].xoff) < needs.in_core {
            resolver.warn(format!(
                "so little of `switch.buffer` is left below PFC's headroom that ports pause without congestion: each \
                 priority needs {} B there",
                needs.in_core
            ));
        }
        Ok(Self { by_ends: [endpoint, switch].map(|local| [FlowConfig::Pfc(local); 2]), lacks_headroom })
    }
}

/// Returns how switches mark frames, or `None` if they do not.
fn configure_ecn(
    resolver: &mut Resolver,
    hardware: &Hardware,
    is_capable: bool,
) -> Result<Option<Marking>, Diagnostic> {
    if resolver.peek(&keys::ECN) == Some(true) && !is_capable {
        let cause = "of the Ethernet fabrics only ETH-X sends frames that can be marked";
        return Err(keys::ECN.error(cause, "remove the key"));
    }
    let can_mark = is_capable && hardware.pod.hops > 0;
    if !can_mark || !resolver.get_or(&keys::ECN, hardware.pod.hops > 1)? {
        return Ok(None);
    }
    let wanted_max = resolver.peek(&keys::ECN_MAX).unwrap_or(Bytes(400_000));
    let min = resolver.get_or(&keys::ECN_MIN, wanted_max.min(Bytes(100_000)))?;
    let max = resolver.get_within(&keys::ECN_MAX, wanted_max.max(min), min..=MAX_BUFFER)?;
    Ok(Some(Marking { min: min.0 as u32, max: max.0 as u32, probability: resolver.get(&keys::ECN_PROBABILITY)? }))
}

/// Configures how transactions are packed into PDUs of up to `limit`.
pub fn configure_packing(resolver: &mut Resolver, limit: Bytes) -> Result<packing::Config, Diagnostic> {
    let packing = resolver.get(&keys::PACKING)?;
    let wait = resolver.get_if(packing, &keys::PACKING_WAIT)?.unwrap_or_default();
    Ok(packing::Config { limit: limit.0 as u16, packing, wait, round_robin: false })
}

/// Records what a run on several tiers takes for granted, for a protocol whose frames carry no entropy.
pub fn assume_one_path(resolver: &mut Resolver, hardware: &Hardware) {
    if hardware.pod.hops > 1 {
        resolver.assume(
            "each pair keeps to one path between switches, which ECMP draws by `seed`; pairs that collide on a link \
             can decide the result",
        );
    }
}

/// Reads the size of a network header whose fields take `field_bytes`, and returns the zeros that pad it to that size.
/// `alternative` continues the remedy for a size that is too small.
pub fn header_padding(
    resolver: &mut Resolver,
    key: &Key<Bytes>,
    field_bytes: u16,
    alternative: &str,
) -> Result<u16, Diagnostic> {
    let fields = Bytes(field_bytes.into());
    if resolver.peek(key).is_some_and(|size| size < fields) {
        return Err(key.error(format!("the header's fields take {fields}"), format!("choose more{alternative}")));
    }
    let size = resolver.get_within(key, fields, fields..=MAX_HEADER)?;
    Ok((size.0 - fields.0) as u16)
}

/// Reads the sizes of a command's head and of a response's, and checks that the workload's addresses fit in a command.
pub fn configure_heads(
    resolver: &mut Resolver,
    hardware: &Hardware,
    command_key: &Key<Bytes>,
    response_key: &Key<Bytes>,
) -> Result<HeaderSizes, Diagnostic> {
    let heads =
        HeaderSizes { command: resolver.get(command_key)?.0 as u8, response: resolver.get(response_key)?.0 as u8 };
    let remedy = "choose a larger command: 6 B of it are not address";
    hardware.pod.check_address_bits(heads.address_bits(), command_key, remedy)?;
    Ok(heads)
}

/// Reads the size of each VC's transmit buffer, which bounds the unsent bytes that can be packed together.
pub fn transmit_buffer(resolver: &mut Resolver, key: &Key<Bytes>, hardware: &Hardware) -> Result<u64, Diagnostic> {
    let default = hardware.budget.port_rate.bytes_in(hardware.round_trip * 2).clamp(Bytes::kib(256), MAX_BUFFER);
    Ok(resolver.get_or(key, default)?.0)
}

/// The keys of one protocol's reliable transport.
pub struct ReliabilityKeys {
    pub window: &'static Key<Bytes>,
    pub timeout: &'static Key<Picos>,
    pub ack_delay: &'static Key<Picos>,
    pub retries: &'static Key<u8>,
}

impl ReliabilityKeys {
    /// The range that a protocol declares for `timeout`.
    pub const TIMEOUTS: RangeInclusive<Picos> = Picos::from_micros(1)..=Picos::from_micros(10_000_000);

    /// Configures a transport whose PDUs are up to `largest_pdu` long.
    pub fn configure(
        &self,
        resolver: &mut Resolver,
        hardware: &Hardware,
        link: &EthernetConfig,
        largest_pdu: Bytes,
    ) -> Result<Reliability, Diagnostic> {
        let ack_delay = resolver.get(self.ack_delay)?;
        // The estimate of the round trip allows for a typical PHY, and `ethernet.phy_latency` can be far longer.
        let ack_loop = hardware.round_trip.max((link.line.delay + hardware.switch_latency) * 2) + ack_delay;
        let in_flight = Bytes(hardware.budget.port_rate.bytes_in(ack_loop * 2).0.next_multiple_of(Bytes::kib(1).0));
        let default_window = in_flight.clamp(Bytes::kib(256), MAX_BUFFER);
        let window = resolver.get_within(self.window, default_window, largest_pdu..=MAX_BUFFER)?;

        // In an incast, a PDU waits for a frame from every other sender. The PDU that carries its ACK can wait for all
        // their windows, but to allow for that is too slow where time-outs are what repairs losses.
        let ahead = if link.loses_frames { Bytes(link.largest_frame.into()) } else { window };
        let queueing = hardware.budget.slowest_rate.time_to_send(ahead) * hardware.pod.nodes.into() * 4;
        let default_timeout = queueing.max(ack_loop * 4).clamp(Picos::from_micros(20), *Self::TIMEOUTS.end());
        let timeout = resolver.get_or(self.timeout, default_timeout)?;
        if timeout < ack_delay {
            let cause = format!("it would fire on an error-free link, since an acknowledgement may wait {ack_delay}");
            return Err(self.timeout.error(cause, format!("choose more, or lower `{}`", self.ack_delay.name())));
        }
        Ok(Reliability {
            window: window.0 as u32,
            timeout,
            ack_delay,
            retries: resolver.get(self.retries)?,
            has_short_timeout: timeout < default_timeout,
        })
    }
}
