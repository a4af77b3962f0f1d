use super::mode::{Group, Speed};
use super::receiver::MARKER_SEEN;
use super::*;
use crate::coding::bits::Bits;
use crate::coding::galois::Symbol;
use crate::coding::scrambler::Scrambler;
use crate::coding::{Block, Fec};
use crate::support::Rng;
use crate::units::BitRate;

fn mode(gbps: u64, interleave: u64) -> Mode {
    Mode::new(Fec::Rs544, BitRate::gbps(gbps), interleave).unwrap()
}

fn modes() -> impl Iterator<Item = Mode> {
    let ports = [(100, 1), (200, 1), (200, 2), (400, 4), (800, 4)].map(|(gbps, interleave)| mode(gbps, interleave));
    ports.into_iter().flat_map(|mode| [Fec::Rs544, Fec::Rs272].map(|fec| Mode { fec, ..mode }))
}

fn numbers(text: &str) -> Vec<Symbol> {
    text.split_whitespace().map(|number| number.parse().unwrap()).collect()
}

/// The inputs are those of IEEE 802.3 Annex 119A.
#[test]
fn a_marker_group_at_400g_matches_the_vector() {
    let mut transmitter = Transmitter::new(mode(400, 2));
    transmitter.flows[0].scrambler = Scrambler(0x24E_6959_D0FA_5DBD);
    let group = transmitter.encode(&[Block::IDLE; 160]);
    assert_eq!(group[0][..24], [vec![666; 8], vec![402; 8], numbers("866 98 530 978 514 930 386 258")].concat());
    let parity = [
        "916 586 789 723 201 139 927 187 122 933 988 501 865 814 215 666 1000 437 310 845 105 252 39 640 351 869 1007 \
         62 343 981",
        "30 499 639 464 922 989 174 237 115 7 578 809 806 301 339 133 183 466 608 593 591 140 699 623 413 488 251 164 \
         293 429",
    ];
    assert_eq!([0, 1].map(|way| group[way][514..].to_vec()), parity.map(numbers));
}

#[test]
fn a_whole_flit_at_200g_matches_the_vector() {
    let mut flit = [0; 640];
    flit[624..627].copy_from_slice(&[0x00, 0xFF, 0x01]);
    flit[636..].copy_from_slice(&[0x53, 0xD4, 0x78, 0x64]);
    let mut transmitter = Transmitter::new(mode(200, 1));
    transmitter.position = 1;
    let group = transmitter.encode(&flit.as_chunks().0.iter().copied().map(Block::data).collect::<Vec<_>>());
    assert_eq!(group[0][..8], [1, 0, 0, 0, 1023, 511, 0, 512]);
    let end = "162 485 752 369 792 916 916 586 222 474 665 555 628 870 52 542 361 168 751 368 92 855 382 649 202 65 \
               789 462 761 1007 614 653 391 747";
    assert_eq!(group[0][510..], numbers(end));
}

#[test]
fn each_lane_starts_with_its_own_marker() {
    let cases = [
        (mode(400, 2), 9, "9A4A266B65B5D9A271C43C5D8E3BC3"),
        (mode(200, 2), 0, "9A4A260565B5D9D6B3C08C294C3F73"),
        (mode(200, 1), 3, "9A4A265A65B5D9848680D07B797F2F"),
        (mode(800, 4), 1, "9A4A260465B5D967A5DE7E985A2181"),
        (mode(800, 4), 17, "9A4A260465B5D9675A218198A5DE7E"),
        (mode(100, 1), 2, "C16821003E97DEFF9A4A260065B5D9"),
    ];
    for (mode, lane, marker) in cases {
        let group = Transmitter::new(mode).encode(&vec![Block::IDLE; mode.blocks()]);
        let mut bits = mode.distribute(&group).nth(lane).unwrap();
        assert_eq!((0..15).map(|_| format!("{:02X}", bits.take(8))).collect::<String>(), marker);
    }
}

/// A transmitter and a receiver, joined by lanes that are shuffled and skewed.
struct Link {
    mode: Mode,
    transmitter: Transmitter,
    receiver: Receiver,
    wiring: Vec<usize>,
    rng: Rng,
}

impl Link {
    fn new(mode: Mode) -> Self {
        let mut rng = Rng::new(1, &[]);
        let mut receiver = Receiver::new(mode);
        let mut wiring = Vec::new();
        for lane in 0..mode.lanes() {
            wiring.insert(rng.below(lane as u64 + 1) as usize, lane);
            let mut skew = Bits::default();
            for _ in 0..rng.below(3000) {
                skew.push(rng.below(2), 1);
            }
            receiver.push(lane, skew);
        }
        Self { mode, transmitter: Transmitter::new(mode), receiver, wiring, rng }
    }

    /// Sends a group of random blocks, which `corrupt` may change on the way. Returns the blocks sent and the blocks
    /// received.
    fn pass(&mut self, corrupt: impl Fn(&mut Group)) -> (Vec<Block>, Option<Vec<Block>>) {
        let block = |_| {
            let bytes = self.rng.below(u64::MAX).to_le_bytes();
            let controls = [
                Block::IDLE,
                Block::start(bytes),
                Block::ordered_set(bytes),
                Block::terminate(&bytes[..bytes[7] as usize % 8]),
            ];
            controls.get(self.rng.below(12) as usize).copied().unwrap_or(Block::data(bytes))
        };
        let sent: Vec<Block> = (0..self.mode.blocks()).map(block).collect();
        let mut group = self.transmitter.encode(&sent);
        corrupt(&mut group);
        for (bits, &lane) in self.mode.distribute(&group).zip(&self.wiring) {
            self.receiver.push(lane, bits);
        }
        (sent, self.receiver.poll())
    }

    fn pass_markers(&mut self, corrupt: impl Fn(&mut Group)) -> bool {
        self.transmitter.skip_to_marker();
        self.receiver.skip_to_marker();
        self.pass(corrupt);
        self.receiver.is_locked()
    }
}

#[test]
fn the_receiver_locks_at_the_second_markers_and_then_restores_every_block() {
    for mode in [mode(100, 1), mode(200, 2)] {
        let mut link = Link::new(mode);
        // The receiver joins in the middle of a marker period.
        link.transmitter.position = mode.period() - 5;
        for group in 0..mode.period() + 50 {
            let (mut sent, received) = link.pass(|_| {});
            match group {
                ..5 => assert_eq!(received, None),
                _ if group < mode.period() + 5 => assert_eq!(received.unwrap(), vec![Block::ERROR; mode.blocks()]),
                _ => {
                    let overwritten = if mode.speed == Speed::G100 { 20 } else { 16 };
                    let seen = if group == mode.period() + 5 { overwritten } else { 0 };
                    sent[..seen].fill(MARKER_SEEN);
                    assert_eq!(received.unwrap(), sent);
                }
            }
        }
    }
}

#[test]
fn in_every_mode_one_symbol_too_many_loses_the_group() {
    for mode in modes() {
        let mut link = Link::new(mode);
        let correctable = mode.fec.strength().correctable as usize;
        assert_eq!([(); 2].map(|()| link.pass_markers(|_| {})), [false, true], "{mode:?}");
        for codeword in 0..mode.codewords() {
            let wrong_symbols = |count: usize| {
                move |group: &mut Group| {
                    for n in 0..count {
                        group[codeword][13 * n] ^= 5;
                    }
                }
            };
            let (sent, received) = link.pass(wrong_symbols(correctable));
            assert_eq!(received, Some(sent), "{mode:?}");
            assert_eq!(
                link.pass(wrong_symbols(correctable + 1)).1,
                Some(vec![Block::ERROR; mode.blocks()]),
                "{mode:?}"
            );
        }
    }
}

#[test]
fn three_bad_markers_end_the_lock_and_two_good_ones_restore_it() {
    let mut link = Link::new(mode(800, 4));
    let locks =
        [0, 0, 0x3FF, 0x3FF, 0, 0x3FF, 0x3FF, 0x3FF, 0, 0].map(|bits| link.pass_markers(|group| group[2][5] ^= bits));
    assert_eq!(locks.map(u8::from), [0, 1, 1, 1, 1, 1, 1, 0, 0, 1]);
}
