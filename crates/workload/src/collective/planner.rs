//! Chooses an algorithm, a framing and a number of slices for a collective, as a library does.

use std::sync::Arc;

use flitwise_base::units::Picos;

use super::costs::{Costs, StepCosts};
use super::direct::Direct;
use super::estimate::Estimator;
use super::nccl;
use super::plan::{CollectivePlan, MAX_SLICES_PER_HOP, PlanChoice, ScheduleSource, Slicing, block_bytes, max_slices};
use super::request::PlanRequest;
use super::schedule::Schedule;
use crate::collective_kind::{Algorithm, Collective};
use crate::software::Framing;
use crate::token_exchange::{ExpertGroup, ExpertKernel};

/// Unless `software.chunk` sets the size of a slice, a slice keeps the ports busy for at least this long.
const MIN_SLICE_TIME: Picos = Picos::from_nanos(1300);
/// A slice has at least this many bytes of a block, so that its flag is a small part of it.
const MIN_SLICE_BYTES: u64 = 1024;
/// A plan replaces a simpler one only if its estimate is below this share of the simpler one's.
const IMPROVEMENT_THRESHOLD: f64 = 0.99;
/// The algorithms that `auto` chooses among by default. Of two that are about as fast, the earlier one is taken, since
/// it has fewer transfers.
const DEFAULT_ALGORITHMS: [Algorithm; 4] = [Algorithm::Direct, Algorithm::Ring, Algorithm::Tree, Algorithm::InNetwork];

impl PlanRequest<'_> {
    /// Returns the library's plan for the request, or `None` if the collective has no such algorithm.
    pub fn plan(&self, algorithm: Algorithm) -> Option<CollectivePlan> {
        // A group within one pod has only one level.
        let algorithm = if algorithm == Algorithm::Hierarchical { Algorithm::Auto } else { algorithm };
        let listed = self.software.algorithms.as_deref();
        let algorithms = match algorithm {
            // A library that lists its algorithms still has sends and receives.
            Algorithm::Auto if self.collective.is_point_to_point() && listed.is_some() => &[Algorithm::Direct],
            Algorithm::Auto => listed.unwrap_or(&DEFAULT_ALGORITHMS),
            _ => std::slice::from_ref(&algorithm),
        };
        if let Some(plan) = nccl::plan(self, algorithms) {
            return Some(plan);
        }

        // Only an all-reduce moves fewer bytes with the switch's help, so a library that lists its algorithms runs no
        // other collective in the network.
        let skips_in_network =
            algorithm == Algorithm::Auto && listed.is_some() && self.collective != Collective::AllReduce;
        let mut choices = Vec::new();
        for &candidate in algorithms {
            match candidate {
                Algorithm::InNetwork if skips_in_network => {}
                Algorithm::Direct => {
                    self.add_choices(Algorithm::OneShot, &mut choices);
                    self.add_choices(Algorithm::TwoShot, &mut choices);
                }
                _ => self.add_choices(candidate, &mut choices),
            }
        }
        // Only a ring is sure to do without a route between every pair.
        let lacks_routes = !self.group.is_fully_connected && !self.collective.is_point_to_point();
        if algorithm == Algorithm::Auto && lacks_routes && !algorithms.contains(&Algorithm::Ring) {
            self.add_choices(Algorithm::Ring, &mut choices);
        }
        self.fastest_plan(choices)
    }

    /// Plans the schedule of an MSCCL file, which names its own framing. Only the slices are left to choose.
    pub fn plan_msccl(&self, schedule: Arc<dyn Schedule>, framing: Framing) -> CollectivePlan {
        let choice = PlanChoice { source: ScheduleSource::MscclFile, schedule, framing };
        self.fastest_plan(vec![choice]).expect("every schedule has at least one slicing")
    }

    /// Plans an all-to-all as a dispatch or a combine, which sends to all its peers at once.
    pub fn plan_exchange(&self, kernel: &ExpertKernel) -> CollectivePlan {
        let choice = PlanChoice {
            source: ScheduleSource::ExpertKernel(kernel.direction),
            schedule: Arc::new(Direct::one_shot(self.collective, self.members, false)),
            framing: Framing::Simple,
        };
        let times = kernel.times_of_call(ExpertGroup { ranks: self.members, pods: 1 }, self.size);
        let costs = Costs { launch: Picos(0), thread_blocks: self.members as usize, steps: StepCosts::Experts(times) };
        CollectivePlan::new(choice, self.size, Slicing::Count(1), self.reduction, costs)
    }

    /// Adds an algorithm to `choices` with each framing that it may use, if the collective has that algorithm.
    fn add_choices(&self, algorithm: Algorithm, choices: &mut Vec<PlanChoice>) {
        let Some(schedule) = self.schedule(algorithm) else { return };
        let loads_or_multicasts = match algorithm {
            Algorithm::InNetwork => true,
            Algorithm::OneShot | Algorithm::TwoShot => self.pulls,
            _ => false,
        };
        let framings: &[Framing] = match self.software.framing.unwrap_or(Framing::Simple) {
            // Data that is loaded or multicast has no flags among it.
            _ if loads_or_multicasts => &[Framing::Simple],
            // NCCL's sends have no LL128.
            Framing::Auto if self.collective.is_point_to_point() => &[Framing::Simple, Framing::Ll],
            Framing::Auto => &[Framing::Simple, Framing::Ll128, Framing::Ll],
            framing => &[framing],
        };
        let source = ScheduleSource::BuiltIn(algorithm);
        for &framing in framings {
            choices.push(PlanChoice { source, schedule: Arc::clone(&schedule), framing });
        }
    }

    /// Tries every slicing of every choice, and returns the plan with the best estimate. A plan that lacks a route
    /// is returned only if all do.
    fn fastest_plan(&self, choices: Vec<PlanChoice>) -> Option<CollectivePlan> {
        let mut fastest = None;
        let mut fastest_time = 0.0;
        for choice in choices {
            let shape = choice.schedule.shape();
            let costs = Costs::generic(&shape, choice.source.is_in_network(), choice.framing, self.software);
            let estimator = Estimator::new(self.group, &choice, &costs);
            for slicing in self.slicings(&choice) {
                let plan = CollectivePlan::new(choice.clone(), self.size, slicing, self.reduction, costs);
                let time = estimator.as_ref().map_or(f64::INFINITY, |estimator| estimator.time(&plan));
                if fastest.is_none() || time < fastest_time * IMPROVEMENT_THRESHOLD {
                    fastest = Some(plan);
                    fastest_time = time;
                }
            }
        }
        fastest
    }

    /// Lists the ways of dividing a block into slices that the estimate chooses among.
    fn slicings(&self, choice: &PlanChoice) -> Vec<Slicing> {
        let software = self.software;
        let shape = choice.schedule.shape();
        if shape.collective.is_point_to_point() && !shape.has_explicit_thread_blocks {
            return vec![Slicing::Count(1)];
        }
        let block_bytes = block_bytes(&shape, self.size, self.reduction);
        let in_network = choice.source.is_in_network();
        // In the network, one member's share occupies the links of the whole group.
        let step_blocks =
            u64::from(if in_network { shape.blocks.min(shape.members) } else { shape.blocks_per_message });
        let step_bytes = block_bytes * step_blocks;
        let max_slices = max_slices(&shape).min(block_bytes / MIN_SLICE_BYTES).max(1);
        if let Some(chunk) = software.chunk {
            let thread_blocks =
                if shape.has_explicit_thread_blocks { shape.channels } else { software.thread_blocks() };
            let count = (step_bytes * u64::from(shape.channels)).div_ceil(chunk.0 * u64::from(thread_blocks));
            return vec![Slicing::Count(count.clamp(1, max_slices))];
        }

        let min_step_bytes = ((self.group.rings().link_rate * MIN_SLICE_TIME.0 as f64).round() as u64).max(1);
        let steps_are_free = [software.in_network_step, software.peer_step].iter().flatten().all(|time| time.0 == 0);
        if in_network && shape.collective == Collective::AllReduce && steps_are_free {
            // The loads of one slice overlap the multicast of the slice before, so the time is that of the whole buffer
            // plus one slice. If a larger buffer had smaller slices, it could take less time. The size of a slice
            // therefore never falls as the buffer grows.
            let min_slice_bytes = (min_step_bytes / 2 / step_blocks).max(MIN_SLICE_BYTES);
            return vec![Slicing::Bytes(min_slice_bytes.max(block_bytes.div_ceil(MAX_SLICES_PER_HOP)))];
        }
        let rings = if shape.has_serial_rings { u64::from(shape.channels) } else { 1 };
        let max_power = max_slices.min(rings * step_bytes / min_step_bytes).max(1).ilog2();
        (0..=max_power).map(|power| Slicing::Count(1 << power)).collect()
    }
}
