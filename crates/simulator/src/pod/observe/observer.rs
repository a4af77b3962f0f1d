//! The one object through which a component makes all of its optional recordings.
//!
//! A component holds an `Option<Box<_>>` of its observer. The option is `None` unless the run captures a link, records
//! a timeline or explains a transaction, so a plain run pays one branch at each point of observation.

use flitwise_base::transaction::{Operation, Sideband, Status};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Fabric, Identity, SwitchUnit, Transmission, Usage, standalone, standalone::OnWire};

use crate::engine::Address;
use crate::pod::observe::capture::PortCapture;
use crate::pod::observe::recording::{OperationSampler, QueueVisit, Recording};
use crate::pod::observe::tap::{Tap, TappedPacket};
use crate::pod::observe::telemetry::PortHistory;

/// A packet that leaves a port, as an observer sees it whatever the fabric.
struct Departure<'a> {
    starts: Time,
    ends: Time,
    arrives: Time,
    to: Address,
    usage: Usage,
    epoch: u8,
    /// Encodes each flit or frame of the packet.
    units: &'a dyn Fn() -> Vec<Option<standalone::WireUnit>>,
    /// Encodes the whole packet, if it may hold part of a transaction.
    bytes: &'a dyn Fn() -> Option<Vec<u8>>,
}

impl Departure<'_> {
    /// Describes a packet that starts to leave at `now` for the component `to`, and shows it to `record`.
    fn show<F: Fabric>(now: Time, to: Address, sent: &Transmission<F::Packet>, record: impl FnOnce(&Departure)) {
        let &Transmission { ref packet, ends, arrives, usage, epoch } = sent;
        let units = &|| packet.units();
        let bytes = &|| F::bytes(packet);
        record(&Departure { starts: now, ends, arrives, to, usage, epoch, units, bytes });
    }

    fn capture(&self, capture: &mut PortCapture) {
        capture.record(self.starts..self.ends, self.epoch, (self.units)());
    }

    /// Records the packet in `tap`. `port` counts from the first port that the tap covers.
    fn tap(&self, tap: &mut Tap, port: usize) {
        if let Some(bytes) = (self.bytes)() {
            tap.on_sent(TappedPacket { port, to: self.to, starts: self.starts, arrives: self.arrives, bytes });
        }
    }
}

/// The optional recordings of one accelerator.
pub struct EndpointObserver {
    /// A capture for each port whose link is captured.
    pub captures: Vec<PortCapture>,
    /// A tap for each stack if the run explains a transaction, and otherwise none.
    pub taps: Vec<Tap>,
    /// A history for each port if the run records a timeline, and otherwise none.
    pub histories: Vec<PortHistory>,
    /// Chooses the operations that a timeline shows.
    pub sampler: Option<OperationSampler>,
}

impl EndpointObserver {
    /// Returns the observer, unless it has nothing to record.
    pub fn if_needed(self) -> Option<Box<Self>> {
        let is_needed = !self.captures.is_empty() || !self.taps.is_empty() || self.sampler.is_some();
        is_needed.then(|| Box::new(self))
    }

    /// Records a packet that starts to leave `port` of the accelerator, which belongs to `stack`.
    #[cold]
    pub fn on_transmit<F: Fabric>(
        &mut self,
        now: Time,
        stack: usize,
        port: usize,
        to: Address,
        transmission: &Transmission<F::Packet>,
    ) {
        Departure::show::<F>(now, to, transmission, |departure| self.on_departure(stack, port, departure));
    }

    fn on_departure(&mut self, stack: usize, port: usize, departure: &Departure) {
        for capture in self.captures.iter_mut().filter(|capture| capture.port == port) {
            departure.capture(capture);
        }
        if let Some(tap) = self.taps.get_mut(stack) {
            departure.tap(tap, port - tap.site.first_port);
        }
        if let Some(history) = self.histories.get_mut(port)
            && departure.usage.total() > 0
        {
            history.bytes.record(departure.ends, departure.usage.total());
        }
    }

    /// Notes that `stack` has passed a request or a response up to the accelerator.
    pub fn on_passed_up(&mut self, now: Time, stack: usize) {
        if let Some(tap) = self.taps.get_mut(stack) {
            tap.on_passed_on(now);
        }
    }

    /// Notes that the accelerator's memory has a response ready for `stack`.
    pub fn on_response_ready(&mut self, now: Time, stack: usize) {
        if let Some(tap) = self.taps.get_mut(stack) {
            tap.on_response_ready(now);
        }
    }

    /// Notes that the originator has taken an operation from a driver, and has given it the number `index`.
    #[cold]
    pub fn on_admitted(&mut self, index: u32, operation: &Operation) {
        if let Some(sampler) = &mut self.sampler {
            sampler.on_admitted(index, operation);
        }
    }

    /// Whether the timeline shows the operation that has the number `index`.
    #[cold]
    pub fn is_sampled(&self, index: u32) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.is_sampled(index))
    }

    /// Notes a response to one of the transactions of the operation `index`.
    #[cold]
    pub fn on_response(&mut self, now: Time, index: u32, sideband: Sideband) {
        if let Some(sampler) = &mut self.sampler {
            sampler.on_response(now, index, sideband);
        }
    }

    /// Notes that the operation `index` has ended.
    #[cold]
    pub fn on_finished(&mut self, now: Time, index: u32, due: Time, status: Status) {
        if let Some(sampler) = &mut self.sampler {
            sampler.on_finished(now, index, due, status);
        }
    }

    /// Adds the sampled operations that have ended.
    pub fn report_operations(&self, recording: &mut Recording) {
        if let Some(sampler) = &self.sampler {
            sampler.report(recording);
        }
    }
}

/// The optional recordings of one switch port.
pub struct SwitchObserver {
    pub capture: Option<PortCapture>,
    pub tap: Option<Tap>,
    /// The port's history, if the run records a timeline.
    pub history: Option<PortHistory>,
    identity: Identity,
    visits: Vec<QueueVisit>,
}

impl SwitchObserver {
    /// Makes the observer of the port `identity`, unless it would have nothing to record.
    pub fn new(
        identity: Identity,
        capture: Option<PortCapture>,
        tap: Option<Tap>,
        history: Option<PortHistory>,
    ) -> Option<Box<Self>> {
        let is_needed = capture.is_some() || tap.is_some() || history.is_some();
        is_needed.then(|| Box::new(Self { capture, tap, history, identity, visits: Vec::new() }))
    }

    /// Records a packet that starts to leave the port.
    #[cold]
    pub fn on_transmit<F: Fabric>(&mut self, now: Time, to: Address, transmission: &Transmission<F::Packet>) {
        Departure::show::<F>(now, to, transmission, |departure| self.on_departure(departure));
    }

    fn on_departure(&mut self, departure: &Departure) {
        if let Some(capture) = &mut self.capture {
            departure.capture(capture);
        }
        if let Some(tap) = &mut self.tap {
            departure.tap(tap, 0);
        }
        if let Some(history) = &mut self.history {
            history.bytes.record(departure.ends, departure.usage.total());
        }
    }

    /// Notes that the port has passed a unit to the crossbar.
    #[cold]
    pub fn on_forward(&mut self, now: Time) {
        if let Some(tap) = &mut self.tap {
            tap.on_passed_on(now);
        }
    }

    /// Notes that `unit` leaves the egress queues after waiting for `waited`, and that `bytes_left` stay in them.
    #[cold]
    pub fn on_dequeue(&mut self, now: Time, waited: Picos, unit: &dyn SwitchUnit, bytes_left: u64) {
        let Some(history) = &mut self.history else { return };
        history.depth.record(now, bytes_left + u64::from(unit.size()));
        let queued = Time(now.0 - waited.0);
        for sideband in unit.sidebands() {
            if sideband.delays.source().is_some() {
                self.visits.push(QueueVisit { sideband, port: self.identity, queued, left: now });
            }
        }
    }

    /// Adds the traced transactions that have passed through the port.
    pub fn report_visits(&self, recording: &mut Recording) {
        recording.visits.extend(&self.visits);
    }
}
