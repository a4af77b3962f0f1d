//! What a whole system is built of, before any part has a price or any link a medium.

use flitwise_base::config::Resolver;
use flitwise_base::topology::keys::{SWITCH_CAPACITY, SWITCH_RADIX};
use flitwise_base::topology::{Medium, Shape};
use flitwise_base::units::Millimetres;
use flitwise_cluster::{Network, NetworkInventory};
use flitwise_simulator::pod::PodConfig;

/// All the pods of a system, and the network between them.
#[derive(Clone, Debug)]
pub struct System {
    pub pods: u32,
    pub pod: Pod,
    /// This is `None` if there is only one pod.
    pub network: Option<NetworkInventory>,
    /// Whether the user has set the medium of any of the pod's links to copper.
    pub names_copper: bool,
}

/// The parts of one pod.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub accelerators: u32,
    /// The total rate of the ports of all its nodes.
    pub node_gbps: f64,
    pub switch_chips: u64,
    /// The capacity of all its switch chips together.
    pub switch_gbps: f64,
    pub links: Vec<PodLinks>,
}

/// The links of one pod that are alike.
#[derive(Clone, Copy, Debug)]
pub struct PodLinks {
    pub count: u64,
    pub gbps: f64,
    pub lane_gbps: f64,
    pub medium: Medium,
    /// This is `None` for the links between the chips of one switch, which the simulation does not have.
    pub length: Option<Millimetres>,
}

impl System {
    /// Counts the parts of a system. `record` holds the keys of the pod as they were read.
    pub fn new(
        shape: &Shape,
        config: &PodConfig,
        network: Option<&Network>,
        record: &Resolver,
        names_copper: bool,
    ) -> Self {
        let accelerators = network.map_or(shape.accelerators.into(), |network| network.pod_size);
        let pods = network.map_or(1, |network| network.pods);
        // A pod of one accelerator is simulated with links that it does not have.
        let parts = if shape.inventory.cables == 0 { Pod::default() } else { Pod::count(shape, config, record) };
        Self {
            pods,
            pod: Pod { accelerators, ..parts },
            network: network.filter(|_| pods > 1).map(Network::inventory),
            names_copper,
        }
    }
}

impl Pod {
    fn count(shape: &Shape, config: &PodConfig, record: &Resolver) -> Self {
        let cabling = &shape.links;
        let mut pod = Self { switch_chips: shape.inventory.switch_chips as u64, ..Self::default() };
        for (class, port) in cabling.classes().iter().zip(config.classes()) {
            let capabilities = &port.capabilities;
            pod.links.push(PodLinks {
                count: 0,
                gbps: capabilities.coding.rate.0 as f64 / 1e9 * capabilities.links_per_port as f64,
                lane_gbps: capabilities.lane_rate.0 as f64 / 1e9,
                medium: class.medium,
                length: Some(class.cable),
            });
        }
        for near in cabling.vertices() {
            for (far, classes) in cabling.neighbours(near) {
                for class in classes {
                    let links = &mut pod.links[class.index()];
                    links.count += u64::from(near < far);
                    match near.switch() {
                        Some(_) => pod.switch_gbps += links.gbps,
                        None => pod.node_gbps += links.gbps,
                    }
                }
            }
        }

        let simulated_links: u64 = pod.links.iter().map(|links| links.count).sum();
        let first_class = pod.links[0];
        let between_chips = shape.inventory.cables as u64 - simulated_links;
        if between_chips > 0 {
            pod.links.push(PodLinks { count: between_chips, length: None, ..first_class });
            pod.switch_gbps += 2.0 * between_chips as f64 * first_class.gbps;
        }

        // A chip that the scenario names is bought whole. Any other is taken to be just as large as it must be.
        let of_capacity = record.recorded(&SWITCH_CAPACITY).map(|capacity| capacity.0 as f64 / 1e9);
        let of_radix = record.recorded(&SWITCH_RADIX).map(|radix| f64::from(radix) * first_class.gbps);
        if let Some(chip_gbps) = of_capacity.or(of_radix) {
            pod.switch_gbps = pod.switch_gbps.max(pod.switch_chips as f64 * chip_gbps);
        }
        pod
    }
}
