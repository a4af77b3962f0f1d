//! Tracks how much of a link's history a monitor has seen, and so which rules it can judge.

use super::options::{MonitorOptions, Side, Start};

/// Why a rule cannot be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    MidStream,
    OneDirection,
    OtherLinks,
    Reset,
    Lossy,
    Opaque,
    Vendor,
    Encrypted,
}

impl Doubt {
    /// Returns the reason as `check` reports it, in a form that can follow "since".
    pub fn text(self) -> &'static str {
        match self {
            Self::MidStream => "it depends on what came before the stream, or before its framing was found",
            Self::OneDirection => "it needs both directions",
            Self::OtherLinks => "responses may take other links",
            Self::Reset => "the two ends have been reset at different times",
            Self::Lossy => "errors and losses are expected on this link",
            Self::Opaque => "the payload is opaque",
            Self::Encrypted => "addresses, tags and byte enables are encrypted",
            Self::Vendor => "it needs the request, since a vendor's command may have any status",
        }
    }
}

/// Whether the monitor is locked to the framing of what one end sends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lock {
    NeverSeen,
    Lost,
    Locked,
}

/// What a monitor has seen of each end. The queries return the reason why a rule cannot be judged, or `None` if it can.
pub struct Visibility {
    /// Whether errors and lost transactions are expected, or have been seen.
    pub lossy: bool,
    locks: [Lock; 2],
    /// Whether everything that each end has sent since its reset has been decoded.
    seen_from_reset: [bool; 2],
    was_reset: bool,
}

impl Visibility {
    pub fn new(MonitorOptions { start, lossy, .. }: MonitorOptions) -> Self {
        Self { lossy, locks: [Lock::NeverSeen; 2], seen_from_reset: [start == Start::Reset; 2], was_reset: false }
    }

    /// Notes that the monitor can decode what `side` sends. Returns whether it had lost the framing before.
    pub fn lock(&mut self, side: Side) -> bool {
        std::mem::replace(&mut self.locks[side as usize], Lock::Locked) == Lock::Lost
    }

    /// Notes that some of what `side` sends cannot be decoded.
    pub fn unlock(&mut self, side: Side) {
        self.locks[side as usize] = Lock::Lost;
        self.seen_from_reset[side as usize] = false;
    }

    /// Notes that the stream has turned out to begin at the reset of `side`.
    pub fn mark_from_reset(&mut self, side: Side) {
        self.seen_from_reset[side as usize] = true;
    }

    pub fn on_reset(&mut self, side: Side) {
        self.seen_from_reset[side as usize] = true;
        self.was_reset = true;
    }

    /// Returns the doubt about a rule that depends on everything that `side` has sent.
    pub fn doubt_of_history(&self, side: Side) -> Option<Doubt> {
        (!self.seen_from_reset[side as usize]).then_some(Doubt::MidStream)
    }

    /// Returns the doubt about a rule that depends on what the link partner of `side` has sent recently.
    pub fn doubt_of_partner(&self, side: Side) -> Option<Doubt> {
        match self.locks[side.other() as usize] {
            Lock::NeverSeen => Some(Doubt::OneDirection),
            Lock::Lost => Some(Doubt::MidStream),
            Lock::Locked => self.was_reset.then_some(Doubt::Reset),
        }
    }

    /// Returns the doubt about a rule that depends on everything that both ends have sent.
    pub fn doubt_of_both(&self, side: Side) -> Option<Doubt> {
        self.doubt_of_partner(side).or(self.doubt_of_history(side)).or(self.doubt_of_history(side.other()))
    }

    /// Returns the doubt about a rule that a loss anywhere in the pod would appear to break.
    pub fn doubt_of_loss(&self) -> Option<Doubt> {
        self.lossy.then_some(Doubt::Lossy)
    }
}
