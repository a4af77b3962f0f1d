//! Figures as people read them.

use crate::study::Unit;
use flitwise_base::support::text::size;

pub fn time(nanos: f64) -> String {
    let (scale, unit) = match nanos {
        1e9.. => (1e9, "s"),
        1e6.. => (1e6, "ms"),
        1e3.. => (1e3, "us"),
        _ => (1.0, "ns"),
    };
    format!("{} {unit}", significant(nanos / scale))
}

pub fn long_time(seconds: f64) -> String {
    match seconds / (365.25 * 86_400.0) {
        1000.0.. => "> 1000 years".into(),
        years @ 1.0.. => format!("{} years", significant(years)),
        _ if seconds >= 3600.0 => format!("{} h", significant(seconds / 3600.0)),
        _ => time(seconds * 1e9),
    }
}

/// To four digits, as far as three decimals allow.
pub fn significant(value: f64) -> String {
    let decimals = [10.0, 100.0, 1000.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

pub fn share(fraction: f64) -> String {
    format!("{:.2}%", 100.0 * fraction)
}

pub fn quantity(unit: Unit, value: Option<f64>) -> String {
    let Some(value) = value else { return "-".into() };
    match unit {
        Unit::Ns if value == 0.0 => "0 ns".into(),
        Unit::Ns => time(value),
        Unit::Gbps => format!("{} Gb/s", significant(value)),
        Unit::Bytes => size(value as u64),
        Unit::Count => value.to_string(),
        Unit::Share => share(value),
        Unit::Ratio => format!("{value:.2}x"),
        Unit::Ber => format!("{value:.1e}"),
    }
}

/// A field's name as words: `link and FEC`.
pub fn words(name: &str) -> String {
    name.replace(['_', '-'], " ").replace("fec", "FEC")
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// One of a result's assumptions, as a line of a report.
pub fn assumption(text: &str) -> String {
    format!("Assumption: {text}.")
}
