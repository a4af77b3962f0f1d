//! Synthetic traffic: a pattern of equal operations, in a closed or an open loop.

use serde::{Deserialize, Serialize};

use super::{ADDRESS_SPACE, Context, Settings, Workload};
use crate::support::{Invalid, PeerMap, Rng};
use crate::transaction::{Driver, Id, Op, Operation, Signal};
use crate::units::{Bytes, Picos, Time};

/// The most simulated time that an open loop may be expected to last, far from the end of `Time`.
const LONGEST: Picos = Picos::from_micros(1_000_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// 0 sends to 1.
    Pair,
    /// Every i sends to (i + N/2) mod N.
    Permutation,
    /// Each operation goes to a random peer.
    Uniform,
    /// All send to 0.
    Incast,
    /// Every i sends to i + 1, i + 2 and so on, round and round.
    AllToAll,
}

#[derive(Clone, Copy)]
pub struct Traffic {
    context: Context,
    pattern: Pattern,
    op: Op,
    size: Bytes,
    count: u64,
    address: u64,
    stride: u64,
    outstanding: u64,
    /// In an open loop: the load, and the mean time between operations in picoseconds.
    arrivals: Option<(f64, f64)>,
}

impl Traffic {
    pub fn new(
        given: &Settings,
        used: &mut Settings,
        context: Context,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        let pattern = *used.pattern.insert(given.pattern.unwrap_or(Pattern::Permutation));
        let op = *used.op.insert(given.op.unwrap_or(Op::Write));
        let atomic = matches!(op, Op::Atomic | Op::AtomicNoReturn);
        let size = *used.size.insert(given.size.unwrap_or(Bytes(if atomic { 8 } else { 256 })));
        let count = *used.count.insert(given.count.unwrap_or(10_000));
        let address = used.address.insert(given.address.unwrap_or(Bytes(0))).0;
        let stride = used.stride.insert(given.stride.unwrap_or(size)).0;
        (used.load, used.outstanding) = (given.load, given.outstanding);

        Invalid::unless_within("workload.size", size, Bytes(1)..=Bytes(1 << 40))?;
        Invalid::unless_within("workload.count", count, 1..=(ADDRESS_SPACE >> 4) / size.0.max(stride))?;
        let outstanding =
            Invalid::unless_within("workload.outstanding", given.outstanding.unwrap_or(1 << 32), 1..=1 << 32)?;
        if atomic {
            if size.0 > 64 || !size.0.is_power_of_two() {
                let remedy = "choose 1B, 2B, 4B or 8B, or a vector of 8 B elements: 16B, 32B or 64B";
                return Err(Invalid::new("workload.size", format!("an atomic cannot be {size}"), remedy));
            }
            for (key, value) in [("workload.address", address), ("workload.stride", stride)] {
                if !value.is_multiple_of(size.0) {
                    return Err(Invalid::new(key, "an atomic must be aligned", format!("choose a multiple of {size}")));
                }
            }
        }

        let mut arrivals = None;
        if let Some(load) = given.load {
            let gap = size.0 as f64 * 8e12 / (load * context.rate.0 as f64);
            if !(load > 0.0 && load <= 10.0) {
                let remedy = "choose a share of the port rates above 0 and at most 10, such as 0.5 for 50%";
                return Err(Invalid::new("workload.load", format!("{load} is out of range"), remedy));
            }
            if gap * count as f64 > LONGEST.0 as f64 {
                let cause = "at this load the operations would take more than 1000 s to arrive";
                return Err(Invalid::new("workload.load", cause, "raise it, or lower `workload.count`"));
            }
            if load > 1.0 {
                warnings
                    .push(format!("`workload.load` is {load} times the port rates, so latency grows with the count"));
            }
            arrivals = Some((load, gap));
        }
        Ok(Self { context, pattern, op, size, count, address, stride, outstanding, arrivals })
    }

    fn sends(&self, id: Id) -> bool {
        match self.pattern {
            Pattern::Pair => id == 0,
            Pattern::Incast => id != 0,
            _ => true,
        }
    }
}

impl Workload for Traffic {
    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let driver = |id| {
            let mut sender = Sender {
                traffic: *self,
                id,
                rng: Rng::new(self.context.seed, &[Rng::WORKLOAD, id.into()]),
                sent: if self.sends(id) { 0 } else { self.count },
                in_flight: 0,
                due: Time::ZERO,
                sent_to: PeerMap::default(),
            };
            sender.draw_arrival();
            Box::new(sender) as Box<dyn Driver>
        };
        (0..self.context.accelerators).map(driver).collect()
    }

    fn payload(&self) -> Bytes {
        Bytes((0..self.context.accelerators).filter(|&id| self.sends(id)).count() as u64 * self.count * self.size.0)
    }

    fn operation_size(&self) -> Bytes {
        self.size
    }

    fn describe(&self) -> String {
        let pattern = ["pair", "permutation", "uniform", "incast", "all-to-all"][self.pattern as usize];
        let op = ["read", "write", "atomic", "atomic without return"][self.op as usize];
        let load = self.arrivals.map_or(String::new(), |(load, _)| format!(", at load {load}"));
        format!("{pattern} traffic: {} x {} {op} from each sender{load}", self.count, self.size)
    }
}

struct Sender {
    traffic: Traffic,
    id: Id,
    rng: Rng,
    sent: u64,
    in_flight: u64,
    due: Time,
    /// Addresses run on separately for each target.
    sent_to: PeerMap<u64>,
}

impl Sender {
    fn draw_arrival(&mut self) {
        if let Some((_, gap)) = self.traffic.arrivals {
            self.due += Picos(self.rng.exponential(gap).round() as u64);
        }
    }
}

impl Driver for Sender {
    fn next_due(&self) -> Time {
        if self.exhausted() || self.in_flight == self.traffic.outstanding { Time::NEVER } else { self.due }
    }

    fn poll(&mut self) -> Operation {
        let Traffic { context, pattern, op, size, address, stride, arrivals, .. } = self.traffic;
        let peers = u64::from(context.accelerators - 1);
        let ahead = match pattern {
            Pattern::Pair => 1,
            Pattern::Permutation => context.accelerators / 2,
            Pattern::Uniform => 1 + self.rng.below(peers) as Id,
            Pattern::Incast => context.accelerators - self.id,
            Pattern::AllToAll => 1 + (self.sent % peers) as Id,
        };
        let target = (self.id + ahead) % context.accelerators;
        let earlier = self.sent_to.entry(target);
        let (address, due) = (address + *earlier * stride, arrivals.map(|_| self.due));
        (*earlier, self.sent, self.in_flight) = (*earlier + 1, self.sent + 1, self.in_flight + 1);
        self.draw_arrival();
        Operation { op, target, address, size: size.0, due, phase: 0, label: 0 }
    }

    fn exhausted(&self) -> bool {
        self.sent == self.traffic.count
    }

    fn on_completed(&mut self, _label: u32, _succeeded: bool, _signals: &mut Vec<Signal>) {
        self.in_flight -= 1;
    }
}
