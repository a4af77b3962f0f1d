//! The faults that can be injected into a port, and what a port reports of its state.

use flitwise_base::coding::{ErrorModel, Noise};
use flitwise_base::units::{Picos, Time};

/// A fault at one end of a link. Every fabric takes those up to `Narrow`; [`OptionalFaults`] covers the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortFault {
    /// What the port sends has these bit errors from now on. With `None`, nothing gets through.
    Errors(Option<ErrorModel>),
    /// The PHY has lost its partner's signal (false), or has it again (true). Both ends learn of it at once.
    Signal(bool),
    /// The fabric manager takes down a link between switches that has no signal, so that it drops all that it holds.
    Disable,
    /// The link has retrained at a reduced width. The fields are the factor by which its lanes are divided, and the new
    /// time of one codeword.
    Narrow(u64, Picos),
    /// The given number of transfers with data, from the next one on, each have one beat poisoned.
    Poison(u32),
    ParityError,
    /// The accelerator changes its UPLI clock to this frequency, in units of 50 kHz.
    Clock(u16),
    /// Firmware writes this many words to the link's UART.
    Uart(u32),
    UartReset,
}

/// The UPLI clock at which a transaction layer can fill its line, in units of 50 kHz.
pub const FULL_RATE: u16 = 31_250;

impl PortFault {
    /// Applies the fault's effect on the bit errors of the line. The port applies any other effect itself.
    pub fn apply(self, now: Time, noise: &mut Noise) {
        match self {
            Self::Errors(errors) => noise.set_errors(now, errors),
            Self::Narrow(_, codeword_time) => noise.set_codeword_time(now, codeword_time),
            _ => {}
        }
    }
}

/// Which of the faults that need a mechanism of the protocol a fabric takes. A scenario with any other is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionalFaults {
    /// Whether the fabric takes the fault `poison`.
    pub poison: bool,
    /// Whether it takes `parity-error`.
    pub parity_error: bool,
    /// Whether it takes `slow-clock`.
    pub slow_clock: bool,
    /// Whether it takes `uart-message` and `uart-reset`.
    pub uart: bool,
    /// Whether it takes `swapped-cables`, which only discovery messages can detect.
    pub swapped_cables: bool,
}

impl OptionalFaults {
    pub const NONE: Self =
        Self { poison: false, parity_error: false, slow_clock: false, uart: false, swapped_cables: false };
    pub const ALL: Self = Self { poison: true, parity_error: true, slow_clock: true, uart: true, swapped_cables: true };
}

/// The state of a stack or a switch port, and how often it has had to recover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Whether one of its links is down and not yet training.
    pub is_down: bool,
    /// The number of link-level replays.
    pub replays: u64,
    /// The number of end-to-end retransmissions.
    pub resends: u64,
    /// The times that a link has dropped what it held.
    pub flushes: u64,
    /// The times that the stack has moved traffic off a path.
    pub failovers: u64,
    /// Whether the stack still waits for transactions that it issued again after a failover.
    pub is_failing_over: bool,
}

impl Health {
    /// Combines the health of two parts of one stack. Failover belongs to a whole stack, so it is taken from `self`.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            is_down: self.is_down || other.is_down,
            replays: self.replays + other.replays,
            resends: self.resends + other.resends,
            flushes: self.flushes + other.flushes,
            ..self
        }
    }
}
