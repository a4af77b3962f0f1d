//! What a pod's components report about themselves at the end of a run.

use flitwise_base::transaction::EndpointId;
use flitwise_protocol::Counters;

use crate::pod::checker::{Checker, Gaps, Integrity, OvertakenRequests};
use crate::pod::fault::journal::Journal;
use crate::pod::observe::series::Series;
use crate::pod::observe::tap::Tap;

/// The sum of all components' reports. Each component adds its own in its `inspect` method.
#[derive(Default)]
pub struct Audit {
    pub integrity: Integrity,
    /// The number of posted writes issued, less the number that arrived.
    pub missing_posted: i64,
    /// The missing requests one by one, which are collected only if this starts as `Some`. They replace
    /// `missing_posted` in a run in which operations have failed, where a count cannot tell which losses were reported.
    pub gaps: Option<Gaps>,
    pub overtaken_requests: OvertakenRequests,
    pub journal: Journal,
    /// The payload over time, by when its issuer learned that it had arrived. Only a run with faults records it.
    pub deliveries: Series,
    pub counters: Counters,
    /// The protocol rules that were broken, and what the fabric still waits for.
    pub findings: Vec<String>,
    /// What the drivers of each accelerator still wait for.
    pub waits: Vec<(EndpointId, String)>,
    /// Every component's tap, in a run that explains one transaction.
    pub taps: Vec<Tap>,
}

impl Audit {
    /// Adds the verdict of one stack's checker.
    pub fn add_verdict(&mut self, checker: &Checker) {
        self.integrity += checker.verdict();
        self.missing_posted += checker.missing_posted();
    }

    /// Adds the findings of one part of the pod, each with that part's name in front.
    pub fn add_findings(&mut self, name: &str, findings: &[String]) {
        self.findings.extend(findings.iter().map(|finding| format!("{name}: {finding}")));
    }
}
