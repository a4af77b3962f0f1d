//! `[[fault]]`: what goes wrong, where and when.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::pod::Plan;
use crate::pod::wiring::PortAddress;
use flitwise_base::support::Invalid;
use flitwise_base::topology::{SwitchId, Vertex};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_protocol::{ContainmentMode, End};

/// How long a burst of errors lasts by default.
const BURST: Picos = Picos::from_micros(1);

/// Each kind takes the keys that it knows, and refuses the others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fault {
    pub kind: Option<Kind>,
    pub at: Option<Picos>,
    pub until: Option<Picos>,
    pub accelerator: Option<EndpointId>,
    pub switch: Option<u32>,
    pub port: Option<u16>,
    pub end: Option<End>,
    pub other: Option<EndpointId>,
    pub ber: Option<f64>,
    pub width: Option<f64>,
    pub clock: Option<f64>,
    pub period: Option<Picos>,
    pub count: Option<u32>,
    pub size: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    LinkDown,
    FlappingLink,
    ErrorBurst,
    NoisyLink,
    ReducedWidth,
    DeadAccelerator,
    DeadSwitch,
    LateAccelerator,
    SwitchDrop,
    Poison,
    ParityError,
    SlowClock,
    UartMessage,
    UartReset,
    SwappedCables,
}

impl Kind {
    pub fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| name.as_str().map(Into::into)).unwrap_or_default()
    }

    /// Whether it can cost a transaction. Noise can, by taking a link down.
    pub fn is_destructive(self) -> bool {
        !matches!(self, Self::SlowClock | Self::UartMessage | Self::UartReset)
    }

    pub fn is_noise(self) -> bool {
        matches!(self, Self::ErrorBurst | Self::NoisyLink)
    }

    fn keys(self) -> &'static str {
        match self {
            Self::LinkDown => "at until accelerator switch port",
            Self::FlappingLink => "at accelerator switch port period count",
            Self::ErrorBurst | Self::NoisyLink => "at until accelerator switch port ber",
            Self::ReducedWidth => "at until accelerator switch port width",
            Self::DeadAccelerator | Self::LateAccelerator => "at accelerator",
            Self::DeadSwitch => "at until switch",
            Self::SwitchDrop => "at accelerator port count",
            Self::Poison => "at accelerator port end count",
            Self::ParityError | Self::UartReset => "at accelerator port end",
            Self::SlowClock => "at until accelerator clock",
            Self::UartMessage => "at accelerator port end size",
            Self::SwappedCables => "accelerator port other",
        }
    }

    fn takes(self, key: &str) -> bool {
        self.keys().split(' ').any(|own| Some(own) == key.strip_prefix("fault."))
    }

    fn is_ualink_only(self) -> bool {
        use Kind::*;
        matches!(self, Poison | ParityError | SlowClock | UartMessage | UartReset | SwappedCables)
    }
}

/// A fault that has been checked against its pod.
pub struct Checked {
    pub kind: Kind,
    pub times: Range<Time>,
    /// For people to read.
    pub place: String,
    /// One end of each of its links: the one that it is at, if that matters.
    pub jacks: Vec<PortAddress>,
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}, at {}", self.kind.name(), self.place, self.times.start.since_start())?;
        if self.times.end == Time::NEVER { Ok(()) } else { write!(f, " until {}", self.times.end.since_start()) }
    }
}

impl Fault {
    /// Fills in its defaults.
    pub fn resolve(&mut self, plan: &Plan) -> Result<Checked, Invalid> {
        let kind = self.kind.ok_or_else(|| {
            Invalid::new(
                "fault.kind",
                "this fault has no kind",
                "give it one, such as \"link-down\"; docs/guides/faults.md lists them",
            )
        })?;
        if kind.is_ualink_only() && !matches!(plan.capabilities.recovery.containment, ContainmentMode::Station(_)) {
            let cause =
                format!("only UALink defines {}, and this fabric has no counterpart that is public", kind.name());
            return Err(Invalid::new("fault.kind", cause, "choose another kind, or UALink"));
        }
        self.check_keys(kind)?;
        let times = self.times(kind)?;
        self.check_amounts(kind, plan)?;
        let (place, jacks) = self.locate(kind, plan)?;
        Ok(Checked { kind, times, place, jacks })
    }

    fn check_keys(&self, kind: Kind) -> Result<(), Invalid> {
        let given = [
            ("fault.at", self.at.is_some()),
            ("fault.until", self.until.is_some()),
            ("fault.accelerator", self.accelerator.is_some()),
            ("fault.switch", self.switch.is_some()),
            ("fault.port", self.port.is_some()),
            ("fault.end", self.end.is_some()),
            ("fault.other", self.other.is_some()),
            ("fault.ber", self.ber.is_some()),
            ("fault.width", self.width.is_some()),
            ("fault.clock", self.clock.is_some()),
            ("fault.period", self.period.is_some()),
            ("fault.count", self.count.is_some()),
            ("fault.size", self.size.is_some()),
        ];
        given.into_iter().find(|&(key, is_set)| is_set && !kind.takes(key)).map_or(Ok(()), |(key, _)| {
            let remedy = format!("remove it; that kind takes {}", kind.keys().replace(' ', ", "));
            Err(Invalid::new(key, format!("{} has no use for it", kind.name()), remedy))
        })
    }

    fn times(&mut self, kind: Kind) -> Result<Range<Time>, Invalid> {
        if kind == Kind::LateAccelerator {
            needed("fault.at", self.at, "\"1ms\"")?;
        }
        let at = Invalid::unless_within("fault.at", self.at.unwrap_or_default(), Picos(0)..=Picos::LONGEST - BURST)?;
        self.at = kind.takes("fault.at").then_some(at);
        self.until = self.until.or((kind == Kind::ErrorBurst).then(|| at + BURST));
        let Some(until) = self.until else { return Ok(Time::ZERO + at..Time::NEVER) };
        if until <= at {
            let remedy = "give the time at which it ends, not how long it lasts";
            return Err(Invalid::new("fault.until", format!("{until} is not after its start, {at}"), remedy));
        }
        Ok(Time::ZERO + at..Time::ZERO + Invalid::unless_within("fault.until", until, at..=Picos::LONGEST)?)
    }

    fn check_amounts(&mut self, kind: Kind, Plan { capabilities, hardware, .. }: &Plan) -> Result<(), Invalid> {
        match kind {
            Kind::FlappingLink => {
                let period = *self.period.get_or_insert(Picos::from_micros(20));
                Invalid::unless_within("fault.period", period, Picos::from_nanos(10)..=Picos::from_micros(1_000_000))?;
                Invalid::unless_within("fault.count", *self.count.get_or_insert(5), 1..=1000)?;
            }
            Kind::ErrorBurst | Kind::NoisyLink => {
                self.ber = self.ber.or((kind == Kind::ErrorBurst).then_some(0.05));
                let ber = Invalid::unless_within("fault.ber", needed("fault.ber", self.ber, "1.5e-3")?, 0.0..=0.5)?;
                if ber <= hardware.ber {
                    let cause = format!("{ber} is no worse than `link.ber`, {}", hardware.ber);
                    return Err(Invalid::new("fault.ber", cause, "choose more"));
                }
            }
            Kind::ReducedWidth => {
                let (width, narrowest) = (*self.width.get_or_insert(0.5), capabilities.recovery.narrowest);
                if ![2, 4].into_iter().any(|by| by <= narrowest && width * by as f64 == 1.0) {
                    let remedy = match narrowest {
                        ..2 => "choose ports with more lanes",
                        2..4 => "it is the share of its lanes that work: choose 0.5",
                        _ => "it is the share of its lanes that work: choose 0.5 or 0.25",
                    };
                    return Err(Invalid::new(
                        "fault.width",
                        format!("these links cannot run at a width of {width}"),
                        remedy,
                    ));
                }
            }
            Kind::LateAccelerator if hardware.pod.recovery_delay.is_none() => {
                let cause = "only management can admit a late accelerator, and `management.recovery` is false";
                return Err(Invalid::new("fault.kind", cause, "turn it on"));
            }
            Kind::SwitchDrop | Kind::Poison => {
                Invalid::unless_within("fault.count", *self.count.get_or_insert(1), 1..=1_000_000)?;
            }
            Kind::SlowClock => _ = Invalid::unless_within("fault.clock", *self.clock.get_or_insert(0.5), 0.1..=1.0)?,
            Kind::UartMessage => {
                let size = Invalid::unless_within(
                    "fault.size",
                    *self.size.get_or_insert(Bytes(128)),
                    Bytes(4)..=Bytes(1 << 20),
                )?;
                if !size.0.is_multiple_of(4) {
                    return Err(Invalid::new("fault.size", "the UART carries words of 4 B", "choose a multiple of 4B"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn locate(&mut self, kind: Kind, plan: &Plan) -> Result<(String, Vec<PortAddress>), Invalid> {
        let vertex = match (self.accelerator, self.switch) {
            (Some(_), Some(_)) => {
                return Err(Invalid::new(
                    "fault.switch",
                    "a port is on an accelerator or on a switch",
                    "remove one of the two",
                ));
            }
            (None, None) if kind == Kind::DeadSwitch => Vertex::Switch(SwitchId(needed("fault.switch", None, "0")?)),
            (_, Some(number)) => Vertex::Switch(SwitchId(number)),
            (id, None) => Vertex::Node(needed("fault.accelerator", id, "0")?.into()),
        };
        let key = if self.switch.is_some() { "fault.switch" } else { "fault.accelerator" };
        self.port = kind.takes("fault.port").then(|| self.port.unwrap_or(0));
        let (mut place, mut jacks) = jacks_of(key, vertex, self.port, plan)?;
        self.end = kind.takes("fault.end").then(|| self.end.unwrap_or(End::Accelerator));
        if kind == Kind::SwappedCables {
            let other = needed("fault.other", self.other, "1")?;
            if Some(other) == self.accelerator {
                return Err(Invalid::new(
                    "fault.other",
                    "a cable cannot be swapped with itself",
                    "name another accelerator",
                ));
            }
            place += &format!(" and accelerator {other}");
            jacks.extend(jacks_of("fault.other", Vertex::Node(other.into()), self.port, plan)?.1);
        }
        let at_switch = kind == Kind::SwitchDrop || self.end == Some(End::Switch);
        let is_direct = jacks.iter().any(|&jack| plan.wiring.identity(plan.wiring.far(jack)).end == End::Accelerator);
        if is_direct && (at_switch || kind == Kind::SwappedCables) {
            return Err(Invalid::new("fault.kind", format!("{place} leads to no switch"), "choose a switched pod"));
        }
        if at_switch {
            return Ok((
                format!("the switch's end of {place}"),
                jacks.into_iter().map(|jack| plan.wiring.far(jack)).collect(),
            ));
        }
        Ok((place, jacks))
    }
}

fn needed<T>(key: &'static str, value: Option<T>, example: &str) -> Result<T, Invalid> {
    value.ok_or_else(|| Invalid::new(key, "this kind of fault needs it", format!("set it, such as to {example}")))
}

/// The links of one port of the scenario, or of all, and the name of that place.
fn jacks_of(
    key: &'static str,
    vertex: Vertex,
    port: Option<u16>,
    plan: &Plan,
) -> Result<(String, Vec<PortAddress>), Invalid> {
    let name =
        if let Vertex::Switch(SwitchId(number)) = vertex { format!("switch {number}") } else { vertex.to_string() };
    let network = &plan.wiring.network;
    if !network.contains(vertex) {
        let numbers: Vec<u32> = network.switches().map(|switch| switch.0).collect();
        let remedy = match (vertex, numbers.first().zip(numbers.last())) {
            (Vertex::Node(_), _) => format!("choose from 0 to {}", plan.wiring.nodes() - 1),
            (_, Some((first, last))) => format!("the pod's switches are numbered from {first} to {last}"),
            (_, None) => "choose a pod with switches".into(),
        };
        return Err(Invalid::new(key, format!("there is no {name}"), remedy));
    }
    let jacks: Vec<PortAddress> = network.ports_of(vertex).map(|port| plan.wiring.port_address(port)).collect();
    let Some(port) = port else { return Ok((name, jacks)) };
    let mut ports = jacks.chunks(plan.capabilities.links_per_port);
    let remedy = format!("choose from 0 to {}", ports.len() - 1);
    let links = ports
        .nth(port.into())
        .ok_or_else(|| Invalid::new("fault.port", format!("{name} has no port {port}"), remedy))?;
    Ok((format!("{name}, port {port}"), links.into()))
}
