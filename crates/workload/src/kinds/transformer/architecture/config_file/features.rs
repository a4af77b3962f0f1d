//! The fields of a `config.json` that stand for features which we do not model, and those that change no dimension.

use flitwise_base::config::Diagnostic;

use super::fields::Fields;

pub const INTERLEAVED_EXPERTS: &str = "dense layers between the layers of experts";

/// A feature that we do not model, with the fields that turn it on. A name with `*` at one end matches any text there.
struct Feature {
    description: &'static str,
    fields: &'static [&'static str],
}

const UNMODELLED: &[Feature] = &[
    Feature {
        description: "a model with an encoder or a vision tower",
        fields: &[
            "vision_*",
            "audio_*",
            "mm_*",
            "visual",
            "text_config",
            "llm_config",
            "is_encoder_decoder",
            "encoder_*",
            "add_cross_attention",
            "cross_attention_layers",
        ],
    },
    Feature {
        description: "state-space or linear-attention layers",
        fields: &[
            "mamba_*",
            "ssm_*",
            "linear_*",
            "state_size",
            "conv_kernel",
            "hybrid_*",
            "layers_block_type",
            "attn_layer_*",
            "full_attention_interval",
        ],
    },
    Feature {
        description: "sparse attention",
        fields: &["index_*", "indexer_*", "sparse_attention*", "blocksparse_*", "compress_ratios"],
    },
    Feature {
        description: "attention over a window or a chunk of the sequence",
        fields: &["attention_chunk_size", "attention_window*", "window_size", "interleaved_sliding_window", "swa_*"],
    },
    Feature { description: "layers that differ in their dimensions", fields: &["block_configs", "per_layer_*"] },
    Feature { description: "layers that share a KV cache", fields: &["num_kv_shared_layers", "use_cla"] },
    Feature { description: "attention with a gate on its output", fields: &["attn_output_gate", "*_attn_output_gate"] },
    Feature { description: "experts that do no work", fields: &["zero_expert_num"] },
    Feature { description: "experts that work on a compressed token", fields: &["moe_latent_size"] },
    Feature { description: "the heads of a draft model", fields: &["draft_vocab_size", "medusa_*", "eagle_*"] },
];

/// The fields that the reader interprets.
const READ: &[&str] = &[
    "architectures",
    "attention_bias",
    "attn_type_list",
    "decoder_sparse_step",
    "expert_layer_period",
    "first_k_dense_replace",
    "head_dim",
    "hidden_size",
    "interleave_moe_layer_step",
    "intermediate_size",
    "kv_lora_rank",
    "layer_types",
    "mlp_bias",
    "mlp_only_layers",
    "model_type",
    "moe_intermediate_size",
    "moe_layer_freq",
    "moe_layer_interval",
    "n_group",
    "n_routed_experts",
    "n_shared_experts",
    "num_attention_heads",
    "num_experts",
    "num_experts_per_tok",
    "num_hidden_layers",
    "num_key_value_heads",
    "num_local_experts",
    "num_mtp_modules",
    "num_nextn_predict_layers",
    "q_lora_rank",
    "qk_nope_head_dim",
    "qk_rope_head_dim",
    "qkv_bias",
    "quantization_config",
    "shared_expert_intermediate_size",
    "shared_intermediate_size",
    "sliding_window",
    "tie_word_embeddings",
    "topk_group",
    "topk_method",
    "use_qk_norm",
    "use_routing_bias",
    "use_sliding_window",
    "v_head_dim",
    "vocab_size",
];

/// The fields that change neither the work nor the bytes of a step.
const WITHOUT_EFFECT: &[&str] = &[
    "_*",
    "*_dropout",
    "*_eps",
    "*_multiplier",
    "*_pdrop",
    "*_token_id",
    "*_version",
    "*dtype",
    "*max_position_embeddings",
    "auto_map",
    "aux_loss_alpha",
    "clip_qkv",
    "ep_size",
    "hidden_act*",
    "initializer_range",
    "is_llama_config",
    "logits_scaling",
    "max_sequence_length",
    "max_window_layers",
    "mtp_transformer_layers",
    "norm_topk_prob",
    "output_*",
    "partial_rotary_factor",
    "pretraining_tp",
    "qk_head_dim",
    "qk_norm_type",
    "rope_*",
    "rotary_dim",
    "routed_scaling_factor",
    "router_*",
    "scoring_func",
    "seq_aux",
    "tokenizer_class",
    "transformers.js_config",
    "unsloth_*",
    "use_cache",
    "use_mtp",
];

/// Refuses the first field that turns on a feature which we do not model.
pub fn check(fields: &Fields) -> Result<(), Diagnostic> {
    if has_sliding_window(fields)? {
        return Err(fields.unmodelled("sliding_window", "attention over a sliding window"));
    }
    for feature in UNMODELLED {
        if let Some(name) = fields.active_names().find(|name| matches_any(feature.fields, name)) {
            return Err(fields.unmodelled(name, feature.description));
        }
    }
    if let Some(other) = fields.texts("layer_types")?.into_iter().find(|&layer| layer != "full_attention") {
        return Err(fields.unmodelled("layer_types", &format!("layers of the type \"{other}\"")));
    }
    // In this list, 1 stands for full attention.
    if fields.numbers("attn_type_list")?.iter().any(|&layer| layer != 1) {
        return Err(fields.unmodelled("attn_type_list", "linear-attention layers"));
    }
    for name in [
        "moe_layer_freq",
        "moe_layer_interval",
        "decoder_sparse_step",
        "interleave_moe_layer_step",
        "expert_layer_period",
    ] {
        if fields.get(name).is_some_and(|step| step.as_f64() != Some(1.0)) {
            return Err(fields.unmodelled(name, INTERLEAVED_EXPERTS));
        }
    }
    Ok(())
}

/// Returns the active fields of which we know nothing.
pub fn unknown<'a>(fields: &'a Fields) -> Vec<&'a str> {
    fields.active_names().filter(|name| !matches_any(READ, name) && !matches_any(WITHOUT_EFFECT, name)).collect()
}

/// Returns whether a window is turned on, and is shorter than the longest sequence that the model takes.
fn has_sliding_window(fields: &Fields) -> Result<bool, Diagnostic> {
    if fields.flag("use_sliding_window")? == Some(false) || !fields.is_active("sliding_window") {
        return Ok(false);
    }
    let window = fields.get("sliding_window").and_then(|window| window.as_f64());
    let positions = fields.get("max_position_embeddings").and_then(|positions| positions.as_f64());
    Ok(window.zip(positions).is_none_or(|(window, positions)| window < positions))
}

fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == *pattern,
    })
}
