//! The lines above a table, which say what was simulated.

use flitwise_base::config::Choice;
use flitwise_base::support::text::counted;
use flitwise_base::topology::Cabling;
use flitwise_workload::TraceSummary;

use crate::study::experiment::Experiment;

/// A heading lists at most this many faults.
const MAX_FAULTS: usize = 8;

/// Describes each workload, then each fault, then any unlike links, and last the pod.
pub fn heading(experiment: &Experiment) -> Vec<String> {
    let Experiment { workloads, faults, shape, .. } = experiment;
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
    for (number, fault) in (1..).zip(&faults.plan.faults).take(MAX_FAULTS) {
        lines.push(format!("fault {number}: {}", fault.fault));
    }
    lines.extend(describe_link_classes(&shape.links));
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

/// Describes each class of link in one line, if the pod has more than one.
pub fn describe_link_classes(cabling: &Cabling) -> Vec<String> {
    let classes = cabling.classes();
    if classes.len() == 1 {
        return Vec::new();
    }
    let mut ends = vec![0; classes.len()];
    for class in cabling.vertices().flat_map(|vertex| cabling.neighbours(vertex)).flat_map(|(_, links)| links) {
        ends[class.index()] += 1;
    }
    classes.iter().zip(ends).map(|(class, ends)| format!("{} of {class}", counted(ends / 2, "link"))).collect()
}
