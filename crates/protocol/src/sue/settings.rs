//! The configuration of a SUE instance, as it follows from `[sue]` and the hardware.

use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, KeyRef, Resolver};
use flitwise_base::units::{BitRate, Bytes};

use super::Sue;
use super::command::MAX_DATA;
use super::header::Format;
use super::keys::{self, Ordering};
use crate::Hardware;
use crate::ethernet::{self, ACK_CLASS, Class, Classes, Dialect, HeaderSizes, bridge, endpoint};

const MAX_PDU: Bytes = Bytes::kib(4);
const MAX_LITE_PDU: Bytes = Bytes::kib(1);
const MAX_INSTANCE_RATE: BitRate = BitRate::gbps(1600);

pub fn configure(resolver: &mut Resolver, hardware: &Hardware) -> Result<Sue, Diagnostic> {
    let format = format(resolver, hardware)?;
    let heads = heads(resolver, hardware)?;
    let is_reliable = format.header.is_reliable();
    ethernet::assume_one_path(resolver, hardware);

    let largest_command = Bytes(u64::from(heads.command.max(heads.response)) + u64::from(MAX_DATA));
    let mut pdu_limit = if is_reliable { MAX_PDU } else { MAX_LITE_PDU };
    let mut largest_pdu = largest_command;
    if resolver.get(&ethernet::keys::PACKING)? {
        pdu_limit = resolver.get_within(&keys::PDU_LIMIT, pdu_limit, largest_command..=pdu_limit)?;
        largest_pdu = pdu_limit;
    }
    // A class takes a share of every buffer, so copies get their own only when other traffic runs beside them.
    let copy_vc = if hardware.qos == Some(true) { bridge::COPY_VC } else { 0 };
    let classes = classes(format, resolver.get(&keys::VC_WEIGHTS)?, copy_vc, largest_pdu);
    let packing = ethernet::configure_packing(resolver, pdu_limit)?;
    let traffic = ethernet::Traffic { classes, default_fec: Fec::Rs544, ecn_capable: false };
    let link = ethernet::configure(resolver, hardware, &traffic)?;

    let mut reliability = None;
    let mut partitions = vec![0];
    if is_reliable {
        reliability = Some(keys::RELIABILITY.configure(resolver, hardware, &link, largest_pdu)?);
        partitions = resolver.get_or(&keys::PARTITIONS, partitions)?;
        check_partitions(&partitions, hardware)?;
    } else {
        refuse_transport_keys(resolver)?;
        if link.loses_frames {
            resolver.warn("SUE Lite without LLR recovers nothing: what a lost frame held times out");
        }
    }
    let ports = ports_per_instance(resolver, hardware)?;
    let ordering = resolver.get(&keys::ORDERING)?;
    if ports > 1 && ordering == Ordering::Strict {
        resolver.warn(format!(
            "with `sue.ordering = \"strict\"`, traffic to one peer uses one of an instance's {ports} ports"
        ));
    }
    let latency = resolver.get(&keys::BRIDGE_LATENCY)?;
    let endpoint = endpoint::Config {
        wire: hardware.pod.wire,
        packing,
        reliability,
        transmit_buffer: ethernet::transmit_buffer(resolver, &keys::TRANSMIT_BUFFER, hardware)?,
        any_port: ordering == Ordering::Unordered,
        receive_delay: latency - latency / 2,
    };
    let bridge = bridge::Config { heads, send_delay: latency / 2, copy_vc };
    Ok(Sue { format, bridge, endpoint, link, ports, partitions })
}

/// Returns the name of `sue.partitions`, if it puts accelerators in different partitions.
pub fn refusing_key(resolver: &Resolver) -> Option<&'static str> {
    let partitions = resolver.peek(&keys::PARTITIONS)?;
    partitions.iter().any(|&partition| partition != partitions[0]).then_some(keys::PARTITIONS.name())
}

fn format(resolver: &mut Resolver, hardware: &Hardware) -> Result<Format, Diagnostic> {
    let header = resolver.get(&keys::HEADER)?;
    if hardware.pod.hops > 1 && header.is_compressed() {
        let cause = "a compressed header has no hop count or entropy, and so is for one switch tier";
        return Err(keys::HEADER.error(cause, "choose \"afh2\", or one tier"));
    }
    let alternative = ", or a shorter `sue.header`: \"afh2\" is 14B, \"afh2-compressed\" 8B and \"lite\" 6B";
    let padding = ethernet::header_padding(resolver, &keys::HEADER_SIZE, header.size(), alternative)?;
    Ok(Format { header, padding })
}

fn heads(resolver: &mut Resolver, hardware: &Hardware) -> Result<HeaderSizes, Diagnostic> {
    for key in [&keys::COMMAND_SIZE, &keys::RESPONSE_SIZE] {
        if resolver.peek(key).is_some_and(|size| !size.0.is_multiple_of(2)) {
            return Err(key.error("SUE counts control bytes in twos", "choose an even size"));
        }
    }
    ethernet::configure_heads(resolver, hardware, &keys::COMMAND_SIZE, &keys::RESPONSE_SIZE)
}

/// Gives requests and responses a class each, and two more from `copy_vc` if copies have their own.
fn classes(format: Format, weights: [u8; 2], copy_vc: u8, largest_pdu: Bytes) -> Classes {
    let mut classes = Classes::default();
    let largest_frame = format.frame_len(largest_pdu.0 as u16);
    for (class, weight) in classes[..usize::from(copy_vc) + 2].iter_mut().zip(weights.into_iter().cycle()) {
        *class = Class::data(weight, largest_frame);
    }
    if format.header.is_reliable() {
        classes[ACK_CLASS] = Class::light(0, format.frame_len(Format::EMPTY_PDU));
    }
    classes
}

fn ports_per_instance(resolver: &mut Resolver, hardware: &Hardware) -> Result<usize, Diagnostic> {
    let key = &keys::PORTS_PER_INSTANCE;
    let ports = resolver.get(key)?;
    if ![1, 2, 4].contains(&ports) {
        return Err(key.error(format!("a SUE instance cannot have {ports} ports"), "choose 1, 2 or 4"));
    }
    if BitRate(hardware.budget.port_rate.0 * ports as u64) > MAX_INSTANCE_RATE {
        let cause = format!("{ports} ports of {} are more than an instance's 1600Gb/s", hardware.budget.port_rate);
        return Err(key.error(cause, "choose fewer ports, or a lower `link.rate`"));
    }
    hardware.pod.check_stack(key, ports, "an instance")?;
    Ok(ports)
}

fn check_partitions(partitions: &[u16], hardware: &Hardware) -> Result<(), Diagnostic> {
    if ![1, hardware.pod.nodes.into()].contains(&partitions.len()) {
        let cause = format!("it lists {} partitions for {} accelerators", partitions.len(), hardware.pod.nodes);
        return Err(keys::PARTITIONS.error(cause, "list one for the whole pod, or one for each accelerator"));
    }
    Ok(())
}

fn refuse_transport_keys(resolver: &Resolver) -> Result<(), Diagnostic> {
    let transport_keys: [KeyRef; 5] =
        [&keys::WINDOW, &keys::TIMEOUT, &keys::ACK_DELAY, &keys::RETRIES, &keys::PARTITIONS];
    if let Some(key) = transport_keys.into_iter().find(|&key| resolver.is_given(key)) {
        let cause = "SUE Lite has no reliability header, and so no window, acknowledgements or partitions";
        return Err(key.declaration().error(cause, "remove the key, or choose another `sue.header`"));
    }
    Ok(())
}
