//! Reliability, availability and serviceability (RAS) of a port whose link can fail. This covers line errors, drop mode
//! and containment (§3.1, §6.7), the reset by the fabric manager, and the work of the port's firmware.

use flitwise_base::coding::Phy;
use flitwise_base::support::bits;
use flitwise_base::units::Time;

use super::Port;
use super::ras::{Ras, TRAILING_NOPS};
use crate::ualink::dl::{self, Dl, Format, Packet, Replay, SlotUse};
use crate::ualink::line::Slot;
use crate::ualink::reconciliation::{Fault, FaultDetector, control_flit};
use crate::ualink::settings::UalinkConfig;
use crate::ualink::upli::{PoisonInjector, Transfer};
use crate::{Counter, Counters, EgressQueues, FULL_RATE, LinkEnd, PortFault, RepairTimer, Transmission};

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
