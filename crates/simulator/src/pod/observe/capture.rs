//! Captures what crosses chosen links, byte for byte.

use std::ops::Range;

use flitwise_base::units::Time;
use flitwise_protocol::Identity;
use flitwise_protocol::monitor::Side;
use flitwise_protocol::standalone::WireUnit;

/// The most memory that the captures of all links may take together.
const MAX_BYTES: usize = 1 << 30;

/// The memory that a record is taken to need beside its bytes.
const RECORD_OVERHEAD_BYTES: usize = 96;

/// The capture of both directions of one link, whose near end is an accelerator's port.
#[derive(Clone, Debug)]
pub struct LinkCapture {
    /// The near end and the far end.
    pub ends: [Identity; 2],
    /// What the two ends have agreed on, which a monitor cannot learn from the bytes.
    pub link_parameters: serde_json::Value,
    /// The records in order of time.
    pub records: Vec<Record>,
}

/// One flit, frame or reset on a captured link.
#[derive(Clone, Debug)]
pub struct Record {
    /// The time when the packet that holds the record started to leave.
    pub at: Time,
    /// The end that sent the record.
    pub side: Side,
    /// Whether the line was idle just before.
    pub follows_gap: bool,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Vec<u8>),
    /// Errors on the line have made the flit or frame unreadable.
    Lost,
    /// The sending port has been reset.
    Reset,
}

/// Captures one direction of a link, at the port that sends.
pub struct PortCapture {
    /// The sending component's number for the port.
    pub port: usize,
    /// The index of the link among those that are captured.
    link: usize,
    side: Side,
    records: Vec<Record>,
    free_bytes: usize,
    /// The time when the capture ran out of memory, or `Time::NEVER`.
    full_at: Time,
    /// The port's count of resets when it last sent.
    epoch: u8,
    busy_until: Time,
}

impl PortCapture {
    /// Captures one side of link number `link` out of `links`. All directions have equal shares of the memory.
    pub fn new(port: usize, side: Side, link: usize, links: usize) -> Self {
        Self {
            port,
            link,
            side,
            records: Vec::new(),
            free_bytes: MAX_BYTES / 2 / links,
            full_at: Time::NEVER,
            epoch: 0,
            busy_until: Time::ZERO,
        }
    }

    /// Records the flits or frames of a packet that occupies the line during `times`. An unreadable one is `None`.
    pub fn record(&mut self, times: Range<Time>, epoch: u8, units: Vec<Option<WireUnit>>) {
        let at = times.start;
        let reset = (epoch != self.epoch).then_some(Content::Reset);
        self.epoch = epoch;
        let mut follows_gap = self.busy_until < at;
        self.busy_until = times.end;

        let contents = units.into_iter().map(|unit| unit.map_or(Content::Lost, |unit| Content::Bytes(unit.bytes)));
        for content in reset.into_iter().chain(contents) {
            let size = match &content {
                Content::Bytes(bytes) => RECORD_OVERHEAD_BYTES + bytes.len(),
                Content::Lost | Content::Reset => RECORD_OVERHEAD_BYTES,
            };
            if size > self.free_bytes || self.full_at <= at {
                self.full_at = self.full_at.min(at);
                return;
            }
            self.free_bytes -= size;
            self.records.push(Record { at, side: self.side, follows_gap, content });
            follows_gap = false;
        }
    }
}

/// Adds each port's records to its link. If a port has run out of memory, every link ends at that time, which is
/// returned.
pub fn merge(links: &mut [LinkCapture], ports: Vec<PortCapture>) -> Option<Time> {
    let full_at = ports.iter().map(|port| port.full_at).fold(Time::NEVER, Time::min);
    for port in ports {
        links[port.link].records.extend(port.records.into_iter().filter(|record| record.at < full_at));
    }
    for link in links {
        link.records.sort_by_key(|record| record.at);
    }
    (full_at != Time::NEVER).then_some(full_at)
}
