//! Converts ASTRA-sim's network and system files to a scenario.

mod network;
mod output;
mod pod;
mod source;
mod system;
mod yaml;

use std::path::Path;

use flitwise_base::config::{Choice, Diagnostic};
use flitwise_base::support::Inputs;
use flitwise_base::support::text::{file_name, printable};
use flitwise_workload::{Algorithm, FileKind, keys as workload};

use self::network::Network;
pub use self::output::Import;
use self::source::SourceFile;

/// What the files have said so far.
#[derive(Default)]
struct Files {
    network: Option<Network>,
    system: Option<system::System>,
}

impl Import {
    /// Converts a network file, a system file, or both. It does not check that the scenario can run.
    pub(crate) fn convert(paths: &[&Path]) -> Result<Self, Diagnostic> {
        let mut import = Self::empty();
        let mut files = Files::default();
        for path in paths {
            import.read(path, &mut files)?;
            import.sources.push(printable(&file_name(path)));
        }
        if files.network.is_none() && files.system.as_ref().is_none_or(|system| system.is_empty) {
            let remedy = "give ASTRA-sim's network file (YAML), its system file (JSON), or both";
            return Err(Diagnostic::new("there is no setting to import", remedy));
        }

        let mut algorithm = files.system.and_then(|system| system.algorithm).unwrap_or(Algorithm::Auto);
        if !matches!(algorithm, Algorithm::Auto | Algorithm::Ring)
            && files.network.is_some_and(|network| !network.joins_every_pair())
        {
            import.warn(format!(
                "`*-implementation`: {} needs routes that this network lacks, so collectives run as rings",
                Choice::name(algorithm)
            ));
            algorithm = Algorithm::Auto;
        }
        import.set(&workload::ALGORITHM, Choice::name(algorithm));
        Ok(import)
    }

    /// Reads one file, of either kind, and adds its keys.
    fn read(&mut self, path: &Path, files: &mut Files) -> Result<(), Diagnostic> {
        let inputs = &mut Inputs::default();
        let text = match inputs.read_text(path) {
            Ok(text) => text,
            Err(error) => {
                if let Some(kind) = FileKind::of_file(path, inputs).filter(FileKind::is_other_tools_file) {
                    return Err(wrong_kind(path, &kind));
                }
                let cause = format!("cannot read {}: {error}", path.display());
                return Err(Diagnostic::new(cause, "give the path of ASTRA-sim's network or system file"));
            }
        };
        let file = SourceFile { path, text: &text };
        let second = |kind: &str| {
            file.error(1, format!("this is a second {kind} file"), "give one network file and one system file")
        };
        match FileKind::of_text(&text) {
            FileKind::AstraNetwork if files.network.is_some() => return Err(second("network")),
            FileKind::AstraNetwork => {
                let network = Network::parse(file, self)?;
                pod::convert(file, &network, self)?;
                files.network = Some(network);
            }
            FileKind::AstraSystem | FileKind::Json => {
                let system = system::convert(file, self)?;
                if files.system.replace(system).is_some() {
                    return Err(second("system"));
                }
            }
            FileKind::Binary => {
                return Err(wrong_kind(path, &FileKind::of_file(path, inputs).unwrap_or(FileKind::Binary)));
            }
            kind => return Err(wrong_kind(path, &kind).at(file.locate(1))),
        }
        Ok(())
    }
}

fn wrong_kind(path: &Path, kind: &FileKind) -> Diagnostic {
    let advice = kind.advice();
    let name = file_name(path);
    let cause = match kind {
        FileKind::Gzipped(_) => format!("{name} is {}", advice.what),
        _ => format!("{name} is {}, not a network file (YAML) or system file (JSON) of ASTRA-sim 2", advice.what),
    };
    Diagnostic::new(cause, advice.remedy)
}
