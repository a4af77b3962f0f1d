//! The algorithms that are rounds of sends and receives, in which nothing is passed on until a round is over.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Cause, PatternId, Stage};

use super::chunks::nccl_channels;
use super::groups::Groups;
use super::layout::Layout;
use super::planner::{CallPlan, CallPlanner};
use super::steps::in_software;
use crate::collective::{FLAG_BYTES, MAX_LL_SEND};
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::CallSpec;
use crate::software::{Framing, picos, picos_per_byte};

/// NCCL gives a send over the network up to one channel for each so many bytes per picosecond of a NIC.
const NIC_RATE_PER_SEND_CHANNEL: f64 = 0.014;
/// One channel of NCCL takes the sends to this many peers at a time.
const SENDS_PER_BATCH: u32 = 8;
/// The most steps of a pairwise all-to-all that are timed. They are evenly spaced, and every step is taken to last as
/// long as their mean.
const MAX_TIMED_STEPS: u32 = 32;

/// One round of sends.
#[derive(Clone, Copy)]
pub struct Round {
    pub layout: Layout,
    /// The bytes of each message.
    pub bytes: f64,
}

/// Returns the rounds of a direct algorithm or of Bruck's, if the collective has that algorithm.
pub fn rounds(algorithm: Algorithm, CallSpec { collective, size }: CallSpec, members: u32) -> Option<Vec<Round>> {
    use Collective::*;
    let whole = if collective == Barrier { FLAG_BYTES } else { size.max(1) } as f64;
    let share = if collective == Barrier { whole } else { size.div_ceil(members.into()) as f64 };
    let one = |layout, bytes| Some(vec![Round { layout, bytes }]);
    match (algorithm, collective) {
        (Algorithm::OneShot | Algorithm::Ring, SendRecv) => one(Layout::Shift(1), whole),
        (Algorithm::OneShot, Send | Broadcast) => one(Layout::FromRoot, whole),
        (Algorithm::OneShot, Scatter) => one(Layout::FromRoot, share),
        (Algorithm::OneShot, Reduce) => one(Layout::ToRoot, whole),
        (Algorithm::OneShot, Gather) => one(Layout::ToRoot, share),
        (Algorithm::OneShot, AllReduce) => one(Layout::AllPairs, whole),
        (Algorithm::OneShot, AllGather | ReduceScatter | AllToAll | Barrier) => one(Layout::AllPairs, share),
        (Algorithm::TwoShot, AllReduce) => Some(vec![Round { layout: Layout::AllPairs, bytes: share }; 2]),
        (Algorithm::Tree, AllGather | ReduceScatter | Barrier) => {
            let round = |power: u32| {
                let distance = 1 << power;
                let blocks = if collective == Barrier { 1 } else { u32::min(distance, members - distance) };
                // An all-gather sends to earlier members, and a reduce-scatter retraces its steps.
                let shift = if collective == ReduceScatter { distance } else { members - distance };
                Round { layout: Layout::Shift(shift), bytes: f64::from(blocks) * share }
            };
            Some((0..members.next_power_of_two().ilog2()).map(round).collect())
        }
        _ => None,
    }
}

/// The peers of the busiest member in a round.
#[derive(Clone, Copy)]
struct Peers {
    in_pod: u32,
    elsewhere: u32,
}

impl Peers {
    fn of(groups: &Groups, layout: Layout) -> Self {
        match layout {
            Layout::Shift(_) => Self { in_pod: u32::from(groups.pods == 1), elsewhere: u32::from(groups.pods > 1) },
            _ => Self { in_pod: groups.min_in_pod - 1, elsewhere: groups.members - groups.min_in_pod },
        }
    }
}

impl CallPlanner<'_, '_> {
    /// Returns `None` if the collective has no such algorithm. With `Framing::Auto`, the size of a message decides.
    pub(super) fn in_rounds(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        algorithm: Algorithm,
        framing: Framing,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        let Some(rounds) = rounds(algorithm, call, groups.members) else { return Ok(None) };
        self.plan_rounds(groups, call, algorithm.name(), &rounds, framing).map(Some)
    }

    /// Plans the all-to-all that NCCL calls PXN, in which no byte changes its rail in the network. Returns `None` if
    /// the groups are not suited to it.
    pub(super) fn on_rails(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        framing: Framing,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        if call.collective != Collective::AllToAll || !groups.is_on_rails || groups.pods == 1 || groups.min_in_pod == 1
        {
            return Ok(None);
        }
        let round = Round { layout: Layout::AllPairsOnRails, bytes: call.size.div_ceil(groups.members.into()) as f64 };
        self.plan_rounds(groups, call, "pxn", &[round], framing).map(Some)
    }

    /// Plans the all-to-all of `ring`, in whose step k every member sends a block to the one that is k places after it.
    /// Returns `None` for any other collective.
    pub(super) fn pairwise(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        framing: Framing,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        if call.collective != Collective::AllToAll {
            return Ok(None);
        }
        let bytes = call.size.div_ceil(groups.members.into()) as f64;
        let steps = groups.members - 1;
        let timed_steps = steps.min(MAX_TIMED_STEPS);
        let mut timed = Vec::new();
        for index in 0..timed_steps {
            let layout = Layout::Shift(1 + (2 * index + 1) * steps / (2 * timed_steps));
            let pattern = self.pattern(groups, layout)?;
            timed.push(self.round(groups, call, pattern, Round { layout, bytes }, framing)?);
        }
        let pace = self.time_alone(&timed) * (f64::from(steps) / f64::from(timed_steps));
        let traffic = self.traffic(groups, Layout::AllPairs, bytes, self.messages(framing, bytes))?;
        let stage = Stage { pace, traffic: vec![traffic], ..Stage::default() };
        Ok(Some(self.with_send_launch(call, self.plan_of(groups, Algorithm::Ring.name(), framing, vec![stage]))))
    }

    /// Plans an all-to-all in which each member divides an input of its own size equally among all.
    pub(super) fn uneven_all_to_all(
        &mut self,
        groups: &Groups,
        call: CallSpec,
        inputs: &[u64],
    ) -> Result<CallPlan, Diagnostic> {
        let largest = inputs.iter().copied().max().unwrap_or(1) as f64;
        let links = &mut self.model.links;
        for members in &groups.all {
            let weight_of = |rank| inputs[members.partition_point(|&other| other < rank)] as f64 / largest;
            links.add_network_exchange(members, |place| inputs[place] as f64 / largest, |_| 1.0);
            for in_pod in links.network.by_pod(members) {
                for (&from, &to) in in_pod.iter().flat_map(|from| in_pod.iter().map(move |to| (from, to))) {
                    links.add_transfer(from, to, weight_of(from));
                }
            }
        }
        let pattern = links.finish_pattern()?;
        let bytes = largest / f64::from(groups.members);
        let framing = self.send_framing(groups, self.software().framing.unwrap_or(Framing::Simple), bytes);
        let stage = self.round(groups, call, pattern, Round { layout: Layout::AllPairs, bytes }, framing)?;
        Ok(self.with_send_launch(call, self.plan_of(groups, Algorithm::OneShot.name(), framing, vec![stage])))
    }

    fn plan_rounds(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        name: &'static str,
        rounds: &[Round],
        framing: Framing,
    ) -> Result<CallPlan, Diagnostic> {
        let framing = self.send_framing(groups, framing, rounds[0].bytes);
        let mut stages = Vec::new();
        for &round in rounds {
            let pattern = self.pattern(groups, round.layout)?;
            stages.push(self.round(groups, call, pattern, round, framing)?);
        }
        Ok(self.with_send_launch(call, self.plan_of(groups, name, framing, stages)))
    }

    fn with_send_launch(&self, call: CallSpec, mut plan: CallPlan) -> CallPlan {
        if call.collective.is_point_to_point() {
            plan.launch += picos(self.software().send_launch);
        }
        plan
    }

    fn send_framing(&self, groups: &Groups, framing: Framing, bytes: f64) -> Framing {
        match framing {
            Framing::Auto if bytes <= self.channels_per_send(groups) * MAX_LL_SEND as f64 => Framing::Ll,
            Framing::Auto => Framing::Simple,
            given => given,
        }
    }

    /// Returns the number of thread blocks that one send may use. NCCL leaves room for a send to every member, whether
    /// or not there is one.
    fn channels_per_send(&self, groups: &Groups) -> f64 {
        let software = self.software();
        if !software.is_nccl() || groups.pods == 1 {
            return software.thread_blocks().into();
        }
        let network = self.model.links.network;
        let rate = f64::from(network.max_own_nics()) * network.nic_rate.0 as f64 / 8e12;
        let channels = nccl_channels(groups, software).next_power_of_two();
        let mut per_send = ((rate / NIC_RATE_PER_SEND_CHANNEL).ceil() as u32).next_power_of_two();
        while per_send > 1 && per_send * groups.members.div_ceil(SENDS_PER_BATCH) >= channels {
            per_send /= 2;
        }
        per_send.into()
    }

    fn round(
        &mut self,
        groups: &Groups,
        call: CallSpec,
        pattern: PatternId,
        round: Round,
        framing: Framing,
    ) -> Result<Stage, Diagnostic> {
        let software = self.software();
        let costs = self.step_costs(groups, pattern, framing)?;
        let messages = self.messages(framing, round.bytes);
        let traffic = self.model.traffic(pattern, round.bytes, messages)?;
        let Peers { in_pod, elsewhere } = Peers::of(groups, round.layout);

        let mut delay = in_software(costs.sync) + self.model.latency(pattern, messages)?;
        delay += in_software(f64::from(in_pod.saturating_sub(1)) * picos(software.peer_step));
        if elsewhere > 0 {
            let channels = if software.is_nccl() { nccl_channels(groups, software) } else { software.thread_blocks() };
            let for_further_peers = f64::from(elsewhere - 1) / f64::from(channels) * picos(software.proxy_peer_step);
            delay += in_software(picos(software.proxy_time(framing)) + for_further_peers);
        }

        let is_send = call.collective.is_point_to_point();
        let (byte_time, thread_blocks_per_message) = match framing {
            _ if !is_send => (costs.byte_time, software.thread_blocks().into()),
            Framing::Simple => {
                (picos_per_byte(software.send_rate.or(software.simple_rate)), self.channels_per_send(groups))
            }
            Framing::Ll => (picos_per_byte(software.send_ll_rate.or(software.ll_rate)), self.channels_per_send(groups)),
            _ => (costs.byte_time, self.channels_per_send(groups)),
        };
        let sent = f64::from(in_pod + elsewhere) * round.bytes;
        let for_one_message = round.bytes / thread_blocks_per_message * byte_time;
        let for_all = sent / f64::from(software.thread_blocks()) * byte_time;
        let in_proxies = match framing {
            Framing::Ll if elsewhere > 0 => {
                let links = &self.model.links;
                let through_fullest_nic =
                    round.bytes * links.pattern(pattern).peaks[Cause::Nics] / links.network.byte_time();
                through_fullest_nic * picos_per_byte(software.proxy_ll_rate)
            }
            _ => 0.0,
        };
        // NCCL's limit is on all that a member sends, and that of other libraries is on each peer.
        let to_peers = if software.is_nccl() { sent } else { round.bytes };
        let under_peer_rate = if is_send { to_peers * picos_per_byte(software.peer_rate) } else { 0.0 };
        let pace = in_software(for_one_message.max(for_all).max(in_proxies).max(under_peer_rate));
        Ok(Stage { delay, pace, traffic: vec![traffic] })
    }
}
