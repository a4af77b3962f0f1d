//! Finds what limited a run, from averages over the whole run.

use flitwise_base::support::text::counted;
use flitwise_base::topology::keys::LINK_RATE;
use flitwise_base::units::Bytes;
use flitwise_protocol::hardware::endpoint;
use flitwise_simulator::pod::{LatencyPart, Outcome, Phase, TimeSummary};
use flitwise_workload::keys::{ROOFLINE_BANDWIDTH, TFLOPS};
use serde::Serialize;

use super::load::Load;
use super::operations::LatencyParts;
use super::ports::PortFigures;
use super::workload::{WorkloadFigures, WorkloadRun};
use crate::scenario::Fidelity;
use crate::study::experiment::Experiment;

/// A pipeline's bubble is worth more attention than its compute if it takes this share of a step.
const LARGE_BUBBLE: f64 = 0.25;

/// A resource is saturated if it is in use for at least this share of a run.
const SATURATED: f64 = 0.8;

/// Flow control limits a run if it blocks some virtual channel for at least this share of the time.
const MIN_BLOCKED_SHARE: f64 = 0.25;

/// Replays limit a run if they make up at least this share of the mean latency.
const MIN_REPLAY_SHARE_OF_LATENCY: f64 = 0.25;

#[derive(Clone, Debug, Serialize)]
pub struct Bottleneck {
    pub kind: BottleneckKind,
    /// The evidence, as a sentence.
    pub detail: String,
    /// The change that would help most, as the object of a sentence. It is `None` if the rules cannot tell.
    pub advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BottleneckKind {
    Fault,
    Compute,
    /// Kernels wait for the accelerator's own memory.
    MemoryBandwidth,
    OfferedLoad,
    /// A target's memory is too slow for the accesses that arrive over the fabric.
    Memory,
    Replay,
    HotPort,
    Link,
    /// The NICs of a cluster.
    Nic,
    /// The links between the switches of a cluster's network.
    Uplink,
    Credits,
    Outstanding,
    Software,
    Latency,
    Stack,
    Unknown,
}

impl Bottleneck {
    pub fn is_known(&self) -> bool {
        !matches!(self.kind, BottleneckKind::Unknown)
    }
}

impl BottleneckKind {
    /// Returns the name that tables print.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fault => "fault",
            Self::Compute => "compute",
            Self::MemoryBandwidth => "memory bandwidth",
            Self::OfferedLoad => "offered load",
            Self::Memory => "target memory",
            Self::Replay => "link replay",
            Self::HotPort => "hot port",
            Self::Link => "link rate",
            Self::Nic => "NICs",
            Self::Uplink => "uplinks",
            Self::Credits => "credits",
            Self::Outstanding => "outstanding limit",
            Self::Software => "software",
            Self::Latency => "latency",
            Self::Stack => "protocol stack",
            Self::Unknown => "unknown",
        }
    }
}

/// The conclusion of a rule that applies.
struct Diagnosis {
    kind: BottleneckKind,
    detail: String,
}

impl Diagnosis {
    fn new(kind: BottleneckKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}

/// Some rules are tried twice: strictly before the saturation of links is considered, and leniently after it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Strictness {
    Strict,
    Lenient,
}

/// The measurements that the rules look at. Each rule is a method that returns a [`Diagnosis`] if it applies.
pub struct Evidence<'a> {
    pub experiment: &'a Experiment,
    pub outcome: &'a Outcome,
    pub ports: &'a [PortFigures],
    /// The workload that finished last. Rules about a workload look only at this one.
    pub workload: &'a WorkloadRun<'a>,
    pub workload_figures: &'a WorkloadFigures,
}

impl Evidence<'_> {
    /// Applies the rules in order, and takes the first that holds. A run that stalled or took no time has no
    /// bottleneck.
    pub fn bottleneck(&self) -> Option<Bottleneck> {
        if self.outcome.stalled || self.outcome.end.0 == 0 {
            return None;
        }
        let Diagnosis { kind, mut detail } = self
            .failed_operations()
            .or_else(|| self.compute())
            .or_else(|| self.offered_load(Strictness::Strict))
            .or_else(|| self.target_memory())
            .or_else(|| self.replay(Strictness::Strict))
            // A link that packs its frames is never idle, so this rule must come before the one for busy links.
            .or_else(|| self.outstanding_limit(Strictness::Strict))
            .or_else(|| self.busy_link())
            .or_else(|| self.degraded_link())
            .or_else(|| self.credits())
            .or_else(|| self.outstanding_limit(Strictness::Lenient))
            .or_else(|| self.offered_load(Strictness::Lenient))
            .or_else(|| self.replay(Strictness::Lenient))
            .or_else(|| self.software())
            .or_else(|| self.stack())
            .or_else(|| self.latency())
            .unwrap_or_else(|| self.unknown());
        if let Some(shortfall) = self.workload_figures.load.and_then(Load::shortfall) {
            detail = format!("{shortfall}; {detail}");
        }
        let advice = self.advice(kind);
        Some(Bottleneck { kind, detail, advice })
    }

    /// Says whether the longest path spends more time in its cables than in its switches and its target.
    fn cables_outweigh_devices(&self) -> bool {
        let hardware = &self.experiment.pod.main().hardware;
        let in_switches = hardware.switch_latency * hardware.pod.hops.into();
        hardware.budget.path_propagation * 2 > in_switches * 2 + hardware.endpoint_latency
    }

    fn advice(&self, kind: BottleneckKind) -> Option<String> {
        let info = &self.workload.instance.info;
        let has_kernel_rates = info.job.as_ref().is_some_and(|job| job.uses_kernel_rates);
        let has_roofline = info.memory_bound_share.is_some() && !has_kernel_rates;
        let job = self.workload_figures.graph.job.as_ref();
        let has_large_bubble = job.is_some_and(|job| job.step_split_ns.bubble > LARGE_BUBBLE * job.step_ns);
        let names = self.workload.instance.record.names();
        let advice = match kind {
            BottleneckKind::Compute if has_large_bubble => {
                "a smaller bubble in the pipeline, from more micro-batches, fewer stages or an interleaved schedule"
            }
            BottleneckKind::Compute if has_roofline => &format!("more `{}`", names.of(&TFLOPS)),
            BottleneckKind::Compute => "accelerators that compute faster",
            BottleneckKind::MemoryBandwidth if has_kernel_rates => {
                "more `accelerator.memory_bandwidth` or a larger micro-batch, and not more TFLOP/s"
            }
            BottleneckKind::MemoryBandwidth => {
                &format!("more `{}`, and not more TFLOP/s", names.of(&ROOFLINE_BANDWIDTH))
            }
            BottleneckKind::Memory => "more `endpoint.memory_bandwidth`",
            BottleneckKind::Replay if self.experiment.pod.all().all(|port| port.hardware.ber == 0.0) => {
                "removing the fault, or whatever else makes the fabric lose traffic"
            }
            BottleneckKind::Replay => "a lower `link.ber`, or a stronger `link.fec`",
            BottleneckKind::HotPort => "spreading the traffic over more links or targets",
            BottleneckKind::Link if self.experiment.pod.classes().len() > 1 => {
                "more links where they are busy, or a higher rate for those: `link.rate`, `uplink.rate`, or `rate=` in \
                 `pod.links`"
            }
            BottleneckKind::Link if self.experiment.value(&LINK_RATE).is_none() => {
                "more links, or a higher `rate=`, in `pod.links`"
            }
            BottleneckKind::Link => "more `pod.ports`, or a higher `link.rate`",
            BottleneckKind::Credits => "a larger `switch.buffer` or `endpoint.buffer`",
            BottleneckKind::Outstanding if self.fills_workload_limit(Strictness::Lenient) => {
                &format!("a higher `{}`", names.written("workload.outstanding"))
            }
            BottleneckKind::Outstanding => "a higher `endpoint.outstanding` or `endpoint.outstanding_bytes`",
            BottleneckKind::Software => "lower costs in `[software]`, or fewer and larger collectives",
            BottleneckKind::Latency if self.cables_outweigh_devices() => {
                "a shorter round trip, above all shorter cables or quicker optical modules"
            }
            BottleneckKind::Latency => "a shorter round trip, above all a lower `switch.latency` or `endpoint.latency`",
            BottleneckKind::Stack => {
                "more data in flight: a higher `endpoint.outstanding`, or a larger replay buffer, window or credit \
                 limit in the protocol's own settings"
            }
            BottleneckKind::Fault | BottleneckKind::OfferedLoad | BottleneckKind::Unknown => return None,
            BottleneckKind::Nic | BottleneckKind::Uplink => unreachable!("no rule for a pod finds a part of a network"),
        };
        Some(advice.into())
    }

    fn completion_ns(&self) -> f64 {
        self.outcome.end.since_start().as_nanos()
    }

    fn mean_latency_parts(&self) -> Option<LatencyParts> {
        self.workload_figures.whole.latency_split_ns.map(|split| split.mean)
    }

    /// Returns the share of the mean latency that one part takes, or 0 if the latency has no breakdown.
    fn share_of_latency(&self, part: LatencyPart) -> f64 {
        self.mean_latency_parts().map_or(0.0, |parts| parts.share(part))
    }

    /// Returns the share of the run for which each direction of each link was busy.
    fn link_utilisations(&self) -> Vec<f64> {
        match &self.outcome.telemetry.links {
            Some(links) => links.busy_ns.iter().map(|busy| (busy / self.completion_ns()).min(1.0)).collect(),
            None => self.ports.iter().map(|port| port.utilisation).collect(),
        }
    }

    fn max_link_utilisation(&self) -> f64 {
        self.link_utilisations().into_iter().fold(0.0, f64::max)
    }

    fn failed_operations(&self) -> Option<Diagnosis> {
        let failed = self.outcome.phases.iter().map(Phase::failed).sum::<u64>();
        (failed > 0).then(|| Diagnosis::new(BottleneckKind::Fault, format!("{} failed", counted(failed, "operation"))))
    }

    /// Applies if the mean rank computes for longer than its communication is exposed.
    fn compute(&self) -> Option<Diagnosis> {
        let breakdown = self.workload_figures.graph.breakdown_ns?;
        if breakdown.compute < breakdown.exposed_communication || breakdown.compute <= 0.0 {
            return None;
        }
        let mut whole = self.completion_ns();
        let mut exposed = breakdown.exposed_communication;
        let mut waiting = breakdown.waiting;
        if let Some(job) = &self.workload_figures.graph.job {
            whole = job.step_ns;
            waiting = job.step_split_ns.bubble;
            exposed = (whole - breakdown.compute - waiting).max(0.0);
        }
        let share_of_run = |nanos: f64| percent(nanos / whole);
        let detail = format!(
            "the mean rank computes for {} of the time, has exposed communication for {}, and waits for other ranks \
             for {}",
            share_of_run(breakdown.compute),
            share_of_run(exposed),
            share_of_run(waiting)
        );
        // A kernel that waits for its weights is limited by memory bandwidth, though the rank counts as computing.
        Some(match self.workload.instance.info.memory_bound_share {
            Some(share) if share > 0.5 => Diagnosis::new(
                BottleneckKind::MemoryBandwidth,
                format!("{detail}; memory bandwidth limits {} of that compute", percent(share)),
            ),
            _ => Diagnosis::new(BottleneckKind::Compute, detail),
        })
    }

    /// Applies if little is left to do when the last operation is due. Large operations and short runs pass only the
    /// lenient test.
    fn offered_load(&self, strictness: Strictness) -> Option<Diagnosis> {
        let Load { offered, settled, .. } = self.workload_figures.load?;
        let detail = match settled {
            Some(false) => return None,
            Some(true) => format!("the fabric keeps up with a load of {offered}"),
            None => format!(
                "the run is too short or too unsteady to tell whether the fabric keeps up with a load of {offered}"
            ),
        };
        let operations = &self.workload.operations;
        let applies = match operations.latency.summary() {
            None => strictness == Strictness::Lenient,
            Some(TimeSummary { min: min_latency, .. }) => {
                let arrival_time = operations.last_due.since_start();
                let slack = match strictness {
                    Strictness::Strict => arrival_time / 50 + min_latency + min_latency / 4,
                    Strictness::Lenient => arrival_time / 8 + min_latency * 3,
                };
                operations.end.since_start() <= arrival_time + slack && arrival_time >= min_latency * 2
            }
        };
        applies.then(|| Diagnosis::new(BottleneckKind::OfferedLoad, detail))
    }

    /// Applies if accesses from the fabric saturate the memory of some node.
    fn target_memory(&self) -> Option<Diagnosis> {
        let utilisation = |(id, &bytes): (u16, &u64)| {
            let rate = self.experiment.pod.of_node(id).hardware.memory_bandwidth;
            (id, rate.time_to_send(Bytes(bytes)).as_nanos() / self.completion_ns())
        };
        let utilisations = (0..).zip(&self.outcome.telemetry.memory_bytes).map(utilisation);
        let (id, busy) = utilisations.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let detail = format!("the memory of accelerator {id} is busy for {} of the time", percent(busy));
        (busy >= SATURATED).then(|| Diagnosis::new(BottleneckKind::Memory, detail))
    }

    /// Applies if a link that a fault has slowed is saturated at its reduced rate.
    fn degraded_link(&self) -> Option<Diagnosis> {
        self.experiment.faults.plan.slowed.iter().find_map(|&(end, rate_left)| {
            let port =
                self.ports.iter().find(|port| port.sender == end && port.utilisation >= SATURATED * rate_left)?;
            let in_use = percent((port.utilisation / rate_left).min(1.0));
            let detail =
                format!("a fault leaves {end} with {} of its rate, and {in_use} of that is in use", percent(rate_left));
            Some(Diagnosis::new(BottleneckKind::Fault, detail))
        })
    }

    /// Applies if replays take a large share of the bytes or of the latency.
    fn replay(&self, strictness: Strictness) -> Option<Diagnosis> {
        let min_share_of_bytes = match strictness {
            Strictness::Strict => 0.2,
            Strictness::Lenient => 0.03,
        };
        let usage = &self.outcome.usage;
        let of_bytes = usage.retransmitted as f64 / usage.total().max(1) as f64;
        let of_latency = self.share_of_latency(LatencyPart::Replay);
        let detail =
            format!("replays are {} of the bytes sent, and {} of the latency", percent(of_bytes), percent(of_latency));
        (of_bytes >= min_share_of_bytes || of_latency >= MIN_REPLAY_SHARE_OF_LATENCY)
            .then(|| Diagnosis::new(BottleneckKind::Replay, detail))
    }

    /// Applies if some link is saturated. That link is a hot port if the senders, which it holds back, have at least
    /// twice as many links as are nearly as busy as it.
    fn busy_link(&self) -> Option<Diagnosis> {
        let utilisations = self.link_utilisations();
        // `max_by` returns the last of equal items, so reversing makes the first link win a tie.
        let (busiest, &max) = utilisations.iter().enumerate().rev().max_by(|a, b| a.1.total_cmp(b.1))?;
        if max < SATURATED {
            return None;
        }
        let nearly_as_busy = utilisations.iter().filter(|&&utilisation| utilisation >= SATURATED * max).count();
        if 2 * nearly_as_busy > self.outcome.sender_links {
            let detail = format!("the links in use are busy for up to {} of the time", percent(max));
            return Some(Diagnosis::new(BottleneckKind::Link, detail));
        }
        let link = match &self.outcome.telemetry.links {
            Some(links) => links.busiest.clone(),
            None => format!("the link from {} to {}", self.ports[busiest].sender, self.ports[busiest].receiver),
        };
        let detail = format!("{link} is busy for {} of the time, and most others for less", percent(max));
        Some(Diagnosis::new(BottleneckKind::HotPort, detail))
    }

    /// Applies if some port often waits for credits or is paused.
    fn credits(&self) -> Option<Diagnosis> {
        let port = self.ports.iter().rev().max_by(|a, b| a.held_ns().total_cmp(&b.held_ns()))?;
        let blocked = port.held_ns() / self.completion_ns();
        let state = if port.vcs.iter().any(|vc| vc.pauses > 0) { "is paused" } else { "waits for credits" };
        let detail = format!("{} {state} for {} of the time", port.sender, percent(blocked));
        (blocked >= MIN_BLOCKED_SHARE).then(|| Diagnosis::new(BottleneckKind::Credits, detail))
    }

    /// Returns whether the senders need nearly all of `workload.outstanding`, by Little's law. The strict test asks
    /// whether they would even if nothing queued.
    fn fills_workload_limit(&self, strictness: Strictness) -> bool {
        let WorkloadRun { instance, operations, senders, end, .. } = self.workload;
        let Some(limit) = instance.info.max_outstanding else { return false };
        let Some(TimeSummary { min: min_latency, mean: mean_latency, .. }) = operations.latency.summary() else {
            return false;
        };
        let latency = match strictness {
            Strictness::Strict => min_latency,
            Strictness::Lenient => mean_latency,
        };
        let in_flight = operations.completed as f64 * latency.0 as f64 / end.0 as f64 / *senders as f64;
        in_flight >= SATURATED * limit as f64
    }

    /// Applies if the workload or the endpoint allows too few outstanding requests to cover the round trip.
    fn outstanding_limit(&self, strictness: Strictness) -> Option<Diagnosis> {
        let detail = if self.fills_workload_limit(strictness) {
            let limit = self.workload.instance.info.max_outstanding?;
            format!("each sender has reached the workload's `outstanding` limit of {limit}, and waits for responses")
        } else if self.workload.operations.latency.count() > 0 && self.experiment.is_limited_by_tags(self.outcome) {
            let tags = self.experiment.pod.main().hardware.outstanding;
            let bytes = self
                .experiment
                .value(&endpoint::OUTSTANDING_BYTES)
                .map_or(String::new(), |bytes| format!(" or {bytes}"));
            format!("a port may have {tags} transactions{bytes} in flight, which does not cover the round trip")
        } else {
            return None;
        };
        Some(Diagnosis::new(BottleneckKind::Outstanding, detail))
    }

    /// Applies by elimination, if the workload has collectives or expert kernels whose costs are not negligible.
    fn software(&self) -> Option<Diagnosis> {
        let info = &self.workload.instance.info;
        let software = &self.experiment.collectives.software;
        let negligible = self.outcome.fastest_round_trip.unwrap_or(self.experiment.pod.main().hardware.round_trip) / 4;
        let payers = if info.plans.is_some() && software.costs_more_than(negligible) {
            "collectives"
        } else if info.has_expert_kernels && software.experts.cost_more_than(negligible) {
            "expert kernels"
        } else {
            return None;
        };
        let detail = format!("nothing in the fabric is saturated, and the {payers} pay the costs in `[software]`");
        Some(Diagnosis::new(BottleneckKind::Software, detail))
    }

    /// Applies by elimination, if traffic that always has more to send waits at its source or its target.
    fn stack(&self) -> Option<Diagnosis> {
        let is_steady = self.workload.instance.info.is_steady
            && self.completion_ns() > 8.0 * self.outcome.fastest_round_trip?.as_nanos();
        let waiting = self.share_of_latency(LatencyPart::SourceWait) + self.share_of_latency(LatencyPart::Target);
        let detail = "the links have spare capacity, but operations wait in a protocol stack for a replay buffer, a \
                      window, end-to-end credits or a die-to-die link";
        (is_steady && waiting > 0.3).then(|| Diagnosis::new(BottleneckKind::Stack, detail))
    }

    /// Applies if the links are mostly idle and operations hardly queue.
    fn latency(&self) -> Option<Diagnosis> {
        let fastest = self.outcome.fastest_round_trip?.as_nanos();
        let utilisation = self.max_link_utilisation();
        let mean = self.mean_latency_parts().map_or(fastest, |parts| parts.total());
        let detail = format!(
            "no port is busy for more than {} of the time, and the run waits for one round trip after another, each of \
             {fastest:.0} ns or more",
            percent(utilisation.max(0.01))
        );
        (utilisation < 0.5 && mean <= 2.5 * fastest).then(|| Diagnosis::new(BottleneckKind::Latency, detail))
    }

    fn unknown(&self) -> Diagnosis {
        let utilisation = percent(self.max_link_utilisation());
        let mut detail = format!(
            "no single resource limits most of the run, and the busiest link is in use for {utilisation} of it"
        );
        if self.experiment.fidelity == Fidelity::Flow {
            detail += "; a smaller run at the `flit` fidelity can tell more";
        }
        Diagnosis::new(BottleneckKind::Unknown, detail)
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
