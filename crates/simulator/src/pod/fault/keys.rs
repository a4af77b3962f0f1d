//! The kinds of fault, and the keys of `[[fault]]`.

use flitwise_base::config::{KeyRef, choices, keys};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::{DeviceKind, OptionalFaults};

/// How long a burst of errors lasts by default.
pub(super) const BURST_DURATION: Picos = Picos::from_micros(1);

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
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

choices!(FaultKind {
    LinkDown = "link-down",
    FlappingLink = "flapping-link",
    ErrorBurst = "error-burst",
    NoisyLink = "noisy-link",
    ReducedWidth = "reduced-width",
    DeadAccelerator = "dead-accelerator",
    DeadSwitch = "dead-switch",
    LateAccelerator = "late-accelerator",
    SwitchDrop = "switch-drop",
    Poison = "poison",
    ParityError = "parity-error",
    SlowClock = "slow-clock",
    UartMessage = "uart-message",
    UartReset = "uart-reset",
    SwappedCables = "swapped-cables",
});

impl FaultKind {
    /// Says whether the fault can cost a transaction. Bit errors can, by taking a link down.
    pub fn is_destructive(self) -> bool {
        !matches!(self, Self::SlowClock | Self::UartMessage | Self::UartReset)
    }

    /// Says whether the fault raises a link's bit error rate.
    pub fn is_noise(self) -> bool {
        matches!(self, Self::ErrorBurst | Self::NoisyLink)
    }

    /// Says whether a fabric with these optional faults can have this kind.
    pub(super) fn is_supported(self, optional: OptionalFaults) -> bool {
        match self {
            Self::Poison => optional.poison,
            Self::ParityError => optional.parity_error,
            Self::SlowClock => optional.slow_clock,
            Self::UartMessage | Self::UartReset => optional.uart,
            Self::SwappedCables => optional.swapped_cables,
            _ => true,
        }
    }

    /// Lists the keys that this kind takes besides `kind`. It refuses all others.
    pub(super) fn keys(self) -> Vec<KeyRef> {
        match self {
            Self::LinkDown => vec![&AT, &UNTIL, &ACCELERATOR, &SWITCH, &PORT],
            Self::FlappingLink => vec![&AT, &ACCELERATOR, &SWITCH, &PORT, &PERIOD, &COUNT],
            Self::ErrorBurst | Self::NoisyLink => vec![&AT, &UNTIL, &ACCELERATOR, &SWITCH, &PORT, &BER],
            Self::ReducedWidth => vec![&AT, &UNTIL, &ACCELERATOR, &SWITCH, &PORT, &WIDTH],
            Self::DeadAccelerator | Self::LateAccelerator => vec![&AT, &ACCELERATOR],
            Self::DeadSwitch => vec![&AT, &UNTIL, &SWITCH],
            Self::SwitchDrop => vec![&AT, &ACCELERATOR, &PORT, &COUNT],
            Self::Poison => vec![&AT, &ACCELERATOR, &PORT, &END, &COUNT],
            Self::ParityError | Self::UartReset => vec![&AT, &ACCELERATOR, &PORT, &END],
            Self::SlowClock => vec![&AT, &UNTIL, &ACCELERATOR, &CLOCK],
            Self::UartMessage => vec![&AT, &ACCELERATOR, &PORT, &END, &SIZE],
            Self::SwappedCables => vec![&ACCELERATOR, &PORT, &OTHER],
        }
    }

    pub(super) fn takes(self, key: KeyRef) -> bool {
        self.keys().iter().any(|taken| taken.name() == key.name())
    }
}

keys! {
    /// One fault. A scenario can have up to 1000 of these tables. On the command line, `fault.2.at` belongs to the
    /// second fault, and `fault.at` to the first. Each kind of fault refuses the keys that it has no use for.
    pub static TABLE = "fault";

    /// What goes wrong. The guide to faults says what each kind does, and which keys it takes.
    pub KIND: FaultKind = "kind" {
        derived: "none; every fault needs one",
        basis: Chosen,
        scope: Scenario,
    }

    /// The time at which the fault starts. The fabric manager knows of whatever is down at time 0 and routes round it,
    /// so the pod then runs degraded from the start.
    pub AT: Picos = "at" {
        default: Picos(0),
        range: Picos(0)..=Picos(Picos::MAX.0 - BURST_DURATION.0),
        basis: Chosen,
        scope: Scenario,
    }

    /// The time at which the fault ends. It is not a duration.
    pub UNTIL: Picos = "until" {
        derived: "never, or 1 µs after the start of an `error-burst`",
        limits: "after `fault.at`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The accelerator that has the fault. With `fault.port` it names a link. On NVLink, whose ports are made of
    /// several links, it names all the links of that port.
    pub ACCELERATOR: EndpointId = "accelerator" {
        derived: "none",
        basis: Chosen,
        scope: Scenario,
    }

    /// The switch that has the fault. With `fault.port` it names a link from the switch's side, such as one between two
    /// switches. Plane p of a switched pod is switch p. In a two-tier pod, each plane numbers its leaves and then its
    /// spines. The ports of a switch lead first to accelerators and then to other switches, each in ascending order.
    pub SWITCH: u32 = "switch" {
        derived: "none",
        basis: Chosen,
        scope: Scenario,
    }

    /// The NIC of a cluster that has the fault. NICs count through a pod first.
    pub NIC: u32 = "nic" {
        derived: "none",
        basis: Chosen,
        scope: Scenario,
    }

    /// The leaf switch of a cluster's network that has the fault. With `fault.port` it names one of its uplinks.
    pub LEAF: u32 = "leaf" {
        derived: "none",
        basis: Chosen,
        scope: Scenario,
    }

    /// The spine switch of a cluster's network that has the fault. Spines count through a block first. With
    /// `fault.port` it names one of its links to the core.
    pub SPINE: u32 = "spine" {
        derived: "none",
        basis: Chosen,
        scope: Scenario,
    }

    /// The port of the accelerator or of the switch. The ports of a leaf or a spine of a cluster are its uplinks.
    pub PORT: u16 = "port" {
        default: 0,
        basis: Chosen,
        scope: Scenario,
    }

    /// The end of the accelerator's link at which the fault happens.
    pub END: DeviceKind = "end" {
        default: DeviceKind::Accelerator,
        basis: Chosen,
        scope: Scenario,
    }

    /// The second accelerator of `swapped-cables`.
    pub OTHER: EndpointId = "other" {
        derived: "none",
        basis: Chosen,
        scope: Scenario,
    }

    /// The bit error rate of an `error-burst` or a `noisy-link`, before forward error correction.
    pub BER: f64 = "ber" {
        derived: "0.05 for an `error-burst`; a `noisy-link` needs the key",
        range: 0.0..=0.5,
        limits: "above `link.ber`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The share of its lanes that a link of `reduced-width` runs with.
    pub WIDTH: f64 = "width" {
        default: 0.5,
        limits: "0.5 or 0.25, as far as the port has the lanes; in a cluster's network, from 0.001 to 1",
        basis: Chosen,
        scope: Scenario,
    }

    /// The share of its full rate that a `slow-clock` runs at.
    pub CLOCK: f64 = "clock" {
        default: 0.5,
        range: 0.1..=1.0,
        basis: Chosen,
        scope: Scenario,
    }

    /// The period of a `flapping-link`. The link is down for the first half of each period.
    pub PERIOD: Picos = "period" {
        default: Picos::from_micros(20),
        range: Picos::from_nanos(10)..=Picos::from_micros(1_000_000),
        basis: Chosen,
        scope: Scenario,
    }

    /// How many times a `flapping-link` goes down, or how many packets `switch-drop` loses or `poison` spoils. On
    /// NVLink the number applies to each link of the port.
    pub COUNT: u32 = "count" {
        derived: "5 for a `flapping-link`, and otherwise 1",
        range: 1..=1_000_000,
        limits: "at most 1000 for a `flapping-link`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The size of a `uart-message`.
    pub SIZE: Bytes = "size" {
        default: Bytes(128),
        range: Bytes(4)..=Bytes(1 << 20),
        limits: "a multiple of 4 B",
        basis: Chosen,
        scope: Scenario,
    }
}
