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

/// Writes a large number with `k`, `M` or `B` for thousands, millions or billions.
pub fn with_suffix(value: f64) -> String {
    let (scale, suffix) = match value {
        1e9.. => (1e9, "B"),
        1e6.. => (1e6, "M"),
        1e4.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    significant(value / scale) + suffix
}

/// Writes a sum of US dollars. A sum below one dollar has three significant digits.
pub fn dollars(usd: f64) -> String {
    match usd {
        1e15.. => "> $1e15".into(),
        1e-9..0.1 => format!("${usd:.*}", 2 + -usd.log10().floor() as usize),
        // An empty sum is a negative zero.
        _ => format!("${}", with_suffix(usd.abs())),
    }
}

/// Writes a power in kilowatts or megawatts.
pub fn watts(watts: f64) -> String {
    let (scale, unit) = if watts < 1e6 { (1e3, "kW") } else { (1e6, "MW") };
    format!("{} {unit}", significant(watts / scale))
}

pub fn gbps(rate: f64) -> String {
    format!("{} Gb/s", significant(rate))
}

/// Writes a fraction as a percentage.
pub fn share(fraction: f64) -> String {
    format!("{:.2}%", 100.0 * fraction)
}

/// Writes a fraction as a percentage for a sentence, with one decimal.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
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
        Unit::Number => with_suffix(value),
        Unit::Memory => format!("{:.1} GiB", value / f64::from(1 << 30)),
        Unit::Usd => dollars(value),
        Unit::Watts => watts(value),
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
