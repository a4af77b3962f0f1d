//! Model checks of LLR and CBFC. They run the real senders and receivers through every order of events, with any number
//! of losses.

use std::collections::VecDeque;

use flitwise_base::units::{Picos, Time};

use super::frame::Fcs;
use super::llr::Status;
use super::{cbfc, llr};
use crate::exhaustive::{System, explore};

/// The most messages that each direction of the link holds.
const MAX_IN_FLIGHT: usize = 3;
/// The number of frames that the LLR model sends.
const FRAMES: u32 = 4;

#[derive(Clone, Copy, Hash)]
enum LlrMessage {
    Frame { seq: u32, number: u32 },
    Init(u32),
    Echo(u32),
    Feedback { seq: u32, nack: bool },
}

/// An LLR sender and receiver, and the messages in flight between them.
#[derive(Clone, Hash)]
struct LlrLink {
    sender: llr::Sender<u32>,
    receiver: llr::Receiver,
    forward: VecDeque<LlrMessage>,
    reverse: VecDeque<LlrMessage>,
    echo: Option<u32>,
    sent: u32,
    /// The frames below this number have been delivered or skipped.
    delivered: u32,
    /// The frames below this number have been given up by a flush.
    flushed: u32,
    is_safe: bool,
}

impl LlrLink {
    fn transmit(&mut self) {
        if let Some(seq) = self.sender.initialising() {
            self.forward.push_back(LlrMessage::Init(seq));
        } else if let Some((seq, number)) = self.sender.resend(Time::ZERO) {
            self.forward.push_back(LlrMessage::Frame { seq, number });
        } else if self.sent < FRAMES && self.sender.has_room() {
            let number = self.sent;
            let seq = self.sender.send(Time::ZERO, number, 64);
            self.sent += 1;
            self.forward.push_back(LlrMessage::Frame { seq, number });
        }
    }

    fn answer(&mut self) {
        let seq = self.receiver.last_received();
        let status = self.receiver.status;
        match self.echo.take() {
            Some(seq) => self.reverse.push_back(LlrMessage::Echo(seq)),
            None if status == Status::SendAcks => self.reverse.push_back(LlrMessage::Feedback { seq, nack: false }),
            None if status == Status::SendNack => {
                self.receiver.status = Status::NackSent;
                self.reverse.push_back(LlrMessage::Feedback { seq, nack: true });
            }
            None => {}
        }
    }

    fn arrive(&mut self, sent: Option<LlrMessage>, fcs: Fcs) {
        match sent {
            Some(LlrMessage::Frame { seq, number }) if self.receiver.receive(seq, fcs) => {
                self.is_safe &= number == self.delivered || number > self.delivered && number <= self.flushed;
                self.delivered = number + 1;
            }
            Some(LlrMessage::Init(seq)) if fcs != Fcs::Bad => {
                self.receiver.on_init(seq);
                self.echo = Some(seq);
            }
            Some(LlrMessage::Echo(seq)) => self.sender.on_echo(seq),
            Some(LlrMessage::Feedback { seq, nack }) => self.sender.on_feedback(Time::ZERO, seq, nack),
            _ => {}
        }
    }
}

impl System for LlrLink {
    const MOVES: u8 = 9;
    const ERROR_FREE_MOVES: u8 = 5;

    /// Moves 0 to 4 are those of an error-free link, where the timer expires only when the line is empty. Move 5
    /// damages a frame, move 6 is a premature time-out, and moves 7 and 8 lose a message.
    fn play(&mut self, choice: u8) -> bool {
        match choice {
            0 if self.forward.len() < MAX_IN_FLIGHT => self.transmit(),
            1 | 5 => {
                let sent = self.forward.pop_front();
                self.arrive(sent, if choice == 1 { Fcs::Good } else { Fcs::Bad });
            }
            2 if self.reverse.len() < MAX_IN_FLIGHT => self.answer(),
            3 => {
                let sent = self.reverse.pop_front();
                self.arrive(sent, Fcs::Good);
            }
            4 | 6 if self.sender.next_deadline() != Time::NEVER && (choice == 6 || self.forward.is_empty()) => {
                self.sender.on_timeout(Time::ZERO);
                if self.sender.initialising().is_some() {
                    self.flushed = self.sent;
                }
            }
            7 => _ = self.forward.pop_front(),
            8 => _ = self.reverse.pop_front(),
            _ => return false,
        }
        true
    }

    /// The sender must free only frames that were delivered, or that it reported as flushed.
    fn is_safe(&self) -> bool {
        self.is_safe && self.sent - self.sender.outstanding() as u32 <= self.delivered.max(self.flushed)
    }

    fn is_done(&self) -> bool {
        self.sent == FRAMES && self.sender.outstanding() == 0 && self.sender.initialising().is_none()
    }
}

#[test]
fn llr_delivers_each_frame_once_and_in_order_unless_it_says_that_it_flushed_it() {
    let mut sender = llr::Sender::new(llr::Config {
        outstanding: 3 * 64,
        replay_timer: Picos(1),
        data_age: Picos(2),
        replay_limit: 3,
    });
    let mut receiver = llr::Receiver::default();
    receiver.on_init(0);
    sender.on_echo(0);
    let link = LlrLink {
        sender,
        receiver,
        forward: VecDeque::new(),
        reverse: VecDeque::new(),
        echo: None,
        sent: 0,
        delivered: 0,
        flushed: 0,
        is_safe: true,
    };
    assert!(explore(link).unwrap() > 10_000);
}

/// The VC and the length of each frame that the CBFC model sends.
const CBFC_FRAMES: [(usize, u16); 6] = [(0, 128), (1, 64), (0, 65), (0, 64), (1, 192), (0, 192)];

#[derive(Clone, Hash)]
enum CbfcMessage {
    /// A frame, by its index in `CBFC_FRAMES`.
    Frame(usize),
    CcUpdate(Box<[u32; 16]>),
}

/// A CBFC sender and receiver, and the messages in flight between them.
#[derive(Clone, Hash)]
struct CbfcLink {
    sender: cbfc::Sender,
    receiver: cbfc::Receiver,
    forward: VecDeque<CbfcMessage>,
    /// The CF_Updates in flight.
    reverse: VecDeque<[(u8, u16); 2]>,
    /// The VC and the credits of each frame in the receive buffer.
    held: VecDeque<(usize, u32)>,
    sent: usize,
    sends_cc_updates: bool,
    is_safe: bool,
}

impl System for CbfcLink {
    const MOVES: u8 = 8;
    const ERROR_FREE_MOVES: u8 = 6;

    /// Moves 0 to 5 are those of an error-free link, and moves 6 and 7 lose a message.
    fn play(&mut self, choice: u8) -> bool {
        match choice {
            0 if self.forward.len() < MAX_IN_FLIGHT
                && CBFC_FRAMES.get(self.sent).is_some_and(|&(vc, len)| self.sender.charge(vc, len)) =>
            {
                self.forward.push_back(CbfcMessage::Frame(self.sent));
                self.sent += 1;
            }
            1 if self.sends_cc_updates
                && self.forward.iter().all(|message| matches!(message, CbfcMessage::Frame(_))) =>
            {
                self.forward.push_back(CbfcMessage::CcUpdate(self.sender.consumed()));
            }
            2 => match self.forward.pop_front() {
                Some(CbfcMessage::Frame(index)) => {
                    let (vc, len) = CBFC_FRAMES[index];
                    match self.receiver.admit(vc, len) {
                        Some(cost) => self.held.push_back((vc, cost)),
                        None => self.is_safe = false,
                    }
                }
                Some(CbfcMessage::CcUpdate(counts)) => self.is_safe &= self.receiver.on_consumed(&counts),
                None => {}
            },
            3 => {
                if let Some((vc, cost)) = self.held.pop_front() {
                    self.receiver.free(vc, cost);
                }
            }
            // The periodic CF_Update reports both VCs.
            4 if self.reverse.len() < 2 => {
                self.receiver.unreported = 0b11;
                self.reverse.push_back(self.receiver.report());
            }
            5 => {
                for (vc, freed) in self.reverse.pop_front().into_iter().flatten() {
                    self.is_safe &= self.sender.on_freed(vc.into(), freed);
                }
            }
            6 => _ = self.forward.pop_front(),
            7 => _ = self.reverse.pop_front(),
            _ => return false,
        }
        true
    }

    fn is_safe(&self) -> bool {
        self.is_safe
            && (0..2).all(|vc| self.held.iter().filter(|held| held.0 == vc).map(|held| held.1).sum::<u32>() <= 3)
    }

    fn is_done(&self) -> bool {
        self.sent == CBFC_FRAMES.len() && self.sender.in_use == [0; 8]
    }
}

#[test]
fn cbfc_never_overflows_a_buffer_and_deadlocks_only_without_its_consumed_updates() {
    let link = |sends_cc_updates| {
        let grant = cbfc::Grant { credit_size: 64, limits: [3; 8] };
        CbfcLink {
            sender: cbfc::Sender::new(grant),
            receiver: cbfc::Receiver::new(grant),
            forward: VecDeque::new(),
            reverse: VecDeque::new(),
            held: VecDeque::new(),
            sent: 0,
            sends_cc_updates,
            is_safe: true,
        }
    };
    assert!(explore(link(true)).unwrap() > 1000);
    assert_eq!(explore(link(false)).unwrap_err().0, "it can finish");
}
