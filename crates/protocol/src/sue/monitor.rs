//! What a monitor must know of SUE, and streams that break its rules.

use super::LinkParameters;
use super::header::{Format, Header};
use crate::Rule;
use crate::ethernet::monitor::{Commands, Legible};
use crate::ethernet::{Heads, negative_vectors, rules};
use crate::monitor::NegativeVector;

impl Legible for Format {
    type Follower = Commands;

    fn is_sound(&self) -> bool {
        self.padding <= 1024
    }

    fn like(&self, frame: &[u8]) -> Self {
        Self { header: frame.first_chunk().map_or(self.header, Header::of), ..*self }
    }

    fn has_ip(&self) -> bool {
        matches!(self.header, Header::Ipv4 | Header::Ipv6)
    }

    fn rules() -> Vec<&'static Rule> {
        [rules::IP, rules::UDP, rules::RELIABLE].concat()
    }
}

/// With the default header.
pub fn negative_vectors(link_parameters @ LinkParameters { format, .. }: &LinkParameters) -> Vec<NegativeVector> {
    const OVER_IP: &str = "sue.header=ipv4";
    let heads = Heads { command: 16, response: 16 };
    let over_ip = negative_vectors::write(&Format { header: Header::Ipv4, padding: 0 }, heads, 0, None);
    let mut all =
        negative_vectors::of_link(link_parameters, |psn| negative_vectors::write(format, heads, psn, None), 6);
    all.push(negative_vectors::of_ip(over_ip.clone(), OVER_IP));
    all.push(
        NegativeVector::new(&rules::UDP_CHECKSUM, vec![negative_vectors::changed(over_ip, |bytes| bytes[40] ^= 1)])
            .under(OVER_IP),
    );
    all.extend(negative_vectors::of_commands(format, heads, |bytes| bytes[24] = 0x7F));
    all
}
