//! `[software]`: what a library of collectives, such as NCCL, adds to a fabric's own times.

use serde::{Deserialize, Serialize};

use super::collective::Algorithm;
use flitwise_base::support::Invalid;
use flitwise_base::units::{BitRate, Bytes, Picos};

/// Unset, software takes no time and has no limit. Rates are those of one channel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Software {
    /// A built-in set of these keys, or a file of them.
    pub profile: Option<String>,
    /// Whose rules choose the algorithm, the framing, the channels and the chunks.
    pub library: Option<Library>,
    /// The generation of GPU whose constants NCCL's rules use.
    pub architecture: Option<Architecture>,
    /// Those that `auto` chooses among.
    pub algorithms: Option<Vec<Algorithm>>,
    pub framing: Option<Framing>,
    pub channels: Option<u32>,
    /// What one channel moves in one step.
    pub chunk: Option<Bytes>,
    pub launch: Option<Picos>,
    pub ll_step: Option<Picos>,
    pub ll_rate: Option<BitRate>,
    pub ll128_step: Option<Picos>,
    pub ll128_rate: Option<BitRate>,
    pub simple_step: Option<Picos>,
    pub simple_rate: Option<BitRate>,
    pub in_network_step: Option<Picos>,
    pub in_network_rate: Option<BitRate>,
    /// Of sends and receives, which an all-to-all is made of.
    pub send_rate: Option<BitRate>,
    /// The most that they move to one peer, over all channels.
    pub peer_rate: Option<BitRate>,
    /// For each peer that a step hears from, after the first.
    pub peer_step: Option<Picos>,
    /// What NCCL adds to `launch` for sends and receives.
    pub send_launch: Option<Picos>,
    /// The rate of NCCL's sends with LL.
    pub send_ll_rate: Option<BitRate>,
    /// The rate at which NCCL copies received data into the user's buffer.
    pub copy_rate: Option<BitRate>,
    /// A rank's send to itself holds up NCCL's other sends by its size at this rate.
    pub self_send_rate: Option<BitRate>,
    /// NCCL's load-reduces take longer by the bytes that they read from all the members, at this rate.
    pub fan_in_rate: Option<BitRate>,
}

/// The library whose rules plan each collective.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Library {
    /// Takes whatever is fastest by an estimate of the pod and of these costs.
    #[default]
    #[serde(rename = "generic")]
    Generic,
    #[serde(rename = "nccl-2.27")]
    Nccl227,
    #[serde(rename = "nccl-2.29")]
    Nccl229,
}

/// A generation of NVIDIA's GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Ampere,
    #[default]
    Hopper,
    Blackwell,
}

/// How a receiver learns that data has come. These are NCCL's protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Framing {
    /// The fastest for each collective.
    Auto,
    /// Plain data, then a fence and a flag.
    Simple,
    /// A flag of 4 B after every 4 B.
    Ll,
    /// A flag of 8 B after every 120 B.
    Ll128,
}

impl Framing {
    /// The bytes of data in a line, and the bytes of the line.
    pub fn line(self) -> (u64, u64) {
        match self {
            Self::Ll => (4, 8),
            Self::Ll128 => (120, 128),
            Self::Auto | Self::Simple => (1, 1),
        }
    }

    /// What `bytes` of data take with their flags. LL stores two lines at once.
    pub fn framed(self, bytes: u64) -> u64 {
        let (data, line) = self.line();
        (bytes.div_ceil(data) * line).next_multiple_of(if self == Self::Ll { 16 } else { 1 })
    }

    /// NCCL uses fewer channels until each has about this much: 8 B for each thread, or 64 B with Simple.
    pub fn min_channel_bytes(self) -> u64 {
        match self {
            Self::Ll => 512 * 8,
            Self::Ll128 => 640 * 8,
            Self::Auto | Self::Simple => 512 * 64,
        }
    }

    pub fn name(self) -> &'static str {
        ["auto", "simple", "ll", "ll128"][self as usize]
    }
}

impl Software {
    /// Checks the settings and fills in their defaults. `ports` are those of an accelerator.
    pub fn resolve(&mut self, ports: usize) -> Result<(), Invalid> {
        Invalid::unless_within("software.channels", *self.channels.get_or_insert(ports as u32), 1..=1024)?;
        self.chunk
            .map(|chunk| Invalid::unless_within("software.chunk", chunk, Bytes(256)..=Bytes(1 << 40)))
            .transpose()?;
        if self.algorithms.as_ref().is_some_and(|list| list.is_empty() || list.contains(&Algorithm::Auto)) {
            let remedy = "list some of \"ring\", \"tree\", \"direct\", \"one-shot\", \"two-shot\" and \"in-network\"";
            return Err(Invalid::new("software.algorithms", "the list is empty or has \"auto\"", remedy));
        }
        if self.is_nccl() {
            self.architecture.get_or_insert_default();
            self.algorithms.get_or_insert_with(|| vec![Algorithm::Ring, Algorithm::InNetwork]);
            self.framing.get_or_insert(Framing::Auto);
        } else {
            self.framing.get_or_insert(Framing::Simple);
            self.drop_nccl_keys();
        }
        for (key, time) in self.times() {
            time.map(|time| Invalid::unless_within(key, time, Picos(0)..=Picos::from_micros(1_000_000))).transpose()?;
        }
        for (key, rate) in self.rates() {
            rate.map(|rate| Invalid::unless_within(key, rate, BitRate(1_000_000)..=BitRate::gbps(1_000_000)))
                .transpose()?;
        }
        Ok(())
    }

    pub fn is_nccl(&self) -> bool {
        self.library.is_some_and(|library| library != Library::Generic)
    }

    /// Unsets the keys that only NCCL's kernels use, so that a run reports them as ignored.
    fn drop_nccl_keys(&mut self) {
        self.architecture = None;
        self.send_launch = None;
        self.send_ll_rate = None;
        self.copy_rate = None;
        self.self_send_rate = None;
        self.fan_in_rate = None;
    }

    /// The time of a step and the rate of a channel with a framing.
    pub fn step_and_rate(&self, framing: Framing) -> (Option<Picos>, Option<BitRate>) {
        match framing {
            Framing::Ll => (self.ll_step, self.ll_rate),
            Framing::Ll128 => (self.ll128_step, self.ll128_rate),
            Framing::Simple | Framing::Auto => (self.simple_step, self.simple_rate),
        }
    }

    /// Whether its times add up to more than this, or it limits a rate.
    pub fn costs_more_than(&self, time: Picos) -> bool {
        let mut own = self.clone();
        own.times().iter().map(|(_, time)| time.unwrap_or_default().0).sum::<u64>() > time.0
            || own.rates().iter().any(|(_, rate)| rate.is_some())
    }

    /// Whether some framing, or in-network compute, has a cost of its own.
    pub fn charges_steps(&self) -> bool {
        let mut own = Self { launch: None, send_launch: None, peer_step: None, ..self.clone() };
        own.times().iter().any(|(_, time)| **time > Some(Picos(0)))
            || own.rates().iter().any(|(_, rate)| rate.is_some())
    }

    pub fn times(&mut self) -> [(&'static str, &mut Option<Picos>); 7] {
        [
            ("software.launch", &mut self.launch),
            ("software.ll_step", &mut self.ll_step),
            ("software.ll128_step", &mut self.ll128_step),
            ("software.simple_step", &mut self.simple_step),
            ("software.in_network_step", &mut self.in_network_step),
            ("software.peer_step", &mut self.peer_step),
            ("software.send_launch", &mut self.send_launch),
        ]
    }

    pub fn rates(&mut self) -> [(&'static str, &mut Option<BitRate>); 10] {
        [
            ("software.ll_rate", &mut self.ll_rate),
            ("software.ll128_rate", &mut self.ll128_rate),
            ("software.simple_rate", &mut self.simple_rate),
            ("software.in_network_rate", &mut self.in_network_rate),
            ("software.send_rate", &mut self.send_rate),
            ("software.peer_rate", &mut self.peer_rate),
            ("software.send_ll_rate", &mut self.send_ll_rate),
            ("software.copy_rate", &mut self.copy_rate),
            ("software.self_send_rate", &mut self.self_send_rate),
            ("software.fan_in_rate", &mut self.fan_in_rate),
        ]
    }
}
