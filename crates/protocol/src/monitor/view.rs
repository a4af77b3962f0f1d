//! How much of a link a monitor has seen, and so what it may conclude.

use super::{Given, Side, Start};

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
    pub fn text(self) -> &'static str {
        match self {
            Self::MidStream => "it depends on what came before the stream, or before its framing was found",
            Self::OneDirection => "it needs both directions",
            Self::OtherLinks => "responses may take other links",
            Self::Reset => "the ends have been reset, each in its own time",
            Self::Lossy => "errors and losses are expected on this link",
            Self::Opaque => "the payload was left alone",
            Self::Encrypted => "addresses, tags and byte enables are encrypted",
            Self::Vendor => "it needs the request, since a vendor's command may have any status",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    Unheard,
    Lost,
    InStep,
}

pub struct View {
    pub lossy: bool,
    sights: [Sight; 2],
    /// Whether all that an end has sent since its reset has been followed.
    whole: [bool; 2],
    was_reset: bool,
}

impl View {
    pub fn new(Given { start, lossy, .. }: Given) -> Self {
        Self { lossy, sights: [Sight::Unheard; 2], whole: [start == Start::Reset; 2], was_reset: false }
    }

    /// An end is being followed. Says whether it had been lost.
    pub fn follow(&mut self, side: Side) -> bool {
        std::mem::replace(&mut self.sights[side as usize], Sight::InStep) == Sight::Lost
    }

    /// Some of what an end sends cannot be read.
    pub fn lose(&mut self, side: Side) {
        (self.sights[side as usize], self.whole[side as usize]) = (Sight::Lost, false);
    }

    /// The stream has shown that it began with that end's reset.
    pub fn vouch_for(&mut self, side: Side) {
        self.whole[side as usize] = true;
    }

    pub fn on_reset(&mut self, side: Side) {
        (self.whole[side as usize], self.was_reset) = (true, true);
    }

    /// For a rule that needs all that an end has sent.
    pub fn past(&self, side: Side) -> Option<Doubt> {
        (!self.whole[side as usize]).then_some(Doubt::MidStream)
    }

    /// For one that needs what its partner has sent lately.
    pub fn partner(&self, side: Side) -> Option<Doubt> {
        match self.sights[side.other() as usize] {
            Sight::Unheard => Some(Doubt::OneDirection),
            Sight::Lost => Some(Doubt::MidStream),
            Sight::InStep => self.was_reset.then_some(Doubt::Reset),
        }
    }

    /// For one that needs all that both have sent.
    pub fn all(&self, side: Side) -> Option<Doubt> {
        self.partner(side).or(self.past(side)).or(self.past(side.other()))
    }

    /// For one that a loss anywhere in the pod would seem to break.
    pub fn loss(&self) -> Option<Doubt> {
        self.lossy.then_some(Doubt::Lossy)
    }
}
