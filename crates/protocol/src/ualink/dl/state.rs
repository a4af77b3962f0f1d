/// The state of a link (§6.7.1). Only `Up` carries payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Fault,
    Idle,
    /// Counting NOP flits sent, and good flits received in a row.
    Nop {
        sent: u8,
        received: u8,
    },
    /// Counting control flits received in a row.
    Up {
        control_flits: u8,
    },
}

impl LinkState {
    /// What the reconciliation sublayer reports.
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
            Self::Nop { sent, received } if good || received == 2 => Self::training(sent, received + 1),
            Self::Nop { sent, .. } => Self::training(sent, 0),
            Self::Up { .. } => Self::Up { control_flits: 0 },
            _ => self,
        }
    }

    pub fn on_control_flit(self) -> Self {
        match self {
            Self::Nop { .. } => self.on_data_flit(false),
            Self::Up { control_flits: 3 } => Self::Idle,
            Self::Up { control_flits } => Self::Up { control_flits: control_flits + 1 },
            _ => self,
        }
    }

    fn training(sent: u8, received: u8) -> Self {
        match (sent.min(10), received.min(2)) {
            (10, 2) => Self::Up { control_flits: 0 },
            (sent, received) => Self::Nop { sent, received },
        }
    }
}
