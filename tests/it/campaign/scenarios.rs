//! Draws the scenario that a seed's faults are aimed at: a pod, its timers and a workload.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::FABRICS;

/// The random choices of one seed.
pub struct Draw(SplitMix64);

impl Draw {
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.next_u64() % bound
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    /// Picks one of the alternatives that `|` separates. An alternative may be empty.
    pub fn one_of(&mut self, alternatives: &str) -> String {
        self.pick(&Vec::from_iter(alternatives.split('|'))).into()
    }
}

/// A scenario that has no faults yet.
pub struct Base {
    pub fabric: &'static str,
    pub topology: &'static str,
    accelerators: u64,
    /// The number of ports on each accelerator. In a custom topology, some accelerators have fewer.
    ports: u64,
    gbps: u64,
    /// The scenario's `key=value` pairs, separated by spaces.
    pub settings: String,
}

impl Base {
    pub fn draw(seed: u64, draw: &mut Draw) -> Self {
        let fabric = FABRICS[seed as usize % FABRICS.len()];
        let topologies: &[&str] = if fabric.starts_with("ualink") {
            &["switched", "switched", "direct", "custom"]
        } else {
            &["switched", "direct", "two-tier", "two-tier", "custom"]
        };
        let mut base = Self {
            fabric,
            topology: draw.pick(topologies),
            accelerators: 2 + draw.below(4),
            ports: draw.pick(&[1, 1, 2, 2, 4]),
            gbps: draw.pick(&[800, 400, 400, 200]),
            settings: format!("seed={seed} pod.fabric={fabric}"),
        };
        base.draw_pod(draw);
        base.draw_protocol(draw);
        base.draw_timers(draw);
        base.draw_workload(draw);
        base
    }

    pub fn is_ualink(&self) -> bool {
        self.fabric.starts_with("ualink")
    }

    /// Returns whether a link can lose lanes. A 200G port may have only one lane.
    pub fn can_narrow_links(&self) -> bool {
        self.gbps > 200
    }

    fn add(&mut self, settings: &str) {
        for setting in settings.split_whitespace() {
            self.settings += &format!(" {setting}");
        }
    }

    fn draw_pod(&mut self, draw: &mut Draw) {
        match self.topology {
            "direct" => self.ports = (self.accelerators - 1) * self.ports.min(2),
            "two-tier" => {
                self.accelerators = self.accelerators.max(3);
                self.ports = self.ports.min(2);
                self.add(&draw.one_of(
                    "pod.uplinks=2 pod.spines=2|pod.uplinks=2 pod.spines=2|pod.uplinks=2 pod.spines=1|\
                     pod.leaf_size=2 pod.uplinks=4 pod.spines=2|pod.leaf_size=1 pod.uplinks=2 \
                     pod.spines=2|pod.uplinks=1",
                ));
            }
            _ => {}
        }
        if self.topology == "custom" {
            self.draw_links(draw);
        } else {
            self.add(&format!("pod.accelerators={} pod.ports={}", self.accelerators, self.ports));
        }
        self.add(&format!("pod.topology={} link.rate={}G", self.topology, self.gbps));
        // The `wire` fidelity is drawn rarely, because it takes several times as long to simulate.
        self.add(if draw.below(24) == 0 { "fidelity=wire" } else { "fidelity=flit" });
        self.add(
            &draw.one_of(
                "|||link.cable=30m|endpoint.die_delays=30ns|endpoint.memory_bandwidth=10GB/s|endpoint.qos=false",
            ),
        );
        self.add(&draw.one_of(
            "|endpoint.outstanding=16|endpoint.outstanding=16|endpoint.outstanding=32|endpoint.outstanding=64",
        ));
    }

    /// Draws a custom topology of four accelerators with up to two ports each. It has unequal numbers of links, a mix
    /// of direct and switched links, or links between switches.
    fn draw_links(&mut self, draw: &mut Draw) {
        let one_tier = ["0-1 to s0 x2, 2-3 to s0", "0-3 to s0, 0 to 1, 2 to 3", "0-3 to s0, 0-2 to s1"];
        let joined = ["0-1 to s0, 2-3 to s1, s0 to s1 x2", "0-1 to s0 x2, 2-3 to s1 x2, s0 to s1 x4"];
        let links = if self.is_ualink() || draw.below(2) == 0 { draw.pick(&one_tier) } else { draw.pick(&joined) };
        self.accelerators = 4;
        self.ports = 2;
        self.add(&format!("pod.links={}", links.replace(' ', "~")));
    }

    fn draw_protocol(&mut self, draw: &mut Draw) {
        let can_pair_ports = matches!(self.topology, "switched" | "two-tier") && self.ports > 1;
        let paired = |key: &str| if can_pair_ports { format!("{key}=2") } else { String::new() };
        let has_trunks = self.topology == "two-tier" || self.settings.contains("s0~to~s1");
        let lite = if has_trunks { "" } else { "sue.header=lite" };
        let variants = match self.fabric {
            "nvlink" => "||nvlink.confirm=flush|endpoint.spreading=destination|endpoint.spreading=transaction".into(),
            "sue" => format!("||{lite}|sue.ordering=unordered {0}|{0}", paired("sue.ports_per_instance")),
            "eth-x" => format!("||eth-x.write_credits=4|eth-x.axi_ids=4|{}", paired("eth-x.ports_per_die")),
            "ethlink" => format!("|||endpoint.spreading=destination|{}", paired("ethlink.ports_per_stack")),
            _ => "||ualink.read_response=single-beat|ualink.ordering=non-strict|ualink.address_cache=false|\
                  ualink.security=authenticated-encryption"
                .into(),
        };
        self.add(&draw.one_of(&variants));
        if !self.is_ualink() && self.fabric != "nvlink" {
            self.add(
                &draw.one_of("|||ethernet.llr=false|ethernet.flow_control=pfc endpoint.buffer=2MiB switch.buffer=2MiB"),
            );
        }
    }

    /// Draws the timers. Most seeds get short ones, so that a short workload is still running when the pod recovers.
    fn draw_timers(&mut self, draw: &mut Draw) {
        if draw.below(32) == 0 && self.settings.contains("fidelity=flit") {
            let ber = match self.fabric {
                "ualink-128g" => 3e-6,
                "ethlink" => 5e-4,
                _ => 1e-3,
            };
            self.add(&format!("link.ber={ber} endpoint.timeout=20us management.recovery_delay=10us"));
            return;
        }
        self.add(&draw.one_of(
            "|management.recovery=false|management.recovery_delay=10us|management.recovery_delay=10us|\
             management.recovery_delay=10us|management.recovery_delay=20us|management.recovery_delay=20us",
        ));
        self.add(&draw.one_of("||endpoint.timeout=2us|endpoint.timeout=8us|endpoint.timeout=30us"));
    }

    fn draw_workload(&mut self, draw: &mut Draw) {
        let pattern = draw.pick(&["permutation", "uniform", "uniform", "incast", "all-to-all"]);
        let span_us = draw.pick(&[5, 30, 30, 60]);
        // Open-loop traffic that lasts about `span_us`, whatever becomes of its operations.
        let paced = |table: &str, bytes: u64, count: u64| {
            let load = (8 * bytes * count) as f64 / (1000 * self.gbps * self.ports * span_us) as f64;
            format!(
                "{table}.pattern={pattern} {table}.size={bytes}B {table}.count={count} {table}.load={}",
                load.min(0.9)
            )
        };
        let closed = |rest: &str| format!("workload.pattern={pattern} {rest}");
        // On NVLink most of these writes are posted, and a later request confirms them.
        let long_writes = [
            closed("workload.size=16KiB workload.count=2"),
            closed("workload.size=2KiB workload.outstanding=2 workload.count=12"),
            closed("workload.op=write-immediate workload.size=4KiB workload.count=6"),
            paced("workload", 2048, 12),
            paced("mix.loads", 64, 30) + " mix.loads.op=read " + &paced("mix.bulk", 4096, 4),
            closed("workload.kind=fence workload.count=64"),
            closed("workload.kind=fence workload.fence_every=40 workload.count=80"),
            "workload.kind=moe workload.tokens=4 workload.hidden=1024".into(),
            "workload.collective=all-reduce workload.size=16KiB".into(),
        ];
        let others = [
            closed("workload.count=100"),
            closed("workload.op=read workload.count=80"),
            closed("workload.op=atomic workload.outstanding=4 workload.count=50"),
            closed("workload.op=read workload.size=64B workload.outstanding=2 workload.count=40"),
            paced("workload", 256, 50),
            paced("workload", 256, 50) + " workload.stride=0",
            paced("workload", 3000, 8) + " workload.op=read",
            paced("workload", 8, 50) + " workload.op=atomic-no-return",
        ];
        // This write needs more tags than there are, so a fault leaves it half sent until the pod recovers.
        let stalling_write =
            [closed(&format!("workload.size={}KiB workload.count=1 endpoint.outstanding=16", 32 * self.ports))];
        let workloads: &[String] = match draw.below(8) {
            0 => &stalling_write,
            1 | 2 if self.fabric == "nvlink" => &stalling_write,
            1..=4 => &long_writes,
            _ => &others,
        };
        self.add(&draw.pick(workloads));
    }
}
