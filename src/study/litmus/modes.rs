//! Each fabric's ordering modes, and the pod and the background traffic that the tests run in.

use crate::scenario::{Error, Layered, Place, Scenario};
use crate::study::experiment::Experiment;
use flitwise_base::units::{BitRate, Picos};

type Keys = &'static [(&'static str, &'static str)];

const BY_BLOCK: (&str, &str) = ("endpoint.spreading", "block");
const BY_DESTINATION: (&str, Keys) = ("by-destination", &[("endpoint.spreading", "destination")]);
const BY_TRANSACTION: (&str, Keys) = ("by-transaction", &[("endpoint.spreading", "transaction")]);
/// One port, so that only ECMP reorders.
const TWO_TIERS: Keys = &[
    BY_BLOCK,
    ("eth-x.flow_entropy", "true"),
    ("pod.topology", "two-tier"),
    ("pod.ports", "1"),
    ("pod.leaf_size", "1"),
    ("pod.uplinks", "2"),
    ("pod.spines", "2"),
];

/// Small and slow, so that a run is short.
const POD: Keys = &[("pod.accelerators", "3"), ("link.rate", "200Gb/s")];
const PORTS: Keys = &[("pod.ports", "4")];
const DIES: Keys = &[("endpoint.die_delays", "0, 10ns")];

/// Single blocks at random addresses, so that the ports' queues differ.
const WRITE_BYTES: u64 = 256;
const LOAD: f64 = 0.7;
/// It outlasts the start of every race.
const BACKGROUND: Picos = Picos::from_nanos(1500);

pub struct Mode {
    pub fabric: String,
    pub name: &'static str,
    scenario: Scenario,
}

fn modes_of(fabric: &str) -> Vec<(&'static str, Keys)> {
    let own: &[(&str, Keys)] = match fabric {
        "ualink" | "ualink-128g" => &[
            ("strict", &[BY_BLOCK, ("ualink.ordering", "strict")]),
            ("non-strict", &[BY_BLOCK, ("ualink.ordering", "non-strict")]),
        ],
        "nvlink" => &[("posted", &[BY_BLOCK])],
        "sue" => &[
            ("strict", &[BY_BLOCK, ("sue.ordering", "strict")]),
            ("unordered", &[BY_BLOCK, ("sue.ordering", "unordered"), ("sue.ports_per_instance", "2")]),
        ],
        "eth-x" => &[("by-address", &[BY_BLOCK]), ("flow-entropy", TWO_TIERS)],
        "ethlink" => &[("by-address", &[BY_BLOCK]), ("cached", &[BY_BLOCK, ("ethlink.cache", "1MiB")])],
        // A variant is a mode itself.
        _ => return Vec::new(),
    };
    [own, &[BY_DESTINATION, BY_TRANSACTION]].concat()
}

impl Mode {
    /// Those of one fabric that agree with the user's keys, or else the scenario as it is. An error is of one mode.
    pub fn all(user: &Scenario, fabric: &str) -> Vec<(&'static str, Result<Self, Error>)> {
        let has_pod = user.has("pod.preset") || user.has("pod.links");
        let agreed = |(name, keys)| Some((name, user.with(keys)?)).filter(|_| !(has_pod && keys == TWO_TIERS));
        let mut scenarios: Vec<_> = modes_of(fabric).into_iter().filter_map(agreed).collect();
        if scenarios.is_empty() {
            scenarios.push(("as-set", user.clone()));
        }
        let mode = |(name, scenario): (_, Scenario)| {
            let of = |scenario| Self { fabric: fabric.into(), name, scenario }.with_background();
            let mode = match scenario.has("pod.ports")
                || scenario.with(&[("pod.topology", "direct")]).is_some() && scenario.has("pod.topology")
            {
                _ if has_pod => of(scenario),
                true => of(scenario.or(POD)),
                // One stack may take all the ports, and then cannot be on two dies.
                false => of(scenario.or(POD).or(PORTS).or(DIES)).or_else(|_| of(scenario.or(POD).or(PORTS))),
            };
            (name, mode)
        };
        scenarios.into_iter().map(mode).collect()
    }

    /// The user's workloads are the background, if there are any.
    fn with_background(mut self) -> Result<Self, Error> {
        let Experiment { shape, plan, members, .. } = Experiment::for_program(self.layered()?)?;
        if shape.accelerators < 3 {
            let cause = format!("the litmus tests need 3 accelerators, and the pod has {}", shape.accelerators);
            return Err(Error::new(cause, Place::Nowhere, "raise `pod.accelerators`"));
        }
        if members.len() == 1 {
            let reaches_all = (1..shape.accelerators).all(|peer| plan.wiring.reaches(0, peer));
            let bytes = BitRate(plan.hardware.rate.0 * plan.hardware.pod.ports as u64).bytes_in(BACKGROUND).0;
            let [count, size, load] =
                [(bytes as f64 * LOAD / WRITE_BYTES as f64).ceil(), WRITE_BYTES as f64, LOAD].map(|n| n.to_string());
            self.scenario = self.scenario.or(&[
                ("mix.background.pattern", if reaches_all { "uniform" } else { "permutation" }),
                ("mix.background.targets", "accelerators"),
                ("mix.background.engine", "cores"),
                ("mix.background.span", "1GiB"),
                ("mix.background.size", &size),
                ("mix.background.count", &count),
                ("mix.background.load", &load),
            ]);
        }
        Experiment::for_program(self.layered()?)?;
        Ok(self)
    }

    pub fn layered(&self) -> Result<Layered, Error> {
        self.scenario.layered(Some(&self.fabric))
    }

    pub fn seeded(&self, seed: u64) -> Result<Experiment, Error> {
        let mut layered = self.layered()?;
        layered.force("seed", seed.cast_signed().into());
        Experiment::for_program(layered)
    }
}
