//! Arithmetic on the values of settings, whatever their unit.

use serde_json::Value;

use flitwise_base::units::{BitRate, Bytes, Millimetres, Picos};

/// Writes a count of some smallest unit as the value of a setting.
type Writer = fn(u64) -> Value;

/// A value's count of its smallest unit, and the writer of values of the same kind.
fn parse(value: &Value) -> Option<(u64, Writer)> {
    let Value::String(text) = value else {
        return Some((value.as_u64()?, Value::from));
    };
    if let Ok(Picos(count)) = text.parse() {
        return Some((count, |count| Picos(count).to_string().into()));
    }
    // A length is tried before a size, since `3m` is also 3 MiB.
    if let Ok(Millimetres(count)) = text.parse() {
        return Some((count, |count| Millimetres(count).to_string().into()));
    }
    if let Ok(Bytes(count)) = text.parse() {
        return Some((count, |count| Bytes(count).to_string().into()));
    }
    let BitRate(count) = text.parse().ok()?;
    Some((count, |count| BitRate(count).to_string().into()))
}

/// Orders the values of one kind of quantity.
pub fn magnitude(value: &Value) -> Option<u64> {
    parse(value).map(|(count, _)| count)
}

/// Scales a quantity, or each quantity of a list. Whole numbers are rounded up.
pub fn scaled(value: &Value, factor: f64) -> Option<Value> {
    if let Value::Array(items) = value {
        return items.iter().map(|item| scaled(item, factor)).collect();
    }
    if value.is_f64() {
        return Some((value.as_f64()? * factor).into());
    }
    let (count, write) = parse(value)?;
    Some(write((count as f64 * factor).ceil() as u64))
}
