//! The commands of UPLI requests.

use crate::ualink::{Checked, rules};

/// The value of the ReqCmd signal (Table 2-6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command(pub u8);

impl Command {
    pub const READ: Self = Self(0x03);
    pub const WRITE: Self = Self(0x28);
    pub const WRITE_FULL: Self = Self(0x29);
    pub const WRITE_MESSAGE: Self = Self(0x2A);
    pub const ATOMIC_R: Self = Self(0x30);
    pub const ATOMIC_NR: Self = Self(0x32);

    /// Reports a violation if the command is reserved.
    pub fn check(self) -> Checked {
        match self.0 {
            0x03 | 0x28..=0x2A | 0x30 | 0x32 => Ok(()),
            _ if self.is_vendor_defined() => Ok(()),
            code => Err(rules::COMMAND.violation("CMD", code)),
        }
    }

    pub fn is_vendor_defined(self) -> bool {
        matches!(self.0, 0x08..=0x0F | 0x2C..=0x2F | 0x3C..=0x3F)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::READ => "read",
            Self::WRITE => "write",
            Self::WRITE_FULL => "write-full",
            Self::WRITE_MESSAGE => "write-message",
            Self::ATOMIC_R | Self::ATOMIC_NR => "atomic",
            _ if self.is_vendor_defined() => "vendor-command",
            _ => "reserved",
        }
    }

    #[inline]
    pub fn has_data(self) -> bool {
        self.0 & 0x20 != 0
    }

    /// Returns whether the TL sends byte enables with the command. The specification does not say whether a Write
    /// Message has them. Its beats are always whole, so this model sends none.
    #[inline]
    pub fn has_enables(self) -> bool {
        self.has_data() && self != Self::WRITE_FULL && self != Self::WRITE_MESSAGE
    }
}
