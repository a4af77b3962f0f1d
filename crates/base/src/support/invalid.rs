use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::units::Bytes;

/// A setting that cannot be honoured. The scenario adds the place where the key was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    pub key: &'static str,
    pub cause: String,
    pub remedy: String,
}

impl Invalid {
    pub fn new(key: &'static str, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { key, cause: cause.into(), remedy: remedy.into() }
    }

    /// Passes `value` through if it lies in `range`.
    pub fn unless_within<T: PartialOrd + Display>(
        key: &'static str,
        value: T,
        range: RangeInclusive<T>,
    ) -> Result<T, Self> {
        if range.contains(&value) {
            return Ok(value);
        }
        let remedy = format!("choose from {} to {}", range.start(), range.end());
        let value = Some(value.to_string()).filter(|written| written.len() < 30).unwrap_or("the value".into());
        Err(Self::new(key, format!("{value} is out of range"), remedy))
    }

    pub fn unless_power_of_two(key: &'static str, size: Bytes, range: RangeInclusive<u64>) -> Result<u64, Self> {
        if !size.0.is_power_of_two() || !range.contains(&size.0) {
            let remedy = format!("choose a power of two from {} to {}", Bytes(*range.start()), Bytes(*range.end()));
            return Err(Self::new(key, format!("it cannot be {size}"), remedy));
        }
        Ok(size.0)
    }
}
