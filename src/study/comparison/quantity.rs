//! Arithmetic on the values of keys, whatever their unit.

use flitwise_base::config::{KeyValue, Value, ValueType};
use flitwise_base::units::{BitRate, Bytes, Millimetres, Picos, Quantity};

/// Returns a whole number as it is, and a quantity as a count of its base unit, such as picoseconds.
pub fn magnitude(value_type: ValueType, value: &Value) -> Option<u64> {
    match value_type {
        ValueType::Integer { .. } => value.as_u64(),
        ValueType::Quantity(quantity) => quantity.parse(value.as_str()?).ok(),
        _ => None,
    }
}

/// Scales a number or a quantity, or each item of a list of them. Whole numbers are rounded up.
pub fn scaled(value_type: ValueType, value: &Value, factor: f64) -> Option<Value> {
    let count = || magnitude(value_type, value).map(|count| (count as f64 * factor).ceil() as u64);
    match value_type {
        ValueType::List { item, .. } => value.as_array()?.iter().map(|value| scaled(*item, value, factor)).collect(),
        ValueType::Number => Some((value.as_f64()? * factor).into()),
        ValueType::Integer { .. } => Some(count()?.into()),
        ValueType::Quantity(Quantity::Time) => Some(Picos(count()?).to_value()),
        ValueType::Quantity(Quantity::Size) => Some(Bytes(count()?).to_value()),
        ValueType::Quantity(Quantity::Rate) => Some(BitRate(count()?).to_value()),
        ValueType::Quantity(Quantity::Length) => Some(Millimetres(count()?).to_value()),
        ValueType::Boolean | ValueType::Text | ValueType::Path | ValueType::NodeList | ValueType::Choice(_) => None,
    }
}
