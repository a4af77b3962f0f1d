//! Negative test vectors: for each rule, a short stream that breaks that rule and no other.

use super::encoding;
use super::monitor::*;
use super::packet::{Command, Header, HeaderKind, Transaction};
use crate::monitor::Side::{self, Far, Near};
use crate::monitor::{NegativeVector, SentUnit};

/// A packet that one side sends.
#[derive(Clone)]
struct Step {
    side: Side,
    header: Header,
    transaction: Transaction,
}

/// Encodes packets. The CRC of each header covers the flits that its side has sent since its previous header.
fn stream(steps: &[Step]) -> Vec<SentUnit> {
    let mut before: [Vec<u128>; 2] = Default::default();
    let mut stream = Vec::new();
    for Step { side, header, transaction } in steps {
        let flits = encoding::emit(*header, transaction, &before[*side as usize]);
        before[*side as usize] = flits[1..].into();
        stream.push(SentUnit::new(*side, flits.iter().flat_map(|flit| flit.to_be_bytes()).collect()));
    }
    stream
}

pub fn negative_vectors(link_parameters: &LinkParameters) -> Vec<NegativeVector> {
    let idle = Header::of(HeaderKind::Idle);
    let sequenced = Header::of(HeaderKind::Sequenced);
    let bare = |side, header| Step { side, header, transaction: Transaction::NONE };
    let short = |side, command, tag| Step {
        side,
        header: sequenced,
        transaction: Transaction { command, tag, len: 16, ..Transaction::NONE },
    };
    let data = Some([0xA5; 256].into());
    let write = Step {
        side: Near,
        header: sequenced.with_following(16),
        transaction: Transaction { command: Command::POSTED_WRITE, len: 256, data, ..Transaction::NONE },
    };
    let mut wrong_crc = stream(&[bare(Near, idle)]);
    wrong_crc[0].bytes[15] ^= 1;
    // Each write takes 17 credits, so these overdraw the grant with the last.
    let flood = vec![write; link_parameters.grants[0] as usize / 17 + 1];
    let streams = [
        (&KIND, vec![bare(Near, Header::of(HeaderKind::Reserved))]),
        (&PACKET, vec![short(Near, Command(9), 0)]),
        (&RESUME, vec![bare(Near, idle.with_resume(5))]),
        (&ACK, vec![bare(Near, idle), bare(Far, idle.with_ack(5))]),
        (&CREDIT, [&[bare(Far, idle)], &flood[..], &[bare(Near, sequenced)]].concat()),
        (&CREDIT_RETURN, vec![bare(Near, idle), bare(Far, sequenced.with_credits(1))]),
        (&TAG_IN_USE, vec![bare(Far, idle), short(Near, Command::READ, 7), short(Near, Command::READ, 7)]),
        (&NO_REQUEST, vec![bare(Near, idle), short(Far, Command::RESPONSE, 7)]),
    ];
    [NegativeVector::new(&CRC, wrong_crc)]
        .into_iter()
        .chain(streams.map(|(rule, packets)| NegativeVector::new(rule, stream(&packets))))
        .collect()
}
