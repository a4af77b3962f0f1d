//! What can befall a port, how it is doing, and how each fabric's accelerators take a failure.

use flitwise_base::coding::{Errors, Noise};
use flitwise_base::transaction::Status;
use flitwise_base::units::{Picos, Time};

/// Something that is done to one end of a link. Those after `Narrow` are UALink's alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortFault {
    /// What it sends has these errors from now on. With `None`, nothing gets through.
    Errors(Option<Errors>),
    /// Its PHY has lost the partner's signal, or has it again. Both ends learn it at once.
    Signal(bool),
    /// Management takes down a link between switches that has no signal, so that it gives up all that it holds.
    Disable,
    /// The link has trained with one in so many of its lanes, and its codewords take so long.
    Narrow(u64, Picos),
    /// So many of the next transfers with data each have a beat poisoned.
    Poison(u32),
    ParityError,
    /// The accelerator changes its UPLI clock to this, in units of 50 kHz.
    Clock(u16),
    /// Firmware writes so many words to the UART.
    Uart(u32),
    UartReset,
}

/// The clock at which a TL could fill its line.
pub const FULL_RATE: u16 = 31_250;

impl PortFault {
    /// Its part that is the line's.
    pub fn apply(self, now: Time, noise: &mut Noise) {
        match self {
            Self::Errors(errors) => noise.set_errors(now, errors),
            Self::Narrow(_, codeword_time) => noise.set_codeword_time(now, codeword_time),
            _ => {}
        }
    }
}

/// What a stack or a switch port has been through so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// It has a link that is down and not yet training.
    pub is_down: bool,
    /// On a link, and from end to end.
    pub replays: u64,
    pub resends: u64,
    /// The times that a link has given up what it held.
    pub flushes: u64,
    /// The times that it has left a path, and whether it still waits for what it issued again.
    pub failovers: u64,
    pub is_failing_over: bool,
}

impl Health {
    /// Of two parts of one stack.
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

/// How an accelerator takes its fabric's failures.
#[derive(Clone, Copy, Debug)]
pub struct RecoveryPolicy {
    /// The least that it waits for a response, by default.
    pub timeout: Picos,
    /// Of a transaction that got none in time, and of one that it will not send.
    pub timed_out: Status,
    pub refused: Status,
    pub containment: ContainmentMode,
    /// The settings let it lose traffic even on sound links.
    pub may_lose: bool,
    /// The most that a link's lanes can be divided by, and how long it is dark while it trains at another width.
    pub narrowest: u64,
    pub retraining: Picos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainmentMode {
    /// A time-out or a link that is down isolates its station, of so many ports, until management's call.
    Station(usize),
    /// A link that is down stays so until management's call.
    Link,
    /// Nothing resends what a link has lost, so a flush fails all that is open.
    Flush,
    /// Its transport resends, and says when it gives up.
    Resend,
    /// Its stack also finds other paths itself.
    Failover,
}

impl RecoveryPolicy {
    /// With an assumed time-out.
    pub fn new(containment: ContainmentMode, narrowest: u64, retraining: Picos) -> Self {
        let (timeout, timed_out, refused) = (Picos::from_micros(100), Status::Timeout, Status::Unreachable);
        Self { timeout, timed_out, refused, containment, may_lose: false, narrowest, retraining }
    }
}

/// When management restores one end of a link that does not come back by itself.
#[derive(Clone, Copy, Debug)]
pub struct Repair {
    /// `None` if it never does.
    delay: Option<Picos>,
    has_signal: bool,
    /// When it went down or, if that is later, got its signal back.
    down_since: Option<Time>,
}

impl Repair {
    pub fn new(delay: Option<Picos>) -> Self {
        Self { delay, has_signal: true, down_since: None }
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn has_signal(&self) -> bool {
        self.has_signal
    }

    pub fn on_down(&mut self, now: Time) {
        self.down_since = Some(now);
    }

    pub fn on_signal(&mut self, now: Time, present: bool) {
        (self.has_signal, self.down_since) = (present, self.down_since.map(|_| now));
    }

    pub fn due(&self) -> Time {
        self.down_since.zip(self.delay).filter(|_| self.has_signal).map_or(Time::NEVER, |(since, delay)| since + delay)
    }

    /// Says whether the port is to start afresh now.
    pub fn poll(&mut self, now: Time) -> bool {
        self.due() <= now && self.down_since.take().is_some()
    }
}
