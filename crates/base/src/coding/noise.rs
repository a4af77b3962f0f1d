//! The errors of one direction of a link, and the codewords that they cost.

use std::collections::VecDeque;
use std::ops::Range;

use super::fec::{Coding, Fec, any_of};
use crate::support::Rng;
use crate::units::{Picos, Time};

/// How far `next_loss` looks, in spans.
const LOOKAHEAD: u64 = 64;

/// A line's bit errors. They come in bursts of geometric length, as those of an equaliser do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Errors {
    ber: f64,
    /// The chance that a wrong bit follows a wrong one.
    persistence: f64,
    /// If they are independent, the chance that a codeword is lost.
    loss: Option<f64>,
}

impl Errors {
    /// `burst` is the mean of the wrong bits in a row; 1 for independent errors.
    pub fn new(fec: Fec, ber: f64, burst: f64) -> Self {
        Self { ber, persistence: ber.max(1.0 - 1.0 / burst), loss: (burst <= 1.0).then(|| fec.loss(ber)) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Codewords {
    pub sent: u64,
    pub corrected: u64,
    pub lost: u64,
}

/// Draws the distance to the next error. The draws depend on time alone, never on traffic. The times that it is
/// asked about must not go back.
#[derive(Clone, Default)]
pub struct Noise(Option<Box<Line>>);

#[derive(Clone)]
struct Line {
    coding: Coding,
    /// Whether a decoder needs the bits. If not, independent errors are drawn a whole codeword at a time.
    wire: bool,
    errors: Errors,
    /// Nothing gets through.
    dark: bool,
    /// Nothing is lost from then on.
    until: Time,
    seed: u64,
    rng: Rng,
    /// The next error not in `spans`, in codewords or in bits from the start.
    next: u64,
    spans: VecDeque<Span>,
    /// The codewords before this have been tallied.
    tallied: u64,
}

/// Codewords that are interleaved, of which some have errors.
#[derive(Clone)]
struct Span {
    number: u64,
    /// A bit for each codeword with errors, and for each with too many.
    hit: u8,
    lost: u8,
    /// Along the line, where the codewords' symbols take turns.
    bits: Vec<u32>,
}

impl Noise {
    pub fn new(coding: Coding, errors: Errors, wire: bool, seed: u64) -> Self {
        let (rng, spans, until) = (Rng::new(seed, &[]), VecDeque::new(), Time::NEVER);
        let wire = wire && coding.has_decoder();
        let mut line = Line { coding, wire, errors, dark: false, until, seed, rng, next: 0, spans, tallied: 0 };
        line.restart(Time::ZERO);
        Self(Some(Box::new(line)))
    }

    /// False if it can never lose anything.
    #[inline(always)]
    pub fn is_lossy(&self) -> bool {
        self.0.is_some()
    }

    /// From `now` on. `None` loses everything.
    pub fn set_errors(&mut self, now: Time, errors: Option<Errors>) {
        let Some(line) = &mut self.0 else { return };
        (line.errors, line.dark) = (errors.unwrap_or_default(), errors.is_none());
        line.restart(now);
    }

    /// The link has trained at another width.
    pub fn set_codeword_time(&mut self, now: Time, time: Picos) {
        let Some(line) = self.0.as_mut().filter(|line| line.coding.codeword_time != time) else { return };
        line.coding.codeword_time = time;
        line.restart(now);
    }

    /// From `at` on the line is clean, so that a run can end.
    pub fn stop(&mut self, at: Time) {
        self.0.iter_mut().for_each(|line| line.until = at);
    }

    /// The first instant of `times` that lies in a group that is lost.
    pub fn first_loss(&mut self, times: Range<Time>) -> Option<Time> {
        let line = self.0.as_mut().filter(|line| times.start < line.until)?;
        if line.dark {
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

    /// The same with no end, or else a later time at which to ask again.
    #[inline]
    pub fn next_loss(&mut self, from: Time) -> Time {
        let Some(line) = &mut self.0 else { return Time::NEVER };
        line.cover(from..from);
        let first = line.spans.front().map_or(line.next / line.per_span(), |span| span.number);
        let (horizon, until) = (Time::ZERO + line.span_time() * first.saturating_add(LOOKAHEAD), line.until);
        let horizon = if line.next == u64::MAX && line.spans.is_empty() { Time::NEVER } else { horizon };
        let loss = self.first_loss(from..horizon).unwrap_or(horizon);
        if loss < until { loss } else { Time::NEVER }
    }

    /// The wrong bits of the group that is on the line at `time`, `now` or later, each as its codeword, its symbol and a mask. `None`
    /// if nothing gets through. Only a line for a decoder has them.
    pub fn errors_at(&mut self, now: Time, time: Time) -> Option<Vec<(usize, usize, u16)>> {
        let Some(line) = self.0.as_mut().filter(|line| time < line.until) else { return Some(Vec::new()) };
        if line.dark {
            return None;
        }
        let Coding { fec, codeword_time, interleave, group, .. } = line.coding;
        let first = time.since_start() / codeword_time / group * group;
        line.cover(now..time + Picos(1));
        let span = line.spans.iter().find(|span| span.number == first / interleave);
        let (bits, ways, first) = (fec.strength().1 as usize, interleave as usize, (first % interleave) as usize);
        let place = |&bit: &u32| {
            let (symbol, mask) = (bit as usize / bits, 1 << (bit as usize % bits));
            (symbol % ways).checked_sub(first).filter(|&way| way < group as usize).map(|way| (way, symbol / ways, mask))
        };
        Some(span.into_iter().flat_map(|span| &span.bits).filter_map(place).collect())
    }

    /// Adds the codewords up to `end`, on a line that is asked nothing else. Where whole codewords are drawn, those
    /// corrected are the number to be expected.
    pub fn tally(&mut self, end: Time, sum: &mut Codewords) {
        let Some(line) = &mut self.0 else { return };
        let Coding { fec, codeword_time, interleave, .. } = line.coding;
        let codewords = line.tallied..(end.since_start() / codeword_time).max(line.tallied);
        let sent = codewords.end - codewords.start;
        (sum.sent, line.tallied) = (sum.sent.saturating_add(sent), codewords.end);
        sum.lost += if line.dark { sent } else { 0 };
        if let Some(loss) = line.codeword_loss() {
            let (symbols, bits, _) = fec.strength();
            sum.corrected += (sent as f64 * (any_of(symbols * bits, line.errors.ber) - loss)).round() as u64;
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
    /// Set if whole codewords are drawn.
    fn codeword_loss(&self) -> Option<f64> {
        self.errors.loss.filter(|_| !self.wire)
    }

    /// Of what is drawn.
    fn per_span(&self) -> u64 {
        let (symbols, bits, _) = self.coding.fec.strength();
        self.coding.interleave * if self.codeword_loss().is_some() { 1 } else { u64::from(symbols * bits) }
    }

    fn span_time(&self) -> Picos {
        self.coding.codeword_time * self.coding.interleave
    }

    /// With draws that do not depend on how far it has looked ahead.
    fn restart(&mut self, now: Time) {
        self.spans.clear();
        (self.rng, self.tallied) = (Rng::new(self.seed, &[now.0]), now.since_start() / self.coding.codeword_time);
        let start = (now.since_start() / self.span_time()).saturating_mul(self.per_span());
        self.next = start.saturating_add(self.gap());
    }

    /// The good codewords before a lost one, or the good bits that follow a good one.
    fn gap(&mut self) -> u64 {
        let Errors { ber, persistence, .. } = self.errors;
        self.rng.geometric(self.codeword_loss().unwrap_or(ber * (1.0 - persistence) / (1.0 - ber)))
    }

    /// Forgets the spans before `times`, and draws those within.
    fn cover(&mut self, times: Range<Time>) {
        let (time, per_span) = (self.span_time(), self.per_span());
        let (first, end) = (times.start.since_start() / time, times.end.0.div_ceil(time.0));
        while self.spans.pop_front_if(|span| span.number < first).is_some() {}
        while self.next != u64::MAX && self.next / per_span < end {
            let span = self.draw();
            self.spans.extend((span.number >= first).then_some(span));
        }
    }

    /// The span of the next error.
    fn draw(&mut self) -> Span {
        let (per_span, Coding { fec, interleave, .. }) = (self.per_span(), self.coding);
        let mut span = Span { number: self.next / per_span, hit: 0, lost: 0, bits: Vec::new() };
        let ((_, bits, most), mut wrong) = (fec.strength(), [0; 4]);
        while self.next != u64::MAX && self.next / per_span == span.number {
            let place = (self.next % per_span) as u32;
            let gap = if self.codeword_loss().is_some() {
                span.lost |= 1 << place;
                self.gap()
            } else {
                let (symbol, is_new) = (place / bits, span.bits.last().is_none_or(|last| last / bits != place / bits));
                let way = symbol % interleave as u32;
                let count = &mut wrong[if fec == Fec::Pcie { symbol % 3 } else { way } as usize];
                *count += u32::from(is_new);
                (span.hit, span.lost) = (span.hit | 1 << way, span.lost | u8::from(*count > most) << way);
                span.bits.push(place);
                if self.rng.unit() <= self.errors.persistence { 0 } else { self.gap().saturating_add(1) }
            };
            self.next = self.next.saturating_add(1).saturating_add(gap);
        }
        span
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::BitRate;

    fn noise(gbps: u64, interleave: u64, (ber, burst): (f64, f64), wire: bool) -> Noise {
        let coding = Coding::ethernet(Fec::Rs544, BitRate::gbps(gbps), interleave);
        Noise::new(coding, Errors::new(Fec::Rs544, ber, burst), wire, 1)
    }

    fn tally(mut noise: Noise, end: Time) -> Codewords {
        let mut sum = Codewords::default();
        noise.tally(end, &mut sum);
        sum
    }

    #[test]
    fn a_bad_codeword_spoils_its_whole_group() {
        let loss = Fec::Rs544.loss(1.5e-3);
        for (gbps, group, wire) in [(800, 4, false), (800, 4, true), (400, 2, false), (400, 2, true)] {
            let (mut noise, step) = (noise(gbps, 4, (1.5e-3, 1.0), wire), 6400 * 800 / gbps);
            let Codewords { sent, corrected, lost } = tally(noise.clone(), Time(step * 200_000));
            assert!(sent == 200_000 && (lost as f64 - loss * 2e5).abs() < 4.0 * (loss * 2e5).sqrt(), "{lost}");
            assert!((sent - lost).abs_diff(corrected) < 200);

            let spoilt: Vec<bool> = (0..sent).map(|i| noise.next_loss(Time(i * step)) == Time(i * step)).collect();
            assert!(spoilt.chunks(group).all(|group| group.iter().all(|&s| s == group[0])));
            let share = spoilt.iter().filter(|&&s| s).count() as f64 / sent as f64;
            assert!((share / (1.0 - (1.0 - loss).powi(group as i32)) - 1.0).abs() < 0.1, "{share}");
        }
    }

    #[test]
    fn bursts_keep_the_error_rate_and_have_their_mean_length() {
        let mut noise = noise(200, 1, (1e-3, 8.0), true);
        let place = |(_, symbol, mask): (usize, usize, u16)| 10 * symbol + mask.ilog2() as usize;
        let errors = |codeword: u64| {
            noise.errors_at(Time(25_600 * codeword), Time(25_600 * codeword)).unwrap().into_iter().map(place)
        };
        let bits: Vec<usize> = (0..50_000).flat_map(errors).collect();
        assert!((bits.len() as f64 / (50_000.0 * 5440.0) / 1e-3 - 1.0).abs() < 0.03);
        assert!((bits.len() as f64 / bits.chunk_by(|a, b| a + 1 == *b).count() as f64 - 8.0).abs() < 0.2);
    }

    #[test]
    fn interleaving_spreads_a_burst() {
        let lost = |interleave| tally(noise(200, interleave, (1e-4, 100.0), false), Time(25_600 * 1_000_000)).lost;
        assert!(lost(1) > 2 * lost(2) && lost(2) > 2 * lost(4) && lost(4) > 0);
    }

    #[test]
    fn a_dark_line_loses_all_and_a_clean_one_nothing() {
        assert_eq!(Noise::default().next_loss(Time(1 << 60)), Time::NEVER);
        let mut noise = noise(800, 4, (0.0, 1.0), true);
        assert_eq!(noise.next_loss(Time(5)), Time::NEVER);
        noise.set_errors(Time(7), None);
        assert_eq!((noise.next_loss(Time(9)), noise.errors_at(Time(9), Time(9))), (Time(9), None));
        noise.stop(Time(10));
        assert_eq!(noise.next_loss(Time(10)), Time::NEVER);
    }
}
