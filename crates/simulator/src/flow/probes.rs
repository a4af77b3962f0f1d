//! Measures what a class of operations costs, by short runs at `flit`.

use flitwise_base::topology::LinkClassId;
use flitwise_base::transaction::{EndpointId, Engine, Op};
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::{Capabilities, Hardware, LoadBalancing};

use super::costs::{Costs, Delays, MAX_PATH_LINKS, OperationClass, Path, UsageSample};
use super::probe_pod::{MEASURED, ProbePod, Sender, WARM_UP};
use crate::pod::{Distribution, Outcome};

/// The largest class of operations. A longer operation costs as much for each byte.
const MAX_CLASS_SIZE: u64 = 64 << 10;
/// The largest size that can have a class of its own. Larger ones are rounded to a power of two.
const MAX_EXACT_SIZE: u64 = 2048;
/// The most peers that one accelerator serves in turn during a probe, as it does in a collective.
const MAX_PEERS: EndpointId = 3;
/// The length of a probe's two phases, in windows of outstanding transactions.
const WARM_UP_WINDOWS: u64 = 2;
const MEASURED_WINDOWS: u64 = 4;

/// Runs probes, and remembers their results.
pub struct Probes<'a> {
    pod: ProbePod<'a>,
    costs: Vec<(OperationClass, Costs)>,
    /// The delays of each class, as a fluid and as a flag.
    delays: Vec<((OperationClass, bool), Delays)>,
    /// The reasons why a probe cannot be trusted. While there are any, no run can go on.
    pub findings: Vec<String>,
}

/// What a probe found once its senders had reached a steady rate.
struct SteadyState {
    /// The picoseconds for each byte that all senders together move, times the links that one sender uses.
    cost: f32,
    /// The mean time from an operation's delivery to its completion.
    response_time: Picos,
    sample: UsageSample,
}

impl<'a> Probes<'a> {
    pub fn new(pod: ProbePod<'a>) -> Self {
        Self { pod, costs: Vec::new(), delays: Vec::new(), findings: Vec::new() }
    }

    fn capabilities(&self) -> &Capabilities {
        &self.pod.real.main().capabilities
    }

    fn hardware(&self) -> &Hardware {
        &self.pod.real.main().hardware
    }

    /// Returns the size of the class for an operation of `size` bytes that is spread over `links`. Synthetic traffic
    /// has few sizes, so it can ask for its small ones to be `exact`.
    pub fn class_size(&self, engine: Engine, size: u64, links: usize, exact: bool) -> u64 {
        let stacks = links.div_ceil(self.capabilities().ports_per_stack) as u64;
        let line = self.capabilities().segmentation[engine as usize].line;
        let per_stack = if stacks == 1 { size } else { size.min(size.div_ceil(stacks).next_multiple_of(line)) };
        if exact && per_stack <= MAX_EXACT_SIZE {
            return per_stack;
        }
        let nearest_power_of_two = 1 << (per_stack + per_stack / 2).ilog2();
        MAX_CLASS_SIZE.min(nearest_power_of_two)
    }

    /// Returns the bytes that one link can have outstanding.
    pub fn max_outstanding_bytes(&self, class: OperationClass) -> u64 {
        let hardware = self.pod.port(class.path.links[0], class).hardware;
        hardware.outstanding_bytes.0.min(u64::from(hardware.outstanding) * self.transaction_size(class))
    }

    pub fn costs(&mut self, class: OperationClass) -> Costs {
        if let Some(&(_, costs)) = self.costs.iter().find(|(known, _)| *known == class) {
            return costs;
        }
        let costs = if class.to_switch {
            // The links cost what they do between accelerators, and the reducer limits each flow.
            let at_reducer = self.saturate(class, &[Sender::to_one(0, 0)]);
            Costs { min_cost: Some(at_reducer.cost), ..self.costs(OperationClass { to_switch: false, ..class }) }
        } else {
            self.measure_costs(class)
        };
        self.costs.push((class, costs));
        costs
    }

    /// Returns what operations like those of `class` cost on each class of link, whatever the rest of their path. The
    /// list is empty if all links have one rate, because the costs of the path then hold for each of its links.
    pub fn costs_of_unequal_links(&mut self, class: OperationClass) -> Vec<Costs> {
        if !self.pod.real.has_unequal_rates() {
            return Vec::new();
        }
        let mut all = Vec::new();
        for link in (0..self.pod.real.classes().len() as u16).map(LinkClassId) {
            let path = Path { switches: class.path.switches.min(1), links: [link; MAX_PATH_LINKS] };
            let mut costs = self.costs(OperationClass { path, has_all_tags: true, to_switch: false, ..class });
            // On a very long cable, even all the tags may not let one source fill the link.
            costs.pair = costs.pair.min(costs.fan_in);
            costs.fan_out = costs.fan_out.min(costs.fan_in);
            all.push(costs);
        }
        all
    }

    fn measure_costs(&mut self, class: OperationClass) -> Costs {
        let has_one_peer = class.path.switches == 0 || self.is_pinned(class);
        let peers = if has_one_peer { 1 } else { MAX_PEERS.min(self.hardware().pod.nodes - 1) };
        // In a ring of three, no response or acknowledgement can share a packet with data.
        let costs = self.measure_with_one_peer(class, if peers < 2 { 2 } else { 3 });
        if peers < 2 { costs } else { self.measure_with_several_peers(class, peers, costs) }
    }

    /// Measures one pair alone, and then a ring, in which every link carries data and responses too.
    fn measure_with_one_peer(&mut self, class: OperationClass, ring_size: EndpointId) -> Costs {
        let one_way = self.saturate(class, &[Sender::to_one(0, 1)]);
        let senders: Vec<Sender> = (0..ring_size).map(|id| Sender::to_one(id, (id + 1) % ring_size)).collect();
        let ring = self.saturate(class, &senders);

        let pair = one_way.cost;
        let response = (senders.len() as f32 * ring.cost - pair).max(0.0);
        let response_wait = match class.op {
            Op::Read => Picos(0),
            _ => ring.response_time.max(one_way.response_time) - one_way.response_time,
        };
        let on_wire = self.time_on_wire(class, &ring.sample) / ring.sample.payload.max(1) as f32;
        Costs {
            pair,
            utilisation: (on_wire / ring.cost / senders.len() as f32).min(1.0),
            fan_out: pair,
            fan_in: pair,
            response: [response; 2],
            min_cost: None,
            response_wait,
            sample: ring.sample,
        }
    }

    /// Measures one source with several targets, one target with several sources, and all to all.
    fn measure_with_several_peers(&mut self, class: OperationClass, peers: EndpointId, with_one_peer: Costs) -> Costs {
        let Costs { pair, response: [response, _], sample, .. } = with_one_peer;
        let to_all = |id| Sender { id, targets: (1..=peers).map(|ahead| (id + ahead) % (peers + 1)).collect() };
        let all_to_all: Vec<Sender> = (0..=peers).map(to_all).collect();
        let incast: Vec<Sender> = (1..=peers).map(|id| Sender::to_one(id, 0)).collect();

        let fan_out = self.saturate(class, &all_to_all[..1]).cost;
        let mut fan_in = self.saturate(class, &incast).cost;
        if fan_in * f32::from(peers) < 1.1 * pair {
            // Even together, the sources are limited by their tags. The link can then take as much as its bytes allow.
            fan_in = fan_in.min(self.time_on_wire(class, &sample) / sample.payload as f32);
        }
        let among_all = self.saturate(class, &all_to_all).cost;
        let response_among_all = (among_all * f32::from(peers + 1) - fan_out.max(fan_in)).max(response / 2.0);
        // If several flows get more through a link than one does, it is not the link that limits the one.
        let min_cost = (fan_out.min(fan_in) < 0.98 * pair).then_some(pair);
        Costs { fan_out, fan_in, response: [response, response_among_all], min_cost, ..with_one_peer }
    }

    /// Measures the delays of a lone operation. Those of a fluid operation leave out the time of its bytes, which its
    /// flow accounts for.
    pub fn delays(&mut self, class: OperationClass, is_fluid: bool) -> Delays {
        if let Some(&(_, delays)) = self.delays.iter().find(|(known, _)| *known == (class, is_fluid)) {
            return delays;
        }
        let Costs { pair, response, min_cost, .. } = if is_fluid { self.costs(class) } else { Costs::default() };
        let cost = pair.max(min_cost.unwrap_or(0.0) - response[0]) / self.links_used(class);
        let without_bytes = |time: Picos| Picos(time.0.saturating_sub((cost * class.size as f32) as u64));

        let target = if class.to_switch { 0 } else { 1 };
        let outcome = self.run(class, &[Sender::to_one(0, target)], [1, 0], 0.0);
        let latency = minimum(&outcome.phases[WARM_UP].latency);
        let completed = without_bytes(latency);
        let memory_latency = self.hardware().endpoint_latency;
        let served = if class.to_switch {
            // What has reached a reducer has half of its round trip still to go.
            let time_of_bytes = latency - completed;
            (latency + time_of_bytes) / 2 + memory_latency / 2
        } else {
            minimum(&outcome.phases[WARM_UP].delivery) + memory_latency
        };
        let delays = Delays { served: without_bytes(served).min(completed), completed };
        self.delays.push(((class, is_fluid), delays));
        delays
    }

    fn transaction_size(&self, class: OperationClass) -> u64 {
        self.capabilities().segmentation[class.engine as usize].block.min(class.size)
    }

    /// Returns whether a pair of accelerators keeps to one of a stack's several ports.
    fn is_pinned(&self, class: OperationClass) -> bool {
        let capabilities = self.capabilities();
        capabilities.ports_per_stack > 1
            && capabilities.segmentation[class.engine as usize].load_balancing == LoadBalancing::Destination
    }

    fn links_used(&self, class: OperationClass) -> f32 {
        if self.is_pinned(class) { 1.0 } else { self.capabilities().ports_per_stack as f32 }
    }

    /// Returns the picoseconds that one of the source's links takes to send all the bytes of a sample.
    fn time_on_wire(&self, class: OperationClass, sample: &UsageSample) -> f32 {
        self.pod.real.of_class(class.path.links[0]).capabilities.coding.rate.time_to_send(Bytes(sample.usage.total())).0
            as f32
    }

    /// Lets the senders issue operations as fast as they can.
    fn saturate(&mut self, class: OperationClass, senders: &[Sender]) -> SteadyState {
        let ber = self.hardware().ber;
        let window_of_link = self.max_outstanding_bytes(class).max(512 * self.transaction_size(class).min(256));
        // Errors are rare, so a noisy link runs longer to meet enough of them.
        let stretch = if ber > 0.0 { 4 } else { 1 };
        let window = window_of_link * self.capabilities().ports_per_stack as u64 * stretch;
        let counts = [WARM_UP_WINDOWS, MEASURED_WINDOWS]
            .map(|windows| (windows * window).div_ceil(class.size).next_multiple_of(MAX_PEERS.into()));
        let Outcome { phases, usage, .. } = self.run(class, senders, counts, ber);

        let time = phases[MEASURED].end.0.saturating_sub(phases[WARM_UP].end.0).max(1);
        let payload = counts.map(|count| count * class.size * senders.len() as u64);
        let delivery = mean(&phases[MEASURED].delivery);
        SteadyState {
            cost: time as f32 / payload[MEASURED] as f32 * self.links_used(class),
            response_time: mean(&phases[MEASURED].latency).max(delivery) - delivery,
            sample: UsageSample { usage, payload: payload[WARM_UP] + payload[MEASURED] },
        }
    }

    fn run(&mut self, class: OperationClass, senders: &[Sender], counts: [u64; 2], ber: f64) -> Outcome {
        let outcome = self.pod.run(class, senders, counts, ber);
        let is_unsound = outcome.stalled || outcome.phases.iter().any(|phase| phase.failed() > 0);
        if is_unsound && self.findings.is_empty() {
            let finding = "a probe at `flit` stalled or had failures, so `flow` knows no rate for this pod";
            self.findings.push(finding.into());
        }
        outcome
    }
}

fn minimum(times: &Distribution) -> Picos {
    times.summary().unwrap_or_default().min
}

fn mean(times: &Distribution) -> Picos {
    times.summary().unwrap_or_default().mean
}
