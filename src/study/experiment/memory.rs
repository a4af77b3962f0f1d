//! Estimates the memory that a run will take at its peak.
//!
//! The constants are fitted to the peak resident memory of runs on the six built-in fabrics.

use std::collections::BTreeSet;

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::Op;
use flitwise_protocol::Family;
use flitwise_simulator::flow;
use flitwise_workload::keys::{COUNT, OP, SIZE, STRIDE};

use super::latency_question::bytes_in_round_trip;
use super::ready::Experiment;
use super::workloads::WorkloadInstance;
use crate::scenario::{Error, Fidelity};
use crate::study::memory_budget::{self, Reservation, describe_bytes};
use crate::study::options::Options;

/// The program itself, with the statistics of a run.
const BASE_BYTES: f64 = 24e6;
/// A link of a node and the switch port that it leads to, at `flit` and `wire`.
const LINK_BYTES: f64 = 12e3;
/// A transaction in flight, without its data.
const TRANSACTION_BYTES: f64 = 300.0;
/// What a transaction takes for each byte of its payload, since a long one is several flits or records.
const TRANSACTION_BYTES_PER_BYTE: f64 = 0.25;
/// What a transaction takes in addition on a flit fabric, if its source has many peers.
const FLIT_SCATTERED_BYTES: f64 = 130.0;
/// The same on an Ethernet fabric, where such a transaction has a frame to itself.
const ETHERNET_SCATTERED_BYTES: f64 = 400.0;
/// A source with at least this many peers rarely has two transactions in a row for one of them.
const MIN_SCATTERED_PEERS: f64 = 16.0;
/// A posted write is forgotten before a round trip has passed, so a copy has only this share of its window in flight.
const POSTED_SHARE: f64 = 0.45;
/// What a source and a target keep about each other, however many stacks they have.
const PAIR_BYTES: f64 = 150.0;
/// What one stack of a flit fabric keeps about one peer.
const FLIT_PEER_BYTES: f64 = 50.0;
/// What one stack of an Ethernet fabric keeps about one peer, which includes its queues and its connections.
const ETHERNET_PEER_BYTES: f64 = 350.0;
/// A link of a node, at `flow`.
const FLOW_LINK_BYTES: f64 = 400.0;
/// What a link takes in addition for steady traffic, whose rates have routes and a solver of their own.
const STEADY_LINK_BYTES: f64 = 750.0;
/// A sender of steady traffic and one of its targets, at `flow`.
const FLOW_PAIR_BYTES: f64 = 160.0;
/// An open operation, at `flow`.
const FLOW_OPERATION_BYTES: f64 = 550.0;
/// A rank of a cluster, with its links and its share of the patterns of traffic.
const CLUSTER_RANK_BYTES: f64 = 3000.0;

/// `wire` keeps the contents of memory in blocks of this size.
const BLOCK_BYTES: f64 = 256.0;
/// The blocks in this many bytes of addresses share a table.
const PAGE_BYTES: f64 = 4096.0;
const PAGE_TABLE_BYTES: f64 = 160.0;
/// At `wire`, a collective keeps its values this many times: in its buffers, and in order to check them.
const COPIES_OF_VALUES: f64 = 2.0;

/// A load up to this is taken to be carried, so that no more is in flight than arrives in a round trip.
const MAX_CARRIED_LOAD: f64 = 0.7;
/// The peers of this many senders stand for those of all.
const SURVEYED_SENDERS: usize = 8;
/// It takes time to find out who talks to whom. That is skipped if all pairs together would take less than this.
const MIN_SURVEYED_BYTES: f64 = 64e6;

/// One use of memory.
struct Part {
    bytes: f64,
    /// What the memory holds.
    holds: &'static str,
    /// The changes that would make it smaller.
    remedy: String,
}

/// Who a workload's senders send to.
#[derive(Clone, Copy)]
struct Reach {
    senders: f64,
    /// The mean number of targets of a sender.
    peers: f64,
    /// The number of nodes that are the target of any sender.
    targets: f64,
}

impl Experiment {
    /// Refuses a run that cannot fit in the memory that the process may use. Otherwise it waits until the other runs of
    /// the study leave room. Keep the reservation until the run has ended.
    pub fn reserve_memory(&self, options: &Options) -> Result<Reservation, Error> {
        let parts = self.memory_parts();
        let bytes = BASE_BYTES + parts.iter().map(|part| part.bytes).sum::<f64>();
        if let Some(limit) = memory_budget::exceeded_limit(bytes as u64) {
            let largest = parts.iter().max_by(|a, b| a.bytes.total_cmp(&b.bytes)).expect("a run has links");
            let cause = format!(
                "this run needs about {} of memory, and {limit}; {} of that is for {}",
                describe_bytes(bytes as u64),
                describe_bytes(largest.bytes as u64),
                largest.holds
            );
            let mut remedy = largest.remedy.clone();
            if self.fidelity != Fidelity::Flow && self.obstacle_to_flow().is_none() {
                remedy += "; `fidelity = \"flow\"` needs far less, and has no latencies";
            }
            return Err(Diagnostic::new(cause, remedy).into());
        }
        Ok(options.memory.reserve(bytes as u64))
    }

    fn memory_parts(&self) -> Vec<Part> {
        let links = self.pod.wiring.ports() as f64;
        let mut link_keys = String::from("lower `pod.accelerators` or `pod.ports`");
        if self.pod.main().capabilities.links_per_port > 1 {
            link_keys += ", or `link.rate`, since each port is several links";
        }
        if self.cluster.is_some() {
            let ranks = Part {
                bytes: f64::from(self.ranks()) * CLUSTER_RANK_BYTES,
                holds: "the ranks",
                remedy: "lower `cluster.pods`".into(),
            };
            return vec![
                ranks,
                Part {
                    bytes: links * (FLOW_LINK_BYTES + STEADY_LINK_BYTES),
                    holds: "the links of a pod",
                    remedy: link_keys,
                },
            ];
        }
        if self.fidelity == Fidelity::Flow {
            return self.memory_parts_at_flow(link_keys);
        }

        let reaches = Vec::from_iter(self.workloads.iter().map(|workload| (workload, self.reach(workload))));
        let mut parts = vec![
            Part { bytes: links * LINK_BYTES, holds: "the links", remedy: link_keys },
            Part {
                bytes: self.bytes_in_flight(&reaches),
                holds: "the transactions in flight",
                remedy: "lower `endpoint.outstanding`, `pod.accelerators` or `pod.ports`".into(),
            },
            Part {
                bytes: self.bytes_of_pairs(&reaches),
                holds: "what each port keeps about each of its peers",
                remedy: "lower `pod.accelerators` or `pod.ports`, or choose a `workload.pattern` with fewer peers"
                    .into(),
            },
        ];
        if self.fidelity == Fidelity::Wire {
            parts.push(Part {
                bytes: reaches.iter().map(|&(workload, reach)| self.bytes_written(workload, reach)).sum(),
                holds: "the contents of the accelerators' memories",
                remedy: format!(
                    "choose `fidelity = \"flit\"`, which keeps none, or lower `{}` or `{}`, or set `workload.span`",
                    self.workloads[0].record.name(&COUNT),
                    self.workloads[0].record.name(&SIZE)
                ),
            });
        }
        parts
    }

    fn memory_parts_at_flow(&self, link_keys: String) -> Vec<Part> {
        let links = self.pod.wiring.ports() as f64;
        let accelerators = f64::from(self.shape.accelerators);
        let pairs: f64 = self.workloads.iter().map(|workload| accelerators * f64::from(workload.info.peers)).sum();
        let mut parts = vec![Part { bytes: links * FLOW_LINK_BYTES, holds: "the links", remedy: link_keys.clone() }];
        if flow::is_steady(self.setup()) {
            parts[0].bytes += links * STEADY_LINK_BYTES;
            let reaches = Vec::from_iter(self.workloads.iter().map(|workload| (workload, self.reach(workload))));
            let at_flit = links * LINK_BYTES + self.bytes_in_flight(&reaches);
            let share_in_probe = (f64::from(flow::MIN_PROBE_ACCELERATORS) / accelerators).min(1.0);
            parts.push(Part { bytes: share_in_probe * at_flit, holds: "the probe", remedy: link_keys });
            let remedy = "lower `pod.accelerators`".into();
            parts.push(Part { bytes: pairs * FLOW_PAIR_BYTES, holds: "the pairs that talk", remedy });
        } else {
            // A sender that has many peers can have an operation open with each of them, such as a flag.
            let of_streams: f64 = self.workloads.iter().map(|workload| self.open_flows(workload)).sum();
            parts.push(Part {
                bytes: if of_streams > 0.0 { of_streams } else { pairs } * FLOW_OPERATION_BYTES,
                holds: "the open operations",
                remedy: "lower `pod.accelerators` or `workload.outstanding`".into(),
            });
        }
        parts
    }

    fn links_per_node(&self) -> f64 {
        self.pod.wiring.ports() as f64 / f64::from(self.shape.nodes)
    }

    fn stacks_per_node(&self) -> f64 {
        self.links_per_node() / self.pod.main().capabilities.ports_per_stack as f64
    }

    fn bytes_per_stack_and_peer(&self) -> f64 {
        match self.scenario.protocol.family {
            Family::Flit => FLIT_PEER_BYTES,
            Family::Ethernet => ETHERNET_PEER_BYTES,
        }
    }

    /// Returns the memory that the pairs take once every accelerator has used every stack to reach every node.
    fn bytes_of_all_pairs(&self) -> f64 {
        let pairs = f64::from(self.shape.accelerators) * f64::from(self.shape.nodes);
        pairs * (PAIR_BYTES + self.stacks_per_node() * self.bytes_per_stack_and_peer())
    }

    /// Finds out who a workload sends to, from a few of the accelerators.
    fn reach(&self, workload: &WorkloadInstance) -> Reach {
        let accelerators = usize::from(self.shape.accelerators);
        let nodes = f64::from(self.shape.nodes);
        let senders = workload.senders().map_or(accelerators as f64, |senders| senders as f64);
        if !workload.info.is_steady && self.bytes_of_all_pairs() < MIN_SURVEYED_BYTES {
            return Reach { senders, peers: nodes, targets: nodes };
        }
        let mut surveyed = 0.0;
        let mut pairs = 0.0;
        let mut targets = BTreeSet::new();
        for from in (0..self.shape.accelerators).step_by(accelerators.div_ceil(SURVEYED_SENDERS)) {
            let peers = Vec::from_iter((0..self.shape.nodes).filter(|&to| workload.talks(from, to)));
            if !peers.is_empty() {
                surveyed += 1.0;
                pairs += peers.len() as f64;
                targets.extend(peers);
            }
        }
        let peers = (pairs / f64::max(surveyed, 1.0)).max(1.0);
        let targets = if targets.len() <= 1 { 1.0 } else { nodes.min(senders * peers) };
        Reach { senders, peers, targets }
    }

    fn bytes_of_pairs(&self, reaches: &[(&WorkloadInstance, Reach)]) -> f64 {
        let mut bytes = 0.0;
        for (workload, reach) in reaches {
            let transactions = workload.transactions(&self.pod);
            let pairs = reach.senders * reach.peers;
            let paths = pairs * self.stacks_per_node();
            bytes += pairs.min(transactions) * PAIR_BYTES + paths.min(transactions) * self.bytes_per_stack_and_peer();
        }
        bytes.min(self.bytes_of_all_pairs())
    }

    fn bytes_in_flight(&self, reaches: &[(&WorkloadInstance, Reach)]) -> f64 {
        let main = self.pod.main();
        let ports = self.links_per_node() / main.capabilities.links_per_port as f64;
        let tags = ports * f64::from(main.hardware.outstanding);
        let mut transactions = 0.0;
        let mut bytes = 0.0;
        for (workload, reach) in reaches {
            let info = &workload.info;
            let size = workload.transaction_bytes(&self.pod) as f64;
            let mut bytes_of_sender = (tags * size).min(ports * main.hardware.outstanding_bytes.0 as f64);
            if let Some(limit) = info.max_outstanding {
                bytes_of_sender = bytes_of_sender.min(limit as f64 * info.operation_size.0 as f64);
            }
            if let Some(offer) = info.offer
                && offer.load * reach.senders / reach.targets <= MAX_CARRIED_LOAD
            {
                bytes_of_sender = bytes_of_sender.min(offer.load * bytes_in_round_trip(&self.pod) as f64);
            }
            if main.capabilities.posting.is_some() && info.operation_size.0 as f64 > size {
                bytes_of_sender *= POSTED_SHARE;
            }
            let in_flight = (reach.senders * bytes_of_sender / size).min(workload.transactions(&self.pod));
            transactions += in_flight;
            bytes += in_flight * self.bytes_per_transaction(workload, *reach);
        }
        // The workloads share the tags.
        bytes * (tags * f64::from(self.shape.accelerators) / transactions).min(1.0)
    }

    fn bytes_per_transaction(&self, workload: &WorkloadInstance, reach: Reach) -> f64 {
        let size = workload.transaction_bytes(&self.pod) as f64;
        let mut bytes = TRANSACTION_BYTES + size * TRANSACTION_BYTES_PER_BYTE;
        if reach.peers >= MIN_SCATTERED_PEERS && workload.info.operation_size.0 as f64 <= size {
            bytes += match self.scenario.protocol.family {
                Family::Flit => FLIT_SCATTERED_BYTES,
                Family::Ethernet => ETHERNET_SCATTERED_BYTES,
            };
        }
        if self.fidelity == Fidelity::Wire {
            bytes += size;
        }
        bytes
    }

    /// Returns the memory that holds what a workload has written, at `wire`.
    fn bytes_written(&self, workload: &WorkloadInstance, reach: Reach) -> f64 {
        let WorkloadInstance { info, record, .. } = workload;
        let extent = info.extent as f64;
        let Some(count) = workload.count() else {
            let payload = info.payload.unwrap_or_default().0 as f64;
            return COPIES_OF_VALUES * payload.min(extent * reach.targets);
        };
        if record.recorded(&OP) == Some(Op::Read) {
            return 0.0;
        }
        // All senders use the same addresses at a target.
        let operations = count as f64 / reach.peers;
        let size = info.operation_size.0 as f64;
        let stride = record.recorded(&STRIDE).map_or(size, |stride| stride.0 as f64);
        let covered = |granule: f64| (size + operations * stride.min(size.max(granule))).min(extent);
        reach.targets * (covered(BLOCK_BYTES) + covered(PAGE_BYTES) / PAGE_BYTES * PAGE_TABLE_BYTES)
    }

    /// Returns how many of a workload's operations are open at once at `flow`, if it is a stream of equal operations.
    fn open_flows(&self, workload: &WorkloadInstance) -> f64 {
        let (Some(count), Some(senders)) = (workload.count(), workload.senders()) else { return 0.0 };
        let info = &workload.info;
        let per_round_trip = bytes_in_round_trip(&self.pod).div_ceil(info.operation_size.0);
        senders as f64 * count.min(info.max_outstanding.unwrap_or(u64::MAX)).min(per_round_trip) as f64
    }
}
