//! What a monitor must know of EthLink, and streams that break its rules.

use super::LinkParameters;
use super::frame::{Format, icrc};
use crate::Rule;
use crate::ethernet::monitor::{Commands, Legible};
use crate::ethernet::{negative_vectors, rules};
use crate::monitor::NegativeVector;

impl Legible for Format {
    type Follower = Commands;

    fn is_sound(&self) -> bool {
        self.padding <= 1024 && [self.heads.command, self.heads.response].iter().all(|head| (6..=30).contains(head))
    }

    fn like(&self, _frame: &[u8]) -> Self {
        *self
    }

    fn has_ip(&self) -> bool {
        false
    }

    fn rules() -> Vec<&'static Rule> {
        rules::RELIABLE.into()
    }
}

pub fn negative_vectors(link_parameters @ LinkParameters { format, .. }: &LinkParameters) -> Vec<NegativeVector> {
    let spoil = |bytes: &mut [u8]| {
        bytes[24] = 0x0F;
        let (covered, crc) = bytes.split_at_mut(bytes.len() - 4);
        crc.copy_from_slice(&icrc(covered));
    };
    let mut all =
        negative_vectors::of_link(link_parameters, |psn| negative_vectors::write(format, format.heads, psn, None), 15);
    all.extend(negative_vectors::of_commands(format, format.heads, spoil));
    all
}
