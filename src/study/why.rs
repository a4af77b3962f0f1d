//! What limited a run, and where its latency went. These types are the JSON format, field for field.

use serde::{Serialize, Serializer};

use super::experiment::Experiment;
use super::figures::Figures;
use super::load::Load;
use super::telemetry::PortFigures;
use crate::scenario::Fidelity;
use flitwise_base::units::Bytes;
use flitwise_simulator::pod::{Outcome, PARTS, Phase, Splits};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct LatencySplit {
    pub mean: Parts,
    /// The mean of the slowest 1%.
    pub slowest: Parts,
}

/// In the order of `PARTS`.
#[derive(Clone, Copy, Debug)]
pub struct Parts(pub [f64; PARTS.len()]);

impl Serialize for Parts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(PARTS.iter().zip(self.0))
    }
}

impl Parts {
    fn place(name: &str) -> usize {
        PARTS.iter().position(|&own| own == name).expect("a part is named as the format names it")
    }

    fn share(&self, name: &str) -> f64 {
        self.0[Self::place(name)] / self.0.iter().sum::<f64>().max(f64::MIN_POSITIVE)
    }
}

impl LatencySplit {
    /// Unless anything `was_resent`, what has passed for a replay was a long time on the line.
    pub fn of(splits: &Splits, was_resent: bool) -> Option<Self> {
        let parts = |among| {
            let mut parts = splits.mean_of_slowest(among)?;
            if !was_resent {
                parts[Parts::place("serialisation")] += std::mem::take(&mut parts[Parts::place("replay")]);
            }
            Some(Parts(parts.map(|nanos| (nanos * 1e3).round() / 1e3)))
        };
        Some(Self { mean: parts(1)?, slowest: parts(100)? })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Bottleneck {
    pub kind: Kind,
    /// The evidence, as a sentence.
    pub detail: String,
    /// What would help most, as the object of a sentence. `None` if the rules cannot tell.
    pub advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Fault,
    Compute,
    MemoryBandwidth,
    OfferedLoad,
    Memory,
    Replay,
    HotPort,
    Link,
    Credits,
    Outstanding,
    Software,
    Latency,
    Stack,
    Unknown,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fault => "fault",
            Self::Compute => "compute",
            Self::MemoryBandwidth => "memory bandwidth",
            Self::OfferedLoad => "offered load",
            Self::Memory => "memory",
            Self::Replay => "replay",
            Self::HotPort => "hot port",
            Self::Link => "link",
            Self::Credits => "credits",
            Self::Outstanding => "outstanding",
            Self::Software => "software",
            Self::Latency => "latency",
            Self::Stack => "stack",
            Self::Unknown => "unknown",
        }
    }
}

/// A resource that is in use for this share of a run has limited it.
const SATURATED: f64 = 0.8;

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// A run, as the rules see it. Each gives its evidence if it applies.
struct Evidence<'a> {
    experiment: &'a Experiment,
    outcome: &'a Outcome,
    figures: &'a Figures,
    /// The workload that ended last, and its operations.
    last: usize,
    own: &'a Phase,
}

impl Bottleneck {
    /// `counted` has the operations of each workload.
    pub fn of(experiment: &Experiment, outcome: &Outcome, figures: &Figures, counted: &[Phase]) -> Option<Self> {
        let last = (0..counted.len()).max_by_key(|&index| outcome.workloads[index].1)?;
        let run = Evidence { experiment, outcome, figures, last, own: &counted[last] };
        let rule = |kind, detail: Option<String>| Some((kind, detail?));
        if outcome.stalled || outcome.end.0 == 0 {
            return None;
        }
        let first = (rule(Kind::Fault, run.fault()).or_else(|| run.compute()))
            .or_else(|| rule(Kind::OfferedLoad, run.offered_load(true)))
            .or_else(|| rule(Kind::Memory, run.memory()))
            .or_else(|| rule(Kind::Replay, run.replay(0.2)))
            // A link that packs its frames is never idle, so this must come before it.
            .or_else(|| rule(Kind::Outstanding, run.outstanding(true)))
            .or_else(|| run.busiest_port())
            .or_else(|| rule(Kind::Fault, run.slowed_link()));
        let (kind, mut detail) = (first.or_else(|| rule(Kind::Credits, run.credits())))
            .or_else(|| rule(Kind::Outstanding, run.outstanding(false)))
            .or_else(|| rule(Kind::OfferedLoad, run.offered_load(false)))
            .or_else(|| rule(Kind::Replay, run.replay(0.03)))
            .or_else(|| rule(Kind::Software, run.software()))
            .or_else(|| rule(Kind::Stack, run.stack()))
            .or_else(|| rule(Kind::Latency, run.latency()))
            .unwrap_or_else(|| (Kind::Unknown, run.nothing()));
        if let Some(shortfall) = run.load().and_then(Load::shortfall) {
            detail = format!("{shortfall}; {detail}");
        }
        let advice = run.advice(kind).map(|advice| experiment.members[last].reword(advice));
        Some(Self { kind, detail, advice })
    }
}

impl Evidence<'_> {
    fn time(&self) -> f64 {
        self.figures.completion_ns
    }

    fn split(&self) -> Option<Parts> {
        LatencySplit::of(&self.own.splits, self.outcome.was_resent()).map(|split| split.mean)
    }

    fn fault(&self) -> Option<String> {
        let failed = self.outcome.phases.iter().map(Phase::failed).sum::<u64>();
        (failed > 0).then(|| format!("{failed} operations failed"))
    }

    fn load(&self) -> Option<Load> {
        self.figures.workloads.get(self.last).map_or(self.figures.load, |workload| workload.load)
    }

    fn advice(&self, kind: Kind) -> Option<&'static str> {
        let member = &self.experiment.members[self.last];
        Some(match kind {
            Kind::Compute if member.info.memory_bound_share.is_some() => "more `workload.tflops`",
            Kind::Compute => "accelerators that compute faster",
            Kind::MemoryBandwidth => "more `workload.roofline_bandwidth`, and not more TFLOP/s",
            Kind::Memory => "more `endpoint.memory_bandwidth`",
            Kind::Replay => "a lower `link.ber`, or a stronger `link.fec`",
            Kind::HotPort => "spreading the traffic over more links or targets",
            Kind::Link => "more `pod.ports`, or a higher `link.rate`",
            Kind::Credits => "a larger `switch.buffer` or `endpoint.buffer`",
            Kind::Outstanding if self.is_limited_by_workload(false) => "a higher `workload.outstanding`",
            Kind::Outstanding => "a higher `endpoint.outstanding` or `endpoint.outstanding_bytes`",
            Kind::Software => "lower costs in `[software]`, or fewer and larger collectives",
            Kind::Latency => "a shorter round trip, above all a lower `switch.latency` or `endpoint.latency`",
            Kind::Stack => {
                "more in flight: `endpoint.outstanding`, or the protocol's own replay buffer, window or credits"
            }
            Kind::Fault | Kind::OfferedLoad | Kind::Unknown => return None,
        })
    }

    /// A kernel that waits for its weights is limited by memory bandwidth, though the rank counts as computing.
    fn compute(&self) -> Option<(Kind, String)> {
        let graph = self.figures.workloads.get(self.last).map_or(&self.figures.graph, |own| &own.graph);
        let time =
            graph.breakdown_ns.filter(|time| time.compute >= time.exposed_communication && time.compute > 0.0)?;
        let [compute, exposed, waiting] =
            [time.compute, time.exposed_communication, time.waiting].map(|part| percent(part / self.time()));
        let split = format!(
            "the mean rank computes for {compute} of the time, has exposed communication for {exposed}, and waits for \
             other ranks for {waiting}"
        );
        Some(match self.experiment.members[self.last].info.memory_bound_share {
            Some(share) if share > 0.5 => {
                (Kind::MemoryBandwidth, format!("{split}; memory bandwidth limits {} of that compute", percent(share)))
            }
            _ => (Kind::Compute, split),
        })
    }

    /// Little is left to do when the last operation falls due. Large operations or a short run need the laxer test.
    fn offered_load(&self, is_strict: bool) -> Option<String> {
        let Load { offered: load, settled, .. } = self.load()?;
        let detail = if settled == Some(false) {
            return None;
        } else if settled.is_some() {
            format!("the fabric keeps up with a load of {load}")
        } else {
            format!("the run is too short or too unsteady to tell whether the fabric keeps up with a load of {load}")
        };
        let Some([least, ..]) = self.own.latency.summary() else {
            return (!is_strict).then_some(detail);
        };
        let offered = self.own.last_due.since_start();
        let slack = if is_strict { offered / 50 + least + least / 4 } else { offered / 8 + least * 3 };
        (self.own.end.since_start() <= offered + slack && offered >= least * 2).then_some(detail)
    }

    fn memory(&self) -> Option<String> {
        let plan = &self.experiment.plan;
        let share = |(id, &bytes): (u16, &u64)| {
            let own = plan.vendors.iter().find(|vendor| vendor.members.contains(&id));
            let rate = own.map_or(&plan.hardware, |vendor| &vendor.hardware).memory_bandwidth;
            (id, rate.time_to_send(Bytes(bytes)).as_nanos() / self.time())
        };
        let (id, busy) = (0..).zip(&self.outcome.gauged.memory_bytes).map(share).max_by(|a, b| a.1.total_cmp(&b.1))?;
        (busy >= SATURATED).then(|| format!("the memory of accelerator {id} is busy for {} of the time", percent(busy)))
    }

    fn slowed_link(&self) -> Option<String> {
        self.experiment.plan.schedule.slowed.iter().find_map(|&(end, left)| {
            let port =
                self.figures.ports.iter().find(|port| port.ends[0] == end && port.utilisation >= SATURATED * left)?;
            let [left, busy] = [left, (port.utilisation / left).min(1.0)].map(percent);
            Some(format!("a fault leaves {end} with {left} of its rate, and {busy} of that is in use"))
        })
    }

    /// `least` is a share of the bytes.
    fn replay(&self, least: f64) -> Option<String> {
        let usage = &self.outcome.usage;
        let resent = usage.retransmitted as f64 / usage.total().max(1) as f64;
        let delay = self.split().map_or(0.0, |parts| parts.share("replay"));
        (resent >= least || delay >= 0.25).then(|| {
            format!("replays are {} of the bytes sent, and {} of the latency", percent(resent), percent(delay))
        })
    }

    /// The share of the run for which each link was busy, one way.
    fn shares(&self) -> Vec<f64> {
        match &self.outcome.gauged.links {
            Some(links) => links.busy_ns.iter().map(|busy| (busy / self.time()).min(1.0)).collect(),
            None => self.figures.ports.iter().map(|port| port.utilisation).collect(),
        }
    }

    /// It is hot if the senders, which it holds back, have twice as many links as are nearly as busy.
    fn busiest_port(&self) -> Option<(Kind, String)> {
        let shares = self.shares();
        let (place, &top) = shares.iter().enumerate().rev().max_by(|a, b| a.1.total_cmp(b.1))?;
        let (as_busy, busy) = (shares.iter().filter(|&&share| share >= SATURATED * top).count(), percent(top));
        let name = self.outcome.gauged.links.as_ref().map(|links| links.busiest.clone()).unwrap_or_else(|| {
            let [own, partner] = self.figures.ports[place].ends;
            format!("the link from {own} to {partner}")
        });
        let (kind, detail) = match 2 * as_busy <= self.outcome.sender_links {
            true => (Kind::HotPort, format!("{name} is busy for {busy} of the time, and most others for less")),
            false => (Kind::Link, format!("the links in use are busy for up to {busy} of the time")),
        };
        (top >= SATURATED).then_some((kind, detail))
    }

    fn credits(&self) -> Option<String> {
        let top: &PortFigures = self.figures.ports.iter().rev().max_by(|a, b| a.held_ns().total_cmp(&b.held_ns()))?;
        let (held, what) = (top.held_ns() / self.time(), top.vcs.iter().any(|vc| vc.pauses > 0));
        let what = if what { "is paused" } else { "waits for credits" };
        (held >= 0.25).then(|| format!("{} {what} for {} of the time", top.ends[0], percent(held)))
    }

    /// By Little's law, whether the senders need nearly all of the workload's own `outstanding`. If `is_strict`, they
    /// would even if nothing queued.
    fn is_limited_by_workload(&self, is_strict: bool) -> bool {
        let limit = self.experiment.members[self.last].settings().and_then(|settings| settings.outstanding);
        let (Some(limit), Some([least, mean, _])) = (limit, self.own.latency.summary()) else { return false };
        let (senders, end) = self.outcome.workloads[self.last];
        let latency = if is_strict { least } else { mean };
        self.own.completed as f64 * latency.0 as f64 / end.0 as f64 / senders as f64 >= SATURATED * limit as f64
    }

    fn outstanding(&self, is_strict: bool) -> Option<String> {
        let Experiment { members, plan, settings, .. } = self.experiment;
        if self.is_limited_by_workload(is_strict) {
            let limit = members[self.last].settings()?.outstanding?;
            return Some(format!(
                "each sender has {limit} in flight, which is the workload's `outstanding`, and waits for the answers"
            ));
        }
        if self.own.latency.count() == 0 || !self.experiment.tags_limited(self.outcome) {
            return None;
        }
        let tags = plan.hardware.outstanding;
        let bytes = settings.endpoint.outstanding_bytes.map_or(String::new(), |bytes| format!(" or {bytes}"));
        Some(format!("a port may have {tags} transactions{bytes} in flight, which does not cover the round trip"))
    }

    fn software(&self) -> Option<String> {
        let is_used = self.experiment.members[self.last].info.plans.is_some();
        let trifle = self.outcome.fastest_round_trip.unwrap_or(self.experiment.plan.hardware.round_trip) / 4;
        (is_used && self.experiment.settings.software.costs_more_than(trifle))
            .then(|| "nothing in the fabric is saturated, and the collectives pay the costs in `[software]`".into())
    }

    /// Operations hardly wait for one another.
    fn latency(&self) -> Option<String> {
        let fastest = self.outcome.fastest_round_trip?.as_nanos();
        let busiest = self.shares().into_iter().fold(0.0, f64::max);
        let mean = self.split().map_or(fastest, |parts| parts.0.iter().sum());
        (busiest < 0.5 && mean <= 2.5 * fastest).then(|| {
            format!(
                "no port is busy for more than {} of the time: it goes on round trips of {fastest:.0} ns or more",
                percent(busiest.max(0.01))
            )
        })
    }

    /// By elimination, for traffic that always has more to send.
    fn stack(&self) -> Option<String> {
        let settings = self.experiment.members[self.last].settings()?;
        let is_steady = matches!(
            settings.kind(),
            flitwise_workload::Kind::Traffic | flitwise_workload::Kind::KvCache | flitwise_workload::Kind::Atomic
        ) && self.time() > 8.0 * self.outcome.fastest_round_trip?.as_nanos();
        let waits = ["source_wait", "target"].map(|part| self.split().map_or(0.0, |parts| parts.share(part)));
        (is_steady && waits[0] + waits[1] > 0.3).then(|| {
            "operations wait in a stack while its ports have room: for a replay buffer, a window, end-to-end credits or a die-to-die link".into()
        })
    }

    fn nothing(&self) -> String {
        let busiest = percent(self.shares().into_iter().fold(0.0, f64::max));
        let more =
            if self.figures.fidelity == Fidelity::Flow { "; `flit` can tell more, at a smaller size" } else { "" };
        format!(
            "no one thing is the limit for most of the run, and the busiest link is in use for {busiest} of it{more}"
        )
    }
}
