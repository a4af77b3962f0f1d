//! Configures the fabric once for each class of link, for the whole pod or for one vendor's accelerators.

use std::collections::BTreeSet;
use std::rc::Rc;

use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, Location, Resolver, Value, Values};
use flitwise_base::support::text::list;
use flitwise_base::topology::{LinkClass, Network, keys};
use flitwise_protocol::hardware::{LinkBudget, endpoint, link, switch};
use flitwise_protocol::{Capabilities, Hardware, PodInfo};
use flitwise_simulator::fabrics::Protocol;
use flitwise_simulator::pod::PortConfig;

/// All that a fabric is configured for, apart from its keys.
pub struct PortBuilder<'a> {
    pub protocol: &'a Protocol,
    pub pod: PodInfo,
    /// The pod's network, with one link for each port.
    pub network: &'a Network,
    /// Whether a fault makes any link train at another width.
    pub retrains: bool,
}

/// A key whose default differs between the classes of link, so that a result's scenario has no value for it.
#[derive(Clone, Debug)]
pub struct PerLinkDefault {
    pub key: &'static str,
    /// A sentence that gives the key's value on each class.
    pub description: String,
}

/// The words between a key and its values in a [`PerLinkDefault::description`].
const FOLLOWS_EACH_LINK: &str = "` follows each link";

impl PerLinkDefault {
    /// What a list of differing settings shows for such a key.
    pub const VALUE: &str = "differs by link";

    /// Returns the key that an assumption of a stored result describes, if it is one of these descriptions.
    pub fn key_described_by(assumption: &str) -> Option<&str> {
        let (key, _) = assumption.strip_prefix('`')?.split_once(FOLLOWS_EACH_LINK)?;
        Some(key)
    }
}

/// The fabric as it is configured for each class of link.
pub struct Ports {
    pub configs: Vec<PortConfig>,
    pub per_link_defaults: Vec<PerLinkDefault>,
}

impl PortBuilder<'_> {
    /// Reads the shared keys and the protocol's own, and returns the configuration for each class of link.
    ///
    /// A value of `endpoint.outstanding` that the fabric's tags cannot cover is refused if `is_outstanding_chosen`, and
    /// is otherwise lowered.
    pub fn build(&self, resolver: &mut Resolver, is_outstanding_chosen: bool) -> Result<Ports, Diagnostic> {
        let budget = LinkBudget::of(self.network);
        let mut ports = Vec::new();
        let mut records = Vec::new();
        for &class in self.network.classes() {
            let mut record = resolver.clone();
            ports
                .push(self.build_port(&mut record, budget, class).map_err(|error| blame_rate(error, class, resolver))?);
            records.push(record);
        }
        let per_link_defaults = merge_records(resolver, &records, self.network.classes());
        self.check_links_per_port(&ports)?;

        let tags = ports.iter().map(|port| port.capabilities.tags_per_port()).min().unwrap_or(u32::MAX);
        let outstanding = ports[0].hardware.outstanding;
        if outstanding > tags && is_outstanding_chosen {
            let cause = format!("{outstanding} is more than the tags of {} can name", self.protocol.title);
            return Err(endpoint::OUTSTANDING.error(cause, format!("choose {tags} or fewer")));
        }
        for port in &mut ports {
            port.hardware.outstanding = outstanding.min(tags);
        }
        resolver.record(&endpoint::OUTSTANDING, outstanding.min(tags));
        Ok(Ports { configs: ports, per_link_defaults })
    }

    fn build_port(
        &self,
        resolver: &mut Resolver,
        budget: LinkBudget,
        class: LinkClass,
    ) -> Result<PortConfig, Diagnostic> {
        let hardware = Hardware::configure(resolver, self.pod, budget, class)?;
        let fabric = self.protocol.configure(resolver, &hardware)?;
        let mut capabilities =
            fabric.capabilities.with_store_size(hardware.store_size).with_load_balancing(hardware.load_balancing);
        self.check_stacks(&hardware, &capabilities)?;
        if self.retrains {
            capabilities.recovery.retraining =
                resolver.get_or(&link::RETRAIN_TIME, capabilities.recovery.retraining)?;
        }
        record_fabric_choices(resolver, &hardware, &capabilities);
        Ok(PortConfig { fabric: Rc::new(fabric), hardware, capabilities })
    }

    /// All the ports of one stack are on one IO die, and a reducer is in one switch.
    fn check_stacks(&self, hardware: &Hardware, capabilities: &Capabilities) -> Result<(), Diagnostic> {
        let title = self.protocol.title;
        let dies = hardware.die_delays.len();
        let ports_per_stack = capabilities.ports_per_stack;
        if dies * ports_per_stack > self.pod.ports {
            let mut cause = format!("{dies} IO dies cannot share {} ports", self.pod.ports);
            if ports_per_stack > 1 {
                cause += &format!(", which {title} puts in stacks of {ports_per_stack}");
            }
            return Err(endpoint::DIE_DELAYS.error(cause, "list fewer dies, or raise `pod.ports`"));
        }
        if self.pod.in_network && ports_per_stack > 1 {
            let cause = format!(
                "a switch cannot end {title} for a stack of {ports_per_stack} ports, which lead to as many switches"
            );
            return Err(switch::IN_NETWORK.error(cause, "remove it, or give each port a stack of its own"));
        }
        Ok(())
    }

    /// The links of one port share its tags, so a fabric that builds ports of several links needs a node's ports alike.
    fn check_links_per_port(&self, ports: &[PortConfig]) -> Result<(), Diagnostic> {
        let links_in = |port| ports[self.network.class_at(port).index()].capabilities.links_per_port;
        for node in self.network.nodes() {
            if self.network.ports_of(node).any(|port| links_in(port) != links_in(node.port(0))) {
                let cause = format!(
                    "{node} has ports of unequal rates, and {} builds every port of links of one rate",
                    self.protocol.title
                );
                return Err(keys::LINKS.error(cause, "give its ports one rate, and use more ports where it needs more"));
            }
        }
        Ok(())
    }
}

/// A fabric blames `link.rate` for a rate that it does not have. This points at the key that gave a class its rate.
fn blame_rate(error: Diagnostic, class: LinkClass, resolver: &Resolver) -> Diagnostic {
    let is_about_rate = error.location == Location::Key(keys::LINK_RATE.name());
    if !is_about_rate || resolver.recorded(&keys::LINK_RATE) == Some(class.rate) {
        error
    } else if resolver.recorded(&keys::UPLINK_RATE) == Some(class.rate) {
        error.at(Location::Key(keys::UPLINK_RATE.name()))
    } else {
        error.at(Location::Key(keys::LINKS.name()))
    }
}

/// Records the load balancing and the FEC, where the fabric leaves a choice of them.
fn record_fabric_choices(resolver: &mut Resolver, hardware: &Hardware, capabilities: &Capabilities) {
    let links = hardware.pod.ports * capabilities.links_per_port;
    let first_hops = if capabilities.picks_port { links / capabilities.ports_per_stack } else { links };
    if let Some(load_balancing) = hardware.load_balancing
        && (first_hops > 1 || hardware.pod.hops > 1)
    {
        resolver.record(&endpoint::SPREADING, load_balancing);
    }
    if capabilities.coding.fec != Fec::Pcie {
        resolver.record(&link::FEC, capabilities.coding.fec);
    }
}

/// Gathers into `resolver` what was read for each class of link.
///
/// A key whose default differs between the classes stays out of the record. A result's scenario then derives it again
/// for each class, where a recorded value would apply to all. Those keys are returned.
fn merge_records(resolver: &mut Resolver, records: &[Resolver], classes: &[LinkClass]) -> Vec<PerLinkDefault> {
    let names: BTreeSet<&'static str> =
        records.iter().flat_map(|record| record.recorded_values().keys()).copied().collect();
    let mut common = Values::new();
    let mut differences = Vec::new();
    for name in names {
        let values = records.iter().map(|record| record.recorded_values().get(name));
        let values: Vec<(&LinkClass, &Value)> =
            classes.iter().zip(values).filter_map(|(class, value)| Some((class, value?))).collect();
        let (_, first) = values[0];
        if values.iter().all(|&(_, value)| value == first) {
            common.insert(name, first.clone());
        } else {
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
            let each = values.iter().map(|(class, value)| format!("{} at {class}", text(value)));
            let description = format!("`{name}{FOLLOWS_EACH_LINK}: it is {}", list(each));
            differences.push(PerLinkDefault { key: name, description });
        }
    }
    resolver.record_all(common);

    // Each record began as a copy of `resolver`, so it repeats the notes that were there.
    let earlier_warnings = resolver.warnings().len();
    let earlier_assumptions = resolver.assumptions().len();
    for (record, class) in records.iter().zip(classes) {
        for warning in &record.warnings()[earlier_warnings..] {
            if !records.iter().all(|other| other.warnings().contains(warning)) {
                resolver.warn(format!("on the links of {class}, {warning}"));
            } else if class == &classes[0] {
                resolver.warn(warning);
            }
        }
        for assumption in &record.assumptions()[earlier_assumptions..] {
            if !resolver.assumptions().contains(assumption) {
                resolver.assume(assumption);
            }
        }
    }
    differences
}
