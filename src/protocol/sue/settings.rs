//! `[sue]`, and the configuration of an instance that follows from it.

use serde::{Deserialize, Serialize};

use super::VCS;
use super::command::{CONTROL_BYTES, MOST_DATA};
use super::header::Header;
use crate::protocol::{Hardware, ethernet};
use crate::support::Invalid;
use crate::units::{BitRate, Bytes, Picos};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub header: Header,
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
    /// Unsent commands on each VC.
    pub transmit_buffer: Option<Bytes>,
    /// Between the on-chip network and Ethernet, sending and receiving together.
    pub bridge_latency: Picos,
    /// One for the whole pod, or one for each accelerator.
    pub partitions: Option<Vec<u16>>,
    /// Frames of requests and of responses in one round.
    pub vc_weights: [u8; VCS],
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
            ordering: Ordering::Strict,
            ports_per_instance: 1,
            pdu_limit: None,
            window: None,
            timeout: None,
            ack_delay: None,
            transmit_buffer: None,
            bridge_latency: Picos::from_nanos(100),
            partitions: None,
            vc_weights: [1; VCS],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub wire: bool,
    pub header: Header,
    pub ordering: Ordering,
    pub ports: usize,
    /// Zero with packing off.
    pub packing_limit: u16,
    pub window: u32,
    pub timeout: Picos,
    pub ack_delay: Picos,
    pub transmit_buffer: u64,
    /// Out, and in.
    pub bridge: [Picos; 2],
}

pub struct Resolved {
    pub config: Config,
    pub link: ethernet::Resolved,
    pub partitions: Vec<u16>,
}

const LARGEST_COMMAND: Bytes = Bytes((CONTROL_BYTES + MOST_DATA) as u64);
const LARGEST_BUFFER: Bytes = Bytes(1 << 30);

impl Settings {
    pub(super) fn resolve(
        &mut self,
        link: &mut ethernet::Settings,
        hardware: &Hardware,
        warnings: &mut Vec<String>,
    ) -> Result<Resolved, Invalid> {
        let reliable = self.header.is_reliable();
        let largest_pdu = Bytes(if reliable { 4096 } else { 1024 });
        let pdu_limit = *self.pdu_limit.get_or_insert(largest_pdu);
        Invalid::unless_within("sue.pdu_limit", pdu_limit, LARGEST_COMMAND..=largest_pdu)?;
        let pdu = if link.packing { pdu_limit } else { LARGEST_COMMAND };
        for weight in self.vc_weights {
            Invalid::unless_within("sue.vc_weights", weight, 1..=u8::MAX)?;
        }
        let traffic = ethernet::Traffic {
            largest_frame: self.header.frame_len(pdu.0 as u16),
            weighted_classes: VCS as u64,
            has_priority_class: reliable,
            weights: [self.vc_weights[0], self.vc_weights[1], 1, 1],
        };
        let resolved_link = link.resolve(hardware, &traffic, warnings)?;
        if !reliable && !link.llr && hardware.codeword_loss > 0.0 {
            warnings.push("SUE Lite without LLR recovers nothing: the first frame lost stalls the run".into());
        }

        let in_flight = hardware.rate.bytes_in(hardware.round_trip * 2).clamp(Bytes::kib(256), LARGEST_BUFFER);
        let transmit_buffer = *self.transmit_buffer.get_or_insert(in_flight);
        Invalid::unless_within("sue.transmit_buffer", transmit_buffer, LARGEST_COMMAND..=LARGEST_BUFFER)?;
        let bridge =
            Invalid::unless_within("sue.bridge_latency", self.bridge_latency, Picos(0)..=Picos::from_micros(10))?;
        let mut config = Config {
            wire: hardware.wire,
            header: self.header,
            ordering: self.ordering,
            ports: self.ports(hardware)?,
            packing_limit: if link.packing { pdu_limit.0 as u16 } else { 0 },
            window: u32::MAX,
            timeout: Picos(0),
            ack_delay: Picos(0),
            transmit_buffer: transmit_buffer.0,
            bridge: [bridge / 2, bridge - bridge / 2],
        };
        if config.ports > 1 && self.ordering == Ordering::Strict {
            let ports = config.ports;
            warnings.push(format!(
                "with `sue.ordering = \"strict\"`, traffic to one peer uses one of an instance's {ports} ports"
            ));
        }
        if !reliable {
            self.refuse_transport_settings()?;
            return Ok(Resolved { config, link: resolved_link, partitions: vec![0] });
        }

        // An acknowledgement soon after every PDU would take a sixth of a link that has many peers.
        let ack_delay = *self.ack_delay.get_or_insert(Picos::from_micros(1));
        config.ack_delay = Invalid::unless_within("sue.ack_delay", ack_delay, Picos(0)..=Picos::from_micros(100))?;
        let links = resolved_link.macs[0].line.delay * 2;
        let ack_loop = hardware.round_trip.max(links + hardware.switch_latency * 2) + ack_delay;
        let window = hardware.rate.bytes_in(ack_loop * 2).0.next_multiple_of(1024);
        let window = *self.window.get_or_insert(Bytes(window).clamp(Bytes::kib(256), LARGEST_BUFFER));
        config.window = Invalid::unless_within("sue.window", window, pdu..=LARGEST_BUFFER)?.0 as u32;

        // In an incast a PDU waits for a frame from every other sender. The PDU that carries its ACK can
        // wait for all their windows, but to allow for that is too slow where time-outs repair losses.
        let repairs_losses = !link.llr && hardware.codeword_loss > 0.0;
        let ahead = if repairs_losses { Bytes(traffic.largest_frame.into()) } else { window };
        let queueing = hardware.rate.time_to_send(ahead) * hardware.accelerators.into() * 4;
        let unloaded = ack_loop * 4;
        let timeouts = Picos::from_micros(1)..=Picos::from_micros(10_000_000);
        let timeout =
            *self.timeout.get_or_insert(queueing.max(unloaded).clamp(Picos::from_micros(20), *timeouts.end()));
        config.timeout = Invalid::unless_within("sue.timeout", timeout, timeouts)?;
        Ok(Resolved { config, link: resolved_link, partitions: self.partitions(hardware)? })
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
        if !hardware.paths.is_multiple_of(ports) {
            let cause =
                format!("the {} ports that lead to each peer do not divide into instances of {ports}", hardware.paths);
            return Err(Invalid::new(key, cause, "raise `pod.ports`, or choose fewer ports for an instance"));
        }
        Ok(ports)
    }

    fn partitions(&mut self, hardware: &Hardware) -> Result<Vec<u16>, Invalid> {
        let (key, partitions) = ("sue.partitions", self.partitions.get_or_insert_with(|| vec![0]));
        if ![1, hardware.accelerators.into()].contains(&partitions.len()) {
            let cause = format!("it lists {} partitions for {} accelerators", partitions.len(), hardware.accelerators);
            return Err(Invalid::new(key, cause, "list one for the whole pod, or one for each accelerator"));
        }
        partitions.iter().map(|&partition| Invalid::unless_within(key, partition, 0..=1023)).collect()
    }

    fn refuse_transport_settings(&self) -> Result<(), Invalid> {
        let set = [
            ("sue.window", self.window.is_some()),
            ("sue.timeout", self.timeout.is_some()),
            ("sue.ack_delay", self.ack_delay.is_some()),
            ("sue.partitions", self.partitions.is_some()),
        ];
        set.into_iter().find(|&(_, set)| set).map_or(Ok(()), |(key, _)| {
            let cause = "SUE Lite has no reliability header, and so no window, acknowledgements or partitions";
            Err(Invalid::new(key, cause, "remove the key, or choose another `sue.header`"))
        })
    }
}
