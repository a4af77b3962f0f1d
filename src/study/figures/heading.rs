//! The lines above a table, which say what was simulated.

use flitwise_base::config::Choice;
use flitwise_base::support::text::counted;
use flitwise_base::topology::Cabling;
use flitwise_workload::TraceSummary;

use crate::study::experiment::Experiment;

/// A heading lists at most this many faults.
const MAX_FAULTS: usize = 8;

/// Describes each workload, then each fault, then any unlike links and any network, and last the pod.
pub fn heading(experiment: &Experiment) -> Vec<String> {
    let Experiment { workloads, faults, shape, cluster, .. } = experiment;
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
    let of_pod = faults.plan.faults.iter().map(|fault| fault.fault.to_string());
    let of_network = cluster.iter().flat_map(|cluster| &cluster.faults).map(ToString::to_string);
    for (number, fault) in (1..).zip(of_pod.chain(of_network)).take(MAX_FAULTS) {
        lines.push(format!("fault {number}: {fault}"));
    }
    lines.extend(describe_link_classes(&shape.links));
    if let Some(cluster) = cluster.as_ref().filter(|cluster| cluster.network.pods > 1) {
        lines.push(format!("network: {}", cluster.network.describe()));
    }
    lines.push(pod_heading(experiment));
    lines
}

/// Describes the pod, its software and the fidelity in one line.
pub fn pod_heading(Experiment { scenario, shape, collectives, fidelity, cluster, .. }: &Experiment) -> String {
    let memory = match shape.nodes - shape.accelerators {
        0 => String::new(),
        1 => " and 1 memory node".into(),
        nodes => format!(" and {nodes} memory nodes"),
    };
    let preset = scenario.describe_preset().map_or(String::new(), |preset| format!(" of {preset}"));
    let software =
        collectives.software.profile.as_ref().map_or(String::new(), |profile| format!("; software {profile}"));
    let accelerators = match cluster.as_ref().map(|cluster| &cluster.network).filter(|network| network.pods > 1) {
        Some(network) => format!(
            "{} accelerators in {} pods, each {}",
            network.ranks(),
            network.pods,
            counted(network.pod_size, "accelerator")
        ),
        None => format!("{} accelerators", shape.accelerators),
    };
    format!("{accelerators}{memory}{preset}{software}; {} fidelity", fidelity.name())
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
