//! The one type that stands for any of a pod's components in the engine.

use flitwise_base::units::Time;
use flitwise_protocol::Fabric;

use crate::engine::Component;
use crate::pod::audit::Audit;
use crate::pod::endpoint::accelerator::Accelerator;
use crate::pod::message::{Inbox, PodWindow};
use crate::pod::observe::capture::PortCapture;
use crate::pod::observe::statistics::Phase;
use crate::pod::observe::telemetry::PodTelemetry;
use crate::pod::switch::port::SwitchPortNode;
use crate::pod::switch::reducer::Reducer;
use crate::pod::wiring::Wiring;

/// A component of a pod.
///
/// The engine calls `advance` until the workload ends. The run then calls `read_telemetry` and `wind_down`, lets the
/// engine drain the fabric, and ends with `inspect` and `take_captures`.
pub enum Node<F: Fabric> {
    Accelerator(Box<Accelerator<F>>),
    SwitchPort(Box<SwitchPortNode<F>>),
    Reducer(Box<Reducer<F>>),
}

impl<F: Fabric> Component for Node<F> {
    type Inbox = Inbox<F>;
    type Tally = Vec<Phase>;

    fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut PodWindow<F>) -> Time {
        for link in &mut inbox.links {
            link.sort();
        }
        inbox.crossbar.sort();
        inbox.credit_returns.sort();
        inbox.signals.sort();
        match self {
            Self::Accelerator(accelerator) => accelerator.advance(inbox, window),
            Self::SwitchPort(port) => port.advance(inbox, window),
            Self::Reducer(reducer) => reducer.advance(inbox, window),
        }
    }
}

impl<F: Fabric> Node<F> {
    /// Adds the counters and the recordings of the component's ports to `telemetry`.
    pub fn read_telemetry(&self, wiring: &Wiring, telemetry: &mut PodTelemetry) {
        match self {
            Self::Accelerator(accelerator) => accelerator.read_telemetry(telemetry),
            Self::SwitchPort(port) => port.read_telemetry(wiring, telemetry),
            Self::Reducer(_) => {}
        }
    }

    /// Stops all faults, noise and new operations from `at` on, so that the fabric can drain.
    pub fn wind_down(&mut self, at: Time) {
        match self {
            Self::Accelerator(accelerator) => accelerator.wind_down(at),
            Self::SwitchPort(port) => port.wind_down(at),
            Self::Reducer(reducer) => reducer.wind_down(at),
        }
    }

    /// Adds the component's counters, findings and verdicts to `audit`.
    pub fn inspect(&self, audit: &mut Audit) {
        match self {
            Self::Accelerator(accelerator) => accelerator.inspect(audit),
            Self::SwitchPort(port) => port.inspect(audit),
            Self::Reducer(reducer) => reducer.inspect(audit),
        }
    }

    /// Removes what the component has captured of the links on which it sends.
    pub fn take_captures(&mut self) -> Vec<PortCapture> {
        match self {
            Self::Accelerator(accelerator) => accelerator.endpoint.take_captures(),
            Self::SwitchPort(port) => port.take_captures(),
            Self::Reducer(_) => Vec::new(),
        }
    }
}
