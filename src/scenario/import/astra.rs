//! Converts ASTRA-sim's network and system files to a scenario.

mod cluster;
mod collectives;
mod network;
mod pod;
mod system;
mod yaml;

use flitwise_base::config::Diagnostic;
use flitwise_workload::keys as workload;

use self::network::Network;
use self::system::System;
use super::output::Import;
use super::source::SourceFile;

/// Converts a network file, a system file, or both.
pub fn convert(
    network_file: Option<SourceFile>,
    system_file: Option<SourceFile>,
    import: &mut Import,
) -> Result<(), Diagnostic> {
    import.describe("ASTRA-sim", "It runs one all-reduce. For a trace, add `--set workload.path=PREFIX`.");
    let mut network = None;
    if let Some(file) = network_file {
        network = Some(convert_network(file, import)?);
    }
    let system = system_file.map(System::parse).transpose()?.filter(|system| !system.settings.is_empty());
    if network.is_none() && system.is_none() {
        let remedy = "give ASTRA-sim's network file (YAML), its system file (JSON), or both";
        return Err(Diagnostic::new("there is no setting to import", remedy));
    }
    collectives::convert(system.as_ref(), network.as_ref(), import)?;
    system.map_or(Ok(()), |system| system.convert(import))
}

fn convert_network(file: SourceFile, import: &mut Import) -> Result<Network, Diagnostic> {
    let network = Network::parse(file, import)?;
    let linked = network.linked();
    let in_pod = if network.dimensions.len() > 1 { cluster::dimensions_in_pod(file, &linked, import) } else { 1 };
    let (of_pod, of_cluster) = linked.split_at(in_pod);
    pod::convert(file, of_pod, import)?;
    if !of_cluster.is_empty() {
        cluster::convert(file, network::ranks(of_pod), of_cluster, import)?;
    }
    if network.dimensions.len() > 1 {
        import.set(&workload::DIMENSIONS, Vec::from_iter(network.dimensions.iter().map(|dimension| dimension.size)));
    }
    Ok(network)
}
