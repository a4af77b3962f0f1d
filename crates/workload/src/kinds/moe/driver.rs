//! The driver of one rank of a mixture-of-experts layer within a pod.

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::{Driver, DriverCapabilities, EndpointId, MemoryRole, Op, Operation, Signal};
use flitwise_base::units::Time;

use super::layer::{FLAG_PHASE, Layer, Operations};
use crate::token_exchange::{Direction, KernelTimes};

/// Holds back the combine until every other rank has flagged the end of its dispatch.
///
/// In each exchange, the tokens go as fast as the ports take them once the kernel has been launched. The flags wait
/// until the cores could have done their work.
pub struct MoeDriver {
    next_operation: Option<Operation>,
    later_operations: Operations,
    dispatch: KernelTimes,
    combine: KernelTimes,
    /// The addresses of the flags that end the other ranks' dispatches.
    dispatch_flags: Range<u64>,
    /// The number of those flags that have not been raised yet.
    awaited_flags: EndpointId,
    /// The end of the dispatch, once it is known.
    combine_start: Option<Time>,
}

impl MoeDriver {
    pub fn new(layer: &Arc<Layer>, rank: EndpointId) -> Self {
        let mut operations =
            layer.operations(Direction::Dispatch, rank).chain(layer.operations(Direction::Combine, rank));
        let mut driver = Self {
            next_operation: operations.next(),
            later_operations: Box::new(operations),
            dispatch: layer.times(Direction::Dispatch, rank),
            combine: layer.times(Direction::Combine, rank),
            dispatch_flags: layer.flag_region(Direction::Dispatch),
            awaited_flags: layer.config.context.accelerators - 1,
            combine_start: None,
        };
        driver.end_dispatch_if_flagged(Time::ZERO);
        driver
    }

    fn dispatch_work_end(&self) -> Time {
        Time::ZERO + self.dispatch.before + self.dispatch.work
    }

    fn combine_work_end(&self) -> Option<Time> {
        self.combine_start.map(|start| start + self.combine.before + self.combine.work)
    }

    fn end_dispatch_if_flagged(&mut self, now: Time) {
        if self.awaited_flags == 0 {
            self.combine_start = Some(now.max(self.dispatch_work_end()) + self.dispatch.after);
        }
    }
}

impl Driver for MoeDriver {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { fences: true, role: MemoryRole::Watcher, ..DriverCapabilities::default() }
    }

    fn next_deadline(&self) -> Time {
        let Some(Operation { phase, address, .. }) = self.next_operation else { return Time::NEVER };
        if phase == Direction::Combine as u8 {
            self.combine_start.map_or(Time::NEVER, |start| start + self.combine.before)
        } else if phase != FLAG_PHASE {
            Time::ZERO + self.dispatch.before
        } else if self.dispatch_flags.contains(&address) {
            self.dispatch_work_end()
        } else {
            self.combine_work_end().unwrap_or(Time::NEVER)
        }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let operation = self.next_operation?;
        self.next_operation = self.later_operations.next();
        // The latency of a token counts from the start of its exchange. That of a fence or a flag counts from its
        // issue.
        let due = match operation.phase {
            phase if phase == Direction::Dispatch as u8 => Some(Time::ZERO),
            phase if phase == Direction::Combine as u8 => self.combine_start,
            _ => None,
        };
        Some(Operation { due, ..operation })
    }

    fn is_exhausted(&self) -> bool {
        self.next_operation.is_none()
    }

    fn ended_at(&self) -> Time {
        self.combine_work_end().unwrap_or_default()
    }

    fn on_served(&mut self, now: Time, _op: Op, addresses: Range<u64>, _signals: &mut Vec<Signal>) {
        if self.dispatch_flags.contains(&addresses.start) {
            self.awaited_flags = self.awaited_flags.saturating_sub(1);
            self.end_dispatch_if_flagged(now);
        }
    }

    fn waits_for(&self) -> Option<String> {
        (self.awaited_flags > 0).then(|| format!("the flags of {} ranks before it can combine", self.awaited_flags))
    }
}
