//! A port on a link that can fail: its line's errors, drop mode and containment (§3.1, §6.7), the reset that management
//! calls for, and what its firmware does.

use super::Port;
use crate::FULL_RATE;
use crate::ualink::dl::{self, Dl, Format, Packet, Replay, Sent, UART_CHANNEL};
use crate::ualink::line::{Line, Slot};
use crate::ualink::reconciliation::{self, Fault, Monitor, control_flit};
use crate::ualink::settings::Resolved;
use crate::ualink::tl;
use crate::ualink::upli::{Poisoner, Transfer};
use crate::{Counters, Link, PortFault, Queues, Repair, Transmission};
use flitwise_base::coding::{Noise, Phy};
use flitwise_base::support::bits;
use flitwise_base::units::{Picos, Time};

/// NOP flits to send after a loss or a replay. They include an explicit header, which shows the
/// partner any gap, and a fresh Ack, and they outlast the 12 flits for which it ignores requests.
const LINGER: u32 = 16;

#[derive(Clone)]
pub struct Ras {
    noise: Noise,
    /// At `wire` and 200G.
    phy: Option<Box<Phy>>,
    monitor: Monitor,
    repair: Repair,
    /// To start afresh with. The line has all its lanes.
    layers: (tl::Config, dl::Config, Line),
    pub(super) linger: u32,
    /// The partner may be counting flits while it waits for a replay.
    troubled: bool,
    /// The next flit is the last.
    must_contain: bool,
    to_poison: u32,
    clock: u16,
    /// What firmware has yet to write to the UART, and whether it is to reset it.
    uart_words: u32,
    resets_uart: bool,
    /// With those of the layers before each reset.
    pub counters: Counters,
}

impl Ras {
    pub fn wind_down(&mut self, at: Time) {
        self.noise.stop(at);
    }
}

impl<F: Format> Port<F> {
    pub(super) fn watch_over(&mut self, Link { own, noise, .. }: Link, resolved: &Resolved) {
        let mut dl = resolved.dl;
        dl.replay.lossy = true;
        self.dl.replay.configure(dl.replay);
        let phy =
            resolved.coding.pcs.filter(|_| dl.wire).map(|mode| Box::new(Phy::new(mode, &control_flit(None, true))));
        self.ras = Some(Box::new(Ras {
            noise,
            phy,
            monitor: Monitor::default(),
            repair: Repair::new(resolved.recovery_delay),
            layers: (resolved.tl[own.end as usize], dl, self.line),
            linger: 0,
            troubled: false,
            must_contain: false,
            to_poison: 0,
            clock: FULL_RATE,
            uart_words: 0,
            resets_uart: false,
            counters: Counters::default(),
        }));
    }

    pub(super) fn suffer(&mut self, now: Time, port_fault: PortFault) {
        let Some(ras) = &mut self.ras else { return };
        port_fault.apply(now, &mut ras.noise);
        match port_fault {
            PortFault::Errors(_) | PortFault::Disable => {}
            PortFault::Signal(present) => {
                // A PCS with no signal passes up local faults.
                let flits = [control_flit((!present).then_some(Fault::Local), false); 2];
                self.dl.on_fault(ras.monitor.watch(flits.as_flattened()).is_some());
                ras.repair.on_signal(now, present);
            }
            PortFault::Narrow(by, _) => {
                let (_, dl, line) = &mut ras.layers;
                self.line = line.narrowed(by);
                self.slot = self.line.catch_up(Slot::default(), now.max(self.slot.start)).0;
                dl.replay.watchdog = dl::WATCHDOG / self.line.flit_time;
                self.dl.replay.configure(dl.replay);
            }
            PortFault::Poison(count) => ras.to_poison = ras.to_poison.saturating_add(count),
            PortFault::ParityError => ras.must_contain = !self.dl.is_down(),
            PortFault::Clock(rate) => ras.clock = rate,
            PortFault::Uart(words) => ras.uart_words = ras.uart_words.saturating_add(words),
            PortFault::UartReset => ras.resets_uart = true,
        }
    }

    /// When a port with no news must send all the same, or has other work.
    #[inline(never)]
    pub(super) fn next_for_ras(&mut self, waiting: u8) -> Time {
        let Some(ras) = &mut self.ras else { return Time::NEVER };
        let due = match self.dl.is_down() {
            true if ras.linger == 0 && waiting == 0 => ras.repair.due(),
            // Even a lost NOP matters: for a while after it, the partner distrusts what arrives.
            false if ras.linger == 0 && !ras.troubled && !ras.must_contain => {
                ras.noise.next_loss(self.slot.start).min(self.dl.messenger().due())
            }
            _ => Time::ZERO,
        };
        due.max(self.slot.start)
    }

    #[inline(never)]
    pub(super) fn transmit_with_ras(
        &mut self,
        now: Time,
        queues: &mut impl Queues<Transfer>,
    ) -> Option<Transmission<Packet<F>>> {
        self.tend(now, queues);
        if now < self.slot.start || self.next_transmission(queues.waiting()) > now {
            return None;
        }
        let mut ras = self.ras.take()?;
        let recovering = self.dl.replay.is_recovering();
        let to_poison = ras.to_poison;
        let (mut packet, sent) = self.fill_paced(&mut Poisoner { queues, left: &mut ras.to_poison });
        if ras.to_poison < to_poison {
            ras.counters.add("poisoned_beats", (to_poison - ras.to_poison).into());
        }
        let lost = self.dl.is_up() && ras.pass_over_line(&mut packet, now, self.line.flit_time);
        if std::mem::take(&mut ras.must_contain) {
            packet.invert_crc();
            self.dl.shut();
        }
        ras.linger = ras.linger.saturating_sub(1);
        if self.dl.is_down() {
            ras.go_down(now);
        } else if lost || recovering {
            (ras.linger, ras.troubled) = (ras.linger.max(LINGER), true);
        } else if ras.linger == 0 && self.dl.is_up() && self.dl.replay.window().unacknowledged() == 0 {
            ras.troubled = false;
        }
        self.ras = Some(ras);
        Some(self.launch(packet, sent))
    }

    /// Drop mode, the reset that ends it, and the firmware's turn.
    fn tend(&mut self, now: Time, queues: &mut impl Queues<Transfer>) {
        let Some(mut ras) = self.ras.take() else { return };
        if ras.repair.poll(now) && self.violation.is_none() {
            self.count_layers(&mut ras.counters);
            self.tl.reset(now, ras.layers.0);
            (self.dl, self.epoch) = (Dl::new(ras.layers.1), self.epoch.wrapping_add(1));
            self.dl.enable();
            ras.troubled = true;
        }
        if self.dl.is_down() {
            ras.go_down(now);
            while let Some(class) = bits(queues.waiting()).next() {
                queues.pop(class, now);
                ras.counters.add("link_down_drops", 1);
            }
        } else if self.dl.is_up() {
            self.dl.with_messenger(|messenger| {
                messenger.pacing.change_clock(ras.clock);
                if ras.uart_words > 0 || ras.resets_uart {
                    messenger.request(UART_CHANNEL, true);
                }
                if std::mem::take(&mut ras.resets_uart) {
                    messenger.uart.reset(now);
                    ras.counters.add("uart_resets", 1);
                }
                while ras.uart_words > 0 && messenger.uart.write(ras.uart_words) {
                    ras.uart_words -= 1;
                }
                while messenger.uart.read().is_some() {
                    ras.counters.add("uart_words", 1);
                }
            });
        }
        self.ras = Some(ras);
    }

    pub(super) fn fill_paced(&mut self, queues: &mut impl Queues<Transfer>) -> (Packet<F>, Sent) {
        let (now, has_work, tl) = (self.slot.start, self.tl.has_work(queues.waiting()), &mut self.tl);
        let mut allowance = self.dl.with_messenger(|messenger| {
            messenger.tick(now);
            messenger.pacing.allowance(F::NET_BYTES)
        });
        self.dl.transmit(self.line.group(self.slot), has_work, |train, wanted| {
            let flits = wanted.min(allowance);
            allowance -= flits;
            tl.fill(now, queues, train, flits) && flits == wanted
        })
    }
}

impl Ras {
    /// The first time, the partner must see the Idle flits that follow.
    fn go_down(&mut self, now: Time) {
        if !self.repair.is_down() {
            self.repair.on_down(now);
            (self.linger, self.troubled, self.must_contain) = (LINGER, false, false);
        }
    }

    /// Does to a flit what the line does. Says whether it meets more errors than the FEC is meant to correct.
    fn pass_over_line<F: Format>(&mut self, packet: &mut Packet<F>, now: Time, flit_time: Picos) -> bool {
        let Self { noise, phy, .. } = self;
        let lost = noise.first_loss(now..now + flit_time).is_some();
        let arrives = match (&mut *packet, phy) {
            (Packet::Bytes(bytes, _), Some(phy)) => reconciliation::cross(bytes, phy, noise, now, flit_time),
            // The PCIe flit has its FEC in its own bytes.
            (Packet::Bytes(bytes, _), None) => {
                let flip = |(_, byte, mask): (usize, usize, u16)| bytes[byte] ^= mask as u8;
                noise.errors_at(now, now).map(|errors| errors.into_iter().for_each(flip)).is_some()
            }
            _ => !lost,
        };
        if !arrives {
            *packet = Packet::Garbled;
        }
        lost
    }
}
