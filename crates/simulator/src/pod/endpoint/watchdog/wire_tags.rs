//! The tags that a stack's requests carry on the wire, where transactions can fail.
//!
//! A response may come after its transaction has failed, and must not be taken for another's. The tag of a failed
//! transaction is therefore put in quarantine, while its slot in the table of outstanding transactions is used again at
//! once. A response can come even after the quarantine, so a request is known by its tag and its serial together. The
//! response's sideband repeats the serial.

use std::collections::BTreeMap;

use flitwise_base::support::Pool;
use flitwise_base::transaction::{EndpointId, Op};
use flitwise_base::units::{Picos, Time};

/// The shortest time for which the tag of a failed transaction stays out of use, unless its response comes.
pub const MIN_QUARANTINE: Picos = Picos::from_micros(1000);

/// Allocates the wire tags of one stack, and maps each to the slot of its transaction.
///
/// The watchdog calls `has_tag_for` and `allocate` to send a request, and then either `release` or `quarantine`.
pub struct WireTags {
    states: Pool<TagState>,
    max_tags: usize,
    /// No quarantine ends before this time.
    next_release: Time,
    /// The target and the operation of each failed request whose response has not come, keyed by serial and tag.
    unanswered: BTreeMap<(u32, u16), (EndpointId, Op)>,
}

#[derive(Clone, Copy)]
enum TagState {
    Free,
    InUse {
        slot: u16,
        serial: u32,
    },
    /// The tag stays out of use until that time, or until the response with that serial comes.
    Quarantined {
        until: Time,
        serial: u32,
    },
}

impl WireTags {
    pub fn new(max_tags: usize) -> Self {
        Self { states: Pool::new(), max_tags, next_release: Time::NEVER, unanswered: BTreeMap::new() }
    }

    pub fn are_all_free(&self) -> bool {
        self.states.is_empty()
    }

    /// Returns the time when `has_tag_for` is next worth calling, after it has returned false.
    pub fn next_release(&self) -> Time {
        self.next_release
    }

    /// Whether `allocate` has a tag for a request with this serial.
    ///
    /// Serials to different targets can be equal. A tag goes back into quarantine if it would make the request
    /// indistinguishable from a failed one.
    pub fn has_tag_for(&mut self, now: Time, serial: u32) -> bool {
        while self.has_free_tag(now) {
            if !self.is_late(self.states.next_number() as u16, serial) {
                return true;
            }
            let until = now + MIN_QUARANTINE;
            self.states.insert(TagState::Quarantined { until, serial });
            self.next_release = self.next_release.min(until);
        }
        false
    }

    /// Gives a tag to the transaction in `slot`. `has_tag_for` must have just returned true for `serial`.
    pub fn allocate(&mut self, slot: u16, serial: u32) -> u16 {
        debug_assert!(self.states.len() < self.max_tags, "a request is sent without a free tag");
        self.states.insert(TagState::InUse { slot, serial }) as u16
    }

    /// The slot of the open transaction that has this tag and this serial.
    pub fn slot_of(&self, tag: u16, serial: u32) -> Option<u16> {
        match self.states.get(tag.into()) {
            Some(&TagState::InUse { slot, serial: expected }) if expected == serial => Some(slot),
            _ => None,
        }
    }

    pub fn release(&mut self, tag: u16) {
        self.states[tag.into()] = TagState::Free;
        self.states.release(tag.into());
    }

    /// Takes the tag of a request that has failed out of use, and watches for that request's response.
    pub fn quarantine(&mut self, now: Time, tag: u16, target: EndpointId, op: Op) {
        let state = &mut self.states[tag.into()];
        let TagState::InUse { serial, .. } = *state else { unreachable!("only a request that holds its tag can fail") };
        let until = now + MIN_QUARANTINE;
        *state = TagState::Quarantined { until, serial };
        self.next_release = self.next_release.min(until);
        self.unanswered.insert((serial, tag), (target, op));
    }

    /// Whether a response with this tag and this serial would be the first to a request that has failed.
    pub fn is_late(&self, tag: u16, serial: u32) -> bool {
        self.unanswered.contains_key(&(serial, tag))
    }

    /// The tag and the operation of the failed request to `target` that has this serial, if it is still unanswered.
    pub fn find_late(&self, target: EndpointId, serial: u32) -> Option<(u16, Op)> {
        let mut candidates = self.unanswered.range((serial, 0)..=(serial, u16::MAX));
        let (&(_, tag), &(_, op)) = candidates.find(|(_, (candidate, _))| *candidate == target)?;
        Some((tag, op))
    }

    /// Stops watching for a late response that has come. If `may_release`, a quarantine that waited for it ends.
    pub fn on_late_response(&mut self, tag: u16, serial: u32, may_release: bool) {
        self.unanswered.remove(&(serial, tag));
        if let TagState::Quarantined { serial: awaited, .. } = self.states[tag.into()]
            && awaited == serial
            && may_release
        {
            self.release(tag);
        }
    }

    /// Whether any tag is free. A quarantine goes on beyond its minimum for as long as there are other tags.
    fn has_free_tag(&mut self, now: Time) -> bool {
        if self.states.len() == self.max_tags && self.next_release <= now {
            self.next_release = Time::NEVER;
            for tag in 0..self.max_tags as u32 {
                match self.states[tag] {
                    TagState::Quarantined { until, .. } if until <= now => self.release(tag as u16),
                    TagState::Quarantined { until, .. } => self.next_release = self.next_release.min(until),
                    TagState::Free | TagState::InUse { .. } => {}
                }
            }
        }
        self.states.len() < self.max_tags
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_that_outlasts_the_quarantine_is_not_taken_for_the_next_user_of_its_tag() {
        let mut tags = WireTags::new(1);
        let tag = tags.allocate(5, 100);
        tags.quarantine(Time::ZERO, tag, 1, Op::Read);
        assert!(!tags.has_tag_for(Time::ZERO, 101));

        let later = tags.next_release();
        assert_eq!(later, Time::ZERO + MIN_QUARANTINE);
        assert!(tags.has_tag_for(later, 101));
        assert_eq!(tags.allocate(6, 101), tag);
        assert!(tags.is_late(tag, 100));
        tags.on_late_response(tag, 100, true);
        assert_eq!(tags.slot_of(tag, 100), None);
        assert_eq!(tags.slot_of(tag, 101), Some(6));
    }

    #[test]
    fn no_request_gets_both_the_tag_and_the_serial_of_a_failed_one() {
        let mut tags = WireTags::new(1);
        let tag = tags.allocate(5, 100);
        tags.quarantine(Time::ZERO, tag, 1, Op::Read);
        assert!(!tags.has_tag_for(tags.next_release(), 100));
    }
}
