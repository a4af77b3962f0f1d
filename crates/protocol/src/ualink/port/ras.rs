//! The state that a port keeps for reliability, availability and serviceability (RAS), with its line and its firmware.

use flitwise_base::coding::{Noise, Phy};
use flitwise_base::units::{Picos, Time};

use crate::ualink::dl::{self, Format, MessageHandler, Packet, UART_CHANNEL};
use crate::ualink::line::Line;
use crate::ualink::reconciliation::{self, FaultDetector};
use crate::ualink::tl;
use crate::{Counter, Counters, RepairTimer};

/// The number of NOP flits that are simulated after a loss or a replay. They include an explicit header, which shows
/// the partner any gap, and a fresh Ack. They also outlast the 12 flits for which the partner ignores replay requests.
pub(super) const TRAILING_NOPS: u32 = 16;

/// The extra state of a port whose link can fail.
#[derive(Clone)]
pub struct Ras {
    pub(super) noise: Noise,
    /// The real PCS, which a link has at `wire` fidelity and 200G.
    pub(super) phy: Option<Box<Phy>>,
    pub(super) fault_detector: FaultDetector,
    pub(super) repair: RepairTimer,
    /// The configurations with which the TL and the DL start again after a reset.
    pub(super) tl_config: tl::Config,
    pub(super) dl_config: dl::Config,
    /// The line with all its lanes working.
    pub(super) full_width: Line,
    /// The number of NOP flits still to be simulated even though they tell the partner nothing.
    pub(super) trailing_nops: u32,
    /// Whether the partner may be counting flits while it waits for a replay, so that no NOP may be skipped.
    pub(super) simulates_every_nop: bool,
    /// Whether an error must be contained: the next flit has its CRC inverted, and the link then shuts down.
    pub(super) must_contain: bool,
    /// The number of transfers whose data is still to be poisoned.
    pub(super) to_poison: u32,
    /// The rate that the UPLI clock is to have, in units of 50 kHz.
    pub(super) clock: u16,
    /// The number of words that firmware has yet to write to the UART.
    pub(super) uart_words: u32,
    /// Whether firmware is to reset the UART.
    pub(super) resets_uart: bool,
    /// The RAS counters, together with the counts of the TL and the DL from before each reset.
    pub counters: Counters,
}

impl Ras {
    pub fn wind_down(&mut self, at: Time) {
        self.noise.stop(at);
    }

    /// Applies a change of clock, and writes to and reads from the UART.
    pub(super) fn run_firmware(&mut self, now: Time, message_handler: &mut MessageHandler) {
        message_handler.pacing.change_clock(self.clock);
        if self.uart_words > 0 || self.resets_uart {
            message_handler.request(UART_CHANNEL, true);
        }
        if std::mem::take(&mut self.resets_uart) {
            message_handler.uart.reset(now);
            self.counters.add(Counter::UartResets, 1);
        }
        while self.uart_words > 0 && message_handler.uart.write(self.uart_words) {
            self.uart_words -= 1;
        }
        while message_handler.uart.read().is_some() {
            self.counters.add(Counter::UartWords, 1);
        }
    }

    /// Notes that the link is down. If it has only just gone down, the Idle flits that follow are simulated, so that
    /// the partner sees them.
    pub(super) fn go_down(&mut self, now: Time) {
        if !self.repair.is_down() {
            self.repair.on_down(now);
            self.trailing_nops = TRAILING_NOPS;
            self.simulates_every_nop = false;
            self.must_contain = false;
        }
    }

    /// Applies the line's errors to a flit. Returns whether the flit meets more errors than the FEC is meant to
    /// correct.
    pub(super) fn pass_over_line<F: Format>(&mut self, packet: &mut Packet<F>, now: Time, flit_time: Picos) -> bool {
        let Self { noise, phy, .. } = self;
        let lost = noise.first_loss(now..now + flit_time).is_some();
        let arrives = match (&mut *packet, phy) {
            (Packet::Bytes(bytes, _), Some(phy)) => reconciliation::cross(bytes, phy, noise, now, flit_time),
            // The PCIe flit carries its FEC in its own bytes, so the errors are left for the receiver to correct.
            (Packet::Bytes(bytes, _), None) => match noise.errors_at(now, now) {
                Some(errors) => {
                    for error in errors {
                        bytes[error.symbol] ^= error.mask as u8;
                    }
                    true
                }
                None => false,
            },
            _ => !lost,
        };
        if !arrives {
            *packet = Packet::Garbled;
        }
        lost
    }
}
