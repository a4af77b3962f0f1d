//! The links, switches and endpoints of a pod, as every fabric is given them.

mod keys;

use flitwise_base::coding::Fec;
use flitwise_base::config::{AnyKey, Diagnostic, Key, Resolver};
use flitwise_base::topology::keys::LINK_RATE;
use flitwise_base::topology::{LinkClass, Network};
use flitwise_base::units::{BitRate, Bytes, Picos};

pub(crate) use self::keys::MAX_BUFFER;
pub use self::keys::{endpoint, link, switch};
use crate::link::DeviceKind;
use crate::order::LoadBalancing;

/// The standard rates of an Ethernet port.
pub(crate) const PORT_RATES: [BitRate; 5] =
    [BitRate::gbps(100), BitRate::gbps(200), BitRate::gbps(400), BitRate::gbps(800), BitRate::gbps(1600)];

/// The one-way time allowed for the stacks and PHYs of two accelerators, when windows are sized.
const STACK_ALLOWANCE: Picos = Picos::from_nanos(250);
/// The lowest default of `endpoint.outstanding`. On a slow link the round trip is mostly serialisation, which
/// [`Hardware::round_trip`] leaves out.
const MIN_DEFAULT_OUTSTANDING: u64 = 128;
/// The highest default of `endpoint.outstanding`. It fits UALink's 11-bit tag, so it can be the same on every fabric.
const MAX_DEFAULT_OUTSTANDING: u64 = 2048;

/// What a fabric must know of the pod's shape, of the workload and of the fidelity.
#[derive(Clone, Copy, Debug)]
pub struct PodInfo {
    /// The number of accelerators and memory nodes.
    pub nodes: u16,
    /// The most ports that a node has.
    pub ports: usize,
    /// The length of the runs of ports that lead to the same peers. Any divisor of this many ports can share a stack.
    pub interchangeable_ports: usize,
    /// The most switches on a path.
    pub hops: u8,
    /// The size of the workload's typical transaction.
    pub transaction: Bytes,
    /// An address above all that the workload uses.
    pub address_limit: u64,
    /// Whether links carry real bytes, as at the `wire` fidelity.
    pub wire: bool,
    /// Whether a program runs. A program's transactions carry values at any fidelity.
    pub program: bool,
    /// Whether the copy engine runs beside another engine.
    pub mixes_engines: bool,
    /// Whether a workload reads or writes registers, which takes a round trip for each.
    pub registers: bool,
    /// Whether a workload uses in-network compute.
    pub in_network: bool,
    /// Whether the run has faults or virtual pods. A virtual pod must behave alike with and without a fault in another.
    pub faults: bool,
    /// How long the fabric manager takes to restore what has failed, or `None` if it never does.
    pub recovery_delay: Option<Picos>,
}

impl PodInfo {
    /// Refuses the setting of `key`, if it leaves room for only `bits` of address and the workload needs more.
    pub fn check_address_bits(&self, bits: u32, key: &dyn AnyKey, remedy: &str) -> Result<(), Diagnostic> {
        let needed = self.address_limit.next_power_of_two().ilog2();
        if needed > bits {
            let cause = format!("there is room for {bits} bits of address, and the workload needs {needed}");
            return Err(key.declaration().error(cause, remedy));
        }
        Ok(())
    }

    /// Refuses a number of ports that cannot share a stack. `stack` is the protocol's word for one, with its article.
    pub fn check_stack(&self, key: &Key<usize>, ports: usize, stack: &str) -> Result<(), Diagnostic> {
        if !self.interchangeable_ports.is_multiple_of(ports) {
            let cause = format!(
                "ports that lead to the same peers come in runs of {}, not {ports}",
                self.interchangeable_ports
            );
            return Err(key.error(cause, format!("raise `pod.ports`, or choose fewer ports for {stack}")));
        }
        Ok(())
    }
}

/// The rates and cable times of a whole pod, from which everything that is end to end is sized.
#[derive(Clone, Copy, Debug)]
pub struct LinkBudget {
    /// The rate of the fastest port of any node.
    pub port_rate: BitRate,
    /// The rate of the slowest link, be it a node's or one between switches.
    pub slowest_rate: BitRate,
    /// The one-way time along all the cables of the pod's longest path.
    pub path_propagation: Picos,
    /// The total rate of the ports of the fastest node.
    pub node_rate: BitRate,
}

impl LinkBudget {
    pub fn of(network: &Network) -> Self {
        let port_rates = |node| network.ports_of(node).map(|port| network.link_class(port).rate.0);
        Self {
            port_rate: BitRate(network.nodes().flat_map(port_rates).max().unwrap_or(0)),
            slowest_rate: BitRate(network.classes().iter().map(|class| class.rate.0).min().unwrap_or(0)),
            path_propagation: network.max_path_propagation(),
            node_rate: BitRate(network.nodes().map(|node| port_rates(node).sum()).max().unwrap_or(0)),
        }
    }

    /// Returns the budget of a pod whose links all have one class.
    pub fn uniform(link: LinkClass, pod: &PodInfo) -> Self {
        Self {
            port_rate: link.rate,
            slowest_rate: link.rate,
            path_propagation: link.propagation() * (u64::from(pod.hops) + 1),
            node_rate: BitRate(link.rate.0 * pod.ports as u64),
        }
    }
}

/// The keys that all fabrics share, checked and with every default worked out, for one class of link.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub pod: PodInfo,
    pub budget: LinkBudget,
    /// The rate of this class of link, in each direction and net of FEC. It sizes only what belongs to one link.
    pub rate: BitRate,
    /// The time along one cable, its modules included. It sizes only what belongs to one link.
    pub propagation: Picos,
    /// The FEC that the user chose. With `None`, each fabric takes its own.
    pub fec: Option<Fec>,
    pub ber: f64,
    pub burst_length: f64,
    /// A bit for each atomic operator that a node cannot carry out.
    pub lacking_atomics: u16,
    pub switch_latency: Picos,
    pub cut_through: bool,
    pub switch_buffer: Bytes,
    /// The switches' reduction engines, if a workload uses them.
    pub reducers: Option<Reducers>,
    pub endpoint_buffer: Bytes,
    pub endpoint_latency: Picos,
    /// The most bytes that one load or store of the cores moves.
    pub store_size: u64,
    pub memory_bandwidth: BitRate,
    /// The load balancing that the user chose. With `None`, each fabric takes its own.
    pub load_balancing: Option<LoadBalancing>,
    /// The one-way delay to each IO die. There is at least one die.
    pub die_delays: Vec<Picos>,
    /// Whether copies are kept from delaying other accesses, or `None` unless both run.
    pub qos: Option<bool>,
    pub outstanding: u32,
    pub outstanding_bytes: Bytes,
    /// A generous estimate of the round trip on the pod's longest path, which is the same for every fabric. It sizes
    /// only what is end to end, such as windows.
    pub round_trip: Picos,
}

/// The in-network compute of one switch port.
#[derive(Clone, Copy, Debug)]
pub struct Reducers {
    /// The bytes of load-reduce operations that can be in progress.
    pub buffer: Bytes,
    /// The time that computing adds to a round trip.
    pub latency: Picos,
}

/// The receive buffer of a port, with the key to blame if it is too small.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub key: &'static Key<Bytes>,
    pub size: Bytes,
}

impl Hardware {
    /// Reads the shared keys, for the links of class `link`.
    ///
    /// It leaves `link.fec`, `link.burst_length` and `endpoint.spreading` out of the resolver's record, because only
    /// the caller learns whether they have an effect.
    pub fn configure(
        resolver: &mut Resolver,
        pod: PodInfo,
        budget: LinkBudget,
        link: LinkClass,
    ) -> Result<Self, Diagnostic> {
        let ber = resolver.get(&link::BER)?;
        let burst_length = link::BURST_LENGTH.check(resolver.peek(&link::BURST_LENGTH).unwrap_or(link::SINGLE_BITS))?;
        let given_switch_latency = resolver.get(&switch::LATENCY)?;
        let endpoint_latency = resolver.get(&endpoint::LATENCY)?;
        let die_delays = die_delays(resolver)?;
        let store_size = endpoint::STORE_SIZE.check_power_of_two(resolver.get(&endpoint::STORE_SIZE)?, 64..=256)?;

        // Where there is no switch, its keys are ignored and must not size anything. Such a pod is sized as if it had
        // one default switch, with a cable on each side.
        let has_switch = pod.hops > 0;
        let switch_latency = if has_switch { given_switch_latency } else { switch::DEFAULT_LATENCY };
        let cables = if has_switch { budget.path_propagation } else { budget.path_propagation * 2 };
        let switches = switch_latency * pod.hops.max(1).into();
        let dies = die_delays.iter().copied().max().unwrap_or_default() * 2;
        let round_trip = (switches + cables + dies + STACK_ALLOWANCE) * 2 + endpoint_latency;

        // The defaults cover twice the round trip, so they still cover one with stores of half the size.
        let in_flight = budget.port_rate.bytes_in(round_trip * 2);
        let transaction = pod.transaction.0.min(2 * store_size);
        let (outstanding, outstanding_bytes) = outstanding(resolver, in_flight.0.div_ceil(transaction))?;

        // Up to six classes each get twice what the link carries while a credit comes back.
        let credit_loop = switch_latency + link.propagation() * 2 + STACK_ALLOWANCE;
        let buffer =
            Bytes(link.rate.bytes_in(credit_loop * 12).0.next_power_of_two()).clamp(Bytes(1 << 20), MAX_BUFFER);

        // By default memory is as fast as a B200's HBM, and the ports can never use more than half of it.
        let memory_bandwidth = BitRate::gbps(64_000).max(BitRate(4 * budget.node_rate.0));

        Ok(Self {
            pod,
            budget,
            rate: link.rate,
            propagation: link.propagation(),
            fec: resolver.peek(&link::FEC),
            ber,
            burst_length,
            lacking_atomics: lacking_atomics(resolver)?,
            switch_latency,
            cut_through: resolver.get(&switch::CUT_THROUGH)?,
            switch_buffer: resolver.get_or(&switch::BUFFER, buffer)?,
            reducers: pod.in_network.then(|| Reducers::configure(resolver, in_flight)).transpose()?,
            endpoint_buffer: resolver.get_or(&endpoint::BUFFER, buffer)?,
            endpoint_latency,
            store_size,
            memory_bandwidth: resolver.get_or(&endpoint::MEMORY_BANDWIDTH, memory_bandwidth)?,
            load_balancing: resolver.peek(&endpoint::SPREADING),
            die_delays,
            qos: resolver.get_if(pod.mixes_engines, &endpoint::QOS)?,
            outstanding,
            outstanding_bytes,
            round_trip,
        })
    }

    /// Returns what is left of a switch's latency after its PHYs, which take `phy` to receive and to send.
    pub fn core_delay(&self, phy: Picos) -> Result<Picos, Diagnostic> {
        let min_latency = phy + Picos::from_nanos(1);
        if self.pod.hops > 0 && self.switch_latency < min_latency {
            let cause = format!("{} is pin to pin, and the switch's own PHYs take {phy}", self.switch_latency);
            return Err(switch::LATENCY.error(cause, format!("choose {min_latency} or more")));
        }
        Ok(self.switch_latency.max(min_latency) - phy)
    }

    /// Returns the receive buffer at one kind of end. In a pod without switches, both kinds have the endpoint's, so
    /// that nothing is refused for a key that is ignored.
    pub fn buffer(&self, end: DeviceKind) -> Buffer {
        match end {
            DeviceKind::Switch if self.pod.hops > 0 => Buffer { key: &switch::BUFFER, size: self.switch_buffer },
            _ => Buffer { key: &endpoint::BUFFER, size: self.endpoint_buffer },
        }
    }

    /// Returns whether a link with this FEC could lose anything in the run, by bit errors or by faults.
    pub fn is_lossy(&self, fec: Fec) -> bool {
        self.pod.faults || self.is_noisy(fec)
    }

    /// Returns whether bit errors alone could make a link with this FEC lose anything in the run.
    pub fn is_noisy(&self, fec: Fec) -> bool {
        fec.loss(self.ber) > 1e-12 || self.ber > 0.0 && self.burst_length > 1.0
    }

    /// Warns if transactions take the ports in turn, although the protocol's `rule` keeps an address to one port.
    pub fn warn_if_sprayed(&self, resolver: &mut Resolver, rule: &str) {
        if self.load_balancing == Some(LoadBalancing::Transaction) && self.pod.ports > 1 {
            resolver.warn(format!("`endpoint.spreading = \"transaction\"` is a what-if: {rule}"));
        }
    }

    /// Warns if cut-through is turned off on a fabric whose switch always takes in a whole `unit` before it forwards
    /// it.
    pub fn warn_if_store_and_forward(&self, resolver: &mut Resolver, fabric: &str, unit: &str) {
        if self.pod.hops > 0 && !self.cut_through {
            resolver.warn(format!(
                "`switch.cut_through = false` changes nothing on {fabric}: its switch always forwards a {unit} once \
                 it has arrived whole"
            ));
        }
    }

    /// Returns the error of a fabric that has no port of this rate. `fabric` names the fabric in a sentence.
    pub fn refuse_rate(&self, fabric: &str, remedy: impl Into<String>) -> Diagnostic {
        LINK_RATE.error(format!("{fabric} has no {} port", self.rate), remedy)
    }
}

impl Reducers {
    fn configure(resolver: &mut Resolver, in_flight: Bytes) -> Result<Self, Diagnostic> {
        Ok(Self {
            buffer: resolver.get_or(&switch::REDUCTION_BUFFER, Bytes(in_flight.0.next_power_of_two()))?,
            latency: resolver.get(&switch::REDUCTION_LATENCY)?,
        })
    }
}

fn die_delays(resolver: &mut Resolver) -> Result<Vec<Picos>, Diagnostic> {
    let delays = resolver.get_optional(&endpoint::DIE_DELAYS)?.unwrap_or_else(|| vec![Picos(0)]);
    if delays.is_empty() {
        let remedy = "give a delay for each IO die, such as [0, \"40ns\"]";
        return Err(endpoint::DIE_DELAYS.error("the list is empty", remedy));
    }
    Ok(delays)
}

/// Reads the limits on the transactions and the bytes in flight on a port. By default they allow `wanted` transactions.
fn outstanding(resolver: &mut Resolver, wanted: u64) -> Result<(u32, Bytes), Diagnostic> {
    let default = wanted.next_power_of_two().clamp(MIN_DEFAULT_OUTSTANDING, MAX_DEFAULT_OUTSTANDING);
    let transactions = resolver.get_or(&endpoint::OUTSTANDING, default as u32)?;
    let bytes = if resolver.is_given(&endpoint::OUTSTANDING) {
        resolver.get_optional(&endpoint::OUTSTANDING_BYTES)?.unwrap_or(MAX_BUFFER)
    } else {
        resolver.get_or(&endpoint::OUTSTANDING_BYTES, Bytes(256 * default))?
    };
    Ok((transactions, bytes))
}

fn lacking_atomics(resolver: &mut Resolver) -> Result<u16, Diagnostic> {
    let Some(operators) = resolver.get_optional(&endpoint::ATOMICS)? else { return Ok(0) };
    Ok(!operators.iter().fold(0, |bits, &operator| bits | 1 << operator as u8))
}

/// The default is two accelerators on one switch, with the default links, at the `flit` fidelity.
impl Default for Hardware {
    fn default() -> Self {
        let pod = PodInfo {
            nodes: 2,
            ports: 1,
            interchangeable_ports: 1,
            hops: 1,
            transaction: Bytes(256),
            address_limit: 1 << 30,
            wire: false,
            program: false,
            mixes_engines: false,
            registers: false,
            in_network: false,
            faults: false,
            recovery_delay: None,
        };
        let link = LinkClass::default();
        Self::configure(&mut Resolver::default(), pod, LinkBudget::uniform(link, &pod), link)
            .expect("the defaults are valid")
    }
}
