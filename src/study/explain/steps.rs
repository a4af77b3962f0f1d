//! Turns the recorded hops of one access into timed steps. The serialised types are the JSON format of `explain`.

use flitwise_base::config::KeyRef;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::anatomy::{CodedPacket, Layer, as_hex};
use flitwise_simulator::pod::{Hop, Journey, PodConfig, PortConfig};
use serde::Serialize;

use crate::program::{AddressTranslation, Addressing};

/// One thing that happens to an access on its way.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// The accelerator, switch or link where it happens.
    pub place: String,
    pub what: String,
    pub start_ns: f64,
    pub duration_ns: f64,
    /// The addresses before and after, if the step is an address translation.
    pub addresses: Vec<NamedAddress>,
    /// The flits or frames that are sent, if the step is a transmission.
    pub packets: Vec<DissectedPacket>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NamedAddress {
    pub name: &'static str,
    /// The address in hexadecimal.
    pub value: String,
}

impl NamedAddress {
    fn new(name: &'static str, address: u64) -> Self {
        Self { name, value: format!("{address:#x}") }
    }
}

/// The bytes of a flit or frame, and the fields of each of its layers.
#[derive(Clone, Debug, Serialize)]
pub struct DissectedPacket {
    #[serde(serialize_with = "as_hex")]
    pub bytes: Vec<u8>,
    pub layers: Vec<Layer>,
    /// The FEC codewords and lanes of the packet, as if it started a group of codewords. It is `None` unless the
    /// fabric's physical layer is public.
    pub coded: Option<CodedPacket>,
}

/// A delay, with the text that describes it.
type Delay<'a> = (&'a str, Picos);

/// Builds the steps of an access in order, each starting when the one before it ends.
pub struct StepList {
    pub steps: Vec<Step>,
    /// The time at which the last step ends.
    pub now: Time,
    /// The time when the corrupted first transmission of the request started, until a step has described it.
    corrupted_at: Option<Time>,
    /// The key of the time to encrypt a transaction, in parentheses, or nothing if the fabric has no such key.
    cipher_note: String,
}

impl StepList {
    pub fn new(corrupted_at: Option<Time>, cipher_key: Option<KeyRef>) -> Self {
        let cipher_note = cipher_key.map_or(String::new(), |key| format!(" (`{}`)", key.name()));
        Self { steps: Vec::new(), now: Time::ZERO, corrupted_at, cipher_note }
    }

    /// Adds all the steps of the request and of its response.
    pub fn add_round_trip(
        &mut self,
        Journey { hops, answered }: Journey,
        pod: &PodConfig,
        translation: AddressTranslation,
        addressing: Addressing,
    ) {
        let what = "the MMU translates to a network address: 10 bits of accelerator and 42 bits of offset";
        self.add("accelerator 0", what, Picos(0)).addresses = vec![
            NamedAddress::new("virtual address", translation.virtual_address),
            NamedAddress::new("network address", translation.network_address),
            NamedAddress::new("offset", translation.offset),
        ];
        let mut has_reached_target = false;
        let mut previous_link = pod.main();
        for hop in hops {
            let receiver = hop.to.name.clone();
            let is_accelerator = hop.to.die_delay.is_some();
            let link = pod.at_address(hop.sender);
            self.add_hop(hop, link, previous_link.capabilities.core_delay);
            previous_link = link;
            if !is_accelerator || has_reached_target {
                continue;
            }
            has_reached_target = true;
            let what = match addressing {
                Addressing::Translated => "the link MMU checks the source's permission, and translates the offset",
                Addressing::Flat => "addressing is flat: the offset is the system address, and nothing is checked",
            };
            self.add(&receiver, what, Picos(0)).addresses = vec![
                NamedAddress::new("offset", translation.offset),
                NamedAddress::new("system address", translation.system_address),
            ];
            let what = "on-chip network, translation and memory, for both ends (`endpoint.latency`)";
            self.add(&receiver, what, link.hardware.endpoint_latency);
            let what = "memory transfers the bytes (`endpoint.memory_bandwidth`)";
            self.add_delay(&receiver, what, self.time_until(answered, &[]));
        }
    }

    /// Adds the steps that take a request or a response out of one device, over a link and into the next device.
    /// If the first device is a switch, its core takes `core_delay`.
    fn add_hop(
        &mut self,
        Hop { from, port, to, starts, ends, packets, .. }: Hop,
        config: &PortConfig,
        core_delay: Picos,
    ) {
        let stages = config.stages();
        let cipher = config.capabilities.cipher_delay;
        // Only an accelerator has a die-to-die delay.
        let wait_for_line = if let Some(die_delay) = from.die_delay {
            self.add_delay(&from.name, "it crosses to the IO die (`endpoint.die_delays`)", die_delay - cipher);
            self.add_delay(&from.name, &format!("it is encrypted{}", self.cipher_note), cipher);
            self.add_delays(&from.name, &stages.sending);
            stages.before_line
        } else {
            let what = "routing and crossbar: `switch.latency` without the switch's PHYs";
            self.add_delay(&from.name, what, core_delay);
            "it waits for the line"
        };
        let corrupted_at = self.corrupted_at.take();
        self.add_delay(&from.name, wait_for_line, self.time_until(corrupted_at.unwrap_or(starts), &[]));
        if corrupted_at.is_some() {
            let what = "it is sent, and meets more errors than the FEC can correct; the receiver detects the loss, and \
                        the sender retransmits";
            self.add(&from.name, what, self.time_until(starts, &[]));
        }

        let link = format!("{}, port {port}, to {}", from.name, to.name);
        let cable = [("the cable, with any optical modules", config.hardware.propagation)];
        let receiving = if to.die_delay.is_some() { &stages.receiving[..] } else { &[] };
        let serialisation = self.time_until(ends, &[&cable[..], &stages.link, receiving].concat());
        let what = if serialisation > Picos(0) {
            stages.on_line
        } else {
            "it starts on the line: a cut-through switch does not wait for its end"
        };
        self.add(&link, what, serialisation).packets =
            packets.into_iter().map(|(bytes, layers, coded)| DissectedPacket { bytes, layers, coded }).collect();
        self.add_delays(&link, &cable);
        self.add_delays(&link, &stages.link);

        self.add_delays(&to.name, receiving);
        if let Some(die_delay) = to.die_delay {
            self.add_delay(&to.name, &format!("it is decrypted{}", self.cipher_note), cipher);
            self.add_delay(&to.name, "it crosses from the IO die (`endpoint.die_delays`)", die_delay - cipher);
        }
    }

    fn add(&mut self, place: &str, what: &str, duration: Picos) -> &mut Step {
        let step = Step {
            place: place.into(),
            what: what.into(),
            start_ns: self.now.since_start().as_nanos(),
            duration_ns: duration.as_nanos(),
            addresses: Vec::new(),
            packets: Vec::new(),
        };
        self.now += duration;
        self.steps.push_mut(step)
    }

    /// Adds a step for a delay, unless the delay is zero.
    fn add_delay(&mut self, place: &str, what: &str, delay: Picos) {
        if delay > Picos(0) {
            self.add(place, what, delay);
        }
    }

    fn add_delays(&mut self, place: &str, delays: &[Delay]) {
        for &(what, delay) in delays {
            self.add_delay(place, what, delay);
        }
    }

    /// Returns how long it is from now until `time`, not counting the delays that `later` steps will account for.
    fn time_until(&self, time: Time, later: &[Delay]) -> Picos {
        let accounted = later.iter().fold(self.now, |now, &(_, delay)| now + delay);
        Picos(time.0.saturating_sub(accounted.0))
    }
}
