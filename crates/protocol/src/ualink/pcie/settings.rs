//! `[ualink-128g]`: the width and rate of a port. All above the line is set in `[ualink]`.

use serde::{Deserialize, Serialize};

use super::Flit256;
use super::replay::TOP;
use crate::ualink::line::Line;
use crate::ualink::{self, Ualink};
use crate::{Coding, Hardware, PORT_RATES};
use flitwise_base::coding::Fec;
use flitwise_base::coding::pcie::FLIT_BYTES;
use flitwise_base::support::Invalid;
use flitwise_base::units::{BitRate, Bytes, Picos};

/// In megatransfers a second, each with its line code as (data, line).
const RATES: [(u64, (u64, u64)); 10] = [
    (2_500, (8, 10)),
    (5_000, (8, 10)),
    (8_000, (128, 130)),
    (16_000, (128, 130)),
    (32_000, (128, 130)),
    (64_000, (1, 1)),
    (104_000, (1, 1)),
    (112_000, (1, 1)),
    (120_000, (1, 1)),
    (128_000, (1, 1)),
];
const RATE_NAMES: &str = "2.5, 5, 8, 16, 32, 64, 104, 112, 120 or 128 GT/s";
/// Of each lane.
const SKP_BYTES: u64 = 40;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A station's eight lanes make one port of 8, two of 4 or four of 2.
    pub lanes: Option<u64>,
    pub lane_rate: Option<BitRate>,
    pub clocking: Clocking,
}

/// Ends with independent, spread clocks need ten times as many SKP ordered sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clocking {
    #[default]
    Common,
    Independent,
}

impl Settings {
    /// Checks the settings and fills in their defaults.
    pub fn resolve(
        &mut self,
        upper: &mut ualink::Settings,
        hardware: &Hardware,
        warnings: &mut Vec<String>,
    ) -> Result<Ualink<Flit256>, Invalid> {
        if hardware.fec.is_some() {
            let cause = "UALink 128G has only the FEC of the PCIe flit";
            return Err(Invalid::new("link.fec", cause, "remove the key"));
        }
        let (lanes, lane_rate, (data, coded)) = self.mode(hardware.rate)?;
        let (line_rate, transfers) = (BitRate(lanes * lane_rate.0), lane_rate.0 as f64 / 1e9);
        if line_rate.0.abs_diff(hardware.rate.0) > hardware.rate.0 / 20 {
            let port = hardware.rate;
            warnings.push(format!(
                "the nearest port to {port} that UALink 128G and its settings allow is {lanes} lanes of {transfers} GT/s: {line_rate}"
            ));
        }

        // PCIe's Table 4-30. A SKP ordered set is shared out among the flits between two of them.
        let between = [[93, 187, 374], [9, 18, 37]][self.clocking as usize][lanes.ilog2() as usize - 1];
        let flit_rate = BitRate(line_rate.0 * data / coded);
        let cycle = flit_rate.time_to_send(Bytes(between * FLIT_BYTES as u64 + lanes * SKP_BYTES));
        let flit_time = Picos(cycle.0.div_ceil(between));
        let (with_fec, net) = Fec::Pcie.expansion();
        let rate = BitRate(flit_rate.0 * net / with_fec);
        let coding = Coding { line_rate, codeword_time: flit_time, ..Coding::plain(Fec::Pcie, rate) };
        // As at 200G: one flit time for the FEC, and one for the CRC.
        let delay = flit_time * 2 + upper.link_latency()? + hardware.propagation;
        (upper.lane_rate, upper.interleave, upper.strict_sequence) = (None, None, None);
        let line = Line { flit_time, interleave: 1, delay, markers: false, lanes, station_lanes: 8 };
        upper.above(line, coding, TOP / 2, format!("x{lanes} {transfers} GT/s"), hardware, warnings)
    }

    /// What a run takes for granted.
    pub fn assumptions(hardware: &Hardware) -> Vec<&'static str> {
        let assumption =
            "no public document describes a switch for UALink 128G, so one like that of UALink 200G is assumed";
        Vec::from_iter((hardware.pod.hops > 0).then_some(assumption))
    }

    /// The narrowest of the ports nearest to `rate`. Only a standard port rate may be missed.
    fn mode(&mut self, rate: BitRate) -> Result<(u64, BitRate, (u64, u64)), Invalid> {
        let rates = RATES.map(|(mega, code)| (BitRate(mega * 1_000_000), code));
        if self.lanes.is_some_and(|lanes| ![2, 4, 8].contains(&lanes)) {
            return Err(Invalid::new("ualink-128g.lanes", "a port is x2, x4 or x8", "choose 2, 4 or 8"));
        }
        let widths = [2, 4, 8].into_iter().filter(|&lanes| self.lanes.is_none_or(|wanted| wanted == lanes));
        let modes = widths.flat_map(|lanes| rates.map(|(lane, code)| (lanes, lane, code)));
        let allowed = modes.filter(|&(_, lane, _)| self.lane_rate.is_none_or(|wanted| wanted == lane));
        let Some(mode @ (lanes, lane, _)) = allowed.min_by_key(|(lanes, lane, _)| (lanes * lane.0).abs_diff(rate.0))
        else {
            let cause = "UALink 128G has no such lane";
            return Err(Invalid::new("ualink-128g.lane_rate", cause, format!("choose {RATE_NAMES}")));
        };
        if lanes * lane.0 != rate.0 && !PORT_RATES.contains(&rate) {
            let remedy = format!("a port is 2, 4 or 8 lanes of {RATE_NAMES}, as far as `[ualink-128g]` allows");
            return Err(Invalid::new("link.rate", format!("UALink 128G has no {rate} port"), remedy));
        }
        (self.lanes, self.lane_rate) = (Some(lanes), Some(lane));
        Ok(mode)
    }
}
