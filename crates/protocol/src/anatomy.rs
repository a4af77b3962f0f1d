//! Breaks a fabric's packets and delays down into named parts, which `explain` and `decode` show to the user.

use flitwise_base::coding::Block;
use flitwise_base::coding::pcs::{Mode, Transmitter};
use flitwise_base::units::Picos;
use serde::{Serialize, Serializer};

/// The basis of a layout that a public specification gives bit for bit.
pub const SPECIFIED: &str = "specified";
/// The basis of a layout that is our own guess.
pub const ASSUMED: &str = "assumed";

/// A header, a flit or a run of data, with its bytes as they were on the wire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Layer {
    pub name: String,
    /// The basis of the layout: specified, published or assumed.
    pub basis: &'static str,
    #[serde(serialize_with = "as_hex")]
    pub bytes: Vec<u8>,
    pub fields: Vec<Field>,
}

/// One bit field of a [`Layer`], with the value that it had on the wire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Field {
    pub name: &'static str,
    pub bits: u32,
    #[serde(serialize_with = "as_number")]
    pub value: u128,
    pub meaning: &'static str,
}

/// The declaration of a bit field: its name, its width in bits and its meaning.
pub type FieldSpec = (&'static str, u32, &'static str);

/// Serialises bytes as a string of hex digits.
pub fn as_hex<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// Serialises a value as hex text, because JSON's numbers hold only 53 bits.
fn as_number<S: Serializer>(value: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format!("{value:#x}"))
}

impl Layer {
    pub fn new(name: impl Into<String>, basis: &'static str, bytes: &[u8]) -> Self {
        Self { name: name.into(), basis, bytes: bytes.into(), fields: Vec::new() }
    }

    /// Appends a field whose value the caller has already decoded.
    #[must_use]
    pub fn with(mut self, (name, bits, meaning): FieldSpec, value: impl Into<u128>) -> Self {
        self.fields.push(Field { name, bits, value: value.into(), meaning });
        self
    }

    /// Takes whole bytes from the front of `bytes`, and reads fields from them, most significant bit first. Bits beyond
    /// the end of `bytes` read as zeros.
    pub fn read(bytes: &mut &[u8], name: &str, basis: &'static str, specs: &[FieldSpec]) -> Self {
        let len = specs.iter().map(|&(_, width, _)| width as usize).sum::<usize>().div_ceil(8);
        let mut layer = Self::take(bytes, name, basis, len);
        let mut bits = layer.bytes.iter().flat_map(|byte| (0..8).rev().map(move |bit| u128::from(byte >> bit & 1)));
        for &(name, width, meaning) in specs {
            let value = (0..width).fold(0, |value, _| value << 1 | bits.next().unwrap_or(0));
            layer.fields.push(Field { name, bits: width, value, meaning });
        }
        layer
    }

    /// Takes up to `len` bytes from the front of `bytes`, as a layer that has no fields.
    pub fn take(bytes: &mut &[u8], name: &str, basis: &'static str, len: usize) -> Self {
        Self::new(name, basis, bytes.split_off(..len.min(bytes.len())).unwrap_or_default())
    }

    /// Returns the value of the first field called `name`, or 0 if there is none.
    pub fn value(&self, name: &str) -> u128 {
        self.fields.iter().find(|field| field.name == name).map_or(0, |field| field.value)
    }
}

/// A packet as the physical layer carries it: as FEC codewords, and as the symbols on each PCS lane. Symbols are listed
/// in the order in which they are sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CodedPacket {
    pub code: String,
    pub symbol_bits: u32,
    pub codewords: Vec<Codeword>,
    pub lanes: Vec<Vec<u16>>,
}

/// The symbols of one Reed-Solomon codeword.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Codeword {
    pub message: Vec<u16>,
    pub parity: Vec<u16>,
}

impl CodedPacket {
    /// Encodes `blocks`, followed by as many idle blocks as fill the last group of interleaved codewords.
    pub fn of(mode: Mode, blocks: &[Block]) -> Self {
        let code = mode.code();
        let mut transmitter = Transmitter::new(mode);
        // The packet follows a group of idle blocks, as it would on a running link.
        transmitter.encode(&vec![Block::IDLE; mode.blocks()]);
        let mut blocks = blocks.to_vec();
        blocks.resize(blocks.len().next_multiple_of(mode.blocks()), Block::IDLE);

        let mut codewords = Vec::new();
        let mut lanes = vec![Vec::new(); mode.lanes()];
        for group_blocks in blocks.chunks(mode.blocks()) {
            let group = transmitter.encode(group_blocks);
            for (lane, mut bits) in lanes.iter_mut().zip(mode.distribute(&group)) {
                bits.take_symbols(mode.rows(), |_, symbol| lane.push(symbol));
            }
            for mut message in group {
                let parity = message.split_off(code.message_symbols());
                codewords.push(Codeword { message, parity });
            }
        }
        Self { code: format!("RS({},{})", code.symbols(), code.message_symbols()), symbol_bits: 10, codewords, lanes }
    }
}

/// The fixed delays on a transaction's path, each with a description, and descriptions of the delays that vary.
pub struct Stages {
    /// The delays in the sending accelerator's stack.
    pub sending: Vec<(&'static str, Picos)>,
    /// The delays in the receiving accelerator's stack.
    pub receiving: Vec<(&'static str, Picos)>,
    /// The delays at both ends of a link together, without its cable.
    pub link: Vec<(&'static str, Picos)>,
    /// Describes what a transaction waits for between the sending stack's fixed delays and the line.
    pub before_line: &'static str,
    /// Describes the time in which the transaction is serialised onto the line.
    pub on_line: &'static str,
}

/// The sum of each list of fixed delays in [`Stages`].
#[derive(Clone, Copy, Debug)]
pub struct StageTotals {
    pub sending: Picos,
    pub receiving: Picos,
    pub link: Picos,
}

impl Stages {
    pub fn totals(&self) -> StageTotals {
        let total = |stages: &[(&str, Picos)]| stages.iter().fold(Picos(0), |sum, &(_, delay)| sum + delay);
        StageTotals { sending: total(&self.sending), receiving: total(&self.receiving), link: total(&self.link) }
    }
}
