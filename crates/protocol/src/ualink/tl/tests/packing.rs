use flitwise_base::support::Rng;

use super::*;
use crate::SwitchUnit;
use crate::ualink::upli::{Channels, Header};

struct End {
    tl: Tl,
    queues: Channels,
    flits: Vec<WireFlit>,
    delivered: Vec<Transfer>,
}

/// An accelerator's TL and a switch's TL, which pass each other bytes, one flit at a time.
struct Link([End; 2]);

impl Link {
    fn new(config: Config) -> Self {
        let end = |role| {
            let queues = Channels::new(Credits::split(Amount::new(1 << 20, 1 << 20), 1, 0));
            End { tl: Tl::new(Config { role, ..config }), queues, flits: Vec::new(), delivered: Vec::new() }
        };
        let mut link = Self([end(Role::Accelerator), end(Role::Switch)]);
        while link.tick() {}
        link
    }

    fn send(&mut self, from: usize, transfer: Transfer) {
        self.0[from].queues.push(transfer.class(), transfer);
        self.0[from].queues.spend_credits();
    }

    fn tick(&mut self) -> bool {
        let mut busy = false;
        for from in 0..2 {
            let End { tl, queues, flits, .. } = &mut self.0[from];
            let mut train = Train::default();
            tl.fill(Time::ZERO, queues, &mut train, 1);
            let Some(flit) = train.emit().next() else { continue };
            flits.push(flit);
            let mut arrived = Train::default();
            arrived.push_bytes(&flit.bytes, flit.message_bits);
            let End { tl, delivered, .. } = &mut self.0[1 - from];
            let keep = |transfer| {
                delivered.push(transfer);
                true
            };
            tl.receive(&mut arrived, &[], keep).unwrap();
            busy = true;
        }
        busy
    }
}

#[test]
fn start_up_grants_the_buffers_and_then_says_so() {
    let buffers = Credits::split(Amount::new(9, 40), 1, 0);
    let link = Link::new(Config { buffers, shared_data_buffers: true, ..config(Role::Switch) });
    let starts: Vec<_> = link.0[0]
        .flits
        .iter()
        .map(|flit| (u32::from_le_bytes(*flit.bytes.first_chunk().unwrap()), flit.message_bits))
        .collect();
    assert_eq!(starts, [(7 << 22 | 7 << 16 | 31 << 8 | 31, 0), (2 << 22 | 2 << 16 | 9 << 8 | 9, 0), (0x0101, 0b01)]);
}

#[test]
fn a_lone_request_leaves_in_the_next_flit_and_the_second_is_compressed() {
    let mut link = Link::new(config(Role::Accelerator));
    for (address, ftype_byte, ftype) in [(0x100, 15, 1), (0x200, 7, 3), (0x10_0000, 15, 1)] {
        link.send(0, Transfer::from_request(request(Command::READ, address, 64, 1), Sideband::BLANK));
        link.tick();
        assert_eq!(link.0[0].flits.last().unwrap().bytes[ftype_byte] >> 4, ftype);
        assert!(link.0[1].delivered.pop().is_some());
    }
}

#[test]
fn a_flood_of_responses_does_not_starve_a_long_request() {
    let mut link = Link::new(config(Role::Accelerator));
    for _ in 0..100 {
        for beats in [0, 0, 0, 4] {
            link.send(0, Transfer::from_response(response(beats, 1), Sideband::BLANK));
        }
    }
    link.send(0, Transfer::from_request(request(Command::ATOMIC_R, 0, 8, 1), Sideband::BLANK));
    while link.tick() {}
    assert!(link.0[1].delivered.iter().position(|transfer| transfer.class() == 0).unwrap() < 16);
}

#[test]
fn the_cache_keeps_the_four_windows_last_used() {
    let mut link = Link::new(config(Role::Accelerator));
    for window in [0, 1, 2, 3, 0, 4, 0, 2, 3, 1] {
        link.send(0, Transfer::from_request(request(Command::READ, window << 20, 64, 1), Sideband::BLANK));
    }
    while link.tick() {}
    assert_eq!(link.0[0].tl.compressed_requests(), 4);
    assert_eq!(link.0[0].tl.uncompressed_requests(), 6);
}

/// Returns a random request or response. It may have any command, sparse byte enables, poison or an error status.
fn random_transfer(rng: &mut Rng, authenticated: bool) -> Transfer {
    let tag = rng.below(2048) as u16;
    let vc = u2::new(rng.below(4) as u8);
    let beats = rng.below(4) as u8 + 1;
    let mut transfer = if rng.below(3) > 0 {
        let command =
            Command([0x03, 0x03, 0x28, 0x29, 0x29, 0x2A, 0x30, 0x32, 0x0B, 0x2D, 0x3E][rng.below(11) as usize]);
        let address = rng.below(6) << 20 | rng.below(4) << 6 | (rng.below(4) / 3) << 2;
        let request = request(command, address, beats.wrapping_mul(64), tag).with_metadata(rng.below(6) as u8);
        Transfer::from_request(request.with_vc(vc).with_destination(u10::new(rng.below(3) as u16)), Sideband::BLANK)
    } else {
        let mut response =
            response(rng.below(5) as u8, tag).with_vc(vc).with_status(u4::new(3 * (rng.below(4) / 3) as u8));
        if response.read() && response.num_beats().value() == 0 {
            response = response.with_offset(u2::new(beats - 1)).with_last(rng.below(2) == 0);
        }
        Transfer::from_response(response, Sideband::BLANK)
    };
    for beat in 0..usize::from(transfer.shape.beats()) {
        match rng.below(10) {
            0 => transfer.shape.set_poison(transfer.shape.poison() | 1 << beat),
            _ => transfer.beats_mut().bytes[64 * beat..][..64].fill_with(|| rng.below(256) as u8),
        }
    }
    if transfer.shape.has_enables() {
        let beats = transfer.shape.beats().into();
        transfer.set_enables(std::array::from_fn(|beat| if beat < beats { rng.below(u64::MAX) } else { 0 }));
    }
    transfer.beats_mut().auth_tag = if authenticated { rng.below(u64::MAX) } else { 0 };
    transfer
}

#[test]
fn anything_sent_arrives_unchanged_and_in_order_and_every_credit_returns() {
    for seed in 0..64 {
        let rng = &mut Rng::new(seed, &[]);
        let [address_cache, compress_responses, authenticated, shared_data_buffers] =
            [0, 1, 2, 3].map(|bit| seed >> bit & 1 == 1);
        let buffers = Credits::split(
            Amount::new(8 + rng.below(40) as u32, 32 + rng.below(64) as u32),
            4,
            rng.below(if shared_data_buffers { 2 } else { 3 }) as u32,
        );
        let mut link = Link::new(Config {
            buffers,
            address_cache,
            compress_responses,
            authenticated,
            shared_data_buffers,
            ..config(Role::Switch)
        });
        let mut sent = [Vec::new(), Vec::new()];
        for _ in 0..400 {
            let from = rng.below(2) as usize;
            let transfer = random_transfer(rng, authenticated);
            sent[from].push(transfer.clone());
            link.send(from, transfer);
            for _ in 0..rng.below(3) {
                link.tick();
            }
        }
        while link.tick() {}

        // The pool bit belongs to one hop, so it is left out of the comparison.
        let contents = |transfers: &mut Vec<Transfer>| {
            transfers.sort_by_key(Transfer::class);
            let header = |transfer: &Transfer| match transfer.header() {
                Header::Request(request) => Header::Request(request.with_pool(false)),
                Header::Response(response) => Header::Response(response.with_pool(false)),
            };
            let values = |transfer: &mut Transfer| (transfer.beats_mut().bytes, transfer.beats_mut().auth_tag);
            transfers
                .iter_mut()
                .map(|t| (header(t), t.shape.poison(), values(t), t.shape.has_enables().then(|| t.enables())))
                .collect::<Vec<_>>()
        };
        for (from, sent) in sent.iter_mut().enumerate() {
            assert!(contents(sent) == contents(&mut link.0[1 - from].delivered), "seed {seed}");
            let mut findings = Vec::new();
            link.0[from].tl.audit(&mut findings);
            assert_eq!(findings, [""; 0], "seed {seed}");
        }
    }
}

#[test]
fn enables_are_placed_by_address() {
    let mut link = Link::new(config(Role::Accelerator));
    link.send(0, Transfer::from_request(request(Command::ATOMIC_R, 128, 64, 1), Sideband::BLANK));
    link.0[0].flits.clear();
    while link.tick() {}
    assert_eq!(link.0[0].flits[1].bytes[32..], [[0; 8], [0; 8], [0xFF; 8], [0; 8]].concat());
}
