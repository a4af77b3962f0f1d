//! `workload.model`: models by name and from a `config.json`, as a scenario sees them.

use std::path::Path;

use flitwise::{Options, Scenario, Sweep};
use serde_json::{Value, json};

use crate::{at, refusal, run, scratch_file};

/// These settings let any model decode one token on one small pod.
const ONE_TOKEN: &str = "workload.mode=decode workload.sequence=128 accelerator.memory=2048GiB";

/// The dimensions of Qwen3 0.6B, whose published weights have 596,049,920 parameters.
fn small_qwen() -> Value {
    json!({
        "architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024,
        "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "intermediate_size": 3072,
        "vocab_size": 151936, "tie_word_embeddings": true, "sliding_window": null, "rope_scaling": null,
    })
}

fn run_scenario_file(path: &Path) -> Result<Value, String> {
    let result = Scenario::load(path).and_then(|scenario| flitwise::run(&scenario, &Options::default()));
    result.map(|run| run.to_json()).map_err(|error| error.to_string())
}

#[test]
fn a_name_implies_a_transformer_and_the_job_has_the_models_parameters() {
    for (name, total, active) in [
        ("llama3-8b", 8_030_261_248_u64, 8_030_261_248_u64),
        ("GPT3_175B", 174_604_259_328, 174_604_259_328),
        ("deepseek-v3", 671_026_419_200, 37_552_297_472),
    ] {
        let result = run(&format!("{ONE_TOKEN} workload.model={name}"));
        assert_eq!(result["scenario"]["workload"]["kind"], "transformer");
        assert_eq!(
            (&result["job"]["parameters"], &result["job"]["active_parameters"]),
            (&json!(total), &json!(active))
        );
    }
    assert!(refusal("workload.model=llama-70b").contains("the nearest name is `llama3-70b`"));
}

#[test]
fn the_keys_alone_can_describe_a_named_model() {
    let named = run(&format!("{ONE_TOKEN} workload.model=llama3-70b workload.layers=4"));
    let keys = "workload.kind=transformer workload.layers=4 workload.hidden=8192 workload.heads=64 \
                workload.feed_forward=28672 workload.time_calls_once=true";
    let described = run(&format!("{ONE_TOKEN} {keys}"));
    assert_eq!(named["job"]["model"], "llama3-70b (modified)");
    for figure in ["job.parameters", "job.memory_bytes", "job.step_ns"] {
        assert_eq!(at(&named, figure), at(&described, figure), "{figure}");
    }
}

#[test]
fn a_folder_is_found_beside_the_scenario_and_its_result_runs_again() {
    // Notepad writes a byte-order mark and its own ends of lines.
    scratch_file("models/Qwen3-0.6B/config.json", format!("\u{feff}{:#}", small_qwen()).replace('\n', "\r\n"));
    let scenario = scratch_file("models/job.toml", "[workload]\nmodel = 'Qwen3-0.6B'\nmode = 'decode'");
    let result = run_scenario_file(&scenario).unwrap();
    assert_eq!(result["job"]["model"], "Qwen3-0.6B");
    assert_eq!(result["job"]["parameters"], 596_049_920);
    let again = run_scenario_file(&scratch_file("model-result.json", result.to_string())).unwrap();
    assert_eq!(again["job"], result["job"]);
}

#[test]
fn a_refusal_points_at_the_field() {
    let mut config = small_qwen();
    config["sliding_window"] = 512.into();
    scratch_file("models/window.json", format!("{config:#}"));
    let error = run_scenario_file(&scratch_file("models/window.toml", "workload.model = 'window.json'")).unwrap_err();
    assert!(error.contains("`sliding_window` in window.json") && error.contains("\"sliding_window\": 512"), "{error}");
}

#[test]
fn a_sweep_notices_that_a_models_file_has_changed() {
    let path = scratch_file("models/swept/config.json", small_qwen().to_string());
    let folder = path.with_file_name("sweep");
    _ = std::fs::remove_dir_all(&folder);
    let models = vec!["llama3-8b".into(), path.parent().unwrap().display().to_string()];
    Sweep::create(&crate::scenario(ONE_TOKEN), &[("workload.model".into(), models)], &folder).unwrap();
    std::fs::write(&path, small_qwen().to_string().replace("3072", "4096")).unwrap();
    assert!(Sweep::open(&folder).unwrap_err().to_string().contains("config.json has changed"));
}
