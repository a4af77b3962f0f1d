//! The models that `workload.model` knows by name.
//!
//! The dimensions are those of each model's `config.json`, and Llama 3 is version 3.1. GPT-3's are those of
//! Megatron-LM's example, with a feed-forward network, a vocabulary and biases assumed to be like GPT-2's.

use flitwise_base::support::text::{bare_name, is_same_name};

use super::dimensions::{Architecture, Attention, Experts, QueryKeyNorm, Vectors};

type Dimensions = fn() -> Architecture;

const MODELS: [(&str, Dimensions); 7] = [
    ("llama3-8b", llama3_8b),
    ("llama3-70b", llama3_70b),
    ("llama3-405b", llama3_405b),
    ("gpt3-175b", gpt3_175b),
    ("mixtral-8x22b", mixtral_8x22b),
    ("qwen3-235b", qwen3_235b),
    ("deepseek-v3", deepseek_v3),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    MODELS.iter().map(|&(name, _)| name)
}

/// Returns whether this value of `workload.model` is a name. Any other value is a path.
pub fn is_model_name(value: &str) -> bool {
    names().any(|name| is_same_name(name, value))
}

pub fn find(written: &str) -> Option<Architecture> {
    let (name, build) = MODELS.into_iter().find(|(name, _)| is_same_name(name, written))?;
    Some(Architecture { name: Some(name.into()), ..build() })
}

/// Returns the name that is most like `written`.
pub fn nearest(written: &str) -> &'static str {
    let written = String::from_iter(bare_name(written).chars().take(100));
    names().min_by_key(|name| strsim::damerau_levenshtein(&written, &bare_name(name))).unwrap_or_default()
}

/// Returns the dimensions of Llama 3 8B, which are also the defaults of a transformer without a model.
pub fn llama3_8b() -> Architecture {
    Architecture {
        name: None,
        layers: 32,
        hidden: 4096,
        heads: 32,
        attention: Attention::Grouped { kv_heads: 8, head_width: 128 },
        feed_forward: 14_336,
        is_gated: true,
        vocabulary: 128_256,
        ties_embeddings: false,
        experts: None,
        vectors: Vectors::NONE,
    }
}

fn llama3_70b() -> Architecture {
    Architecture { layers: 80, hidden: 8192, heads: 64, feed_forward: 28_672, ..llama3_8b() }
}

fn llama3_405b() -> Architecture {
    Architecture { layers: 126, hidden: 16_384, heads: 128, feed_forward: 53_248, ..llama3_8b() }
}

fn gpt3_175b() -> Architecture {
    Architecture {
        name: None,
        layers: 96,
        hidden: 12_288,
        heads: 96,
        attention: Attention::Grouped { kv_heads: 96, head_width: 128 },
        feed_forward: 49_152,
        is_gated: false,
        vocabulary: 50_257,
        ties_embeddings: true,
        experts: None,
        vectors: Vectors {
            has_qkv_bias: true,
            has_attention_output_bias: true,
            has_feed_forward_bias: true,
            has_norm_bias: true,
            learned_positions: 2048,
            ..Vectors::NONE
        },
    }
}

fn mixtral_8x22b() -> Architecture {
    let experts =
        Experts { routed: 8, top_k: 2, shared: 0, feed_forward: 16_384, dense_layers: 0, groups: 1, chosen_groups: 1 };
    Architecture {
        layers: 56,
        hidden: 6144,
        heads: 48,
        feed_forward: 16_384,
        vocabulary: 32_000,
        experts: Some(experts),
        ..llama3_8b()
    }
}

fn qwen3_235b() -> Architecture {
    let experts =
        Experts { routed: 128, top_k: 8, shared: 0, feed_forward: 1536, dense_layers: 0, groups: 1, chosen_groups: 1 };
    Architecture {
        layers: 94,
        hidden: 4096,
        heads: 64,
        attention: Attention::Grouped { kv_heads: 4, head_width: 128 },
        feed_forward: 12_288,
        vocabulary: 151_936,
        experts: Some(experts),
        vectors: Vectors { query_key_norm: QueryKeyNorm::EachHead, ..Vectors::NONE },
        ..llama3_8b()
    }
}

fn deepseek_v3() -> Architecture {
    let attention = Attention::Latent {
        query_rank: Some(1536),
        kv_rank: 512,
        plain_width: 128,
        rotary_width: 64,
        value_width: 128,
    };
    let experts =
        Experts { routed: 256, top_k: 8, shared: 1, feed_forward: 2048, dense_layers: 3, groups: 8, chosen_groups: 4 };
    Architecture {
        layers: 61,
        hidden: 7168,
        heads: 128,
        attention,
        feed_forward: 18_432,
        vocabulary: 129_280,
        experts: Some(experts),
        vectors: Vectors { has_router_bias: true, ..Vectors::NONE },
        ..llama3_8b()
    }
}
