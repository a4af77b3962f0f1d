//! The keys of prices and power, and those of failures and repairs.

use std::ops::RangeInclusive;

use flitwise_base::config::{choices, keys};
use flitwise_base::units::Millimetres;

const PRICES: RangeInclusive<f64> = 0.0..=1e9;
const POWERS: RangeInclusive<f64> = 0.0..=1e6;
const LENGTHS: RangeInclusive<Millimetres> = Millimetres(0)..=Millimetres(1_000_000);
const FAILURE_RATES: RangeInclusive<f64> = 0.0..=100.0;

/// The kind of optical module on a link that is too long for copper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optics {
    WithDsp,
    Linear,
}

choices!(Optics { WithDsp = "optical", Linear = "linear-optical" });

keys! {
    /// The price and the power of an accelerator change no time. They give the cost of the system.
    pub static ACCELERATOR_TABLE = "accelerator";

    /// The price of one accelerator in US dollars, with its share of the host and the building, and without any
    /// switch, NIC or cable. It is worked back from SemiAnalysis's estimate of what an owner pays for an hour, and is
    /// a guess for a model that has no such estimate.
    pub ACCELERATOR_PRICE: f64 = "price" {
        derived: "that of `accelerator.model`",
        range: 1.0..=1e9,
        basis: Fitted,
        scope: Scenario,
    }

    /// The power in watts that is provisioned for one accelerator, with its share of the host and of cooling, and
    /// without any switch, NIC or cable.
    pub ACCELERATOR_POWER: f64 = "power" {
        derived: "that of `accelerator.model`",
        range: 1.0..=1e6,
        basis: Fitted,
        scope: Scenario,
    }
}

keys! {
    /// The prices, in US dollars, and the power, in watts, of the parts of a system. They change no time. The published
    /// prices are those of single units on the web in 2026, so trust them to a factor of two. A switch, a cable or a
    /// module of another rate than its key states has a price and a power in proportion to its rate.
    pub static TABLE = "cost";

    /// The price of 51.2 Tb/s of switches within a pod. No price of an NVSwitch or a UALink switch is public, so the
    /// default is that of an Ethernet switch.
    pub POD_SWITCH_PRICE: f64 = "pod_switch_price" {
        default: 50_000.0,
        range: PRICES,
        basis: Assumed,
        scope: Fabric,
    }

    /// The power of 51.2 Tb/s of switches within a pod, without optical modules. The default is that of an Ethernet
    /// switch.
    pub POD_SWITCH_POWER: f64 = "pod_switch_power" {
        default: 913.0,
        range: POWERS,
        basis: Assumed,
        scope: Fabric,
    }

    /// The power of 800 Gb/s of an accelerator's ports. The default is 5 pJ for each bit, where a long-reach
    /// transceiver without its signal processor takes 3 (Pfaff et al., ISSCC 2024).
    pub PORT_POWER: f64 = "port_power" {
        default: 4.0,
        range: POWERS,
        basis: Assumed,
        scope: Fabric,
    }

    /// The price of one NIC. At fs.com, a ConnectX-7 of 400 Gb/s costs $2188 and a ConnectX-8 of 800 Gb/s $2519.
    pub NIC_PRICE: f64 = "nic_price" {
        derived: "on the line between those two prices, and in proportion to the rate below and above them",
        range: PRICES,
        basis: Published,
        scope: Fabric,
    }

    /// The power of one NIC. NVIDIA gives 24.9 W for 400 Gb/s, and Broadcom 50 to 55 W for 800 Gb/s.
    pub NIC_POWER: f64 = "nic_power" {
        derived: "25 for each 400 Gb/s",
        range: POWERS,
        basis: Published,
        scope: Fabric,
    }

    /// The price of 51.2 Tb/s of leaf, spine and core switches. Such a switch costs from €33,894 (an N9600-64OD at
    /// fs.com) to about $67,000 (NVIDIA's SN5600).
    pub NETWORK_SWITCH_PRICE: f64 = "network_switch_price" {
        default: 50_000.0,
        range: PRICES,
        basis: Published,
        scope: Fabric,
    }

    /// The power of 51.2 Tb/s of leaf, spine and core switches, without optical modules (ipinfusion.com).
    pub NETWORK_SWITCH_POWER: f64 = "network_switch_power" {
        default: 913.0,
        range: POWERS,
        basis: Published,
        scope: Fabric,
    }

    /// The length of the link from a NIC to its leaf switch. It decides the medium of that link, and changes no time.
    pub NIC_CABLE: Millimetres = "nic_cable" {
        derived: "`20m` if the network has several rails, and otherwise `2m`, for a switch in the same rack",
        range: LENGTHS,
        basis: Assumed,
        scope: Fabric,
    }

    /// The length of a link between two switches of the network, or between two chips of a pod's switch that is too
    /// large for one. It decides the medium of that link, and changes no time.
    pub TRUNK_CABLE: Millimetres = "trunk_cable" {
        default: Millimetres(50_000),
        range: LENGTHS,
        basis: Assumed,
        scope: Fabric,
    }

    /// The length up to which the copper links of a pod are a passive backplane, whatever the rate of their lanes.
    pub BACKPLANE_REACH: Millimetres = "backplane_reach" {
        derived: "no backplane",
        range: LENGTHS,
        basis: Assumed,
        scope: Fabric,
    }

    /// The longest passive copper cable on lanes of up to 100 Gb/s (IEEE 802.3ck). On faster lanes it is shorter in
    /// proportion, which gives the 1 m of IEEE 802.3dj at 200 Gb/s.
    pub PASSIVE_REACH: Millimetres = "passive_reach" {
        default: Millimetres(2000),
        range: LENGTHS,
        basis: Specified,
        scope: Fabric,
    }

    /// The longest active copper cable on lanes of up to 100 Gb/s (Credo). On faster lanes it is taken to be shorter in
    /// proportion. A longer link is priced as optics.
    pub ACTIVE_REACH: Millimetres = "active_reach" {
        default: Millimetres(7000),
        range: LENGTHS,
        basis: Published,
        scope: Fabric,
    }

    /// Whether the copper links of a pod are priced as active copper even beyond `cost.active_reach`.
    pub KEEP_COPPER: bool = "keep_copper" {
        derived: "true if you set the medium of any of the pod's links to `copper`",
        basis: Chosen,
        scope: Fabric,
    }

    /// The modules on a link that is too long for copper, with the names of `link.medium`.
    pub OPTICS: Optics = "optics" {
        default: Optics::WithDsp,
        basis: Chosen,
        scope: Fabric,
    }

    /// The price of a passive copper cable of 800 Gb/s (fs.com). It also stands for a board trace or a backplane.
    pub PASSIVE_CABLE_PRICE: f64 = "passive_cable_price" {
        default: 186.0,
        range: PRICES,
        basis: Published,
        scope: Fabric,
    }

    /// The price of an active copper cable of 800 Gb/s. It rests on one seller's price for 3 m (cablesondemand.com).
    pub ACTIVE_CABLE_PRICE: f64 = "active_cable_price" {
        default: 1870.0,
        range: PRICES,
        basis: Published,
        scope: Fabric,
    }

    /// The power of an active copper cable of 800 Gb/s. Each end takes 9 to 12 W (qsfptek.com and fs.com).
    pub ACTIVE_CABLE_POWER: f64 = "active_cable_power" {
        default: 21.0,
        range: POWERS,
        basis: Published,
        scope: Fabric,
    }

    /// The price of an optical module of 800 Gb/s that has a signal processor, with its half of the fibre. The module
    /// costs $699 at qsfptek.com and $1319 at fs.com. A link has two.
    pub MODULE_PRICE: f64 = "module_price" {
        default: 1000.0,
        range: PRICES,
        basis: Published,
        scope: Fabric,
    }

    /// The power of an optical module of 800 Gb/s that has a signal processor: 14 to 16 W (axiomupgrades.com).
    pub MODULE_POWER: f64 = "module_power" {
        default: 15.0,
        range: POWERS,
        basis: Published,
        scope: Fabric,
    }

    /// The price of a linear-drive optical module of 800 Gb/s, with its half of the fibre.
    pub LINEAR_MODULE_PRICE: f64 = "linear_module_price" {
        default: 650.0,
        range: PRICES,
        basis: Assumed,
        scope: Fabric,
    }

    /// The power of a linear-drive optical module of 800 Gb/s: 8 to 9 W (axiomupgrades.com).
    pub LINEAR_MODULE_POWER: f64 = "linear_module_power" {
        default: 8.5,
        range: POWERS,
        basis: Published,
        scope: Fabric,
    }

    /// The years over which the price of the system is spread evenly, to give a job's cost for an hour.
    pub LIFETIME_YEARS: f64 = "lifetime_years" {
        default: 4.0,
        range: 0.1..=100.0,
        basis: Assumed,
        scope: Scenario,
    }

    /// The price of a kilowatt-hour.
    pub ELECTRICITY_PRICE: f64 = "electricity_price" {
        default: 0.1,
        range: 0.0..=1000.0,
        basis: Assumed,
        scope: Scenario,
    }
}

keys! {
    /// How often the parts of a system fail, and how a job recovers. These keys give the useful share of a long job of
    /// the kind `transformer`. They change no simulated time; to simulate one failure, use `[[fault]]`.
    pub static RELIABILITY_TABLE = "reliability";

    /// The stops of a job that one accelerator causes in a year, with its share of the host, the NICs and the software.
    /// Llama 3 had 0.17 for each H100 (arXiv 2407.21783, table 5), and switches and cables caused 0.014 of those. The
    /// default takes the rest for every model of accelerator.
    pub ACCELERATOR_FAILURES: f64 = "accelerator_failures" {
        default: 0.156,
        range: FAILURE_RATES,
        basis: Assumed,
        scope: Fabric,
    }

    /// The failures of one switch chip in a year. Alibaba loses 0.051% of its leaf switches in a month (HPN, SIGCOMM
    /// 2024). No rate is public for the switches of a pod, so the default takes the same for those.
    pub SWITCH_FAILURES: f64 = "switch_failures" {
        default: 0.006,
        range: FAILURE_RATES,
        basis: Assumed,
        scope: Fabric,
    }

    /// The failures of one optical module in a year. Huawei gives up to 0.4%.
    pub MODULE_FAILURES: f64 = "module_failures" {
        default: 0.004,
        range: FAILURE_RATES,
        basis: Published,
        scope: Fabric,
    }

    /// The number of accelerators that are out of service together while one of them is repaired, such as a tray.
    pub FAILURE_DOMAIN: u32 = "failure_domain" {
        derived: "the whole pod if it has at most 16 accelerators, and otherwise 4",
        limits: "from 1 to the size of the pod",
        basis: Assumed,
        scope: Fabric,
    }

    /// The mean number of hours until a failed part of a pod is back in service.
    pub REPAIR_HOURS: f64 = "repair_hours" {
        default: 8.0,
        range: 0.0..=8766.0,
        basis: Assumed,
        scope: Fabric,
    }

    /// The number of further pods that stand by to replace those under repair. They are part of a job's cost for an
    /// hour, and not of the result's `hardware`.
    pub SPARE_PODS: u32 = "spare_pods" {
        derived: "the number that makes a useful token cheapest",
        range: 0..=1 << 17,
        basis: Chosen,
        scope: Fabric,
    }

    /// The minutes from a failure until the job runs again. Meta reports 5 to 20 (arXiv 2410.21680).
    pub RESTART_MINUTES: f64 = "restart_minutes" {
        default: 10.0,
        range: 0.0..=1440.0,
        basis: Assumed,
        scope: Scenario,
    }

    /// The seconds for which training pauses to save a checkpoint. BLOOM took 40, and Alibaba reports 100.
    pub CHECKPOINT_SECONDS: f64 = "checkpoint_seconds" {
        default: 60.0,
        range: 0.001..=86_400.0,
        basis: Assumed,
        scope: Scenario,
    }

    /// The minutes of training between two checkpoints.
    pub CHECKPOINT_INTERVAL_MINUTES: f64 = "checkpoint_interval_minutes" {
        derived: "the square root of twice the product of a checkpoint's time and the time between stops, and at \
                  most 30 days",
        range: 0.001..=43_200.0,
        basis: Chosen,
        scope: Scenario,
    }
}
