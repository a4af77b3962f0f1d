//! Adds up how long a rank computes and communicates, from spans that overlap and that come in no order.

use flitwise_base::units::{Picos, Time};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Compute,
    Communication,
}

/// The time that at least one span covers, for each kind of work and for both together.
///
/// [`add`](Self::add) the spans, and call [`settle`](Self::settle) now and then, so that few are kept. The totals count
/// only what has been settled.
#[derive(Default)]
pub struct Coverage {
    unsettled: Vec<(Span, Work)>,
    pub computing: Picos,
    pub communicating: Picos,
    pub busy: Picos,
}

impl Coverage {
    #[inline]
    pub fn add(&mut self, span: Span, work: Work) {
        self.unsettled.push((span, work));
    }

    pub fn unsettled_spans(&self) -> usize {
        self.unsettled.len()
    }

    /// Counts what the spans cover before `limit`, and keeps only the rest. No later span may start before `limit`.
    pub fn settle(&mut self, limit: Time) {
        self.unsettled.sort();
        self.computing = self.computing + self.covered(limit, |work| work == Work::Compute);
        self.communicating = self.communicating + self.covered(limit, |work| work == Work::Communication);
        self.busy = self.busy + self.covered(limit, |_| true);
        self.unsettled.retain_mut(|(span, _)| {
            span.start = span.start.max(limit);
            span.end > limit
        });
    }

    /// Returns the time before `limit` that the spans of the wanted work cover. The spans must be sorted.
    fn covered(&self, limit: Time, is_wanted: impl Fn(Work) -> bool) -> Picos {
        let mut covered = Picos(0);
        let mut reached = Time::ZERO;
        for (span, _) in self.unsettled.iter().filter(|&&(_, work)| is_wanted(work)) {
            let start = span.start.min(limit).max(reached);
            reached = span.end.min(limit).max(reached);
            covered = covered + (reached - start);
        }
        covered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_that_crosses_a_settlement_is_counted_once() {
        let at = |picos| Time::ZERO + Picos(picos);
        let span = |start, end| Span { start: at(start), end: at(end) };
        let mut coverage = Coverage::default();
        coverage.add(span(30, 60), Work::Communication);
        coverage.add(span(10, 40), Work::Compute);
        coverage.add(span(70, 80), Work::Compute);
        coverage.settle(at(35));
        coverage.add(span(35, 50), Work::Compute);
        coverage.settle(Time::NEVER);
        assert_eq!([coverage.computing, coverage.communicating, coverage.busy], [50, 30, 60].map(Picos));
    }
}
