//! The transmit side of a MAC: when each ordered set or frame is due, and which goes first.

use flitwise_base::units::Time;

use super::{CC_UPDATE_PERIOD, Config, FlowControl, Frames, Mac};
use crate::ethernet::control::{MacControl, ORDERED_SET_BYTES, OrderedSet};
use crate::ethernet::frame::{Framing, PREAMBLE, WIRE_EXTRA};
use crate::ethernet::line::{CF_MAX_SPACING, ORDERED_SET_SPACING};
use crate::ethernet::llr::{self, Status};
use crate::ethernet::packet::{Content, Packet};
use crate::{CLASSES, Transmission, Usage};

impl<P: Framing> Mac<P> {
    /// Returns the packet that starts at `now`, if there is one. `next_deadline` says when to call this.
    #[inline]
    pub fn poll_transmit(
        &mut self,
        now: Time,
        frames: &mut impl Frames<P::Fields>,
    ) -> Option<Transmission<Packet<P::Fields>>> {
        if self.ras.is_some() {
            self.discard_if_down(now, frames);
        }
        if let Some(llr) = self.llr.as_mut().filter(|llr| llr.next_deadline() <= now) {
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

    /// Returns the earliest time at which the next frame can start.
    #[inline]
    pub fn free_at(&self) -> Time {
        self.due.frame
    }

    /// Returns the earliest time at which a new frame or freed buffer space can make the MAC send anything.
    #[inline]
    pub fn ready_at(&self) -> Time {
        match self.flow {
            FlowControl::Cbfc(..) => self.due.frame.min(self.due.credits_freed),
            FlowControl::Pfc(..) => Time::ZERO,
        }
    }

    /// Returns when the MAC next has work. `waiting` has a bit for each class that has a frame to send.
    #[inline(always)]
    pub fn next_deadline(&self, waiting: u8) -> Time {
        let pause_ends = if let FlowControl::Pfc(pfc, _) = &self.flow { pfc.changes_at } else { Time::NEVER };
        let timeout = self.llr.as_ref().map_or(Time::NEVER, llr::Sender::next_deadline);
        let timers = pause_ends.min(timeout).min(self.down_at);
        self.arrival_due.min(self.ordered_set_due()).min(self.frame_due(waiting)).min(timers)
    }

    #[inline]
    fn init_due(&self) -> Time {
        if self.llr.as_ref().is_some_and(|llr| llr.initialising().is_some()) { self.due.init } else { Time::NEVER }
    }

    /// Returns when the next ACK or NACK of LLR is due.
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

    /// Sends the ordered set that is due and has the highest priority (§5.1.3).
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
                reported = cbfc.unreported;
                self.due.credits_freed = after(line.spacing.credits);
                OrderedSet::CreditsFreed(cbfc.report())
            }
            _ if self.llr_rx.status == Status::SendNack => {
                self.llr_rx.status = Status::NackSent;
                self.due.ack = Time::NEVER;
                OrderedSet::Nack(self.llr_rx.last_received())
            }
            _ => {
                self.due.ack = Time::NEVER;
                OrderedSet::Ack(self.llr_rx.last_received())
            }
        };
        let mut packet = Packet::of_ordered_set(set, wire);
        if self.ras.is_some() && self.apply_line_errors(now, &mut packet, ORDERED_SET_BYTES) {
            // The set is lost, so its next periodic repetition must be simulated.
            match (set, &mut self.flow) {
                (OrderedSet::Ack(_), _) => self.due.ack = after(line.spacing.ack),
                (OrderedSet::CreditsFreed(_), FlowControl::Cbfc(_, cbfc)) => {
                    cbfc.unreported = reported;
                    self.due.credits_freed = after(CF_MAX_SPACING);
                }
                _ => {}
            }
        }
        self.due.ordered_set = after(ORDERED_SET_SPACING);
        // `Line` already allows for the time of an ACK. Any other set delays the next frame.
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

    /// Returns the classes in `waiting` that flow control does not block.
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

    /// Sends the next frame. A pause frame goes first, and LLR does not protect it. Replays go next, and new frames
    /// last.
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
            let keeps_copy = self.ras.is_some();
            let seq = self.llr.as_mut().map(|llr| llr.send(now, keeps_copy.then(|| content.clone()), content.len()));
            (seq, content, usage)
        };

        let Config { line, wire, .. } = self.config;
        let len = content.len();
        let mut packet = Packet::of_frame(seq, content, wire);
        if self.ras.is_some() {
            self.apply_line_errors(now, &mut packet, PREAMBLE + len);
        }
        self.due.frame = now + line.time_for(len + WIRE_EXTRA);
        Some(Transmission { packet, ends: self.due.frame, arrives: now + line.delay, usage, epoch: self.epoch })
    }

    /// Returns a CC_Update if one is due. With no credits in use it would carry no news, so the timer stops.
    #[inline]
    fn credits_consumed(&mut self, now: Time) -> Option<Content<P::Fields>> {
        let FlowControl::Cbfc(cbfc, _) = &self.flow else { return None };
        if self.due.credits_consumed > now {
            return None;
        }
        let in_use = cbfc.in_use != [0; CLASSES];
        self.due.credits_consumed = if in_use { now + CC_UPDATE_PERIOD } else { Time::NEVER };
        in_use.then(|| Content::Control(MacControl::CreditsConsumed(cbfc.consumed())))
    }

    /// Takes a frame from the first class, in the scheduler's order, that has one and has the credits for it.
    #[inline]
    fn next_data(&mut self, now: Time, frames: &mut impl Frames<P::Fields>) -> Option<(Content<P::Fields>, Usage)> {
        loop {
            let ready = self.sendable(frames.waiting());
            if ready == 0 {
                return None;
            }
            let class = self.scheduler.choose(ready);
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
}
