//! `flitwise import`: converts other simulators' files, and checks that the result can run.

use std::path::Path;

use flitwise_base::config::Diagnostic;

use super::describe;
use crate::scenario::{Error, Import, Scenario};

/// Converts a topology file of SimAI, a fat-tree file of htsim, or ASTRA-sim's network file (YAML), its system file
/// (JSON) or both, in either order. The scenario that it gives can always be run, since it refuses files for which no
/// such scenario exists.
///
/// ```
/// let file = std::env::temp_dir().join("flitwise-network.yml");
/// std::fs::write(&file, "topology: [ Switch ]\nnpus_count: [ 8 ]\nbandwidth: [ 50.0 ]\nlatency: [ 500.0 ]")?;
/// let import = flitwise::import(&[file])?;
/// for warning in import.warnings() {
///     eprintln!("{warning}");
/// }
/// let scenario = flitwise::Scenario::parse(&import.to_string())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn import(files: &[impl AsRef<Path>]) -> Result<Import, Error> {
    let paths: Vec<&Path> = files.iter().map(AsRef::as_ref).collect();
    let import = Import::convert(&paths)?;
    if let Err(error) = Scenario::parse(&import.to_string()).and_then(|scenario| describe(&scenario)) {
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        let cause = format!("the scenario for {} could not run: {}", names.join(" and "), error.summary());
        let remedy = "import a smaller or simpler network, or write the scenario as docs/guides/clusters.md shows";
        return Err(Diagnostic::new(cause, remedy).into());
    }
    Ok(import)
}
