//! What each default rests on. Any default of the hardware that is not listed here is assumed.

/// By a protocol's own documents.
const SPECIFIED: &[&str] = &[
    "link.rate",
    "link.fec",
    "ualink.lane_rate",
    "ualink.interleave",
    "ualink.ordering",
    "ualink.replay_buffer",
    "sue.ports_per_instance",
    "sue.ordering",
    "sue.pdu_limit",
    "sue.partitions",
    "eth-x.header",
    "ethernet.lane_rate",
    "ethernet.packing",
];

/// By a vendor, or in a measurement.
const PUBLISHED: &[&str] = &[
    "link.module_latency",
    "switch.latency",
    "switch.cut_through",
    "ualink-128g.lanes",
    "ualink-128g.lane_rate",
    "nvlink.generation",
    "sue.bridge_latency",
    "eth-x.pdu_limit",
    "ethernet.phy_latency",
];

/// To measurements of real hardware.
const FITTED: &[&str] = &["nvlink.flit_overhead", "nvlink.extended_writes", "nvlink.extended_responses"];

/// Defaults that every fabric has, and that only these protocols' vendors have published.
const PUBLISHED_FOR: &[(&str, &str)] = &[("nvlink", "switch.in_network")];

/// They say what to simulate, and claim nothing.
const CHOICES: &[&str] = &[
    "seed",
    "fidelity",
    "pod.",
    "workload.",
    "mix.",
    "program.",
    "fault.",
    "link.ber",
    "link.burst_length",
    "link.medium",
    "endpoint.atomics",
    "ualink.security",
    "management.virtual_pods",
];

/// Defaults that every fabric has, and that these protocols do not specify.
const ASSUMED_FOR: &[(&str, &str)] = &[
    ("nvlink", "link.fec"),
    ("nvlink", "link.rate"),
    ("ualink-128g", "link.rate"),
    ("ualink-128g", "ualink.replay_buffer"),
    ("ethlink", "link.fec"),
    ("ethlink", "ethernet.phy_latency"),
];

pub fn of_default(protocol: &str, key: &str) -> &'static str {
    match () {
        () if ASSUMED_FOR.contains(&(protocol, key)) => "assumed",
        () if SPECIFIED.contains(&key) => "specified",
        () if PUBLISHED.contains(&key) || PUBLISHED_FOR.contains(&(protocol, key)) => "published",
        () if FITTED.contains(&key) => "fitted",
        () if CHOICES.iter().any(|start| key.starts_with(start)) => "chosen",
        () => "assumed",
    }
}
