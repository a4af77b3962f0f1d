//! Model checks of LLR and CBFC: the real ends, with every order of events and any number of losses.

use std::collections::VecDeque;

use super::frame::Fcs;
use super::llr::Status;
use super::{cbfc, llr};
use crate::exhaustive::{System, explore};
use flitwise_base::units::{Picos, Time};

/// Of each line.
const IN_FLIGHT: usize = 3;
const FRAMES: u32 = 4;

#[derive(Clone, Copy, Hash)]
enum Sent {
    Frame { seq: u32, number: u32 },
    Init(u32),
    Echo(u32),
    Feedback { seq: u32, nack: bool },
}

#[derive(Clone, Hash)]
struct Retry {
    sender: llr::Sender<u32>,
    receiver: llr::Receiver,
    out: VecDeque<Sent>,
    back: VecDeque<Sent>,
    echo: Option<u32>,
    sent: u32,
    /// Frames below the first have been delivered or passed over, and those below the second given up by a flush.
    delivered: u32,
    flushed: u32,
    is_safe: bool,
}

impl Retry {
    fn transmit(&mut self) {
        let frame = |(seq, number)| Sent::Frame { seq, number };
        let next = self.sender.initialising().map(Sent::Init).or_else(|| self.sender.resend(Time::ZERO).map(frame));
        self.out.extend(next.or_else(|| {
            let number = (self.sent < FRAMES && self.sender.has_room()).then_some(self.sent)?;
            self.sent += 1;
            Some(frame((self.sender.send(Time::ZERO, number, 64), number)))
        }));
    }

    fn answer(&mut self) {
        let (seq, status) = (self.receiver.last_received(), self.receiver.status);
        match self.echo.take() {
            Some(seq) => self.back.push_back(Sent::Echo(seq)),
            None if status == Status::SendAcks => self.back.push_back(Sent::Feedback { seq, nack: false }),
            None if status == Status::SendNack => {
                self.receiver.status = Status::NackSent;
                self.back.push_back(Sent::Feedback { seq, nack: true });
            }
            None => {}
        }
    }

    fn arrive(&mut self, sent: Option<Sent>, fcs: Fcs) {
        match sent {
            Some(Sent::Frame { seq, number }) if self.receiver.receive(seq, fcs) => {
                self.is_safe &= number == self.delivered || number > self.delivered && number <= self.flushed;
                self.delivered = number + 1;
            }
            Some(Sent::Init(seq)) if fcs != Fcs::Bad => {
                self.receiver.on_init(seq);
                self.echo = Some(seq);
            }
            Some(Sent::Echo(seq)) => self.sender.on_echo(seq),
            Some(Sent::Feedback { seq, nack }) => self.sender.on_feedback(Time::ZERO, seq, nack),
            _ => {}
        }
    }
}

impl System for Retry {
    const MOVES: u8 = 9;
    const SOUND_MOVES: u8 = 5;

    /// On a sound link the timer waits for the line to empty.
    fn play(&mut self, choice: u8) -> bool {
        match choice {
            0 if self.out.len() < IN_FLIGHT => self.transmit(),
            1 | 5 => {
                let sent = self.out.pop_front();
                self.arrive(sent, if choice == 1 { Fcs::Good } else { Fcs::Bad });
            }
            2 if self.back.len() < IN_FLIGHT => self.answer(),
            3 => {
                let sent = self.back.pop_front();
                self.arrive(sent, Fcs::Good);
            }
            4 | 6 if self.sender.timeout() != Time::NEVER && (choice == 6 || self.out.is_empty()) => {
                self.sender.on_timeout(Time::ZERO);
                self.flushed = if self.sender.initialising().is_some() { self.sent } else { self.flushed };
            }
            7 => _ = self.out.pop_front(),
            8 => _ = self.back.pop_front(),
            _ => return false,
        }
        true
    }

    /// It frees no frame that is neither delivered nor given up in the open.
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
    let (mut receiver, (out, back, echo, sent, delivered, flushed)) = (llr::Receiver::default(), Default::default());
    receiver.on_init(0);
    sender.on_echo(0);
    assert!(
        explore(Retry { sender, receiver, out, back, echo, sent, delivered, flushed, is_safe: true }).unwrap() > 10_000
    );
}

/// Each with its VC and its length.
const LOADS: [(usize, u16); 6] = [(0, 128), (1, 64), (0, 65), (0, 64), (1, 192), (0, 192)];

#[derive(Clone, Hash)]
struct Credit {
    sender: cbfc::Sender,
    receiver: cbfc::Receiver,
    /// A frame, by its place in `LOADS`, or a CC_Update.
    out: VecDeque<Result<usize, Box<[u32; 16]>>>,
    back: VecDeque<[(u8, u16); 2]>,
    held: VecDeque<(usize, u32)>,
    sent: usize,
    /// Whether it sends CC_Updates.
    heals: bool,
    is_safe: bool,
}

impl System for Credit {
    const MOVES: u8 = 8;
    const SOUND_MOVES: u8 = 6;

    fn play(&mut self, choice: u8) -> bool {
        match choice {
            0 if self.out.len() < IN_FLIGHT
                && LOADS.get(self.sent).is_some_and(|&(vc, len)| self.sender.charge(vc, len)) =>
            {
                self.out.push_back(Ok(self.sent));
                self.sent += 1;
            }
            1 if self.heals && self.out.iter().all(Result::is_ok) => self.out.push_back(Err(self.sender.consumed())),
            2 => match self.out.pop_front() {
                Some(Ok(index)) => {
                    let ((vc, len), receiver) = (LOADS[index], &mut self.receiver);
                    self.is_safe &= receiver.admit(vc, len).map(|cost| self.held.push_back((vc, cost))).is_some();
                }
                Some(Err(counts)) => self.is_safe &= self.receiver.on_consumed(&counts),
                None => {}
            },
            3 => self.held.pop_front().into_iter().for_each(|(vc, cost)| self.receiver.free(vc, cost)),
            // The periodic update, which names both VCs.
            4 if self.back.len() < 2 => {
                self.receiver.unreported = 0b11;
                self.back.push_back(self.receiver.report());
            }
            5 => self
                .back
                .pop_front()
                .into_iter()
                .flatten()
                .for_each(|(vc, freed)| self.is_safe &= self.sender.on_freed(vc.into(), freed)),
            6 => _ = self.out.pop_front(),
            7 => _ = self.back.pop_front(),
            _ => return false,
        }
        true
    }

    fn is_safe(&self) -> bool {
        self.is_safe
            && (0..2).all(|vc| self.held.iter().filter(|held| held.0 == vc).map(|held| held.1).sum::<u32>() <= 3)
    }

    fn is_done(&self) -> bool {
        self.sent == LOADS.len() && self.sender.in_use == [0; 8]
    }
}

#[test]
fn cbfc_never_overflows_a_buffer_and_deadlocks_only_without_its_consumed_updates() {
    let link = |heals| {
        let (grant, (out, back, held, sent)) = (cbfc::Grant { credit_size: 64, limits: [3; 8] }, Default::default());
        Credit {
            sender: cbfc::Sender::new(grant),
            receiver: cbfc::Receiver::new(grant),
            out,
            back,
            held,
            sent,
            heals,
            is_safe: true,
        }
    };
    assert!(explore(link(true)).unwrap() > 1000);
    assert_eq!(explore(link(false)).unwrap_err().0, "it can finish");
}
