//! The events that a run counts over the whole pod.

use std::collections::BTreeMap;

use serde::Serialize;

/// A kind of event that a run counts. The code that counts an event and the code that reads the count name the same
/// variant, so a misspelt counter does not compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    // The pod.
    /// The transactions of all workloads.
    Transactions,
    /// The elements of collectives whose values were checked.
    CheckedElements,
    /// The remote loads that a program's cache served.
    CacheHits,
    /// The remote loads that missed in a program's cache.
    CacheMisses,

    // The physical and link layers.
    /// The FEC codewords, whether the link was busy or idle.
    Codewords,
    /// The codewords with errors that the FEC corrected.
    CorrectedCodewords,
    /// The codewords that were lost. A link that is down loses all.
    UncorrectableCodewords,
    /// The times that a link went back to retransmit.
    Replays,
    /// The flits that a link retransmitted.
    ReplayedFlits,

    // UALink.
    /// The flits that arrived damaged.
    BadFlits,
    /// The requests that were sent as compressed fields.
    CompressedRequests,
    /// The requests that were sent as full fields.
    UncompressedRequests,
    /// The beats of data that were marked as corrupt.
    PoisonedBeats,
    /// The words that firmware received over a link's UART.
    UartWords,
    /// The resets of a link's UART.
    UartResets,

    // NVLink.
    /// The headers that arrived damaged.
    BadHeaders,
    /// The writes that had no response.
    PostedWrites,
    /// The flushes that confirmed posted writes.
    Flushes,

    // Ethernet's links and switches.
    /// The frames that link-level retry retransmitted.
    ReplayedFrames,
    /// The frames that link-level retry gave up.
    FlushedFrames,
    /// The frames that arrived with a wrong FCS.
    BadFrames,
    /// The frames that a full buffer dropped.
    BufferDrops,
    /// The pauses of priority flow control.
    PauseFrames,
    /// The congestion marks that reached an endpoint.
    EcnMarks,

    // The transports over Ethernet.
    /// The frames that carried transactions.
    Pdus,
    /// The bytes that the frames with transactions took on the wire.
    PduWireBytes,
    /// The read commands of SUE or EthLink.
    Reads,
    /// The write commands of SUE or EthLink.
    Writes,
    /// The atomic commands of SUE or EthLink.
    Atomics,
    /// The message commands of SUE or EthLink.
    Messages,
    /// The standalone acknowledgements of go-back-N.
    BareAcks,
    /// The PDUs that go-back-N retransmitted.
    ResentPdus,
    /// The expiries of go-back-N's retransmission timer.
    Timeouts,
    /// The frames that were dropped for coming from another partition.
    PartitionDrops,
    /// The connections that the transport gave up.
    FailedConnections,
    /// The requests of ETH-X that waited for a credit or an ID.
    HeldRequests,
    /// The flits and bursts of ETH-X that a loss left incomplete or unmatched.
    StrayFlits,
    /// The events by which EthLink's switches announced a change of a link.
    SwitchEvents,
    /// The transactions that EthLink issued again after a failover.
    ReissuedTransactions,
    /// The reissued requests that their target had seen before.
    RepeatedAnswers,

    // In-network compute.
    /// The load-reduces that switches started.
    LoadReduces,
    /// The multicast stores that switches started.
    MulticastStores,
    /// The load-reduces that waited for the reduction buffer.
    ReductionWaits,

    // Faults.
    /// The transactions that timed out.
    ResponseTimeouts,
    /// The responses that were dropped, since their transactions had failed.
    LateResponses,
    /// The requests that timed out, and then arrived behind later ones.
    LateRequests,
    /// The units that a routing table denied.
    Denied,
    /// The units that a fault lost inside a switch.
    SwitchDrops,
    /// The units that were lost at a link that was down.
    LinkDownDrops,
}

impl Counter {
    /// Returns the counter's name in a JSON result.
    pub fn name(self) -> &'static str {
        match self {
            Self::Transactions => "transactions",
            Self::CheckedElements => "checked_elements",
            Self::CacheHits => "cache_hits",
            Self::CacheMisses => "cache_misses",
            Self::Codewords => "codewords",
            Self::CorrectedCodewords => "corrected_codewords",
            Self::UncorrectableCodewords => "uncorrectable_codewords",
            Self::Replays => "replays",
            Self::ReplayedFlits => "replayed_flits",
            Self::BadFlits => "bad_flits",
            Self::CompressedRequests => "compressed_requests",
            Self::UncompressedRequests => "uncompressed_requests",
            Self::PoisonedBeats => "poisoned_beats",
            Self::UartWords => "uart_words",
            Self::UartResets => "uart_resets",
            Self::BadHeaders => "bad_headers",
            Self::PostedWrites => "posted_writes",
            Self::Flushes => "flushes",
            Self::ReplayedFrames => "replayed_frames",
            Self::FlushedFrames => "flushed_frames",
            Self::BadFrames => "bad_frames",
            Self::BufferDrops => "buffer_drops",
            Self::PauseFrames => "pause_frames",
            Self::EcnMarks => "ecn_marks",
            Self::Pdus => "pdus",
            Self::PduWireBytes => "pdu_wire_bytes",
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Atomics => "atomics",
            Self::Messages => "messages",
            Self::BareAcks => "bare_acks",
            Self::ResentPdus => "resent_pdus",
            Self::Timeouts => "timeouts",
            Self::PartitionDrops => "partition_drops",
            Self::FailedConnections => "failed_connections",
            Self::HeldRequests => "held_requests",
            Self::StrayFlits => "stray_flits",
            Self::SwitchEvents => "switch_events",
            Self::ReissuedTransactions => "reissued_transactions",
            Self::RepeatedAnswers => "repeated_answers",
            Self::LoadReduces => "load_reduces",
            Self::MulticastStores => "multicast_stores",
            Self::ReductionWaits => "reduction_waits",
            Self::ResponseTimeouts => "response_timeouts",
            Self::LateResponses => "late_responses",
            Self::LateRequests => "late_requests",
            Self::Denied => "denied",
            Self::SwitchDrops => "switch_drops",
            Self::LinkDownDrops => "link_down_drops",
        }
    }
}

/// The counts of events, summed over the pod. They serialise as a map in the order of their names, which leaves out
/// every counter that nothing has reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Counters(BTreeMap<&'static str, u64>);

impl Counters {
    /// Returns a count, which is 0 if nothing has reported it.
    pub fn get(&self, counter: Counter) -> u64 {
        self.0.get(counter.name()).copied().unwrap_or(0)
    }

    /// Adds to a count. Even a `count` of 0 makes the counter appear in the result.
    pub fn add(&mut self, counter: Counter, count: u64) {
        self.add_by_name(counter.name(), count);
    }

    pub fn merge(&mut self, other: &Self) {
        for (name, &count) in &other.0 {
            self.add_by_name(name, count);
        }
    }

    fn add_by_name(&mut self, name: &'static str, count: u64) {
        let sum = self.0.entry(name).or_default();
        *sum = sum.saturating_add(count);
    }
}
