//! `[eth-x]`, and the configuration of an IO die that follows from it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::flits::{Channel, Flits};
use super::header::{Devices, Format, Header};
use super::ucie::Hop;
use super::{APB_VC, EthX, IDS, LINE, PAGE, axi, die};
use crate::ethernet::{self, Class, Classes, Dialect, Record, endpoint};
use crate::{Hardware, LoadBalancing};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::transaction::Sideband;
use flitwise_base::units::{BitRate, Bytes, Picos};

/// The white paper's largest system.
const MAX_ACCELERATORS: u16 = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub header: Header,
    pub header_size: Option<Bytes>,
    pub flow_entropy: Option<bool>,
    /// What the DA mapping registers hold for each accelerator. Unset: its own number.
    pub device_ids: Option<Vec<u16>>,
    /// The most flits that one packet carries.
    pub pdu_limit: Bytes,
    /// The width of W and R.
    pub beat: Bytes,
    /// The longest burst of a Direct Copy.
    pub burst: Bytes,
    pub axi_ids: u32,
    /// For each destination, on each interface.
    pub read_credits: Option<u32>,
    pub write_credits: Option<u32>,
    /// For all destinations, of each kind.
    pub total_credits: Option<u32>,
    /// Packets of Direct Access, Direct Copy and CAXI in one round.
    pub weights: [u8; 3],
    /// Sending and receiving together.
    pub paxi_latency: Picos,
    pub ports_per_die: usize,
    /// In each direction.
    pub ucie_rate: Option<BitRate>,
    /// Of one crossing.
    pub ucie_latency: Picos,
    pub transmit_buffer: Option<Bytes>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            header: Header::Pri,
            header_size: None,
            flow_entropy: None,
            device_ids: None,
            pdu_limit: Bytes(1024),
            beat: Bytes(128),
            burst: Bytes(PAGE),
            axi_ids: IDS,
            read_credits: None,
            write_credits: None,
            total_credits: None,
            // A turn of 4 KiB, as on SUE. After every packet, a near-empty one of responses would cost 6%.
            weights: [4, 4, 16],
            paxi_latency: Picos::from_nanos(50),
            ports_per_die: 1,
            ucie_rate: None,
            ucie_latency: Picos::from_nanos(10),
            transmit_buffer: None,
        }
    }
}

impl Settings {
    /// Checks the settings and fills in their defaults.
    pub fn resolve(
        &mut self,
        link: &mut ethernet::Settings,
        hardware: &Hardware,
        warnings: &mut Vec<String>,
    ) -> Result<EthX, Invalid> {
        let key = "eth-x.ports_per_die";
        let ports = hardware.pod.check_stack(key, Invalid::unless_within(key, self.ports_per_die, 1..=16)?, "a die")?;
        let (format, burst) =
            (self.format(hardware)?, Invalid::unless_power_of_two("eth-x.burst", self.burst, LINE..=PAGE)?);
        let largest_flit = Flits::new(Channel::WriteData, format.beat, Sideband::BLANK).carrying(0, 1, None).size();
        let limit =
            Invalid::unless_within("eth-x.pdu_limit", self.pdu_limit, Bytes(largest_flit.into())..=Bytes(4096))?;

        let (mut classes, frame) = (Classes::default(), format.frame_len(limit.0 as u16));
        for (index, weight) in self.weights.into_iter().enumerate() {
            let weight = Invalid::unless_within("eth-x.weights", weight, 1..=u8::MAX)?;
            classes[2 * index..][..2].fill(Class::data(weight, frame));
        }
        classes[usize::from(APB_VC)] = Class::light(0, frame);
        let has_entropy = self.has_entropy(hardware);
        let traffic = ethernet::Traffic { classes, usual_fec: Fec::Rs544, ecn_capable: true };
        let (mut packing, link) = (link.packing(limit)?, link.resolve(hardware, &traffic, warnings)?);
        packing.round_robin = true;
        if link.loses_frames {
            warnings.push("ETH-X without LLR recovers nothing: what a lost frame held times out".into());
        }
        if (link.loses_frames || hardware.pod.faults) && self.axi_ids < IDS {
            warnings.push("transactions share AXI IDs, so after a loss a response can complete the wrong one; the checker then reports it".into());
        }
        hardware.warn_if_sprayed("ETH-X requires accesses of one kind to one address to keep to one path", warnings);

        let endpoint = endpoint::Config {
            wire: hardware.pod.wire,
            packing,
            reliability: None,
            transmit_buffer: ethernet::transmit_buffer("eth-x.transmit_buffer", &mut self.transmit_buffer, hardware)?,
            any_port: false,
            receive_delay: Picos(0),
        };
        let most = self.total_credits.unwrap_or((hardware.outstanding * ports as u32).min(IDS));
        for (key, credits) in [("eth-x.read_credits", self.read_credits), ("eth-x.write_credits", self.write_credits)] {
            let warning = || format!("`{key}` is more than the {most} of `eth-x.total_credits`, which is the limit");
            warnings.extend((credits > Some(most)).then(warning));
        }
        let die = die::Config {
            interfaces: self.interfaces(hardware.outstanding * ports as u32)?,
            beat: format.beat,
            entropy: has_entropy,
            weights: classes.map(|class| class.weight),
            ucie: self.ucie(BitRate(hardware.rate.0 * ports as u64))?,
        };
        let credits = [self.read_credits, self.write_credits, self.total_credits, Some(self.axi_ids)];
        let over_ucie = self.ucie_rate.map(|rate| rate.bytes_in(hardware.round_trip).0 / LINE);
        let limits = credits.into_iter().flatten().map(u64::from).chain(over_ucie);
        let min_in_flight = limits.chain(hardware.pod.registers.then_some(1)).fold(u64::MAX, u64::min);
        Ok(EthX { format, die, endpoint, link, ports, burst, min_in_flight })
    }

    /// Whether the frames of one pair can take several paths between switches.
    fn has_entropy(&self, hardware: &Hardware) -> bool {
        self.flow_entropy == Some(true) && hardware.spreading != Some(LoadBalancing::Destination)
    }

    /// What a run with these resolved settings takes for granted.
    pub fn assumptions(&self, hardware: &Hardware) -> Vec<&'static str> {
        let mut all = if self.has_entropy(hardware) { Vec::new() } else { ethernet::path_assumptions(hardware) };
        if hardware.pod.nodes > MAX_ACCELERATORS {
            all.push("ETH-X is designed for 512 accelerators, so more DA registers are assumed");
        }
        all
    }

    fn format(&mut self, hardware: &Hardware) -> Result<Format, Invalid> {
        let (key, nodes) = ("eth-x.device_ids", hardware.pod.nodes);
        let addresses = self.device_ids.clone().unwrap_or_else(|| (0..nodes).collect());
        let devices = Some(addresses).filter(|addresses| addresses.len() == usize::from(nodes)).and_then(Devices::new);
        let remedy = format!("list {nodes} different numbers");
        let devices =
            devices.ok_or_else(|| Invalid::new(key, "each accelerator needs a DeviceID of its own", remedy))?;
        let mut format = Format {
            header: self.header,
            entropy: *self.flow_entropy.get_or_insert(hardware.pod.hops > 1),
            padding: 0,
            beat: Invalid::unless_power_of_two("eth-x.beat", self.beat, 32..=128)?.ilog2() as u8,
            devices: Arc::new(devices),
        };
        format.padding =
            ethernet::header_padding("eth-x.header_size", &mut self.header_size, format.header_size(), "")?;
        Ok(format)
    }

    /// By default the credits hold nothing back that `endpoint.outstanding` allows.
    fn interfaces(&mut self, outstanding: u32) -> Result<[axi::Config; 3], Invalid> {
        let usual = self.total_credits.unwrap_or(IDS).clamp(1, IDS).min(outstanding);
        let total_credits = *self.total_credits.get_or_insert(usual);
        let credits =
            |key, setting: &mut Option<u32>| Invalid::unless_within(key, *setting.get_or_insert(usual), 1..=IDS);
        let axi = axi::Config {
            credits: [
                credits("eth-x.read_credits", &mut self.read_credits)?,
                credits("eth-x.write_credits", &mut self.write_credits)?,
            ],
            total_credits: Invalid::unless_within("eth-x.total_credits", total_credits, 1..=IDS)?,
            ids: Some(Invalid::unless_within("eth-x.axi_ids", self.axi_ids, 1..=IDS)? as u16),
        };
        Ok([axi, axi, axi::Config { credits: [1, 1], total_credits: IDS, ids: None }])
    }

    /// By default it is twice as fast as the die's ports together.
    fn ucie(&mut self, ports: BitRate) -> Result<[Hop; 2], Invalid> {
        let rate = *self.ucie_rate.get_or_insert(BitRate(2 * ports.0));
        Invalid::unless_within("eth-x.ucie_rate", rate, BitRate::gbps(10)..=BitRate::gbps(1_000_000))?;
        let crossing =
            Invalid::unless_within("eth-x.ucie_latency", self.ucie_latency, Picos(0)..=Picos::from_micros(10))?;
        let paxi = Invalid::unless_within("eth-x.paxi_latency", self.paxi_latency, Picos(0)..=Picos::from_micros(10))?;
        Ok([paxi / 2, paxi - paxi / 2].map(|half| Hop::new(rate, crossing + half)))
    }
}
