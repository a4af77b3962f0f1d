//! Link-level retry, LLR (§5.1): go-back-N on one link, with one sequence space for all VCs.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use flitwise_base::units::{Picos, Time};

use super::frame::Fcs;

/// Sequence numbers have 20 bits.
pub const SEQ_MASK: u32 = (1 << 20) - 1;
pub const HALF_SPACE: u32 = 1 << 19;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The specification's outstanding_data_max: no frame starts while this many bytes are unacknowledged.
    pub outstanding: u64,
    /// How long the sender waits for an ACK before it replays.
    pub replay_timer: Picos,
    /// How long the sender may go without progress before it flushes its buffer.
    pub data_age: Picos,
    /// The specification's replay_ct_max: the number of replays without progress before a flush.
    pub replay_limit: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    /// The sender waits for the echo of its LLR_INIT.
    Init,
    /// The sender may send new frames.
    Advance,
    /// The sender replays. The value is the index in the buffer of the next frame to resend.
    Replay(usize),
}

/// The sending half of LLR.
///
/// The MAC announces `initialising` until `on_echo` accepts the echo. From then on it sends what `resend` returns, and
/// otherwise calls `send` while `has_room` holds. It calls `on_timeout` when the time of `next_deadline` comes.
#[derive(Clone)]
pub struct Sender<T> {
    config: Config,
    state: State,
    tx_seq: u32,
    /// The unacknowledged frames with their lengths. The last has the number `tx_seq - 1`.
    buffer: VecDeque<(T, u16)>,
    /// The sum of the lengths in `buffer`.
    bytes: u64,
    /// Whether a replay has been asked for, and has yet to start.
    nacked: bool,
    replay_ct: u8,
    replay_at: Time,
    too_old_at: Time,
    pub replays: u64,
    pub replayed_frames: u64,
    pub flushes: u64,
    pub flushed_frames: u64,
}

/// Hashes the state for the model checker. Timers and counters are left out, as they would make every state new.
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

    /// Returns the sequence number to announce in LLR_INIT, while the sender waits for the echo.
    #[inline]
    pub fn initialising(&self) -> Option<u32> {
        (self.state == State::Init).then_some(self.tx_seq)
    }

    pub fn on_echo(&mut self, seq: u32) {
        if self.initialising() == Some(seq) {
            self.state = State::Advance;
        }
    }

    /// Whether a new frame may start.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.state == State::Advance && self.bytes < self.config.outstanding && self.buffer.len() < HALF_SPACE as usize
    }

    #[inline]
    pub fn is_replaying(&self) -> bool {
        matches!(self.state, State::Replay(_))
    }

    /// Returns the number of unacknowledged frames.
    pub fn outstanding(&self) -> usize {
        self.buffer.len()
    }

    /// Keeps a copy of a new frame, and returns its sequence number.
    #[inline]
    pub fn send(&mut self, now: Time, frame: T, len: u16) -> u32 {
        if self.buffer.is_empty() {
            self.replay_at = now + self.config.replay_timer;
            self.too_old_at = now + self.config.data_age;
        }
        self.buffer.push_back((frame, len));
        self.bytes += u64::from(len);
        let seq = self.tx_seq;
        self.tx_seq = (seq + 1) & SEQ_MASK;
        seq
    }

    /// Returns the next frame of the replay in progress, with its sequence number.
    #[inline]
    pub fn resend(&mut self, now: Time) -> Option<(u32, T)> {
        let State::Replay(index) = self.state else { return None };
        let seq = self.tx_seq.wrapping_sub((self.buffer.len() - index) as u32) & SEQ_MASK;
        let frame = self.buffer[index].0.clone();
        self.replayed_frames += 1;
        self.continue_replay(now, index + 1);
        Some((seq, frame))
    }

    fn continue_replay(&mut self, now: Time, index: usize) {
        self.state = State::Replay(index);
        if index >= self.buffer.len() {
            self.state = State::Advance;
            self.replay_ct = self.replay_ct.saturating_add(1);
            self.replay_if_nacked(now);
        }
    }

    fn replay_if_nacked(&mut self, now: Time) {
        if self.state != State::Advance || !self.nacked {
            return;
        }
        self.nacked = false;
        if !self.buffer.is_empty() {
            self.state = State::Replay(0);
            self.replay_at = now + self.config.replay_timer;
            self.replays += 1;
        }
    }

    /// Handles an ACK or a NACK. Both free every frame up to and including `seq`.
    #[inline]
    pub fn on_feedback(&mut self, now: Time, seq: u32, nack: bool) {
        let still_unacked = (self.tx_seq.wrapping_sub(1).wrapping_sub(seq) & SEQ_MASK) as usize;
        if self.state == State::Init || still_unacked > self.buffer.len() {
            return;
        }
        let freed = self.buffer.len() - still_unacked;
        if freed > 0 {
            self.bytes -= self.buffer.drain(..freed).map(|(_, len)| u64::from(len)).sum::<u64>();
            self.too_old_at = now + self.config.data_age;
            if let State::Replay(index) = self.state {
                self.continue_replay(now, index.saturating_sub(freed));
            }
            if !nack {
                self.replay_ct = 0;
                self.replay_at = now + self.config.replay_timer;
            }
        }
        self.nacked |= nack;
        self.replay_if_nacked(now);
    }

    /// Returns when `on_timeout` must be called.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        if self.buffer.is_empty() || self.is_replaying() { Time::NEVER } else { self.replay_at.min(self.too_old_at) }
    }

    /// Starts a replay, or else flushes the buffer and initialises again. The transport must recover flushed frames.
    pub fn on_timeout(&mut self, now: Time) {
        if now >= self.too_old_at || self.replay_ct >= self.config.replay_limit {
            self.flushes += 1;
            self.flushed_frames += self.buffer.len() as u64;
            self.buffer.clear();
            self.bytes = 0;
            self.replay_ct = 0;
            self.state = State::Init;
        } else {
            self.nacked = true;
            self.replay_if_nacked(now);
        }
    }
}

/// What the receiver sends to its link partner. The MAC moves it from `SendNack` to `NackSent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Status {
    #[default]
    Off,
    SendAcks,
    SendNack,
    NackSent,
}

/// The receiving half of LLR.
#[derive(Clone, Default, Hash)]
pub struct Receiver {
    pub status: Status,
    next_rx_seq: u32,
}

impl Receiver {
    pub fn on_init(&mut self, seq: u32) {
        self.status = Status::SendAcks;
        self.next_rx_seq = seq;
    }

    #[inline]
    pub fn expects(&self, seq: u32) -> bool {
        self.status != Status::Off && seq == self.next_rx_seq
    }

    /// Returns the sequence number that an ACK or a NACK carries.
    #[inline]
    pub fn last_received(&self) -> u32 {
        self.next_rx_seq.wrapping_sub(1) & SEQ_MASK
    }

    /// Handles the arrival of a frame, and returns whether to deliver it (§5.1.7).
    #[inline]
    pub fn receive(&mut self, seq: u32, fcs: Fcs) -> bool {
        if self.expects(seq) && fcs != Fcs::Bad {
            self.status = Status::SendAcks;
            self.next_rx_seq = (seq + 1) & SEQ_MASK;
            return true;
        }
        let duplicate = (1..=HALF_SPACE).contains(&(self.next_rx_seq.wrapping_sub(seq) & SEQ_MASK));
        if !duplicate && self.status == Status::SendAcks {
            self.status = Status::SendNack;
        }
        false
    }
}
