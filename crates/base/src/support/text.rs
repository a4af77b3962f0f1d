//! Users' text: decoding it, comparing names in it, and printing it.

use std::path::Path;

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and drops the mark. A byte that is neither becomes U+FFFD, which does
/// no harm in a comment. Lines may end in any system's way.
pub fn decode(bytes: &[u8]) -> String {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// A user's text must not reach a terminal as control codes, nor fill it.
pub fn printable(text: &str) -> String {
    text.chars().take(640).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// What is left of a name however it is written: `AllReduce`, `all_reduce` and `all-reduce` are all `allreduce`.
pub fn bare_name(name: &str) -> String {
    name.chars()
        .filter(|&own| !(own == '-' || own == '_' || own.is_whitespace()))
        .flat_map(char::to_lowercase)
        .collect()
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    bare_name(one) == bare_name(other)
}

/// As in a sentence: `64 KiB`.
pub fn size(bytes: u64) -> String {
    let text = crate::units::Bytes(bytes).to_string();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
    format!("{number} {unit}")
}

/// The last part of a path, for a message.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// Writes a count with its noun, as in `1 row` or `2 rows`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// As `a, b and c`.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned()));
    match &items[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
