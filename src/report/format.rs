//! Formats figures for people to read.

use flitwise_base::support::text::size;

use crate::study::Unit;

/// Writes a time in the unit that suits it, from nanoseconds to seconds.
pub fn time(nanos: f64) -> String {
    let (scale, unit) = match nanos {
        1e9.. => (1e9, "s"),
        1e6.. => (1e6, "ms"),
        1e3.. => (1e3, "us"),
        _ => (1.0, "ns"),
    };
    format!("{} {unit}", significant(nanos / scale))
}

/// Writes a time, or a dash if there is none.
pub fn time_or_dash(nanos: Option<f64>) -> String {
    nanos.map_or("-".into(), time)
}

/// Writes a time that may be hours or years.
pub fn long_time(seconds: f64) -> String {
    match seconds / (365.25 * 86_400.0) {
        1000.0.. => "> 1000 years".into(),
        years @ 1.0.. => format!("{} years", significant(years)),
        _ if seconds >= 3600.0 => format!("{} h", significant(seconds / 3600.0)),
        _ => time(seconds * 1e9),
    }
}

/// Writes a number with four significant digits, but with no more than three decimals.
pub fn significant(value: f64) -> String {
    let decimals = [10.0, 100.0, 1000.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

pub fn gbps(rate: f64) -> String {
    format!("{} Gb/s", significant(rate))
}

/// Writes a fraction as a percentage.
pub fn share(fraction: f64) -> String {
    format!("{:.2}%", 100.0 * fraction)
}

/// Writes a value with its unit, or a dash if there is none.
pub fn quantity(unit: Unit, value: Option<f64>) -> String {
    let Some(value) = value else { return "-".into() };
    match unit {
        Unit::Ns if value == 0.0 => "0 ns".into(),
        Unit::Ns => time(value),
        Unit::Gbps => gbps(value),
        Unit::Bytes => size(value as u64),
        Unit::Count => value.to_string(),
        Unit::Share => share(value),
        Unit::Ratio => format!("{value:.2}x"),
        Unit::Ber => format!("{value:.1e}"),
    }
}

/// Turns the name of a JSON field into words, as in `link and FEC`.
pub fn words(name: &str) -> String {
    name.replace(['_', '-'], " ").replace("fec", "FEC")
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Writes one of a result's assumptions as a line of a report.
pub fn assumption(text: &str) -> String {
    format!("Assumption: {text}.")
}
