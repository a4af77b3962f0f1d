//! A workload in a virtual pod. It numbers the nodes there from 0, and knows of no others.

use std::ops::Range;
use std::sync::Arc;

use super::{Report, Workload, WorkloadInfo};
use flitwise_base::transaction::{
    Access, Data, Driver, DriverCapabilities, EndpointId, Idle, Issued, Op, Operation, Signal, Status,
};
use flitwise_base::units::Time;

pub struct Confined {
    pub workload: Box<dyn Workload>,
    pub number: u16,
    /// In order.
    pub members: Arc<[EndpointId]>,
}

fn rank(members: &[EndpointId], id: EndpointId) -> Option<EndpointId> {
    members.binary_search(&id).ok().map(|rank| rank as EndpointId)
}

impl Workload for Confined {
    fn info(&self) -> WorkloadInfo {
        let info = self.workload.info();
        WorkloadInfo { description: format!("{}; in virtual pod {}", info.description, self.number), ..info }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let mut all: Vec<Box<dyn Driver>> = Vec::new();
        for (&id, driver) in self.members.iter().zip(self.workload.drivers()) {
            all.resize_with(id.into(), || Box::new(Idle));
            all.push(Box::new(Renumbered { driver, members: Arc::clone(&self.members) }));
        }
        all
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        rank(&self.members, from).zip(rank(&self.members, to)).is_some_and(|(from, to)| self.workload.talks(from, to))
    }

    fn report(&self) -> Option<Report> {
        self.workload.report()
    }
}

struct Renumbered {
    driver: Box<dyn Driver>,
    members: Arc<[EndpointId]>,
}

impl Renumbered {
    fn inward(&self, access: &Access) -> Access {
        let [source, target] = [access.source, access.target].map(|id| rank(&self.members, id).unwrap_or(0));
        Access { source, target, ..*access }
    }

    fn signalling(&mut self, signals: &mut Vec<Signal>, call: impl FnOnce(&mut dyn Driver, &mut Vec<Signal>)) {
        let earlier = signals.len();
        call(&mut *self.driver, signals);
        signals[earlier..].iter_mut().for_each(|signal| signal.to = self.members[usize::from(signal.to)]);
    }
}

impl Driver for Renumbered {
    fn capabilities(&self) -> DriverCapabilities {
        self.driver.capabilities()
    }

    fn next_due(&self) -> Time {
        self.driver.next_due()
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        self.driver
            .poll(now)
            .map(|operation| Operation { target: self.members[usize::from(operation.target)], ..operation })
    }

    fn exhausted(&self) -> bool {
        self.driver.exhausted()
    }

    fn ended(&self) -> Time {
        self.driver.ended()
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
        self.signalling(signals, |driver, signals| driver.on_completed(now, label, status, signals));
    }

    fn on_served(&mut self, now: Time, op: Op, bytes: Range<u64>, signals: &mut Vec<Signal>) {
        self.signalling(signals, |driver, signals| driver.on_served(now, op, bytes, signals));
    }

    fn serve(&mut self, access: &Access, operands: &[u8]) -> Result<Data, Status> {
        self.driver.serve(&self.inward(access), operands)
    }

    fn operands(&mut self, label: u32, access: &Access) -> Data {
        self.driver.operands(label, &self.inward(access))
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
