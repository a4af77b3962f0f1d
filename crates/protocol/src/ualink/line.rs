//! The timing of the physical layer: flit times, alignment markers and delay (§7).

use flitwise_base::units::{Picos, Time};

/// One flit time in 1024 carries an alignment marker or rate-matching idles (§7.2.7).
const MARKER_PERIOD: u64 = 1024;

/// The timing of one direction of a link. Its time is divided into flit times, which are numbered from time 0.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub flit_time: Picos,
    /// The number of flits whose codewords are interleaved, and so form one FEC group. It is a power of two.
    pub interleave: u64,
    /// The time from a flit's first bit leaving the DL until the far DL has the whole flit.
    pub delay: Picos,
    /// Whether alignment markers take flit times, as they do at 200G.
    pub markers: bool,
    /// The number of SerDes lanes of the port.
    pub lanes: u64,
    /// The number of SerDes lanes of the station that the port belongs to.
    pub station_lanes: u64,
}

/// A flit time that can carry a DL flit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    number: u64,
    pub start: Time,
}

impl Line {
    /// Returns the line with only one in `by` of its lanes working. An FEC group then takes longer to arrive.
    #[must_use]
    pub fn narrowed(self, by: u64) -> Self {
        let delay = self.delay + self.flit_time * (by - 1) * (self.interleave + 1);
        Self { flit_time: self.flit_time * by, delay, ..self }
    }

    /// Counts the markers before flit time `number`. A marker opens an FEC group, and time 0 is the start of the group
    /// that follows a marker's group.
    #[inline]
    fn markers_before(&self, number: u64) -> u64 {
        u64::from(self.markers) * ((number + self.interleave - 1) / MARKER_PERIOD)
    }

    /// Counts the markers in the first `elapsed` of a run.
    pub fn markers_in(&self, elapsed: Picos) -> u64 {
        self.markers_before(elapsed / self.flit_time)
    }

    /// Returns the slot at flit time `number`, or the next one if a marker takes that flit time.
    #[inline]
    fn slot(&self, number: u64) -> Slot {
        let number = number + u64::from(self.markers && (number + self.interleave).is_multiple_of(MARKER_PERIOD));
        Slot { number, start: Time::ZERO + self.flit_time * number }
    }

    #[inline]
    pub fn after(&self, slot: Slot) -> Slot {
        self.slot(slot.number + 1)
    }

    /// Returns the first slot that starts at or after `now`, and the number of slots from `earlier` up to it.
    #[inline]
    pub fn catch_up(&self, earlier: Slot, now: Time) -> (Slot, u64) {
        let slot = self.slot(now.0.div_ceil(self.flit_time.0));
        let markers = self.markers_before(slot.number) - self.markers_before(earlier.number);
        (slot, slot.number - earlier.number - markers)
    }

    /// Returns the number of the FEC group that `slot` lies in.
    #[inline]
    pub fn group(&self, slot: Slot) -> u64 {
        slot.number >> self.interleave.trailing_zeros()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flit_time_in_1024_is_a_marker() {
        for interleave in [1, 2, 4] {
            let line =
                Line { flit_time: Picos(6400), interleave, delay: Picos(0), markers: true, lanes: 4, station_lanes: 4 };
            let slots = std::iter::successors(Some(Slot::default()), |&slot| Some(line.after(slot)));
            for (count, slot) in slots.take(3 * 1023 + 1).enumerate() {
                assert_eq!(line.catch_up(Slot::default(), slot.start).1, count as u64);
                assert_eq!(slot.number, count as u64 + line.markers_in(slot.start.since_start()));
            }
            assert_eq!(line.catch_up(Slot::default(), Time(6400 * 3072)).1, 3 * 1023);
        }
    }
}
