//! The transfers that wait at each source, and the flows that drain them, at the fidelity `flow`.
//!
//! A *transfer* is one outstanding operation, and a *flow* is a chain of transfers to one target that have the same
//! `FlowKey`. Each workload has two queues on each accelerator, one for its writes and one for its reads. A *round* is
//! the transfers that the workload's driver hands over together. They are issued *side by side*, which means that their
//! transactions interleave. A *flag* is a small write that tells a receiver that its data has arrived.
//!
//! A flow's rate is the rate at which its target receives it. The two effects below come before delivery, and both
//! matter to transfers that are not much larger than the tag window, which is the bytes that a source's tags let it
//! have outstanding. The window's *slack* is what it has beyond one round trip of data, and so is the most that can be
//! issued and still wait in a queue.
//!
//! - Transactions are *issued* as long as there are tags, and are sent in that order. Whatever is issued next, even a
//!   flag, waits behind them.
//! - While a target is busy, its source runs ahead into the switch's buffers. A flow that is all in those buffers no
//!   longer needs its source's links.

use std::collections::VecDeque;

use flitwise_base::support::Pool;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

use super::costs::TagWindow;
use super::queue_state::{BYTE_TOLERANCE, Flow, FlowKey, LATE_MARGIN, Ramp, SourceQueue, Waiting};
use super::sharing::{Claim, Sharing};

/// On a link with more flows than this, one flow more or fewer changes little. New rates may then wait for
/// `MAX_RATE_DELAY` of the flow's life, so that many changes share one run of the solver.
const MAX_FLOWS_FOR_PROMPT_RATES: usize = 8;
const MAX_RATE_DELAY: f64 = 0.005;

/// Stands for no flow and for no transfer. It is beyond the end of any table.
const NONE: u32 = u32::MAX;

/// What a queue must know of a transfer.
#[derive(Clone, Copy, Default)]
pub struct TransferSpec {
    pub target: EndpointId,
    pub key: FlowKey,
    /// The bytes that take a share of the links. A flag has none.
    pub size: u64,
    /// Whether the transfer waits for what was issued before it. Small ones, whose order matters to nobody, need not.
    pub waits_its_turn: bool,
    /// Whether the transfer's driver is to be told when it has been issued.
    pub reports_issue: bool,
}

#[derive(Clone, Copy, Default)]
struct QueuedTransfer {
    spec: TransferSpec,
    flow: u32,
    next_in_flow: u32,
}

/// Something that has happened to a transfer.
#[derive(Clone, Copy)]
pub struct Notice {
    pub transfer: u32,
    pub milestone: Milestone,
}

#[derive(Clone, Copy)]
pub enum Milestone {
    /// There are tags for all of the transfer.
    Issued,
    /// The transfer's turn has come, and the caller must make a flow for it with `start_flow`.
    NeedsFlow,
    /// The transfer's turn has come, and it has joined the flow of an earlier one.
    JoinedFlow,
    /// The transfer's last byte is on its last link, or will be after it has waited this long in the switch.
    Delivered { after: Picos },
}

/// All source queues of a run. The caller numbers both the queues and the transfers from zero.
///
/// To give a queue transfers, call `add` for each of those that are issued side by side, and then `end_round`. After
/// any change to a queue, ask `next_deadline`, and call `drain` at that time. Call `update_rates` at `rates_due`. After
/// each of these calls, take all `notices`.
pub struct Queues {
    queues: Vec<SourceQueue>,
    transfers: Vec<QueuedTransfer>,
    flows: Pool<Flow>,
    sharing: Sharing,
    /// The time when the rates must next be worked out.
    pub rates_due: Time,
    pub notices: VecDeque<Notice>,
}

impl Queues {
    pub fn new(queues: usize, links: usize) -> Self {
        Self {
            queues: (0..queues).map(|_| SourceQueue::default()).collect(),
            transfers: Vec::new(),
            flows: Pool::new(),
            sharing: Sharing::new(links),
            rates_due: Time::NEVER,
            notices: VecDeque::new(),
        }
    }

    #[inline]
    pub fn is_empty(&self, queue: usize) -> bool {
        self.queues[queue].accepted == 0.0
    }

    #[inline]
    pub fn is_sending(&self, now: Time, queue: usize) -> bool {
        self.queues[queue].is_sending(now)
    }

    #[inline]
    pub fn is_all_issued(&self, now: Time, queue: usize) -> bool {
        self.queues[queue].is_all_issued(now)
    }

    /// Gives a queue a transfer, whose paths together have `window`.
    #[inline]
    pub fn add(&mut self, now: Time, index: usize, transfer: u32, spec: TransferSpec, window: TagWindow) {
        if self.transfers.len() <= transfer as usize {
            self.transfers.resize(transfer as usize + 1, QueuedTransfer::default());
        }
        self.transfers[transfer as usize] = QueuedTransfer { spec, flow: NONE, next_in_flow: NONE };

        let queue = &mut self.queues[index];
        queue.catch_up(now, &mut self.flows);
        if spec.size > 0 {
            if queue.accepted == 0.0 {
                queue.idle_until = now;
            }
            queue.window = window;
            queue.accepted += spec.size as f64;
            if spec.reports_issue {
                queue.unissued.push(transfer);
            }
        } else if spec.reports_issue {
            self.notices.push_back(Notice { transfer, milestone: Milestone::Issued });
        }

        let bytes_ahead = queue.bytes_issued_earlier(now);
        let is_its_turn = queue.waiting.is_empty() && bytes_ahead <= queue.sent.bytes + BYTE_TOLERANCE;
        if is_its_turn || !spec.waits_its_turn {
            self.launch(index, transfer);
        } else {
            let bytes_ahead = queue.waiting.back().map_or(bytes_ahead, |last| last.bytes_ahead.max(bytes_ahead));
            queue.waiting.push_back(Waiting { transfer, bytes_ahead });
        }
    }

    /// Starts a transfer whose turn has come. It joins the flow that is on its way to its target, unless their keys
    /// differ or the flow's last transfer is still being issued.
    #[inline]
    fn launch(&mut self, index: usize, transfer: u32) {
        let queue = &self.queues[index];
        let spec = self.transfers[transfer as usize].spec;
        let latest = queue.latest_flow.get(spec.target).copied().flatten();
        let can_join = |flow: &Flow| flow.key == spec.key && !queue.unissued.contains(&flow.last);
        let milestone = match latest {
            None if spec.size == 0 => Milestone::Delivered { after: Picos(0) },
            Some(number) if spec.size == 0 => Milestone::Delivered { after: wait_behind(&self.flows[number], queue) },
            Some(number) if can_join(&self.flows[number]) => {
                let flow = &mut self.flows[number];
                flow.end += spec.size as f64;
                self.transfers[flow.last as usize].next_in_flow = transfer;
                self.transfers[transfer as usize].flow = number;
                flow.last = transfer;
                Milestone::JoinedFlow
            }
            _ => Milestone::NeedsFlow,
        };
        self.notices.push_back(Notice { transfer, milestone });
    }

    /// Makes a flow for a transfer. Its rate never exceeds `max_rate`, in bytes per picosecond, and it would last
    /// `duration_alone` picoseconds if it had its links to itself.
    #[inline]
    pub fn start_flow(
        &mut self,
        now: Time,
        index: usize,
        transfer: u32,
        claims: &[Claim],
        max_rate: f64,
        duration_alone: f64,
    ) {
        let spec = self.transfers[transfer as usize].spec;
        let number = self.flows.insert(Flow {
            queue: index,
            target: spec.target,
            key: spec.key,
            first: transfer,
            last: transfer,
            first_end: spec.size as f64,
            end: spec.size as f64,
            sent: Ramp::default(),
            delivered: Ramp::default(),
            spare_rate: spec.waits_its_turn.then_some(0.0),
            is_at_source: true,
            started: now,
        });
        self.transfers[transfer as usize].flow = number;
        let queue = &mut self.queues[index];
        *queue.latest_flow.entry(spec.target) = Some(number);
        queue.flows.push(number);
        self.sharing.add(number, claims, max_rate);
        self.request_rates(now, number, |sharers| duration_alone * sharers as f64);
    }

    /// Asks for new rates because a flow has changed. `life` gives the picoseconds that the flow lasts, from the number
    /// of flows on its busiest link.
    #[inline]
    fn request_rates(&mut self, now: Time, flow: u32, life: impl FnOnce(usize) -> f64) {
        if self.rates_due > now {
            let sharers = self.sharing.max_sharers(flow);
            let delay = if sharers > MAX_FLOWS_FOR_PROMPT_RATES { MAX_RATE_DELAY * life(sharers) } else { 0.0 };
            self.rates_due = self.rates_due.min(now + Picos(delay as u64));
        }
    }

    /// Works out the rates, and lists in `changed` the queues whose `next_deadline` must be asked again.
    pub fn update_rates(&mut self, now: Time, changed: &mut Vec<usize>) {
        self.rates_due = Time::NEVER;
        self.sharing.solve();
        for &number in self.sharing.solved() {
            let flow = &self.flows[number];
            let rate = self.sharing.rate(number);
            let spare_rate = flow.spare_rate.map(|_| self.sharing.spare_rate(number));
            if rate == flow.delivered.rate && spare_rate == flow.spare_rate {
                continue;
            }
            let index = flow.queue;
            let queue = &mut self.queues[index];
            queue.catch_up(now, &mut self.flows);
            let flow = &mut self.flows[number];
            flow.delivered.rate = rate;
            flow.spare_rate = spare_rate;
            if !queue.has_new_rates {
                queue.has_new_rates = true;
                changed.push(index);
            }
        }
        for &index in changed.iter() {
            self.queues[index].has_new_rates = false;
        }
    }

    /// Sets the rates at which a queue's flows are sent, and returns when the queue next needs `drain`. With
    /// `driver_is_blocked`, that includes the time at which all that it holds has been issued.
    #[inline]
    pub fn next_deadline(&mut self, now: Time, index: usize, driver_is_blocked: bool) -> Time {
        let queue = &mut self.queues[index];
        if queue.flows.is_empty() {
            return Time::NEVER;
        }
        queue.catch_up(now, &mut self.flows);
        let driver_is_blocked = driver_is_blocked && !queue.is_all_issued(now);
        if let [only] = queue.flows[..]
            && self.flows[only].delivered.rate == 0.0
        {
            // The flow has yet to be given its first rate.
            return Time::NEVER;
        }
        let deadlines = queue.set_sending_rates(now, &mut self.flows);
        let mut next = deadlines.transfer_ends.min(deadlines.rates_change);
        if let Some(waiting) = queue.waiting.front() {
            next = next.min(queue.sent.reaches(waiting.bytes_ahead, now, LATE_MARGIN));
        }
        // A blocked driver may go on once the backlog fits in the slack. To save an event, it is woken only when the
        // next transfer ends, unless the backlog would by then be under 90% of the slack.
        let backlog_falls_to =
            |share: f64| queue.delivered.reaches(queue.accepted - share * queue.window.slack, now, LATE_MARGIN);
        if !queue.unissued.is_empty() || driver_is_blocked && backlog_falls_to(0.9) < deadlines.transfer_ends {
            next = next.min(backlog_falls_to(1.0));
        }
        let queue = &self.queues[index];
        queue.unissued.iter().map(|&transfer| self.early_issue_time(queue, transfer)).fold(next, Time::min)
    }

    /// Returns the time at which the first transfer of a flow is fully issued, while other flows of its queue may still
    /// be issuing. The flows share the slack in proportion to their rates, and the transfer is issued once its
    /// undelivered bytes fit in its flow's share. For any other transfer, or a queue's only flow, it returns
    /// `Time::NEVER`.
    #[inline]
    fn early_issue_time(&self, queue: &SourceQueue, transfer: u32) -> Time {
        match self.flows.get(self.transfers[transfer as usize].flow) {
            Some(flow) if flow.first == transfer && queue.flows.len() > 1 => {
                let share_of_slack = queue.window.slack * flow.delivered.rate / queue.delivered.rate;
                flow.delivered.reaches(flow.first_end - share_of_slack, queue.updated, 0.0)
            }
            _ => Time::NEVER,
        }
    }

    /// Ends the transfers of a queue that have been delivered, and then ends the round.
    #[inline]
    pub fn drain(&mut self, now: Time, index: usize) {
        self.queues[index].catch_up(now, &mut self.flows);
        let mut position = 0;
        while let Some(&number) = self.queues[index].flows.get(position) {
            let flow = &mut self.flows[number];
            if flow.delivered.bytes < flow.first_end - BYTE_TOLERANCE / 4.0 {
                position += 1;
                continue;
            }
            let transfer = flow.first;
            let unissued = &mut self.queues[index].unissued;
            if let Some(found) = unissued.iter().position(|&other| other == transfer) {
                unissued.remove(found);
                self.notices.push_back(Notice { transfer, milestone: Milestone::Issued });
            }
            self.notices.push_back(Notice { transfer, milestone: Milestone::Delivered { after: Picos(0) } });
            let next = self.transfers[transfer as usize].next_in_flow;
            if next == NONE {
                self.end_flow(now, index, position);
            } else {
                flow.first = next;
                flow.first_end += self.transfers[next as usize].spec.size as f64;
            }
        }
        self.end_round(now, index);
    }

    /// Removes the flow at `position` among those of a queue. Its last transfer has been delivered.
    #[inline]
    fn end_flow(&mut self, now: Time, index: usize, position: usize) {
        let queue = &mut self.queues[index];
        let number = queue.flows.swap_remove(position);
        let flow = &self.flows[number];
        queue.sent.bytes += flow.end - flow.sent.bytes;
        queue.delivered.bytes += flow.end - flow.delivered.bytes;
        queue.ended += flow.end;
        if queue.flows.is_empty() {
            queue.sent.bytes = queue.ended;
            queue.delivered.bytes = queue.ended;
        }
        let latest = queue.latest_flow.entry(flow.target);
        if *latest == Some(number) {
            *latest = None;
        }
        let age = now - flow.started;
        self.request_rates(now, number, |_| age.0 as f64);
        self.sharing.remove(number);
        self.flows.release(number);
    }

    /// Starts the transfers whose turn has come, and issues those for which there are tags. Whatever the queue accepts
    /// later is behind all of them.
    #[inline]
    pub fn end_round(&mut self, now: Time, index: usize) {
        self.queues[index].catch_up(now, &mut self.flows);
        let sent = self.queues[index].sent.bytes + BYTE_TOLERANCE;
        while let Some(waiting) = self.queues[index].waiting.pop_front_if(|waiting| waiting.bytes_ahead <= sent) {
            self.launch(index, waiting.transfer);
        }
        self.update_source_links(now, index);
        self.report_issued(now, index);
        let queue = &mut self.queues[index];
        queue.reset_if_empty(now);
        queue.accepted_before_round = queue.accepted;
    }

    /// Takes the flows that have been sent completely off their source's links, and puts back those that have grown.
    #[inline]
    fn update_source_links(&mut self, now: Time, index: usize) {
        for position in 0..self.queues[index].flows.len() {
            let number = self.queues[index].flows[position];
            let flow = &mut self.flows[number];
            let is_at_source = flow.spare_rate.is_none() || flow.sent.bytes < flow.end - BYTE_TOLERANCE / 4.0;
            if flow.is_at_source != is_at_source {
                flow.is_at_source = is_at_source;
                let age = now - flow.started;
                self.sharing.set_at_source(number, is_at_source);
                self.request_rates(now, number, |_| age.0 as f64);
            }
        }
    }

    #[inline]
    fn report_issued(&mut self, now: Time, index: usize) {
        if self.queues[index].unissued.is_empty() {
            return;
        }
        let is_all_issued = self.is_all_issued(now, index);
        let mut unissued = std::mem::take(&mut self.queues[index].unissued);
        unissued.retain(|&transfer| {
            let is_issued = is_all_issued || self.early_issue_time(&self.queues[index], transfer) <= now;
            if is_issued {
                self.notices.push_back(Notice { transfer, milestone: Milestone::Issued });
            }
            !is_issued
        });
        self.queues[index].unissued = unissued;
    }
}

/// Returns how long a flag waits in the switch behind a flow of its queue to the same target.
#[inline]
fn wait_behind(flow: &Flow, queue: &SourceQueue) -> Picos {
    // A flow that does not wait its turn has no count of what it has sent, so all that it has issued is ahead.
    let bytes_ahead = match flow.spare_rate {
        Some(_) => flow.sent.bytes,
        None => flow.end.min(flow.delivered.bytes + queue.window.slack),
    };
    let wait = (bytes_ahead - flow.delivered.bytes) / flow.delivered.rate;
    if wait.is_finite() { Picos(wait as u64) } else { Picos(0) }
}
