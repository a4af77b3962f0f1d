//! Pairs responses with the outstanding requests that a monitor has seen.

use std::collections::HashMap;

use flitwise_base::transaction::EndpointId;

use super::{Doubt, Findings, Side, Visibility};
use crate::Rule;

/// More requests than a link can have outstanding. A monitor that sees one direction sees no responses, and its memory
/// must not grow without limit.
const MAX_OPEN: usize = 1 << 18;

/// Keeps a monitor's table bounded, by clearing it when it is too large. Returns whether it was cleared.
pub fn clear_if_full<K, V>(map: &mut HashMap<K, V>) -> bool {
    let is_full = map.len() >= MAX_OPEN;
    if is_full {
        map.clear();
    }
    is_full
}

/// The outstanding requests on a link. `T` is what the monitor keeps of a request, to check its response against.
pub struct TagTable<T> {
    /// The requests, keyed by the side that sent them, the requesting accelerator and the tag.
    open: HashMap<(Side, EndpointId, u32), T>,
    /// The rule that a request must not use a tag that is outstanding.
    tag_in_use: &'static Rule,
    /// The rule that a response must have a request.
    no_request: &'static Rule,
    /// Why the table may be incomplete, so that neither rule can be judged.
    pub doubt: Option<Doubt>,
}

impl<T> TagTable<T> {
    pub fn new([tag_in_use, no_request]: [&'static Rule; 2]) -> Self {
        Self { open: HashMap::new(), tag_in_use, no_request, doubt: None }
    }

    pub fn clear(&mut self) {
        self.open.clear();
    }

    /// Records a request that `side` has sent, and checks that its tag was free.
    pub fn open(
        &mut self,
        (side, requester, tag): (Side, EndpointId, u32),
        request: T,
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        if clear_if_full(&mut self.open) {
            self.doubt = visibility.doubt_of_partner(side).or(Some(Doubt::OtherLinks));
        }
        if self.open.insert((side, requester, tag), request).is_some() {
            findings.report_unless(
                self.tag_in_use.violation("tag", tag),
                visibility.doubt_of_partner(side).or(self.doubt).or(visibility.doubt_of_loss()),
            );
        }
    }

    /// Removes and returns the request for a response that `side` has sent, and checks that there is one.
    pub fn close(
        &mut self,
        (side, requester, tag): (Side, EndpointId, u32),
        visibility: &Visibility,
        findings: &mut Findings,
    ) -> Option<T> {
        let request = self.open.remove(&(side.other(), requester, tag));
        if request.is_none() {
            findings.report_unless(
                self.no_request.violation("tag", tag),
                visibility.doubt_of_both(side).or(self.doubt).or(visibility.doubt_of_loss()),
            );
        }
        request
    }

    /// Puts back a request that `close` has returned, when `side` has answered only a part of it.
    pub fn reopen(&mut self, (side, requester, tag): (Side, EndpointId, u32), request: T) {
        self.open.insert((side.other(), requester, tag), request);
    }
}
