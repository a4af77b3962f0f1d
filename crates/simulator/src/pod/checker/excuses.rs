//! Losses and reorderings that are no error, because the issuer was told that the request had failed.
//!
//! A request's source knows whether it failed, and its target knows whether it arrived. The two are compared once,
//! after the run.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::transaction::{Access, EndpointId, Engine};

/// Identifies one request in a pod. Each pair of stacks counts its own serials, so the port is part of the identity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId {
    pub source: EndpointId,
    pub target: EndpointId,
    /// The target's port by which the request arrives.
    pub port: u16,
    pub serial: u32,
}

/// The requests of a whole pod that did not arrive, on a fabric with posted writes.
#[derive(Default)]
pub struct Gaps {
    /// The requests that never arrived, though a later one did.
    pub missing: BTreeSet<RequestId>,
    /// The requests whose issuers were told that they may not have arrived.
    pub excused: BTreeSet<RequestId>,
}

impl Gaps {
    /// The number of requests that were lost without their issuers being told.
    pub fn unexcused(&self) -> u64 {
        self.missing.difference(&self.excused).count() as u64
    }
}

/// Identifies a request by its source and its sideband. The digest covers its target and its address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint {
    pub source: EndpointId,
    pub serial: u32,
    pub digest: u32,
}

/// The requests of a whole pod that arrived behind later ones.
#[derive(Default)]
pub struct OvertakenRequests {
    /// The requests that a later one has passed, against the order that was promised.
    pub overtaken: Vec<Fingerprint>,
    /// The requests whose issuers were told that they had timed out. No order is promised for those.
    pub timed_out: BTreeSet<Fingerprint>,
}

impl OvertakenRequests {
    /// The number of overtaken requests that had timed out.
    pub fn excused(&self) -> u64 {
        self.overtaken.iter().filter(|request| self.timed_out.contains(request)).count() as u64
    }
}

/// The requests of one stack that have failed, and the posted writes that have failed with them.
///
/// A posted write has no response. The next request to its target, in its traffic class, that is neither posted nor a
/// read confirms it. The failure of that request therefore excuses the loss of the write.
pub struct Excuses {
    has_posted_writes: bool,
    confirms_copies_apart: bool,
    /// The serials of the posted writes that no request confirms yet, keyed by target and by whether they are in the
    /// class of copies.
    unconfirmed: BTreeMap<(EndpointId, bool), Vec<u32>>,
    /// The target and the serials of the posted writes that the latest request with each tag confirms.
    confirmed_by: BTreeMap<u16, (EndpointId, Vec<u32>)>,
    /// The target and the serial of each request whose issuer knows that it may not have arrived. Only a fabric with
    /// posted writes needs them.
    pub excused: Vec<(EndpointId, u32)>,
    /// The requests that have timed out, and may yet arrive.
    pub timed_out: Vec<Fingerprint>,
}

impl Excuses {
    pub fn new(has_posted_writes: bool, confirms_copies_apart: bool) -> Self {
        Self {
            has_posted_writes,
            confirms_copies_apart,
            unconfirmed: BTreeMap::new(),
            confirmed_by: BTreeMap::new(),
            excused: Vec::new(),
            timed_out: Vec::new(),
        }
    }

    pub fn on_sent(&mut self, access: &Access, serial: u32) {
        if !self.has_posted_writes {
            return;
        }
        if access.posted {
            self.unconfirmed.entry(self.path_of(access)).or_default().push(serial);
        } else if let Some(serials) = self.take_writes_confirmed_by(access) {
            self.confirmed_by.insert(access.tag, (access.target, serials));
        } else {
            self.confirmed_by.remove(&access.tag);
        }
    }

    /// Excuses the posted writes that a request would have confirmed if it had been sent.
    pub fn on_refused(&mut self, access: &Access) {
        if let Some(serials) = self.take_writes_confirmed_by(access) {
            self.excuse(access.target, &serials);
        }
    }

    /// Excuses a request that has been failed without a response, and the posted writes that it confirms.
    pub fn on_abandoned(&mut self, tag: u16, target: EndpointId, serial: u32) {
        if self.has_posted_writes {
            self.excuse_writes_confirmed_by(tag);
            self.excuse(target, &[serial]);
        }
    }

    pub fn excuse_writes_confirmed_by(&mut self, tag: u16) {
        if let Some((target, serials)) = self.confirmed_by.remove(&tag) {
            self.excuse(target, &serials);
        }
    }

    fn excuse(&mut self, target: EndpointId, serials: &[u32]) {
        self.excused.extend(serials.iter().map(|&serial| (target, serial)));
    }

    fn take_writes_confirmed_by(&mut self, access: &Access) -> Option<Vec<u32>> {
        if access.posted || access.op.returns_data() {
            return None;
        }
        self.unconfirmed.remove(&self.path_of(access))
    }

    fn path_of(&self, access: &Access) -> (EndpointId, bool) {
        (access.target, self.confirms_copies_apart && access.engine == Engine::Copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_on_one_port_does_not_excuse_a_loss_on_another() {
        let request = |port| RequestId { source: 0, target: 1, port, serial: 7 };
        let gaps = Gaps { missing: [request(0), request(1)].into(), excused: [request(1), request(2)].into() };
        assert_eq!(gaps.unexcused(), 1);
    }
}
