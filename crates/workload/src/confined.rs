//! Confines a workload to a virtual pod. The workload numbers the nodes of that pod from 0, and knows of no others.

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::{
    Access, Data, Driver, DriverCapabilities, EndpointId, Idle, Issued, Op, Operation, Signal, Status,
};
use flitwise_base::units::Time;

use crate::report::WorkloadReport;
use crate::workload::{Workload, WorkloadInfo};

/// A workload whose own node numbers are translated to those of the whole pod.
pub struct Confined {
    pub workload: Box<dyn Workload>,
    /// The number of the virtual pod.
    pub number: u16,
    /// The nodes of the virtual pod, in ascending order.
    pub members: Arc<[EndpointId]>,
}

/// Returns the number that the node `id` has inside the virtual pod, if it is in that pod.
fn local_id(members: &[EndpointId], id: EndpointId) -> Option<EndpointId> {
    members.binary_search(&id).ok().map(|index| index as EndpointId)
}

impl Workload for Confined {
    fn info(&self) -> WorkloadInfo {
        let info = self.workload.info();
        let description = format!("{}; in virtual pod {}", info.description, self.number);
        // The steady traffic would name its nodes by their numbers inside the virtual pod.
        WorkloadInfo { description, steady: None, ..info }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let mut drivers: Vec<Box<dyn Driver>> = Vec::new();
        for (&id, driver) in self.members.iter().zip(self.workload.drivers()) {
            // The accelerators outside the virtual pod take no part.
            drivers.resize_with(id.into(), || Box::new(Idle));
            drivers.push(Box::new(Renumbered { driver, members: Arc::clone(&self.members) }));
        }
        drivers
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        let Some(from) = local_id(&self.members, from) else { return false };
        let Some(to) = local_id(&self.members, to) else { return false };
        self.workload.talks(from, to)
    }

    fn report(&self) -> Option<WorkloadReport> {
        self.workload.report()
    }
}

/// Wraps a driver, and translates the node numbers in all that it sends and receives.
struct Renumbered {
    driver: Box<dyn Driver>,
    members: Arc<[EndpointId]>,
}

impl Renumbered {
    /// Translates an access to the numbers of the virtual pod.
    fn to_local(&self, access: &Access) -> Access {
        let source = local_id(&self.members, access.source).unwrap_or(0);
        let target = local_id(&self.members, access.target).unwrap_or(0);
        Access { source, target, ..*access }
    }

    /// Translates the signals that the driver has just sent to the numbers of the whole pod.
    fn renumber(&self, signals: &mut [Signal]) {
        for signal in signals {
            signal.to = self.members[usize::from(signal.to)];
        }
    }
}

impl Driver for Renumbered {
    fn capabilities(&self) -> DriverCapabilities {
        self.driver.capabilities()
    }

    fn next_deadline(&self) -> Time {
        self.driver.next_deadline()
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        let operation = self.driver.poll(now)?;
        Some(Operation { target: self.members[usize::from(operation.target)], ..operation })
    }

    fn is_exhausted(&self) -> bool {
        self.driver.is_exhausted()
    }

    fn ended_at(&self) -> Time {
        self.driver.ended_at()
    }

    fn is_spinning(&self) -> bool {
        self.driver.is_spinning()
    }

    fn halt(&mut self) {
        self.driver.halt();
    }

    fn on_issued(&mut self, now: Time, label: u32, how: Issued) {
        self.driver.on_issued(now, label, how);
    }

    fn on_completed(&mut self, now: Time, label: u32, status: Status, signals: &mut Vec<Signal>) {
        let earlier = signals.len();
        self.driver.on_completed(now, label, status, signals);
        self.renumber(&mut signals[earlier..]);
    }

    fn on_served(&mut self, now: Time, op: Op, bytes: Range<u64>, signals: &mut Vec<Signal>) {
        let earlier = signals.len();
        self.driver.on_served(now, op, bytes, signals);
        self.renumber(&mut signals[earlier..]);
    }

    fn serve(&mut self, access: &Access, operands: &[u8]) -> Result<Data, Status> {
        self.driver.serve(&self.to_local(access), operands)
    }

    fn operands(&mut self, label: u32, access: &Access) -> Data {
        self.driver.operands(label, &self.to_local(access))
    }

    fn on_data(&mut self, label: u32, address: u64, data: &[u8]) {
        self.driver.on_data(label, address, data);
    }

    fn on_signal(&mut self, now: Time, number: u32) {
        self.driver.on_signal(now, number);
    }

    fn waits_for(&self) -> Option<String> {
        self.driver.waits_for()
    }
}
