//! Folds a run at `flow`, so that it simulates only once what its workload does many times.

use flitwise_base::transaction::Driver;
use flitwise_simulator::flow::FlowModel;
use flitwise_workload::Workload;

use super::ready::Experiment;
use crate::scenario::FOLDING;

/// The drivers of a run that has been folded.
pub struct FoldedDrivers {
    pub drivers: Vec<Box<dyn Driver>>,
    /// The number of the workload's accelerators that are simulated.
    pub simulated_accelerators: usize,
}

impl Experiment {
    /// Folds `model` for a workload that runs alone, and returns the drivers for it. If the scenario turns folding off,
    /// or the workload cannot be folded, this unfolds the model and returns `None`.
    pub fn fold(&self, model: &mut FlowModel, workload: &dyn Workload) -> Option<FoldedDrivers> {
        let roles = if self.record.peek(&FOLDING) == Some(false) { None } else { workload.roles() };
        let Some(roles) = roles else {
            model.unfold();
            return None;
        };
        let folding = model.fold(&roles);
        let simulated_accelerators = folding.simulated().filter(|&node| usize::from(node) < roles.len()).count();
        Some(FoldedDrivers { drivers: workload.folded_drivers(&folding, model), simulated_accelerators })
    }
}
