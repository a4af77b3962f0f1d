//! One size of one run, whichever format it was read from, and the arithmetic that ties its figures together.

use flitwise_base::config::Diagnostic;
use flitwise_workload::Collective;

use super::diagnostics::refusal;
use super::names;
use super::series::MAX_SIZE;

/// How far a time and its bandwidth may disagree beyond their rounding, as a share.
const TIME_TOLERANCE: f64 = 0.02;
/// How far the ratio of busbw to algbw may be from its expected value, where the number of ranks is known from
/// elsewhere.
const BUS_TOLERANCE: f64 = 0.001;
/// A time is worked out from algbw only if the rounding of algbw is at most this share of it.
const MAX_DERIVED_ROUNDING: f64 = 0.01;

/// A printed number, with the most that printing can have changed it by.
#[derive(Clone, Copy, Debug)]
pub struct PrintedNumber {
    pub value: f64,
    rounding: f64,
}

impl PrintedNumber {
    /// Reads a finite number that is not negative, such as `12.50`, `10094` or `1.2e+07`.
    pub fn parse(text: &str) -> Option<Self> {
        let value = text.parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0)?;
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len());
        let last_digit = exponent.parse::<f64>().ok()? - decimals as f64;
        Some(Self { value, rounding: 0.5 * libm::pow(10.0, last_digit) })
    }

    /// Returns whether this figure can be `factor` times `other`, given the rounding of both and a further share
    /// `tolerance`.
    fn is_multiple(self, factor: f64, other: Self, tolerance: f64) -> bool {
        let expected = factor * other.value;
        (self.value - expected).abs() <= self.rounding + factor * other.rounding + tolerance * expected + 1e-9
    }
}

/// The outcome of the test's own check of the data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// The column says `N/A`, or there is none.
    Skipped,
    Passed,
    Failed,
    /// The largest difference from the expected values, which versions before August 2022 print.
    Deviation(f64),
}

/// The figures of one size. They are those out of place, unless the test ran only in place.
#[derive(Clone, Debug)]
pub struct SizeRow {
    pub line: Option<usize>,
    pub size: u64,
    /// The elements in the call's argument, which for an all-gather are those of one rank.
    pub count: Option<u64>,
    pub data_type: String,
    /// The `redop` column. It is `None` if the column is blank or missing.
    pub operator: Option<String>,
    pub has_root: bool,
    /// The time in microseconds. With `-C 1` the test prints the host's time instead, and this is `None`.
    pub micros: Option<PrintedNumber>,
    pub algbw: PrintedNumber,
    pub busbw: PrintedNumber,
    pub check: Check,
    /// The check of the in-place call, where the row has both.
    pub in_place_check: Option<Check>,
    /// The `algo` and `proto` columns, where the table has them.
    pub algorithm_and_protocol: Option<(String, String)>,
}

/// How closely busbw over algbw must match a number of ranks.
#[derive(Clone, Copy)]
pub enum Closeness {
    /// The ratio must match to the printed digits. This is for working the number out.
    Exact,
    /// The ratio may match a little more loosely. This is for confirming a number that the file states.
    Close,
}

impl SizeRow {
    /// Returns the time of the collective in microseconds, unless it must come from an algbw with too few digits.
    pub fn time(&self) -> Option<f64> {
        match self.micros {
            Some(micros) => Some(micros.value),
            None if self.algbw.rounding <= MAX_DERIVED_ROUNDING * self.algbw.value => {
                Some(self.size as f64 / self.algbw.value / 1e3)
            }
            None => None,
        }
    }

    /// Returns the size over the time, in GB/s.
    fn throughput(&self) -> Option<PrintedNumber> {
        let micros = self.micros?;
        let value = self.size as f64 / micros.value / 1e3;
        Some(PrintedNumber { value, rounding: value * micros.rounding / (micros.value - micros.rounding) })
    }

    /// Refuses a row that no version of the tests can have printed, for any collective or number of ranks.
    pub fn verify(&self) -> Result<(), Diagnostic> {
        if self.size > MAX_SIZE {
            let cause = format!("the row's size of {} B is more than the 4 TiB that can be simulated", self.size);
            return Err(refusal(self.line, cause, "remove the row"));
        }
        let is_consistent = match self.throughput() {
            None => true,
            Some(throughput) if !throughput.value.is_finite() => false,
            Some(throughput) => {
                // The factor (N − 1)/N of old versions is at least a half.
                let share = (self.algbw.value / throughput.value).clamp(0.5, 1.0);
                let is_old_algbw = self.busbw.is_multiple(1.0, self.algbw, 0.0)
                    && self.algbw.is_multiple(share, throughput, TIME_TOLERANCE);
                self.algbw.is_multiple(1.0, throughput, TIME_TOLERANCE) || is_old_algbw
            }
        };
        if is_consistent {
            return Ok(());
        }
        let cause = format!("in the row of {} B, the size, the time and algbw disagree", self.size);
        Err(refusal(self.line, cause, "restore the row as the test printed it, or remove it"))
    }

    /// Returns whether the count and the bandwidths are those of `collective` on `ranks` ranks.
    ///
    /// Until June 2020, the algbw of an all-gather or a reduce-scatter held the factor (N − 1)/N, and busbw repeated
    /// it. `may_be_old` allows for that.
    pub fn fits(&self, collective: Collective, ranks: u32, may_be_old: bool, closeness: Closeness) -> bool {
        let factor = collective.bus_factor(ranks as usize);
        let tolerance = match closeness {
            Closeness::Exact => 0.0,
            Closeness::Close => BUS_TOLERANCE,
        };
        let has_algbw = |share: f64| {
            self.throughput().is_none_or(|throughput| self.algbw.is_multiple(share, throughput, TIME_TOLERANCE))
        };
        let fits_new = has_algbw(1.0) && self.busbw.is_multiple(factor, self.algbw, tolerance);
        let fits_old = may_be_old
            && matches!(collective, Collective::AllGather | Collective::ReduceScatter)
            && has_algbw(factor)
            && self.busbw.is_multiple(1.0, self.algbw, tolerance);
        let fits_count = self.counts_shares_of(1) || collective.has_shares() && self.counts_shares_of(ranks);
        fits_count && (fits_new || fits_old)
    }

    /// Returns whether the count is that of one of `shares` equal shares of the size, to the nearest element.
    pub fn counts_shares_of(&self, shares: u32) -> bool {
        let Some(count) = self.count else { return true };
        let Some(element) = names::element_bytes(&self.data_type) else { return true };
        let one_element_each = element * u64::from(shares);
        count == self.size / one_element_each || count == self.size.div_ceil(one_element_each)
    }

    /// Returns whether the test found wrong data, in place or out of place.
    pub fn has_failed(&self, ranks: u32) -> bool {
        // The tests allow this much for each rank after the first.
        let allowed = match self.data_type.as_str() {
            "half" | "bfloat16" => 1e-2,
            "float" => 1e-5,
            "double" => 1e-12,
            _ => 0.0,
        };
        [Some(self.check), self.in_place_check].into_iter().flatten().any(|check| match check {
            Check::Skipped | Check::Passed => false,
            Check::Failed => true,
            Check::Deviation(deviation) => deviation > allowed * f64::from(ranks - 1),
        })
    }
}
