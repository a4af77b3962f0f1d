//! Puts the parts of a declaration into words, for both the schema and the reference page.

use flitwise_base::config::{KeyRef, Value};

/// Turns a doc comment into Markdown, by dropping the space that follows each `///`.
pub fn markdown(doc_comment: &str) -> String {
    Vec::from_iter(doc_comment.lines().map(|line| line.strip_prefix(' ').unwrap_or(line))).join("\n")
}

/// Turns a doc comment into text with one line for each paragraph and each item of a list.
pub fn unwrapped(doc_comment: &str) -> String {
    let mut text = String::new();
    for line in doc_comment.lines().map(str::trim) {
        if line.is_empty() || line.starts_with("- ") && !text.ends_with('\n') {
            text.push('\n');
        } else if !text.is_empty() && !text.ends_with('\n') {
            text.push(' ');
        }
        text.push_str(line);
    }
    text
}

/// Describes the default of a key.
pub fn default(key: KeyRef) -> String {
    let parts = [key.default_value().as_ref().map(code), key.declaration().derived.map(String::from)];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}

/// Describes the range and any other limits of a key, if it has some.
pub fn range(key: KeyRef) -> Option<String> {
    let ends = key.range_values().map(|range| format!("{} to {}", code(range.start()), code(range.end())));
    let parts = Vec::from_iter([ends, key.declaration().limits.map(String::from)].into_iter().flatten());
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// Writes a value in backticks, as a user would on the command line.
fn code(value: &Value) -> String {
    match value {
        Value::String(text) => format!("`{text}`"),
        Value::Number(number) if number.is_f64() => format!("`{}`", number.as_f64().unwrap_or_default()),
        _ => format!("`{value}`"),
    }
}
