//! Reads one fault from its keys, and checks it against the pod.

use std::fmt;
use std::ops::Range;

use flitwise_base::config::{Choice, Diagnostic, Key, KeyValue, Resolver};
use flitwise_base::topology::{Network, NodeId, PortId, SwitchId, Vertex};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Capabilities, DeviceKind, PortFault};

use super::keys::{self, BURST_DURATION, FaultKind};
use crate::pod::config::pod::PodConfig;

const MAX_FLAPS: u32 = 1000;
const DEFAULT_BURST_BER: f64 = 0.05;
const UART_WORD_BYTES: u64 = 4;

/// A fault that has been checked against its pod.
pub struct Fault {
    pub kind: FaultKind,
    pub times: Range<Time>,
    /// Where the fault is, in words.
    pub place: String,
    /// One end of each link that the fault touches. If the fault happens at one end, this is that end.
    pub ports: Vec<PortId>,
    pub(super) effect: Effect,
}

/// What a fault does to its ports.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    Outage,
    Flapping {
        period: Picos,
        count: u32,
    },
    BitErrors {
        ber: f64,
    },
    /// The links run with one in so many of their lanes.
    ReducedWidth {
        divisor: u64,
    },
    DeadAccelerator,
    LateAccelerator,
    /// The switch loses so many packets on their way to each port.
    Drop {
        count: u32,
    },
    /// The port's own protocol acts the fault out.
    AtPort(PortFault),
    /// The accelerator runs at this share of its full rate.
    SlowClock {
        share: f64,
    },
    SwappedCables,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}, at {}", self.kind.name(), self.place, self.times.start.since_start())?;
        if self.times.end != Time::NEVER {
            write!(f, " until {}", self.times.end.since_start())?;
        }
        Ok(())
    }
}

impl Fault {
    /// Reads a fault from a resolver that holds its keys alone.
    pub(super) fn configure(resolver: &mut Resolver, pod: &PodConfig) -> Result<Self, Diagnostic> {
        let Some(kind) = resolver.get_optional(&keys::KIND)? else {
            let remedy = "give it one, such as \"link-down\"; docs/reference/keys.md lists them";
            return Err(keys::KIND.error("this fault has no kind", remedy));
        };
        let capabilities = &pod.main().capabilities;
        if !kind.is_supported(capabilities.optional_faults) {
            let cause = format!("this fabric has no public counterpart of the fault {}", kind.name());
            let remedy = "choose another kind, or a fabric that defines this one; docs/guides/faults.md lists them";
            return Err(keys::KIND.error(cause, remedy));
        }
        refuse_foreign_keys(resolver, kind)?;
        let times = read_times(resolver, kind)?;
        let Location { place, ports } = read_location(resolver, kind, pod)?;
        let effect = read_effect(resolver, kind, &ports, pod)?;
        Ok(Self { kind, times, place, ports, effect })
    }

    /// Returns when the fault first matters. A late accelerator is missing from the start.
    pub(super) fn onset(&self) -> Time {
        if self.kind == FaultKind::LateAccelerator { Time::ZERO } else { self.times.start }
    }
}

fn refuse_foreign_keys(resolver: &Resolver, kind: FaultKind) -> Result<(), Diagnostic> {
    for &key in keys::TABLE.keys {
        if resolver.is_given(key) && key.name() != keys::KIND.name() && !kind.takes(key) {
            let taken: Vec<&str> = kind.keys().iter().map(|key| key.name().trim_start_matches("fault.")).collect();
            let remedy = format!("remove it; that kind takes {}", taken.join(", "));
            return Err(key.declaration().error(format!("{} has no use for it", kind.name()), remedy));
        }
    }
    Ok(())
}

fn required<T: KeyValue>(resolver: &mut Resolver, key: &Key<T>, example: &str) -> Result<T, Diagnostic> {
    let missing = || key.error("this kind of fault needs it", format!("set it, such as to {example}"));
    resolver.get_optional(key)?.ok_or_else(missing)
}

fn read_times(resolver: &mut Resolver, kind: FaultKind) -> Result<Range<Time>, Diagnostic> {
    let at = match kind {
        FaultKind::LateAccelerator => required(resolver, &keys::AT, "\"1ms\"")?,
        _ => resolver.get_if(kind.takes(&keys::AT), &keys::AT)?.unwrap_or_default(),
    };
    let until = match kind {
        FaultKind::ErrorBurst => Some(resolver.get_or(&keys::UNTIL, at + BURST_DURATION)?),
        _ => resolver.get_optional(&keys::UNTIL)?,
    };
    let Some(until) = until else { return Ok(Time::ZERO + at..Time::NEVER) };
    if until <= at {
        let remedy = "give the time at which it ends, not how long it lasts";
        return Err(keys::UNTIL.error(format!("{until} is not after its start, {at}"), remedy));
    }
    keys::UNTIL.check_within(until, at..=Picos::MAX)?;
    Ok(Time::ZERO + at..Time::ZERO + until)
}

fn read_effect(
    resolver: &mut Resolver,
    kind: FaultKind,
    ports: &[PortId],
    pod: &PodConfig,
) -> Result<Effect, Diagnostic> {
    Ok(match kind {
        FaultKind::LinkDown | FaultKind::DeadSwitch => Effect::Outage,
        FaultKind::FlappingLink => Effect::Flapping {
            period: resolver.get(&keys::PERIOD)?,
            count: resolver.get_within(&keys::COUNT, 5, 1..=MAX_FLAPS)?,
        },
        FaultKind::ErrorBurst | FaultKind::NoisyLink => {
            Effect::BitErrors { ber: read_ber(resolver, kind, pod.main().hardware.ber)? }
        }
        FaultKind::ReducedWidth => {
            Effect::ReducedWidth { divisor: read_width_divisor(resolver, &pod.at(ports[0]).capabilities)? }
        }
        FaultKind::DeadAccelerator => Effect::DeadAccelerator,
        FaultKind::LateAccelerator if pod.main().hardware.pod.recovery_delay.is_some() => Effect::LateAccelerator,
        FaultKind::LateAccelerator => {
            let cause = "only the fabric manager can admit a late accelerator, and `management.recovery` is false";
            return Err(keys::KIND.error(cause, "turn it on"));
        }
        FaultKind::SwitchDrop => Effect::Drop { count: resolver.get_or(&keys::COUNT, 1)? },
        FaultKind::Poison => Effect::AtPort(PortFault::Poison(resolver.get_or(&keys::COUNT, 1)?)),
        FaultKind::ParityError => Effect::AtPort(PortFault::ParityError),
        FaultKind::SlowClock => Effect::SlowClock { share: resolver.get(&keys::CLOCK)? },
        FaultKind::UartMessage => {
            let size = resolver.get(&keys::SIZE)?;
            if !size.0.is_multiple_of(UART_WORD_BYTES) {
                return Err(keys::SIZE.error("the UART carries words of 4 B", "choose a multiple of 4B"));
            }
            Effect::AtPort(PortFault::Uart((size.0 / UART_WORD_BYTES) as u32))
        }
        FaultKind::UartReset => Effect::AtPort(PortFault::UartReset),
        FaultKind::SwappedCables => Effect::SwappedCables,
    })
}

fn read_ber(resolver: &mut Resolver, kind: FaultKind, link_ber: f64) -> Result<f64, Diagnostic> {
    let ber = match kind {
        FaultKind::ErrorBurst => resolver.get_or(&keys::BER, DEFAULT_BURST_BER)?,
        _ => required(resolver, &keys::BER, "1.5e-3")?,
    };
    if ber <= link_ber {
        return Err(keys::BER.error(format!("{ber} is no worse than `link.ber`, {link_ber}"), "choose more"));
    }
    Ok(ber)
}

fn read_width_divisor(resolver: &mut Resolver, capabilities: &Capabilities) -> Result<u64, Diagnostic> {
    let width = resolver.get(&keys::WIDTH)?;
    let max_divisor = capabilities.recovery.max_width_divisor;
    let divisor = [2, 4].into_iter().find(|&divisor| divisor <= max_divisor && width * divisor as f64 == 1.0);
    divisor.ok_or_else(|| {
        let remedy = match max_divisor {
            ..2 => "choose ports with more lanes",
            2..4 => "it is the share of its lanes that work: choose 0.5",
            _ => "it is the share of its lanes that work: choose 0.5 or 0.25",
        };
        keys::WIDTH.error(format!("these links cannot run at a width of {width}"), remedy)
    })
}

/// The ports that a fault names, and those in words.
struct Location {
    place: String,
    ports: Vec<PortId>,
}

fn read_location(resolver: &mut Resolver, kind: FaultKind, pod: &PodConfig) -> Result<Location, Diagnostic> {
    if resolver.is_given(&keys::ACCELERATOR) && resolver.is_given(&keys::SWITCH) {
        return Err(keys::SWITCH.error("a port is on an accelerator or on a switch", "remove one of the two"));
    }
    let vertex = if kind == FaultKind::DeadSwitch || resolver.is_given(&keys::SWITCH) {
        find_switch(required(resolver, &keys::SWITCH, "0")?, &pod.wiring.network)?
    } else {
        find_accelerator(resolver, &keys::ACCELERATOR, "0", &pod.wiring.network)?
    };
    let port = resolver.get_if(kind.takes(&keys::PORT), &keys::PORT)?;
    let end = resolver.get_if(kind.takes(&keys::END), &keys::END)?;
    let mut location = locate(vertex, port, pod)?;

    if kind == FaultKind::SwappedCables {
        let other = find_accelerator(resolver, &keys::OTHER, "1", &pod.wiring.network)?;
        if other == vertex {
            return Err(keys::OTHER.error("a cable cannot be swapped with itself", "name another accelerator"));
        }
        location.place += &format!(" and {other}");
        location.ports.extend(locate(other, port, pod)?.ports);
    }

    let is_at_switch = kind == FaultKind::SwitchDrop || end == Some(DeviceKind::Switch);
    let is_direct = location.ports.iter().any(|&port| pod.wiring.network.far(port).vertex.node().is_some());
    if is_direct && (is_at_switch || kind == FaultKind::SwappedCables) {
        return Err(keys::KIND.error(format!("{} leads to no switch", location.place), "choose a switched pod"));
    }
    if is_at_switch {
        location.place = format!("the switch's end of {}", location.place);
        location.ports = location.ports.iter().map(|&port| pod.wiring.network.far(port)).collect();
    }
    Ok(location)
}

fn find_accelerator(
    resolver: &mut Resolver,
    key: &Key<u16>,
    example: &str,
    network: &Network,
) -> Result<Vertex, Diagnostic> {
    let vertex = NodeId::from(required(resolver, key, example)?).into();
    if !network.contains(vertex) {
        let remedy = format!("choose from 0 to {}", network.node_count() - 1);
        return Err(key.error(format!("there is no {vertex}"), remedy));
    }
    Ok(vertex)
}

fn find_switch(number: u32, network: &Network) -> Result<Vertex, Diagnostic> {
    let vertex = SwitchId(number).into();
    if network.contains(vertex) {
        return Ok(vertex);
    }
    let remedy = match network.switches().next().zip(network.switches().last()) {
        Some((first, last)) => format!("the pod's switches are numbered from {} to {}", first.0, last.0),
        None => "choose a pod with switches".into(),
    };
    Err(keys::SWITCH.error(format!("there is no switch {number}"), remedy))
}

/// Finds the links of one of the scenario's ports, which may be several, or with no port those of the whole device.
fn locate(vertex: Vertex, port: Option<u16>, pod: &PodConfig) -> Result<Location, Diagnostic> {
    let name = match vertex {
        Vertex::Node(node) => node.to_string(),
        Vertex::Switch(switch) => format!("switch {}", switch.0),
    };
    let links: Vec<PortId> = pod.wiring.network.ports_of(vertex).collect();
    let Some(port) = port else { return Ok(Location { place: name, ports: links }) };
    let mut ports: Vec<&[PortId]> = Vec::new();
    let mut remaining = links.as_slice();
    while let Some(&first) = remaining.first() {
        let (links_of_port, rest) = remaining.split_at(pod.at(first).capabilities.links_per_port);
        ports.push(links_of_port);
        remaining = rest;
    }
    match ports.get(usize::from(port)) {
        Some(links) => Ok(Location { place: format!("{name}, port {port}"), ports: links.to_vec() }),
        None => {
            Err(keys::PORT.error(format!("{name} has no port {port}"), format!("choose from 0 to {}", ports.len() - 1)))
        }
    }
}
