//! Users' text: decoding it, comparing names in it, and printing it.

use std::path::Path;

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and drops the mark. A byte that is neither becomes U+FFFD, which
/// does no harm in a comment. Lines may end in any system's way.
pub fn decode(bytes: &[u8]) -> String {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The most characters of a user's text that a message repeats.
const MAX_PRINTED_CHARS: usize = 640;

/// Makes a user's text safe to print: it can then neither send control codes to a terminal nor fill it.
pub fn printable(text: &str) -> String {
    text.chars().take(MAX_PRINTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Normalises a name: `AllReduce`, `all_reduce` and `all-reduce` are all `allreduce`.
pub fn bare_name(name: &str) -> String {
    name.chars().filter(|&c| !(c == '-' || c == '_' || c.is_whitespace())).flat_map(char::to_lowercase).collect()
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    bare_name(one) == bare_name(other)
}

/// Writes a size for a sentence, as in `64 KiB`.
pub fn size(bytes: u64) -> String {
    let text = crate::units::Bytes(bytes).to_string();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
    format!("{number} {unit}")
}

/// Returns the last part of a path, for a message.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// Writes a count with its noun, as in `1 row` or `2 rows`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Joins items for a sentence, as in `a, b and c`.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned()));
    match &items[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
