//! Seeded random scenarios, on which `flow` is compared with `flit`. The tests and the benchmark `accuracy` share them.
//!
//! A scenario is a list of `key=value` pairs that are separated by spaces. In a value, `~` stands for a space. Some
//! combinations are not valid, and whoever runs them must skip those that `flit` refuses too.

use flitwise_base::support::Rng;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// In each of these lists, `|` separates the values of a key, and `,` joins settings that only work together.
const SHARED_KEYS: &[&str] = &[
    "link.cable=0.5m|10m|30m|100m|300m",
    "link.medium=optical|linear-optical",
    "link.medium=optical,link.module_latency=20ns|300ns",
    "link.ber=1e-6|1e-5|1e-4|3e-4",
    "link.ber=1e-4,link.burst_length=2|8",
    "switch.latency=150ns|400ns|1us|2us",
    "switch.buffer=16KiB|64KiB|256KiB|4MiB",
    "switch.cut_through=false",
    "switch.radix=16|64",
    "switch.capacity=25.6T|51.2T",
    "endpoint.latency=0ns|30ns|400ns|1us|3us",
    "endpoint.store_size=64B|128B",
    "endpoint.outstanding=4|16|64|128|256|512",
    "endpoint.outstanding_bytes=8KiB|32KiB|128KiB|1MiB",
    "endpoint.buffer=16KiB|64KiB|256KiB",
    "endpoint.memory_bandwidth=20GB/s|80GB/s|300GB/s",
    "endpoint.spreading=destination|block|transaction",
    "endpoint.die_delays=20ns|100ns|[10ns;80ns]",
    "endpoint.qos=false",
];

const UALINK_KEYS: &[&str] = &[
    "ualink.link_latency=30ns|200ns",
    "ualink.ordering=non-strict",
    "ualink.ordering=non-strict,ualink.virtual_channels=2|4",
    "ualink.address_cache=false",
    "ualink.compress_responses=false",
    "ualink.read_response=single-beat",
    "ualink.credit_accounts=mixed|vc",
    "ualink.shared_data_buffers=true",
    "ualink.command_credits=32|256",
    "ualink.upli_credits=16|64",
    "ualink.replay_buffer=16|64",
    "ualink.strict_sequence=false",
    "ualink.security=tags|encryption|authenticated-encryption",
    "ualink.security=encryption,ualink.cipher_latency=100ns",
];

const UALINK_200G_KEYS: &[&str] = &["link.rate=400G,ualink.lane_rate=100G", "link.rate=400G,ualink.interleave=2"];

const UALINK_128G_KEYS: &[&str] =
    &["ualink-128g.lanes=4|8", "ualink-128g.lane_rate=64GT/s", "ualink-128g.clocking=independent"];

const NVLINK_KEYS: &[&str] = &[
    "nvlink.generation=3|4",
    "nvlink.link_latency=20ns|150ns",
    "nvlink.confirm=flush",
    "nvlink.replay_buffer=128|512",
    "nvlink.flit_overhead=2B",
    "nvlink.extended_writes=0B",
    "nvlink.extended_responses=0B",
    "nvlink.ids_in_header=true",
    "nvlink.ack_delay=10ns|200ns",
];

const ETHERNET_KEYS: &[&str] = &[
    "link.fec=rs272|rs544",
    "ethernet.switch=tomahawk-5|tomahawk-ultra",
    "ethernet.lane_rate=200G",
    "ethernet.phy_latency=30ns|100ns",
    "ethernet.packing=false",
    "ethernet.packing_wait=50ns|300ns",
    "ethernet.llr=false",
    "ethernet.ack_spacing=512B|8KiB",
    "ethernet.credit_spacing=400B|8KiB",
    "ethernet.flow_control=pfc",
    "ethernet.flow_control=pfc,ethernet.pfc_reaction=300ns",
    "ethernet.flow_control=pfc,ethernet.pfc_headroom=128KiB",
];

const SUE_KEYS: &[&str] = &[
    "sue.header=ipv4|ipv6|afh1|afh2-compressed|lite|esun",
    "sue.header_size=64B",
    "sue.command_size=8B|24B",
    "sue.response_size=6B|24B",
    "sue.ports_per_instance=2",
    "sue.ports_per_instance=2,sue.ordering=unordered",
    "sue.pdu_limit=512B|1KiB",
    "sue.window=16KiB|64KiB",
    "sue.ack_delay=100ns|4us",
    "sue.transmit_buffer=8KiB|32KiB",
    "sue.bridge_latency=20ns|300ns",
    "sue.vc_weights=[4;1]|[1;4]",
];

const ETH_X_KEYS: &[&str] = &[
    "eth-x.header=vlan-pri|ip",
    "eth-x.header_size=64B",
    "eth-x.flow_entropy=true|false",
    "eth-x.pdu_limit=512B|4KiB",
    "eth-x.beat=32B|64B",
    "eth-x.burst=256B|1KiB",
    "eth-x.axi_ids=16|256",
    "eth-x.read_credits=32|256",
    "eth-x.write_credits=32|256",
    "eth-x.total_credits=32|256",
    "eth-x.weights=[1;1;1]",
    "eth-x.paxi_latency=10ns|200ns",
    "eth-x.ports_per_die=2",
    "eth-x.ucie_rate=400G|1000G",
    "eth-x.ucie_latency=50ns",
    "eth-x.transmit_buffer=8KiB|32KiB",
    "ethernet.ecn=true,ethernet.ecn_min=20kB,ethernet.ecn_max=80kB,ethernet.ecn_probability=1",
];

const ETHLINK_KEYS: &[&str] = &[
    "ethlink.ports_per_stack=2",
    "ethlink.header_size=48B",
    "ethlink.command_size=8B|24B",
    "ethlink.response_size=6B|24B",
    "ethlink.pdu_limit=1KiB|8KiB",
    "ethlink.stack_latency=20ns|300ns",
    "ethlink.transmit_buffer=16KiB|64KiB",
    "ethlink.window=32KiB|128KiB",
    "ethlink.ack_delay=100ns|4us",
];

const UPLINK_KEYS: &[&str] =
    &["uplink.rate=400G|800G", "uplink.cable=30m|100m", "uplink.medium=optical,uplink.module_latency=50ns|150ns"];

const COLLECTIVE_KEYS: &[&str] = &[
    "workload.engine=copy",
    "workload.data_type=int8|int64",
    "switch.in_network=true|false",
    "switch.reduction_buffer=16KiB|64KiB",
    "switch.reduction_latency=50ns|1us",
    "software.profile=nccl-a100|nccl-h100|nccl-b200|nccl-gb200|none",
    "software.library=nccl-2.27|nccl-2.29",
    "software.library=nccl-2.29,software.architecture=blackwell,software.fan_in_rate=300GB/s",
    "software.library=nccl-2.29,software.send_launch=2us,software.copy_rate=20GB/s,software.self_send_rate=50GB/s",
    "software.library=nccl-2.27,software.send_ll_rate=5GB/s",
    "software.algorithms=ring|tree|direct",
    "software.framing=ll|ll128|auto",
    "software.channels=1|4|16",
    "software.chunk=16KiB|256KiB",
    "software.launch=2us|10us",
    "software.simple_step=500ns,software.in_network_step=500ns,software.peer_step=50ns",
    "software.simple_rate=10GB/s,software.in_network_rate=10GB/s",
    "software.framing=ll,software.ll_step=300ns,software.ll_rate=5GB/s",
    "software.framing=ll128,software.ll128_step=300ns,software.ll128_rate=20GB/s",
    "software.send_rate=20GB/s,software.peer_rate=30GB/s",
];

const MOE_KEYS: &[&str] = &[
    "workload.routing=hot",
    "workload.routing=hot,workload.hot_experts=2,workload.hot_factor=4|32",
    "workload.send_as=copies",
    "workload.send_as=copies,workload.once_per=expert",
    "workload.once_per=expert",
    "workload.dispatch_element=2B",
    "workload.combine_element=1B",
    "workload.dispatch_format=fp4",
    "workload.expert_groups=2,workload.chosen_groups=2",
    "software.expert_launch=1us,software.expert_peer_step=20ns",
    "software.expert_copy_rate=2000GB/s,software.expert_copy_tokens=16",
    "software.dispatch_latency=2us,software.combine_latency=5us",
    "software.low_latency_rate=200GB/s,software.low_latency_tokens=16",
];

/// Each preset, with its accelerators and its ports.
const PRESETS: &[(&str, u64, u64)] = &[
    ("dgx-1-p100", 8, 4),
    ("dgx-1-v100", 8, 6),
    ("dgx-2", 16, 6),
    ("dgx-a100", 8, 12),
    ("dgx-h100", 8, 18),
    ("dgx-h200", 8, 18),
    ("dgx-b200", 8, 18),
    ("gb200-nvl72", 72, 18),
    ("ualink-128g-8", 8, 4),
    ("sue-64", 64, 12),
    ("eth-x-64", 64, 12),
    ("ethlink-64", 64, 16),
];

/// Returns the scenario of a seed. At `flit` it has about `max_transactions` transactions at most.
pub fn random_scenario(seed: u64, max_transactions: u64) -> String {
    let mut draw = Draw { rng: Rng::new(seed, &[]), settings: Vec::new() };
    draw.set("seed", seed);
    let pod = draw.pod();
    draw.some_of(SHARED_KEYS, 1.5);
    if draw.chance(0.1) {
        draw.fault(pod);
    }
    let transactions = draw.between(max_transactions / 50, max_transactions);
    match draw.rng.below(20) {
        0..=7 => draw.traffic("workload", pod, transactions),
        8..=9 => draw.mix(pod, transactions),
        10..=16 => draw.collective("workload", pod, transactions),
        17..=18 => draw.mixture_of_experts(pod, transactions),
        _ => draw.transformer(pod, transactions),
    }
    draw.settings.join(" ")
}

/// What the choice of a workload needs to know of the pod.
#[derive(Clone, Copy)]
struct Pod {
    accelerators: u64,
    ports: u64,
    has_switches: bool,
}

struct Draw {
    rng: Rng,
    settings: Vec<String>,
}

/// The random choices.
impl Draw {
    fn set(&mut self, key: &str, value: impl std::fmt::Display) {
        let prefix = format!("{key}=");
        self.settings.retain(|setting| !setting.starts_with(&prefix));
        self.settings.push(format!("{prefix}{value}"));
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.fraction() < probability
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.below(choices.len() as u64) as usize]
    }

    /// Draws a number whose logarithm is uniform.
    fn between(&mut self, low: u64, high: u64) -> u64 {
        let ratio = high.max(low) as f64 / low as f64;
        (low as f64 * ratio.powf(self.rng.fraction())) as u64
    }

    /// Sets the keys of one entry of a list such as `SHARED_KEYS`.
    fn apply(&mut self, entry: &str) {
        for setting in entry.split(',') {
            let (key, values) = setting.split_once('=').expect("a setting has a key and values");
            let value = self.one_of(&Vec::from_iter(values.split('|')));
            self.set(key, value.replace(';', ","));
        }
    }

    /// Applies `mean` of the entries on average.
    fn some_of(&mut self, entries: &[&str], mean: f64) {
        for entry in entries {
            if self.chance(mean / entries.len() as f64) {
                self.apply(entry);
            }
        }
    }
}

/// The pod.
impl Draw {
    fn pod(&mut self) -> Pod {
        if self.chance(0.15) {
            let (preset, accelerators, ports) = self.one_of(PRESETS);
            self.set("pod.preset", preset);
            return Pod { accelerators, ports, has_switches: !preset.starts_with("dgx-1") };
        }
        self.fabric();
        let mut pod = Pod {
            accelerators: self.one_of(&[2, 3, 4, 4, 5, 6, 8, 8, 8, 12, 16, 16, 24, 32, 32, 64]),
            ports: self.one_of(&[1, 1, 1, 2, 2, 3, 4, 4, 8]),
            has_switches: true,
        };
        match self.rng.below(10) {
            0..=1 if pod.accelerators >= 4 => self.two_tiers(pod),
            2 => {
                pod.accelerators = pod.accelerators.min(8);
                pod.ports = (pod.accelerators - 1) * self.one_of(&[1, 1, 2]);
                pod.has_switches = false;
                self.set("pod.topology", "direct");
            }
            3 if pod.accelerators >= 4 => {
                self.uneven_links(pod);
                return pod;
            }
            4 if self.chance(0.5) => self.apply("pod.memory_nodes=1|2|4"),
            _ => {}
        }
        self.set("pod.accelerators", pod.accelerators);
        self.set("pod.ports", pod.ports);
        pod
    }

    fn fabric(&mut self) {
        let (fabric, lists): (&str, &[&[&str]]) = self.one_of(&[
            ("ualink", &[UALINK_KEYS, UALINK_200G_KEYS][..]),
            ("ualink-128g", &[UALINK_KEYS, UALINK_128G_KEYS]),
            ("nvlink", &[NVLINK_KEYS]),
            ("sue", &[SUE_KEYS, ETHERNET_KEYS]),
            ("eth-x", &[ETH_X_KEYS, ETHERNET_KEYS]),
            ("ethlink", &[ETHLINK_KEYS, ETHERNET_KEYS]),
        ]);
        self.set("pod.fabric", fabric);
        self.apply("link.rate=200G|400G|800G|800G");
        self.some_of(&lists.concat(), 0.8);
    }

    fn two_tiers(&mut self, pod: Pod) {
        let leaf_size = pod.accelerators / self.one_of(&[2, 2, 4]);
        let uplinks = (leaf_size / self.one_of(&[1, 1, 2, 4])).max(1);
        self.set("pod.topology", "two-tier");
        self.set("pod.leaf_size", leaf_size);
        self.set("pod.uplinks", uplinks);
        if uplinks.is_multiple_of(2) && self.chance(0.3) {
            self.set("pod.spines", 2);
        }
        self.some_of(UPLINK_KEYS, 0.5);
    }

    /// Gives each half of the pod a switch of its own beside a shared one, or gives one half other cables.
    fn uneven_links(&mut self, pod: Pod) {
        let last = pod.accelerators - 1;
        let half = pod.accelerators / 2;
        let lower = format!("0-{}", half - 1);
        let upper = format!("{half}-{last}");
        let ports = pod.ports;
        let links = if self.chance(0.5) {
            format!("{lower} to s0 x{ports},{upper} to s1 x{ports},0-{last} to s2")
        } else {
            let difference = self.one_of(&["rate=400G", "cable=50m medium=optical"]);
            format!("{lower} to s0 x{ports},{upper} to s0 x{ports} {difference}")
        };
        self.set("pod.links", links.replace(' ', "~"));
    }

    /// Adds a fault that holds for the whole run.
    fn fault(&mut self, pod: Pod) {
        let has_spare_port = pod.ports > 1 && pod.has_switches;
        let accelerator = self.rng.below(pod.accelerators);
        let port = self.rng.below(pod.ports);
        match self.rng.below(5) {
            0 if has_spare_port => {
                self.apply("fault.kind=dead-switch,fault.switch=0|1");
                return;
            }
            1 if has_spare_port => self.apply("fault.kind=link-down"),
            2 => self.apply("fault.kind=noisy-link,fault.ber=4e-4|6e-4"),
            3 => {
                self.apply("fault.kind=slow-clock,fault.clock=0.25|0.5|0.8");
                self.set("fault.accelerator", accelerator);
                return;
            }
            _ => self.apply("fault.kind=reduced-width,fault.width=0.5|0.25"),
        }
        self.set("fault.accelerator", accelerator);
        self.set("fault.port", port);
    }
}

/// The workloads.
impl Draw {
    fn traffic(&mut self, table: &str, pod: Pod, transactions: u64) {
        let key = |name: &str| format!("{table}.{name}");
        let kind = self.one_of(&["traffic", "traffic", "traffic", "traffic", "traffic", "kv-cache", "atomic", "fence"]);
        let op = match kind {
            "traffic" => self.one_of(&[
                "write",
                "write",
                "write",
                "read",
                "read",
                "atomic",
                "atomic-no-return",
                "write-immediate",
                "message",
            ]),
            "kv-cache" => "read",
            "atomic" => "atomic",
            _ => "write",
        };
        let size = match op {
            "atomic" | "atomic-no-return" => self.one_of(&[4, 8, 8, 64]),
            "message" => self.one_of(&[8, 64, 256]),
            _ => self.one_of(&[8, 64, 100, 128, 256, 256, 1000, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB]),
        };
        let pattern = self.one_of(&["pair", "permutation", "uniform", "incast", "all-to-all"]);
        let senders = if pattern == "pair" { 2 } else { pod.accelerators };
        self.set(&key("kind"), kind);
        self.set(&key("op"), op);
        self.set(&key("size"), format!("{size}B"));
        self.set(&key("pattern"), pattern);
        self.set(&key("count"), (transactions / senders / size.div_ceil(256)).max(2));

        if kind == "fence" {
            self.apply(&key("fence_every=1|4|16|128"));
            self.apply(&key("fence=quiet|order"));
        } else if self.chance(0.2) {
            self.apply(&key("load=0.05|0.2|0.5|0.7|0.9|1.2"));
        } else if self.chance(0.3) {
            self.apply(&key("outstanding=1|2|8|32|256"));
        }
        if op.starts_with("atomic") && self.chance(0.3) {
            self.apply(&key("operator=swap|max|xor"));
        }
        if matches!(op, "read" | "write") && self.chance(0.2) {
            self.apply(&key("engine=cores|copy"));
        }
        let aligned = size.next_power_of_two();
        match self.rng.below(12) {
            0 => self.set(&key("span"), format!("{aligned}B")),
            1 => self.set(&key("span"), format!("{}B", aligned * 4096)),
            2 => self.set(&key("stride"), format!("{}B", aligned * 16)),
            3 => self.set(&key("address"), format!("{}B", aligned.min(72))),
            4 => self.set(&key("targets"), "accelerators"),
            _ => {}
        }
    }

    fn mix(&mut self, pod: Pod, transactions: u64) {
        let second_share = self.between(1, 8);
        self.traffic("mix.a", pod, transactions / 2);
        if self.chance(0.25) {
            self.collective("mix.b", pod, transactions / 2);
        } else {
            self.traffic("mix.b", pod, transactions / 2 / second_share);
        }
    }

    fn collective(&mut self, table: &str, pod: Pod, transactions: u64) {
        let key = |name: &str| format!("{table}.{name}");
        self.apply(&key(
            "collective=all-reduce|all-reduce|all-reduce|all-gather|reduce-scatter|all-to-all|all-to-all|broadcast|\
             reduce|gather|scatter|send-recv|barrier",
        ));
        self.apply(&key("algorithm=auto|auto|auto|ring|ring|tree|direct|one-shot|two-shot|in-network"));
        if self.chance(0.1) {
            self.apply(&key("op=read"));
        }
        let count = self.one_of(&[1, 1, 1, 3]);
        self.set(&key("count"), count);

        // A one-shot all-reduce sends the whole buffer to every peer.
        let is_one_shot = self.settings.contains(&key("algorithm=one-shot"));
        let copies = if is_one_shot { pod.accelerators } else { 2 };
        let mut size = (transactions * 256 / pod.accelerators / copies / count).max(KIB);
        if self.chance(0.15) {
            size = self.between(KIB, size);
        }
        let size = if self.chance(0.7) { 1 << size.ilog2() } else { size };
        self.set(&key("size"), format!("{size}B"));
        if table == "workload" {
            self.some_of(COLLECTIVE_KEYS, 1.0);
        }
    }

    fn mixture_of_experts(&mut self, pod: Pod, transactions: u64) {
        let hidden = self.one_of(&[1024, 4096, 7168]);
        let top_k = self.one_of(&[2, 4, 8]);
        let experts = pod.accelerators * self.one_of(&[4, 8, 32]);
        let transactions_per_token = 3 * hidden * top_k.min(pod.accelerators) / 256;
        self.set("workload.kind", "moe");
        self.set("workload.hidden", hidden);
        self.set("workload.top_k", top_k);
        self.set("workload.experts", experts);
        self.set("workload.tokens", (transactions / pod.accelerators / transactions_per_token).max(4));
        self.some_of(MOE_KEYS, 1.2);
    }

    fn transformer(&mut self, pod: Pod, transactions: u64) {
        let divides = |parts: &u64| pod.accelerators.is_multiple_of(*parts);
        let tensor = self.one_of(&Vec::from_iter([1, 2, 4, 8].into_iter().filter(divides)));
        let pipeline = self.one_of(&Vec::from_iter([1, 2].into_iter().filter(|stages| divides(&(tensor * stages)))));
        let replicas = pod.accelerators / tensor / pipeline;
        // The gradients of a layer are some 24 bytes for the square of the hidden size.
        let max_hidden = (transactions as f64 * 256.0 / 96.0 / replicas as f64).sqrt() as u64;
        let hidden = (1 << max_hidden.ilog2()).max(128);
        self.apply("workload.kind=transformer,workload.layers=2,workload.heads=8,workload.kv_heads=8");
        self.apply("workload.mode=training|training|prefill|decode,workload.vocabulary=1024,workload.micro_batch=1");
        self.apply("workload.tflops=5|50|500,workload.roofline_bandwidth=500GB/s|8TB/s");
        self.set("workload.hidden", hidden);
        self.set("workload.feed_forward", 4 * hidden);
        self.set("workload.sequence", (transactions * 2 / pod.accelerators / hidden).next_multiple_of(8).max(8));
        self.set("workload.tensor_parallel", tensor);
        self.set("workload.pipeline_parallel", pipeline);
        self.set("workload.data_parallel", replicas);
        self.set("workload.batch", 2 * replicas);
        if replicas.is_multiple_of(2) && self.chance(0.3) {
            self.apply("workload.experts=8,workload.shared_experts=0|1,workload.expert_parallel=2");
        }
        self.some_of(COLLECTIVE_KEYS, 0.7);
    }
}
