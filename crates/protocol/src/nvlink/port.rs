//! One end of a link. It is a whole NVSwitch port, and the lower part of an accelerator's stack.
//!
//! A real link fills every gap with idle headers. This model sends one only if it is needed: to check the packet before
//! it, to carry an acknowledgement, or to let a partner that may have lost its place find it again.

mod config;
mod faults;
mod ras;

use flitwise_base::coding::Noise;
use flitwise_base::support::mix;
use flitwise_base::units::Time;

pub use self::config::Config;
use self::ras::Ras;
use super::encoding;
use super::packet::{Command, Header, HeaderKind, Packet, RESPONSES, Train, Transaction};
use super::replay::{Receiver, Sender};
use crate::{
    Counter, Counters, CreditReturn, EgressQueues, Health, PortCounters, PortFault, PortManagement, SwitchCore,
    SwitchPort, Transmission, Usage,
};

/// No packet joins a train that has this many flits, so a backlog is sent and received about one codeword at a time.
pub const TRAIN_FLITS: u64 = 40;
/// The most credits that one header can return.
const MAX_CREDITS: u32 = 63;
/// The bytes of a header that count as link overhead: the 45 bits of the data link layer and the CRC.
const LINK_BYTES: u64 = 6;
/// The largest number of empty trains that a port keeps for reuse.
const MAX_SPARE_TRAINS: usize = 32;

/// The data link layer of one end of a link.
///
/// At each instant the owner first calls `receive` for the trains that have arrived, then `transmit`, and then
/// `poll_timeout`, which says when to call `transmit` again. If the link `can_fail`, the owner must ask `accepts_train`
/// before `receive`, and call `advance_with_ras` in place of the other two.
pub struct Port {
    config: Config,
    noise: Noise,
    /// The state for reliability, availability and serviceability (RAS). Only a link that can fail has it.
    ras: Option<Box<Ras>>,
    /// The number of resets so far, which tells credits and packets from before a reset from later ones.
    epoch: u8,
    /// The time at which the line has sent the last train.
    pub free_at: Time,
    sender: Sender<Transaction>,
    /// The credits that this end may spend on each VC, in flits.
    credits: [u32; 2],
    /// The credits of each VC when none is in use.
    granted: u32,
    /// A bit for each VC whose next packet lacks credits or room in the replay buffer.
    blocked: u8,
    /// The VC of the last packet sent.
    last_vc: usize,
    /// The last address extension sent on each VC.
    sent_extensions: [u32; 2],
    /// Whether flits followed the last header. Only the CRC of the next header can check them.
    has_unchecked_flits: bool,
    /// The flits that followed the last header, at `wire` fidelity.
    unchecked_flits: Vec<u128>,
    /// Whether the partner has yet to be sent an idle header whose CRC covers no earlier flits. A partner that has lost
    /// its place needs one.
    needs_resync_header: bool,

    receiver: Receiver,
    /// The last train received and the header of its last packet, until the next header has checked that packet.
    held: Option<(Header, Train)>,
    /// Empty trains, which are kept to be filled again.
    spare: Vec<Train>,
    /// The last address extension received on each VC.
    received_extensions: [u32; 2],
    /// The credits to return on each VC.
    owed: [u32; 2],
    /// The time at which credits and the acknowledgement are sent even if there is no packet to carry them.
    ack_deadline: Time,
    port_counters: PortCounters,
    bad_headers: u64,
    malformed: u64,
}

impl Port {
    /// Returns a port whose link is up. `granted` is the partner's buffer for each VC, in flits.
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
            has_unchecked_flits: false,
            unchecked_flits: Vec::new(),
            needs_resync_header: false,
            receiver: Receiver::default(),
            held: None,
            spare: Vec::new(),
            received_extensions: [0; 2],
            owed: [0; 2],
            ack_deadline: Time::NEVER,
            port_counters: PortCounters::default(),
            bad_headers: 0,
            malformed: 0,
        }
    }

    #[inline(always)]
    pub fn can_fail(&self) -> bool {
        self.ras.is_some()
    }

    /// Handles a train from the partner. `deliver` takes each transaction and the number of its flits, and returns
    /// whether the transaction has already left the receive buffer.
    #[inline(always)]
    pub fn receive(&mut self, now: Time, mut train: Train, mut deliver: impl FnMut(Transaction, u16) -> bool) {
        let mut earlier = self.held.take();
        let mut held = earlier.as_mut().and_then(|(header, train)| Some((*header, train.last_mut()?)));
        for packet in &mut train {
            let before = held.take();
            let Some(header) = self.check(packet, before.as_ref().map(|(_, before)| &**before)) else {
                std::hint::cold_path();
                if !self.receiver.hunting {
                    self.bad_headers += 1;
                    self.receiver.hunting = true;
                }
                continue;
            };
            if self.sender.on_ack(now, header.ack()) {
                self.blocked = 0;
            }
            if self.receiver.hunting || header.kind() == HeaderKind::ReplayStart {
                std::hint::cold_path();
                self.receiver.resume(&header);
                // A replay may repeat what has been accepted, because an acknowledgement was lost. So one is sent at
                // once.
                if header.kind() != HeaderKind::Idle {
                    self.ack_deadline = now;
                }
                continue;
            }
            if let Some((header, before)) = before {
                self.accept(now, header, before, &mut deliver);
            }
            match header.kind() {
                HeaderKind::Sequenced if header.following() == 0 => self.accept(now, header, packet, &mut deliver),
                HeaderKind::Sequenced => held = Some((header, packet)),
                _ => {}
            }
        }
        match held {
            Some((header, _)) => self.held = Some((header, train)),
            None => self.recycle(train),
        }
        if let Some((_, train)) = earlier {
            self.recycle(train);
        }
    }

    #[inline(always)]
    fn recycle(&mut self, mut train: Train) {
        if self.spare.len() < MAX_SPARE_TRAINS {
            train.clear();
            self.spare.push(train);
        }
    }

    /// Returns a packet's header if its CRC is right. A hunting receiver lacks the flits before the header, so it can
    /// accept only a header whose CRC covers none.
    #[inline(always)]
    fn check(&self, packet: &Packet, before: Option<&Packet>) -> Option<Header> {
        let hunting = self.receiver.hunting;
        let (header, valid) = match &packet.flits {
            None => {
                let header = packet.header;
                let is_before_bad = hunting || before.is_some_and(|before| before.header.bad_body());
                (header, !(header.bad_header() || header.chained() && is_before_bad))
            }
            Some(flits) => {
                std::hint::cold_path();
                let header = encoding::parse_header(flits[0])?;
                let before = before
                    .filter(|_| header.kind() != HeaderKind::ReplayStart)
                    .and_then(|before| before.flits.as_ref());
                let before = before.map_or(&[][..], |flits| &flits[1..]);
                (header, encoding::is_valid(before, flits[0]))
            }
        };
        (valid && !(hunting && header.kind() == HeaderKind::Sequenced)).then_some(header)
    }

    /// Takes in a packet whose flits have all been checked, unless it is a replay of one that was accepted before.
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
        self.ack_deadline = self.ack_deadline.min(now + self.config.ack_delay);
        if let Some(flits) = &packet.flits {
            std::hint::cold_path();
            let parsed = encoding::parse(flits, &mut self.received_extensions, packet.transaction.sideband);
            self.malformed += u64::from(parsed.is_err());
            let parsed = parsed.unwrap_or(Transaction::NONE);
            packet.transaction = if self.config.ids_in_header { parsed.with_ids_exchanged() } else { parsed };
        }
        if packet.transaction.command != Command::NONE {
            let vc = packet.transaction.command.vc();
            if deliver(packet.transaction.take(), header.flits()) {
                self.owed[vc] += u32::from(header.flits());
            }
        }
    }

    /// Returns when `transmit` next has something to send. `waiting` has a bit for each VC that has a transaction
    /// queued.
    #[inline(always)]
    pub fn poll_timeout(&self, waiting: u8) -> Time {
        let busy = waiting & !self.blocked != 0
            || self.has_unchecked_flits
            || self.needs_resync_header
            || self.sender.is_replaying();
        let due = if busy { Time::ZERO } else { self.ack_deadline.min(self.sender.timeout_at) };
        if self.sender.is_down { Time::NEVER } else { due.max(self.free_at) }
    }

    /// Returns the next train, if one is due. It holds a replay first, and then new packets. `payload` returns the
    /// number of payload bytes in a transaction.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        now: Time,
        queues: &mut impl EgressQueues<Transaction>,
        payload: impl Fn(&Transaction) -> u16,
    ) -> Option<Transmission<Train>> {
        if self.poll_timeout(queues.waiting()) > now {
            return None;
        }
        let flit_time = self.config.flit_time;
        let first = if now == self.free_at { now } else { Time(now.0.next_multiple_of(flit_time.0)) };
        let mut train = self.spare.pop().unwrap_or_default();
        let mut usage = Usage::default();
        let full_at = first + flit_time * TRAIN_FLITS;
        // These are the times at which the next packet starts, and at which the last one started.
        let mut start = first;
        let mut last = first;
        if self.sender.timeout_at <= now {
            let header = self.sender.on_timeout(now)?;
            usage.retransmitted += header.bytes();
            start = self.launch(start, header, push_packet(&mut train, Transaction::NONE));
        }
        while self.sender.is_replaying() && start < full_at {
            let (header, transaction) = self.sender.resend();
            usage.retransmitted += header.bytes();
            last = start;
            start = self.launch(start, header, push_packet(&mut train, transaction));
        }
        while start < full_at
            && let Some((header, vc)) = self.next_packet(start, queues)
        {
            let header = self.with_credits(header);
            // The transaction is moved first and changed afterwards. Copying it just after a change would stall on the
            // store.
            let packet = push_packet(&mut train, queues.pop(vc, first));
            packet.transaction.sideband.depart(start);
            let payload = u64::from(payload(&packet.transaction));
            usage += Usage {
                payload,
                transaction: header.bytes() - payload - LINK_BYTES,
                link: LINK_BYTES,
                ..Usage::default()
            };
            self.sender.send(now, header, || packet.transaction.clone());
            last = start;
            start = self.launch(start, header, packet);
        }
        if train.is_empty() {
            let Some(header) = self.empty_packet(now) else {
                self.spare.push(train);
                return None;
            };
            if header.kind() == HeaderKind::Sequenced {
                usage.flow_control += header.bytes();
            }
            start = self.launch(start, header, push_packet(&mut train, Transaction::NONE));
        }

        self.free_at = start;
        self.ack_deadline = match self.owed {
            [0, 0] => Time::NEVER,
            _ if self.sender.has_room(1) => self.ack_deadline,
            _ => now + self.config.ack_delay,
        };
        Some(Transmission { packet: train, ends: start, arrives: last + self.config.delay, usage, epoch: self.epoch })
    }

    /// Returns the header of a packet that only returns credits, or an idle header, if either is needed.
    #[inline(always)]
    fn empty_packet(&mut self, now: Time) -> Option<Header> {
        if self.ack_deadline <= now && self.owed != [0; 2] && self.sender.has_room(1) {
            let header = self.with_credits(Header::of(HeaderKind::Sequenced));
            self.sender.send(now, header, || Transaction::NONE);
            return Some(header);
        }
        (self.ack_deadline <= now || self.has_unchecked_flits || self.needs_resync_header)
            .then(|| self.sender.idle_header())
    }

    /// Spends the credits for the packet that goes next, and returns its header and its VC. The VCs take turns, one
    /// packet each.
    #[inline(always)]
    fn next_packet(&mut self, now: Time, queues: &impl EgressQueues<Transaction>) -> Option<(Header, usize)> {
        loop {
            let vc = match queues.waiting() & !self.blocked {
                0 => return None,
                0b11 => RESPONSES - self.last_vc,
                one => usize::from(one >> 1),
            };
            let next = queues.peek(vc)?;
            let always_extended = match next.command {
                Command::POSTED_WRITE | Command::WRITE => next.len <= self.config.extended_writes,
                Command::DATA_RESPONSE => next.len > self.config.extended_responses,
                _ => false,
            };
            let extension = if self.config.ids_in_header { next.extension_without_ids() } else { next.extension() };
            let extended = always_extended || extension != self.sent_extensions[vc];
            let header = Header::of(HeaderKind::Sequenced)
                .with_following(u8::from(extended) + next.body_flits())
                .with_extended(extended);
            let lacks_credits = self.credits[vc] < header.flits().into();
            if lacks_credits || !self.sender.has_room(header.flits()) {
                if lacks_credits {
                    self.port_counters.stall(now, vc);
                }
                self.blocked |= 1 << vc;
                continue;
            }
            self.credits[vc] -= u32::from(header.flits());
            self.port_counters.send(now, vc, header.bytes());
            self.sent_extensions[vc] = extension;
            self.last_vc = vc;
            return Some((header, vc));
        }
    }

    /// Adds a credit return to `header`, for the VC that is owed more.
    #[inline(always)]
    fn with_credits(&mut self, header: Header) -> Header {
        let vc = usize::from(self.owed[1] > self.owed[0]);
        let credits = self.owed[vc].min(MAX_CREDITS);
        self.owed[vc] -= credits;
        header.with_credit_vc(vc as u8).with_credits(credits as u8)
    }

    /// Puts a packet on the line at `start`, where errors may corrupt it. Returns the time at which it ends.
    #[inline(always)]
    fn launch(&mut self, start: Time, header: Header, packet: &mut Packet) -> Time {
        let end = Time(start.0 + self.config.flit_time.0 * u64::from(header.flits()));
        let chained = self.has_unchecked_flits && header.kind() != HeaderKind::ReplayStart;
        self.has_unchecked_flits = header.following() > 0;
        let mut header = header.with_ack(self.receiver.ack()).with_chained(chained);
        if self.config.replay.lossy {
            let loss = self.noise.first_loss(start..end).unwrap_or(Time::NEVER);
            let bad_header = loss < start + self.config.flit_time;
            header = header.with_bad_header(bad_header).with_bad_body(loss < end && !bad_header);
            self.needs_resync_header = header.kind() != HeaderKind::Idle || chained || bad_header;
        }
        if self.config.wire {
            self.encode(header, mix(start.0), packet);
        } else {
            packet.header = header;
        }
        end
    }

    /// Adds what the port has counted since its last reset.
    fn count_since_reset(&self, counters: &mut Counters) {
        counters.add(Counter::Replays, self.sender.replays);
        counters.add(Counter::ReplayedFlits, self.sender.replayed_flits);
        counters.add(Counter::BadHeaders, self.bad_headers);
    }

    /// Replaces a packet's fields with its flits. If the line corrupts the packet, `entropy` chooses the bit to flip.
    #[inline(never)]
    fn encode(&mut self, header: Header, entropy: u64, packet: &mut Packet) {
        if self.config.ids_in_header {
            packet.transaction = packet.transaction.take().with_ids_exchanged();
        }
        let mut flits = encoding::emit(header, &packet.transaction, &self.unchecked_flits);
        self.unchecked_flits.clear();
        self.unchecked_flits.extend(&flits[1..]);
        // The CRC always detects one wrong bit, so both fidelities lose the same packets.
        if header.bad_header() || header.bad_body() {
            flits[if header.bad_header() { 0 } else { header.following().into() }] ^= 1 << (entropy % 128);
        }
        packet.flits = Some(flits);
        packet.transaction = Transaction { sideband: packet.transaction.sideband, ..Transaction::NONE };
    }
}

/// Adds a packet to a train. `launch` must then fill in its header.
#[inline(always)]
fn push_packet(train: &mut Train, transaction: Transaction) -> &mut Packet {
    train.push_mut(Packet { header: Header::default(), transaction, flits: None })
}

impl SwitchPort for Port {
    type Packet = Train;
    type Unit = Transaction;

    #[inline(always)]
    fn receive(&mut self, now: Time, train: Train, core: &mut impl SwitchCore<Train, Transaction>) -> Time {
        if self.can_fail() && !self.accepts_train(now, &train) {
            return now;
        }
        let epoch = self.epoch;
        self.receive(
            now,
            train,
            #[inline(always)]
            |transaction, flits| {
                let credit_return =
                    CreditReturn { account: transaction.command.vc() as u8, epoch, units: 1, occupancy: flits.into() };
                core.forward(transaction, credit_return);
                false
            },
        );
        self.poll_timeout(core.waiting())
    }

    #[inline(always)]
    fn release(&mut self, now: Time, credit_return: CreditReturn) {
        if credit_return.epoch == self.epoch {
            self.owed[usize::from(credit_return.account) % 2] += credit_return.occupancy;
            self.ack_deadline = self.ack_deadline.min(now + self.config.ack_delay);
        }
    }

    fn screen(&mut self, transaction: &Transaction, lost: bool) -> bool {
        let copies_apart = self.config.confirms_copies_separately;
        self.ras.as_mut().is_none_or(|ras| ras.unconfirmed.screen(transaction, lost, copies_apart))
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        self.free_at
    }

    #[inline(always)]
    fn advance(&mut self, now: Time, core: &mut impl SwitchCore<Train, Transaction>) -> Time {
        if self.can_fail() {
            let (transmission, next) = self.advance_with_ras(now, core, |_| 0);
            if let Some(transmission) = transmission {
                core.transmit(transmission);
            }
            return next;
        }
        if let Some(transmission) = self.transmit(now, core, |_| 0) {
            core.transmit(transmission);
        }
        self.poll_timeout(core.waiting())
    }
}

impl PortManagement for Port {
    fn inject_fault(&mut self, now: Time, _port: usize, port_fault: PortFault) {
        self.apply_fault(now, port_fault);
    }

    fn health(&self) -> Health {
        let before_reset = self.ras.as_ref().map_or(0, |ras| ras.counters.get(Counter::Replays));
        Health { is_down: self.is_down(), replays: before_reset + self.sender.replays, ..Health::default() }
    }

    fn wind_down(&mut self, at: Time) {
        self.noise.stop(at);
    }

    fn count(&self, counters: &mut Counters) {
        self.count_since_reset(counters);
        if let Some(ras) = &self.ras {
            counters.merge(&ras.counters);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        vec![self.port_counters.with_replays(self.health().replays)]
    }

    fn audit(&self, findings: &mut Vec<String>) {
        if self.malformed > 0 {
            findings.push(format!("dropped {} malformed packets", self.malformed));
        } else if self.sender.is_down {
            // A link that can fail may end a run down. Its accelerator has been told, or has timed out.
        } else if self.sender.unacknowledged() > 0 {
            findings.push(format!("waits for the ACK of {} flits", self.sender.unacknowledged()));
        } else if self.credits != [self.granted; 2] {
            let [requests, responses] = self.credits.map(|held| i64::from(self.granted) - i64::from(held));
            findings.push(format!("waits for {requests} request and {responses} response credits"));
        }
    }
}
