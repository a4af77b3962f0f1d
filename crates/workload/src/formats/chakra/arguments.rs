//! The arguments of an operator in a PyTorch capture, which the converter writes as a Python literal.

use std::ops::Range;

/// Real arguments are nested three or four deep. Lists deeper than this are not read.
const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum Literal<'a> {
    List(Vec<Literal<'a>>),
    Integer(i64),
    /// A string without its quotes, and with any escapes left as they are.
    Text(&'a str),
    /// A float, a truth value or `None`.
    Other(&'a str),
}

/// The device memory that a tensor covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub storage: i64,
    pub bytes: Range<u64>,
}

impl Tensor {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.storage == other.storage && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

pub fn total_bytes(tensors: &[Tensor]) -> u64 {
    tensors.iter().map(|tensor| tensor.bytes.end - tensor.bytes.start).fold(0, u64::saturating_add)
}

/// Parses a list of arguments. If the list is cut short, this returns the items that are there.
pub fn parse(text: &str) -> Vec<Literal<'_>> {
    match text.trim_start().strip_prefix(['[', '(']) {
        Some(mut rest) => items(&mut rest, 0),
        None => Vec::new(),
    }
}

/// Reads the items of a list from `rest`, up to and including the bracket that closes it.
fn items<'a>(rest: &mut &'a str, depth: usize) -> Vec<Literal<'a>> {
    let mut list = Vec::new();
    loop {
        *rest = rest.trim_start_matches([',', ' ']);
        match rest.bytes().next() {
            None => return list,
            Some(b'[' | b'(') if depth == MAX_DEPTH => *rest = "",
            Some(b'[' | b'(') => {
                *rest = &rest[1..];
                list.push(Literal::List(items(rest, depth + 1)));
            }
            Some(b']' | b')') => {
                *rest = &rest[1..];
                return list;
            }
            Some(quote @ (b'\'' | b'"')) => list.push(Literal::Text(quoted(rest, quote))),
            Some(_) => {
                let (word, after) = rest.split_at(rest.find([',', ']', ')']).unwrap_or(rest.len()));
                *rest = after;
                list.push(word.trim_end().parse().map_or(Literal::Other(word), Literal::Integer));
            }
        }
    }
}

/// Reads a string from `rest`, which starts with `quote`.
fn quoted<'a>(rest: &mut &'a str, quote: u8) -> &'a str {
    let text = &rest[1..];
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate() {
        if byte == quote && !is_escaped {
            *rest = &text[index + 1..];
            return &text[..index];
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    *rest = "";
    text
}

/// Returns all the tensors among some arguments that are in a device's memory.
pub fn tensors(arguments: &[Literal]) -> Vec<Tensor> {
    use Literal::{Integer, List, Text};
    let mut found = Vec::new();
    for argument in arguments {
        let List(items) = argument else { continue };
        // PyTorch writes a tensor's ID, its storage, its offset and length in elements, their width, and its device.
        let [Integer(_), Integer(storage), Integer(offset), Integer(length), Integer(width), Text(device)] = items[..]
        else {
            found.extend(tensors(items));
            continue;
        };
        let to_bytes = |elements: i64| elements.saturating_mul(width).max(0) as u64;
        let start = to_bytes(offset);
        let bytes = start..start + to_bytes(length);
        if storage != 0 && !bytes.is_empty() && !matches!(device, "" | "cpu" | "meta") {
            found.push(Tensor { storage, bytes });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::Literal::*;
    use super::*;

    #[test]
    fn a_literal_reads_with_brackets_and_quotes_inside_its_strings() {
        let expected =
            [List(vec![Integer(-1), Other("False")]), Text(r"a\'], "), Text("it's"), Other("0.5"), List(Vec::new())];
        assert_eq!(parse(r#"[[-1, False], 'a\'], ', "it's", 0.5, []]"#), expected);
        assert_eq!(parse("[1, ['é"), [Integer(1), List(vec![Text("é")])]);
        assert_eq!(parse(&"[".repeat(1 << 20)).len(), 1);
    }

    #[test]
    fn only_tensors_on_a_device_are_found() {
        let text = "[[[7, 5, 10, 30, 4, 'cuda:0']], [8, 6, 0, 1, 8, 'cpu'], [9, 0, 0, 0, 0, ''], [1, 2, 3, 4, 5, 6]]";
        assert_eq!(tensors(&parse(text)), [Tensor { storage: 5, bytes: 40..160 }]);
    }
}
