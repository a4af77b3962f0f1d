//! From blocks to codewords.

use super::markers::{self, Marker};
use super::{Group, Mode, Speed};
use crate::coding::bits::Bits;
use crate::coding::block::{Block, Transcoded};
use crate::coding::scrambler::Scrambler;

#[derive(Clone)]
pub struct Transmitter {
    mode: Mode,
    pub(super) flows: [(Scrambler, Marker); 2],
    /// Groups since the last with markers.
    pub(super) position: usize,
}

impl Transmitter {
    pub fn new(mode: Mode) -> Self {
        Self { mode, flows: Default::default(), position: 0 }
    }

    /// Whether markers will overwrite the start of the next group.
    pub fn is_marker_next(&self) -> bool {
        self.position == 0
    }

    /// Leaves out the groups before the next markers. The receiver must do the same.
    pub fn skip_to_marker(&mut self) {
        self.position = 0;
    }

    /// The blocks of one group.
    pub fn encode(&mut self, blocks: &[Block]) -> Group {
        let (mode, mut group) = (self.mode, self.mode.empty_group());
        let (flows, second) = (mode.flows(), usize::from(mode.encoders) - 1);
        for (flow, (scrambler, marker)) in self.flows[..flows].iter_mut().enumerate() {
            let (mut bits, mut first) = (Bits::default(), 0);
            if self.position == 0 {
                marker.emit(mode, flow, &mut bits);
                first = markers::overwritten(mode);
            }
            for run in blocks.chunks(4 * flows).skip(first) {
                let Transcoded { first, rest } =
                    transcode(mode, std::array::from_fn(|place| run[place * flows + flow]), scrambler);
                bits.push(first.into(), 1);
                rest.into_iter().for_each(|word| bits.push(word, 64));
            }
            let own = &mut group[flow << second..];
            bits.take_symbols(mode.data_symbols(), |place, symbol| own[place & second][place >> second] = symbol);
        }
        group.iter_mut().for_each(|codeword| mode.code().encode(codeword));
        self.position = (self.position + 1) % mode.period();
        group
    }
}

#[inline(always)]
fn transcode(mode: Mode, blocks: [Block; 4], scrambler: &mut Scrambler) -> Transcoded {
    if mode.speed == Speed::G100 {
        return Transcoded::of(blocks.map(|block| Block { payload: scrambler.scramble(block.payload), ..block }))
            .whitened();
    }
    let Transcoded { first, rest } = Transcoded::of(blocks);
    Transcoded { first: scrambler.scramble_bit(first), rest: rest.map(|word| scrambler.scramble(word)) }
}
