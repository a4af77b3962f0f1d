//! Reads hex text, which has one flit or frame on each line. Only one line is in memory at a time.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flitwise_base::config::Location;

use super::layer::{Layer, MAX_BYTES, StreamFormat};
use super::{Side, codewords, input_error};
use crate::scenario::Error;

/// The longest line, which has space for the longest frame written as `0xAB, `, and for a comment.
const MAX_LINE: usize = 8 * MAX_BYTES;

/// A reader of hex text.
pub struct Lines<'a> {
    reader: Box<dyn BufRead + 'a>,
    /// Whether a line is one number with byte 0 last, as `$readmemh` reads it.
    readmemh: bool,
    /// The number of the latest line, counted from 1.
    pub number: u64,
    text: Vec<u8>,
    /// Whether the latest line ended with a carriage return, so that a line feed may still belong to it.
    after_return: bool,
    /// The number of the line on which an unclosed `/*` began.
    comment_start: Option<u64>,
    /// The flit or frame on the latest line.
    pub bytes: Vec<u8>,
}

pub enum Line {
    /// A flit or frame, with its sender and its message bits. Its bytes are in `Lines::bytes`.
    Bytes(Side, u8),
    /// A reset of one end, or of both if none is named.
    Reset(Option<Side>),
}

impl<'a> Lines<'a> {
    pub fn new(reader: impl Read + 'a, readmemh: bool) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        Self {
            reader: Box::new(BufReader::with_capacity(1 << 16, decoded)),
            readmemh,
            number: 0,
            text: Vec::new(),
            after_return: false,
            comment_start: None,
            bytes: Vec::new(),
        }
    }

    /// Reads a line into `text`, and returns false at the end of the input. A line may end with LF, CR or CR LF.
    fn read_line(&mut self) -> io::Result<bool> {
        self.text.clear();
        self.number += 1;
        while self.text.len() <= MAX_LINE {
            let ready = self.reader.fill_buf()?;
            if std::mem::take(&mut self.after_return) && ready.first() == Some(&b'\n') {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', ready);
            self.text.extend_from_slice(&ready[..end.unwrap_or(ready.len())]);
            self.after_return = end.is_some_and(|end| ready[end] == b'\r');
            let taken = end.map_or(ready.len(), |end| end + 1);
            self.reader.consume(taken);
            if end.is_some() || taken == 0 {
                return Ok(taken > 0 || !self.text.is_empty());
            }
        }
        Err(io::Error::other("the line is far longer than any flit or frame"))
    }

    /// Returns the next line that is not blank or a comment, or `None` at the end of the input.
    pub fn next(&mut self, layer: &Layer, path: &Path) -> Result<Option<Line>, Error> {
        loop {
            let line = match self.read_line() {
                Ok(false) => match self.comment_start.take() {
                    None => return Ok(None),
                    Some(line) => {
                        Err(input_error(format!("the comment from line {line} never ends"), "close it with */"))
                    }
                },
                Ok(true) => self.parse(layer),
                Err(error) => Err(input_error(
                    format!("cannot read any further: {error}"),
                    "give hex text with one flit or frame on each line, or a capture",
                )),
            };
            let place = || Location::whole_line(path, self.number as usize, &String::from_utf8_lossy(&self.text));
            if let Some(line) = line.map_err(|error| error.at(place()))? {
                return Ok(Some(line));
            }
        }
    }

    /// Parses the line in `text`. Returns `None` if it is blank.
    fn parse(&mut self, layer: &Layer) -> Result<Option<Line>, Error> {
        let Self { text, bytes, comment_start, readmemh, number, .. } = self;
        let has_comment = comment_start.is_some() || memchr::memchr2(b'#', b'/', text).is_some();
        let uncommented = has_comment.then(|| uncomment(text, *number, comment_start));
        let line = uncommented.as_deref().unwrap_or(text).trim_ascii();
        let (side, mut line) = split_side(line);
        if line.eq_ignore_ascii_case(b"reset") {
            return Ok(Some(Line::Reset(side)));
        }
        // `$readmemh` allows an address at the start of a line.
        if *readmemh && line.starts_with(b"@") {
            line = &line[line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len())..];
        }
        if line.is_empty() && side.is_none() {
            return Ok(None);
        }
        let words = || line.split(|byte| byte.is_ascii_whitespace() || *byte == b',').filter(|word| !word.is_empty());
        bytes.clear();
        let mut message_bits = 0;
        if layer.format == StreamFormat::Codeword && words().count() == codewords::SYMBOLS {
            let symbols: Result<Vec<u16>, Error> = words().map(symbol).collect();
            *bytes = codewords::pack(&symbols?);
            return Ok(Some(Line::Bytes(side.unwrap_or(Side::Near), 0)));
        }
        // The fast path is for the commonest line: one run of digits, perhaps followed by a TL flit's message bits.
        let (run, rest) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
        let is_plain =
            push_plain(run, bytes) && (rest.is_empty() || bytes.len() == 64 && push_plain(&rest[1..], bytes));
        if !is_plain {
            bytes.clear();
            message_bits = push_words(words(), layer, *readmemh, bytes)?;
        }
        if layer.format == StreamFormat::TlFlit && bytes.len() == 65 {
            // If the line is one number, the message bits come first. Otherwise they come last, in hex or in binary.
            let is_first = *readmemh && words().nth(1).is_none();
            message_bits |= match bytes.remove(if is_first { 0 } else { 64 }) {
                bits @ 0..=3 => bits,
                bits @ (0x10 | 0x11) if !is_first => 2 | bits & 1,
                _ => {
                    return Err(input_error(
                        "this flit has 65 bytes",
                        "a TL flit has 64, and then perhaps its message bits: 00, 01, 10 or 11",
                    ));
                }
            };
        }
        if *readmemh {
            bytes.reverse();
        }
        layer.check_length(bytes)?;
        Ok(Some(Line::Bytes(side.unwrap_or(Side::Near), message_bits)))
    }
}

/// Splits a line into the end that sent it, if the line names one, and the rest.
fn split_side(line: &[u8]) -> (Option<Side>, &[u8]) {
    let (side, rest) = match line {
        [b'>', rest @ ..] | [b't' | b'T', b'x' | b'X', rest @ ..] => (Side::Near, rest),
        [b'<', rest @ ..] | [b'r' | b'R', b'x' | b'X', rest @ ..] => (Side::Far, rest),
        _ => return (None, line),
    };
    (Some(side), rest.strip_prefix(b":").unwrap_or(rest).trim_ascii())
}

/// Appends hex in any accepted form to `bytes`. Returns the message bits of a TL flit that has them as one leading
/// digit.
fn push_words<'a>(
    words: impl Iterator<Item = &'a [u8]>,
    layer: &Layer,
    readmemh: bool,
    bytes: &mut Vec<u8>,
) -> Result<u8, Error> {
    let is_tl = layer.format == StreamFormat::TlFlit;
    let mut lengths = Vec::new();
    let mut message_bits = 0;
    for word in words {
        let mut digits = digits(word)?;
        if is_tl && readmemh && digits.len() == 129 && digits[0] < 4 {
            message_bits = digits.remove(0);
        }
        let (pairs, []) = digits.as_chunks::<2>() else {
            let remedy = match digits.len() {
                129 if is_tl && !readmemh => "if it is one number, with the message bits first, give --readmemh",
                1 if is_tl && bytes.len() == 64 => "write the message bits as two digits, as %b does",
                _ => "write each byte with two digits",
            };
            return Err(input_error(format!("{} hex digits do not make whole bytes", digits.len()), remedy));
        };
        bytes.extend(pairs.iter().map(|[high, low]| high << 4 | low));
        lengths.push(pairs.len());
    }
    // The message bits must not be mistaken for the last byte of a flit that is one byte short. That can be detected
    // unless every byte is a word of its own.
    if is_tl && matches!(lengths[..], [.., (2..), 1]) {
        layer.check_length(&bytes[1..])?;
    }
    Ok(message_bits)
}

/// Appends `word` to `bytes`, and returns whether it was all pairs of hex digits. It uses no table and no branch, so
/// that it compiles to vector instructions.
fn push_plain(word: &[u8], bytes: &mut Vec<u8>) -> bool {
    let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    let is_hex = |digit: u8| (digit.wrapping_sub(b'0') < 10) | ((digit | 0x20).wrapping_sub(b'a') < 6);
    bytes.extend(word.as_chunks().0.iter().map(|&[high, low]| value(high) << 4 | value(low)));
    word.len().is_multiple_of(2) && word.iter().fold(true, |all, &digit| all & is_hex(digit))
}

/// Removes `#`, `//` and `/* */` comments from the line with the number `line`. The last kind can span lines.
fn uncomment(mut text: &[u8], line: u64, comment_start: &mut Option<u64>) -> Vec<u8> {
    let mut kept = Vec::new();
    loop {
        text = match (text, comment_start.is_some()) {
            ([], _) | ([b'#', ..] | [b'/', b'/', ..], false) => return kept,
            ([b'/', b'*', rest @ ..], false) | ([b'*', b'/', rest @ ..], true) => {
                *comment_start = comment_start.xor(Some(line));
                kept.push(b' ');
                rest
            }
            ([byte, rest @ ..], _) => {
                if comment_start.is_none() {
                    kept.push(*byte);
                }
                rest
            }
        };
    }
}

/// Returns the values of a word's hex digits. A leading `0x`, and underscores, are allowed.
fn digits(word: &[u8]) -> Result<Vec<u8>, Error> {
    let word = if let [b'0', b'x' | b'X', rest @ ..] = word { rest } else { word };
    let digit = |&byte: &u8| {
        let remedy = match byte {
            b'x' | b'X' | b'z' | b'Z' => "the design has left a bit unknown",
            b'\'' => "print plain digits, with no size or base before them",
            b'@' => "give --readmemh, which allows addresses",
            0x1F => "unpack a gzip file first: zcat FILE | flitwise ...",
            _ => "start a comment with # or //",
        };
        char::from(byte)
            .to_digit(16)
            .map(|digit| digit as u8)
            .ok_or_else(|| input_error(format!("'{}' is not a hex digit", byte.escape_ascii()), remedy))
    };
    word.iter().filter(|&&byte| byte != b'_').map(digit).collect()
}

/// Parses one 10-bit symbol of a codeword.
fn symbol(word: &[u8]) -> Result<u16, Error> {
    let value = digits(word)?.iter().fold(0u16, |value, &digit| value.saturating_mul(16) | u16::from(digit));
    if value >= codewords::SYMBOL_VALUES {
        let cause = format!("{} is more than a symbol holds", word.escape_ascii());
        return Err(input_error(cause, "write each symbol in hex, from 0 to 3ff"));
    }
    Ok(value)
}
