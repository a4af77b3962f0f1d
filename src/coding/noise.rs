//! When the codewords of one direction of a link are lost.

use crate::support::Rng;
use crate::units::{Picos, Time};

/// Draws the distance to the next uncorrectable codeword. The draws depend on time alone, never on
/// traffic. Interleaving spreads a codeword over a group, so one bad codeword spoils its whole group.
#[derive(Clone)]
pub struct Noise {
    rng: Rng,
    loss: f64,
    ways: u64,
    group: Picos,
    /// The next bad codeword, and when its group starts.
    bad: u64,
    bad_from: Time,
}

impl Noise {
    pub fn new(loss: f64, codeword: Picos, ways: u64, mut rng: Rng) -> Self {
        let bad = rng.geometric(loss);
        let group = codeword * ways;
        Self { rng, loss, ways, group, bad, bad_from: Time::ZERO + group * (bad / ways) }
    }

    pub fn silent() -> Self {
        Self::new(0.0, Picos::from_nanos(1), 1, Rng::new(0, &[]))
    }

    fn draw(&mut self) {
        self.bad = self.bad.saturating_add(1).saturating_add(self.rng.geometric(self.loss));
        self.bad_from = Time::ZERO + self.group * (self.bad / self.ways);
    }

    /// The first spoilt instant from `from` on. `from` must not go back from call to call.
    #[inline]
    pub fn next_loss(&mut self, from: Time) -> Time {
        while self.bad_from + self.group <= from {
            self.draw();
        }
        self.bad_from.max(from)
    }

    /// The codewords sent before `end` on a line that has not been asked about yet, and how many of
    /// them were lost.
    pub fn codewords_until(mut self, end: Time) -> (u64, u64) {
        let sent = end.since_start() / (self.group / self.ways);
        let mut lost = 0;
        while self.bad < sent {
            lost += 1;
            self.draw();
        }
        (sent, lost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_codeword_spoils_its_whole_group() {
        let mut noise = Noise::new(0.01, Picos(6400), 4, Rng::new(1, &[]));
        let (sent, lost) = noise.clone().codewords_until(Time(6400 * 400_000));
        assert_eq!(sent, 400_000);
        assert!(lost.abs_diff(4000) < 200, "{lost}");

        let spoilt: Vec<bool> = (0..sent).map(|i| noise.next_loss(Time(i * 6400)) == Time(i * 6400)).collect();
        assert!(spoilt.chunks(4).all(|group| group.iter().all(|&s| s == group[0])));
        let share = spoilt.iter().filter(|&&s| s).count() as f64 / sent as f64;
        assert!((share - (1.0 - 0.99f64.powi(4))).abs() < 0.002, "{share}");
    }

    #[test]
    fn a_silent_line_loses_nothing() {
        assert_eq!(Noise::silent().next_loss(Time(1 << 60)), Time::NEVER);
    }
}
