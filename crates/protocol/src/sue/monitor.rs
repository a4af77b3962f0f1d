//! What a monitor must know of SUE, and negative test vectors for its rules.

use super::LinkParameters;
use super::header::{Format, Header};
use crate::Rule;
use crate::ethernet::monitor::{CommandDecoder, MAX_PADDING, Monitored};
use crate::ethernet::{HeaderSizes, negative_vectors, rules};
use crate::monitor::NegativeVector;

impl Monitored for Format {
    type RecordDecoder = CommandDecoder;

    fn is_valid(&self) -> bool {
        self.padding <= MAX_PADDING
    }

    fn with_header_of(&self, frame: &[u8]) -> Self {
        Self { header: frame.first_chunk().map_or(self.header, Header::of), ..*self }
    }

    fn has_ip(&self) -> bool {
        matches!(self.header, Header::Ipv4 | Header::Ipv6)
    }

    fn rules() -> Vec<&'static Rule> {
        [rules::IP, rules::UDP, rules::RELIABLE].concat()
    }
}

/// Returns a stream that breaks each rule. `link_parameters` must have the default header.
pub fn negative_vectors(link_parameters: &LinkParameters) -> Vec<NegativeVector> {
    const OVER_IP: &str = "sue.header=ipv4";
    // Offsets in a frame: the class and the first opcode with the default header, and UDP's checksum with IPv4.
    const CLASS_AT: usize = 6;
    const OPCODE_AT: usize = 24;
    const UDP_CHECKSUM_AT: usize = 40;

    let format = &link_parameters.format;
    let heads = HeaderSizes { command: 16, response: 16 };
    let write = |psn| negative_vectors::write(format, heads, psn, None);
    let mut all = negative_vectors::of_link(link_parameters, write, CLASS_AT);

    let over_ip = negative_vectors::write(&Format { header: Header::Ipv4, padding: 0 }, heads, 0, None);
    all.push(negative_vectors::of_ip(over_ip.clone(), OVER_IP));
    let bad_udp = negative_vectors::changed(over_ip, |bytes| bytes[UDP_CHECKSUM_AT] ^= 1);
    all.push(NegativeVector::new(&rules::UDP_CHECKSUM, vec![bad_udp]).with_settings(OVER_IP));
    all.extend(negative_vectors::of_commands(format, heads, |bytes| bytes[OPCODE_AT] = 0x7F));
    all
}
