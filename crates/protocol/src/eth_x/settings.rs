//! The configuration of an ETH-X IO die, as it follows from `[eth-x]` and the hardware.

use std::sync::Arc;

use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::Sideband;
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::constants::{APB_VC, AXI_ID_COUNT, MAX_DIRECT_ACCESS, PAGE};
use super::flits::{Channel, Flits};
use super::header::{Devices, Format};
use super::ucie::UcieDirection;
use super::{EthX, axi, die, keys};
use crate::ethernet::{self, Class, Classes, Dialect, Record, endpoint};
use crate::{Hardware, LoadBalancing};

/// The accelerators of the white paper's largest system.
const MAX_DESIGNED_ACCELERATORS: u16 = 512;
const MAX_PDU: Bytes = Bytes::kib(4);

pub fn configure(resolver: &mut Resolver, hardware: &Hardware) -> Result<EthX, Diagnostic> {
    let ports = resolver.get(&keys::PORTS_PER_DIE)?;
    hardware.pod.check_stack(&keys::PORTS_PER_DIE, ports, "a die")?;
    let format = format(resolver, hardware)?;
    let burst = keys::BURST.check_power_of_two(resolver.get(&keys::BURST)?, MAX_DIRECT_ACCESS..=PAGE)?;
    // With entropy, the frames of one pair can take several paths between switches.
    let has_entropy = format.entropy && hardware.load_balancing != Some(LoadBalancing::Destination);
    if !has_entropy {
        ethernet::assume_one_path(resolver, hardware);
    }
    if hardware.pod.nodes > MAX_DESIGNED_ACCELERATORS {
        resolver.assume("ETH-X is designed for 512 accelerators, so more DA registers are assumed");
    }

    let largest_flit = Flits::new(Channel::WriteData, format.beat, Sideband::BLANK).carrying(0, 1, None).size();
    let pdu_limit =
        resolver.get_within(&keys::PDU_LIMIT, keys::DEFAULT_PDU_LIMIT, Bytes(largest_flit.into())..=MAX_PDU)?;
    let classes = classes(resolver.get(&keys::WEIGHTS)?, format.frame_len(pdu_limit.0 as u16));
    let mut packing = ethernet::configure_packing(resolver, pdu_limit)?;
    packing.round_robin = true;
    let traffic = ethernet::Traffic { classes, default_fec: Fec::Rs544, ecn_capable: true };
    let link = ethernet::configure(resolver, hardware, &traffic)?;
    if link.loses_frames {
        resolver.warn("ETH-X without LLR recovers nothing: what a lost frame held times out");
    }
    let axi_ids = resolver.get(&keys::AXI_IDS)?;
    if (link.loses_frames || hardware.pod.faults) && axi_ids < AXI_ID_COUNT {
        resolver.warn(
            "transactions share AXI IDs, so after a loss a response can complete the wrong one; the checker then \
             reports it",
        );
    }
    hardware.warn_if_sprayed(resolver, "ETH-X requires accesses of one kind to one address to keep to one path");

    let endpoint = endpoint::Config {
        wire: hardware.pod.wire,
        packing,
        reliability: None,
        transmit_buffer: ethernet::transmit_buffer(resolver, &keys::TRANSMIT_BUFFER, hardware)?,
        any_port: false,
        receive_delay: Picos(0),
    };
    let axi = axi_interface(resolver, hardware.outstanding * ports as u32, axi_ids)?;
    // APB has one read and one write outstanding to each destination.
    let apb = axi::Config { credits: [1, 1], total_credits: AXI_ID_COUNT, ids: None };
    let ucie_rate = resolver.get_or(&keys::UCIE_RATE, BitRate(2 * hardware.budget.port_rate.0 * ports as u64))?;
    let die = die::Config {
        interfaces: [axi, axi, apb],
        beat_log2: format.beat,
        entropy: has_entropy,
        weights: classes.map(|class| class.weight),
        ucie: ucie_hops(resolver, ucie_rate)?,
    };
    let min_credits = axi.credits.into_iter().fold(axi.total_credits.min(axi_ids), u32::min);
    let mut min_in_flight = u64::from(min_credits).min(ucie_rate.bytes_in(hardware.round_trip).0 / MAX_DIRECT_ACCESS);
    if hardware.pod.registers {
        min_in_flight = min_in_flight.min(1);
    }
    Ok(EthX { format, die, endpoint, link, ports, burst, min_in_flight })
}

fn format(resolver: &mut Resolver, hardware: &Hardware) -> Result<Format, Diagnostic> {
    let nodes = hardware.pod.nodes;
    let addresses = resolver.get_optional(&keys::DEVICE_IDS)?.unwrap_or_else(|| (0..nodes).collect());
    let devices = if addresses.len() == usize::from(nodes) { Devices::new(addresses) } else { None };
    let Some(devices) = devices else {
        let remedy = format!("list {nodes} different numbers");
        return Err(keys::DEVICE_IDS.error("each accelerator needs a DeviceID of its own", remedy));
    };
    let beat = keys::BEAT.check_power_of_two(resolver.get(&keys::BEAT)?, keys::MIN_BEAT..=keys::MAX_BEAT)?;
    let mut format = Format {
        header: resolver.get(&keys::HEADER)?,
        entropy: resolver.get_or(&keys::FLOW_ENTROPY, hardware.pod.hops > 1)?,
        padding: 0,
        beat: beat.ilog2() as u8,
        devices: Arc::new(devices),
    };
    format.padding = ethernet::header_padding(resolver, &keys::HEADER_SIZE, format.header_size(), "")?;
    Ok(format)
}

/// Gives each AXI interface a class for its requests and one for its responses, and APB one for both.
fn classes(weights: [u8; 3], largest_frame: u16) -> Classes {
    let mut classes = Classes::default();
    for (interface, weight) in weights.into_iter().enumerate() {
        classes[2 * interface..][..2].fill(Class::data(weight, largest_frame));
    }
    classes[usize::from(APB_VC)] = Class::light(0, largest_frame);
    classes
}

/// Configures an AXI interface. By default its credits hold back none of the `outstanding` transactions of a die.
fn axi_interface(resolver: &mut Resolver, outstanding: u32, ids: u32) -> Result<axi::Config, Diagnostic> {
    let total_credits = resolver.get_or(&keys::TOTAL_CREDITS, outstanding.min(AXI_ID_COUNT))?;
    let mut credits = [0; 2];
    for (credits, key) in credits.iter_mut().zip([&keys::READ_CREDITS, &keys::WRITE_CREDITS]) {
        *credits = resolver.get_or(key, outstanding.min(total_credits))?;
        if *credits > total_credits {
            let name = key.name();
            resolver.warn(format!(
                "`{name}` is more than the {total_credits} of `eth-x.total_credits`, which is the limit"
            ));
        }
    }
    Ok(axi::Config { credits, total_credits, ids: Some(ids as u16) })
}

/// Returns the hop from the compute die to the IO die, and the hop back. Each includes its half of PAXI's time.
fn ucie_hops(resolver: &mut Resolver, rate: BitRate) -> Result<[UcieDirection; 2], Diagnostic> {
    let ucie_latency = resolver.get(&keys::UCIE_LATENCY)?;
    let paxi_latency = resolver.get(&keys::PAXI_LATENCY)?;
    Ok([paxi_latency / 2, paxi_latency - paxi_latency / 2].map(|half| UcieDirection::new(rate, ucie_latency + half)))
}
