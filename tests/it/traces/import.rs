//! `flitwise import`.

mod astra;
mod htsim;
mod simai;

use flitwise::{Import, Options, Scenario};
use serde_json::Value;

use crate::{at, scratch_file};

/// Runs an imported scenario with some further settings. The run must report no problem.
fn run_imported(import: &Import, settings: &[(&str, &str)]) -> Value {
    let mut scenario = Scenario::parse(&import.to_string()).unwrap();
    for (key, value) in settings {
        scenario.set(key, value).unwrap();
    }
    let run = flitwise::run(&scenario, &Options::default()).unwrap_or_else(|error| panic!("{import}\n{error}"));
    assert_eq!(run.problems(), [""; 0], "{import}");
    run.to_json()
}

fn import_text(name: &str, text: impl AsRef<[u8]>) -> Result<Import, String> {
    flitwise::import(&[scratch_file(name, text)]).map_err(|error| error.to_string())
}

/// Returns the nanoseconds that flows of one size take on an imported network, if they all start together.
fn time_of_flows(name: &str, import: &Import, flows: &[[u32; 2]], bytes: u64) -> f64 {
    let nodes = flows.iter().flatten().max().unwrap() + 1;
    let mut matrix = format!("Nodes {nodes}\nConnections {}\n", flows.len());
    for [from, to] in flows {
        matrix += &format!("{from}->{to} start 0 size {bytes}\n");
    }
    let path = scratch_file(name, matrix);
    at(&run_imported(import, &[("workload.path", path.to_str().unwrap())]), "completion_ns")
}

/// Checks that a file gives the same scenario in each of the ways in which an editor may save it.
fn assert_resaved_files_agree(name: &str, text: &str) {
    let expected = import_text(name, text).unwrap().to_string();
    let windows = format!("\u{FEFF}{}\r\n\r\n", text.replace('\n', "\r\n"));
    let resaved: [Vec<u8>; 4] = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
        text.replace(' ', "\t ").into(),
        format!("# A comment\n\n  {}", text.replace('\n', " # another\n\n")).into(),
    ];
    for bytes in resaved {
        assert_eq!(import_text(name, bytes).unwrap().to_string(), expected);
    }
}
