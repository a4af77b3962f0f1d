//! Writes as much of Perfetto's trace format as a timeline needs. The field numbers are those of its `TrackEvent`
//! protos.

use std::ops::Range;

use flitwise_base::units::Time;
use prost::Message;

#[derive(Message)]
struct TraceFile {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    counter: Option<()>,
    #[prost(int32, tag = "11")]
    child_ordering: i32,
    #[prost(int32, tag = "12")]
    rank: i32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, optional, tag = "23")]
    name: Option<String>,
    #[prost(double, optional, tag = "44")]
    value: Option<f64>,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    flows: Vec<u64>,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(uint64, optional, tag = "3")]
    value: Option<u64>,
    #[prost(string, tag = "10")]
    name: String,
}

// Values of `TrackEvent::kind`.
const TYPE_SLICE_BEGIN: i32 = 1;
const TYPE_SLICE_END: i32 = 2;
const TYPE_COUNTER: i32 = 4;

/// The value of `TrackDescriptor::child_ordering` that sorts the children of a track by their `rank`.
const ORDER_BY_RANK: i32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Track(u64);

/// A trace under construction. Add tracks, add slices and samples to them, and then call
/// [`into_bytes`](Self::into_bytes). Perfetto shows the tracks in the order in which they were added.
#[derive(Default)]
pub struct Trace {
    tracks: Vec<TrackDescriptor>,
    /// The events, each with its time in nanoseconds.
    events: Vec<(u64, TrackEvent)>,
}

impl Trace {
    /// Adds a track that holds slices or other tracks.
    pub fn add_track(&mut self, parent: Option<Track>, name: impl Into<String>) -> Track {
        self.add_descriptor(parent, name.into(), None)
    }

    /// Adds a track that holds the samples of a counter.
    pub fn add_counter_track(&mut self, parent: Track, name: String) -> Track {
        self.add_descriptor(Some(parent), name, Some(()))
    }

    fn add_descriptor(&mut self, parent: Option<Track>, name: String, counter: Option<()>) -> Track {
        let uuid = self.tracks.len() as u64 + 1;
        let parent = parent.map(|Track(uuid)| uuid);
        self.tracks.push(TrackDescriptor {
            uuid,
            name,
            parent,
            counter,
            child_ordering: ORDER_BY_RANK,
            rank: uuid as i32,
        });
        Track(uuid)
    }

    /// Adds a slice. The slices of one track must be added in order, and must not overlap. Perfetto joins the slices of
    /// one `operation` with arrows.
    pub fn add_slice(&mut self, Track(track): Track, name: String, time: Range<Time>, operation: Option<u64>) {
        let mut begin = TrackEvent { kind: TYPE_SLICE_BEGIN, track, name: Some(name), ..TrackEvent::default() };
        if let Some(id) = operation {
            begin.annotations.push(DebugAnnotation { value: Some(id), name: "operation".into() });
            begin.flows.push(id);
        }
        self.add_event(time.start, begin);
        self.add_event(time.end, TrackEvent { kind: TYPE_SLICE_END, track, ..TrackEvent::default() });
    }

    pub fn add_sample(&mut self, Track(track): Track, at: Time, value: f64) {
        self.add_event(at, TrackEvent { kind: TYPE_COUNTER, track, value: Some(value), ..TrackEvent::default() });
    }

    fn add_event(&mut self, at: Time, event: TrackEvent) {
        self.events.push((at.0 / 1000, event));
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.events.sort_by_key(|(nanos, _)| *nanos);
        let mut packets = Vec::new();
        for track in self.tracks {
            packets.push(TracePacket { timestamp: None, sequence: 1, event: None, track: Some(track) });
        }
        for (nanos, event) in self.events {
            packets.push(TracePacket { timestamp: Some(nanos), sequence: 1, event: Some(event), track: None });
        }
        TraceFile { packets }.encode_to_vec()
    }
}
