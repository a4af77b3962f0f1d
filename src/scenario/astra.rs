//! Converts ASTRA-sim's network and system files to a scenario.

mod network;
mod pod;
mod system;
mod yaml;

use std::fmt;
use std::path::Path;

use network::Network;

use super::{Error, Place};
use flitwise_base::support::Inputs;
use flitwise_base::support::text::{file_name, printable};
use flitwise_workload::FileKind;

/// A scenario made from ASTRA-sim's files. It prints as TOML.
#[derive(Clone, Debug)]
pub struct Import {
    sources: Vec<String>,
    /// Each a dotted key, and its value as TOML.
    keys: Vec<(&'static str, String)>,
    warnings: Vec<String>,
}

/// What is wrong at a line of a file, and what to do about it.
struct Mistake {
    line: usize,
    cause: String,
    remedy: String,
}

impl Mistake {
    fn new(line: usize, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { line, cause: cause.into(), remedy: remedy.into() }
    }
}

/// What the files have said so far.
#[derive(Default)]
struct Files {
    network: Option<Network>,
    system: Option<system::System>,
}

impl Import {
    /// What could not be carried over, or not exactly.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Converts a network file, a system file, or both. It does not check that the scenario can run.
    pub(crate) fn convert(paths: &[&Path]) -> Result<Self, Error> {
        let mut import = Self { sources: Vec::new(), keys: Vec::new(), warnings: Vec::new() };
        let mut files = Files::default();
        for path in paths {
            import.read(path, &mut files)?;
            import.sources.push(printable(&file_name(path)));
        }
        if files.network.is_none() && files.system.as_ref().is_none_or(|system| system.is_empty) {
            let remedy = "give ASTRA-sim's network file (YAML), its system file (JSON), or both";
            return Err(Error::new("there is no setting to import", Place::Nowhere, remedy));
        }

        let mut algorithm = files.system.and_then(|system| system.algorithm).unwrap_or("auto");
        if !["auto", "ring"].contains(&algorithm) && files.network.is_some_and(|network| !network.joins_every_pair()) {
            import.warn(format!(
                "`*-implementation`: {algorithm} needs routes that this network lacks, so collectives run as rings"
            ));
            algorithm = "auto";
        }
        import.set("workload.algorithm", algorithm);
        let tables = ["pod.", "link.", "software.", "workload."];
        import.keys.sort_by_key(|(key, _)| tables.iter().position(|table| key.starts_with(table)));
        Ok(import)
    }

    fn read(&mut self, path: &Path, files: &mut Files) -> Result<(), Error> {
        let inputs = &mut Inputs::default();
        let text = match inputs.read_text(path) {
            Ok(text) => text,
            Err(error) => {
                if let Some(kind) = FileKind::of_file(path, inputs).filter(FileKind::is_other_tools_file) {
                    return Err(wrong_kind(path, &kind));
                }
                let cause = format!("cannot read {}: {error}", path.display());
                return Err(Error::new(cause, Place::Nowhere, "give the path of ASTRA-sim's network or system file"));
            }
        };
        let at = |line: usize| {
            let line = line.clamp(1, text.lines().count().max(1));
            Place::whole_line(path, line, text.lines().nth(line - 1).unwrap_or_default())
        };
        let locate = |mistake: Mistake| Error::new(mistake.cause, at(mistake.line), mistake.remedy);
        let second = |kind: &str| {
            Error::new(format!("this is a second {kind} file"), at(1), "give one network file and one system file")
        };
        match FileKind::of_text(&text) {
            FileKind::AstraNetwork if files.network.is_some() => return Err(second("network")),
            FileKind::AstraNetwork => {
                let network = Network::parse(&text, self).map_err(locate)?;
                pod::convert(&network, self).map_err(locate)?;
                files.network = Some(network);
            }
            FileKind::AstraSystem | FileKind::Json => {
                let system = system::convert(&text, self).map_err(locate)?;
                if files.system.replace(system).is_some() {
                    return Err(second("system"));
                }
            }
            FileKind::Binary => {
                return Err(wrong_kind(path, &FileKind::of_file(path, inputs).unwrap_or(FileKind::Binary)));
            }
            kind => return Err(wrong_kind(path, &kind).at(at(1))),
        }
        Ok(())
    }

    fn set(&mut self, key: &'static str, value: impl Into<toml::Value>) {
        self.keys.push((key, value.into().to_string()));
    }

    fn warn(&mut self, warning: impl AsRef<str>) {
        self.warnings.push(printable(warning.as_ref()));
    }
}

fn wrong_kind(path: &Path, kind: &FileKind) -> Error {
    let advice = kind.advice();
    let name = file_name(path);
    let cause = match kind {
        FileKind::Gzipped(_) => format!("{name} is {}", advice.what),
        _ => format!("{name} is {}, not a network file (YAML) or system file (JSON) of ASTRA-sim 2", advice.what),
    };
    Error::new(cause, Place::Nowhere, advice.remedy)
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# From ASTRA-sim's {}.", self.sources.join(" and "))?;
        writeln!(f, "# It runs one all-reduce. For a trace, add `--set workload.path=PREFIX`.")?;
        if self.keys.iter().any(|(key, _)| key.starts_with("workload.") && *key != "workload.algorithm") {
            writeln!(f, "# Until then, a run warns that the keys for traces do not apply.")?;
        }
        if !self.warnings.is_empty() {
            writeln!(f, "#\n# Not carried over, or not exactly:")?;
            for warning in &self.warnings {
                writeln!(f, "# - {warning}")?;
            }
        }
        let mut current = "";
        for ((table, name), value) in self.keys.iter().filter_map(|(key, value)| Some((key.split_once('.')?, value))) {
            if table != current {
                writeln!(f, "\n[{table}]")?;
                current = table;
            }
            writeln!(f, "{name} = {value}")?;
        }
        Ok(())
    }
}
