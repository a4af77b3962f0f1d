//! Reliability, availability and serviceability (RAS) of a port whose link can fail. This covers line errors, drop mode
//! and containment (§3.1, §6.7), the reset by the fabric manager, and the work of the port's firmware.

use flitwise_base::coding::{Noise, Phy};
use flitwise_base::support::bits;
use flitwise_base::units::{Picos, Time};

use super::Port;
use crate::FULL_RATE;
use crate::ualink::dl::{self, Dl, Format, MessageHandler, Packet, Replay, SlotUse, UART_CHANNEL};
use crate::ualink::line::{Line, Slot};
use crate::ualink::reconciliation::{self, Fault, FaultDetector, control_flit};
use crate::ualink::settings::UalinkConfig;
use crate::ualink::tl;
use crate::ualink::upli::{PoisonInjector, Transfer};
use crate::{Counter, Counters, EgressQueues, LinkEnd, PortFault, RepairTimer, Transmission};

/// The number of NOP flits that are simulated after a loss or a replay. They include an explicit header, which shows
/// the partner any gap, and a fresh Ack. They also outlast the 12 flits for which the partner ignores replay requests.
const TRAILING_NOPS: u32 = 16;

/// The extra state of a port whose link can fail.
#[derive(Clone)]
pub struct Ras {
    noise: Noise,
    /// The real PCS, which a link has at `wire` fidelity and 200G.
    phy: Option<Box<Phy>>,
    fault_detector: FaultDetector,
    repair: RepairTimer,
    /// The configurations with which the TL and the DL start again after a reset.
    tl_config: tl::Config,
    dl_config: dl::Config,
    /// The line with all its lanes working.
    full_width: Line,
    /// The number of NOP flits still to be simulated even though they tell the partner nothing.
    pub(super) trailing_nops: u32,
    /// Whether the partner may be counting flits while it waits for a replay, so that no NOP may be skipped.
    simulates_every_nop: bool,
    /// Whether an error must be contained: the next flit has its CRC inverted, and the link then shuts down.
    must_contain: bool,
    /// The number of transfers whose data is still to be poisoned.
    to_poison: u32,
    /// The rate that the UPLI clock is to have, in units of 50 kHz.
    clock: u16,
    /// The number of words that firmware has yet to write to the UART.
    uart_words: u32,
    /// Whether firmware is to reset the UART.
    resets_uart: bool,
    /// The RAS counters, together with the counts of the TL and the DL from before each reset.
    pub counters: Counters,
}

impl Ras {
    pub fn wind_down(&mut self, at: Time) {
        self.noise.stop(at);
    }
}

impl<F: Format> Port<F> {
    /// Prepares the port for a link that can fail.
    pub(super) fn enable_ras(&mut self, link: LinkEnd, config: &UalinkConfig) {
        let mut dl = config.dl;
        dl.replay.lossy = true;
        self.dl.replay.configure(dl.replay);
        let phy = config.coding.pcs.filter(|_| dl.wire).map(|mode| Box::new(Phy::new(mode, &control_flit(None, true))));
        self.ras = Some(Box::new(Ras {
            noise: link.noise,
            phy,
            fault_detector: FaultDetector::default(),
            repair: RepairTimer::new(config.recovery_delay),
            tl_config: config.tl[link.local.end as usize],
            dl_config: dl,
            full_width: self.line,
            trailing_nops: 0,
            simulates_every_nop: false,
            must_contain: false,
            to_poison: 0,
            clock: FULL_RATE,
            uart_words: 0,
            resets_uart: false,
            counters: Counters::default(),
        }));
    }

    pub(super) fn apply_fault(&mut self, now: Time, port_fault: PortFault) {
        let Some(ras) = &mut self.ras else { return };
        port_fault.apply(now, &mut ras.noise);
        match port_fault {
            PortFault::Errors(_) | PortFault::Disable => {}
            PortFault::Signal(present) => {
                // A PCS that has no signal delivers local faults.
                let flits = [control_flit((!present).then_some(Fault::Local), false); 2];
                self.dl.on_fault(ras.fault_detector.watch(flits.as_flattened()).is_some());
                ras.repair.on_signal(now, present);
            }
            PortFault::Narrow(by, _) => {
                self.line = ras.full_width.narrowed(by);
                self.slot = self.line.catch_up(Slot::default(), now.max(self.slot.start)).0;
                ras.dl_config.replay.watchdog = dl::ACK_TIMEOUT / self.line.flit_time;
                self.dl.replay.configure(ras.dl_config.replay);
            }
            PortFault::Poison(count) => ras.to_poison = ras.to_poison.saturating_add(count),
            PortFault::ParityError => ras.must_contain = !self.dl.is_down(),
            PortFault::Clock(rate) => ras.clock = rate,
            PortFault::Uart(words) => ras.uart_words = ras.uart_words.saturating_add(words),
            PortFault::UartReset => ras.resets_uart = true,
        }
    }

    /// Returns when a port that has nothing to tell its partner must still send a flit, or has other work to do.
    #[inline(never)]
    pub(super) fn ras_deadline(&mut self, waiting: u8) -> Time {
        let Some(ras) = &mut self.ras else { return Time::NEVER };
        let due = if ras.trailing_nops > 0 {
            Time::ZERO
        } else if self.dl.is_down() {
            if waiting == 0 { ras.repair.poll_timeout() } else { Time::ZERO }
        } else if ras.simulates_every_nop || ras.must_contain {
            Time::ZERO
        } else {
            // Even a lost NOP must be simulated, because the partner distrusts the flits that follow it.
            ras.noise.next_loss(self.slot.start).min(self.dl.message_handler().next_deadline())
        };
        due.max(self.slot.start)
    }

    /// Does the work of `transmit` on a link that can fail, where the flit may also be poisoned, corrupted or lost.
    #[inline(never)]
    pub(super) fn transmit_with_ras(
        &mut self,
        now: Time,
        queues: &mut impl EgressQueues<Transfer>,
    ) -> Option<Transmission<Packet<F>>> {
        self.maintain(now, queues);
        if now < self.slot.start || self.poll_timeout(queues.waiting()) > now {
            return None;
        }
        let mut ras = self.ras.take()?;
        let recovering = self.dl.replay.is_recovering();
        let to_poison = ras.to_poison;
        let (mut packet, sent) = self.fill_paced(&mut PoisonInjector { queues, left: &mut ras.to_poison });
        if ras.to_poison < to_poison {
            ras.counters.add(Counter::PoisonedBeats, (to_poison - ras.to_poison).into());
        }
        let lost = self.dl.is_up() && ras.pass_over_line(&mut packet, now, self.line.flit_time);
        if std::mem::take(&mut ras.must_contain) {
            packet.invert_crc();
            self.dl.shut();
        }
        ras.trailing_nops = ras.trailing_nops.saturating_sub(1);
        if self.dl.is_down() {
            ras.go_down(now);
        } else if lost || recovering {
            ras.trailing_nops = ras.trailing_nops.max(TRAILING_NOPS);
            ras.simulates_every_nop = true;
        } else if ras.trailing_nops == 0 && self.dl.is_up() && self.dl.replay.window().unacknowledged() == 0 {
            ras.simulates_every_nop = false;
        }
        self.ras = Some(ras);
        Some(self.launch(packet, sent))
    }

    /// Resets the port if a repair is due. Then it drops all queued transfers if the link is down, or runs the firmware
    /// if the link is up.
    fn maintain(&mut self, now: Time, queues: &mut impl EgressQueues<Transfer>) {
        let Some(mut ras) = self.ras.take() else { return };
        if ras.repair.poll(now) && self.violation.is_none() {
            self.count_layers(&mut ras.counters);
            self.tl.reset(now, ras.tl_config);
            self.dl = Dl::new(ras.dl_config);
            self.epoch = self.epoch.wrapping_add(1);
            self.dl.enable();
            ras.simulates_every_nop = true;
        }
        if self.dl.is_down() {
            ras.go_down(now);
            while let Some(class) = bits(queues.waiting()).next() {
                queues.pop(class, now);
                ras.counters.add(Counter::LinkDownDrops, 1);
            }
        } else if self.dl.is_up() {
            self.dl.with_message_handler(|message_handler| ras.run_firmware(now, message_handler));
        }
        self.ras = Some(ras);
    }

    /// Fills the current slot as `fill_slot` does, but with no more TL flits than pacing allows.
    pub(super) fn fill_paced(&mut self, queues: &mut impl EgressQueues<Transfer>) -> (Packet<F>, SlotUse) {
        let now = self.slot.start;
        let has_work = self.tl.has_work(queues.waiting());
        let tl = &mut self.tl;
        let mut allowance = self.dl.with_message_handler(|message_handler| {
            message_handler.tick(now);
            message_handler.pacing.allowance(F::NET_BYTES)
        });
        self.dl.transmit(self.line.group(self.slot), has_work, |train, wanted| {
            let flits = wanted.min(allowance);
            allowance -= flits;
            tl.fill(now, queues, train, flits) && flits == wanted
        })
    }
}

impl Ras {
    /// Applies a change of clock, and writes to and reads from the UART.
    fn run_firmware(&mut self, now: Time, message_handler: &mut MessageHandler) {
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
    fn go_down(&mut self, now: Time) {
        if !self.repair.is_down() {
            self.repair.on_down(now);
            self.trailing_nops = TRAILING_NOPS;
            self.simulates_every_nop = false;
            self.must_contain = false;
        }
    }

    /// Applies the line's errors to a flit. Returns whether the flit meets more errors than the FEC is meant to
    /// correct.
    fn pass_over_line<F: Format>(&mut self, packet: &mut Packet<F>, now: Time, flit_time: Picos) -> bool {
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
