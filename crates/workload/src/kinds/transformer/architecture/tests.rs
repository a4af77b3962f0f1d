//! Checks the catalogue and the reader against the models' published numbers of parameters.

use flitwise_base::config::{Diagnostic, KeyNames, Resolver};
use flitwise_base::support::Inputs;
use serde_json::{Value, json};

use super::keys::{self, MODEL};
use super::{Architecture, Attention};
use crate::keys::{EXPERTS, HIDDEN};

fn named(name: &str) -> Resolver {
    Resolver::default().with(&MODEL, name.into())
}

fn open(resolver: &mut Resolver) -> Result<Architecture, Diagnostic> {
    Architecture::open(resolver, &mut Inputs::default())
}

/// Reads a folder that holds `config` with the fields of `changes` laid over it.
fn read(mut config: Value, changes: Value) -> Result<(Architecture, Resolver), Diagnostic> {
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), format!("{config:#}")).unwrap();
    let mut resolver = named(folder.path().to_str().unwrap());
    Ok((open(&mut resolver)?, resolver))
}

fn llama() -> Value {
    json!({
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
        "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256,
        "tie_word_embeddings": false, "max_position_embeddings": 131072, "rope_scaling": { "factor": 8.0 },
    })
}

fn qwen3_moe() -> Value {
    json!({
        "model_type": "qwen3_moe", "num_hidden_layers": 94, "hidden_size": 4096, "num_attention_heads": 64,
        "num_key_value_heads": 4, "head_dim": 128, "intermediate_size": 12288, "moe_intermediate_size": 1536,
        "num_experts": 128, "num_experts_per_tok": 8, "vocab_size": 151936, "tie_word_embeddings": false,
        "mlp_only_layers": [], "decoder_sparse_step": 1, "sliding_window": null, "use_sliding_window": false,
    })
}

fn deepseek_v3() -> Value {
    json!({
        "model_type": "deepseek_v3", "num_hidden_layers": 61, "hidden_size": 7168, "num_attention_heads": 128,
        "num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64, "v_head_dim": 128, "intermediate_size": 18432, "moe_intermediate_size": 2048,
        "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "first_k_dense_replace": 3,
        "moe_layer_freq": 1, "n_group": 8, "topk_group": 4, "vocab_size": 129280, "tie_word_embeddings": false,
        "num_nextn_predict_layers": 1, "quantization_config": { "quant_method": "fp8" },
    })
}

#[test]
fn named_models_have_their_parameters_and_cache() {
    for (name, total, active, cache_bytes) in [
        ("llama3-8b", 8_030_261_248, 8_030_261_248, 131_072),
        ("llama3-70b", 70_553_706_496, 70_553_706_496, 327_680),
        ("llama3-405b", 405_853_388_800, 405_853_388_800, 516_096),
        ("gpt3-175b", 174_604_259_328, 174_604_259_328, 4_718_592),
        ("mixtral-8x22b", 140_620_634_112, 39_152_031_744, 229_376),
        ("qwen3-235b", 235_093_634_560, 22_190_763_520, 192_512),
        ("deepseek-v3", 671_026_419_200, 37_552_297_472, 70_272),
    ] {
        let model = open(&mut named(name)).unwrap();
        assert_eq!(model.name.as_deref(), Some(name));
        assert_eq!((model.parameters(), model.active_parameters()), (total, active), "{name}");
        assert_eq!(2 * model.cache_elements() * u64::from(model.layers), cache_bytes, "{name}");
    }
}

#[test]
fn files_describe_the_same_models_as_names() {
    for (config, name) in [(llama(), "llama3-8b"), (qwen3_moe(), "qwen3-235b"), (deepseek_v3(), "deepseek-v3")] {
        let (model, resolver) = read(config, json!({})).unwrap();
        assert_eq!(Architecture { name: Some(name.into()), ..model }, open(&mut named(name)).unwrap());
        assert_eq!(resolver.warnings(), [""; 0]);
    }
    let (_, resolver) = read(deepseek_v3(), json!({})).unwrap();
    assert!(resolver.assumptions()[0].contains("without its 1 layer for multi-token prediction"));
}

/// The counts are the sums of the tensors in each model's published weights.
#[test]
fn other_families_have_the_parameters_of_their_weights() {
    let qwen2_5_7b = json!({
        "architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584,
        "num_attention_heads": 28, "num_key_value_heads": 4, "intermediate_size": 18944, "vocab_size": 152064,
        "sliding_window": 4096, "use_sliding_window": false,
    });
    let llama3_2_1b = json!({
        "num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": true,
    });
    let qwen1_5_moe = json!({
        "architectures": null, "model_type": "qwen2_moe", "num_hidden_layers": 24, "hidden_size": 2048,
        "num_attention_heads": 16, "num_key_value_heads": 16, "intermediate_size": 5632, "vocab_size": 151936,
        "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632,
    });
    let deepseek_v2_lite = json!({
        "model_type": "deepseek_v2", "num_hidden_layers": 27, "hidden_size": 2048, "num_attention_heads": 16,
        "q_lora_rank": null, "intermediate_size": 10944, "moe_intermediate_size": 1408, "n_routed_experts": 64,
        "n_shared_experts": 2, "num_experts_per_tok": 6, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1,
        "vocab_size": 102400,
    });
    for (config, changes, parameters) in [
        (llama(), qwen2_5_7b, 7_615_616_512),
        (llama(), llama3_2_1b, 1_235_814_400),
        (llama(), qwen1_5_moe, 14_315_784_192),
        (deepseek_v3(), deepseek_v2_lite, 15_706_484_224),
    ] {
        assert_eq!(read(config, changes).unwrap().0.parameters(), parameters);
    }
}

#[test]
fn features_that_are_not_modelled_and_bad_values_are_refused_by_name() {
    for (config, field, value) in [
        (llama(), "sliding_window", json!(4096)),
        (llama(), "layer_types", json!(["full_attention", "sliding_attention"])),
        (llama(), "vision_config", json!({ "depth": 27 })),
        (llama(), "mamba_d_state", json!(16)),
        (llama(), "attention_chunk_size", json!(8192)),
        (llama(), "model_type", json!("starcoder2")),
        (llama(), "architectures", json!(["LlamaForSequenceClassification"])),
        (llama(), "num_local_experts", json!(8)),
        (llama(), "intermediate_size", json!([4096, 8192])),
        (llama(), "hidden_size", json!("wide")),
        (llama(), "num_attention_heads", json!(0)),
        (llama(), "num_key_value_heads", json!(5)),
        (llama(), "vocab_size", json!(null)),
        (qwen3_moe(), "head_dim", json!(null)),
        (qwen3_moe(), "moe_intermediate_size", json!(null)),
        (qwen3_moe(), "decoder_sparse_step", json!(2)),
        (qwen3_moe(), "mlp_only_layers", json!([0, 2])),
        (qwen3_moe(), "shared_expert_intermediate_size", json!(1000)),
        (deepseek_v3(), "index_topk", json!(2048)),
        (deepseek_v3(), "kv_lora_rank", json!(null)),
        (deepseek_v3(), "n_group", json!(7)),
        (deepseek_v3(), "num_experts_per_tok", json!(300)),
    ] {
        let error = read(config, json!({ field: value })).unwrap_err();
        assert!(error.cause.contains(&format!("`{field}`")), "{field}: {error}");
    }
}

#[test]
fn a_default_of_the_library_is_stated_and_an_unknown_field_draws_a_warning() {
    let (model, resolver) = read(llama(), json!({ "num_key_value_heads": null, "loops": 4 })).unwrap();
    assert_eq!(model.attention, Attention::Grouped { kv_heads: 32, head_width: 128 });
    assert!(resolver.assumptions()[0].contains("`num_key_value_heads`"));
    assert!(resolver.warnings()[0].contains("`loops`"));
}

#[test]
fn keys_override_a_model_and_the_record_gives_the_same_model_again() {
    let mut resolver = named("DeepSeek_V3").with(&keys::LAYERS, 8).with(&EXPERTS, 100);
    let model = open(&mut resolver).unwrap();
    let experts = model.experts.unwrap();
    assert_eq!((model.layers, model.hidden, experts.routed, experts.groups), (8, 7168, 100, 1));
    assert_eq!(model.name.as_deref(), Some("deepseek-v3 (modified)"));
    let mut again = Resolver::new(resolver.recorded_values().clone(), KeyNames::default());
    assert_eq!(open(&mut again).unwrap(), model);
    assert_eq!(again.recorded_values(), resolver.recorded_values());
}

#[test]
fn without_a_model_the_heads_divide_the_width() {
    let model = open(&mut Resolver::default().with(&HIDDEN, 768).with(&keys::HEADS, 12)).unwrap();
    assert_eq!(model.attention, Attention::Grouped { kv_heads: 6, head_width: 64 });
    assert_eq!(model.name, None);
}

#[test]
fn an_unknown_name_gets_the_nearest() {
    let error = open(&mut named("meta-llama/Llama-3.1-70B")).unwrap_err();
    assert!(error.remedy.starts_with("the nearest name is `llama3-70b`"), "{error}");
}
