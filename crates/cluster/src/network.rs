//! The NICs and the switches of a cluster, and where each accelerator is among them.

use std::collections::BTreeMap;
use std::ops::Range;

use flitwise_base::config::{Choice, Diagnostic, Key, Resolver};
use flitwise_base::support::text::counted;
use flitwise_base::units::{BitRate, Picos};

use crate::keys::{self, MAX_NICS_PER_ACCELERATOR, MAX_UPLINKS_PER_NIC, Routing, Topology};
use crate::tier::Tier;
use crate::transport::Transport;

/// The number of an accelerator within its cluster. Ranks count through a pod first.
pub type Rank = u32;
/// The number of a NIC within its cluster. NICs count through a pod first.
pub type Nic = u32;

/// The most accelerators in a cluster.
pub const MAX_RANKS: u32 = 1 << 17;

/// The pods of a cluster and the network between them.
#[derive(Clone, Debug)]
pub struct Network {
    pub pods: u32,
    /// The number of accelerators in each pod.
    pub pod_size: u32,
    /// The number of NICs of each pod. It is zero if there is only one pod.
    pub pod_nics: u32,
    pub nic_rate: BitRate,
    pub nic_efficiency: f64,
    pub transport: Transport,
    pub routing: Routing,
    pub(crate) queue_pairs: u32,
    pub(crate) seed: u64,
    mtu: u64,
    nic_latency: Picos,
    switch_latency: Picos,
    /// The number of rails, which is 1 in a plain fat tree.
    pub(crate) rails: u32,
    pub(crate) leaf_size: u32,
    pub(crate) block_size: u32,
    /// The uplinks of the leaves, if there are several, and then those of the blocks, if there are several.
    pub(crate) tiers: Vec<Tier>,
    /// The share of its rate that each faulty NIC keeps.
    pub(crate) nic_widths: BTreeMap<Nic, f64>,
}

impl Network {
    /// Returns the cluster that is one pod, which has no NIC and no switch.
    pub fn of_one_pod(pod_size: u32) -> Self {
        Self {
            pods: 1,
            pod_size,
            pod_nics: 0,
            nic_rate: BitRate(0),
            nic_efficiency: 1.0,
            transport: Transport::InfiniBand,
            routing: Routing::Spray,
            queue_pairs: 1,
            seed: 0,
            mtu: u64::MAX,
            nic_latency: Picos(0),
            switch_latency: Picos(0),
            rails: 1,
            leaf_size: 1,
            block_size: 1,
            tiers: Vec::new(),
            nic_widths: BTreeMap::new(),
        }
    }

    /// Reads `[cluster]` for several `pods` that each have `pod_size` accelerators.
    pub fn configure(resolver: &mut Resolver, pods: u32, pod_size: u32, seed: u64) -> Result<Self, Diagnostic> {
        let ranks = u64::from(pods) * u64::from(pod_size);
        if ranks > MAX_RANKS.into() {
            let cause =
                format!("{pods} pods of {pod_size} are {ranks} accelerators, and a cluster has at most {MAX_RANKS}");
            let remedy = format!("choose at most {} pods, or lower `pod.accelerators`", MAX_RANKS / pod_size);
            return Err(keys::PODS.error(cause, remedy));
        }
        let per_accelerator = resolver.get_if(!resolver.is_given(&keys::NICS), &keys::NICS_PER_ACCELERATOR)?;
        let default_nics = per_accelerator.unwrap_or(1) * pod_size;
        let pod_nics = resolver.get_within(&keys::NICS, default_nics, 1..=MAX_NICS_PER_ACCELERATOR * pod_size)?;
        record_one_of(resolver, &keys::NICS, &keys::NICS_PER_ACCELERATOR);
        let transport = resolver.get(&keys::TRANSPORT)?;
        let mut network = Self {
            pods,
            pod_nics,
            nic_rate: resolver.get(&keys::NIC_RATE)?,
            nic_efficiency: resolver.get(&keys::NIC_EFFICIENCY)?,
            transport,
            seed,
            mtu: resolver.get(&keys::MTU)?.0,
            nic_latency: resolver.get_or(&keys::NIC_LATENCY, transport.nic_latency())?,
            switch_latency: resolver.get_or(&keys::SWITCH_LATENCY, transport.switch_latency())?,
            rails: read_rails(resolver, pod_nics)?,
            leaf_size: resolver.get(&keys::LEAF_SIZE)?,
            ..Self::of_one_pod(pod_size)
        };
        if network.leaves() > 1 {
            network.read_tiers(resolver)?;
        }
        Ok(network)
    }

    /// Reads the keys of the links between switches.
    fn read_tiers(&mut self, resolver: &mut Resolver) -> Result<(), Diagnostic> {
        self.routing = resolver.get(&keys::ROUTING)?;
        self.queue_pairs = resolver.get_if(self.routing == Routing::Ecmp, &keys::QUEUE_PAIRS)?.unwrap_or(1);
        let uplink_rate = resolver.get_or(&keys::UPLINK_RATE, self.nic_rate)?;
        if uplink_rate.0 * u64::from(MAX_UPLINKS_PER_NIC) < self.nic_rate.0 {
            let cause = format!("{uplink_rate} is less than an eighth of `cluster.nic_rate`, {}", self.nic_rate);
            let remedy = "give the rate of one link, and lower their total with `cluster.oversubscription`";
            return Err(keys::UPLINK_RATE.error(cause, remedy));
        }
        let uplink_rate = uplink_rate.bytes_per_pico();

        let leaves = self.leaves();
        let nics_on_leaf = self.leaf_size.min(self.nics() / self.rails);
        let leaf_rate =
            f64::from(nics_on_leaf) * self.nic_rate.bytes_per_pico() / resolver.get(&keys::OVERSUBSCRIPTION)?;
        let of_leaves = Tier::new(leaves, 1, leaf_rate, uplink_rate);
        let spines = of_leaves.uplinks;
        self.tiers.push(of_leaves);

        // A spine with as many ports as a leaf can join twice as many leaves as a leaf has NICs.
        let names_third_tier = resolver.is_given(&keys::BLOCK_SIZE) || resolver.is_given(&keys::CORE_OVERSUBSCRIPTION);
        let default_tiers = if names_third_tier || leaves > 2 * self.leaf_size { 3 } else { 2 };
        self.block_size = leaves;
        if resolver.get_or(&keys::TIERS, default_tiers)? == 3 {
            self.block_size = resolver.get_or(&keys::BLOCK_SIZE, self.leaf_size)?;
            if self.block_size >= leaves {
                resolver.warn(format!(
                    "the {leaves} leaves fit into one block (`cluster.block_size`), so there is no third tier"
                ));
            }
        }
        if self.block_size < leaves {
            let block_rate = f64::from(self.block_size) * leaf_rate / resolver.get(&keys::CORE_OVERSUBSCRIPTION)?;
            self.tiers.push(Tier::new(leaves.div_ceil(self.block_size), spines, block_rate, uplink_rate));
        }
        Ok(())
    }

    pub fn ranks(&self) -> u32 {
        self.pods * self.pod_size
    }

    /// Returns the number of NICs of all the pods together.
    pub fn nics(&self) -> u32 {
        self.pods * self.pod_nics
    }

    pub fn leaves(&self) -> u32 {
        self.rails * (self.nics() / self.rails).div_ceil(self.leaf_size)
    }

    #[inline]
    pub fn pod_of(&self, rank: Rank) -> u32 {
        rank / self.pod_size
    }

    /// Divides ranks into the runs that lie in one pod each.
    pub fn by_pod<'r>(&self, ranks: &'r [Rank]) -> Vec<&'r [Rank]> {
        ranks.chunk_by(|&a, &b| self.pod_of(a) == self.pod_of(b)).collect()
    }

    /// Returns the numbers that ranks have within their pods.
    pub fn within_pod(&self, ranks: &[Rank]) -> Vec<Rank> {
        ranks.iter().map(|rank| rank % self.pod_size).collect()
    }

    /// Returns the leaf of a NIC. The leaves that serve the same pods, one for each rail, have consecutive numbers.
    #[inline]
    pub(crate) fn leaf_of(&self, nic: Nic) -> u32 {
        nic / self.rails / self.leaf_size * self.rails + nic % self.rails
    }

    /// Returns the domain of each tier that a NIC is in, which are its leaf and its block.
    #[inline]
    pub(crate) fn domains_of(&self, nic: Nic) -> [u32; 2] {
        let leaf = self.leaf_of(nic);
        [leaf, leaf / self.block_size]
    }

    /// Returns the NICs that belong to an accelerator, or the one that it shares with its neighbours.
    #[inline]
    pub(crate) fn own_nics(&self, rank: Rank) -> Range<Nic> {
        let first_of = |rank: Rank| (u64::from(rank) * u64::from(self.pod_nics) / u64::from(self.pod_size)) as Nic;
        let first = first_of(rank);
        first..first_of(rank + 1).max(first + 1)
    }

    #[inline]
    pub(crate) fn nic_width(&self, nic: Nic) -> f64 {
        self.nic_widths.get(&nic).copied().unwrap_or(1.0)
    }

    /// Returns the picoseconds that a sound NIC takes for a byte on the wire.
    pub fn byte_time(&self) -> f64 {
        1.0 / (self.nic_rate.bytes_per_pico() * self.nic_efficiency)
    }

    /// Lists the NICs of an accelerator that are not down.
    #[inline]
    pub fn working_nics(&self, rank: Rank) -> impl Iterator<Item = Nic> + Clone {
        self.own_nics(rank).filter(|&nic| self.nic_width(nic) > 0.0)
    }

    /// Returns the accelerator whose NICs carry the traffic of `rank`. That is the rank itself, or the next one in its
    /// pod that can forward for it if its own NICs are down.
    #[inline]
    pub fn gateway(&self, rank: Rank) -> Rank {
        if self.nic_widths.is_empty() {
            return rank;
        }
        let first = rank - rank % self.pod_size;
        let mut candidates = (rank..first + self.pod_size).chain(first..rank);
        candidates
            .find(|&candidate| self.working_nics(candidate).next().is_some())
            .expect("every pod has a working NIC")
    }

    /// Returns the most NICs that an accelerator has.
    pub fn max_own_nics(&self) -> u32 {
        self.pod_nics.div_ceil(self.pod_size)
    }

    /// Lists the distinct NICs that carry the traffic of some ranks of one pod, in ascending order.
    pub fn nics_of(&self, ranks: &[Rank]) -> Vec<Nic> {
        let mut nics = Vec::from_iter(ranks.iter().flat_map(|&rank| self.working_nics(self.gateway(rank))));
        nics.sort_unstable();
        nics.dedup();
        nics
    }

    /// Returns the time of a short message through so many switches, in picoseconds.
    pub fn latency(&self, switches: u32) -> f64 {
        (self.nic_latency + self.switch_latency * switches.into()).0 as f64
    }

    /// Returns the bytes on the wire of one message.
    pub fn wire_bytes(&self, payload: u64) -> u64 {
        self.transport.wire_bytes(payload, self.mtu)
    }

    /// Returns the number of tiers of switches that are in use.
    pub fn tier_count(&self) -> usize {
        self.tiers.len() + 1
    }

    /// Describes the network in one line.
    pub fn describe(&self) -> String {
        let mut line =
            format!("{} of {} in each pod, {}", counted(self.pod_nics, "NIC"), self.nic_rate, self.transport.name());
        let Some(of_leaves) = self.tiers.first() else { return line + "; all on one switch" };
        if self.rails > 1 {
            line += &format!("; {} rails", self.rails);
        }
        let uplinks = counted(of_leaves.uplinks, "uplink");
        line + &format!(
            "; {} leaves with {uplinks} each, {} tiers, {}",
            self.leaves(),
            self.tier_count(),
            self.routing.name()
        )
    }
}

/// Leaves either a number or the `rule` that gives its default in the record. A result with both would draw a warning
/// when it runs again.
fn record_one_of(resolver: &mut Resolver, number: &Key<u32>, rule: &Key<u32>) {
    let follows_given_rule = resolver.is_given(rule) && !resolver.is_given(number);
    resolver.forget(if follows_given_rule { number } else { rule });
}

fn read_rails(resolver: &mut Resolver, pod_nics: u32) -> Result<u32, Diagnostic> {
    if resolver.get(&keys::TOPOLOGY)? == Topology::FatTree {
        return Ok(1);
    }
    let max_rails = resolver.get_if(!resolver.is_given(&keys::RAILS), &keys::MAX_RAILS)?.unwrap_or(pod_nics);
    let most_that_divide = (1..=max_rails).rfind(|&rails| pod_nics.is_multiple_of(rails)).unwrap_or(1);
    let rails = resolver.get_or(&keys::RAILS, most_that_divide)?;
    record_one_of(resolver, &keys::RAILS, &keys::MAX_RAILS);
    let nics = counted(pod_nics, "NIC");
    let cause = match rails {
        _ if pod_nics.is_multiple_of(rails) => return Ok(rails),
        _ if rails > pod_nics => format!("{rails} rails are more than the {nics} of a pod (`cluster.nics`)"),
        _ => format!("{rails} rails do not divide the {nics} of a pod (`cluster.nics`)"),
    };
    let remedy =
        format!("choose a number that divides {pod_nics}, such as {most_that_divide}, or change `cluster.nics`");
    Err(keys::RAILS.error(cause, remedy))
}
