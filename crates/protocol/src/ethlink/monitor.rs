//! What a monitor must know of EthLink, and negative test vectors for its rules.

use super::LinkParameters;
use super::frame::{Format, icrc};
use crate::Rule;
use crate::ethernet::monitor::{CommandDecoder, MAX_PADDING, Monitored};
use crate::ethernet::{negative_vectors, rules};
use crate::monitor::NegativeVector;

impl Monitored for Format {
    type RecordDecoder = CommandDecoder;

    fn is_valid(&self) -> bool {
        let heads = [self.heads.command, self.heads.response];
        self.padding <= MAX_PADDING && heads.iter().all(|head| (6..=30).contains(head))
    }

    fn with_header_of(&self, _frame: &[u8]) -> Self {
        *self
    }

    fn has_ip(&self) -> bool {
        false
    }

    fn rules() -> Vec<&'static Rule> {
        rules::RELIABLE.into()
    }
}

/// Returns a stream that breaks each rule. `link_parameters` must have no padding.
pub fn negative_vectors(link_parameters: &LinkParameters) -> Vec<NegativeVector> {
    // The offsets in a frame of the DSCP, and of the first transaction's type.
    const CLASS_AT: usize = 15;
    const TYPE_AT: usize = 24;

    let format = &link_parameters.format;
    let corrupt_type = |bytes: &mut [u8]| {
        bytes[TYPE_AT] = 0x0F;
        let (covered, crc) = bytes.split_at_mut(bytes.len() - 4);
        crc.copy_from_slice(&icrc(covered));
    };
    let write = |psn| negative_vectors::write(format, format.heads, psn, None);
    let mut all = negative_vectors::of_link(link_parameters, write, CLASS_AT);
    all.extend(negative_vectors::of_commands(format, format.heads, corrupt_type));
    all
}
