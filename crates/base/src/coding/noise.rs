//! The bit errors of one direction of a link, and the codewords that are lost to them.
//!
//! Errors are drawn one *span* at a time. A span is a set of codewords that are interleaved on the line.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use super::fec::{Fec, Strength, any_wrong};
use super::link::Coding;
use crate::support::Rng;
use crate::units::{Picos, Time};

/// The number of spans that `next_loss` looks ahead.
const LOOKAHEAD: u64 = 64;

/// The statistics of a line's bit errors. They come in bursts of geometric length, as the errors of an equaliser do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ErrorModel {
    ber: f64,
    /// The probability that the bit after a wrong bit is wrong too.
    persistence: f64,
    /// The probability that a codeword is lost. It is known only if the errors are independent.
    loss: Option<f64>,
}

impl ErrorModel {
    /// Describes errors with bit error rate `ber`. `burst` is the mean number of wrong bits in a row, and 1 means
    /// independent errors.
    pub fn new(fec: Fec, ber: f64, burst: f64) -> Self {
        Self { ber, persistence: ber.max(1.0 - 1.0 / burst), loss: (burst <= 1.0).then(|| fec.loss(ber)) }
    }
}

/// One wrong bit in a group of codewords.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitError {
    /// The index of the codeword in its group.
    pub codeword: usize,
    /// The index of the symbol in that codeword.
    pub symbol: usize,
    /// The wrong bit of that symbol, as a mask.
    pub mask: u16,
}

/// Counts of the codewords on a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CodewordCounts {
    pub sent: u64,
    pub corrected: u64,
    pub lost: u64,
}

/// The source of errors on one direction of a link. The default is a line that never has any.
///
/// The distance to each error is drawn at random, so the errors depend on time alone and never on traffic. The times
/// that it is asked about must never go back.
#[derive(Clone, Default)]
pub struct Noise(Option<Box<Line>>);

#[derive(Clone)]
struct Line {
    coding: Coding,
    /// Whether a real decoder needs the wrong bits. If not, independent errors are drawn one whole codeword at a time.
    wire: bool,
    errors: ErrorModel,
    /// Whether the line has no signal, so that nothing gets through.
    no_signal: bool,
    /// The time from which nothing is lost.
    until: Time,
    seed: u64,
    rng: Rng,
    /// The position of the next error that is not in `spans`. It counts codewords or bits from time 0, whichever are
    /// drawn.
    next: u64,
    /// The spans with errors that have been drawn and have not yet passed.
    spans: VecDeque<Span>,
    /// The number of codewords from time 0 that `tally` has counted or skipped.
    tallied: u64,
}

/// A set of interleaved codewords, of which some have errors.
#[derive(Clone)]
struct Span {
    number: u64,
    /// A bit for each codeword that has errors.
    hit: u8,
    /// A bit for each codeword that has too many errors to correct.
    lost: u8,
    /// The positions of the wrong bits along the line, on which the codewords' symbols take turns.
    bits: Vec<u32>,
}

impl Noise {
    pub fn new(coding: Coding, errors: ErrorModel, wire: bool, seed: u64) -> Self {
        let mut line = Line {
            coding,
            wire: wire && coding.has_decoder(),
            errors,
            no_signal: false,
            until: Time::NEVER,
            seed,
            rng: Rng::new(seed, &[]),
            next: 0,
            spans: VecDeque::new(),
            tallied: 0,
        };
        line.restart(Time::ZERO);
        Self(Some(Box::new(line)))
    }

    /// Returns false if the line can never lose anything.
    #[inline(always)]
    pub fn is_lossy(&self) -> bool {
        self.0.is_some()
    }

    /// Changes the line's errors from `now` on. With `None`, the line has no signal and loses everything.
    pub fn set_errors(&mut self, now: Time, errors: Option<ErrorModel>) {
        let Some(line) = &mut self.0 else { return };
        line.errors = errors.unwrap_or_default();
        line.no_signal = errors.is_none();
        line.restart(now);
    }

    /// Changes the time of a codeword from `now` on, after the link has retrained at another width.
    pub fn set_codeword_time(&mut self, now: Time, time: Picos) {
        let Some(line) = self.0.as_mut().filter(|line| line.coding.codeword_time != time) else { return };
        line.coding.codeword_time = time;
        line.restart(now);
    }

    /// Makes the line free of errors from `at` on, so that a run can end.
    pub fn stop(&mut self, at: Time) {
        if let Some(line) = &mut self.0 {
            line.until = at;
        }
    }

    /// Returns the first instant in `times` at which a lost group of codewords is on the line.
    pub fn first_loss(&mut self, times: Range<Time>) -> Option<Time> {
        let line = self.0.as_mut().filter(|line| times.start < line.until)?;
        if line.no_signal {
            return Some(times.start);
        }
        line.cover(times.clone());
        let Coding { codeword_time, interleave, group, .. } = line.coding;
        let lost = line.spans.iter().filter(|span| span.lost != 0).flat_map(|span| {
            (0..interleave).filter(|way| span.lost >> way & 1 == 1).map(|way| (span.number * interleave + way) / group)
        });
        let mut starts = lost.map(|number| Time::ZERO + codeword_time * group * number);
        let start = starts.find(|&start| start + codeword_time * group > times.start)?;
        (start < times.end.min(line.until)).then_some(start.max(times.start))
    }

    /// Returns the first instant from `from` on at which a lost group is on the line. If none is near, it returns a
    /// later time at which to ask again.
    #[inline]
    pub fn next_loss(&mut self, from: Time) -> Time {
        let Some(line) = &mut self.0 else { return Time::NEVER };
        line.cover(from..from);
        let first = line.spans.front().map_or(line.next / line.per_span(), |span| span.number);
        let until = line.until;
        let horizon = if line.next == u64::MAX && line.spans.is_empty() {
            Time::NEVER
        } else {
            Time::ZERO + line.span_time() * first.saturating_add(LOOKAHEAD)
        };
        let loss = self.first_loss(from..horizon).unwrap_or(horizon);
        if loss < until { loss } else { Time::NEVER }
    }

    /// Returns the wrong bits of the group that is on the line at `time`, which is `now` or later. Returns `None` if
    /// the line has no signal. Only a line that feeds a real decoder keeps its wrong bits.
    pub fn errors_at(&mut self, now: Time, time: Time) -> Option<Vec<BitError>> {
        let Some(line) = self.0.as_mut().filter(|line| time < line.until) else { return Some(Vec::new()) };
        if line.no_signal {
            return None;
        }
        let Coding { fec, codeword_time, interleave, group, .. } = line.coding;
        let first = time.since_start() / codeword_time / group * group;
        line.cover(now..time + Picos(1));
        let Some(span) = line.spans.iter().find(|span| span.number == first / interleave) else {
            return Some(Vec::new());
        };
        let symbol_bits = fec.strength().symbol_bits as usize;
        let ways = interleave as usize;
        let first_way = (first % interleave) as usize;
        let in_group = |&bit: &u32| {
            let symbol = bit as usize / symbol_bits;
            let codeword = (symbol % ways).checked_sub(first_way).filter(|&codeword| codeword < group as usize)?;
            Some(BitError { codeword, symbol: symbol / ways, mask: 1 << (bit as usize % symbol_bits) })
        };
        Some(span.bits.iter().filter_map(in_group).collect())
    }

    /// Adds the codewords up to `end` to `sum`. It consumes the errors, so the line must be used for nothing else. If
    /// whole codewords are drawn, the number corrected is the expected value.
    pub fn tally(&mut self, end: Time, sum: &mut CodewordCounts) {
        let Some(line) = &mut self.0 else { return };
        let Coding { fec, codeword_time, interleave, .. } = line.coding;
        let codewords = line.tallied..(end.since_start() / codeword_time).max(line.tallied);
        let sent = codewords.end - codewords.start;
        sum.sent = sum.sent.saturating_add(sent);
        line.tallied = codewords.end;
        if line.no_signal {
            sum.lost += sent;
        }
        if let Some(loss) = line.codeword_loss() {
            let hit = any_wrong(fec.strength().codeword_bits(), line.errors.ber);
            sum.corrected += (sent as f64 * (hit - loss)).round() as u64;
        }
        while line.next != u64::MAX && line.next / line.per_span() * interleave < codewords.end {
            let Span { number, hit, lost, .. } = line.draw();
            for way in (0..interleave).filter(|way| codewords.contains(&(number * interleave + way))) {
                sum.corrected += u64::from((hit & !lost) >> way & 1);
                sum.lost += u64::from(lost >> way & 1);
            }
        }
    }
}

impl Line {
    /// Returns the probability that a codeword is lost, if errors are drawn one whole codeword at a time.
    fn codeword_loss(&self) -> Option<f64> {
        self.errors.loss.filter(|_| !self.wire)
    }

    /// Returns the length of a span in the units that are drawn, which are codewords or bits.
    fn per_span(&self) -> u64 {
        let per_codeword = if self.codeword_loss().is_some() { 1 } else { self.coding.fec.strength().codeword_bits() };
        self.coding.interleave * u64::from(per_codeword)
    }

    fn span_time(&self) -> Picos {
        self.coding.codeword_time * self.coding.interleave
    }

    /// Starts drawing again at `now`. The generator is seeded from the time, so the draws do not depend on how far the
    /// line had looked ahead.
    fn restart(&mut self, now: Time) {
        self.spans.clear();
        self.rng = Rng::new(self.seed, &[now.0]);
        self.tallied = now.since_start() / self.coding.codeword_time;
        let start = (now.since_start() / self.span_time()).saturating_mul(self.per_span());
        self.next = start.saturating_add(self.gap());
    }

    /// Draws the number of good codewords before a lost one, or the number of good bits that follow a good one.
    fn gap(&mut self) -> u64 {
        let ErrorModel { ber, persistence, .. } = self.errors;
        self.rng.geometric(self.codeword_loss().unwrap_or(ber * (1.0 - persistence) / (1.0 - ber)))
    }

    /// Forgets the spans before `times`, and draws the spans within it.
    fn cover(&mut self, times: Range<Time>) {
        let span_time = self.span_time();
        let per_span = self.per_span();
        let first = times.start.since_start() / span_time;
        let end = times.end.0.div_ceil(span_time.0);
        while self.spans.pop_front_if(|span| span.number < first).is_some() {}
        while self.next != u64::MAX && self.next / per_span < end {
            let span = self.draw();
            if span.number >= first {
                self.spans.push_back(span);
            }
        }
    }

    /// Draws all the errors of the span that the next error lies in.
    fn draw(&mut self) -> Span {
        let Coding { fec, interleave, .. } = self.coding;
        let Strength { symbol_bits, correctable, .. } = fec.strength();
        let per_span = self.per_span();
        let mut span = Span { number: self.next / per_span, hit: 0, lost: 0, bits: Vec::new() };
        // These are counted by codeword, or for the PCIe flit by FEC group.
        let mut wrong_symbols = [0; 4];
        while self.next != u64::MAX && self.next / per_span == span.number {
            let position = (self.next % per_span) as u32;
            let gap = if self.codeword_loss().is_some() {
                span.lost |= 1 << position;
                self.gap()
            } else {
                let symbol = position / symbol_bits;
                let is_new_symbol = span.bits.last().is_none_or(|last| last / symbol_bits != symbol);
                let way = symbol % interleave as u32;
                let count = &mut wrong_symbols[if fec == Fec::Pcie { symbol % 3 } else { way } as usize];
                *count += u32::from(is_new_symbol);
                span.hit |= 1 << way;
                span.lost |= u8::from(*count > correctable) << way;
                span.bits.push(position);
                if self.rng.fraction() <= self.errors.persistence { 0 } else { self.gap().saturating_add(1) }
            };
            self.next = self.next.saturating_add(1).saturating_add(gap);
        }
        span
    }
}
