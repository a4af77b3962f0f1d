//! One port of a switch as a component: the fabric's port, its egress queues, and its part of the crossbar.

use flitwise_base::support::prefetch;
use flitwise_base::transaction::DelayBreakdown;
use flitwise_base::units::Time;
use flitwise_protocol::{
    CLASSES, Counter, CreditReturn, EgressQueues, Fabric, PortManagement, SwitchCore, SwitchPort, SwitchUnit,
    Transmission,
};

use crate::pod::audit::Audit;
use crate::pod::message::{Forwarded, Inbox, Message, PodWindow, UnitOf};
use crate::pod::observe::capture::PortCapture;
use crate::pod::observe::observer::SwitchObserver;
use crate::pod::observe::telemetry::{PodTelemetry, PortTelemetry, QueueStatistics};
use crate::pod::switch::crossbar::{CrossbarPath, CrossbarPort, OwedCredits};
use crate::pod::switch::egress::Egress;
use crate::pod::switch::faults::FaultInjector;
use crate::pod::wiring::{self, Wiring};

/// One port of a switch.
pub struct SwitchPortNode<F: Fabric> {
    port: F::SwitchPort,
    /// The time when `port` must next advance, unless something arrives first.
    wake: Time,
    egress: Egress<UnitOf<F>>,
    parts: SwitchPortParts,
}

/// The parts of a switch port that do not depend on the fabric's types.
pub struct SwitchPortParts {
    pub crossbar: CrossbarPort,
    /// Only a port that can have or notice a fault has an injector.
    pub faults: Option<Box<FaultInjector>>,
    pub observer: Option<Box<SwitchObserver>>,
}

impl<F: Fabric> SwitchPortNode<F> {
    pub fn new(port: F::SwitchPort, parts: SwitchPortParts) -> Self {
        Self { port, wake: Time::ZERO, egress: Egress::new(), parts }
    }

    /// Handles everything that is due before the end of the window, and returns when there is more to do.
    #[inline(never)]
    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut PodWindow<F>) -> Time {
        prefetch::whole(self);
        F::prefetch(inbox.links[0].upcoming(0), inbox.links[0].upcoming(1));
        let mut previous = Time::NEVER;
        loop {
            // While the port is busy sending, the crossbar's units and credits may as well wait in the inbox.
            let from_crossbar = inbox.crossbar.next_arrival().min(inbox.credit_returns.next_arrival());
            let port_due = self.wake.min(from_crossbar.max(self.port.ready_at()));
            let mut now = port_due.min(inbox.links[0].next_arrival());

            if let Some(faults) = &mut self.parts.faults {
                std::hint::cold_path();
                // A unit's fate depends on the port's state when it arrives, so here it cannot wait in the inbox.
                let fault_due = faults.next_deadline().min(inbox.crossbar.next_arrival());
                now = now.min(fault_due);
                if previous < now {
                    faults.record_health(previous, self.port.health());
                }
                previous = now;
                if fault_due == now && now < window.end {
                    self.apply_faults(now, inbox, window);
                    continue;
                }
            }
            if now >= window.end {
                return now;
            }

            let core = &mut CoreAccess { now, egress: &mut self.egress, parts: &mut self.parts, window };
            let link = &mut inbox.links[0];
            while let Some(packet) = link.pop_due(now) {
                F::prefetch(link.upcoming(0), link.upcoming(1));
                self.wake = self.wake.min(self.port.receive(now, packet, core));
            }
            if port_due.min(self.wake) > now {
                continue;
            }
            core.egress.take_from(now, &mut inbox.crossbar, |_| true);
            while let Some(credit_return) = inbox.credit_returns.pop_due(now) {
                self.port.release(now, credit_return);
            }
            self.wake = self.port.advance(now, core).max(now);

            let crossbar = &mut self.parts.crossbar;
            for &OwedCredits { ingress, leaves, credit_return } in &crossbar.owed {
                let CrossbarPath { to, delay } = crossbar.path_to(ingress);
                window.send(to, leaves + delay, Message::CreditReturn(credit_return));
            }
            crossbar.owed.clear();
        }
    }

    /// Injects the faults that are due, and queues those units from the crossbar that survive them.
    #[inline(never)]
    fn apply_faults(&mut self, now: Time, inbox: &mut Inbox<F>, window: &mut PodWindow<F>) {
        let SwitchPortParts { crossbar, faults: Some(faults), .. } = &mut self.parts else { return };
        if faults.inject_due(now, &mut self.port, &mut crossbar.wiring) {
            self.wake = now;
        }
        self.egress.take_from(now, &mut inbox.crossbar, |forwarded| {
            let is_admitted = self.port.screen(&forwarded.unit, faults.loses_next_unit());
            if is_admitted {
                self.wake = self.wake.min(self.port.ready_at().max(now));
            } else {
                let CrossbarPath { to, delay } = crossbar.path_to(forwarded.ingress);
                window.send(to, now + delay, Message::CreditReturn(forwarded.credit_return));
                faults.count_drop();
            }
            is_admitted
        });
    }

    pub fn wind_down(&mut self, at: Time) {
        self.port.wind_down(at);
        if let Some(faults) = &mut self.parts.faults {
            faults.wind_down(at);
        }
    }

    pub fn read_telemetry(&self, wiring: &Wiring, telemetry: &mut PodTelemetry) {
        self.parts.read_telemetry(&self.port, self.egress.statistics(), wiring, telemetry);
    }

    pub fn inspect(&self, audit: &mut Audit) {
        self.parts.inspect(&self.port, self.egress.waiting() != 0, audit);
    }

    pub fn take_captures(&mut self) -> Vec<PortCapture> {
        Vec::from_iter(self.parts.observer.as_mut().and_then(|observer| observer.capture.take()))
    }
}

impl SwitchPortParts {
    fn read_telemetry(
        &self,
        port: &dyn PortManagement,
        queues: [QueueStatistics; CLASSES],
        wiring: &Wiring,
        telemetry: &mut PodTelemetry,
    ) {
        let far_port = self.crossbar.wiring.far_end.port_address();
        if let Some(port_counters) = port.port_counters().pop() {
            telemetry.ports.push(PortTelemetry {
                port: wiring.identity(wiring.far(far_port)),
                partner: wiring.identity(far_port),
                port_counters,
                queues: Some(queues),
                history: self.observer.as_ref().and_then(|observer| observer.history.clone()),
            });
        }
        if let Some(observer) = &self.observer {
            observer.report_visits(&mut telemetry.recording);
        }
    }

    fn inspect(&self, port: &dyn PortManagement, has_queued_units: bool, audit: &mut Audit) {
        let CrossbarPort { wiring, unroutable, denied, .. } = &self.crossbar;
        if let Some(faults) = &self.faults {
            faults.inspect(audit);
            audit.counters.add(Counter::Denied, *denied);
        }
        port.count(&mut audit.counters);

        let mut findings = Vec::new();
        port.audit(&mut findings);
        if *unroutable > 0 {
            findings.push(format!("dropped {unroutable} units that had no route"));
        }
        if findings.is_empty() && has_queued_units {
            findings.push("still has traffic queued".into());
        }
        if !findings.is_empty() {
            audit.add_findings(&format!("switch {}, port {}", wiring.switch.name, wiring.number), &findings);
        }

        if let Some(SwitchObserver { tap: Some(tap), .. }) = self.observer.as_deref() {
            audit.taps.push(tap.clone());
        }
    }
}

/// The rest of the switch, as the fabric's port sees it at one instant.
struct CoreAccess<'a, 'w, F: Fabric> {
    now: Time,
    egress: &'a mut Egress<UnitOf<F>>,
    parts: &'a mut SwitchPortParts,
    window: &'a mut PodWindow<'w, F>,
}

impl<F: Fabric> CoreAccess<'_, '_, F> {
    /// Drops a unit that has no route. Its issuer gets no response.
    #[cold]
    fn discard(&mut self, unit: UnitOf<F>, credit_return: CreditReturn) {
        let CrossbarPath { to, delay } = self.parts.crossbar.count_discard(unit.destination());
        self.window.send(to, self.now + delay, Message::CreditReturn(credit_return));
    }
}

impl<F: Fabric> EgressQueues<UnitOf<F>> for CoreAccess<'_, '_, F> {
    #[inline(always)]
    fn waiting(&self) -> u8 {
        self.egress.waiting()
    }

    #[inline(always)]
    fn peek(&self, class: usize) -> Option<&UnitOf<F>> {
        self.egress.peek(class)
    }

    fn length(&self, class: usize) -> Option<usize> {
        Some(self.egress.length(class))
    }

    #[inline(always)]
    fn pop(&mut self, class: usize, leaves: Time) -> UnitOf<F> {
        let (Forwarded { mut unit, credit_return, ingress }, waited) = self.egress.pop(self.now, class);
        unit.pass(DelayBreakdown::hop(waited));
        if let Some(observer) = &mut self.parts.observer {
            observer.on_dequeue(self.now, waited, &unit, self.egress.total_depth());
        }
        self.parts.crossbar.owe(ingress, leaves, credit_return);
        unit
    }
}

impl<F: Fabric> SwitchCore<F::Packet, UnitOf<F>> for CoreAccess<'_, '_, F> {
    #[inline(always)]
    fn transmit(&mut self, transmission: Transmission<F::Packet>) {
        let far = self.parts.crossbar.wiring.far_end;
        if let Some(observer) = &mut self.parts.observer {
            observer.on_transmit::<F>(self.now, far.address, &transmission);
        }
        let Transmission { packet, arrives, .. } = transmission;
        self.window.send(far.address, arrives, Message::Link { port: far.port.into(), packet });
    }

    #[inline(always)]
    fn forward(&mut self, unit: UnitOf<F>, credit_return: CreditReturn) {
        if let Some(observer) = &mut self.parts.observer {
            observer.on_forward(self.now);
        }
        let wiring::SwitchPortWiring { switch, number, ingress, .. } = &self.parts.crossbar.wiring;
        let Some(egress_port) = switch.table.route(*ingress, unit.destination(), || unit.flow()) else {
            return self.discard(unit, credit_return);
        };
        let wait = self.parts.crossbar.wait_for_tail(egress_port, || unit.size());
        let message = Message::Crossbar(Forwarded { unit, credit_return, ingress: *number });
        let CrossbarPath { to, delay } = self.parts.crossbar.path_to(egress_port);
        self.window.send(to, self.now + wait + delay, message);
    }

    fn announce(&mut self, unit: &dyn Fn() -> UnitOf<F>) {
        let ingress = self.parts.crossbar.wiring.number;
        for CrossbarPath { to, delay } in self.parts.crossbar.paths_to_local_peers() {
            let forwarded = Forwarded { unit: unit(), credit_return: CreditReturn::default(), ingress };
            self.window.send(to, self.now + delay, Message::Crossbar(forwarded));
        }
    }

    #[inline(always)]
    fn depth(&self, class: usize) -> u32 {
        self.egress.depth(class)
    }
}
