//! The requests that have passed and are not yet answered.

use std::collections::HashMap;

use super::{Doubt, Notes, Side, View};
use crate::Rule;
use flitwise_base::transaction::EndpointId;

/// More than a link can have open. With one direction nothing is ever answered, and memory must not grow.
const MAX_OPEN: usize = 1 << 18;

/// Forgets all if there are too many. Says whether it did.
pub fn bound<K, V>(map: &mut HashMap<K, V>) -> bool {
    (map.len() >= MAX_OPEN).then(|| map.clear()).is_some()
}

/// `T` is what a response is checked against.
pub struct Tags<T> {
    /// By the side that asked, the requester and the tag.
    open: HashMap<(Side, EndpointId, u32), T>,
    /// That a tag is not in use, and that a response has a request.
    rules: [&'static Rule; 2],
    pub doubt: Option<Doubt>,
}

impl<T> Tags<T> {
    pub fn new(rules: [&'static Rule; 2]) -> Self {
        Self { open: HashMap::new(), rules, doubt: None }
    }

    pub fn clear(&mut self) {
        self.open.clear();
    }

    pub fn open(
        &mut self,
        (side, requester, tag): (Side, EndpointId, u32),
        request: T,
        view: &View,
        notes: &mut Notes,
    ) {
        if bound(&mut self.open) {
            self.doubt = view.partner(side).or(Some(Doubt::OtherLinks));
        }
        if self.open.insert((side, requester, tag), request).is_some() {
            notes.suspect(self.rules[0].by("tag", tag), view.partner(side).or(self.doubt).or(view.loss()));
        }
    }

    /// Takes the request of a response that `side` has sent.
    pub fn close(
        &mut self,
        (side, requester, tag): (Side, EndpointId, u32),
        view: &View,
        notes: &mut Notes,
    ) -> Option<T> {
        let request = self.open.remove(&(side.other(), requester, tag));
        if request.is_none() {
            notes.suspect(self.rules[1].by("tag", tag), view.all(side).or(self.doubt).or(view.loss()));
        }
        request
    }

    /// Puts back a request of which only a part has been answered.
    pub fn reopen(&mut self, (side, requester, tag): (Side, EndpointId, u32), request: T) {
        self.open.insert((side.other(), requester, tag), request);
    }
}
