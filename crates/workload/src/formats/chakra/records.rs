//! The protobuf records of Chakra's schema 0.0.4. Fields that are not declared here are skipped, and they make up most
//! of a capture.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use prost::Message;

/// No real record comes near this size. The limit keeps a damaged length from taking all memory.
const MAX_RECORD_BYTES: u64 = 256 << 20;

/// Returns the diagnostic for a file that cannot be a whole trace.
pub fn damaged(cause: impl Into<String>) -> Diagnostic {
    Diagnostic::new(cause, "check that the file is a complete Chakra trace")
}

/// The tool that wrote a file, as far as it changes what the file means.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Writer {
    /// Chakra's converter, from a capture of a PyTorch job.
    PyTorch,
    /// The generator STAGE, whose sizes count elements.
    Stage,
    #[default]
    Other,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Node {
    #[prost(uint64, optional, tag = "1")]
    pub id: Option<u64>,
    #[prost(bytes = "vec", tag = "2")]
    name: Vec<u8>,
    #[prost(uint64, optional, tag = "3")]
    pub kind: Option<u64>,
    #[prost(uint64, repeated, tag = "4")]
    pub ctrl_deps: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    pub data_deps: Vec<u64>,
    #[prost(uint64, tag = "6")]
    pub start_time_micros: u64,
    #[prost(uint64, tag = "7")]
    pub duration_micros: u64,
    #[prost(message, repeated, tag = "10")]
    pub attributes: Vec<Attribute>,
}

impl Node {
    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    pub fn value(&self, attribute: &str) -> Option<&Value> {
        find(&self.attributes, attribute)
    }

    pub fn number(&self, attribute: &str) -> Option<i64> {
        self.value(attribute)?.number()
    }

    /// Returns the value of an attribute if it is a number that is not negative.
    pub fn amount(&self, attribute: &str) -> Option<u64> {
        self.number(attribute)?.try_into().ok()
    }
}

/// A node's arguments. They are most of a capture, so they are decoded only for the nodes that need them.
#[derive(Message)]
pub struct NodeText {
    #[prost(message, optional, tag = "8")]
    inputs: Option<Arguments>,
    #[prost(message, optional, tag = "9")]
    outputs: Option<Arguments>,
}

#[derive(Message)]
struct Arguments {
    #[prost(bytes = "vec", tag = "1")]
    values: Vec<u8>,
}

impl NodeText {
    /// Decodes the arguments of a record. A record whose arguments are malformed has none.
    pub fn of(record: &[u8]) -> Self {
        Self::decode(record).unwrap_or_default()
    }

    pub fn inputs(&self) -> Cow<'_, str> {
        self.inputs.as_ref().map(|inputs| String::from_utf8_lossy(&inputs.values)).unwrap_or_default()
    }

    pub fn outputs(&self) -> Cow<'_, str> {
        self.outputs.as_ref().map(|outputs| String::from_utf8_lossy(&outputs.values)).unwrap_or_default()
    }
}

/// The fields that only older schemas have, by which such a file is recognised.
#[derive(Message)]
pub struct OldNode {
    #[prost(bytes = "vec", optional, tag = "11")]
    pub attribute: Option<Vec<u8>>,
    #[prost(uint64, optional, tag = "12")]
    pub operations: Option<u64>,
    #[prost(uint64, optional, tag = "13")]
    pub collective: Option<u64>,
    #[prost(uint64, optional, tag = "18")]
    pub size: Option<u64>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(bytes = "vec", tag = "1")]
    pub name: Vec<u8>,
    #[prost(oneof = "Value", tags = "3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 28, 29")]
    pub value: Option<Value>,
}

#[derive(prost::Oneof)]
#[rustfmt::skip]
pub enum Value {
    #[prost(double, tag = "3")] Double(f64),
    #[prost(float, tag = "5")] Float(f32),
    #[prost(int32, tag = "7")] Int32(i32),
    #[prost(int64, tag = "9")] Int64(i64),
    #[prost(uint32, tag = "11")] Uint32(u32),
    #[prost(uint64, tag = "13")] Uint64(u64),
    #[prost(sint32, tag = "15")] Sint32(i32),
    #[prost(sint64, tag = "17")] Sint64(i64),
    #[prost(fixed32, tag = "19")] Fixed32(u32),
    #[prost(fixed64, tag = "21")] Fixed64(u64),
    #[prost(sfixed32, tag = "23")] Sfixed32(i32),
    #[prost(sfixed64, tag = "25")] Sfixed64(i64),
    #[prost(bool, tag = "27")] Bool(bool),
    #[prost(message, tag = "28")] Bools(Bools),
    #[prost(bytes = "vec", tag = "29")] Text(Vec<u8>),
}

#[derive(Message)]
pub struct Bools {
    #[prost(bool, repeated, tag = "1")]
    pub values: Vec<bool>,
}

impl Value {
    /// Returns the value as a number. Writers disagree about the types of attributes, so any type will do.
    pub fn number(&self) -> Option<i64> {
        Some(match *self {
            Self::Double(value) => value as i64,
            Self::Float(value) => value as i64,
            Self::Int32(value) | Self::Sint32(value) | Self::Sfixed32(value) => value.into(),
            Self::Int64(value) | Self::Sint64(value) | Self::Sfixed64(value) => value,
            Self::Uint32(value) | Self::Fixed32(value) => value.into(),
            Self::Uint64(value) | Self::Fixed64(value) => value.try_into().unwrap_or(i64::MAX),
            Self::Bool(value) => value.into(),
            Self::Text(ref text) => str::from_utf8(text).ok()?.trim().parse().ok()?,
            Self::Bools(_) => return None,
        })
    }

    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => String::from_utf8_lossy(text).into(),
            _ => self.number().map(|number| number.to_string()).unwrap_or_default(),
        }
    }
}

pub fn find<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Value> {
    attributes.iter().find(|attribute| attribute.name == name.as_bytes())?.value.as_ref()
}

/// Reads one record at a time, plain or through gzip.
pub struct Records {
    input: Box<dyn BufRead>,
    record: Vec<u8>,
}

impl Records {
    pub fn open(path: &Path, inputs: &mut Inputs) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(1 << 16, inputs.open(path)?);
        let input: Box<dyn BufRead> = match file.fill_buf()? {
            [0x1F, 0x8B, ..] => Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(file))),
            _ => Box::new(file),
        };
        Ok(Self { input, record: Vec::new() })
    }

    /// Returns the next record, or `None` at the end of the file.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        // Each record follows its length, which is a varint.
        let mut length = 0;
        let mut byte = [0x80];
        for shift in (0..63).step_by(7) {
            self.input.read_exact(&mut byte)?;
            length |= u64::from(byte[0] & 0x7F) << shift;
            if byte[0] < 0x80 {
                break;
            }
        }
        if length > MAX_RECORD_BYTES || byte[0] >= 0x80 {
            return Err(io::Error::other("it has a record of more than 256 MiB"));
        }
        self.record.clear();
        if self.input.by_ref().take(length).read_to_end(&mut self.record)? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Some(&self.record))
    }
}
