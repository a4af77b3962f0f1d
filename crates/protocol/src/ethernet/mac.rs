//! One end of an Ethernet link, in an accelerator or a switch.
//!
//! Periodic ACKs and CF_Updates always take their share of the line (see `Line`). They are simulated only when they
//! carry something new, or when the last one was lost.

mod config;
mod faults;
mod ras;
mod transmit;

use flitwise_base::coding::Noise;
use flitwise_base::units::{Picos, Time};

pub use self::config::{Config, FlowConfig};
use self::ras::Ras;
use super::control::{MacControl, OrderedSet};
use super::frame::{Fcs, Frame, Framing, PREAMBLE};
use super::packet::{Content, Packet};
use super::scheduler::Scheduler;
use super::{cbfc, llr, pfc};
use crate::{CLASSES, Counter, Counters, CreditReturn, PortCounters, Usage};

/// How often a sender with credits in use reports what it has consumed.
pub const CC_UPDATE_PERIOD: Picos = Picos::from_micros(100);

/// The frames that wait for a MAC to send them, by class. A frame need not exist until it is taken.
pub trait Frames<F> {
    /// Returns a bit for each class that may have a frame. A `None` from `next_len` clears that class's bit.
    fn waiting(&self) -> u8;

    /// Returns the length of the next frame of a class.
    fn next_len(&mut self, class: usize) -> Option<u16>;

    /// Removes the frame that `next_len` measured, whose last bit will leave at `leaves`. Also returns what its bytes
    /// on the line are used for.
    fn take(&mut self, class: usize, leaves: Time) -> (Frame<F>, Usage);
}

enum FlowControl {
    Cbfc(cbfc::Sender, cbfc::Receiver),
    Pfc(pfc::Sender, pfc::Receiver),
}

/// A frame whose last bit has yet to arrive. `content` is `None` if the frame has been cut through.
struct Arriving<F> {
    seq: Option<u32>,
    fcs: Fcs,
    content: Option<Content<F>>,
}

/// The times when each kind of control message to the link partner is next due.
struct Due {
    ack: Time,
    init: Time,
    credits_freed: Time,
    credits_consumed: Time,
    /// No ordered set may start before this time.
    ordered_set: Time,
    /// No frame may start before this time.
    frame: Time,
}

/// A MAC with link-level retry, flow control and a scheduler for its classes.
///
/// The owner calls `receive` when the first bit of a packet arrives. At each deadline it calls `complete_arrival`, then
/// `poll_transmit`, and then asks `next_deadline`. It calls `release` when a received frame has left its buffer.
pub struct Mac<P: Framing> {
    pub framing: P,
    config: Config,
    /// The fault state, which only a link that can fail has. Without it, LLR still numbers and acknowledges frames, but
    /// keeps no copies of them.
    ras: Option<Box<Ras>>,
    /// The time when the link goes down, unless its signal returns first.
    down_at: Time,
    /// The number of resets, modulo 256. Packets and credits from before a reset are recognised by it.
    epoch: u8,
    scheduler: Scheduler,
    llr: Option<llr::Sender<Option<Content<P::Fields>>>>,
    llr_rx: llr::Receiver,
    /// The sequence number of an LLR_INIT that has yet to be echoed.
    echo: Option<u32>,
    flow: FlowControl,
    /// A bit for each class whose next frame lacks credits.
    starved: u8,
    due: Due,
    arriving: Option<Arriving<P::Fields>>,
    /// The time when the last bit of the arriving frame arrives.
    arrives_at: Time,
    /// The time when the arriving frame next needs attention. A good frame that has been cut through affects only the
    /// next ACK.
    arrival_due: Time,
    port_counters: PortCounters,
    bad_frames: u64,
    overflows: u64,
    /// Whether the partner has sent a CBFC count that cannot be true.
    credit_error: bool,
}

/// A frame for the layer above, if there is one, with the buffer space that it occupies until `release`.
pub type Delivery<F> = Option<(Frame<F>, CreditReturn)>;

impl<P: Framing> Mac<P> {
    /// Makes a MAC whose link is up, and whose LLR is initialised.
    pub fn new(framing: P, config: Config, noise: Noise) -> Self {
        let mut llr = config.llr.map(llr::Sender::new);
        let mut llr_rx = llr::Receiver::default();
        if let Some(llr) = &mut llr {
            llr_rx.on_init(0);
            llr.on_echo(0);
        }
        let byte_time = config.line.byte_time;
        let flow = match config.flow_control {
            FlowConfig::Cbfc { local: advertised, partner } => {
                FlowControl::Cbfc(cbfc::Sender::new(partner), cbfc::Receiver::new(advertised))
            }
            FlowConfig::Pfc(thresholds) => FlowControl::Pfc(
                pfc::Sender::new(byte_time, config.pfc_reaction),
                pfc::Receiver::new(thresholds, byte_time),
            ),
        };
        Self {
            framing,
            config,
            ras: noise.is_lossy().then(|| Ras::new(config, noise)),
            down_at: Time::NEVER,
            epoch: 0,
            scheduler: Scheduler::new(config.weights),
            llr,
            llr_rx,
            echo: None,
            flow,
            starved: 0,
            due: Due {
                ack: Time::NEVER,
                init: Time::ZERO,
                credits_freed: Time::ZERO,
                credits_consumed: Time::NEVER,
                ordered_set: Time::ZERO,
                frame: Time::ZERO,
            },
            arriving: None,
            arrives_at: Time::NEVER,
            arrival_due: Time::NEVER,
            port_counters: PortCounters::default(),
            bad_frames: 0,
            overflows: 0,
            credit_error: false,
        }
    }

    /// Handles the arrival of a packet's first bit. Returns the frame at once if the MAC cuts through.
    #[inline]
    pub fn receive(&mut self, now: Time, packet: Packet<P::Fields>) -> Delivery<P::Fields> {
        if self.arrives_at < self.arrival_due {
            self.complete_arrival(now);
        }
        match packet.parsed(&self.framing) {
            Packet::OrderedSet(set) => self.handle_ordered_set(now, set),
            Packet::Frame { seq, fcs, content } => {
                debug_assert!(self.arriving.is_none(), "frames overlap");
                self.arrives_at = now + self.config.line.time_for(PREAMBLE + content.len());
                self.arrival_due = self.arrives_at;
                let is_expected = seq.is_none_or(|seq| self.llr_rx.expects(seq));
                match content {
                    Content::Data(mut frame) if self.config.cut_through && is_expected => {
                        self.arriving = Some(Arriving { seq, fcs, content: None });
                        if fcs != Fcs::Bad {
                            self.arrival_due = seq.map_or(Time::NEVER, |_| self.ack_time(self.arrives_at));
                            return self.admit(frame);
                        }
                        // The start of the frame is forwarded before its FCS is known. It takes no credits, because it
                        // will be replayed.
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
        self.arrives_at = Time::NEVER;
        self.arrival_due = Time::NEVER;
        let Arriving { seq, fcs, content } = self.arriving.take()?;
        self.bad_frames += u64::from(fcs == Fcs::Bad);
        let is_accepted = match seq {
            Some(seq) => self.llr_rx.receive(seq, fcs),
            None => fcs != Fcs::Bad,
        };
        if !is_accepted {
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

    /// Returns the time of the first periodic ACK from `now` on.
    #[inline]
    fn ack_time(&self, now: Time) -> Time {
        match self.due.ack {
            planned if planned >= now && planned != Time::NEVER => planned,
            _ => Time(now.0.next_multiple_of(self.config.line.byte_time.0 * self.config.line.spacing.ack)),
        }
    }

    /// Returns the deadline that the packet just given to `receive` causes. For a frame under CBFC this is cheaper than
    /// `next_deadline`.
    #[inline(always)]
    pub fn due_after(&self, was_frame: bool, waiting: u8) -> Time {
        match self.flow {
            FlowControl::Cbfc(..) if was_frame => self.arrival_due.min(self.due.ack),
            _ => self.next_deadline(waiting),
        }
    }

    /// Charges a received frame to the receive buffer. Drops it if the buffer is full.
    #[inline]
    fn admit(&mut self, frame: Frame<P::Fields>) -> Delivery<P::Fields> {
        let occupancy = match &mut self.flow {
            FlowControl::Cbfc(_, cbfc) => cbfc.admit(frame.route.class.into(), frame.len),
            FlowControl::Pfc(_, pfc) => pfc.admit(frame.route.class.into(), frame.len),
        };
        self.overflows += u64::from(occupancy.is_none());
        let credit_return =
            CreditReturn { account: frame.route.class, epoch: self.epoch, units: 1, occupancy: occupancy? };
        Some((frame, credit_return))
    }

    /// Frees the buffer space of a delivered frame, unless the MAC has been reset since the delivery.
    #[inline]
    pub fn release(&mut self, credit_return: CreditReturn) {
        match &mut self.flow {
            _ if credit_return.epoch != self.epoch => {}
            FlowControl::Cbfc(_, cbfc) => cbfc.free(credit_return.account.into(), credit_return.occupancy),
            FlowControl::Pfc(_, pfc) => pfc.free(credit_return.account.into(), credit_return.occupancy),
        }
    }

    #[inline]
    fn handle_ordered_set(&mut self, now: Time, set: OrderedSet) {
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

    /// Returns the port's counters so far.
    pub fn port_counters(&self) -> PortCounters {
        self.port_counters.with_replays(self.health().replays)
    }

    pub fn count(&self, counters: &mut Counters) {
        if let Some(ras) = &self.ras {
            counters.merge(&ras.counters);
        }
        let llr = |count: fn(&llr::Sender<_>) -> u64| self.llr.as_ref().map_or(0, count);
        counters.add(Counter::Replays, llr(|llr| llr.replays));
        counters.add(Counter::ReplayedFrames, llr(|llr| llr.replayed_frames));
        counters.add(Counter::FlushedFrames, llr(|llr| llr.flushed_frames));
        counters.add(Counter::BadFrames, self.bad_frames);
        counters.add(Counter::BufferDrops, self.overflows);
        counters.add(Counter::PauseFrames, if let FlowControl::Pfc(_, pfc) = &self.flow { pfc.pauses } else { 0 });
    }

    /// Reports what is wrong with the link once all traffic has drained.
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
