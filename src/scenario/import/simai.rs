//! Converts SimAI's topology file, which lists every link, to a cluster. Each server becomes a pod.

mod graph;
mod leaves;
mod parse;
mod server;
mod tiers;

use flitwise_base::config::{Choice, Diagnostic};
use flitwise_cluster::{Transport, keys as cluster};
use flitwise_workload::{Algorithm, keys as workload};

use self::graph::Graph;
use self::leaves::Leaves;
use super::fat_tree::FatTree;
use super::output::Import;
use super::source::SourceFile;

pub fn convert(file: SourceFile, import: &mut Import) -> Result<(), Diagnostic> {
    let graph = parse::parse(file, import)?;
    import.describe("SimAI", "It runs one all-reduce. For a workload file, add `--set workload.path=FILE`.");
    server::convert(&graph, import)?;
    if graph.servers() > 1 {
        convert_network(&graph, import)?;
    } else if graph.network_switches() > 0 {
        import.warn("the file has one server, so its NICs and its network carry nothing and are left out");
    }
    if let Some(link) = graph.links.iter().find(|link| link.has_errors) {
        import.warn(format!("error rates, such as that on line {}, are left out: no link loses packets", link.line));
    }
    import.set(&workload::ALGORITHM, Algorithm::Auto.name());
    Ok(())
}

fn convert_network(graph: &Graph, import: &mut Import) -> Result<(), Diagnostic> {
    let leaves = Leaves::recognise(graph)?;
    let nanos = 2.0 * leaves.nic.nanos;
    let upper = tiers::recognise(graph, &leaves, nanos)?;
    let fat_tree = FatTree {
        pods: graph.servers(),
        pod_size: graph.server_size,
        nics_per_accelerator: leaves.nics_per_gpu,
        nic_gbps: leaves.nic.gbps,
        rails: leaves.rails,
        leaf_size: leaves.size,
        nanos,
        spines: upper.spines,
        core: upper.core,
    };
    fat_tree.write(import);
    import.set(&cluster::TRANSPORT, Transport::Roce.name());

    let unused = graph.network_switches() - leaves.switches.len() - upper.switches;
    if unused > 0 {
        import.warn(format!("the scenario leaves out {unused} of the switches, which no traffic between GPUs needs"));
    }
    if leaves.nics_per_gpu > 1 {
        import.warn(format!(
            "the {} links of each GPU become as many NICs, over which it splits all its traffic evenly",
            leaves.nics_per_gpu
        ));
    }
    if upper.planes > 1 {
        import.warn(format!(
            "the {} planes become one set of spines with the same total rate, which matters only with ECMP or faults",
            upper.planes
        ));
    }
    import.warn(
        "the scenario assumes RoCE with payloads of 4 KiB and no congestion control, and it sprays packets where SimAI \
         hashes each flow onto one path; see `cluster.mtu` and `cluster.routing`",
    );
    Ok(())
}
