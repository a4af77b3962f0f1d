//! Finds how much each kind of communication lengthens a job's step.
//!
//! A call that runs while a rank is idle need not have delayed anything: a reduction of gradients often hides in a
//! pipeline's bubble. So the graph is run again without a fabric, first with calls that take no time, and then with the
//! measured times for one more kind of call in each round.

use flitwise_base::units::{Picos, Time};

use super::analysis::Analysis;
use super::builder::Graph;
use super::dry_run::{ClassCall, DryRun};
use super::layout::RunLayout;
use crate::job::{Purpose, StepSplit};

impl Graph {
    /// Says what a group communicates for. A graph whose calls all have purposes reports a [`StepSplit`].
    pub fn set_purpose(&mut self, group: u32, purpose: Purpose) {
        self.job_purposes.insert(group, purpose);
    }
}

impl Analysis {
    /// Divides a run that ended at `end`, and whose mean rank computed for `compute_ns`.
    pub(super) fn split(&self, layout: &RunLayout, compute_ns: f64, end: Time) -> Option<StepSplit> {
        let graph = &layout.planned.graph;
        if graph.job_purposes.is_empty() && !layout.classes.groups.is_empty() {
            return None;
        }
        let purposes = Vec::from_iter(layout.classes.groups.iter().map(|class| graph.job_purposes[&class.example]));
        let end_ns = end.since_start().as_nanos();
        // This gives the end of a run in which only the calls up to a purpose take time.
        let end_with = |last_purpose: Option<Purpose>| {
            let time_of_call = |call: ClassCall| match Some(purposes[call.group_class as usize]) <= last_purpose {
                true => self.mean_time(layout, call),
                false => Picos(0),
            };
            let end = DryRun::new(graph, &layout.classes, Some(&time_of_call), false).run(|_, _| {});
            end.since_start().as_nanos()
        };

        let mut reached_ns = end_with(None).min(end_ns);
        let mut split =
            StepSplit { compute: compute_ns, bubble: (reached_ns - compute_ns).max(0.0), ..StepSplit::default() };
        let mut present = Purpose::ALL.into_iter().filter(|purpose| purposes.contains(purpose)).peekable();
        while let Some(purpose) = present.next() {
            let is_last = present.peek().is_none();
            let next_ns = if is_last { end_ns } else { end_with(Some(purpose)).clamp(reached_ns, end_ns) };
            *split.exposed_mut(purpose) = next_ns - reached_ns;
            reached_ns = next_ns;
        }
        Some(split)
    }

    /// Returns the mean time of the calls that are like this one.
    fn mean_time(&self, layout: &RunLayout, ClassCall { group_class, position }: ClassCall) -> Picos {
        let times = self.groups[group_class as usize].times[layout.calls(group_class).kind(position)];
        Picos((times.total_picos / u128::from(times.count.max(1))) as u64)
    }
}
