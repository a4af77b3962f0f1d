//! One flit or frame, decoded: as a line of JSON, or as text. Both are written directly, since streams are long.

use std::fmt::{self, Write};
use std::sync::Arc;

use super::{Monitor, Side, Transaction, Violation};
use flitwise_protocol::monitor::{Item, Value};

const USUAL_LENGTH: usize = 1024;

/// Where in its stream something is.
#[derive(Clone, Debug)]
pub struct Position {
    /// Among the flits or frames of its link, from 0.
    pub index: u64,
    pub side: Side,
    /// A `line` of text or a `packet` of a capture, from 1.
    pub place: Option<(&'static str, u64)>,
    /// Who sent it to whom, as JSON text.
    pub link: Option<Arc<str>>,
    pub picos: Option<u64>,
}

impl Default for Position {
    fn default() -> Self {
        Self { index: 0, side: Side::Near, place: None, link: None, picos: None }
    }
}

impl Position {
    pub fn to_text(&self, noun: &str) -> String {
        let mut text = String::with_capacity(USUAL_LENGTH);
        push_number(&[["> ", "< "][self.side as usize], noun, " "], self.index, &mut text);
        self.place.inspect(|&(noun, number)| push_number(&[", ", noun, " "], number, &mut text));
        self.picos.inspect(|picos| _ = write!(text, ", {}.{:03} ns", picos / 1000, picos % 1000));
        self.link.as_ref().inspect(|link| _ = write!(text, ", {}", link.trim_matches('"')));
        text
    }

    /// Each member with a comma after it.
    pub fn write_json(&self, out: &mut String) {
        push_number(&["\"index\":"], self.index, out);
        out.push_str([",\"side\":\"near\"", ",\"side\":\"far\""][self.side as usize]);
        self.place.inspect(|&(noun, number)| push_number(&[",\"", noun, "\":"], number, out));
        out.push(',');
        self.picos.inspect(|picos| _ = write!(out, "\"time_ps\":{picos},"));
        self.link.as_ref().inspect(|link| _ = write!(out, "\"link\":{link},"));
    }
}

/// What a [`Monitor`] has made of one flit or frame. It prints as `flitwise decode` does.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    position: &'a Position,
    noun: &'static str,
    items: &'a [Item],
    bytes: &'a [u8],
    transactions: &'a [Transaction],
    violations: &'a [Violation],
    monitor: &'a Monitor,
}

impl<'a> Observation<'a> {
    /// Of its latest flit or frame, or of one TL flit in that.
    pub(super) fn of(monitor @ Monitor { notes, position, layer, .. }: &'a Monitor, tl_flit: Option<usize>) -> Self {
        let (items, bytes) = (&notes.fields.items[..], &notes.fields.bytes[..]);
        let (transactions, violations) = (&notes.transactions[..], &notes.violations[..]);
        let whole = Self { position, noun: layer.noun(), items, bytes, transactions, violations, monitor };
        tl_flit.map(|index| &notes.tl_flits[index]).map_or(whole, |flit| Self {
            noun: "TL flit in DL flit",
            items: &items[flit.fields.clone()],
            transactions: &transactions[flit.transactions.clone()],
            violations: &violations[flit.violations.clone()],
            ..whole
        })
    }

    /// The requests and responses that it completes.
    pub fn transactions(&self) -> &'a [Transaction] {
        self.transactions
    }

    /// The rules that it breaks.
    pub fn violations(&self) -> &'a [Violation] {
        self.violations
    }

    /// Of a DL flit of UALink: the TL flits that it completes, each with its message bits.
    pub fn tl_flits(&self) -> impl Iterator<Item = (&'a [u8; 64], u8)> + use<'a> {
        self.monitor.notes.tl_flits.iter().map(|flit| (&flit.bytes, flit.message_bits))
    }

    /// One object in the format of `flitwise decode --json`, with no line break.
    pub fn to_json_line(&self) -> String {
        let mut out = String::with_capacity(USUAL_LENGTH);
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
                    self.scalar(value, &mut out);
                    out.push(',');
                }
                _ => {
                    out.push('"');
                    self.scalar(value, &mut out);
                    out.push_str("\",");
                }
            }
        }
        out.push_str("\"transactions\":[");
        self.transactions.iter().for_each(|transaction| transaction_json(transaction, &mut out));
        close(&mut out, "],\"violations\":[");
        self.violations.iter().for_each(|violation| _ = write!(out, "{},", violation_json(violation)));
        close(&mut out, "]}");
        out
    }

    fn scalar(&self, value: &Value, out: &mut String) {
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

/// `write!` is too slow for `decode`.
#[inline(always)]
fn push_number(before: &[&str], number: u64, out: &mut String) {
    before.iter().for_each(|text| out.push_str(text));
    out.push_str(itoa::Buffer::new().format(number));
}

/// In place of any comma.
fn close(out: &mut String, text: &str) {
    out.truncate(out.len() - usize::from(out.ends_with(',')));
    out.push_str(text);
}

pub fn push_hex(bytes: &[u8], out: &mut String) {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    for run in bytes.chunks(32) {
        let mut digits = [[0; 2]; 32];
        digits.iter_mut().zip(run).for_each(|(pair, byte)| *pair = [digit(byte >> 4), digit(byte & 15)]);
        out.push_str(str::from_utf8(digits[..run.len()].as_flattened()).unwrap_or_default());
    }
}

pub fn violation_json(Violation { rule, text, clause, field, value, hint, .. }: &Violation) -> serde_json::Value {
    serde_json::json!({ "field": field, "value": format!("{value:#x}"), "rule": rule, "text": text, "clause": clause, "hint": hint })
}

fn transaction_json(own: &Transaction, out: &mut String) {
    push_number(&["{\"kind\":\"", own.kind.name(), "\",\"tag\":"], own.tag.into(), out);
    push_number(&[",\"size\":"], own.size as u64, out);
    own.source.inspect(|&id| push_number(&[",\"source\":"], id.into(), out));
    own.destination.inspect(|&id| push_number(&[",\"destination\":"], id.into(), out));
    out.push(',');
    own.address.inspect(|address| _ = write!(out, "\"address\":\"{address:#x}\","));
    own.operator.inspect(|operator| _ = write!(out, "\"operator\":\"{operator}\","));
    own.status.inspect(|status| _ = write!(out, "\"status\":{status},"));
    own.enables
        .as_ref()
        .inspect(|enables| _ = write!(out, "\"enables\":\"{}\",", flitwise_protocol::monitor::enable_bits(enables)));
    out.push_str(if own.poisoned { "\"poisoned\":true,\"data\":\"" } else { "\"data\":\"" });
    push_hex(&own.data, out);
    out.push_str("\"},");
}

impl fmt::Display for Observation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mut out, mut depth, mut list) = (self.position.to_text(self.noun) + ":", 0, "");
        for (place, Item(name, value)) in self.items.iter().enumerate() {
            match value {
                // One with no name and nothing but groups in it needs no line.
                Value::Group if name.is_empty() && matches!(self.items.get(place + 1), Some(Item(_, Value::Group))) => {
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
                    self.scalar(value, &mut out);
                }
            }
        }
        f.write_str(&out)?;
        self.transactions.iter().try_for_each(|transaction| write!(f, "\n  => {transaction}"))?;
        self.violations.iter().try_for_each(|violation| write!(f, "\n  !! {violation}"))
    }
}
