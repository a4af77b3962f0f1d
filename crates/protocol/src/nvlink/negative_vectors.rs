//! For each rule, a short stream that breaks it and no other.

use super::encoding;
use super::monitor::*;
use super::packet::{Command, Header, Kind, Transaction};
use crate::monitor::Side::{self, Far, Near};
use crate::monitor::{NegativeVector, Sent};

/// Each packet's header is checked against the flits that its side has just sent.
fn stream(packets: &[(Side, Header, Transaction)]) -> Vec<Sent> {
    let mut before: [Vec<u128>; 2] = Default::default();
    let emit = |(side, header, transaction): &(Side, Header, Transaction)| {
        let flits = encoding::emit(*header, transaction, &before[*side as usize]);
        before[*side as usize] = flits[1..].into();
        (*side, flits.iter().flat_map(|flit| flit.to_be_bytes()).collect(), 0)
    };
    packets.iter().map(emit).collect()
}

pub fn negative_vectors(link_parameters: &LinkParameters) -> Vec<NegativeVector> {
    let (idle, sequenced) = (Header::of(Kind::Idle), Header::of(Kind::Sequenced));
    let bare = |side, header| (side, header, Transaction::NONE);
    let short = |side, command, tag| (side, sequenced, Transaction { command, tag, len: 16, ..Transaction::NONE });
    let data = Some([0xA5; 256].into());
    let write = (
        Near,
        sequenced.with_following(16),
        Transaction { command: Command::POSTED_WRITE, len: 256, data, ..Transaction::NONE },
    );
    let mut spoilt = stream(&[bare(Near, idle)]);
    spoilt[0].1[15] ^= 1;
    let flood = vec![write; link_parameters.grants[0] as usize / 17 + 1];
    let streams = [
        (&KIND, vec![bare(Near, Header::of(Kind::Reserved))]),
        (&PACKET, vec![short(Near, Command(9), 0)]),
        (&RESUME, vec![bare(Near, idle.with_resume(5))]),
        (&ACK, vec![bare(Near, idle), bare(Far, idle.with_ack(5))]),
        (&CREDIT, [&[bare(Far, idle)], &flood[..], &[bare(Near, sequenced)]].concat()),
        (&CREDIT_RETURN, vec![bare(Near, idle), bare(Far, sequenced.with_credits(1))]),
        (&TAG_IN_USE, vec![bare(Far, idle), short(Near, Command::READ, 7), short(Near, Command::READ, 7)]),
        (&NO_REQUEST, vec![bare(Near, idle), short(Far, Command::RESPONSE, 7)]),
    ];
    [NegativeVector::new(&CRC, spoilt)]
        .into_iter()
        .chain(streams.map(|(rule, packets)| NegativeVector::new(rule, stream(&packets))))
        .collect()
}
