//! One decoded flit or frame, as a line of JSON or as text. Both are written by hand, because streams are long and a
//! general serialiser is too slow.

use std::fmt::{self, Write};
use std::sync::Arc;

use flitwise_protocol::Violation;
use flitwise_protocol::monitor::{Findings, Item, Side, TlFlit, Transaction, Value, enable_bits};

/// The capacity that the text of one observation starts with.
const TYPICAL_LINE_BYTES: usize = 1 << 10;

/// Where in a file a flit or frame was read. Both numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Line(u64),
    Packet(u64),
}

impl Origin {
    fn noun(self) -> &'static str {
        match self {
            Self::Line(_) => "line",
            Self::Packet(_) => "packet",
        }
    }

    fn number(self) -> u64 {
        let (Self::Line(number) | Self::Packet(number)) = self;
        number
    }
}

/// The position of a flit or frame in its stream.
#[derive(Clone, Debug)]
pub struct Position {
    /// The index among the flits or frames of its link, counted from 0.
    pub index: u64,
    pub side: Side,
    pub origin: Option<Origin>,
    /// The name of the link's direction, as a JSON string with its quotes.
    pub link: Option<Arc<str>>,
    /// The simulated time in picoseconds.
    pub picos: Option<u64>,
}

impl Default for Position {
    fn default() -> Self {
        Self { index: 0, side: Side::Near, origin: None, link: None, picos: None }
    }
}

impl Position {
    /// Describes the position. `noun` says what is there, such as "flit".
    pub fn to_text(&self, noun: &str) -> String {
        let mut text = String::with_capacity(TYPICAL_LINE_BYTES);
        let arrow = if self.side == Side::Near { "> " } else { "< " };
        push_number(&[arrow, noun, " "], self.index, &mut text);
        if let Some(origin) = self.origin {
            push_number(&[", ", origin.noun(), " "], origin.number(), &mut text);
        }
        if let Some(picos) = self.picos {
            _ = write!(text, ", {}.{:03} ns", picos / 1000, picos % 1000);
        }
        if let Some(link) = &self.link {
            _ = write!(text, ", {}", link.trim_matches('"'));
        }
        text
    }

    /// Appends the position as members of a JSON object, each followed by a comma.
    pub fn write_json(&self, out: &mut String) {
        push_number(&["\"index\":"], self.index, out);
        out.push_str(if self.side == Side::Near { ",\"side\":\"near\"" } else { ",\"side\":\"far\"" });
        if let Some(origin) = self.origin {
            push_number(&[",\"", origin.noun(), "\":"], origin.number(), out);
        }
        out.push(',');
        if let Some(picos) = self.picos {
            _ = write!(out, "\"time_ps\":{picos},");
        }
        if let Some(link) = &self.link {
            _ = write!(out, "\"link\":{link},");
        }
    }
}

/// What a [`Monitor`](super::Monitor) has decoded from one flit or frame. Its `Display` is the text of `flitwise
/// decode`.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    position: &'a Position,
    noun: &'static str,
    items: &'a [Item],
    bytes: &'a [u8],
    transactions: &'a [Transaction],
    violations: &'a [Violation],
    tl_flits: &'a [TlFlit],
}

impl<'a> Observation<'a> {
    pub(super) fn new(findings: &'a Findings, position: &'a Position, noun: &'static str) -> Self {
        Self {
            position,
            noun,
            items: &findings.fields.items,
            bytes: &findings.fields.bytes,
            transactions: &findings.transactions,
            violations: &findings.violations,
            tl_flits: &findings.tl_flits,
        }
    }

    /// Narrows the observation of a whole DL flit to one of the TL flits that it completes.
    pub(super) fn tl_flit(self, index: usize) -> Self {
        let flit = &self.tl_flits[index];
        Self {
            noun: "TL flit in DL flit",
            items: &self.items[flit.fields.clone()],
            transactions: &self.transactions[flit.transactions.clone()],
            violations: &self.violations[flit.violations.clone()],
            ..self
        }
    }

    /// Returns the requests and responses that this flit or frame completes.
    pub fn transactions(&self) -> &'a [Transaction] {
        self.transactions
    }

    /// Returns the rules that this flit or frame breaks.
    pub fn violations(&self) -> &'a [Violation] {
        self.violations
    }

    /// Returns the TL flits that a UALink DL flit completes, each with its message bits.
    pub fn tl_flits(&self) -> impl Iterator<Item = (&'a [u8; 64], u8)> + use<'a> {
        self.tl_flits.iter().map(|flit| (&flit.bytes, flit.message_bits))
    }

    /// Returns one object in the format of `flitwise decode --json`, with no line break.
    pub fn to_json_line(&self) -> String {
        let mut out = String::with_capacity(TYPICAL_LINE_BYTES);
        out.push('{');
        self.position.write_json(&mut out);
        for Item(name, value) in self.items {
            if !name.is_empty() {
                out.push('"');
                out.push_str(name);
                out.push_str("\":");
            }
            match value {
                Value::Group => out.push('{'),
                Value::List => out.push('['),
                Value::EndGroup => close(&mut out, "},"),
                Value::EndList => close(&mut out, "],"),
                Value::Number(_) | Value::Flag(_) => {
                    self.push_scalar(value, &mut out);
                    out.push(',');
                }
                _ => {
                    out.push('"');
                    self.push_scalar(value, &mut out);
                    out.push_str("\",");
                }
            }
        }
        out.push_str("\"transactions\":[");
        for transaction in self.transactions {
            push_transaction_json(transaction, &mut out);
        }
        close(&mut out, "],\"violations\":[");
        for violation in self.violations {
            _ = write!(out, "{},", violation_json(violation));
        }
        close(&mut out, "]}");
        out
    }

    fn push_scalar(&self, value: &Value, out: &mut String) {
        match value {
            Value::Number(number) => push_number(&[], *number, out),
            Value::Hex(number) => _ = write!(out, "{number:#x}"),
            Value::Flag(flag) => out.push_str(if *flag { "true" } else { "false" }),
            Value::Word(word) => out.push_str(word),
            Value::Bytes(range) => push_hex(&self.bytes[range.clone()], out),
            Value::Group | Value::List | Value::EndGroup | Value::EndList => {}
        }
    }
}

/// Appends the pieces of text in `before`, and then `number`. This is much faster than `write!`.
#[inline(always)]
fn push_number(before: &[&str], number: u64, out: &mut String) {
    for text in before {
        out.push_str(text);
    }
    out.push_str(itoa::Buffer::new().format(number));
}

/// Appends `text`, which closes a JSON object or array, in place of any trailing comma.
fn close(out: &mut String, text: &str) {
    out.truncate(out.len() - usize::from(out.ends_with(',')));
    out.push_str(text);
}

/// Appends two hex digits for each byte.
pub fn push_hex(bytes: &[u8], out: &mut String) {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    for run in bytes.chunks(32) {
        let mut digits = [[0; 2]; 32];
        for (pair, byte) in digits.iter_mut().zip(run) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        out.push_str(str::from_utf8(digits[..run.len()].as_flattened()).unwrap_or_default());
    }
}

pub fn violation_json(Violation { rule, text, clause, field, value, hint, .. }: &Violation) -> serde_json::Value {
    serde_json::json!({
        "field": field,
        "value": format!("{value:#x}"),
        "rule": rule,
        "text": text,
        "clause": clause,
        "hint": hint,
    })
}

/// Appends a transaction as a JSON object, followed by a comma.
fn push_transaction_json(transaction: &Transaction, out: &mut String) {
    push_number(&["{\"kind\":\"", transaction.kind.name(), "\",\"tag\":"], transaction.tag.into(), out);
    push_number(&[",\"size\":"], transaction.size as u64, out);
    if let Some(source) = transaction.source {
        push_number(&[",\"source\":"], source.into(), out);
    }
    if let Some(destination) = transaction.destination {
        push_number(&[",\"destination\":"], destination.into(), out);
    }
    out.push(',');
    if let Some(address) = transaction.address {
        _ = write!(out, "\"address\":\"{address:#x}\",");
    }
    if let Some(operator) = transaction.operator {
        _ = write!(out, "\"operator\":\"{operator}\",");
    }
    if let Some(status) = transaction.status {
        _ = write!(out, "\"status\":{status},");
    }
    if let Some(enables) = &transaction.enables {
        _ = write!(out, "\"enables\":\"{}\",", enable_bits(enables));
    }
    if transaction.poisoned {
        out.push_str("\"poisoned\":true,");
    }
    out.push_str("\"data\":\"");
    push_hex(&transaction.data, out);
    out.push_str("\"},");
}

impl fmt::Display for Observation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut out = self.position.to_text(self.noun) + ":";
        let mut depth = 0;
        // The name of the list whose first element has yet to be written.
        let mut list = "";
        for (index, Item(name, value)) in self.items.iter().enumerate() {
            match value {
                // An unnamed group that starts with another group needs no line of its own.
                Value::Group if name.is_empty() && matches!(self.items.get(index + 1), Some(Item(_, Value::Group))) => {
                    depth += 1
                }
                Value::Group => {
                    depth += 1;
                    out.push('\n');
                    out.extend(
                        std::iter::repeat_n("  ", depth).chain([&**name, if name.is_empty() { "-" } else { ":" }]),
                    );
                }
                Value::EndGroup => depth -= 1,
                Value::List => list = name,
                Value::EndList => {}
                _ => {
                    match &**name {
                        "kind" => out.push(' '),
                        "" if list.is_empty() => out.push(','),
                        "" => out.extend([" ", std::mem::take(&mut list), "="]),
                        name => {
                            out.push(' ');
                            out.push_str(name);
                            out.push('=');
                        }
                    }
                    self.push_scalar(value, &mut out);
                }
            }
        }
        f.write_str(&out)?;
        for transaction in self.transactions {
            write!(f, "\n  => {transaction}")?;
        }
        for violation in self.violations {
            write!(f, "\n  !! {violation}")?;
        }
        Ok(())
    }
}
