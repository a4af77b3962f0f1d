//! The link state machine of the DL (§6.7.1).

/// A link comes up once it has sent this many NOP flits, and has received `GOOD_FLITS_TO_RECEIVE` in a row.
const NOPS_TO_SEND: u8 = 10;
const GOOD_FLITS_TO_RECEIVE: u8 = 2;
/// A link that is up goes idle when it receives this many control flits in a row.
const CONTROL_FLITS_TO_IDLE: u8 = 4;

/// The state of a link. Only `Up` carries payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Fault,
    Idle,
    /// The link is training. It counts the NOP flits sent, and the good flits received in a row.
    Nop {
        sent: u8,
        received: u8,
    },
    /// The link is up. It counts the control flits received in a row.
    Up {
        control_flits: u8,
    },
}

impl LinkState {
    /// Returns the state after the reconciliation sublayer reports that a fault has begun or ended.
    pub fn on_fault(self, fault: bool) -> Self {
        match self {
            _ if fault => Self::Fault,
            Self::Fault => Self::Idle,
            _ => self,
        }
    }

    pub fn enable(self) -> Self {
        if self == Self::Idle { Self::Nop { sent: 0, received: 0 } } else { self }
    }

    pub fn shut(self) -> Self {
        if self == Self::Fault { self } else { Self::Idle }
    }

    pub fn on_nop_sent(self) -> Self {
        if let Self::Nop { sent, received } = self { Self::training(sent + 1, received) } else { self }
    }

    pub fn on_data_flit(self, good: bool) -> Self {
        match self {
            Self::Nop { sent, received } if good || received == GOOD_FLITS_TO_RECEIVE => {
                Self::training(sent, received + 1)
            }
            Self::Nop { sent, .. } => Self::training(sent, 0),
            Self::Up { .. } => Self::Up { control_flits: 0 },
            _ => self,
        }
    }

    pub fn on_control_flit(self) -> Self {
        match self {
            Self::Nop { .. } => self.on_data_flit(false),
            Self::Up { control_flits } if control_flits + 1 == CONTROL_FLITS_TO_IDLE => Self::Idle,
            Self::Up { control_flits } => Self::Up { control_flits: control_flits + 1 },
            _ => self,
        }
    }

    fn training(sent: u8, received: u8) -> Self {
        match (sent.min(NOPS_TO_SEND), received.min(GOOD_FLITS_TO_RECEIVE)) {
            (NOPS_TO_SEND, GOOD_FLITS_TO_RECEIVE) => Self::Up { control_flits: 0 },
            (sent, received) => Self::Nop { sent, received },
        }
    }
}
