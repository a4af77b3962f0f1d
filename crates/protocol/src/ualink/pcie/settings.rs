//! The keys of `[ualink-128g]`, and the physical layer that follows from them.

use flitwise_base::coding::Fec;
use flitwise_base::coding::pcie::FLIT_BYTES;
use flitwise_base::config::{Diagnostic, Resolver, choices, keys};
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::replay::MAX_SEQ;
use crate::hardware::{PORT_RATES, link};
use crate::ualink::keys::LINK_LATENCY;
use crate::ualink::line::Line;
use crate::ualink::settings::PhysicalLayer;
use crate::{Coding, Hardware};

/// The widths of a port. A station's eight lanes make four ports of 2, two of 4 or one of 8.
const WIDTHS: [u64; 3] = [2, 4, 8];
/// The rates of a lane, in megatransfers a second.
const LANE_RATES: [u64; 10] = [2_500, 5_000, 8_000, 16_000, 32_000, 64_000, 104_000, 112_000, 120_000, 128_000];
const LANE_RATE_NAMES: &str = "2.5, 5, 8, 16, 32, 64, 104, 112, 120 or 128 GT/s";
/// The bytes of a SKP ordered set on each lane.
const SKP_BYTES: u64 = 40;

keys! {
    /// The ports of UALink 128G. All that lies above them is set in `[ualink]`.
    pub static TABLE = "ualink-128g";

    /// The number of lanes in a port.
    pub LANES: u64 = "lanes" {
        derived: "the fewest that come nearest to `link.rate`",
        limits: "2, 4 or 8",
        basis: Published,
        scope: Fabric,
        roles: [DecidesFec],
    }

    /// The rate of one lane.
    pub LANE_RATE: BitRate = "lane_rate" {
        derived: "the one that comes nearest to `link.rate`",
        limits: LANE_RATE_NAMES,
        basis: Published,
        scope: Fabric,
    }

    /// Whether the ends of a link have a `common` clock or `independent` clocks. SKP ordered sets take 0.33% of the
    /// line with a common clock, and 3.3% with independent ones.
    pub CLOCKING: Clocking = "clocking" {
        default: Clocking::Common,
        basis: Assumed,
        scope: Fabric,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clocking {
    Common,
    /// Each end has its own spread-spectrum clock, which needs ten times as many SKP ordered sets.
    Independent,
}

choices!(Clocking { Common = "common", Independent = "independent" });

impl Clocking {
    /// Returns the number of flits between two SKP ordered sets, by PCIe's Table 4-30.
    fn flits_between_skps(self, lanes: u64) -> u64 {
        match (self, lanes) {
            (Self::Common, 2) => 93,
            (Self::Common, 4) => 187,
            (Self::Common, _) => 374,
            (Self::Independent, 2) => 9,
            (Self::Independent, 4) => 18,
            (Self::Independent, _) => 37,
        }
    }
}

/// The width and the speed of a port.
#[derive(Clone, Copy)]
struct Mode {
    lanes: u64,
    lane_rate: BitRate,
}

impl Mode {
    /// Chooses the narrowest of the modes that come nearest to the port rate. Only a standard port rate may be missed.
    fn choose(resolver: &mut Resolver, hardware: &Hardware) -> Result<Self, Diagnostic> {
        let given_lanes = resolver.peek(&LANES);
        let given_rate = resolver.peek(&LANE_RATE);
        if given_lanes.is_some_and(|lanes| !WIDTHS.contains(&lanes)) {
            return Err(LANES.error("a port is x2, x4 or x8", "choose 2, 4 or 8"));
        }
        let nearest = WIDTHS
            .into_iter()
            .flat_map(|lanes| LANE_RATES.map(|mega| Self { lanes, lane_rate: BitRate(mega * 1_000_000) }))
            .filter(|mode| given_lanes.is_none_or(|lanes| lanes == mode.lanes))
            .filter(|mode| given_rate.is_none_or(|rate| rate == mode.lane_rate))
            .min_by_key(|mode| mode.line_rate().0.abs_diff(hardware.rate.0));
        let Some(mode) = nearest else {
            return Err(LANE_RATE.error("UALink 128G has no such lane", format!("choose {LANE_RATE_NAMES}")));
        };
        if mode.line_rate() != hardware.rate && !PORT_RATES.contains(&hardware.rate) {
            let remedy = format!("a port is 2, 4 or 8 lanes of {LANE_RATE_NAMES}, as far as `[ualink-128g]` allows");
            return Err(hardware.refuse_rate("UALink 128G", remedy));
        }
        resolver.record(&LANES, mode.lanes);
        resolver.record(&LANE_RATE, mode.lane_rate);
        Ok(mode)
    }

    fn line_rate(self) -> BitRate {
        BitRate(self.lanes * self.lane_rate.0)
    }

    /// Returns the rate that the line code leaves for flits: 8b/10b up to 5 GT/s, 128b/130b up to 32 GT/s, and no code
    /// above that.
    fn flit_rate(self) -> BitRate {
        let line_rate = self.line_rate().0;
        BitRate(match self.lane_rate.0 / 1_000_000 {
            ..=5_000 => line_rate * 8 / 10,
            5_001..=32_000 => line_rate * 128 / 130,
            _ => line_rate,
        })
    }
}

/// Configures a port of UALink 128G.
pub fn physical_layer(resolver: &mut Resolver, hardware: &Hardware) -> Result<PhysicalLayer, Diagnostic> {
    if hardware.fec.is_some() {
        return Err(link::FEC.error("UALink 128G has only the FEC of the PCIe flit", "remove the key"));
    }
    let mode = Mode::choose(resolver, hardware)?;
    let lanes = mode.lanes;
    let line_rate = mode.line_rate();
    let gigatransfers = mode.lane_rate.0 as f64 / 1e9;
    if line_rate.0.abs_diff(hardware.rate.0) > hardware.rate.0 / 20 {
        resolver.warn(format!(
            "the nearest port to {} that UALink 128G and its settings allow is {lanes} lanes of {gigatransfers} GT/s: \
             {line_rate}",
            hardware.rate
        ));
    }
    if hardware.pod.hops > 0 {
        resolver.assume(
            "no public document describes a switch for UALink 128G, so one like that of UALink 200G is assumed",
        );
    }

    // The time of a SKP ordered set is divided among the flits between two of them.
    let flits = resolver.get(&CLOCKING)?.flits_between_skps(lanes);
    let cycle = mode.flit_rate().time_to_send(Bytes(flits * FLIT_BYTES as u64 + lanes * SKP_BYTES));
    let flit_time = Picos(cycle.0.div_ceil(flits));
    let (with_fec, net) = Fec::Pcie.expansion();
    let net_rate = BitRate(mode.flit_rate().0 * net / with_fec);
    // As at 200G, the FEC takes one flit time and the CRC another.
    let delay = flit_time * 2 + resolver.get(&LINK_LATENCY)? + hardware.propagation;
    Ok(PhysicalLayer {
        line: Line { flit_time, interleave: 1, delay, markers: false, lanes, station_lanes: 8 },
        coding: Coding { line_rate, codeword_time: flit_time, ..Coding::plain(Fec::Pcie, net_rate) },
        window: MAX_SEQ / 2,
        strict_sequence: false,
        port: format!("x{lanes} {gigatransfers} GT/s"),
    })
}
