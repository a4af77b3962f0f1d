//! The table `[software]`: what a library of collectives, such as NCCL, adds to a fabric's own times.

pub mod experts;

use std::ops::RangeInclusive;

use flitwise_base::config::{Choice, Diagnostic, Resolver, choices, keys};
use flitwise_base::units::{BitRate, Bytes, Picos};
use serde::Serialize;

pub use self::experts::ExpertCosts;
use crate::collective_kind::Algorithm;

/// A generic library may run this many rings, however few ports it has, so that they can share out slow trunks.
const MIN_RING_LIMIT: u32 = 16;

/// The largest number of thread blocks that one collective may use.
pub(crate) const MAX_THREAD_BLOCKS: u32 = 1024;
const TIMES: RangeInclusive<Picos> = Picos(0)..=Picos::from_micros(1_000_000);
const RATES: RangeInclusive<BitRate> = BitRate(1_000_000)..=BitRate::gbps(1_000_000);

keys! {
    /// These keys say what a library of collectives, such as NCCL, adds to the fabric's own times. By default software
    /// takes no time, so that a result is the fabric's own limit. A collective pipelines its data in *slices*, and each
    /// slice goes through every *step* of the algorithm, such as one hop of a ring.
    pub static TABLE = "software";

    /// A set of these keys, which the keys that you give override. It is `nccl-a100`, `nccl-h100`, `nccl-b200`,
    /// `nccl-gb200`, `nccl-rubin`, `rccl-mi300x`, `rccl-mi455x`, `none`, or the path of a `.toml` file whose
    /// `[software]` is taken.
    pub PROFILE: String = "profile" {
        derived: "none",
        basis: Assumed,
        scope: Scenario,
    }

    /// The library whose rules choose the algorithm, the framing, the channels and the chunks of each collective.
    /// `generic` takes whatever is fastest by an estimate. `nccl-2.27` and `nccl-2.29` follow the rules of those
    /// versions of NCCL.
    pub LIBRARY: Library = "library" {
        derived: "`generic`",
        basis: Assumed,
        scope: Scenario,
    }

    /// The generation of GPU whose constants NCCL's rules use. Only NCCL reads this key.
    pub ARCHITECTURE: Architecture = "architecture" {
        derived: "`hopper`",
        basis: Assumed,
        scope: Scenario,
    }

    /// The algorithms that `workload.algorithm = "auto"` chooses among. If there is a list, sends and all-to-alls are
    /// direct, and the `generic` library uses `in-network` for no collective but all-reduce. NCCL takes `tree` only
    /// between pods, if `ring` is listed too.
    pub ALGORITHMS: Vec<Algorithm> = "algorithms" {
        derived: "all; `ring`, `tree` and `in-network` for NCCL",
        limits: "at least one, and not `auto`",
        example: "[\"ring\", \"tree\"]",
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// How a receiver learns that data has arrived. These are NCCL's protocols. `simple` sends the data, a fence and a
    /// flag of 8 B. `ll` puts a flag of 4 B after every 4 B of data, and `ll128` a flag of 8 B after every 120 B.
    /// `auto` takes the fastest for each collective. Data that is loaded or multicast is always `simple`.
    pub FRAMING: Framing = "framing" {
        derived: "`simple`; `auto` for NCCL",
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The number of channels, each of which is one thread block. They share the bytes of a step, once each has 4 KiB
    /// with `ll`, 5 KiB with `ll128` or 32 KiB with `simple`. An MSCCL file has its own thread blocks.
    pub CHANNELS: u32 = "channels" {
        derived: "the number of ports of an accelerator",
        range: 1..=MAX_THREAD_BLOCKS,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The bytes of a slice that one channel moves.
    pub CHUNK: Bytes = "chunk" {
        derived: "none, so the estimate picks slices that last at least 1.3 µs",
        range: Bytes(256)..=Bytes(1 << 40),
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The time before each collective, send or receive starts.
    pub LAUNCH: Picos = "launch" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The time before each step of a slice, with the framing `ll`.
    pub LL_STEP: Picos = "ll_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The rate at which one channel copies, reduces or sends the user's bytes, with the framing `ll`.
    pub LL_RATE: BitRate = "ll_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The time before each step of a slice, with the framing `ll128`.
    pub LL128_STEP: Picos = "ll128_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The rate at which one channel copies, reduces or sends the user's bytes, with the framing `ll128`.
    pub LL128_RATE: BitRate = "ll128_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The time before each step of a slice, with the framing `simple`.
    pub SIMPLE_STEP: Picos = "simple_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The rate at which one channel copies, reduces or sends the user's bytes, with the framing `simple`.
    pub SIMPLE_RATE: BitRate = "simple_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
        roles: [GenericProfile],
    }

    /// The time before each step of a slice in an in-network algorithm.
    pub IN_NETWORK_STEP: Picos = "in_network_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The rate of one channel in an in-network algorithm. For an all-reduce of S bytes among N ranks, it applies to S
    /// + S/N bytes, or to S bytes with NCCL. It stands for the loss that real SHARP shows, whose cause is not public.
    pub IN_NETWORK_RATE: BitRate = "in_network_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The rate of one channel in sends, all-to-alls, gathers and scatters, with the framing `simple`.
    pub SEND_RATE: BitRate = "send_rate" {
        derived: "`software.simple_rate`",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The most that sends, all-to-alls, gathers and scatters move to one peer, over all channels. With NCCL, it limits
    /// what they move to all peers together.
    pub PEER_RATE: BitRate = "peer_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The time that a step takes for each peer after the first that it receives from, even through the switch.
    pub PEER_STEP: Picos = "peer_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The time that NCCL adds to `software.launch` for a group of sends and receives. Only NCCL reads this key.
    pub SEND_LAUNCH: Picos = "send_launch" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The rate at which one channel sends the user's bytes, in sends with the framing `ll`. Only NCCL reads this key.
    pub SEND_LL_RATE: BitRate = "send_ll_rate" {
        derived: "`software.ll_rate`",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The rate at which one channel copies from its receive buffer into the user's buffer, with the framing `simple`.
    /// Only NCCL reads this key.
    pub COPY_RATE: BitRate = "copy_rate" {
        derived: "`software.simple_rate`",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// A rank's own share of an all-to-all, a gather or a scatter delays its other sends by the time of that share at
    /// this rate. Sends that share a channel divide the delay among them. Only NCCL reads this key.
    pub SELF_SEND_RATE: BitRate = "self_send_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// A channel's load-reduces take longer by the time, at this rate, of the bytes that they read from all the ranks.
    /// It stands for the loss that 72 GPUs show against 8. Only NCCL reads this key.
    pub FAN_IN_RATE: BitRate = "fan_in_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The time that a step takes longer if it crosses the network of a cluster, with the framing `ll`. It stands for
    /// the host's proxy threads, which post each message and see it complete.
    pub PROXY_LL_STEP: Picos = "proxy_ll_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The same time, with the framing `ll128`.
    pub PROXY_LL128_STEP: Picos = "proxy_ll128_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The same time, with the framing `simple`.
    pub PROXY_SIMPLE_STEP: Picos = "proxy_simple_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The time that a step within a pod takes longer if its call spans pods. NCCL's own estimate has such a cost,
    /// which it puts down to the proxy's posts.
    pub PROXY_LOCAL_STEP: Picos = "proxy_local_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The time for which each peer in another pod, after the first, occupies a channel in sends, all-to-alls and other
    /// direct algorithms. The channels share those peers, and NCCL has two channels for each NIC.
    pub PROXY_PEER_STEP: Picos = "proxy_peer_step" {
        derived: "0",
        range: TIMES,
        basis: Assumed,
        scope: Scenario,
    }

    /// The rate at which a proxy moves the user's bytes through one NIC with the framing `ll`, whose flags it must
    /// check.
    pub PROXY_LL_RATE: BitRate = "proxy_ll_rate" {
        derived: "no limit",
        range: RATES,
        basis: Assumed,
        scope: Scenario,
    }
}

/// The library whose rules plan each collective.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Library {
    /// This library takes whatever is fastest by an estimate of the pod and of its own costs.
    #[default]
    Generic,
    Nccl227,
    Nccl229,
}

choices!(Library { Generic = "generic", Nccl227 = "nccl-2.27", Nccl229 = "nccl-2.29" });

impl From<Library> for &str {
    fn from(library: Library) -> Self {
        library.name()
    }
}

/// A generation of NVIDIA's GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Ampere,
    #[default]
    Hopper,
    Blackwell,
}

choices!(Architecture { Ampere = "ampere", Hopper = "hopper", Blackwell = "blackwell" });

/// How a receiver learns that data has arrived. These are NCCL's protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Framing {
    /// The library takes the fastest framing for each collective.
    Auto,
    /// A message is plain data, followed by a fence and a flag.
    Simple,
    /// The low-latency protocol has a flag of 4 B after every 4 B of data.
    Ll,
    /// This protocol has a flag of 8 B after every 120 B of data.
    Ll128,
}

choices!(Framing { Auto = "auto", Simple = "simple", Ll = "ll", Ll128 = "ll128" });

impl Framing {
    pub fn name(self) -> &'static str {
        Choice::name(self)
    }

    /// Returns the size of a line, which is some data and its flag. Without such flags, each byte counts as a line.
    pub(crate) fn line_bytes(self) -> u64 {
        match self {
            Self::Ll => 8,
            Self::Ll128 => 128,
            Self::Auto | Self::Simple => 1,
        }
    }

    pub(crate) fn data_bytes_per_line(self) -> u64 {
        match self {
            Self::Ll => 4,
            Self::Ll128 => 120,
            Self::Auto | Self::Simple => 1,
        }
    }

    /// Returns the size of `bytes` of data together with the flags among them. LL stores two lines at once.
    pub(crate) fn framed(self, bytes: u64) -> u64 {
        let framed = bytes.div_ceil(self.data_bytes_per_line()) * self.line_bytes();
        if self == Self::Ll { framed.next_multiple_of(16) } else { framed }
    }

    /// NCCL uses fewer thread blocks until each has about this many bytes: 8 B for each thread, or 64 B with Simple.
    pub(crate) fn min_thread_block_bytes(self) -> u64 {
        match self {
            Self::Ll => 512 * 8,
            Self::Ll128 => 640 * 8,
            Self::Auto | Self::Simple => 512 * 64,
        }
    }
}

/// The values of `[software]`. Each field is the key of the same name, whose declaration above describes it. A time
/// that is not set is zero, and a rate that is not set is no limit. It serialises as a profile.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Software {
    pub profile: Option<String>,
    pub library: Option<Library>,
    pub architecture: Option<Architecture>,
    pub algorithms: Option<Vec<Algorithm>>,
    pub framing: Option<Framing>,
    pub channels: Option<u32>,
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
    pub send_rate: Option<BitRate>,
    pub peer_rate: Option<BitRate>,
    pub peer_step: Option<Picos>,
    pub send_launch: Option<Picos>,
    pub send_ll_rate: Option<BitRate>,
    pub copy_rate: Option<BitRate>,
    pub self_send_rate: Option<BitRate>,
    pub fan_in_rate: Option<BitRate>,
    pub proxy_ll_step: Option<Picos>,
    pub proxy_ll128_step: Option<Picos>,
    pub proxy_simple_step: Option<Picos>,
    pub proxy_local_step: Option<Picos>,
    pub proxy_peer_step: Option<Picos>,
    pub proxy_ll_rate: Option<BitRate>,
    /// The costs of the expert kernels, which no fit of collectives changes.
    #[serde(skip)]
    pub experts: ExpertCosts,
}

impl Software {
    /// Reads `[software]` for accelerators that have this many `ports`.
    pub fn resolve(resolver: &mut Resolver, ports: usize) -> Result<Self, Diagnostic> {
        let mut software = Self {
            profile: resolver.get_optional(&PROFILE)?,
            library: resolver.get_optional(&LIBRARY)?,
            algorithms: resolver.get_optional(&ALGORITHMS)?,
            channels: Some(resolver.get_or(&CHANNELS, ports as u32)?),
            chunk: resolver.get_optional(&CHUNK)?,
            launch: resolver.get_optional(&LAUNCH)?,
            ll_step: resolver.get_optional(&LL_STEP)?,
            ll_rate: resolver.get_optional(&LL_RATE)?,
            ll128_step: resolver.get_optional(&LL128_STEP)?,
            ll128_rate: resolver.get_optional(&LL128_RATE)?,
            simple_step: resolver.get_optional(&SIMPLE_STEP)?,
            simple_rate: resolver.get_optional(&SIMPLE_RATE)?,
            in_network_step: resolver.get_optional(&IN_NETWORK_STEP)?,
            in_network_rate: resolver.get_optional(&IN_NETWORK_RATE)?,
            send_rate: resolver.get_optional(&SEND_RATE)?,
            peer_rate: resolver.get_optional(&PEER_RATE)?,
            peer_step: resolver.get_optional(&PEER_STEP)?,
            experts: ExpertCosts::resolve(resolver)?,
            ..Self::default()
        };
        if software.algorithms.as_ref().is_some_and(|list| list.is_empty() || list.contains(&Algorithm::Auto)) {
            let remedy =
                r#"list some of "ring", "tree", "direct", "one-shot", "two-shot", "in-network" and "hierarchical""#;
            return Err(ALGORITHMS.error("the list is empty or has \"auto\"", remedy));
        }
        if software.is_nccl() {
            software.architecture = Some(resolver.get_or(&ARCHITECTURE, Architecture::default())?);
            software.algorithms =
                Some(resolver.get_or(&ALGORITHMS, vec![Algorithm::Ring, Algorithm::Tree, Algorithm::InNetwork])?);
            software.framing = Some(resolver.get_or(&FRAMING, Framing::Auto)?);
            software.send_launch = resolver.get_optional(&SEND_LAUNCH)?;
            software.send_ll_rate = resolver.get_optional(&SEND_LL_RATE)?;
            software.copy_rate = resolver.get_optional(&COPY_RATE)?;
            software.self_send_rate = resolver.get_optional(&SELF_SEND_RATE)?;
            software.fan_in_rate = resolver.get_optional(&FAN_IN_RATE)?;
        } else {
            software.framing = Some(resolver.get_or(&FRAMING, Framing::Simple)?);
        }
        Ok(software)
    }

    /// Reads the keys that apply only between pods.
    pub fn resolve_proxy(&mut self, resolver: &mut Resolver) -> Result<(), Diagnostic> {
        self.proxy_ll_step = resolver.get_optional(&PROXY_LL_STEP)?;
        self.proxy_ll128_step = resolver.get_optional(&PROXY_LL128_STEP)?;
        self.proxy_simple_step = resolver.get_optional(&PROXY_SIMPLE_STEP)?;
        self.proxy_local_step = resolver.get_optional(&PROXY_LOCAL_STEP)?;
        self.proxy_peer_step = resolver.get_optional(&PROXY_PEER_STEP)?;
        self.proxy_ll_rate = resolver.get_optional(&PROXY_LL_RATE)?;
        Ok(())
    }

    pub fn is_nccl(&self) -> bool {
        self.library.is_some_and(|library| library != Library::Generic)
    }

    /// Returns the number of thread blocks that a collective may use, which NCCL calls its channels.
    pub(crate) fn thread_blocks(&self) -> u32 {
        self.channels.unwrap_or(1)
    }

    /// Returns the most rings that a collective may run at once, on accelerators that have this many `ports`. NCCL has
    /// one ring for each thread block. A generic library lets rings share thread blocks, unless it has too few of
    /// those to keep all the ports busy.
    pub(crate) fn max_rings(&self, ports: u32) -> u32 {
        let thread_blocks = self.thread_blocks();
        if self.is_nccl() || thread_blocks < ports { thread_blocks } else { (2 * ports).max(MIN_RING_LIMIT) }
    }

    /// Returns the time before each step with a framing.
    pub(crate) fn step_time(&self, framing: Framing) -> Option<Picos> {
        match framing {
            Framing::Ll => self.ll_step,
            Framing::Ll128 => self.ll128_step,
            Framing::Simple | Framing::Auto => self.simple_step,
        }
    }

    /// Returns the time that the proxy adds to a step between pods with a framing.
    pub(crate) fn proxy_time(&self, framing: Framing) -> Option<Picos> {
        match framing {
            Framing::Ll => self.proxy_ll_step,
            Framing::Ll128 => self.proxy_ll128_step,
            Framing::Simple | Framing::Auto => self.proxy_simple_step,
        }
    }

    /// Returns the rate of one thread block with a framing.
    pub(crate) fn rate(&self, framing: Framing) -> Option<BitRate> {
        match framing {
            Framing::Ll => self.ll_rate,
            Framing::Ll128 => self.ll128_rate,
            Framing::Simple | Framing::Auto => self.simple_rate,
        }
    }

    /// Returns whether the times of the software add up to more than `time`, or it limits any rate.
    pub fn costs_more_than(&self, time: Picos) -> bool {
        let mut software = self.clone();
        let total_time: u64 = software.times().iter().map(|(_, time)| time.unwrap_or_default().0).sum();
        total_time > time.0 || software.rates().iter().any(|(_, rate)| rate.is_some())
    }

    /// Returns whether some framing, or in-network compute, has a cost of its own.
    pub(crate) fn charges_steps(&self) -> bool {
        Self { launch: None, send_launch: None, peer_step: None, ..self.clone() }.costs_more_than(Picos(0))
    }

    /// Warns a workload that has expert kernels if only collectives have costs.
    pub(crate) fn warn_of_free_expert_kernels(&self, resolver: &mut Resolver) {
        if self.experts.are_unset() && self.charges_steps() {
            resolver.warn(format!(
                "dispatches and combines pay none of the costs in [software], since theirs are `{}` and the keys \
                 beside it; set those, as the built-in profiles do",
                experts::EXPERT_LAUNCH.name()
            ));
        }
    }

    /// Returns every time within a pod with the name of its key, so that a fit can change them.
    pub fn times(&mut self) -> [(&'static str, &mut Option<Picos>); 7] {
        [
            (LAUNCH.name(), &mut self.launch),
            (LL_STEP.name(), &mut self.ll_step),
            (LL128_STEP.name(), &mut self.ll128_step),
            (SIMPLE_STEP.name(), &mut self.simple_step),
            (IN_NETWORK_STEP.name(), &mut self.in_network_step),
            (PEER_STEP.name(), &mut self.peer_step),
            (SEND_LAUNCH.name(), &mut self.send_launch),
        ]
    }

    /// Returns every rate within a pod with the name of its key, so that a fit can change them.
    pub fn rates(&mut self) -> [(&'static str, &mut Option<BitRate>); 10] {
        [
            (LL_RATE.name(), &mut self.ll_rate),
            (LL128_RATE.name(), &mut self.ll128_rate),
            (SIMPLE_RATE.name(), &mut self.simple_rate),
            (IN_NETWORK_RATE.name(), &mut self.in_network_rate),
            (SEND_RATE.name(), &mut self.send_rate),
            (PEER_RATE.name(), &mut self.peer_rate),
            (SEND_LL_RATE.name(), &mut self.send_ll_rate),
            (COPY_RATE.name(), &mut self.copy_rate),
            (SELF_SEND_RATE.name(), &mut self.self_send_rate),
            (FAN_IN_RATE.name(), &mut self.fan_in_rate),
        ]
    }

    /// Returns every time between pods, so that a fit can change them.
    pub fn proxy_times(&mut self) -> [&mut Option<Picos>; 5] {
        [
            &mut self.proxy_ll_step,
            &mut self.proxy_ll128_step,
            &mut self.proxy_simple_step,
            &mut self.proxy_local_step,
            &mut self.proxy_peer_step,
        ]
    }
}

/// Returns one of the times of `[software]` in picoseconds. A time that is not set is zero.
pub(crate) fn picos(time: Option<Picos>) -> f64 {
    time.unwrap_or_default().0 as f64
}

/// Returns the picoseconds that one byte takes at one of the rates of `[software]`. A rate that is not set is no limit.
pub(crate) fn picos_per_byte(rate: Option<BitRate>) -> f64 {
    rate.map_or(0.0, |rate| 8e12 / rate.0 as f64)
}
