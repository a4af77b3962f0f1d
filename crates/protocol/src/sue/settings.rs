//! `[sue]`, and the configuration of an instance that follows from it.

use serde::{Deserialize, Serialize};

use super::Sue;
use super::command::MAX_DATA;
use super::header::{Format, Header};
use crate::Hardware;
use crate::ethernet::{
    self, ACK_CLASS, Class, Classes, Dialect, Heads, Reliability, ReliabilityKeys, bridge, endpoint,
};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::units::{BitRate, Bytes, Picos};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub header: Header,
    /// Each pads or shortens our layout, to try another.
    pub header_size: Option<Bytes>,
    pub command_size: Bytes,
    pub response_size: Bytes,
    pub ordering: Ordering,
    pub ports_per_instance: usize,
    /// The most commands, with their data, that one frame carries.
    pub pdu_limit: Option<Bytes>,
    /// Unacknowledged PDUs on one connection.
    pub window: Option<Bytes>,
    /// Without progress for this long, a sender goes back to its oldest PDU.
    pub timeout: Option<Picos>,
    /// How long an acknowledgement waits for a PDU to ride on.
    pub ack_delay: Option<Picos>,
    /// Resends without progress before a connection fails.
    pub retries: Option<u8>,
    /// Unsent commands on each VC.
    pub transmit_buffer: Option<Bytes>,
    /// Between the on-chip network and Ethernet, sending and receiving together.
    pub bridge_latency: Picos,
    /// One for the whole pod, or one for each accelerator.
    pub partitions: Option<Vec<u16>>,
    /// Frames of requests and of responses in one round.
    pub vc_weights: [u8; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    Strict,
    Unordered,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            header: Header::Afh2,
            header_size: None,
            command_size: Bytes(16),
            response_size: Bytes(16),
            ordering: Ordering::Strict,
            ports_per_instance: 1,
            pdu_limit: None,
            window: None,
            timeout: None,
            ack_delay: None,
            retries: None,
            transmit_buffer: None,
            bridge_latency: Picos::from_nanos(100),
            partitions: None,
            vc_weights: [1; 2],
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
    ) -> Result<Sue, Invalid> {
        let (format, heads, reliable) = (self.format(hardware)?, self.heads(hardware)?, self.header.is_reliable());
        let largest_command = Bytes(u64::from(heads.command.max(heads.response)) + u64::from(MAX_DATA));
        let largest_pdu = Bytes(if reliable { 4096 } else { 1024 });
        self.pdu_limit = link.packing.then(|| self.pdu_limit.unwrap_or(largest_pdu));
        let pdu_limit = self.pdu_limit.unwrap_or(largest_pdu);
        Invalid::unless_within("sue.pdu_limit", pdu_limit, largest_command..=largest_pdu)?;
        let pdu = if link.packing { pdu_limit } else { largest_command };
        let mut classes = Classes::default();
        // A class takes a share of every buffer, so copies get theirs only when there is something to keep them from.
        let copy_vc = if hardware.qos == Some(true) { bridge::COPY_VC } else { 0 };
        for (class, weight) in classes[..usize::from(copy_vc) + 2].iter_mut().zip(self.vc_weights.into_iter().cycle()) {
            let weight = Invalid::unless_within("sue.vc_weights", weight, 1..=u8::MAX)?;
            *class = Class::data(weight, format.frame_len(pdu.0 as u16));
        }
        if reliable {
            classes[ACK_CLASS] = Class::light(0, format.frame_len(Format::EMPTY_PDU));
        }
        let traffic = ethernet::Traffic { classes, usual_fec: Fec::Rs544, ecn_capable: false };
        let (packing, link) = (link.packing(pdu_limit)?, link.resolve(hardware, &traffic, warnings)?);

        let (mut reliability, mut partitions) = (None, vec![0]);
        if reliable {
            let keys = ReliabilityKeys {
                window: ("sue.window", &mut self.window),
                timeout: ("sue.timeout", &mut self.timeout),
                ack_delay: ("sue.ack_delay", &mut self.ack_delay),
                retries: ("sue.retries", &mut self.retries),
            };
            (reliability, partitions) =
                (Some(Reliability::new(keys, pdu, &link, hardware)?), self.partitions(hardware)?);
        } else {
            self.refuse_transport_settings()?;
            if link.loses_frames {
                warnings.push("SUE Lite without LLR recovers nothing: what a lost frame held times out".into());
            }
        }
        let ports = self.ports(hardware)?;
        if ports > 1 && self.ordering == Ordering::Strict {
            warnings.push(format!(
                "with `sue.ordering = \"strict\"`, traffic to one peer uses one of an instance's {ports} ports"
            ));
        }
        let latency =
            Invalid::unless_within("sue.bridge_latency", self.bridge_latency, Picos(0)..=Picos::from_micros(10))?;
        let endpoint = endpoint::Config {
            wire: hardware.pod.wire,
            packing,
            reliability,
            transmit_buffer: ethernet::transmit_buffer("sue.transmit_buffer", &mut self.transmit_buffer, hardware)?,
            any_port: self.ordering == Ordering::Unordered,
            receive_delay: latency - latency / 2,
        };
        let bridge = bridge::Config { heads, send_delay: latency / 2, copy_vc };
        Ok(Sue { format, bridge, endpoint, link, ports, partitions })
    }

    fn format(&mut self, hardware: &Hardware) -> Result<Format, Invalid> {
        if hardware.pod.hops > 1 && self.header.is_compressed() {
            let cause = "a compressed header has no hop count or entropy, and so is for one switch tier";
            return Err(Invalid::new("sue.header", cause, "choose \"afh2\", or one tier"));
        }
        let smaller = ", or a shorter `sue.header`: \"afh2\" is 14B, \"afh2-compressed\" 8B and \"lite\" 6B";
        let padding = ethernet::header_padding("sue.header_size", &mut self.header_size, self.header.size(), smaller)?;
        Ok(Format { header: self.header, padding })
    }

    fn heads(&self, hardware: &Hardware) -> Result<Heads, Invalid> {
        let (keys, sizes) = (["sue.command_size", "sue.response_size"], [self.command_size, self.response_size]);
        if let Some(odd) = sizes.iter().position(|size| !size.0.is_multiple_of(2)) {
            return Err(Invalid::new(keys[odd], "SUE counts control bytes in twos", "choose an even size"));
        }
        Heads::new(keys, sizes, hardware)
    }

    fn ports(&self, hardware: &Hardware) -> Result<usize, Invalid> {
        let (key, ports) = ("sue.ports_per_instance", self.ports_per_instance);
        if ![1, 2, 4].contains(&ports) {
            return Err(Invalid::new(key, format!("a SUE instance cannot have {ports} ports"), "choose 1, 2 or 4"));
        }
        if BitRate(hardware.rate.0 * ports as u64) > BitRate::gbps(1600) {
            let cause = format!("{ports} ports of {} are more than an instance's 1600Gb/s", hardware.rate);
            return Err(Invalid::new(key, cause, "choose fewer ports, or a lower `link.rate`"));
        }
        hardware.pod.check_stack(key, ports, "an instance")
    }

    fn partitions(&mut self, hardware: &Hardware) -> Result<Vec<u16>, Invalid> {
        let (key, partitions) = ("sue.partitions", self.partitions.get_or_insert_with(|| vec![0]));
        if ![1, hardware.pod.nodes.into()].contains(&partitions.len()) {
            let cause = format!("it lists {} partitions for {} accelerators", partitions.len(), hardware.pod.nodes);
            return Err(Invalid::new(key, cause, "list one for the whole pod, or one for each accelerator"));
        }
        partitions.iter().map(|&partition| Invalid::unless_within(key, partition, 0..=1023)).collect()
    }

    fn refuse_transport_settings(&self) -> Result<(), Invalid> {
        let set = [
            ("sue.window", self.window.is_some()),
            ("sue.timeout", self.timeout.is_some()),
            ("sue.ack_delay", self.ack_delay.is_some()),
            ("sue.retries", self.retries.is_some()),
            ("sue.partitions", self.partitions.is_some()),
        ];
        set.into_iter().find(|&(_, set)| set).map_or(Ok(()), |(key, _)| {
            let cause = "SUE Lite has no reliability header, and so no window, acknowledgements or partitions";
            Err(Invalid::new(key, cause, "remove the key, or choose another `sue.header`"))
        })
    }
}
