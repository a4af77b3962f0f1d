//! Converts other simulators' descriptions of a network to a scenario.

mod astra;
mod fat_tree;
mod htsim;
mod link_delay;
mod output;
mod simai;
mod source;

use std::path::Path;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use flitwise_base::support::text::{file_name, printable};
use flitwise_workload::FileKind;

pub use self::output::Import;
use self::source::SourceFile;

impl Import {
    /// Converts one topology file of SimAI or htsim, or ASTRA-sim's network file, system file or both. It does not
    /// check that the scenario can run.
    pub(crate) fn convert(paths: &[&Path]) -> Result<Self, Diagnostic> {
        let texts = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
        let mut import = Self::new(paths.iter().map(|path| printable(&file_name(path))).collect());
        let mut network = None;
        let mut system = None;
        for (path, text) in paths.iter().zip(&texts) {
            let file = SourceFile { path, text };
            let second = |kind: &str| {
                file.error(1, format!("this is a second {kind} file"), "give one network file and one system file")
            };
            match FileKind::of_text(text) {
                kind @ (FileKind::SimAiTopology | FileKind::HtsimTopology) if paths.len() > 1 => {
                    let cause = format!("{} is {}, which is imported alone", file_name(path), kind.advice().what);
                    return Err(file.error(1, cause, "give no other file with it"));
                }
                FileKind::SimAiTopology => return simai::convert(file, &mut import).map(|()| import),
                FileKind::HtsimTopology => return htsim::convert(file, &mut import).map(|()| import),
                FileKind::AstraNetwork if network.is_some() => return Err(second("network")),
                FileKind::AstraNetwork => network = Some(file),
                FileKind::AstraSystem | FileKind::Json if system.is_some() => return Err(second("system")),
                FileKind::AstraSystem | FileKind::Json => system = Some(file),
                FileKind::Binary => {
                    let kind = FileKind::of_file(path, &mut Inputs::default()).unwrap_or(FileKind::Binary);
                    return Err(wrong_kind(path, &kind));
                }
                kind => return Err(wrong_kind(path, &kind).at(file.locate(1))),
            }
        }
        astra::convert(network, system, &mut import)?;
        Ok(import)
    }
}

fn read(path: &Path) -> Result<String, Diagnostic> {
    let inputs = &mut Inputs::default();
    inputs.read_text(path).map_err(|error| {
        if let Some(kind) = FileKind::of_file(path, inputs).filter(FileKind::is_other_tools_file) {
            return wrong_kind(path, &kind);
        }
        let remedy = "give the path of ASTRA-sim's network or system file, or of a topology file of SimAI or htsim";
        Diagnostic::new(format!("cannot read {}: {error}", path.display()), remedy)
    })
}

fn wrong_kind(path: &Path, kind: &FileKind) -> Diagnostic {
    let advice = kind.advice();
    let name = file_name(path);
    let cause = match kind {
        FileKind::Gzipped(_) => format!("{name} is {}", advice.what),
        _ => format!(
            "{name} is {}, not a network or system file of ASTRA-sim 2, nor a topology file of SimAI or htsim",
            advice.what
        ),
    };
    Diagnostic::new(cause, advice.remedy)
}
