//! What a fabric's bytes and delays are made of, for people to read.

use serde::{Serialize, Serializer};

use flitwise_base::coding::Block;
use flitwise_base::coding::pcs::{Mode, Transmitter};
use flitwise_base::units::Picos;

pub const SPECIFIED: &str = "specified";
pub const ASSUMED: &str = "assumed";

/// A header, a flit or a run of data, with its bytes as they were on the wire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Layer {
    pub name: String,
    /// Of its layout: specified, published or assumed.
    pub basis: &'static str,
    #[serde(serialize_with = "as_hex")]
    pub bytes: Vec<u8>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Field {
    pub name: &'static str,
    pub bits: u32,
    #[serde(serialize_with = "as_number")]
    pub value: u128,
    pub meaning: &'static str,
}

/// A field's name, its bits and its meaning.
pub type Spec = (&'static str, u32, &'static str);

pub fn as_hex<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// As text, since JSON's numbers hold only 53 bits.
fn as_number<S: Serializer>(value: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format!("{value:#x}"))
}

impl Layer {
    pub fn new(name: impl Into<String>, basis: &'static str, bytes: &[u8]) -> Self {
        Self { name: name.into(), basis, bytes: bytes.into(), fields: Vec::new() }
    }

    #[must_use]
    pub fn with(mut self, (name, bits, meaning): Spec, value: impl Into<u128>) -> Self {
        self.fields.push(Field { name, bits, value: value.into(), meaning });
        self
    }

    /// Takes whole bytes from the front of `bytes`, and reads fields from them, most significant bit first. What is
    /// missing reads as zeros.
    pub fn read(bytes: &mut &[u8], name: &str, basis: &'static str, specs: &[Spec]) -> Self {
        let len = specs.iter().map(|spec| spec.1 as usize).sum::<usize>().div_ceil(8);
        let layer = Self::take(bytes, name, basis, len);
        let own = layer.bytes.clone();
        let mut bits = own.iter().flat_map(|byte| (0..8).rev().map(move |bit| u128::from(byte >> bit & 1)));
        specs.iter().fold(layer, |layer, &spec| {
            layer.with(spec, (0..spec.1).fold(0, |value, _| value << 1 | bits.next().unwrap_or(0)))
        })
    }

    /// Takes bytes that have no fields.
    pub fn take(bytes: &mut &[u8], name: &str, basis: &'static str, len: usize) -> Self {
        Self::new(name, basis, bytes.split_off(..len.min(bytes.len())).unwrap_or_default())
    }

    pub fn value(&self, name: &str) -> u128 {
        self.fields.iter().find(|field| field.name == name).map_or(0, |field| field.value)
    }
}

/// A packet below its bytes. Symbols are in the order of the wire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Coded {
    pub code: String,
    pub symbol_bits: u32,
    pub codewords: Vec<Codeword>,
    pub lanes: Vec<Vec<u16>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Codeword {
    pub message: Vec<u16>,
    pub parity: Vec<u16>,
}

impl Coded {
    /// With idle blocks after them, to the end of a group.
    pub fn of(mode: Mode, blocks: &[Block]) -> Self {
        let (code, mut transmitter, mut blocks) = (mode.code(), Transmitter::new(mode), blocks.to_vec());
        transmitter.encode(&vec![Block::IDLE; mode.blocks()]);
        blocks.resize(blocks.len().next_multiple_of(mode.blocks()), Block::IDLE);
        let (mut codewords, mut lanes) = (Vec::new(), vec![Vec::new(); mode.lanes()]);
        for group in blocks.chunks(mode.blocks()).map(|blocks| transmitter.encode(blocks)) {
            for (lane, mut bits) in lanes.iter_mut().zip(mode.distribute(&group)) {
                bits.take_symbols(mode.rows(), |_, symbol| lane.push(symbol));
            }
            let split = |mut message: Vec<u16>| Codeword { parity: message.split_off(code.message_symbols()), message };
            codewords.extend(group.into_iter().map(split));
        }
        Self { code: format!("RS({},{})", code.symbols(), code.message_symbols()), symbol_bits: 10, codewords, lanes }
    }
}

/// The fixed delays on a transaction's way, and what the rest of each stretch is spent on.
pub struct Stages {
    /// In an accelerator's stack.
    pub sending: Vec<(&'static str, Picos)>,
    pub receiving: Vec<(&'static str, Picos)>,
    /// At both ends of a link together, without its cable.
    pub link: Vec<(&'static str, Picos)>,
    pub before_line: &'static str,
    pub on_line: &'static str,
}

impl Stages {
    /// The sums of `sending`, `receiving` and `link`.
    pub fn totals(&self) -> [Picos; 3] {
        [&self.sending, &self.receiving, &self.link].map(|all| all.iter().fold(Picos(0), |sum, stage| sum + stage.1))
    }
}
