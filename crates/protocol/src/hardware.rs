//! The links, switches and endpoints of a pod, as every fabric is given them.

mod settings;

pub use settings::{EndpointSettings, LinkSettings, Reducers, SwitchSettings};

use super::{End, LoadBalancing};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::transaction::Operator;
use flitwise_base::units::{BitRate, Bytes, Picos};

/// The rates of Ethernet's ports.
pub const PORT_RATES: [BitRate; 5] =
    [BitRate::gbps(100), BitRate::gbps(200), BitRate::gbps(400), BitRate::gbps(800), BitRate::gbps(1600)];

/// What a fabric must know of the pod's shape, of the workload and of the fidelity.
#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub nodes: u16,
    /// The most that a node has.
    pub ports: usize,
    /// Runs of any divisor of this many ports can share a stack.
    pub alike_ports: usize,
    /// The most switches on a path.
    pub hops: u8,
    /// The workload's usual transaction.
    pub transaction: Bytes,
    /// Every address that it uses is below this.
    pub address_limit: u64,
    /// Whether links carry real bytes: the `wire` fidelity.
    pub wire: bool,
    /// Whether a program runs, whose transactions have values at any fidelity.
    pub program: bool,
    /// Whether the copy engine runs beside another.
    pub mixes_engines: bool,
    /// Whether a workload reads or writes registers, which takes a round trip for each.
    pub registers: bool,
    /// Whether a workload uses in-network compute.
    pub in_network: bool,
    /// Whether it has faults, or virtual pods, which must be the same with a fault in another as without.
    pub faults: bool,
    /// How long management takes to restore what has failed, if it does.
    pub recovery_delay: Option<Picos>,
}

impl Pod {
    /// Refuses the setting that leaves room for only `bits` of address.
    pub fn check_address_bits(&self, bits: u32, key: &'static str, remedy: &str) -> Result<(), Invalid> {
        let needed = self.address_limit.next_power_of_two().ilog2();
        if needed > bits {
            let cause = format!("there is room for {bits} bits of address, and the workload needs {needed}");
            return Err(Invalid::new(key, cause, remedy));
        }
        Ok(())
    }

    /// Checks the number of ports that share a stack, which the protocol calls `stack`.
    pub fn check_stack(&self, key: &'static str, ports: usize, stack: &str) -> Result<usize, Invalid> {
        if !self.alike_ports.is_multiple_of(ports) {
            let cause = format!("ports that lead to the same peers come in runs of {}, not {ports}", self.alike_ports);
            return Err(Invalid::new(key, cause, format!("raise `pod.ports`, or choose fewer ports for {stack}")));
        }
        Ok(ports)
    }
}

/// The shared settings, checked and with every default worked out.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub pod: Pod,
    pub rate: BitRate,
    /// Along one cable, its modules included.
    pub propagation: Picos,
    /// Unset, each fabric takes its usual one.
    pub fec: Option<Fec>,
    pub ber: f64,
    pub burst_length: f64,
    /// A bit for each operator of an atomic that it cannot carry out.
    pub lacking_atomics: u16,
    pub switch_latency: Picos,
    pub cut_through: bool,
    pub switch_buffer: Bytes,
    pub reducers: Option<Reducers>,
    pub endpoint_buffer: Bytes,
    pub endpoint_latency: Picos,
    /// The most bytes that one load or store of the cores moves.
    pub store_size: u64,
    pub memory_bandwidth: BitRate,
    pub spreading: Option<LoadBalancing>,
    pub die_delays: Vec<Picos>,
    /// `None` unless copies run beside other accesses.
    pub qos: Option<bool>,
    pub outstanding: u32,
    pub outstanding_bytes: Bytes,
    /// A generous estimate, the same for every fabric, from which windows and buffers are sized.
    pub round_trip: Picos,
}

/// Allowed for the stacks and PHYs of two accelerators, one way, when sizing windows.
const STACK_ALLOWANCE: Picos = Picos::from_nanos(250);
/// On a slow link the round trip is mostly serialisation, which `round_trip` leaves out.
const MIN_OUTSTANDING_BY_DEFAULT: u64 = 128;
/// UALink's 11-bit tag. The default stays within it, so that it can be the same for every fabric.
const MAX_OUTSTANDING_BY_DEFAULT: u64 = 2048;

impl Hardware {
    /// Fills in the defaults that follow from other settings.
    pub fn resolve(
        link: &mut LinkSettings,
        switch: &mut SwitchSettings,
        endpoint: &mut EndpointSettings,
        pod: Pod,
    ) -> Result<Self, Invalid> {
        Invalid::unless_within("link.ber", link.ber, 0.0..=0.5)?;
        let burst_length =
            Invalid::unless_within("link.burst_length", link.burst_length.unwrap_or(1.0), 1.0..=10_000.0)?;
        let has = |operators: &Vec<Operator>| operators.iter().fold(0, |bits, &operator| bits | 1 << operator as u8);
        let latencies = Picos(0)..=Picos::from_micros(100);
        Invalid::unless_within("switch.latency", switch.latency, latencies.clone())?;
        Invalid::unless_within("endpoint.latency", endpoint.latency, latencies)?;

        let propagation = link.flight_time()?;
        // Where there is no switch its keys are ignored, and so must not size anything.
        let switch_latency = if pod.hops > 0 { switch.latency } else { SwitchSettings::default().latency };
        let one_way = switch_latency + propagation * 2 + STACK_ALLOWANCE;
        let further_hops = (switch_latency + propagation) * pod.hops.saturating_sub(1).into();
        let die_delays = endpoint.die_delays()?;
        let farthest_dies = die_delays.iter().copied().max().unwrap_or_default() * 2;
        let round_trip = (one_way + further_hops + farthest_dies) * 2 + endpoint.latency;
        endpoint.qos = pod.mixes_engines.then(|| endpoint.qos.unwrap_or(true));

        // The default covers twice the round trip, so it still covers one with stores of half the size.
        let store_size = endpoint.store_size()?;
        let transaction = pod.transaction.0.min(2 * store_size);
        let in_flight = link.rate.bytes_in(round_trip * 2).0.div_ceil(transaction);
        let outstanding =
            in_flight.next_power_of_two().clamp(MIN_OUTSTANDING_BY_DEFAULT, MAX_OUTSTANDING_BY_DEFAULT) as u32;
        if endpoint.outstanding.is_none() {
            endpoint.outstanding_bytes.get_or_insert(Bytes(256 * u64::from(outstanding)));
        }
        let (outstanding, most) = (*endpoint.outstanding.get_or_insert(outstanding), Bytes(1 << 30));
        let outstanding_bytes = endpoint.outstanding_bytes.unwrap_or(most);

        // A credit comes back in about `one_way`. Up to six classes each get twice what that holds.
        let buffer = Bytes(link.rate.bytes_in(one_way * 12).0.next_power_of_two()).max(Bytes::kib(1024));
        let buffers = Bytes(0)..=Bytes(1 << 30);
        let buffer_of = |key, setting: &mut Option<Bytes>| {
            Invalid::unless_within(key, *setting.get_or_insert(buffer.min(*buffers.end())), buffers.clone())
        };
        Ok(Self {
            pod,
            rate: link.rate,
            propagation,
            fec: link.fec,
            ber: link.ber,
            burst_length,
            lacking_atomics: endpoint.atomics.as_ref().map_or(0, |operators| !has(operators)),
            switch_latency,
            cut_through: switch.cut_through,
            switch_buffer: buffer_of("switch.buffer", &mut switch.buffer)?,
            reducers: switch
                .reducers(pod.in_network, Bytes(link.rate.bytes_in(round_trip * 2).0.next_power_of_two()))?,
            endpoint_buffer: buffer_of("endpoint.buffer", &mut endpoint.buffer)?,
            endpoint_latency: endpoint.latency,
            store_size,
            memory_bandwidth: endpoint.memory_bandwidth(BitRate(link.rate.0 * pod.ports as u64))?,
            spreading: endpoint.spreading,
            die_delays,
            qos: endpoint.qos,
            outstanding: Invalid::unless_within("endpoint.outstanding", outstanding, 1..=16_384)?,
            outstanding_bytes: Invalid::unless_within(
                "endpoint.outstanding_bytes",
                outstanding_bytes,
                Bytes(256)..=most,
            )?,
            round_trip,
        })
    }

    /// What is left of a switch's latency after its PHYs, which take `phy` to receive and send.
    pub fn core_delay(&self, phy: Picos) -> Result<Picos, Invalid> {
        let least = phy + Picos::from_nanos(1);
        if self.pod.hops > 0 && self.switch_latency < least {
            let cause = format!("{} is pin to pin, and the switch's own PHYs take {phy}", self.switch_latency);
            return Err(Invalid::new("switch.latency", cause, format!("choose {least} or more")));
        }
        Ok(self.switch_latency.max(least) - phy)
    }

    /// The receive buffer of a port, with the key that sets it. A pod with no switches has none to check.
    pub fn buffer(&self, end: End) -> (&'static str, Bytes) {
        match end {
            End::Switch if self.pod.hops > 0 => ("switch.buffer", self.switch_buffer),
            _ => ("endpoint.buffer", self.endpoint_buffer),
        }
    }

    /// Whether a run could see a link with this FEC lose anything.
    pub fn is_lossy(&self, fec: Fec) -> bool {
        self.pod.faults || self.is_noisy(fec)
    }

    /// The same, by its bit errors alone.
    pub fn is_noisy(&self, fec: Fec) -> bool {
        fec.loss(self.ber) > 1e-12 || self.ber > 0.0 && self.burst_length > 1.0
    }

    /// For a protocol whose `rule` keeps an address to one port.
    pub fn warn_if_sprayed(&self, rule: &str, warnings: &mut Vec<String>) {
        if self.spreading == Some(LoadBalancing::Transaction) && self.pod.ports > 1 {
            warnings.push(format!("`endpoint.spreading = \"transaction\"` is a what-if: {rule}"));
        }
    }

    /// For a switch that takes in a whole `unit` before it passes it on.
    pub fn warn_if_store_and_forward(&self, fabric: &str, unit: &str, warnings: &mut Vec<String>) {
        if self.pod.hops > 0 && !self.cut_through {
            warnings.push(format!(
                "`switch.cut_through = false` changes nothing on {fabric}: its switch always forwards a {unit} once \
                 it has arrived whole"
            ));
        }
    }
}

/// The value of a key that matters only in some runs. In the others, the key is left out of the resolved scenario.
pub fn resolve_if<T: Copy>(matters: bool, setting: &mut Option<T>, default: T) -> T {
    *setting = matters.then(|| setting.unwrap_or(default));
    setting.unwrap_or(default)
}

/// Two accelerators on one switch, at `flit`.
impl Default for Hardware {
    fn default() -> Self {
        let (transaction, address_limit, (wire, program, mixes_engines, in_network)) =
            (Bytes(256), 1 << 30, Default::default());
        let pod = Pod {
            nodes: 2,
            ports: 1,
            alike_ports: 1,
            hops: 1,
            transaction,
            address_limit,
            wire,
            program,
            mixes_engines,
            in_network,
            registers: false,
            faults: false,
            recovery_delay: None,
        };
        Self::resolve(&mut Default::default(), &mut Default::default(), &mut Default::default(), pod).unwrap()
    }
}
