use crate::protocol::ualink::{Checked, Violation};

/// ReqCmd (Table 2-6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command(pub u8);

impl Command {
    pub const READ: Self = Self(0x03);
    pub const WRITE: Self = Self(0x28);
    pub const WRITE_FULL: Self = Self(0x29);
    pub const WRITE_MESSAGE: Self = Self(0x2A);
    pub const ATOMIC_R: Self = Self(0x30);
    pub const ATOMIC_NR: Self = Self(0x32);

    pub fn check(self) -> Checked {
        match self.0 {
            0x03 | 0x28..=0x2A | 0x30 | 0x32 => Ok(()),
            // The vendor's, of the read, write and atomic classes.
            0x08..=0x0F | 0x2C..=0x2F | 0x3C..=0x3F => Ok(()),
            code => Violation::of("CMD", code, "the command is reserved", "2.7.4.6"),
        }
    }

    #[inline]
    pub fn has_data(self) -> bool {
        self.0 & 0x20 != 0
    }

    /// Whether the TL sends its byte enables. For a Write Message the specification does not say;
    /// its beats are always whole, so we send none.
    #[inline]
    pub fn has_enables(self) -> bool {
        self.has_data() && self != Self::WRITE_FULL && self != Self::WRITE_MESSAGE
    }
}
