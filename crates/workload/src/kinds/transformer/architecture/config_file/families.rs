//! The values of `model_type` that we know, with what each one's code does that its `config.json` does not say.

use flitwise_base::config::Diagnostic;

use super::super::dimensions::{QueryKeyNorm, Vectors};
use super::fields::{APPROXIMATE, Fields};

/// A family of models. All have gated feed-forward networks, two RMS norms in a layer, and rotary positions.
pub struct Family {
    pub model_type: &'static str,
    /// The class in `architectures` that generates text.
    class: &'static str,
    pub has_latent_attention: bool,
    /// Whether a head's width is independent of `hidden_size`, so that a file must give it.
    pub needs_head_dim: bool,
    /// Whether the library gives every head its own keys and values if a file does not say otherwise.
    pub may_omit_kv_heads: bool,
    /// The library's default for `tie_word_embeddings`.
    pub ties_embeddings: bool,
    pub experts: Option<ExpertFields>,
    /// Whether `attention_bias` also gives a bias to the output of attention.
    biases_attention_output: bool,
    /// The biases and norms that the family has unless a field says otherwise.
    vectors: Vectors,
}

/// The fields with which a family describes its experts.
#[derive(Clone, Copy)]
pub struct ExpertFields {
    pub count: &'static str,
    /// Whether an expert's width is `moe_intermediate_size`, and not `intermediate_size`.
    pub has_own_width: bool,
    /// Further fields that a file must have, because the library's default for them is not zero.
    pub required: &'static [&'static str],
}

const LLAMA: Family = Family {
    model_type: "llama",
    class: "LlamaForCausalLM",
    has_latent_attention: false,
    needs_head_dim: false,
    may_omit_kv_heads: true,
    ties_embeddings: false,
    experts: None,
    biases_attention_output: true,
    vectors: Vectors::NONE,
};

const MISTRAL: Family =
    Family { model_type: "mistral", class: "MistralForCausalLM", may_omit_kv_heads: false, ..LLAMA };

const QWEN2: Family = Family {
    model_type: "qwen2",
    class: "Qwen2ForCausalLM",
    vectors: Vectors { has_qkv_bias: true, ..Vectors::NONE },
    ..MISTRAL
};

const QWEN3: Family = Family {
    model_type: "qwen3",
    class: "Qwen3ForCausalLM",
    needs_head_dim: true,
    vectors: Vectors { query_key_norm: QueryKeyNorm::EachHead, ..Vectors::NONE },
    ..MISTRAL
};

const OLMO2: Family = Family {
    model_type: "olmo2",
    class: "Olmo2ForCausalLM",
    vectors: Vectors { query_key_norm: QueryKeyNorm::AllHeads, ..Vectors::NONE },
    ..LLAMA
};

const MIXTRAL_EXPERTS: ExpertFields = ExpertFields { count: "num_local_experts", has_own_width: false, required: &[] };
const QWEN_EXPERTS: ExpertFields = ExpertFields { count: "num_experts", has_own_width: true, required: &[] };
const DEEPSEEK_EXPERTS: ExpertFields = ExpertFields {
    count: "n_routed_experts",
    has_own_width: true,
    required: &["n_shared_experts", "first_k_dense_replace"],
};

const DEEPSEEK: Family =
    Family { model_type: "deepseek", class: "DeepseekForCausalLM", experts: Some(DEEPSEEK_EXPERTS), ..LLAMA };

const DEEPSEEK_V3: Family = Family {
    model_type: "deepseek_v3",
    class: "DeepseekV3ForCausalLM",
    has_latent_attention: true,
    vectors: Vectors { has_router_bias: true, ..Vectors::NONE },
    ..DEEPSEEK
};

const FAMILIES: &[Family] = &[
    LLAMA,
    MISTRAL,
    Family { model_type: "mixtral", class: "MixtralForCausalLM", experts: Some(MIXTRAL_EXPERTS), ..MISTRAL },
    QWEN2,
    Family {
        model_type: "qwen2_moe",
        class: "Qwen2MoeForCausalLM",
        experts: Some(ExpertFields { required: &["shared_expert_intermediate_size"], ..QWEN_EXPERTS }),
        vectors: Vectors { has_shared_gate: true, ..QWEN2.vectors },
        ..QWEN2
    },
    QWEN3,
    Family { model_type: "qwen3_moe", class: "Qwen3MoeForCausalLM", experts: Some(QWEN_EXPERTS), ..QWEN3 },
    DEEPSEEK,
    Family { model_type: "deepseek_v2", class: "DeepseekV2ForCausalLM", has_latent_attention: true, ..DEEPSEEK },
    DEEPSEEK_V3,
    Family { model_type: "kimi_k2", ..DEEPSEEK_V3 },
    Family {
        model_type: "glm4_moe",
        class: "Glm4MoeForCausalLM",
        has_latent_attention: false,
        needs_head_dim: true,
        may_omit_kv_heads: false,
        biases_attention_output: false,
        ..DEEPSEEK_V3
    },
    Family { model_type: "glm4_moe_lite", class: "Glm4MoeLiteForCausalLM", ..DEEPSEEK_V3 },
    Family {
        model_type: "minimax_m2",
        class: "MiniMaxM2ForCausalLM",
        needs_head_dim: true,
        experts: Some(MIXTRAL_EXPERTS),
        vectors: Vectors { has_router_bias: true, ..OLMO2.vectors },
        ..MISTRAL
    },
    OLMO2,
    Family {
        model_type: "olmoe",
        class: "OlmoeForCausalLM",
        experts: Some(ExpertFields { has_own_width: false, ..QWEN_EXPERTS }),
        ..OLMO2
    },
    Family { model_type: "phi3", class: "Phi3ForCausalLM", ..LLAMA },
    Family { model_type: "granite", class: "GraniteForCausalLM", ..LLAMA },
    Family { model_type: "gemma", class: "GemmaForCausalLM", needs_head_dim: true, ties_embeddings: true, ..MISTRAL },
];

impl Family {
    /// Finds the family that `model_type` names, or else the one of `architectures`. The two must agree.
    pub fn of(fields: &Fields) -> Result<&'static Self, Diagnostic> {
        let classes = fields.texts("architectures")?;
        let family = match (fields.text("model_type")?, classes.first()) {
            (Some(model_type), _) => {
                FAMILIES.iter().find(|family| family.model_type == model_type).ok_or_else(|| {
                    let known = Vec::from_iter(FAMILIES.iter().map(|family| family.model_type)).join(", ");
                    let cause =
                        format!("is \"{model_type}\", which is not an architecture that flitwise knows ({known})");
                    fields.error("model_type", &cause, APPROXIMATE)
                })?
            }
            (None, Some(class)) => FAMILIES.iter().find(|family| family.class == *class).unwrap_or(&LLAMA),
            (None, None) => return Err(fields.missing("model_type")),
        };
        if let Some(class) = classes.iter().find(|class| !class.eq_ignore_ascii_case(family.class)) {
            let cause = format!("has \"{class}\", which is not a language model that flitwise knows in this family");
            return Err(fields.error("architectures", &cause, APPROXIMATE));
        }
        Ok(family)
    }

    /// Returns the family's biases and norms, with those that the file turns on or off.
    pub fn vectors(&self, fields: &Fields) -> Result<Vectors, Diagnostic> {
        let mut vectors = self.vectors;
        let has_attention_bias = fields.flag("attention_bias")? == Some(true);
        vectors.has_qkv_bias = fields.flag("qkv_bias")?.unwrap_or(vectors.has_qkv_bias || has_attention_bias);
        vectors.has_attention_output_bias = has_attention_bias && self.biases_attention_output;
        vectors.has_feed_forward_bias = fields.flag("mlp_bias")? == Some(true);
        vectors.has_router_bias = fields.flag("use_routing_bias")?.unwrap_or(vectors.has_router_bias);
        if fields.flag("use_qk_norm")? == Some(true) && vectors.query_key_norm == QueryKeyNorm::None {
            vectors.query_key_norm = QueryKeyNorm::EachHead;
        }
        Ok(vectors)
    }
}
