//! `[ethernet]`, and the configuration of a link's two MACs that follows from it.

use serde::{Deserialize, Serialize};

use super::frame::{MIN_FRAME, WIRE_EXTRA};
use super::line::{ACK_SPACING, Line};
use super::mac::{CC_UPDATE_PERIOD, Config, FlowConfig};
use super::scheduler::WEIGHTED;
use super::{cbfc, llr, pfc};
use crate::coding::Fec;
use crate::protocol::Hardware;
use crate::support::Invalid;
use crate::units::{BitRate, Bytes, Picos};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether one frame may carry several transactions.
    pub packing: bool,
    pub llr: bool,
    pub flow_control: FlowControl,
    /// MAC and PHY on one link, sending and receiving together.
    pub phy_latency: Option<Picos>,
    /// Of each priority's buffer, the part above the pause threshold.
    pub pfc_headroom: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FlowControl {
    Cbfc,
    Pfc,
}

impl Default for Settings {
    fn default() -> Self {
        Self { packing: true, llr: true, flow_control: FlowControl::Cbfc, phy_latency: None, pfc_headroom: None }
    }
}

/// What the protocol above will send.
pub struct Traffic {
    pub largest_frame: u16,
    /// The lossless classes in use: those for data, and perhaps one for small frames that go first.
    pub weighted_classes: u64,
    pub has_priority_class: bool,
    pub weights: [u8; WEIGHTED],
}

impl Traffic {
    fn classes(&self) -> u64 {
        self.weighted_classes + u64::from(self.has_priority_class)
    }
}

pub struct Resolved {
    /// Of an accelerator, and of the other end of its link.
    pub macs: [Config; 2],
    pub core_delay: Picos,
    pub interleave: u64,
    /// The longest that a link's own recovery takes.
    pub patience: Picos,
}

impl Settings {
    /// Checks the settings and fills in their defaults.
    pub fn resolve(
        &mut self,
        hardware: &Hardware,
        traffic: &Traffic,
        warnings: &mut Vec<String>,
    ) -> Result<Resolved, Invalid> {
        let rate = hardware.rate;
        let interleaves = [(100, 1), (200, 2), (400, 2), (800, 4), (1600, 4)];
        let Some((_, interleave)) = interleaves.into_iter().find(|&(gbps, _)| BitRate::gbps(gbps) == rate) else {
            let remedy = "choose 100Gb/s, 200Gb/s, 400Gb/s, 800Gb/s or 1600Gb/s";
            return Err(Invalid::new("link.rate", format!("Ethernet has no {rate} port"), remedy));
        };
        let (usual_phy, interleave) = match hardware.fec {
            Fec::Rs544 => (100, interleave),
            Fec::Rs272 => (60, interleave),
            Fec::None => (20, 1),
        };
        let phy = *self.phy_latency.get_or_insert(Picos::from_nanos(usual_phy));
        Invalid::unless_within("ethernet.phy_latency", phy, Picos::from_nanos(1)..=Picos::from_micros(10))?;

        let credit_updates = if self.flow_control == FlowControl::Cbfc { traffic.classes().div_ceil(2) } else { 0 };
        let line = Line::new(rate.time_to_send(Bytes(1)), phy + hardware.propagation, self.llr, credit_updates);
        let largest = u64::from(traffic.largest_frame + WIRE_EXTRA);
        // From a frame starting until its ACK is back, at worst.
        let ack_loop = line.delay * 2 + line.byte_time * (ACK_SPACING + 2 * largest);
        let replay_timer = Picos::from_micros(1).max(line.delay * 8).max(ack_loop * 2);
        let data_age = Picos::from_micros(100).max(replay_timer * 8);
        let llr =
            self.llr.then_some(llr::Config { outstanding: 2 * (ack_loop / line.byte_time), replay_timer, data_age });

        let [near, far] = hardware.buffers();
        let flow_control = match self.flow_control {
            FlowControl::Cbfc => {
                self.pfc_headroom = None;
                let (near, far) = (grant(near, traffic)?, grant(far, traffic)?);
                [FlowConfig::Cbfc { own: near, partner: far }, FlowConfig::Cbfc { own: far, partner: near }]
            }
            FlowControl::Pfc => {
                let in_flight = (line.delay * 2 + pfc::REACTION) / line.byte_time;
                // A pause does not stop a replay.
                let replay = llr.filter(|_| hardware.codeword_loss > 0.0).map_or(0, |llr| llr.outstanding + largest);
                let needed = Bytes(in_flight + 2 * largest + u64::from(MIN_FRAME + WIRE_EXTRA) + replay);
                let headroom = *self.pfc_headroom.get_or_insert(needed);
                if headroom < needed {
                    warnings
                        .push(format!("`ethernet.pfc_headroom` is below the {needed} that PFC needs to lose nothing"));
                }
                [
                    FlowConfig::Pfc(thresholds(near, headroom, traffic)?),
                    FlowConfig::Pfc(thresholds(far, headroom, traffic)?),
                ]
            }
        };
        let mac = |end: usize| Config {
            wire: hardware.wire,
            line,
            llr,
            flow_control: flow_control[end],
            cut_through: end == 1 && hardware.switched && hardware.cut_through,
            weights: traffic.weights,
        };
        let patience = (data_age + CC_UPDATE_PERIOD) * 10;
        Ok(Resolved { macs: [mac(0), mac(1)], core_delay: hardware.core_delay(phy)?, interleave, patience })
    }
}

/// A priority class gets one part of a buffer for every eight that each data class gets. Credits are
/// 64 B, or larger where the counters could not hold that many.
fn grant((key, buffer): (&'static str, Bytes), traffic: &Traffic) -> Result<cbfc::Grant, Invalid> {
    let (parts, most) =
        (8 * traffic.weighted_classes + u64::from(traffic.has_priority_class), u64::from(cbfc::MOST_CREDITS));
    let share = buffer.0 * 8 / parts;
    let credit_size = share.div_ceil(most).next_power_of_two().max(64);
    if credit_size > 2048 {
        let remedy = format!("choose {} or less, or PFC", Bytes((most * 2048 * parts / 8) & !0xF_FFFF));
        return Err(Invalid::new(key, format!("{buffer} is more than CBFC's counters can cover"), remedy));
    }
    let limits = [share, share / 8].map(|bytes| (bytes / credit_size).max(1) as u32);
    let grant = cbfc::Grant { credit_size: credit_size as u32, limits };
    let needed = u64::from(grant.cost(traffic.largest_frame)) * credit_size;
    if share < needed {
        let Traffic { weighted_classes, largest_frame, .. } = traffic;
        let cause =
            format!("the credits are too few: each of {weighted_classes} VCs needs a frame of {largest_frame} B");
        return Err(Invalid::new(key, cause, format!("choose {} or more", Bytes((needed * parts).div_ceil(8)))));
    }
    Ok(grant)
}

/// Every priority needs the same headroom, so each gets an equal part of a buffer.
fn thresholds(
    (key, buffer): (&'static str, Bytes),
    headroom: Bytes,
    traffic: &Traffic,
) -> Result<pfc::Thresholds, Invalid> {
    let classes = traffic.classes();
    let (share, frame) = (buffer.0 / classes, u64::from(traffic.largest_frame));
    if share < headroom.0 + frame {
        let cause = format!("each of {classes} priorities needs {headroom} of PFC headroom and a frame of {frame} B");
        let least = Bytes(((headroom.0 + frame) * classes).next_multiple_of(1024));
        return Err(Invalid::new(key, cause, format!("choose {least} or more, or CBFC, which needs less")));
    }
    let xoff = share - headroom.0;
    Ok(pfc::Thresholds { capacity: share as u32, xoff: xoff as u32, xon: (xoff - (2 * frame).min(xoff / 2)) as u32 })
}
