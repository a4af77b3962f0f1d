//! The configuration of an EthLink stack, as it follows from `[ethlink]` and the hardware.

use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::units::Bytes;

use super::events::EVENT_CLASS;
use super::frame::{Format, HEADER_BYTES};
use super::{EthLink, LINE, keys};
use crate::ethernet::{self, ACK_CLASS, Class, Classes, Dialect, HeaderSizes, MIN_FRAME, bridge, endpoint};
use crate::hardware::MAX_BUFFER;
use crate::{CacheGeometry, Hardware, LoadBalancing};

/// The most bytes that one transaction of an RDMA operation can move.
const MAX_RDMA_SIZE: u64 = 4096;
const MAX_PDU: Bytes = Bytes::kib(8);
/// The shortest head of a command or a response that has room for the 32-bit tags of failover.
const MIN_FAILOVER_HEAD: u8 = 16;

pub fn configure(resolver: &mut Resolver, hardware: &Hardware) -> Result<EthLink, Diagnostic> {
    let ports_per_stack = resolver.get(&keys::PORTS_PER_STACK)?;
    hardware.pod.check_stack(&keys::PORTS_PER_STACK, ports_per_stack, "a stack")?;
    let heads = ethernet::configure_heads(resolver, hardware, &keys::COMMAND_SIZE, &keys::RESPONSE_SIZE)?;
    let padding = ethernet::header_padding(resolver, &keys::HEADER_SIZE, HEADER_BYTES, "")?;
    let format = Format { padding, heads };
    ethernet::assume_one_path(resolver, hardware);

    let head = u64::from(heads.command.max(heads.response));
    let pdu_limit = resolver.get_within(&keys::PDU_LIMIT, Bytes(MAX_RDMA_SIZE + head), Bytes(LINE + head)..=MAX_PDU)?;
    let rdma_size = (1 << (pdu_limit.0 - head).ilog2()).min(MAX_RDMA_SIZE);
    let packing = ethernet::configure_packing(resolver, pdu_limit)?;
    let data_class = |data: u64| {
        let largest_pdu = if packing.packing { pdu_limit.0 } else { data + head };
        Class::data(1, format.frame_len(largest_pdu as u16))
    };
    let mut classes = Classes::default();
    // Without QoS, RDMA shares the classes of loads and stores.
    classes[..2].fill(data_class(if hardware.qos == Some(false) { rdma_size } else { LINE }));
    classes[bridge::COPY_VC.into()..][..2].fill(data_class(rdma_size));
    classes[ACK_CLASS] = Class::light(0, format.frame_len(0));
    let failover_ports = failover_ports(resolver, hardware, heads);
    if failover_ports.is_some() {
        classes[usize::from(EVENT_CLASS)] = Class::light(0, MIN_FRAME);
    }
    let traffic = ethernet::Traffic { classes, default_fec: Fec::Rs272, ecn_capable: false };
    let link = ethernet::configure(resolver, hardware, &traffic)?;

    let reliability = keys::RELIABILITY.configure(resolver, hardware, &link, pdu_limit)?;
    let latency = resolver.get(&keys::STACK_LATENCY)?;
    let endpoint = endpoint::Config {
        wire: hardware.pod.wire,
        packing,
        reliability: Some(reliability),
        transmit_buffer: ethernet::transmit_buffer(resolver, &keys::TRANSMIT_BUFFER, hardware)?,
        any_port: false,
        receive_delay: latency - latency / 2,
    };
    let fails_over = failover_ports.is_some();
    Ok(EthLink {
        format,
        bridge: bridge::Config { heads, send_delay: latency / 2, copy_vc: bridge::COPY_VC },
        endpoint,
        reliability,
        link,
        ports: failover_ports.unwrap_or(ports_per_stack),
        failover: fails_over.then_some(hardware.load_balancing == Some(LoadBalancing::Destination)),
        notice_delay: resolver.get_if(fails_over, &keys::NOTICE_DELAY)?.unwrap_or(keys::DEFAULT_NOTICE_DELAY),
        rdma_size,
        cache: cache(resolver, hardware)?,
    })
}

/// Returns how many ports can stand in for one another, or `None` if no port fails over.
///
/// Ports fail over only in a pod with faults, and only among those of one die that lead to the same peers. The
/// multi-path logic above their stacks then makes one stack of them.
fn failover_ports(resolver: &mut Resolver, hardware: &Hardware, heads: HeaderSizes) -> Option<usize> {
    let pod = hardware.pod;
    if !pod.faults {
        return None;
    }
    let ports_per_die = pod.ports / hardware.die_delays.len();
    let is_a_run =
        |&ports: &usize| pod.interchangeable_ports.is_multiple_of(ports) && ports_per_die.is_multiple_of(ports);
    let ports = (2..=ports_per_die).rfind(is_a_run).unwrap_or(1);
    if ports < pod.ports {
        resolver.warn(format!(
            "EthLink fails over only within runs of ports that are on one die and lead to the same peers on every \
             accelerator, and here a run is {ports} of {}",
            pod.ports
        ));
    }
    if ports == 1 || pod.in_network {
        return None;
    }
    if heads.command.min(heads.response) < MIN_FAILOVER_HEAD {
        resolver.warn("EthLink does not fail over: commands and responses under 16B have no room for its tags");
        return None;
    }
    Some(ports)
}

/// Returns the bytes of a cache line and the number of lines, if there is a cache. Only a program has values to cache,
/// or can say when they are stale.
fn cache(resolver: &mut Resolver, hardware: &Hardware) -> Result<Option<CacheGeometry>, Diagnostic> {
    let size = resolver.get_if(hardware.pod.program, &keys::CACHE)?.unwrap_or_default();
    if size == Bytes(0) {
        return Ok(None);
    }
    let line = keys::CACHE_LINE.check_power_of_two(resolver.get(&keys::CACHE_LINE)?, 32..=LINE)?;
    keys::CACHE.check_within(size, Bytes(line)..=MAX_BUFFER)?;
    Ok(Some(CacheGeometry { line_bytes: line, lines: (size.0 / line) as usize }))
}
