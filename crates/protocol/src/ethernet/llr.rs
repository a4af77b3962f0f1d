//! Link-level retry (§5.1): go-back-N on one link, with one sequence space for all VCs.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use super::frame::Fcs;
use flitwise_base::units::{Picos, Time};

pub const SEQ_MASK: u32 = (1 << 20) - 1;
pub const HALF_SPACE: u32 = 1 << 19;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// outstanding_data_max: no frame starts while this much is unacknowledged.
    pub outstanding: u64,
    pub replay_timer: Picos,
    pub data_age: Picos,
    /// replay_ct_max: replays without progress before a flush.
    pub replay_limit: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    Init,
    Advance,
    /// With the place in the buffer of the next frame to resend.
    Replay(usize),
}

#[derive(Clone)]
pub struct Sender<T> {
    config: Config,
    state: State,
    tx_seq: u32,
    /// Unacknowledged frames with their lengths, the last numbered `tx_seq - 1`.
    buffer: VecDeque<(T, u16)>,
    bytes: u64,
    nacked: bool,
    replay_ct: u8,
    replay_at: Time,
    too_old_at: Time,
    pub replays: u64,
    pub replayed_frames: u64,
    pub flushes: u64,
    pub flushed_frames: u64,
}

/// For the model checker: without its timers and counters, which would make every state new.
impl<T: Hash> Hash for Sender<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.state, self.tx_seq, &self.buffer, self.nacked, self.replay_ct).hash(state);
    }
}

impl<T: Clone> Sender<T> {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            state: State::Init,
            tx_seq: 0,
            buffer: VecDeque::new(),
            bytes: 0,
            nacked: false,
            replay_ct: 0,
            replay_at: Time::NEVER,
            too_old_at: Time::NEVER,
            replays: 0,
            replayed_frames: 0,
            flushes: 0,
            flushed_frames: 0,
        }
    }

    /// The number to announce in LLR_INIT, while it waits for the echo.
    #[inline]
    pub fn initialising(&self) -> Option<u32> {
        (self.state == State::Init).then_some(self.tx_seq)
    }

    pub fn on_echo(&mut self, seq: u32) {
        if self.initialising() == Some(seq) {
            self.state = State::Advance;
        }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.state == State::Advance && self.bytes < self.config.outstanding && self.buffer.len() < HALF_SPACE as usize
    }

    #[inline]
    pub fn is_replaying(&self) -> bool {
        matches!(self.state, State::Replay(_))
    }

    pub fn outstanding(&self) -> usize {
        self.buffer.len()
    }

    /// Keeps a new frame and gives its number.
    #[inline]
    pub fn send(&mut self, now: Time, frame: T, len: u16) -> u32 {
        if self.buffer.is_empty() {
            (self.replay_at, self.too_old_at) = (now + self.config.replay_timer, now + self.config.data_age);
        }
        self.buffer.push_back((frame, len));
        self.bytes += u64::from(len);
        let seq = self.tx_seq;
        self.tx_seq = (seq + 1) & SEQ_MASK;
        seq
    }

    /// The next frame of the replay under way, with its number.
    #[inline]
    pub fn resend(&mut self, now: Time) -> Option<(u32, T)> {
        let State::Replay(place) = self.state else { return None };
        let seq = self.tx_seq.wrapping_sub((self.buffer.len() - place) as u32) & SEQ_MASK;
        let frame = self.buffer[place].0.clone();
        self.replayed_frames += 1;
        self.continue_replay(now, place + 1);
        Some((seq, frame))
    }

    fn continue_replay(&mut self, now: Time, place: usize) {
        self.state = State::Replay(place);
        if place >= self.buffer.len() {
            (self.state, self.replay_ct) = (State::Advance, self.replay_ct.saturating_add(1));
            self.replay_if_nacked(now);
        }
    }

    fn replay_if_nacked(&mut self, now: Time) {
        if self.state == State::Advance && std::mem::take(&mut self.nacked) && !self.buffer.is_empty() {
            (self.state, self.replay_at) = (State::Replay(0), now + self.config.replay_timer);
            self.replays += 1;
        }
    }

    /// An ACK or a NACK. Both free every frame up to `seq`.
    #[inline]
    pub fn on_feedback(&mut self, now: Time, seq: u32, nack: bool) {
        let left = (self.tx_seq.wrapping_sub(1).wrapping_sub(seq) & SEQ_MASK) as usize;
        let Some(freed) = self.buffer.len().checked_sub(left).filter(|_| self.state != State::Init) else { return };
        if freed > 0 {
            self.bytes -= self.buffer.drain(..freed).map(|(_, len)| u64::from(len)).sum::<u64>();
            self.too_old_at = now + self.config.data_age;
            if let State::Replay(place) = self.state {
                self.continue_replay(now, place.saturating_sub(freed));
            }
            if !nack {
                (self.replay_ct, self.replay_at) = (0, now + self.config.replay_timer);
            }
        }
        self.nacked |= nack;
        self.replay_if_nacked(now);
    }

    #[inline]
    pub fn timeout(&self) -> Time {
        if self.buffer.is_empty() || self.is_replaying() { Time::NEVER } else { self.replay_at.min(self.too_old_at) }
    }

    /// Replays, or flushes the buffer and starts afresh: the loss is then the transport's problem.
    pub fn on_timeout(&mut self, now: Time) {
        if now >= self.too_old_at || self.replay_ct >= self.config.replay_limit {
            (self.flushes, self.flushed_frames) = (self.flushes + 1, self.flushed_frames + self.buffer.len() as u64);
            self.buffer.clear();
            (self.state, self.bytes, self.replay_ct) = (State::Init, 0, 0);
        } else {
            self.nacked = true;
            self.replay_if_nacked(now);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Status {
    #[default]
    Off,
    SendAcks,
    SendNack,
    NackSent,
}

#[derive(Clone, Default, Hash)]
pub struct Receiver {
    pub status: Status,
    next_rx_seq: u32,
}

impl Receiver {
    pub fn on_init(&mut self, seq: u32) {
        (self.status, self.next_rx_seq) = (Status::SendAcks, seq);
    }

    #[inline]
    pub fn expects(&self, seq: u32) -> bool {
        self.status != Status::Off && seq == self.next_rx_seq
    }

    /// What an ACK or a NACK carries.
    #[inline]
    pub fn last_received(&self) -> u32 {
        self.next_rx_seq.wrapping_sub(1) & SEQ_MASK
    }

    /// Says whether to deliver the frame (§5.1.7).
    #[inline]
    pub fn receive(&mut self, seq: u32, fcs: Fcs) -> bool {
        if self.expects(seq) && fcs != Fcs::Bad {
            (self.status, self.next_rx_seq) = (Status::SendAcks, (seq + 1) & SEQ_MASK);
            return true;
        }
        let duplicate = (1..=HALF_SPACE).contains(&(self.next_rx_seq.wrapping_sub(seq) & SEQ_MASK));
        if !duplicate && self.status == Status::SendAcks {
            self.status = Status::SendNack;
        }
        false
    }
}
