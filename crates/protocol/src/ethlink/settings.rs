//! `[ethlink]`, and the configuration of a stack that follows from it.

use serde::{Deserialize, Serialize};

use super::events::EVENT_CLASS;
use super::frame::{Format, HEADER_BYTES};
use super::{EthLink, LINE};
use crate::ethernet::{
    self, ACK_CLASS, Class, Classes, Dialect, Heads, MIN_FRAME, Reliability, ReliabilityKeys, bridge, endpoint,
};
use crate::{Hardware, LoadBalancing, resolve_if};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::units::{Bytes, Picos};

const MAX_PIECE: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub ports_per_stack: usize,
    /// Each pads or shortens our layout, to try another.
    pub header_size: Option<Bytes>,
    pub command_size: Bytes,
    pub response_size: Bytes,
    /// The most transactions, with their data, that one frame carries. It sets the size of RDMA's pieces.
    pub pdu_limit: Option<Bytes>,
    /// Sending and receiving together.
    pub stack_latency: Picos,
    pub transmit_buffer: Option<Bytes>,
    pub window: Option<Bytes>,
    pub timeout: Option<Picos>,
    pub ack_delay: Option<Picos>,
    /// Resends without progress before a connection fails.
    pub retries: Option<u8>,
    /// From the loss of a signal until either end of its link acts on it.
    pub notice_delay: Option<Picos>,
    /// For a program's remote loads. Zero is none.
    pub cache: Option<Bytes>,
    pub cache_line: Option<Bytes>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ports_per_stack: 1,
            header_size: None,
            command_size: Bytes(16),
            response_size: Bytes(16),
            pdu_limit: None,
            stack_latency: Picos::from_nanos(80),
            transmit_buffer: None,
            window: None,
            timeout: None,
            ack_delay: None,
            retries: None,
            notice_delay: None,
            cache: None,
            cache_line: None,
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
    ) -> Result<EthLink, Invalid> {
        let key = "ethlink.ports_per_stack";
        let ports =
            hardware.pod.check_stack(key, Invalid::unless_within(key, self.ports_per_stack, 1..=4)?, "a stack")?;
        let keys = ["ethlink.command_size", "ethlink.response_size"];
        let heads = Heads::new(keys, [self.command_size, self.response_size], hardware)?;
        let padding = ethernet::header_padding("ethlink.header_size", &mut self.header_size, HEADER_BYTES, "")?;
        let (format, head) = (Format { padding, heads }, u64::from(heads.command.max(heads.response)));

        let limit = *self.pdu_limit.get_or_insert(Bytes(MAX_PIECE + head));
        Invalid::unless_within("ethlink.pdu_limit", limit, Bytes(LINE + head)..=Bytes::kib(8))?;
        let piece = (1 << (limit.0 - head).ilog2()).min(MAX_PIECE);
        let frame = |data: u64| format.frame_len(if link.packing { limit.0 } else { data + head } as u16);
        let mut classes = Classes::default();
        classes[..2].fill(Class::data(1, frame(if hardware.qos == Some(false) { piece } else { LINE })));
        classes[bridge::COPY_VC.into()..][..2].fill(Class::data(1, frame(piece)));
        classes[ACK_CLASS] = Class::light(0, format.frame_len(0));
        let multipath = self.multipath(hardware, warnings);
        if multipath.is_some() {
            classes[usize::from(EVENT_CLASS)] = Class::light(0, MIN_FRAME);
        }
        let traffic = ethernet::Traffic { classes, usual_fec: Fec::Rs272, ecn_capable: false };
        let (packing, link) = (link.packing(limit)?, link.resolve(hardware, &traffic, warnings)?);

        let keys = ReliabilityKeys {
            window: ("ethlink.window", &mut self.window),
            timeout: ("ethlink.timeout", &mut self.timeout),
            ack_delay: ("ethlink.ack_delay", &mut self.ack_delay),
            retries: ("ethlink.retries", &mut self.retries),
        };
        let reliability = Reliability::new(keys, limit, &link, hardware)?;
        let latency =
            Invalid::unless_within("ethlink.stack_latency", self.stack_latency, Picos(0)..=Picos::from_micros(10))?;
        let endpoint = endpoint::Config {
            wire: hardware.pod.wire,
            packing,
            reliability: Some(reliability),
            transmit_buffer: ethernet::transmit_buffer("ethlink.transmit_buffer", &mut self.transmit_buffer, hardware)?,
            any_port: false,
            receive_delay: latency - latency / 2,
        };
        let bridge = bridge::Config { heads, send_delay: latency / 2, copy_vc: bridge::COPY_VC };
        let (ports, failover) =
            (multipath.unwrap_or(ports), multipath.map(|_| hardware.spreading == Some(LoadBalancing::Destination)));
        let notice_delay = resolve_if(failover.is_some(), &mut self.notice_delay, Picos::from_micros(1));
        Invalid::unless_within("ethlink.notice_delay", notice_delay, Picos::from_nanos(1)..=Picos::from_micros(1000))?;
        Ok(EthLink {
            format,
            bridge,
            endpoint,
            reliability,
            link,
            ports,
            failover,
            notice_delay,
            piece,
            cache: self.cache(hardware)?,
        })
    }

    /// In a pod with faults, the ports that can stand in for one another: those of one die that lead to the same peers.
    /// The multi-path logic above their stacks makes one stack of them.
    fn multipath(&self, hardware: &Hardware, warnings: &mut Vec<String>) -> Option<usize> {
        let (pod, on_a_die) = (hardware.pod, hardware.pod.ports / hardware.die_delays.len());
        let ports =
            (2..=on_a_die).rfind(|&ports| pod.alike_ports.is_multiple_of(ports) && on_a_die.is_multiple_of(ports));
        if pod.faults && ports.unwrap_or(1) < pod.ports {
            warnings.push(format!(
                "EthLink fails over only within runs of ports that are on one die and lead to the same peers on every \
                 accelerator, and here a run is {} of {}",
                ports.unwrap_or(1),
                pod.ports
            ));
        }
        let ports = ports.filter(|_| pod.faults && !pod.in_network)?;
        if self.command_size.min(self.response_size) < Bytes(16) {
            warnings
                .push("EthLink does not fail over: commands and responses under 16B have no room for its tags".into());
            return None;
        }
        Some(ports)
    }

    /// Only a program has values to cache, or can say when they are stale.
    fn cache(&mut self, hardware: &Hardware) -> Result<Option<(u64, usize)>, Invalid> {
        self.cache = hardware.pod.program.then(|| self.cache.unwrap_or_default());
        let size = self.cache.filter(|size| size.0 > 0);
        self.cache_line = size.map(|_| self.cache_line.unwrap_or(Bytes(128)));
        let Some((size, line)) = size.zip(self.cache_line) else { return Ok(None) };
        let line = Invalid::unless_power_of_two("ethlink.cache_line", line, 32..=LINE)?;
        let size = Invalid::unless_within("ethlink.cache", size, Bytes(line)..=Bytes(1 << 30))?;
        Ok(Some((line, (size.0 / line) as usize)))
    }
}
