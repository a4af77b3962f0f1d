//! The bill of materials of a whole system. The serialised types here are part of the JSON field `hardware`.

use std::collections::BTreeSet;

use flitwise_base::config::{Diagnostic, Key, Resolver};
use flitwise_base::units::Millimetres;
use flitwise_cluster::NetworkInventory;
use serde::Serialize;

use super::keys::{self, Optics};
use super::medium::Cable;
use super::system::System;

/// The rates for which the keys state a price and a power.
const SWITCH_GBPS: f64 = 51_200.0;
const LINK_GBPS: f64 = 800.0;

/// The defaults of `cost.nic_price`, `cost.nic_power` and `cost.nic_cable` follow from these.
const NIC_400G_USD: f64 = 2188.0;
const NIC_800G_USD: f64 = 2519.0;
const NIC_400G_W: f64 = 25.0;
const RAIL_CABLE: Millimetres = Millimetres(20_000);
const RACK_CABLE: Millimetres = Millimetres(2000);

/// The parts of all the pods and of the network between them, with their totals.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Bill {
    pub optical_modules: u64,
    pub cost_usd: f64,
    pub power_w: f64,
    pub parts: Vec<Part>,
    /// The names of the parts that the links within a pod are priced as, in alphabetical order.
    #[serde(skip)]
    pub pod_media: BTreeSet<&'static str>,
}

/// One line of a bill.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub name: String,
    pub group: PartGroup,
    pub count: u64,
    pub unit_cost_usd: f64,
    pub unit_power_w: f64,
    pub cost_usd: f64,
    pub power_w: f64,
    #[serde(skip)]
    pub kind: PartKind,
}

/// The part of a system that a line of its bill belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartGroup {
    /// The accelerators, with their hosts.
    Accelerators,
    /// The ports, switches and links within the pods.
    ScaleUp,
    /// The NICs, switches and links between the pods.
    ScaleOut,
}

/// The kinds of part that have a failure rate of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    Switch,
    OpticalModule,
    Other,
}

/// The price and the power of one part.
#[derive(Clone, Copy)]
struct Unit {
    usd: f64,
    watts: f64,
}

impl Unit {
    fn times(self, factor: f64) -> Self {
        Self { usd: self.usd * factor, watts: self.watts * factor }
    }
}

impl PartGroup {
    pub const ALL: [Self; 3] = [Self::Accelerators, Self::ScaleUp, Self::ScaleOut];

    /// Returns the name of the group in a report.
    pub fn title(self) -> &'static str {
        match self {
            Self::Accelerators => "accelerators and hosts",
            Self::ScaleUp => "within the pods",
            Self::ScaleOut => "between the pods",
        }
    }
}

impl Bill {
    /// Reads the prices and the power of the parts that `system` has, and adds them up.
    pub fn configure(resolver: &mut Resolver, system: &System) -> Result<Self, Diagnostic> {
        let mut bill = Self::default();
        let accelerators = u64::from(system.pods * system.pod.accelerators);
        let mut of_model = |key: &Key<f64>| {
            resolver.get_optional(key)?.ok_or_else(|| key.error("this model of accelerator has no value", "give one"))
        };
        let unit = Unit { usd: of_model(&keys::ACCELERATOR_PRICE)?, watts: of_model(&keys::ACCELERATOR_POWER)? };
        bill.add("accelerator with its share of a host", PartGroup::Accelerators, PartKind::Other, accelerators, unit);
        bill.add_pods(resolver, system)?;
        if let Some(network) = &system.network {
            bill.add_network(resolver, network)?;
        }
        Ok(bill)
    }

    /// Lists the lines of one group.
    pub fn parts_of(&self, group: PartGroup) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(move |part| part.group == group)
    }

    /// Returns the number of parts of one kind in one group.
    pub(super) fn count(&self, group: PartGroup, kind: PartKind) -> u64 {
        self.parts_of(group).filter(|part| part.kind == kind).map(|part| part.count).sum()
    }

    fn add_pods(&mut self, resolver: &mut Resolver, system: &System) -> Result<(), Diagnostic> {
        let group = PartGroup::ScaleUp;
        let pod = &system.pod;
        let pods = u64::from(system.pods);
        if pod.node_gbps > 0.0 {
            let gbps = pod.node_gbps / f64::from(pod.accelerators);
            let unit = Unit { usd: 0.0, watts: resolver.get(&keys::PORT_POWER)? };
            let count = pods * u64::from(pod.accelerators);
            self.add("ports of an accelerator", group, PartKind::Other, count, unit.times(gbps / LINK_GBPS));
        }
        if pod.switch_chips > 0 {
            let gbps = pod.switch_gbps / pod.switch_chips as f64;
            let unit =
                Unit { usd: resolver.get(&keys::POD_SWITCH_PRICE)?, watts: resolver.get(&keys::POD_SWITCH_POWER)? };
            self.add("switch chip", group, PartKind::Switch, pods * pod.switch_chips, unit.times(gbps / SWITCH_GBPS));
        }
        for links in &pod.links {
            let cable = Cable::in_pod(resolver, links, system.names_copper)?;
            self.add_links(resolver, group, cable, pods * links.count, links.gbps)?;
        }
        Ok(())
    }

    fn add_network(&mut self, resolver: &mut Resolver, network: &NetworkInventory) -> Result<(), Diagnostic> {
        let group = PartGroup::ScaleOut;
        let leaves = network.tiers[0];
        let nic = Unit {
            usd: resolver.get_or(&keys::NIC_PRICE, default_nic_usd(leaves.link_gbps))?,
            watts: resolver.get_or(&keys::NIC_POWER, NIC_400G_W * leaves.link_gbps / 400.0)?,
        };
        self.add(&with_rate("NIC", leaves.link_gbps), group, PartKind::Other, leaves.links, nic);

        let switch =
            Unit { usd: resolver.get(&keys::NETWORK_SWITCH_PRICE)?, watts: resolver.get(&keys::NETWORK_SWITCH_POWER)? };
        for (tier, name) in network.tiers.iter().zip(["leaf switch", "spine switch", "core switch"]) {
            let gbps = tier.switch_gbps / tier.switches as f64;
            self.add(name, group, PartKind::Switch, tier.switches, switch.times(gbps / SWITCH_GBPS));
        }

        for (index, tier) in network.tiers.iter().enumerate() {
            let length = match index {
                0 => resolver.get_or(&keys::NIC_CABLE, if network.has_rails { RAIL_CABLE } else { RACK_CABLE })?,
                _ => resolver.get(&keys::TRUNK_CABLE)?,
            };
            let cable = Cable::in_network(resolver, length, tier.link_gbps)?;
            self.add_links(resolver, group, cable, tier.links, tier.link_gbps)?;
        }
        Ok(())
    }

    /// Adds the cables of so many `links`, or the modules at both of their ends.
    fn add_links(
        &mut self,
        resolver: &mut Resolver,
        group: PartGroup,
        cable: Cable,
        links: u64,
        gbps: f64,
    ) -> Result<(), Diagnostic> {
        let (name, price, power) = match cable {
            Cable::PassiveCopper => ("passive copper link", &keys::PASSIVE_CABLE_PRICE, None),
            Cable::ActiveCopper => ("active copper cable", &keys::ACTIVE_CABLE_PRICE, Some(&keys::ACTIVE_CABLE_POWER)),
            Cable::Fibre(Optics::WithDsp) => ("optical module", &keys::MODULE_PRICE, Some(&keys::MODULE_POWER)),
            Cable::Fibre(Optics::Linear) => {
                ("linear optical module", &keys::LINEAR_MODULE_PRICE, Some(&keys::LINEAR_MODULE_POWER))
            }
        };
        let unit = Unit { usd: resolver.get(price)?, watts: power.map_or(Ok(0.0), |power| resolver.get(power))? };
        let (kind, count) = match cable {
            Cable::Fibre(_) => (PartKind::OpticalModule, 2 * links),
            Cable::PassiveCopper | Cable::ActiveCopper => (PartKind::Other, links),
        };
        if group == PartGroup::ScaleUp && links > 0 {
            self.pod_media.insert(name);
        }
        self.add(&with_rate(name, gbps), group, kind, count, unit.times(gbps / LINK_GBPS));
        Ok(())
    }

    /// Adds parts to the totals, and to the line of the same parts if there is one.
    fn add(&mut self, name: &str, group: PartGroup, kind: PartKind, count: u64, unit: Unit) {
        let total = unit.times(count as f64);
        self.cost_usd += total.usd;
        self.power_w += total.watts;
        if kind == PartKind::OpticalModule {
            self.optical_modules += count;
        }
        let is_same = |part: &&mut Part| part.name == name && part.group == group && part.unit_cost_usd == unit.usd;
        if let Some(part) = self.parts.iter_mut().find(is_same) {
            part.count += count;
            part.cost_usd += total.usd;
            part.power_w += total.watts;
            return;
        }
        self.parts.push(Part {
            name: name.into(),
            group,
            count,
            unit_cost_usd: unit.usd,
            unit_power_w: unit.watts,
            cost_usd: total.usd,
            power_w: total.watts,
            kind,
        });
    }
}

fn with_rate(name: &str, gbps: f64) -> String {
    format!("{name} of {gbps:.0} Gb/s")
}

fn default_nic_usd(gbps: f64) -> f64 {
    match gbps {
        ..400.0 => NIC_400G_USD * gbps / 400.0,
        800.0.. => NIC_800G_USD * gbps / 800.0,
        _ => NIC_400G_USD + (NIC_800G_USD - NIC_400G_USD) * (gbps - 400.0) / 400.0,
    }
}
