//! The choice of an algorithm and of its rings: `auto` against every other algorithm on seeded random pods, and rings
//! against the rate of the links that they should fill.

use flitwise::Options;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

use crate::{assert_near, at, refusal, run, scenario, scratch_file};

/// The algorithms that `auto` is compared with. `direct` is only a choice between two of them.
const ALGORITHMS: [&str; 5] = ["ring", "tree", "one-shot", "two-shot", "in-network"];
/// `auto` may take this many times as long as the best algorithm.
const MAX_RATIO: f64 = 1.2;
/// The same for the rare cases that turn on what the estimate cannot know, such as the trunk that a hash draws.
const MAX_RARE_RATIO: f64 = 1.5;
/// The most bytes that all the ranks of a random case have together, which keeps its runs at `flit` short.
const MAX_TOTAL_BYTES: u64 = 8_000_000;
/// A one-shot all-reduce sends every buffer to every rank. Beyond this many bytes it is slow to run, and cannot win.
const MAX_ONE_SHOT_BYTES: u64 = 30_000_000;

/// A random pod, with one collective.
struct Case {
    random: Xoshiro256PlusPlus,
    settings: String,
    accelerators: u64,
    is_one_shot_hopeless: bool,
}

impl Case {
    fn new(seed: u64) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let settings = format!("seed={seed} fidelity=flit");
        let mut case = Self { random, settings, accelerators: 0, is_one_shot_hopeless: false };
        case.add_pod();
        case.add_rare_settings();
        case.add_collective(seed);
        case
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.next_u64() as usize % choices.len()]
    }

    fn one_in(&mut self, count: u64) -> bool {
        self.random.next_u64().is_multiple_of(count)
    }

    fn add(&mut self, settings: &str) {
        self.settings += " ";
        self.settings += settings;
    }

    fn add_one_of(&mut self, key: &str, values: &[&str]) {
        let value = self.pick(values);
        self.add(&format!("{key}={value}"));
    }

    fn add_pod(&mut self) {
        let topologies = ["switched", "switched", "direct", "two-tier", "two-tier", "halves", "joined", "cube mesh"];
        let topology = self.pick(&topologies);
        if topology == "cube mesh" {
            self.accelerators = 8;
            return self.add_one_of("pod.preset", &["dgx-1-v100", "dgx-1-p100"]);
        }
        let fabrics = ["nvlink", "sue", "eth-x", "ethlink", "ualink", "ualink"];
        let has_trunks = matches!(topology, "two-tier" | "joined");
        self.add_one_of("pod.fabric", if has_trunks { &fabrics[..4] } else { &fabrics });
        self.add_one_of("link.rate", &["200G", "200G", "400G", "800G"]);
        match topology {
            "switched" => self.add_switched_pod(),
            "direct" => self.add_direct_pod(),
            "two-tier" => self.add_two_tier_pod(),
            "halves" => self.add_two_halves(),
            _ => self.add_two_joined_leaves(),
        }
    }

    fn add_switched_pod(&mut self) {
        self.accelerators = self.pick(&[2, 3, 4, 6, 8, 8, 12, 16, 24, 32]);
        let ports = self.pick(&[1, 1, 2, 4]);
        self.add(&format!("pod.accelerators={} pod.ports={ports}", self.accelerators));
        if ports > 1 && self.one_in(5) {
            self.add_one_of("fault.kind", &["link-down", "reduced-width"]);
            self.add("fault.accelerator=1");
        }
    }

    fn add_direct_pod(&mut self) {
        self.accelerators = self.pick(&[3, 4, 5, 6, 8]);
        let ports = (self.accelerators - 1) * self.pick(&[1, 1, 2]);
        self.add(&format!("pod.topology=direct pod.accelerators={} pod.ports={ports}", self.accelerators));
    }

    fn add_two_tier_pod(&mut self) {
        let leaf_size = self.pick(&[2, 4, 4, 8]);
        self.accelerators = leaf_size * self.pick(&[2, 2, 3, 4]);
        let uplinks = self.pick(&[1, 2, leaf_size / 2, leaf_size]);
        self.add(&format!("pod.topology=two-tier pod.accelerators={}", self.accelerators));
        self.add(&format!("pod.leaf_size={leaf_size} pod.uplinks={uplinks}"));
        self.add_one_of("pod.ports", &["1", "1", "2"]);
        if self.one_in(3) {
            self.add_one_of("uplink.cable", &["30m", "100m", "300m"]);
        }
        if self.one_in(6) && !self.settings.contains("nvlink") {
            self.add("uplink.rate=100G");
        }
    }

    /// Each half has several links to a switch of its own, and all have one link to a common switch.
    fn add_two_halves(&mut self) {
        let half = self.pick(&[2, 4, 6]);
        let links = self.pick(&[2, 4, 6]);
        self.accelerators = 2 * half;
        let last = self.accelerators - 1;
        self.add(&format!("pod.links=0-{}~to~s0~x{links},{half}-{last}~to~s1~x{links},0-{last}~to~s2", half - 1));
    }

    /// The ranks are placed on the two leaves at random.
    fn add_two_joined_leaves(&mut self) {
        self.accelerators = self.pick(&[6, 8, 12]);
        let mut links = String::from("0~to~s0,1~to~s1");
        for accelerator in 2..self.accelerators {
            links += &format!(",{accelerator}~to~s{}", self.pick(&[0, 1]));
        }
        let trunks = self.pick(&[1, 2]);
        self.add(&format!("pod.links={links},s0~to~s1~x{trunks}"));
    }

    fn add_rare_settings(&mut self) {
        let rare: [(&str, &[&str]); 5] = [
            ("endpoint.outstanding", &["8", "32", "128"]),
            ("link.cable", &["30m", "200m"]),
            ("endpoint.spreading", &["destination"]),
            ("workload.engine", &["copy"]),
            ("software.framing", &["auto", "ll128"]),
        ];
        for (key, values) in rare {
            if self.one_in(7) {
                self.add_one_of(key, values);
            }
        }
        if self.one_in(10) {
            self.add("software.simple_step=1us software.in_network_step=1us");
            self.add("software.ll_step=300ns software.ll128_step=600ns");
        }
    }

    /// Adds a collective among all the ranks, or one in each of the strided groups that data parallelism has.
    fn add_collective(&mut self, seed: u64) {
        let stride = self.pick(&[1, 1, 1, 2, 4]);
        let has_groups = stride > 1 && self.accelerators.is_multiple_of(stride) && self.accelerators > stride;
        let members = if has_groups { self.accelerators / stride } else { self.accelerators };

        // Sizes are spread evenly over their logarithms, with more of them where the best algorithm changes most.
        let smallest: f64 = self.pick(&[1024.0, 32_768.0, 32_768.0]);
        let largest = (MAX_TOTAL_BYTES / self.accelerators) as f64;
        let fraction = self.random.next_u64() as f64 / u64::MAX as f64;
        let size = ((smallest * (largest / smallest).powf(fraction)) as u64).next_multiple_of(4 * members);

        let collective = if has_groups {
            let collective = self.pick(&["ALLREDUCE", "ALLREDUCE", "ALLGATHER", "REDUCESCATTER", "ALLTOALL"]);
            let header =
                format!("HYBRID_TRANSFORMER model_parallel_NPU_group: {stride} all_gpus: {}", self.accelerators);
            let text = format!("{header}\n1\nlayer -1 0 NONE 0 0 NONE 0 0 {collective} {size} 0");
            let path = scratch_file(&format!("algorithms/groups-{seed}.txt"), text);
            self.add(&format!("workload.path={}", path.to_str().unwrap().replace(' ', "~")));
            collective
        } else {
            let others = ["all-gather", "reduce-scatter", "broadcast", "reduce", "all-to-all", "barrier"];
            let collective = if self.one_in(3) { "all-reduce" } else { self.pick(&others) };
            self.add(&format!("workload.collective={collective} workload.size={size}B"));
            collective
        };
        let is_all_reduce = matches!(collective, "all-reduce" | "ALLREDUCE");
        self.is_one_shot_hopeless = is_all_reduce && self.accelerators * members * size > MAX_ONE_SHOT_BYTES;
    }

    /// Returns the time of the slowest group's collective, or `None` if the pod cannot run it with this algorithm.
    fn time(&self, algorithm: &str) -> Option<f64> {
        let settings = format!("{} workload.algorithm={algorithm}", self.settings);
        let options = Options::default().threads(std::num::NonZeroUsize::MIN);
        let result = flitwise::run(&scenario(&settings), &options).ok()?.to_json();
        assert_eq!(result["problems"], serde_json::json!([]), "{settings}");
        // Groups that are placed differently may have plans of their own, and so entries of their own.
        result["collectives"].as_array()?.iter().map(|entry| at(entry, "time_ns.max")).max_by(f64::total_cmp)
    }

    /// Returns the time of `auto` over that of the best algorithm, or `None` if the pod can run none.
    fn ratio(&self) -> Option<f64> {
        let algorithms = ALGORITHMS.into_iter().filter(|&name| name != "one-shot" || !self.is_one_shot_hopeless);
        let best = algorithms.filter_map(|name| self.time(name)).min_by(f64::total_cmp)?;
        let auto = self.time("auto").unwrap_or_else(|| panic!("only `auto` is refused: {}", self.settings));
        Some(auto / best)
    }
}

/// Returns the ratios of the cases with these seeds in ascending order, and prints each case that is above the limit.
fn ratios(seeds: std::ops::Range<u64>) -> Vec<f64> {
    let mut ratios = Vec::new();
    for seed in seeds.clone() {
        let case = Case::new(seed);
        let Some(ratio) = case.ratio() else { continue };
        if ratio > MAX_RATIO {
            println!("`auto` takes {ratio:.2} times as long as the best: {}", case.settings);
        }
        ratios.push(ratio);
    }
    assert!(10 * ratios.len() >= 9 * seeds.count(), "too many cases are refused");
    ratios.sort_by(f64::total_cmp);
    ratios
}

#[test]
fn auto_is_near_the_best_algorithm_on_random_pods() {
    let ratios = ratios(0..40);
    assert!(ratios.iter().filter(|&&ratio| ratio > MAX_RATIO).count() <= 1);
    assert!(ratios.iter().all(|&ratio| ratio <= MAX_RARE_RATIO));
}

#[test]
#[ignore = "slow: a thousand random pods, of which the test above runs a sample"]
fn auto_is_near_the_best_algorithm_on_a_thousand_random_pods() {
    let ratios = ratios(2000..3000);
    let count_within = |limit: f64| ratios.partition_point(|&ratio| ratio <= limit);
    for limit in [1.01, 1.05, 1.1, MAX_RATIO] {
        println!("{} of {} are within {limit} times of the best", count_within(limit), ratios.len());
    }
    let worst = ratios[ratios.len() - 1];
    println!("the worst takes {worst:.2} times as long as the best");
    assert!(100 * count_within(MAX_RATIO) >= 99 * ratios.len());
    assert!(worst <= MAX_RARE_RATIO);
}

/// Returns the bus bandwidth of a collective in GB/s, which is the rate at which each member of a ring sends.
fn bus_bandwidth(settings: &str) -> f64 {
    at(&run(settings), "collectives.0.busbw_gbytes_per_s")
}

/// Returns the payload rate in GB/s of some NVLinks of 200 Gb/s. A packet has one header of 16 B.
fn nvlink_payload_rate(links: u32, packet_bytes: u32) -> f64 {
    f64::from(links) * 25.0 * f64::from(packet_bytes) / f64::from(packet_bytes + 16)
}

#[test]
fn a_large_all_reduce_on_oversubscribed_tiers_runs_at_the_rate_of_a_port() {
    let pod = "pod.fabric=nvlink pod.accelerators=64 pod.topology=two-tier pod.leaf_size=16 pod.uplinks=4";
    let result = run(&format!("{pod} workload.collective=all-reduce workload.size=1GiB fidelity=flow"));
    assert_eq!(result["collectives"][0]["algorithm"], "ring");
    assert_near(at(&result, "collectives.0.busbw_gbytes_per_s"), nvlink_payload_rate(4, 256), 0.1);
}

#[test]
fn rings_fill_all_six_links_of_a_dgx_1() {
    let pod = "pod.preset=dgx-1-v100 workload.collective=all-reduce";
    let all_links = nvlink_payload_rate(6, 128);
    assert_near(bus_bandwidth(&format!("{pod} workload.size=1GiB fidelity=flow")), all_links, 0.02);
    assert_near(bus_bandwidth(&format!("{pod} workload.size=16MiB fidelity=flit")), all_links, 0.15);
}

#[test]
fn rings_cross_between_two_halves_on_every_thin_link() {
    let pod = "pod.fabric=nvlink link.rate=200G pod.links=0-7~to~s0~x18,8-15~to~s1~x18,0-15~to~s2~x2";
    let large = "software.profile=nccl-h100 workload.collective=all-reduce workload.size=8GiB fidelity=flow";
    assert_near(bus_bandwidth(&format!("{pod} {large}")), nvlink_payload_rate(16, 256), 0.15);

    // If the hops within a half took their share of the thin links too, the rings would reach only 63% of this.
    let pod = "pod.fabric=nvlink link.rate=200G pod.links=0-3~to~s0~x4,4-7~to~s1~x4,0-7~to~s2";
    let small = "workload.collective=all-gather workload.algorithm=ring workload.size=8MiB fidelity=flit";
    assert_near(bus_bandwidth(&format!("{pod} {small}")), nvlink_payload_rate(4, 256), 0.2);
}

#[test]
fn rings_and_chains_fill_a_full_mesh_of_even_size() {
    for (accelerators, collective) in [(4, "all-reduce"), (8, "all-gather"), (4, "broadcast")] {
        let pod = format!("pod.fabric=nvlink link.rate=200G pod.topology=direct pod.accelerators={accelerators}");
        let ring = format!("workload.collective={collective} workload.algorithm=ring workload.size=8MiB fidelity=flit");
        assert_near(bus_bandwidth(&format!("{pod} {ring}")), nvlink_payload_rate(accelerators - 1, 256), 0.12);
    }
}

#[test]
fn searched_rings_give_the_right_values() {
    let halves = "pod.links=0-2~to~s0~x4,3-5~to~s1~x4,0-5~to~s2";
    for pod in ["pod.preset=dgx-1-v100", "pod.topology=direct pod.accelerators=6", halves] {
        for collective in ["all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce"] {
            let ring = format!("workload.collective={collective} workload.algorithm=ring workload.size=18KiB");
            assert!(at(&run(&format!("{pod} {ring} fidelity=wire")), "counters.checked_elements") > 0.0);
        }
    }
}

#[test]
fn auto_reduces_in_the_switch_only_if_its_buffer_and_its_latency_allow() {
    let cases = [
        ("switch.reduction_buffer=16KiB", true),
        ("switch.reduction_buffer=1KiB", false),
        ("switch.reduction_latency=1us", true),
        ("switch.reduction_latency=10us", false),
    ];
    for (switch, is_quickest) in cases {
        let all_reduce = |algorithm| run(&format!("{switch} workload.size=8MiB workload.algorithm={algorithm}"));
        let [in_network, ring] = ["in-network", "ring"].map(|algorithm| at(&all_reduce(algorithm), "completion_ns"));
        assert_eq!(in_network < ring, is_quickest, "{switch}");
        assert_eq!(all_reduce("auto")["collectives"][0]["algorithm"] == "in-network", is_quickest, "{switch}");
    }
}

#[test]
fn nvlink_does_not_reduce_in_a_switch_whose_ports_have_unequally_many_links() {
    let pod = "pod.fabric=nvlink link.rate=800G pod.links=0-3~to~s0,4-7~to~s0~rate=400G workload.size=512KiB";
    assert_ne!(run(&format!("{pod} workload.algorithm=auto"))["collectives"][0]["algorithm"], "in-network");
    assert!(refusal(&format!("{pod} workload.algorithm=in-network")).contains("equally many links"));
}

#[test]
fn auto_takes_an_algorithm_that_has_routes() {
    let star = "pod.links=0~to~1,0~to~2,0~to~3 workload.size=1MiB";
    assert_eq!(run(&format!("{star} workload.collective=broadcast"))["collectives"][0]["algorithm"], "one-shot");
    assert!(refusal(&format!("{star} workload.collective=all-gather fidelity=flit")).contains("no route"));
}

#[test]
fn rings_avoid_a_link_that_is_down_or_narrow_from_the_start() {
    let pod = "pod.fabric=nvlink link.rate=200G pod.topology=direct pod.accelerators=5 fault.accelerator=0";
    let all_gather = "workload.collective=all-gather workload.size=4000KiB fidelity=flit";
    // Accelerator 0 has three sound links. A direct algorithm would fail, or run at the rate of one link in four.
    for fault in ["fault.kind=link-down", "fault.kind=reduced-width fault.width=0.25"] {
        assert_near(bus_bandwidth(&format!("{pod} {fault} {all_gather}")), nvlink_payload_rate(3, 256), 0.12);
    }
}
