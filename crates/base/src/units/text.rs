//! Quantities as text. Parsing is exact and printing loses nothing, so a saved scenario gives the same result.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::{BitRate, Bytes, Millimetres, Picos};

/// How one kind of quantity is written.
struct Notation {
    noun: &'static str,
    example: &'static str,
    /// Every accepted unit, with its size in the base unit.
    units: &'static [(&'static str, u64)],
    /// Further units, in lower case, that mean the same however they are capitalised.
    any_case: &'static [(&'static str, u64)],
    /// Units, in lower case, that are refused because they could be either of two, each given with its meaning.
    ambiguous: &'static [(&'static str, [(&'static str, &'static str); 2])],
    /// The name of the base unit.
    base: &'static str,
    /// The limit of a quantity that is not the value of a key, as a number and as text. Each key has a range of its
    /// own.
    max: (u64, &'static str),
}

/// The value of every quantity that is this large or larger. It is beyond the range of every key.
const OVERFLOW: u64 = 1 << 63;

const K: u64 = 1_000;
const M: u64 = K * K;
const G: u64 = K * M;
const T: u64 = K * G;

#[rustfmt::skip]
const TIME: Notation = Notation {
    noun: "time",
    example: "\"250ns\" or \"1.5us\"",
    units: &[("ps", 1), ("ns", K), ("us", M), ("µs", M), ("μs", M), ("ms", G), ("s", T)],
    any_case: &[
        ("ps", 1), ("ns", K), ("nsec", K), ("us", M), ("usec", M), ("ms", G), ("msec", G), ("s", T), ("sec", T),
    ],
    ambiguous: &[],
    base: "picoseconds",
    max: (Picos::MAX.0, "1000s"),
};

#[rustfmt::skip]
const SIZE: Notation = Notation {
    noun: "size",
    example: "\"256B\", \"4KiB\" (4096 B) or \"2MB\" (2,000,000 B)",
    units: &[
        ("", 1), ("B", 1), ("kB", K), ("KB", K), ("MB", M), ("GB", G), ("TB", T),
        ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40),
    ],
    // A bare K, M or G is a power of 1024, as in nccl-tests. There is no `b`, since a 64b atomic is not one of 64 B.
    any_case: &[
        ("byte", 1), ("bytes", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30), ("t", 1 << 40),
        ("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30), ("tib", 1 << 40),
    ],
    ambiguous: &[
        ("kb", [("kB", "1000 B each"), ("KiB", "1024 B each")]),
        ("mb", [("MB", "powers of 1000"), ("MiB", "powers of 1024")]),
        ("gb", [("GB", "powers of 1000"), ("GiB", "powers of 1024")]),
        ("tb", [("TB", "powers of 1000"), ("TiB", "powers of 1024")]),
    ],
    base: "bytes",
    max: (1 << 50, "1024TiB"),
};

#[rustfmt::skip]
const RATE: Notation = Notation {
    noun: "rate",
    example: "\"800Gb/s\" (bits) or \"100GB/s\" (bytes)",
    units: &[
        ("Mb/s", M), ("Gb/s", G), ("Tb/s", T), ("Gbps", G), ("Tbps", T), ("G", G), ("T", T), ("GT/s", G),
        ("MB/s", 8 * M), ("GB/s", 8 * G), ("TB/s", 8 * T),
        ("Mbps", M), ("gbps", G), ("tbps", T), ("MBps", 8 * M), ("GBps", 8 * G), ("TBps", 8 * T),
        ("MiB/s", 8 << 20), ("GiB/s", 8 << 30), ("TiB/s", 8 << 40),
    ],
    any_case: &[("g", G), ("t", T), ("gbe", G), ("gt/s", G), ("mbit/s", M), ("gbit/s", G), ("tbit/s", T)],
    ambiguous: &[
        ("mb/s", [("Mb/s", "bits"), ("MB/s", "bytes")]), ("mbps", [("Mb/s", "bits"), ("MB/s", "bytes")]),
        ("gb/s", [("Gb/s", "bits"), ("GB/s", "bytes")]), ("gbps", [("Gb/s", "bits"), ("GB/s", "bytes")]),
        ("tb/s", [("Tb/s", "bits"), ("TB/s", "bytes")]), ("tbps", [("Tb/s", "bits"), ("TB/s", "bytes")]),
    ],
    base: "bits a second",
    max: (K * T, "1000Tb/s"),
};

const LENGTH: Notation = Notation {
    noun: "length",
    example: "\"3m\" or \"50cm\"",
    units: &[("mm", 1), ("cm", 10), ("m", K), ("km", M)],
    any_case: &[("mm", 1), ("cm", 10), ("m", K), ("km", M)],
    ambiguous: &[],
    base: "millimetres",
    max: (10 * M, "10km"),
};

/// A kind of quantity that a key can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Time,
    Size,
    Rate,
    Length,
}

impl Quantity {
    fn notation(self) -> &'static Notation {
        match self {
            Self::Time => &TIME,
            Self::Size => &SIZE,
            Self::Rate => &RATE,
            Self::Length => &LENGTH,
        }
    }

    /// Reads a quantity of any size, in its base unit. An error is the cause and the remedy, with `; ` between them.
    pub fn parse(self, text: &str) -> Result<u64, String> {
        self.notation().parse(text)
    }

    /// Returns the word for this kind of quantity, such as `time`.
    pub fn noun(self) -> &'static str {
        self.notation().noun
    }

    /// Returns a few valid values, for a message.
    pub fn example(self) -> &'static str {
        self.notation().example
    }

    /// Returns a regular expression that matches this kind of quantity as we print it.
    pub fn pattern(self) -> String {
        self.notation().pattern()
    }
}

impl Notation {
    fn scale(&self, unit: &str) -> Option<u64> {
        let any_case = || self.any_case.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        self.units.iter().find(|(name, _)| *name == unit).or_else(any_case).map(|&(_, scale)| scale)
    }

    /// Returns a regular expression that matches a quantity as we print it.
    fn pattern(&self) -> String {
        let any_case = self.any_case.iter().flat_map(|(name, _)| [name.to_string(), name.to_uppercase()]);
        let units =
            std::collections::BTreeSet::from_iter(self.units.iter().map(|(name, _)| name.to_string()).chain(any_case));
        format!("^(0|[0-9_.]+ *({}))$", Vec::from_iter(units).join("|"))
    }

    /// Reads a quantity that no key's range will be applied to.
    fn parse_bounded(&self, text: &str) -> Result<u64, String> {
        let (max, written) = self.max;
        let value = self.parse(text)?;
        if value > max {
            return Err(format!("`{}` is too large; no {} may pass {written}", text.trim(), self.noun));
        }
        Ok(value)
    }

    /// Reads a quantity of any size, so that its key can refuse it with that key's own range. The result is at most
    /// [`OVERFLOW`].
    fn parse(&self, text: &str) -> Result<u64, String> {
        let Self { noun, example, .. } = self;
        let text = text.trim();
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != '_');
        let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
        let number = number.replace('_', "");
        let unit = unit.trim_start();
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        let mantissa = format!("{whole}{fraction}");
        if mantissa.is_empty() || fraction.contains('.') {
            return Err(format!("`{text}` is not a {noun} of zero or more; write it like {example}"));
        }
        if unit.is_empty() && mantissa.bytes().all(|digit| digit == b'0') {
            return Ok(0);
        }
        let scale = self.scale(unit).ok_or_else(|| self.explain_bad_unit(text, &number, unit))?;
        let fraction = scale_fraction(fraction, scale)
            .ok_or_else(|| format!("`{text}` is not a whole number of {}; round it", self.base))?;
        let whole = if whole.is_empty() { 0 } else { whole.parse().unwrap_or(OVERFLOW) };
        Ok(whole.saturating_mul(scale).saturating_add(fraction).min(OVERFLOW))
    }

    /// Says why `text`, which is `number` and then `unit`, has no unit of this quantity.
    fn explain_bad_unit(&self, text: &str, number: &str, unit: &str) -> String {
        let Self { noun, example, .. } = self;
        if unit.is_empty() {
            return format!("`{text}` needs a unit; write it like {example}");
        }
        match self.ambiguous.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) {
            Some((_, readings)) => {
                let [one, other] = readings.map(|(unit, meaning)| format!("\"{number}{unit}\" ({meaning})"));
                format!("`{text}` is ambiguous; write {one} or {other}")
            }
            None => format!("`{unit}` is not a unit of {noun}; write it like {example}"),
        }
    }

    fn write_overflow(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "2^63 {} or more", self.base)
    }
}

/// Multiplies a decimal fraction, given as the digits after its point, by `scale`. Returns `None` unless the product is
/// a whole number.
fn scale_fraction(digits: &str, scale: u64) -> Option<u64> {
    let digits = digits.trim_end_matches('0');
    if digits.is_empty() {
        return Some(0);
    }
    let numerator = digits.parse::<u128>().ok()?.checked_mul(scale.into())?;
    let denominator = 10u128.checked_pow(digits.len().try_into().ok()?)?;
    numerator.is_multiple_of(denominator).then_some((numerator / denominator) as u64)
}

/// Writes `value / scale` exactly. `scale` must be a power of ten.
fn decimal(f: &mut fmt::Formatter, value: u64, scale: u64, unit: &str) -> fmt::Result {
    let fraction = format!(".{:0width$}", value % scale, width = scale.ilog10() as usize);
    write!(f, "{}{}{unit}", value / scale, fraction.trim_end_matches('0').trim_end_matches('.'))
}

impl fmt::Display for Picos {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            OVERFLOW => TIME.write_overflow(f),
            G.. => decimal(f, self.0, G, "ms"),
            M.. => decimal(f, self.0, M, "us"),
            _ => decimal(f, self.0, K, "ns"),
        }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 == OVERFLOW {
            return SIZE.write_overflow(f);
        }
        let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
        let fits = |&(_, shift): &(&str, u32)| self.0 != 0 && self.0.trailing_zeros() >= shift;
        let (unit, shift) = units.into_iter().find(fits).unwrap_or(("B", 0));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 == OVERFLOW { RATE.write_overflow(f) } else { decimal(f, self.0, G, "Gb/s") }
    }
}

impl fmt::Display for Millimetres {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 == OVERFLOW { LENGTH.write_overflow(f) } else { decimal(f, self.0, K, "m") }
    }
}

macro_rules! written_as {
    ($($quantity:ident: $notation:ident),*) => {$(
        impl FromStr for $quantity {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                $notation.parse_bounded(text).map(Self)
            }
        }

        impl Serialize for $quantity {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

written_as!(Picos: TIME, Bytes: SIZE, BitRate: RATE, Millimetres: LENGTH);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::Rng;

    #[test]
    fn quantities_read_exactly() {
        assert_eq!("477.6ns".parse(), Ok(Picos(477_600)));
        assert_eq!(" 1 µs".parse(), Ok(Picos(1_000_000)));
        assert_eq!("0".parse(), Ok(Picos(0)));
        assert_eq!("4KiB".parse(), Ok(Bytes(4096)));
        assert_eq!("2MB".parse(), Ok(Bytes(2_000_000)));
        assert_eq!("1_024".parse(), Ok(Bytes(1024)));
        assert_eq!("100GB/s".parse(), Ok(BitRate::gbps(800)));
        assert_eq!("1.6Tb/s".parse(), Ok(BitRate::gbps(1600)));
        assert_eq!(".5m".parse(), Ok(Millimetres(500)));
        for text in ["800G", "800g", "800 Gbps", "800gbps", "800Gbit/s", "800GbE", "100GBps"] {
            assert_eq!(text.parse(), Ok(BitRate::gbps(800)));
        }
        assert!(["1M", "1m", "1mib", "1024 K"].iter().all(|text| text.parse() == Ok(Bytes(1 << 20))));
        assert!(["1usec", "1000NS"].iter().all(|text| text.parse() == Ok(Picos(1_000_000))));
    }

    #[test]
    fn each_mistake_names_its_cause() {
        let cause = |text: &str| text.parse::<Picos>().unwrap_err();
        assert!(cause("250").contains("needs a unit"));
        assert!(cause("-1ns").contains("zero or more"));
        assert!(cause("1.2.3ns").contains("not a time"));
        assert!(cause("5m").contains("`m` is not a unit of time"));
        assert!(cause("0.5ps").contains("whole number of picoseconds"));
        assert!(cause("1001s").contains("too large"));
        assert!(cause(&format!("{}s", "9".repeat(60))).contains("too large"));
        assert!("64b".parse::<Bytes>().unwrap_err().contains("`b` is not a unit of size"));
        let rate = "100gb/s".parse::<BitRate>().unwrap_err();
        assert_eq!(rate, r#"`100gb/s` is ambiguous; write "100Gb/s" (bits) or "100GB/s" (bytes)"#);
        assert!("2mb".parse::<Bytes>().unwrap_err().contains(r#""2MB" (powers of 1000) or "2MiB""#));
    }

    #[test]
    fn printing_loses_nothing() {
        let mut rng = Rng::new(1, &[]);
        for _ in 0..2000 {
            let value = rng.below(1000) * [1, 1024, 1000, 1 << 20, 999_983][rng.below(5) as usize];
            assert_eq!(Picos(value).to_string().parse(), Ok(Picos(value)));
            assert_eq!(Bytes(value).to_string().parse(), Ok(Bytes(value)));
            assert_eq!(BitRate(value).to_string().parse(), Ok(BitRate(value)));
        }
        assert_eq!(Picos(100_000).to_string(), "100ns");
        assert_eq!(Bytes(524_288).to_string(), "512KiB");
    }
}
