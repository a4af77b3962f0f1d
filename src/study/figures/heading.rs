//! The lines above a table, which say what was simulated.

use crate::study::experiment::Experiment;
use flitwise_base::config::Choice;
use flitwise_workload::TraceSummary;

/// A heading lists at most this many faults.
const MAX_FAULTS: usize = 8;

/// Describes each workload, then each fault, and last the pod.
pub fn heading(experiment: &Experiment) -> Vec<String> {
    let Experiment { workloads, plan, .. } = experiment;
    let mut lines = Vec::new();
    for workload in workloads {
        let info = &workload.info;
        if workloads.len() == 1 {
            lines.push(info.description.clone());
        } else {
            lines.push(format!("{}: {}", workload.name(), info.description));
        }
        lines.extend(info.trace.iter().flat_map(TraceSummary::lines));
        lines.extend(info.notes.iter().map(|note| format!("  note: {note}")));
    }
    for (number, fault) in (1..).zip(&plan.schedule.faults).take(MAX_FAULTS) {
        lines.push(format!("fault {number}: {}", fault.fault));
    }
    lines.push(pod_heading(experiment));
    lines
}

/// Describes the pod, its software and the fidelity in one line.
pub fn pod_heading(Experiment { scenario, shape, collectives, fidelity, .. }: &Experiment) -> String {
    let memory = match shape.nodes - shape.accelerators {
        0 => String::new(),
        1 => " and 1 memory node".into(),
        nodes => format!(" and {nodes} memory nodes"),
    };
    let preset = scenario.describe_preset().map_or(String::new(), |preset| format!(" of {preset}"));
    let software =
        collectives.software.profile.as_ref().map_or(String::new(), |profile| format!("; software {profile}"));
    format!("{} accelerators{memory}{preset}{software}; {} fidelity", shape.accelerators, fidelity.name())
}
