//! As much of Perfetto's trace format as a timeline needs. The field numbers are those of its `TrackEvent` protos.

use prost::Message;

use flitwise_base::units::Time;

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<Event>,
    #[prost(message, optional, tag = "60")]
    track: Option<Descriptor>,
}

#[derive(Message)]
struct Descriptor {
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
struct Event {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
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
struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    value: Option<u64>,
    #[prost(string, tag = "10")]
    name: String,
}

const BEGIN: i32 = 1;
const END: i32 = 2;
const COUNTER: i32 = 4;
const BY_RANK: i32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Track(u64);

#[derive(Default)]
pub struct Trace {
    tracks: Vec<Descriptor>,
    events: Vec<(u64, Event)>,
}

impl Trace {
    /// Tracks are shown in the order in which they are made.
    pub fn track(&mut self, parent: Option<Track>, name: impl Into<String>, is_counter: bool) -> Track {
        let (uuid, parent, counter) = (self.tracks.len() as u64 + 1, parent.map(|own| own.0), is_counter.then_some(()));
        self.tracks.push(Descriptor {
            uuid,
            name: name.into(),
            parent,
            counter,
            child_ordering: BY_RANK,
            rank: uuid as i32,
        });
        Track(uuid)
    }

    /// Slices on one track must not overlap, and must be given in order. Those of one operation are joined by arrows.
    pub fn slice(&mut self, Track(track): Track, name: String, (start, end): (Time, Time), operation: Option<u64>) {
        let annotations = Vec::from_iter(operation.map(|id| Annotation { value: Some(id), name: "operation".into() }));
        let flows = Vec::from_iter(operation);
        self.push(start, Event { annotations, kind: BEGIN, track, name: Some(name), value: None, flows });
        self.push(end, Event { kind: END, track, ..Event::default() });
    }

    pub fn count(&mut self, Track(track): Track, at: Time, value: f64) {
        self.push(at, Event { kind: COUNTER, track, value: Some(value), ..Event::default() });
    }

    fn push(&mut self, at: Time, event: Event) {
        self.events.push((at.0 / 1000, event));
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.events.sort_by_key(|(nanos, _)| *nanos);
        let tracks = self.tracks.into_iter().map(|track| Packet {
            timestamp: None,
            sequence: 1,
            event: None,
            track: Some(track),
        });
        let events = self.events.into_iter().map(|(at, event)| Packet {
            timestamp: Some(at),
            sequence: 1,
            event: Some(event),
            track: None,
        });
        File { packets: tracks.chain(events).collect() }.encode_to_vec()
    }
}
