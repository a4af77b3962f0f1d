//! `[ethernet]`: its checks and its defaults.

use serde::{Deserialize, Serialize};

use super::buffers::{self, Classes};
use super::frame::{MIN_FRAME, WIRE_EXTRA};
use super::line::{CF_MAX_SPACING, Line, Spacing};
use super::mac::{self, CC_UPDATE_PERIOD, FlowConfig};
use super::switch_port::Marking;
use super::{Resolved, llr, packing};
use crate::{Coding, End, Hardware, PORT_RATES, resolve_if};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::units::{BitRate, Bytes, Picos};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The preset of a switch chip.
    pub switch: Option<String>,
    pub lane_rate: Option<BitRate>,
    /// MAC and PHY on one link, sending and receiving together.
    pub phy_latency: Option<Picos>,
    /// Whether one frame may carry several transactions.
    pub packing: bool,
    /// How long a frame that is not full waits for more.
    pub packing_wait: Option<Picos>,
    pub llr: bool,
    /// The wire time, in bytes, between two of LLR's acknowledgements.
    pub ack_spacing: Option<Bytes>,
    /// Without an acknowledgement for this long, LLR replays.
    pub replay_timeout: Option<Picos>,
    /// Replays without progress before LLR gives up what it holds.
    pub replay_limit: Option<u8>,
    pub flow_control: FlowControl,
    /// The least wire time, in bytes, between two of CBFC's returns of credits.
    pub credit_spacing: Option<Bytes>,
    /// From a pause arriving to the MAC obeying it.
    pub pfc_reaction: Option<Picos>,
    /// Of each priority's buffer, the part above the pause threshold.
    pub pfc_headroom: Option<Bytes>,
    pub ecn: Option<bool>,
    /// The depths of a queue at which marking starts, and above which every frame is marked.
    pub ecn_min: Option<Bytes>,
    pub ecn_max: Option<Bytes>,
    /// The share of frames that is marked at `ecn_max`.
    pub ecn_probability: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FlowControl {
    Cbfc,
    Pfc,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            switch: None,
            lane_rate: None,
            phy_latency: None,
            packing: true,
            packing_wait: None,
            llr: true,
            ack_spacing: None,
            replay_timeout: None,
            replay_limit: None,
            flow_control: FlowControl::Cbfc,
            credit_spacing: None,
            pfc_reaction: None,
            pfc_headroom: None,
            ecn: None,
            ecn_min: None,
            ecn_max: None,
            ecn_probability: None,
        }
    }
}

/// What the protocol above will send.
pub struct Traffic {
    pub classes: Classes,
    pub usual_fec: Fec,
    /// Whether its frames can be marked.
    pub ecn_capable: bool,
}

impl Settings {
    /// Checks the settings and fills in their defaults.
    pub fn resolve(
        &mut self,
        hardware: &Hardware,
        traffic: &Traffic,
        warnings: &mut Vec<String>,
    ) -> Result<Resolved, Invalid> {
        let (coding, lanes) = self.coding(hardware.rate, hardware.fec.unwrap_or(traffic.usual_fec))?;
        // A decoder first collects its interleaved codewords. At 800G this makes the SUE budget's 100 ns.
        let usual_phy = match coding.fec {
            Fec::Rs544 => Picos(74_400) + coding.codeword_time * coding.interleave,
            Fec::Rs272 => Picos(47_200) + coding.codeword_time * coding.interleave,
            _ => Picos::from_nanos(20),
        };
        let phy = *self.phy_latency.get_or_insert(usual_phy);
        Invalid::unless_within("ethernet.phy_latency", phy, Picos::from_nanos(1)..=Picos::from_micros(10))?;

        // Headroom and timers allow for losses only if a run could see one.
        let (classes, is_lossy) = (&traffic.classes, hardware.is_lossy(coding.fec));
        let in_use = classes.iter().filter(|class| class.parts > 0).count() as u64;
        let credit_updates = if self.flow_control == FlowControl::Cbfc { in_use.div_ceil(2) } else { 0 };
        let spacing = self.spacing()?;
        let line = Line::new(
            coding.rate.time_to_send(Bytes(1)),
            phy + hardware.propagation,
            spacing,
            self.llr,
            credit_updates,
        );
        let largest_frame = classes.iter().map(|class| class.largest_frame).fold(MIN_FRAME, u16::max);
        let largest = u64::from(largest_frame + WIRE_EXTRA);
        // From a frame starting until its ACK is back, at worst.
        let ack_loop = line.delay * 2 + line.byte_time * (spacing.ack + 2 * largest);
        let can_replay = self.llr && is_lossy;
        let default_timer = Picos::from_micros(1).max(line.delay * 8).max(ack_loop * 2);
        let replay_timer = resolve_if(can_replay, &mut self.replay_timeout, default_timer);
        Invalid::unless_within("ethernet.replay_timeout", replay_timer, ack_loop..=Picos::from_micros(10_000))?;
        let replay_limit = resolve_if(can_replay, &mut self.replay_limit, 3);
        Invalid::unless_within("ethernet.replay_limit", replay_limit, 1..=100)?;
        let pfc_reaction =
            resolve_if(self.flow_control == FlowControl::Pfc, &mut self.pfc_reaction, Picos::from_nanos(50));
        Invalid::unless_within("ethernet.pfc_reaction", pfc_reaction, Picos(0)..=Picos::from_micros(10))?;
        let data_age = Picos::from_micros(100).max(replay_timer * 8);
        let llr = self.llr.then_some(llr::Config {
            outstanding: 2 * (ack_loop / line.byte_time),
            replay_timer,
            data_age,
            replay_limit,
        });

        let ([endpoint, switch], core_delay) = (End::BOTH.map(|end| hardware.buffer(end)), hardware.core_delay(phy)?);
        let mut lacks_headroom = false;
        let flow_control = if self.flow_control == FlowControl::Cbfc {
            self.pfc_headroom = None;
            let grants = [buffers::grant(endpoint, classes, warnings)?, buffers::grant(switch, classes, warnings)?];
            grants.map(|own| grants.map(|partner| FlowConfig::Cbfc { own, partner }))
        } else {
            let in_flight = (line.delay * 2 + pfc_reaction) / line.byte_time;
            // A pause does not stop a replay.
            let replay = llr.filter(|_| is_lossy).map_or(0, |llr| llr.outstanding + largest);
            let needed = Bytes(in_flight + 2 * largest + u64::from(MIN_FRAME + WIRE_EXTRA) + replay);
            let headroom = *self.pfc_headroom.get_or_insert(needed);
            Invalid::unless_within("ethernet.pfc_headroom", headroom, Bytes(0)..=Bytes(128 << 20))?;
            lacks_headroom = headroom < needed;
            if lacks_headroom {
                warnings.push(format!("`ethernet.pfc_headroom` is below the {needed} that PFC needs to lose nothing"));
            }
            let thresholds =
                [buffers::thresholds(endpoint, headroom, classes)?, buffers::thresholds(switch, headroom, classes)?];
            // A frame holds its room while it crosses the core, and until word of its leaving is back.
            let in_core = core_delay * 2 / line.byte_time + largest;
            if hardware.pod.hops > 0 && u64::from(thresholds[End::Switch as usize][0].xoff) < in_core {
                let cause = "so little of `switch.buffer` is left below PFC's headroom";
                warnings.push(format!(
                    "{cause} that ports pause without congestion: each priority needs {in_core} B there"
                ));
            }
            thresholds.map(|own| [FlowConfig::Pfc(own); 2])
        };
        let mac = |own: End, partner: End| mac::Config {
            wire: hardware.pod.wire,
            line,
            pcs: coding.pcs,
            gathering: coding.codeword_time * coding.interleave,
            hold: replay_timer * (u64::from(replay_limit) + 1),
            llr,
            flow_control: flow_control[own as usize][partner as usize],
            pfc_reaction,
            cut_through: own == End::Switch && hardware.cut_through,
            weights: classes.map(|class| class.weight),
        };
        Ok(Resolved {
            macs: End::BOTH.map(|own| End::BOTH.map(|partner| mac(own, partner))),
            marking: self.marking(hardware, traffic)?,
            coding,
            lanes,
            core_delay,
            stall_timeout: (data_age + CC_UPDATE_PERIOD) * 10,
            line,
            largest_frame,
            loses_frames: !self.llr && is_lossy,
            lacks_headroom,
        })
    }

    fn spacing(&mut self) -> Result<Spacing, Invalid> {
        let ack = resolve_if(self.llr, &mut self.ack_spacing, Bytes(2048));
        let credits = resolve_if(self.flow_control == FlowControl::Cbfc, &mut self.credit_spacing, Bytes(1600));
        Ok(Spacing {
            ack: Invalid::unless_power_of_two("ethernet.ack_spacing", ack, 512..=16_384)?,
            credits: Invalid::unless_within("ethernet.credit_spacing", credits, Bytes(400)..=Bytes(CF_MAX_SPACING))?.0,
        })
    }

    /// IEEE 802.3bs, cd, ck, df and dj. Also gives the number of lanes.
    fn coding(&mut self, rate: BitRate, fec: Fec) -> Result<(Coding, u64), Invalid> {
        if !PORT_RATES.contains(&rate) {
            let remedy = "choose 100Gb/s, 200Gb/s, 400Gb/s, 800Gb/s or 1600Gb/s";
            return Err(Invalid::new("link.rate", format!("Ethernet has no {rate} port"), remedy));
        }
        let lane = *self.lane_rate.get_or_insert(BitRate::gbps(100).max(BitRate(rate.0 / 8)));
        if ![50, 100, 200].map(BitRate::gbps).contains(&lane) || !(1..=8).contains(&(rate.0 / lane.0)) {
            let cause = format!("lanes of {lane} do not make a port of {rate}");
            let remedy = "a port is 1, 2, 4 or 8 lanes of 50Gb/s, 100Gb/s or 200Gb/s";
            return Err(Invalid::new("ethernet.lane_rate", cause, remedy));
        }
        let interleave = match () {
            () if fec == Fec::None || rate == BitRate::gbps(100) => 1,
            () if lane == BitRate::gbps(200) || rate >= BitRate::gbps(800) => 4,
            () => 2,
        };
        Ok((Coding::ethernet(fec, rate, interleave), rate.0 / lane.0))
    }

    fn marking(&mut self, hardware: &Hardware, traffic: &Traffic) -> Result<Option<Marking>, Invalid> {
        if self.ecn == Some(true) && !traffic.ecn_capable {
            let cause = "of the Ethernet fabrics only ETH-X sends frames that can be marked";
            return Err(Invalid::new("ethernet.ecn", cause, "remove the key"));
        }
        let possible = traffic.ecn_capable && hardware.pod.hops > 0;
        self.ecn = possible.then(|| self.ecn.unwrap_or(hardware.pod.hops > 1));
        if self.ecn != Some(true) {
            (self.ecn_min, self.ecn_max, self.ecn_probability) = (None, None, None);
            return Ok(None);
        }
        let usual_max = self.ecn_max.unwrap_or(Bytes(400_000));
        let (min, most) = (*self.ecn_min.get_or_insert(usual_max.min(Bytes(100_000))), Bytes(1 << 30));
        Invalid::unless_within("ethernet.ecn_min", min, Bytes(0)..=most)?;
        let max =
            Invalid::unless_within("ethernet.ecn_max", *self.ecn_max.get_or_insert(usual_max.max(min)), min..=most)?;
        let probability = *self.ecn_probability.get_or_insert(0.2);
        Invalid::unless_within("ethernet.ecn_probability", probability, 0.0..=1.0)?;
        Ok(Some(Marking { min: min.0 as u32, max: max.0 as u32, probability }))
    }

    /// How PDUs of up to `limit` are filled.
    pub fn packing(&mut self, limit: Bytes) -> Result<packing::Config, Invalid> {
        self.packing_wait = self.packing.then(|| self.packing_wait.unwrap_or_default());
        let wait = self.packing_wait.unwrap_or_default();
        Invalid::unless_within("ethernet.packing_wait", wait, Picos(0)..=Picos::from_micros(10))?;
        Ok(packing::Config { limit: limit.0 as u16, packing: self.packing, wait, round_robin: false })
    }
}

/// What a run takes for granted if the frames of one pair carry no entropy.
pub fn path_assumptions(hardware: &Hardware) -> Vec<&'static str> {
    let assumption = "each pair keeps to one path between switches, which ECMP draws by `seed`; pairs that collide on a \
                      link can decide the result";
    Vec::from_iter((hardware.pod.hops > 1).then_some(assumption))
}

/// The zeros that bring a network header of `natural` bytes up to the size that `key` asks for.
pub fn header_padding(
    key: &'static str,
    size: &mut Option<Bytes>,
    natural: u16,
    smaller: &str,
) -> Result<u16, Invalid> {
    let (natural, size) = (Bytes(natural.into()), *size.get_or_insert(Bytes(natural.into())));
    if size < natural {
        return Err(Invalid::new(key, format!("the header's fields take {natural}"), format!("choose more{smaller}")));
    }
    Ok((Invalid::unless_within(key, size, natural..=Bytes(128))?.0 - natural.0) as u16)
}

const MAX_BUFFER: Bytes = Bytes(1 << 30);

/// Unsent bytes on each VC, which are what can be packed.
pub fn transmit_buffer(key: &'static str, setting: &mut Option<Bytes>, hardware: &Hardware) -> Result<u64, Invalid> {
    let usual = hardware.rate.bytes_in(hardware.round_trip * 2).clamp(Bytes::kib(256), MAX_BUFFER);
    Ok(Invalid::unless_within(key, *setting.get_or_insert(usual), Bytes(256)..=MAX_BUFFER)?.0)
}
