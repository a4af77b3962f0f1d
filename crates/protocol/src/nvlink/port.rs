//! One end of a link: a whole NVSwitch port, and the lower part of an accelerator's stack.
//!
//! A real link fills every gap with idle headers. Here one is sent only if it has a job: to check the
//! packet before it, to carry an acknowledgement, or to let a partner that may be lost find its place.

mod ras;

use ras::Ras;

use super::encoding;
use super::packet::{Command, Header, Kind, Packet, RESPONSES, Train, Transaction};
use super::replay::{self, Receiver, Sender};
use crate::{
    Core, Counters, CreditReturn, Health, Inspect, PortCounters, PortFault, Queues, SwitchPort, Transmission, Usage,
};
use flitwise_base::coding::Noise;
use flitwise_base::support::mix;
use flitwise_base::units::{Picos, Time};

/// A backlog is sent and received about a codeword at a time: no packet joins a train that has this many flits.
pub const TRAIN_FLITS: u64 = 40;
const MAX_CREDITS: u32 = 63;
/// Of a header, the 45 bits of the data link and the CRC.
const LINK_BYTES: u64 = 6;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub wire: bool,
    pub flit_time: Picos,
    /// From a header's first bit leaving until the far port has all of it.
    pub delay: Picos,
    /// How long an acknowledgement or a credit waits for a packet to ride on.
    pub stall_timeout: Picos,
    pub replay: replay::Config,
    /// Writes up to this long, and read responses beyond this, always carry an address extension.
    pub extends_writes: u16,
    pub extends_responses: u16,
    /// Whether a request's header names its requester and target.
    pub ids_in_header: bool,
    /// Whether copies are confirmed apart from other writes.
    pub copies_apart: bool,
    pub recovery_delay: Option<Picos>,
}

impl Config {
    /// With one in so many of its lanes.
    fn narrowed(self, by: u64) -> Self {
        let (flit_time, replay) =
            (self.flit_time * by, replay::Config { timeout: self.replay.timeout * by, ..self.replay });
        Self {
            flit_time,
            delay: self.delay + flit_time - self.flit_time,
            stall_timeout: self.stall_timeout * by,
            replay,
            ..self
        }
    }
}

pub struct Port {
    config: Config,
    noise: Noise,
    /// Only on a link that can fail.
    ras: Option<Box<Ras>>,
    epoch: u8,
    pub free_at: Time,
    sender: Sender<Transaction>,
    /// By VC, in flits.
    credits: [u32; 2],
    granted: u32,
    /// A bit for each VC whose next packet lacks credits or room in the replay buffer.
    blocked: u8,
    last_vc: usize,
    sent_extensions: [u32; 2],
    /// Whether flits followed the last header, which only the next can vouch for; at `wire`, those flits.
    open: bool,
    open_flits: Vec<u128>,
    /// Whether the partner is yet to be sent an idle header that checks alone.
    unsettled: bool,

    receiver: Receiver,
    /// The last train, until the next header has checked the flits of its last packet.
    held: Option<(Header, Train)>,
    /// Trains that have arrived, to be filled again.
    spare: Vec<Train>,
    received_extensions: [u32; 2],
    /// Credits to return, and when they and the acknowledgement go even with no packet to ride on.
    owed: [u32; 2],
    news_at: Time,
    port_counters: PortCounters,
    bad_headers: u64,
    malformed: u64,
}

impl Port {
    /// With the link up. `granted` is the partner's buffer for each VC.
    pub fn new(mut config: Config, granted: u32, noise: Noise) -> Self {
        config.replay.lossy = noise.is_lossy();
        Self {
            config,
            ras: noise.is_lossy().then(|| Ras::new(config)),
            epoch: 0,
            noise,
            free_at: Time::ZERO,
            sender: Sender::new(config.replay),
            credits: [granted; 2],
            granted,
            blocked: 0,
            last_vc: 0,
            sent_extensions: [0; 2],
            open: false,
            open_flits: Vec::new(),
            unsettled: false,
            receiver: Receiver::default(),
            held: None,
            spare: Vec::new(),
            received_extensions: [0; 2],
            owed: [0; 2],
            news_at: Time::NEVER,
            port_counters: PortCounters::default(),
            bad_headers: 0,
            malformed: 0,
        }
    }

    #[inline(always)]
    pub fn can_fail(&self) -> bool {
        self.ras.is_some()
    }

    /// `deliver` is given each transaction with its flits, and says whether it has left the buffer at once.
    #[inline(always)]
    pub fn receive(&mut self, now: Time, mut train: Train, mut deliver: impl FnMut(Transaction, u16) -> bool) {
        let mut earlier = self.held.take();
        let mut held = earlier.as_mut().and_then(|(header, train)| Some((*header, train.last_mut()?)));
        for packet in &mut train {
            let before = held.take();
            let Some(header) = self.check(packet, before.as_ref().map(|(_, before)| &**before)) else {
                std::hint::cold_path();
                self.bad_headers += u64::from(!std::mem::replace(&mut self.receiver.hunting, true));
                continue;
            };
            if self.sender.on_ack(now, header.ack()) {
                self.blocked = 0;
            }
            if self.receiver.hunting || header.kind() == Kind::ReplayStart {
                std::hint::cold_path();
                self.receiver.resume(&header);
                // A replay of what has been taken already shows that an acknowledgement was missed.
                self.news_at = if header.kind() == Kind::Idle { self.news_at } else { now };
                continue;
            }
            if let Some((header, before)) = before {
                self.accept(now, header, before, &mut deliver);
            }
            match header.kind() {
                Kind::Sequenced if header.following() == 0 => self.accept(now, header, packet, &mut deliver),
                Kind::Sequenced => held = Some((header, packet)),
                _ => {}
            }
        }
        match held {
            Some((header, _)) => self.held = Some((header, train)),
            None => self.recycle(train),
        }
        earlier.into_iter().for_each(|(_, train)| self.recycle(train));
    }

    #[inline(always)]
    fn recycle(&mut self, mut train: Train) {
        if self.spare.len() < 32 {
            train.clear();
            self.spare.push(train);
        }
    }

    /// The header, if its CRC is right. A hunting receiver has no flits before it to check it with.
    #[inline(always)]
    fn check(&self, packet: &Packet, before: Option<&Packet>) -> Option<Header> {
        let hunting = self.receiver.hunting;
        let (header, valid) = match &packet.flits {
            None => {
                let (header, spoilt) =
                    (packet.header, hunting || before.is_some_and(|before| before.header.bad_body()));
                (header, !(header.bad_header() || header.chained() && spoilt))
            }
            Some(flits) => {
                std::hint::cold_path();
                let header = encoding::parse_header(flits[0])?;
                let before =
                    before.filter(|_| header.kind() != Kind::ReplayStart).and_then(|before| before.flits.as_ref());
                let before = before.map_or(&[][..], |flits| &flits[1..]);
                (header, encoding::is_valid(before, flits[0]))
            }
        };
        (valid && !(hunting && header.kind() == Kind::Sequenced)).then_some(header)
    }

    #[inline(always)]
    fn accept(
        &mut self,
        now: Time,
        header: Header,
        packet: &mut Packet,
        deliver: &mut impl FnMut(Transaction, u16) -> bool,
    ) {
        if !self.receiver.accept(&header, self.config.replay.grain) {
            return;
        }
        if header.credits() > 0 {
            self.credits[usize::from(header.credit_vc()) % 2] += u32::from(header.credits());
            self.blocked = 0;
        }
        self.news_at = self.news_at.min(now + self.config.stall_timeout);
        if let Some(flits) = &packet.flits {
            std::hint::cold_path();
            let parsed = encoding::parse(flits, &mut self.received_extensions, packet.transaction.sideband);
            self.malformed += u64::from(parsed.is_err());
            let parsed = parsed.unwrap_or(Transaction::NONE);
            packet.transaction = if self.config.ids_in_header { parsed.with_ids_exchanged() } else { parsed };
        }
        if packet.transaction.command != Command::NONE {
            let (vc, transaction) = (packet.transaction.command.vc(), packet.transaction.take());
            self.owed[vc] += if deliver(transaction, header.flits()) { header.flits().into() } else { 0 };
        }
    }

    /// When `transmit` next has something to send, with these VCs waiting.
    #[inline(always)]
    pub fn next_transmission(&self, waiting: u8) -> Time {
        let busy = waiting & !self.blocked != 0 || self.open || self.unsettled || self.sender.is_replaying();
        let due = if busy { Time::ZERO } else { self.news_at.min(self.sender.timeout_at) };
        if self.sender.is_down { Time::NEVER } else { due.max(self.free_at) }
    }

    /// `payload` gives the user's bytes in a transaction.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        now: Time,
        queues: &mut impl Queues<Transaction>,
        payload: impl Fn(&Transaction) -> u16,
    ) -> Option<Transmission<Train>> {
        if self.next_transmission(queues.waiting()) > now {
            return None;
        }
        let flit_time = self.config.flit_time;
        let first = if now == self.free_at { now } else { Time(now.0.next_multiple_of(flit_time.0)) };
        let (mut train, mut usage) = (self.spare.pop().unwrap_or_default(), Usage::default());
        let (full, mut start, mut last) = (first + flit_time * TRAIN_FLITS, first, first);
        if self.sender.timeout_at <= now {
            let header = self.sender.on_timeout(now)?;
            usage.retransmitted += header.bytes();
            start = self.launch(start, header, board(&mut train, Transaction::NONE));
        }
        while self.sender.is_replaying() && start < full {
            let (header, transaction) = self.sender.resend();
            usage.retransmitted += header.bytes();
            (last, start) = (start, self.launch(start, header, board(&mut train, transaction)));
        }
        while start < full
            && let Some((header, vc)) = self.next_packet(start, queues)
        {
            let header = self.with_credits(header);
            // Changed where it lands: a copy just after a change would wait for the store.
            let packet = board(&mut train, queues.pop(vc, first));
            packet.transaction.sideband.depart(start);
            let payload = u64::from(payload(&packet.transaction));
            usage += Usage {
                payload,
                transaction: header.bytes() - payload - LINK_BYTES,
                link: LINK_BYTES,
                ..Usage::default()
            };
            self.sender.send(now, header, || packet.transaction.clone());
            (last, start) = (start, self.launch(start, header, packet));
        }
        if train.is_empty() {
            let Some(header) = self.empty_packet(now) else {
                self.spare.push(train);
                return None;
            };
            usage.flow_control += if header.kind() == Kind::Sequenced { header.bytes() } else { 0 };
            start = self.launch(start, header, board(&mut train, Transaction::NONE));
        }

        self.free_at = start;
        self.news_at = match self.owed {
            [0, 0] => Time::NEVER,
            _ if self.sender.has_room(1) => self.news_at,
            _ => now + self.config.stall_timeout,
        };
        Some(Transmission { packet: train, ends: start, arrives: last + self.config.delay, usage, epoch: self.epoch })
    }

    /// A packet of credits alone or an idle header, if either has a job.
    #[inline(always)]
    fn empty_packet(&mut self, now: Time) -> Option<Header> {
        if self.news_at <= now && self.owed != [0; 2] && self.sender.has_room(1) {
            let header = self.with_credits(Header::of(Kind::Sequenced));
            self.sender.send(now, header, || Transaction::NONE);
            return Some(header);
        }
        (self.news_at <= now || self.open || self.unsettled).then(|| self.sender.idle_header())
    }

    /// Pays for the packet that goes next, and gives its header and VC. The VCs take turns, a packet each.
    #[inline(always)]
    fn next_packet(&mut self, now: Time, queues: &impl Queues<Transaction>) -> Option<(Header, usize)> {
        loop {
            let vc = match queues.waiting() & !self.blocked {
                0 => return None,
                0b11 => RESPONSES - self.last_vc,
                one => usize::from(one >> 1),
            };
            let next = queues.peek(vc)?;
            let always = match next.command {
                Command::POSTED_WRITE | Command::WRITE => next.len <= self.config.extends_writes,
                Command::DATA_RESPONSE => next.len > self.config.extends_responses,
                _ => false,
            };
            let extension = if self.config.ids_in_header { next.extension_without_ids() } else { next.extension() };
            let extended = always || extension != self.sent_extensions[vc];
            let header = Header::of(Kind::Sequenced)
                .with_following(u8::from(extended) + next.body_flits())
                .with_extended(extended);
            if self.credits[vc] < header.flits().into() || !self.sender.has_room(header.flits()) {
                if self.credits[vc] < header.flits().into() {
                    self.port_counters.stall(now, vc);
                }
                self.blocked |= 1 << vc;
                continue;
            }
            self.credits[vc] -= u32::from(header.flits());
            self.port_counters.send(now, vc, header.bytes());
            (self.sent_extensions[vc], self.last_vc) = (extension, vc);
            return Some((header, vc));
        }
    }

    /// Returns credits of the VC that is owed more.
    #[inline(always)]
    fn with_credits(&mut self, header: Header) -> Header {
        let vc = usize::from(self.owed[1] > self.owed[0]);
        let credits = self.owed[vc].min(MAX_CREDITS);
        self.owed[vc] -= credits;
        header.with_credit_vc(vc as u8).with_credits(credits as u8)
    }

    /// Puts a packet on the line, whose errors may spoil it. Gives its end.
    #[inline(always)]
    fn launch(&mut self, start: Time, header: Header, packet: &mut Packet) -> Time {
        let end = Time(start.0 + self.config.flit_time.0 * u64::from(header.flits()));
        let chained = std::mem::replace(&mut self.open, header.following() > 0) && header.kind() != Kind::ReplayStart;
        let mut header = header.with_ack(self.receiver.ack()).with_chained(chained);
        if self.config.replay.lossy {
            let loss = self.noise.first_loss(start..end).unwrap_or(Time::NEVER);
            let bad_header = loss < start + self.config.flit_time;
            header = header.with_bad_header(bad_header).with_bad_body(loss < end && !bad_header);
            self.unsettled = header.kind() != Kind::Idle || chained || bad_header;
        }
        match self.config.wire {
            true => self.encode(header, mix(start.0), packet),
            false => packet.header = header,
        }
        end
    }

    /// What has happened since its last reset.
    fn count_own(&self, counters: &mut Counters) {
        counters.add("replays", self.sender.replays);
        counters.add("replayed_flits", self.sender.replayed_flits);
        counters.add("bad_headers", self.bad_headers);
    }

    #[inline(never)]
    fn encode(&mut self, header: Header, entropy: u64, packet: &mut Packet) {
        if self.config.ids_in_header {
            packet.transaction = packet.transaction.take().with_ids_exchanged();
        }
        let mut flits = encoding::emit(header, &packet.transaction, &self.open_flits);
        self.open_flits.clear();
        self.open_flits.extend(&flits[1..]);
        // One wrong bit is always enough for the CRC, so both fidelities lose the same packets.
        if header.bad_header() || header.bad_body() {
            flits[if header.bad_header() { 0 } else { header.following().into() }] ^= 1 << (entropy % 128);
        }
        (packet.flits, packet.transaction) =
            (Some(flits), Transaction { sideband: packet.transaction.sideband, ..Transaction::NONE });
    }
}

/// Adds a packet that `launch` must finish.
#[inline(always)]
fn board(train: &mut Train, transaction: Transaction) -> &mut Packet {
    train.push_mut(Packet { header: Header::default(), transaction, flits: None })
}

impl SwitchPort for Port {
    type Packet = Train;
    type Unit = Transaction;

    #[inline(always)]
    fn receive(&mut self, now: Time, train: Train, core: &mut impl Core<Train, Transaction>) -> Time {
        if self.can_fail() && !self.listens(now, &train) {
            return now;
        }
        let epoch = self.epoch;
        self.receive(
            now,
            train,
            #[inline(always)]
            |transaction, flits| {
                let credit_return =
                    CreditReturn { account: transaction.command.vc() as u8, epoch, units: 1, room: flits.into() };
                core.forward(transaction, credit_return);
                false
            },
        );
        self.next_transmission(core.waiting())
    }

    #[inline(always)]
    fn release(&mut self, now: Time, credit_return: CreditReturn) {
        if credit_return.epoch == self.epoch {
            self.owed[usize::from(credit_return.account) % 2] += credit_return.room;
            self.news_at = self.news_at.min(now + self.config.stall_timeout);
        }
    }

    fn screen(&mut self, transaction: &Transaction, lost: bool) -> bool {
        let apart = self.config.copies_apart;
        self.ras.as_mut().is_none_or(|ras| ras.unconfirmed.screen(transaction, lost, apart))
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        self.free_at
    }

    #[inline(always)]
    fn advance(&mut self, now: Time, core: &mut impl Core<Train, Transaction>) -> Time {
        if self.can_fail() {
            let (transmission, next) = self.advance_with_ras(now, core, |_| 0);
            transmission.into_iter().for_each(|transmission| core.transmit(transmission));
            return next;
        }
        if let Some(transmission) = self.transmit(now, core, |_| 0) {
            core.transmit(transmission);
        }
        self.next_transmission(core.waiting())
    }
}

impl Inspect for Port {
    fn inject_fault(&mut self, now: Time, _port: usize, port_fault: PortFault) {
        self.suffer(now, port_fault);
    }

    fn health(&self) -> Health {
        let earlier = self.ras.as_ref().map_or(0, |ras| ras.counters.get("replays"));
        Health { is_down: self.is_down(), replays: earlier + self.sender.replays, ..Health::default() }
    }

    fn wind_down(&mut self, at: Time) {
        self.noise.stop(at);
    }

    fn count(&self, counters: &mut Counters) {
        self.count_own(counters);
        self.ras.iter().for_each(|ras| counters.merge(&ras.counters));
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        vec![self.port_counters.with_replays(self.health().replays)]
    }

    fn audit(&self, findings: &mut Vec<String>) {
        if self.malformed > 0 {
            findings.push(format!("dropped {} malformed packets", self.malformed));
        } else if self.sender.is_down {
            // Its accelerator has been told, or times out.
        } else if self.sender.unacknowledged() > 0 {
            findings.push(format!("waits for the ACK of {} flits", self.sender.unacknowledged()));
        } else if self.credits != [self.granted; 2] {
            let [requests, responses] = self.credits.map(|held| i64::from(self.granted) - i64::from(held));
            findings.push(format!("waits for {requests} request and {responses} response credits"));
        }
    }
}
