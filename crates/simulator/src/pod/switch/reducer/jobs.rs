//! A reducer's books: what its accelerator has asked of a group, and what other reducers have asked of it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::round_robin::RoundRobin;
use crate::engine::Address;
use crate::pod::{Placement, Plan, Wiring, checker, wiring};
use flitwise_base::support::Pool;
use flitwise_base::transaction::{Access, Data, EndpointId, Op, Reduction, Request, Response, Sideband, Status};
use flitwise_base::units::Picos;
use flitwise_protocol::Counters;

/// Loads and stores are answered in order, each apart from the others.
const LOADS: usize = 0;
const STORES: usize = 1;

/// One member's part in a job.
#[derive(Clone, Copy)]
pub struct Part {
    owner: Address,
    queue: usize,
    job: u64,
    place: usize,
}

pub enum Errand {
    Ask(Part, Access, Data),
    Answer(Part, Status, Data),
}

struct Job {
    access: Access,
    sideband: Sideband,
    status: Status,
    reduction: Reduction,
    /// What each member has returned, and how many have yet to answer.
    values: Vec<Data>,
    missing: usize,
}

pub struct Jobs {
    id: EndpointId,
    wires: wiring::SwitchPort,
    wiring: Arc<Wiring>,
    places: Vec<Placement>,
    /// Each with the number of its first.
    open: [(u64, VecDeque<Job>); 2],
    /// The bytes that are free in the reduction table, and the loads that wait for some. The last may overdraw it.
    room: i64,
    held: VecDeque<Request>,
    /// The members that have had posted writes, and nothing since that they must answer.
    unconfirmed: BTreeSet<EndpointId>,
    /// What other reducers want of this one's accelerator: waiting for a tag, and sent. The requesters take
    /// turns, so the order in which members get their sums does not depend on how their requests were packed.
    asked: [RoundRobin<(Part, Access, Data)>; 2],
    sent: Pool<Part>,
    tags: usize,
    turn: usize,
    pub errands: Vec<(Address, Errand)>,
    pub crossbar_delay: Picos,
    /// Load-reduces, multicast stores, and loads that had to wait for the table.
    counts: [u64; 3],
}

impl Jobs {
    pub fn new(plan: &Plan, id: EndpointId, wires: wiring::SwitchPort) -> Self {
        let Plan { hardware, capabilities, .. } = plan;
        let (open, held, unconfirmed, asked, turn, errands, counts) = Default::default();
        Self {
            id,
            wires,
            wiring: Arc::clone(&plan.wiring),
            places: plan.workloads.clone(),
            open,
            room: (hardware.reducers.map_or(0, |reducers| reducers.table.0) / capabilities.links_per_port as u64)
                as i64,
            held,
            unconfirmed,
            asked,
            sent: Pool::new(),
            tags: hardware.outstanding.div_ceil(capabilities.links_per_port as u32).min(capabilities.tags) as usize,
            turn,
            errands,
            crossbar_delay: capabilities.core_delay,
            counts,
        }
    }

    pub fn name(&self) -> String {
        format!("switch {}, the reducer of port {}", self.wires.chip.name, self.wires.number)
    }

    /// From its accelerator.
    pub fn on_request(&mut self, request: Request) {
        if request.access.op == Op::Read && (self.room <= 0 || !self.held.is_empty()) {
            self.counts[2] += 1;
            self.held.push_back(request);
        } else {
            self.start(request);
        }
    }

    fn start(&mut self, Request { access, data, sideband }: Request) {
        let place = self.places.iter().find(|place| place.addresses.contains(&access.address));
        let group = place
            .filter(|_| access.op != Op::Flush)
            .and_then(|place| Some(place.groups.as_ref()?.at(self.id, access.address - place.addresses.start)));
        let (members, reduction) = group.unwrap_or_default();
        let queue = if access.op == Op::Read { LOADS } else { STORES };
        let mut parts: Vec<(EndpointId, Access, Data)> =
            members.iter().map(|&member| (member, access, data.clone())).collect();
        if queue == LOADS {
            self.room -= i64::from(access.len);
        } else if access.posted {
            self.unconfirmed.extend(members);
        } else {
            // Its answer also vouches for the posted writes before it, which may have gone to another group.
            let flush = Access { engine: access.engine, ..Access::new(Op::Flush, 0, 0, 0, 0, 0) };
            let others = std::mem::take(&mut self.unconfirmed).into_iter();
            parts.extend(others.filter(|id| members.binary_search(id).is_err()).map(|id| (id, flush, None)));
        }
        self.counts[queue] += u64::from(group.is_some());

        let (first, jobs) = &mut self.open[queue];
        let (job, missing) = (*first + jobs.len() as u64, parts.len());
        if !access.posted {
            let values = vec![None; if queue == LOADS { missing } else { 0 }];
            jobs.push_back(Job { access, sideband, status: Status::Okay, reduction, values, missing });
        }
        let owner = self.reducer_of(self.id);
        for (place, (member, access, data)) in parts.into_iter().enumerate() {
            let access = Access { source: member, target: member, vc: 0, port: 0, ..access };
            self.errands.push((self.reducer_of(member), Errand::Ask(Part { owner, queue, job, place }, access, data)));
        }
    }

    /// The one in the same lane as this.
    fn reducer_of(&self, member: EndpointId) -> Address {
        let wiring::SwitchPort { chip, ingress, .. } = &self.wires;
        let port = chip.table.route(*ingress, member, || None).expect("every port leads to every accelerator");
        self.wiring.reducer(member, chip.addresses[usize::from(port)])
    }

    pub fn on_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Ask(part, access, data) => self.asked[part.queue].push(part.owner, (part, access, data)),
            Errand::Answer(Part { queue, job, place, .. }, status, data) => {
                let (first, jobs) = &mut self.open[queue];
                let job = &mut jobs[(job - *first) as usize];
                job.missing -= 1;
                job.status = if job.status == Status::Okay { status } else { job.status };
                if queue == LOADS {
                    job.values[place] = data;
                }
            }
        }
    }

    /// For its accelerator, on behalf of another reducer. Loads and stores take turns.
    pub fn poll_request(&mut self) -> Option<(Access, Data)> {
        let has_tag = self.sent.len() < self.tags;
        let can_go = |&queue: &usize| self.asked[queue].front().is_some_and(|(_, access, _)| has_tag || access.posted);
        let queue = [self.turn, 1 - self.turn].into_iter().find(can_go)?;
        self.turn = 1 - queue;
        let (part, access, data) = self.asked[queue].pop()?;
        let tag = if access.posted { 0 } else { self.sent.insert(part) as u16 };
        Some((Access { tag, ..access }, data))
    }

    pub fn on_response(&mut self, Response { tag, status, data, .. }: Response) {
        let part = self.sent[u32::from(tag)];
        self.sent.release(tag.into());
        self.errands.push((part.owner, Errand::Answer(part, status, data)));
    }

    /// For its accelerator, once every member has answered.
    pub fn poll_response(&mut self) -> Option<(Access, Response)> {
        let (first, jobs) = self.open.iter_mut().find(|(_, jobs)| jobs.front().is_some_and(|job| job.missing == 0))?;
        let Job { access, sideband, status, reduction, values, .. } = jobs.pop_front()?;
        *first += 1;
        let whole = |value: &&[u8]| value.len() == usize::from(access.len);
        let values: Option<Vec<&[u8]>> = values.iter().map(|value| value.as_deref().filter(whole)).collect();
        let data = values.filter(|values| !values.is_empty()).map(|values| reduction.combine(&values));
        if access.op == Op::Read {
            self.room += i64::from(access.len);
            while let Some(request) = self.held.pop_front_if(|_| self.room > 0) {
                self.start(request);
            }
        }
        let mut response = Response { tag: access.tag, status, data, sideband };
        checker::seal(&mut response);
        Some((access, response))
    }

    pub fn inspect(&self, counters: &mut Counters, findings: &mut Vec<String>) {
        let names = ["load_reduces", "multicast_stores", "reduction_waits"];
        names.into_iter().zip(self.counts).for_each(|(name, count)| counters.add(name, count));
        if let open @ 1.. = self.held.len() + self.open.iter().map(|(_, jobs)| jobs.len()).sum::<usize>() {
            findings.push(format!("{open} requests still wait for the members of their group"));
        }
    }
}
