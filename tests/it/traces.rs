//! Other tools' text files: SimAI's workloads, MSCCL's XML, htsim's matrices and ASTRA-sim's settings.

mod file_kind;
mod htsim;
mod import;
mod msccl;
mod simai;
mod simai_pipelines;

use serde_json::Value;

use crate::{run_file, scratch_file};

/// Writes a workload file and runs it. A run that is not refused must report no problem.
fn outcome(name: &str, text: &str, settings: &str) -> Result<Value, String> {
    let result = run_file(&scratch_file(name, text), settings)?;
    assert_eq!(result["problems"].to_string(), "[]");
    Ok(result)
}

/// Returns the warnings of a run, one on each line.
fn warnings(result: &Value) -> String {
    let warnings = result["warnings"].as_array().unwrap().iter();
    Vec::from_iter(warnings.map(|warning| warning.as_str().unwrap())).join("\n")
}

#[test]
fn comments_and_other_spellings_change_nothing() {
    let simai = "MICRO\n1\nrow#1 -1 5 NONE 0 5 NONE 0 5 ALLREDUCE 64 0";
    let matrix = "Nodes 2\nConnections 1\n0->1 start 0 size 64";
    let commented = format!("# 注释\n{} # コメント", simai.replace("ALLREDUCE", "all_reduce"));
    for (plain, other) in [(simai, commented), (matrix, matrix.to_uppercase())] {
        assert_eq!(outcome("spelt.txt", &other, "").unwrap(), outcome("spelt.txt", plain, "").unwrap());
    }
    let gbk = scratch_file("gbk.cm", b"Nodes 2\n# \xD7\xA2\xCA\xCD\nConnections 1\n0->1 start 0 size 64");
    assert_eq!(run_file(&gbk, "").unwrap()["payload_bytes"], 64);
}
