//! Keeps what crosses chosen links, byte for byte.

use crate::engine::Address;
use crate::pod::Plan;
use crate::pod::wiring::PortAddress;
use flitwise_base::units::Time;
use flitwise_protocol::monitor::Side;
use flitwise_protocol::peer::OnWire;
use flitwise_protocol::{Identity, Transmission};

/// Of all links together. Each record is counted with what it takes beside its bytes.
pub const MAX_BYTES: usize = 1 << 30;
const OVERHEAD: usize = 96;

/// One link, whose near end is an accelerator's.
#[derive(Clone, Debug)]
pub struct Captured {
    pub ends: [Identity; 2],
    /// What a monitor must be told.
    pub link_parameters: serde_json::Value,
    /// In order of time.
    pub records: Vec<Record>,
}

#[derive(Clone, Debug)]
pub struct Record {
    /// When it started to leave.
    pub at: Time,
    pub side: Side,
    /// Whether the line was idle just before.
    pub follows_gap: bool,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Vec<u8>),
    /// The line has spoilt it beyond reading.
    Lost,
    /// Its port starts afresh.
    Reset,
}

/// At the sending end of one direction.
pub struct Sniffer {
    pub port: usize,
    /// Its link's place in the plan.
    pub link: usize,
    side: Side,
    pub records: Vec<Record>,
    room: usize,
    /// When it ran out of room.
    pub full_at: Time,
    epoch: u8,
    busy_until: Time,
}

impl Sniffer {
    /// Those of one component.
    pub fn all(plan: &Plan, address: Address) -> Vec<Self> {
        let ends =
            |(link, &near): (usize, &PortAddress)| [(link, Side::Near, near), (link, Side::Far, plan.wiring.far(near))];
        let sniffer = |(link, side, jack): (usize, Side, PortAddress)| {
            let (port, room) = (jack.port.into(), MAX_BYTES / 2 / plan.captured.len());
            Self { port, link, side, records: Vec::new(), room, full_at: Time::NEVER, epoch: 0, busy_until: Time::ZERO }
        };
        plan.captured.iter().enumerate().flat_map(ends).filter(|end| end.2.address == address).map(sniffer).collect()
    }

    #[cold]
    pub fn see<P: OnWire>(&mut self, at: Time, Transmission { packet, ends, epoch, .. }: &Transmission<P>) {
        let reset = (std::mem::replace(&mut self.epoch, *epoch) != *epoch).then_some(Content::Reset);
        let mut follows_gap = std::mem::replace(&mut self.busy_until, *ends) < at;
        let units =
            packet.units().into_iter().map(|unit| unit.map_or(Content::Lost, |unit| Content::Bytes(unit.bytes)));
        for content in reset.into_iter().chain(units) {
            let size = OVERHEAD + if let Content::Bytes(bytes) = &content { bytes.len() } else { 0 };
            if size > self.room || self.full_at <= at {
                self.full_at = self.full_at.min(at);
                return;
            }
            self.room -= size;
            self.records.push(Record { at, side: self.side, follows_gap: std::mem::take(&mut follows_gap), content });
        }
    }
}

/// Each link with its start-up. If one has run out of room, all end there, and that time is given too.
pub fn gather(
    plan: &Plan,
    fabric: Option<&dyn flitwise_protocol::Verify>,
    sniffers: Vec<Sniffer>,
) -> (Vec<Captured>, Option<Time>) {
    let link = |&near: &PortAddress| {
        let ends = [near, plan.wiring.far(near)].map(|jack| plan.wiring.identity(jack));
        let vendor = plan.vendors.iter().find(|vendor| vendor.members.contains(&ends[0].id));
        let fabric = vendor.map(|vendor| vendor.fabric.verify()).or(fabric).expect("the fabric can be captured");
        let record =
            |(side, bytes, _)| Record { at: Time::ZERO, side, follows_gap: false, content: Content::Bytes(bytes) };
        Captured {
            ends,
            link_parameters: fabric.link_parameters(ends[1].end),
            records: fabric.start_up(ends[1].end).into_iter().map(record).collect(),
        }
    };
    let (mut links, cut) = (
        Vec::from_iter(plan.captured.iter().map(link)),
        sniffers.iter().map(|own| own.full_at).fold(Time::NEVER, Time::min),
    );
    for sniffer in sniffers {
        links[sniffer.link].records.extend(sniffer.records.into_iter().filter(|record| record.at < cut));
    }
    links.iter_mut().for_each(|link| link.records.sort_by_key(|record| record.at));
    (links, (cut != Time::NEVER).then_some(cut))
}
