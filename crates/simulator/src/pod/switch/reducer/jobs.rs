//! A reducer's jobs: what its accelerator has asked of a group, and what other reducers have asked of its accelerator.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use flitwise_base::support::Pool;
use flitwise_base::transaction::{
    Access, Data, EndpointId, Groups, Op, Reduction, Request, Response, Sideband, Status,
};
use flitwise_protocol::{Counter, Counters};

use super::round_robin::RoundRobin;
use crate::engine::Address;
use crate::pod::checker;
use crate::pod::message::{JobKind, JobPart, ReductionMessage};
use crate::pod::wiring::{self, Wiring};

pub struct JobsConfig {
    /// The accelerator that the reducer's port faces.
    pub accelerator: EndpointId,
    pub port: wiring::SwitchPortWiring,
    pub wiring: Arc<Wiring>,
    pub group_ranges: Vec<GroupRange>,
    /// The size of the table that holds the partial results of open load-reduces.
    pub table_bytes: u64,
    /// The most requests to the accelerator that may await a response.
    pub max_tags: usize,
}

/// The addresses of a workload that uses in-network compute, and the groups that they stand for.
pub struct GroupRange {
    pub addresses: Range<u64>,
    pub groups: Arc<dyn Groups>,
}

/// The jobs of one reducer.
///
/// The reducer passes in what arrives with `handle_request`, `handle_response` and `handle_message`. It then calls
/// `poll_response` and `poll_request` until they return `None`, and sends what is in `outbox`.
pub struct Jobs {
    config: JobsConfig,
    loads: JobQueue,
    stores: JobQueue,
    /// The free bytes of the reduction table. The last load to start may overdraw them.
    free_table_bytes: i64,
    /// The loads that wait for room in the reduction table.
    blocked_loads: VecDeque<Request>,
    /// The members that have been sent posted writes, and no request since that they must answer.
    unconfirmed: BTreeSet<EndpointId>,
    /// The other reducers' requests that the accelerator has yet to answer, indexed by tag.
    sent: Pool<JobPart>,
    /// The kind of request that `poll_request` tries first.
    turn: JobKind,
    /// The messages for other reducers, each with its destination.
    pub outbox: Vec<(Address, ReductionMessage)>,
    /// The number of loads that have had to wait for the reduction table.
    table_waits: u64,
}

/// The state that a reducer keeps for each kind of job.
#[derive(Default)]
struct JobQueue {
    /// The accelerator's jobs that have not been answered, oldest first.
    open: VecDeque<Job>,
    /// The number of the first job in `open`.
    first_number: u64,
    /// The other reducers' requests that have yet to go to the accelerator. The requesters take turns, so the order in
    /// which members get their sums does not depend on how their requests were packed.
    requests: RoundRobin<MemberRequest>,
    /// The number of jobs that have been started for a group.
    started: u64,
}

/// A request of the accelerator that awaits the responses of its group's members.
struct Job {
    access: Access,
    sideband: Sideband,
    /// The first failure among the members' responses, if any.
    status: Status,
    reduction: Reduction,
    /// What each member has returned for a load. A store has no entries.
    values: Vec<Data>,
    missing_responses: usize,
}

struct MemberRequest {
    part: JobPart,
    access: Access,
    data: Data,
}

impl Jobs {
    pub fn new(config: JobsConfig) -> Self {
        Self {
            free_table_bytes: config.table_bytes as i64,
            config,
            loads: JobQueue::default(),
            stores: JobQueue::default(),
            blocked_loads: VecDeque::new(),
            unconfirmed: BTreeSet::new(),
            sent: Pool::new(),
            turn: JobKind::Load,
            outbox: Vec::new(),
            table_waits: 0,
        }
    }

    /// The reducer's name in a finding.
    pub fn name(&self) -> String {
        format!("switch {}, the reducer of port {}", self.config.port.switch.name, self.config.port.number)
    }

    /// Takes a request from the reducer's accelerator.
    pub fn handle_request(&mut self, request: Request) {
        if request.access.op == Op::Read && (self.free_table_bytes <= 0 || !self.blocked_loads.is_empty()) {
            self.table_waits += 1;
            self.blocked_loads.push_back(request);
        } else {
            self.start(request);
        }
    }

    /// Takes the accelerator's response to another reducer's request.
    pub fn handle_response(&mut self, Response { tag, status, data, .. }: Response) {
        let part = self.sent[u32::from(tag)];
        self.sent.release(tag.into());
        self.outbox.push((part.requester, ReductionMessage::Response { part, status, data }));
    }

    /// Takes a message from a reducer of the same switch, which may be this one.
    pub fn handle_message(&mut self, message: ReductionMessage) {
        match message {
            ReductionMessage::Request { part, access, data } => {
                self.queue_mut(part.kind).requests.push(part.requester, MemberRequest { part, access, data });
            }
            ReductionMessage::Response { part, status, data } => {
                let queue = self.queue_mut(part.kind);
                let job = &mut queue.open[(part.job - queue.first_number) as usize];
                debug_assert!(job.missing_responses > 0, "a member has answered twice");
                job.missing_responses -= 1;
                if job.status == Status::Okay {
                    job.status = status;
                }
                if part.kind == JobKind::Load {
                    job.values[part.member] = data;
                }
            }
        }
    }

    /// The next request for the accelerator, on behalf of another reducer. Loads and stores take turns.
    pub fn poll_request(&mut self) -> Option<(Access, Data)> {
        let has_free_tag = self.sent.len() < self.config.max_tags;
        let can_send = |&kind: &JobKind| {
            self.queue(kind).requests.front().is_some_and(|request| has_free_tag || request.access.posted)
        };
        let kind = [self.turn, other_kind(self.turn)].into_iter().find(can_send)?;
        self.turn = other_kind(kind);
        let MemberRequest { part, access, data } = self.queue_mut(kind).requests.pop()?;
        let tag = if access.posted { 0 } else { self.sent.insert(part) as u16 };
        Some((Access { tag, ..access }, data))
    }

    /// The next response for the accelerator, with the access that it answers. Every member has answered that job.
    pub fn poll_response(&mut self) -> Option<(Access, Response)> {
        let job = self.loads.pop_finished().or_else(|| self.stores.pop_finished())?;
        let access = job.access;
        if access.op == Op::Read {
            self.free_table_bytes += i64::from(access.len);
            while let Some(request) = self.blocked_loads.pop_front_if(|_| self.free_table_bytes > 0) {
                self.start(request);
            }
        }
        let mut response = Response { tag: access.tag, status: job.status, data: job.reduce(), sideband: job.sideband };
        checker::seal(&mut response);
        Some((access, response))
    }

    pub fn inspect(&self, counters: &mut Counters, findings: &mut Vec<String>) {
        counters.add(Counter::LoadReduces, self.loads.started);
        counters.add(Counter::MulticastStores, self.stores.started);
        counters.add(Counter::ReductionWaits, self.table_waits);
        let open = self.blocked_loads.len() + self.loads.open.len() + self.stores.open.len();
        if open > 0 {
            findings.push(format!("{open} requests still wait for the members of their group"));
        }
    }

    /// Opens a job for a request of the accelerator, and passes the request on to each member of its group.
    fn start(&mut self, Request { access, data, sideband }: Request) {
        let group = self.config.group_of(&access);
        let (members, reduction) = group.unwrap_or_default();
        let kind = if access.op == Op::Read { JobKind::Load } else { JobKind::Store };
        let mut requests: Vec<(EndpointId, Access, Data)> =
            members.iter().map(|&member| (member, access, data.clone())).collect();
        if kind == JobKind::Load {
            self.free_table_bytes -= i64::from(access.len);
        } else if access.posted {
            self.unconfirmed.extend(members);
        } else {
            // The response also confirms the posted writes before this store, which may have gone to another group.
            let flush = Access { engine: access.engine, ..Access::new(Op::Flush, 0, 0, 0, 0, 0) };
            for member in std::mem::take(&mut self.unconfirmed) {
                if members.binary_search(&member).is_err() {
                    requests.push((member, flush, None));
                }
            }
        }

        let has_group = group.is_some();
        let queue = self.queue_mut(kind);
        queue.started += u64::from(has_group);
        let job = queue.first_number + queue.open.len() as u64;
        if !access.posted {
            let missing_responses = requests.len();
            let values = vec![None; if kind == JobKind::Load { missing_responses } else { 0 }];
            queue.open.push_back(Job { access, sideband, status: Status::Okay, reduction, values, missing_responses });
        }

        let requester = self.config.reducer_of(self.config.accelerator);
        for (position, (member, access, data)) in requests.into_iter().enumerate() {
            let part = JobPart { requester, kind, job, member: position };
            let access = Access { source: member, target: member, vc: 0, port: 0, ..access };
            self.outbox.push((self.config.reducer_of(member), ReductionMessage::Request { part, access, data }));
        }
    }

    fn queue(&self, kind: JobKind) -> &JobQueue {
        match kind {
            JobKind::Load => &self.loads,
            JobKind::Store => &self.stores,
        }
    }

    fn queue_mut(&mut self, kind: JobKind) -> &mut JobQueue {
        match kind {
            JobKind::Load => &mut self.loads,
            JobKind::Store => &mut self.stores,
        }
    }
}

impl JobsConfig {
    /// The members of the group that an access addresses, and how their values are reduced. A flush has no group.
    fn group_of(&self, access: &Access) -> Option<(&[EndpointId], Reduction)> {
        if access.op == Op::Flush {
            return None;
        }
        let range = self.group_ranges.iter().find(|range| range.addresses.contains(&access.address))?;
        Some(range.groups.at(self.accelerator, access.address - range.addresses.start))
    }

    /// The reducer of the port to which this reducer's port routes traffic for `member`.
    fn reducer_of(&self, member: EndpointId) -> Address {
        let wiring::SwitchPortWiring { switch, ingress, .. } = &self.port;
        let port = switch.table.route(*ingress, member, || None).expect("every port leads to every accelerator");
        self.wiring.reducer(member, switch.addresses[usize::from(port)])
    }
}

impl JobQueue {
    /// Removes the oldest job, if every member has answered it.
    fn pop_finished(&mut self) -> Option<Job> {
        let job = self.open.pop_front_if(|job| job.missing_responses == 0)?;
        self.first_number += 1;
        Some(job)
    }
}

impl Job {
    /// Combines the members' values, if there are any and every member has returned all of its bytes.
    fn reduce(&self) -> Data {
        let is_whole = |value: &&[u8]| value.len() == usize::from(self.access.len);
        let values: Option<Vec<&[u8]>> = self.values.iter().map(|value| value.as_deref().filter(is_whole)).collect();
        values.filter(|values| !values.is_empty()).map(|values| self.reduction.combine(&values))
    }
}

fn other_kind(kind: JobKind) -> JobKind {
    match kind {
        JobKind::Load => JobKind::Store,
        JobKind::Store => JobKind::Load,
    }
}
