//! The transmitting half of the PCS, from blocks to codewords.

use super::markers::{self, MarkerGenerator};
use super::mode::{Group, Mode, Speed};
use crate::coding::bits::Bits;
use crate::coding::block::{Block, Transcoded};
use crate::coding::scrambler::Scrambler;

/// Transcodes, scrambles and encodes blocks, one group at a time. [`Mode::distribute`] then spreads a group over the
/// lanes.
#[derive(Clone)]
pub struct Transmitter {
    mode: Mode,
    pub(super) flows: [Flow; 2],
    /// The number of groups since the last one with markers.
    pub(super) position: usize,
}

/// The state of one flow. Below 800G there is only one.
#[derive(Clone, Default)]
pub(super) struct Flow {
    pub(super) scrambler: Scrambler,
    marker: MarkerGenerator,
}

impl Transmitter {
    pub fn new(mode: Mode) -> Self {
        Self { mode, flows: Default::default(), position: 0 }
    }

    /// Returns whether markers will overwrite the start of the next group.
    pub fn is_marker_next(&self) -> bool {
        self.position == 0
    }

    /// Skips the groups before the next one with markers. The receiver must do the same.
    pub fn skip_to_marker(&mut self) {
        self.position = 0;
    }

    /// Encodes the blocks of one group, of which there must be [`Mode::blocks`].
    pub fn encode(&mut self, blocks: &[Block]) -> Group {
        let mode = self.mode;
        debug_assert_eq!(blocks.len(), mode.blocks());
        let mut group = mode.empty_group();
        let flows = mode.flows();
        let shift = mode.encoder_shift();
        for (flow, Flow { scrambler, marker }) in self.flows[..flows].iter_mut().enumerate() {
            let mut bits = Bits::default();
            let mut overwritten = 0;
            if self.position == 0 {
                marker.emit(mode, flow, &mut bits);
                overwritten = markers::overwritten(mode);
            }
            for run in blocks.chunks(4 * flows).skip(overwritten) {
                let Transcoded { first, rest } =
                    transcode(mode, std::array::from_fn(|index| run[index * flows + flow]), scrambler);
                bits.push(first.into(), 1);
                for word in rest {
                    bits.push(word, 64);
                }
            }
            let codewords = &mut group[flow << shift..];
            bits.take_symbols(mode.data_symbols(), |index, symbol| codewords[index & shift][index >> shift] = symbol);
        }
        for codeword in &mut group {
            mode.code().encode(codeword);
        }
        self.position = (self.position + 1) % mode.period();
        group
    }
}

/// Transcodes and scrambles four blocks, in the order that the speed requires.
#[inline(always)]
fn transcode(mode: Mode, blocks: [Block; 4], scrambler: &mut Scrambler) -> Transcoded {
    if mode.speed == Speed::G100 {
        return Transcoded::of(blocks.map(|block| Block { payload: scrambler.scramble(block.payload), ..block }))
            .whitened();
    }
    let Transcoded { first, rest } = Transcoded::of(blocks);
    Transcoded { first: scrambler.scramble_bit(first), rest: rest.map(|word| scrambler.scramble(word)) }
}
