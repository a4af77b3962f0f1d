//! One end of an Ethernet link, in an accelerator or a switch.
//!
//! Periodic ACKs and CF_Updates take their share of the line always (see `Line`), but are simulated
//! only when they have something new to say, or when the last one was lost.

mod ras;

use ras::Ras;

use super::control::{MacControl, ORDERED_SET_BYTES, OrderedSet};
use super::frame::{Fcs, Frame, Framing, PREAMBLE, WIRE_EXTRA};
use super::line::{CF_MAX_SPACING, Line, ORDERED_SET_SPACING};
use super::llr::{self, Status};
use super::packet::{Content, Packet};
use super::scheduler::Scheduler;
use super::{cbfc, pfc};
use crate::{CLASSES, Counters, CreditReturn, PortCounters, Transmission, Usage};
use flitwise_base::coding::Noise;
use flitwise_base::coding::pcs::Mode;
use flitwise_base::units::{Picos, Time};

/// How often a sender with credits in use reports what it has consumed.
pub const CC_UPDATE_PERIOD: Picos = Picos::from_micros(100);

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub wire: bool,
    pub line: Line,
    pub pcs: Option<Mode>,
    /// For its FEC to gather interleaved codewords, which is a part of the line's delay.
    pub gathering: Picos,
    /// How long it may be without a signal before it is down.
    pub hold: Picos,
    pub llr: Option<llr::Config>,
    pub flow_control: FlowConfig,
    /// From a pause arriving to the MAC obeying it.
    pub pfc_reaction: Picos,
    /// Whether a frame is passed on as soon as it begins to arrive.
    pub cut_through: bool,
    pub weights: [u8; CLASSES],
}

impl Config {
    /// With one in so many of its lanes. A slow port cannot cut through to a fast one.
    fn narrowed(self, by: u64) -> Self {
        let llr = self.llr.map(|llr| llr::Config { replay_timer: llr.replay_timer * by, ..llr });
        let line = self.line.narrowed(by, self.gathering * (by - 1));
        Self { line, llr, cut_through: self.cut_through && by == 1, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum FlowConfig {
    Cbfc { own: cbfc::Grant, partner: cbfc::Grant },
    Pfc([pfc::Thresholds; CLASSES]),
}

/// Frames that wait to be sent, by class. They may be made only when taken.
pub trait Frames<F> {
    /// A bit for each class that may have a frame. A `None` from `next_len` clears it.
    fn waiting(&self) -> u8;

    fn next_len(&mut self, class: usize) -> Option<u16>;

    /// The frame that `next_len` measured, and what its bytes on the wire are for. It has left at `leaves`.
    fn take(&mut self, class: usize, leaves: Time) -> (Frame<F>, Usage);
}

enum FlowControl {
    Cbfc(cbfc::Sender, cbfc::Receiver),
    Pfc(pfc::Sender, pfc::Receiver),
}

/// A frame whose last bit has yet to come. Its content is gone if it has been cut through.
struct Arriving<F> {
    seq: Option<u32>,
    fcs: Fcs,
    content: Option<Content<F>>,
}

/// When each kind of message to the partner is next due.
struct Due {
    ack: Time,
    init: Time,
    credits_freed: Time,
    credits_consumed: Time,
    /// No ordered set, and no frame, may start before these.
    ordered_set: Time,
    frame: Time,
}

pub struct Mac<P: Framing> {
    pub framing: P,
    config: Config,
    /// Only on a link that can fail. On any other, LLR numbers and acknowledges as ever but keeps no copies.
    ras: Option<Box<Ras>>,
    down_at: Time,
    epoch: u8,
    scheduler: Scheduler,
    llr: Option<llr::Sender<Option<Content<P::Fields>>>>,
    llr_rx: llr::Receiver,
    echo: Option<u32>,
    flow: FlowControl,
    /// A bit for each class whose next frame lacks credits.
    starved: u8,
    due: Due,
    arriving: Option<Arriving<P::Fields>>,
    arrives_at: Time,
    /// When that frame next matters. One that has been cut through and is sound only changes the next ACK.
    arrival_due: Time,
    port_counters: PortCounters,
    bad_frames: u64,
    overflows: u64,
    credit_error: bool,
}

/// A frame for the layer above, with the room that it takes until `release`.
pub type Delivery<F> = Option<(Frame<F>, CreditReturn)>;

impl<P: Framing> Mac<P> {
    /// With the link up and LLR initialised.
    pub fn new(framing: P, config: Config, noise: Noise) -> Self {
        let (mut llr, mut llr_rx) = (config.llr.map(llr::Sender::new), llr::Receiver::default());
        if let Some(llr) = &mut llr {
            llr_rx.on_init(0);
            llr.on_echo(0);
        }
        let byte_time = config.line.byte_time;
        let flow = match config.flow_control {
            FlowConfig::Cbfc { own, partner } => {
                FlowControl::Cbfc(cbfc::Sender::new(partner), cbfc::Receiver::new(own))
            }
            FlowConfig::Pfc(own) => {
                FlowControl::Pfc(pfc::Sender::new(byte_time, config.pfc_reaction), pfc::Receiver::new(own, byte_time))
            }
        };
        let (now, never) = (Time::ZERO, Time::NEVER);
        Self {
            framing,
            config,
            ras: noise.is_lossy().then(|| Ras::new(config, noise)),
            down_at: never,
            epoch: 0,
            scheduler: Scheduler::new(config.weights),
            llr,
            llr_rx,
            echo: None,
            flow,
            starved: 0,
            due: Due {
                ack: never,
                init: now,
                credits_freed: now,
                credits_consumed: never,
                ordered_set: now,
                frame: now,
            },
            arriving: None,
            arrives_at: never,
            arrival_due: never,
            port_counters: PortCounters::default(),
            bad_frames: 0,
            overflows: 0,
            credit_error: false,
        }
    }

    /// The first bit of a packet arrives.
    #[inline]
    pub fn receive(&mut self, now: Time, packet: Packet<P::Fields>) -> Delivery<P::Fields> {
        if self.arrives_at < self.arrival_due {
            self.complete_arrival(now);
        }
        match packet.parsed(&self.framing) {
            Packet::OrderedSet(set) => self.obey(now, set),
            Packet::Frame { seq, fcs, content } => {
                debug_assert!(self.arriving.is_none(), "frames overlap");
                self.arrives_at = now + self.config.line.time_for(PREAMBLE + content.len());
                self.arrival_due = self.arrives_at;
                let in_turn = seq.is_none_or(|seq| self.llr_rx.expects(seq));
                match content {
                    Content::Data(mut frame) if self.config.cut_through && in_turn => {
                        self.arriving = Some(Arriving { seq, fcs, content: None });
                        if fcs != Fcs::Bad {
                            self.arrival_due = seq.map_or(Time::NEVER, |_| self.ack_time(self.arrives_at));
                            return self.admit(frame);
                        }
                        // Its head has gone before its FCS is known. It is not counted, as it will come again.
                        frame.poison();
                        return Some((frame, CreditReturn::default()));
                    }
                    content => self.arriving = Some(Arriving { seq, fcs, content: Some(content) }),
                }
            }
            _ => {}
        }
        None
    }

    /// Completes a frame whose last bit has arrived by `now`.
    #[inline]
    pub fn complete_arrival(&mut self, now: Time) -> Delivery<P::Fields> {
        if now < self.arrives_at {
            return None;
        }
        let arrived = self.arrives_at;
        (self.arrives_at, self.arrival_due) = (Time::NEVER, Time::NEVER);
        let Arriving { seq, fcs, content } = self.arriving.take()?;
        self.bad_frames += u64::from(fcs == Fcs::Bad);
        if !seq.map_or(fcs != Fcs::Bad, |seq| self.llr_rx.receive(seq, fcs)) {
            return None;
        }
        if seq.is_some() && self.due.ack == Time::NEVER {
            self.due.ack = self.ack_time(arrived);
        }
        match (content?, &mut self.flow) {
            (Content::Data(frame), _) => return self.admit(frame),
            (Content::Control(MacControl::Pause { enabled, quanta }), FlowControl::Pfc(pfc, _)) => {
                pfc.on_pause(now, enabled, quanta);
            }
            (Content::Control(MacControl::CreditsConsumed(counts)), FlowControl::Cbfc(_, cbfc)) => {
                self.credit_error |= !cbfc.on_consumed(&counts);
            }
            (Content::Control(_), _) => {}
        }
        None
    }

    /// When the first ACK from `now` on is sent.
    #[inline]
    fn ack_time(&self, now: Time) -> Time {
        match self.due.ack {
            planned if planned >= now && planned != Time::NEVER => planned,
            _ => Time(now.0.next_multiple_of(self.config.line.byte_time.0 * self.config.line.spacing.ack)),
        }
    }

    /// When what `receive` was just given makes work.
    #[inline(always)]
    pub fn due_after(&self, was_frame: bool, waiting: u8) -> Time {
        match self.flow {
            FlowControl::Cbfc(..) if was_frame => self.arrival_due.min(self.due.ack),
            _ => self.next_event(waiting),
        }
    }

    #[inline]
    fn admit(&mut self, frame: Frame<P::Fields>) -> Delivery<P::Fields> {
        let room = match &mut self.flow {
            FlowControl::Cbfc(_, cbfc) => cbfc.admit(frame.route.class.into(), frame.len),
            FlowControl::Pfc(_, pfc) => pfc.admit(frame.route.class.into(), frame.len),
        };
        self.overflows += u64::from(room.is_none());
        let credit_return = CreditReturn { account: frame.route.class, epoch: self.epoch, units: 1, room: room? };
        Some((frame, credit_return))
    }

    #[inline]
    pub fn release(&mut self, credit_return: CreditReturn) {
        match &mut self.flow {
            _ if credit_return.epoch != self.epoch => {}
            FlowControl::Cbfc(_, cbfc) => cbfc.free(credit_return.account.into(), credit_return.room),
            FlowControl::Pfc(_, pfc) => pfc.free(credit_return.account.into(), credit_return.room),
        }
    }

    #[inline]
    fn obey(&mut self, now: Time, set: OrderedSet) {
        match (set, &mut self.llr, &mut self.flow) {
            (OrderedSet::Ack(seq), Some(llr), _) => llr.on_feedback(now, seq, false),
            (OrderedSet::Nack(seq), Some(llr), _) => llr.on_feedback(now, seq, true),
            (OrderedSet::InitEcho(seq), Some(llr), _) => llr.on_echo(seq),
            (OrderedSet::Init(seq), Some(_), _) => {
                self.llr_rx.on_init(seq);
                self.echo = Some(seq);
            }
            (OrderedSet::CreditsFreed(reports), _, FlowControl::Cbfc(cbfc, _)) => {
                for (vc, freed) in reports {
                    self.credit_error |= !cbfc.on_freed(usize::from(vc) % CLASSES, freed);
                }
                self.starved = 0;
            }
            _ => {}
        }
    }

    /// The next packet to send at `now`. `next_event` says when to ask.
    #[inline]
    pub fn poll_transmit(
        &mut self,
        now: Time,
        frames: &mut impl Frames<P::Fields>,
    ) -> Option<Transmission<Packet<P::Fields>>> {
        if self.ras.is_some() {
            self.discard_if_down(now, frames);
        }
        if let Some(llr) = self.llr.as_mut().filter(|llr| llr.timeout() <= now) {
            llr.on_timeout(now);
        }
        if let FlowControl::Pfc(pfc, _) = &mut self.flow
            && pfc.changes_at <= now
        {
            pfc.update(now);
            self.port_counters.pause(now, pfc.paused);
        }
        if self.ordered_set_due() <= now {
            return Some(self.send_ordered_set(now));
        }
        if self.frame_due(frames.waiting()) > now {
            return None;
        }
        self.send_frame(now, frames)
    }

    /// No frame can start before this.
    #[inline]
    pub fn free_at(&self) -> Time {
        self.due.frame
    }

    /// Neither a new frame nor freed room makes it send anything before this.
    #[inline]
    pub fn ready_at(&self) -> Time {
        match self.flow {
            FlowControl::Cbfc(..) => self.due.frame.min(self.due.credits_freed),
            FlowControl::Pfc(..) => Time::ZERO,
        }
    }

    #[inline(always)]
    pub fn next_event(&self, waiting: u8) -> Time {
        let pause_ends = if let FlowControl::Pfc(pfc, _) = &self.flow { pfc.changes_at } else { Time::NEVER };
        let timeout = self.llr.as_ref().map_or(Time::NEVER, llr::Sender::timeout);
        let timers = pause_ends.min(timeout).min(self.down_at);
        self.arrival_due.min(self.ordered_set_due()).min(self.frame_due(waiting)).min(timers)
    }

    #[inline]
    fn init_due(&self) -> Time {
        if self.llr.as_ref().is_some_and(|llr| llr.initialising().is_some()) { self.due.init } else { Time::NEVER }
    }

    #[inline]
    fn feedback_due(&self) -> Time {
        match self.llr_rx.status {
            Status::SendAcks => self.due.ack,
            Status::SendNack => Time::ZERO,
            Status::Off | Status::NackSent => Time::NEVER,
        }
    }

    #[inline]
    fn ordered_set_due(&self) -> Time {
        let credits = match &self.flow {
            _ if self.echo.is_some() => Time::ZERO,
            FlowControl::Cbfc(_, cbfc) if cbfc.unreported != 0 => self.due.credits_freed,
            _ => Time::NEVER,
        };
        credits.min(self.init_due()).min(self.feedback_due()).max(self.due.ordered_set)
    }

    /// In the order of priority of §5.1.3.
    fn send_ordered_set(&mut self, now: Time) -> Transmission<Packet<P::Fields>> {
        let Config { line, wire, .. } = self.config;
        let after = |bytes| now + line.byte_time * bytes;
        let init = self.llr.as_ref().and_then(llr::Sender::initialising).filter(|_| self.due.init <= now);
        let feedback_due = self.feedback_due() <= now;
        let mut reported = 0;
        let set = match (init, self.echo.take_if(|_| init.is_none()), &mut self.flow) {
            (Some(seq), ..) => {
                self.due.init = after(4 * line.spacing.ack);
                OrderedSet::Init(seq)
            }
            (_, Some(seq), _) => OrderedSet::InitEcho(seq),
            (.., FlowControl::Cbfc(_, cbfc)) if !feedback_due => {
                (reported, self.due.credits_freed) = (cbfc.unreported, after(line.spacing.credits));
                OrderedSet::CreditsFreed(cbfc.report())
            }
            _ if self.llr_rx.status == Status::SendNack => {
                (self.llr_rx.status, self.due.ack) = (Status::NackSent, Time::NEVER);
                OrderedSet::Nack(self.llr_rx.last_received())
            }
            _ => {
                self.due.ack = Time::NEVER;
                OrderedSet::Ack(self.llr_rx.last_received())
            }
        };
        let mut packet = Packet::of_ordered_set(set, wire);
        if self.ras.is_some() && self.pass_over_line(now, &mut packet, ORDERED_SET_BYTES) {
            match (set, &mut self.flow) {
                (OrderedSet::Ack(_), _) => self.due.ack = after(line.spacing.ack),
                (OrderedSet::CreditsFreed(_), FlowControl::Cbfc(_, cbfc)) => {
                    (cbfc.unreported, self.due.credits_freed) = (reported, after(CF_MAX_SPACING));
                }
                _ => {}
            }
        }
        self.due.ordered_set = after(ORDERED_SET_SPACING);
        // An ACK's room on the line is set aside already. Any other set holds up the frames.
        let bytes = if matches!(set, OrderedSet::Ack(_)) { 0 } else { ORDERED_SET_BYTES };
        self.due.frame = self.due.frame.max(now) + line.time_for(bytes);
        Transmission {
            packet,
            ends: self.due.frame,
            arrives: now + line.delay,
            usage: Usage { flow_control: bytes.into(), ..Usage::default() },
            epoch: self.epoch,
        }
    }

    #[inline]
    fn sendable(&self, waiting: u8) -> u8 {
        match &self.flow {
            FlowControl::Cbfc(..) => waiting & !self.starved,
            FlowControl::Pfc(pfc, _) => waiting & !pfc.paused,
        }
    }

    #[inline]
    fn frame_due(&self, waiting: u8) -> Time {
        let pause = if let FlowControl::Pfc(_, pfc) = &self.flow { pfc.due() } else { Time::NEVER };
        let other = match &self.llr {
            Some(llr) if llr.is_replaying() => Time::ZERO,
            Some(llr) if !llr.has_room() => Time::NEVER,
            _ if self.sendable(waiting) != 0 => Time::ZERO,
            _ => self.due.credits_consumed,
        };
        pause.min(other).max(self.due.frame)
    }

    /// A pause goes first, and outside LLR; then a replay; then what is new.
    fn send_frame(
        &mut self,
        now: Time,
        frames: &mut impl Frames<P::Fields>,
    ) -> Option<Transmission<Packet<P::Fields>>> {
        let on_wire = |content: &Content<_>| u64::from(content.len() + WIRE_EXTRA);
        let (seq, content, usage) = if let FlowControl::Pfc(_, pfc) = &mut self.flow
            && pfc.due() <= now
        {
            let content = Content::Control(pfc.pause_frame(now));
            let usage = Usage { flow_control: on_wire(&content), ..Usage::default() };
            (None, content, usage)
        } else if let Some((seq, Some(content))) = self.llr.as_mut().and_then(|llr| llr.resend(now)) {
            let usage = Usage { retransmitted: on_wire(&content), ..Usage::default() };
            (Some(seq), content, usage)
        } else {
            let (content, usage) = match self.credits_consumed(now) {
                Some(content) => {
                    let usage = Usage { flow_control: on_wire(&content), ..Usage::default() };
                    (content, usage)
                }
                None => self.next_data(now, frames)?,
            };
            (
                self.llr.as_mut().map(|llr| llr.send(now, self.ras.is_some().then(|| content.clone()), content.len())),
                content,
                usage,
            )
        };

        let Config { line, wire, .. } = self.config;
        let len = content.len();
        let mut packet = Packet::of_frame(seq, content, wire);
        if self.ras.is_some() {
            self.pass_over_line(now, &mut packet, PREAMBLE + len);
        }
        self.due.frame = now + line.time_for(len + WIRE_EXTRA);
        Some(Transmission { packet, ends: self.due.frame, arrives: now + line.delay, usage, epoch: self.epoch })
    }

    /// A CC_Update, when one is due. With no credits in use it would say nothing, so the timer stops.
    #[inline]
    fn credits_consumed(&mut self, now: Time) -> Option<Content<P::Fields>> {
        let (FlowControl::Cbfc(cbfc, _), true) = (&self.flow, self.due.credits_consumed <= now) else { return None };
        let in_use = cbfc.in_use != [0; CLASSES];
        self.due.credits_consumed = if in_use { now + CC_UPDATE_PERIOD } else { Time::NEVER };
        in_use.then(|| Content::Control(MacControl::CreditsConsumed(cbfc.consumed())))
    }

    #[inline]
    fn next_data(&mut self, now: Time, frames: &mut impl Frames<P::Fields>) -> Option<(Content<P::Fields>, Usage)> {
        loop {
            let class = self.scheduler.choose(Some(self.sendable(frames.waiting())).filter(|&ready| ready != 0)?);
            let Some(len) = frames.next_len(class) else { continue };
            if let FlowControl::Cbfc(cbfc, _) = &mut self.flow {
                if !cbfc.charge(class, len) {
                    self.starved |= 1 << class;
                    self.port_counters.stall(now, class);
                    continue;
                }
                self.due.credits_consumed = self.due.credits_consumed.min(now + CC_UPDATE_PERIOD);
            }
            self.scheduler.served(class);
            self.port_counters.send(now, class, (len + WIRE_EXTRA).into());
            let (frame, usage) = frames.take(class, now + self.config.line.time_for(len + WIRE_EXTRA));
            return Some((Content::Data(frame), usage));
        }
    }

    pub fn port_counters(&self) -> PortCounters {
        self.port_counters.with_replays(self.health().replays)
    }

    pub fn count(&self, counters: &mut Counters) {
        self.ras.iter().for_each(|ras| counters.merge(&ras.counters));
        let llr = |count: fn(&llr::Sender<_>) -> u64| self.llr.as_ref().map_or(0, count);
        counters.add("replays", llr(|llr| llr.replays));
        counters.add("replayed_frames", llr(|llr| llr.replayed_frames));
        counters.add("flushed_frames", llr(|llr| llr.flushed_frames));
        counters.add("bad_frames", self.bad_frames);
        counters.add("buffer_drops", self.overflows);
        counters.add("pause_frames", if let FlowControl::Pfc(_, pfc) = &self.flow { pfc.pauses } else { 0 });
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        if self.credit_error || self.overflows > 0 && matches!(self.flow, FlowControl::Cbfc(..)) {
            findings.push("disagrees with its partner on CBFC credits".into());
        }
        match (&self.llr, &self.flow) {
            (Some(llr), _) if llr.initialising().is_some() => {
                findings.push(format!("flushed {} frames and waits for the echo of LLR_INIT", llr.flushed_frames));
            }
            (Some(llr), _) if llr.outstanding() > 0 => {
                findings.push(format!("waits for the LLR ACK of {} frames", llr.outstanding()));
            }
            (_, FlowControl::Cbfc(cbfc, _)) if cbfc.in_use != [0; CLASSES] => {
                findings.push(format!("waits for {} CBFC credits", cbfc.in_use.iter().sum::<u32>()));
            }
            (_, FlowControl::Pfc(_, pfc)) if pfc.held() > 0 => {
                findings.push(format!("still holds {} B in its receive buffer", pfc.held()));
            }
            _ => {}
        }
    }
}
