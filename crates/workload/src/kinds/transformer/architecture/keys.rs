//! The keys that name a model and give its dimensions, and the code that lays them over the model's own.

use flitwise_base::config::{Diagnostic, Resolver, keys};

use super::catalogue;
use super::dimensions::{Architecture, Attention, Experts};
use crate::keys::{EXPERTS, HIDDEN, TOP_K};

const MAX_LAYERS: u32 = 1024;
const MAX_HEADS: u32 = 1024;
const MAX_WIDTH: u32 = 1 << 18;
const MAX_FEED_FORWARD: u32 = 1 << 20;

keys! {
    /// These keys describe the model of a `transformer`.
    pub static TABLE = "workload";

    /// The model: `llama3-8b`, `llama3-70b`, `llama3-405b`, `gpt3-175b`, `mixtral-8x22b`, `qwen3-235b`, `deepseek-v3`,
    /// or the path of a Hugging Face `config.json` or of its folder. It gives the default of every key for a dimension,
    /// with `workload.hidden`, `workload.experts` and `workload.top_k`.
    pub MODEL: String = "model" {
        derived: "none, so the dimensions are those of Llama 3 8B",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of layers. `workload.hidden` is their width.
    pub LAYERS: u32 = "layers" {
        derived: "the model's, or 32",
        range: 1..=MAX_LAYERS,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of attention heads.
    pub HEADS: u32 = "heads" {
        derived: "the model's, or 32",
        range: 1..=MAX_HEADS,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of heads of keys and values. It does not apply to latent attention.
    pub KV_HEADS: u32 = "kv_heads" {
        derived: "the largest number that divides `workload.heads`, up to the model's or up to 8",
        range: 1..=MAX_HEADS,
        limits: "at most `workload.heads`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of elements in a head. In latent attention, this is the part of a query or a key that has no rotary
    /// embedding.
    pub HEAD_WIDTH: u32 = "head_width" {
        derived: "the model's, or `workload.hidden` divided by `workload.heads`",
        range: 1..=MAX_WIDTH,
        basis: Chosen,
        scope: Scenario,
    }

    /// The rank to which multi-head latent attention (MLA) compresses a token's keys and values. With 0, the model has
    /// grouped-query attention.
    pub KV_RANK: u32 = "kv_rank" {
        derived: "the model's, or 0",
        range: 0..=MAX_WIDTH,
        basis: Chosen,
        scope: Scenario,
    }

    /// The rank to which latent attention compresses a token's queries. With 0, it does not compress them.
    pub QUERY_RANK: u32 = "query_rank" {
        derived: "the model's, or 0",
        range: 0..=MAX_WIDTH,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of further elements in a query or a key of latent attention that carry the rotary embedding.
    pub ROTARY_WIDTH: u32 = "rotary_width" {
        derived: "the model's, or half of `workload.head_width`",
        range: 0..=MAX_WIDTH,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of elements in a head of values of latent attention.
    pub VALUE_WIDTH: u32 = "value_width" {
        derived: "the model's, or `workload.head_width`",
        range: 1..=MAX_WIDTH,
        basis: Chosen,
        scope: Scenario,
    }

    /// The width of the feed-forward network, or of one expert if `workload.experts` is above 1.
    pub FEED_FORWARD: u32 = "feed_forward" {
        derived: "the model's, or 14,336",
        range: 1..=MAX_FEED_FORWARD,
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether a feed-forward network has a gate, and so three matrices in place of two.
    pub GATED: bool = "gated" {
        derived: "the model's, or `true`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of tokens in the vocabulary.
    pub VOCABULARY: u32 = "vocabulary" {
        derived: "the model's, or 128,256",
        range: 1..=1 << 22,
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether the output matrix and the embedding are the same parameters.
    pub TIED_EMBEDDINGS: bool = "tied_embeddings" {
        derived: "the model's, or `false`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of further experts that every token uses. It applies only if `workload.experts` is above 1.
    pub SHARED_EXPERTS: u32 = "shared_experts" {
        derived: "the model's, or 0",
        range: 0..=64,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of first layers that have one feed-forward network in place of the experts. It applies only if
    /// `workload.experts` is above 1.
    pub DENSE_LAYERS: u32 = "dense_layers" {
        derived: "the model's, or 0",
        range: 0..=MAX_LAYERS - 1,
        limits: "fewer than `workload.layers`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The width of the feed-forward network in each of the `workload.dense_layers`.
    pub DENSE_FEED_FORWARD: u32 = "dense_feed_forward" {
        derived: "the model's, or the width of all the experts that a token uses",
        range: 1..=MAX_FEED_FORWARD,
        basis: Chosen,
        scope: Scenario,
    }
}

/// Reads the keys for dimensions, whose defaults are those of `model`.
pub fn resolve(resolver: &mut Resolver, model: Option<&Architecture>) -> Result<Architecture, Diagnostic> {
    let defaults = model.cloned().unwrap_or_else(catalogue::llama3_8b);
    let layers = resolver.get_or(&LAYERS, defaults.layers)?;
    let hidden = resolver.get_or(&HIDDEN, defaults.hidden)?;
    let heads = resolver.get_or(&HEADS, defaults.heads)?;
    let attention = resolve_attention(resolver, model, hidden, heads)?;
    let experts = resolve_experts(resolver, &defaults, layers)?;
    let feed_forward = match experts {
        None => resolver.get_or(&FEED_FORWARD, defaults.feed_forward)?,
        Some(experts) if experts.dense_layers == 0 => defaults.feed_forward,
        Some(experts) => {
            let active_width = experts.feed_forward.saturating_mul(experts.top_k + experts.shared);
            let default = model.map_or(active_width.min(MAX_FEED_FORWARD), |model| model.feed_forward);
            resolver.get_or(&DENSE_FEED_FORWARD, default)?
        }
    };
    let mut architecture = Architecture {
        name: defaults.name.clone(),
        layers,
        hidden,
        heads,
        attention,
        feed_forward,
        is_gated: resolver.get_or(&GATED, defaults.is_gated)?,
        vocabulary: resolver.get_or(&VOCABULARY, defaults.vocabulary)?,
        ties_embeddings: resolver.get_or(&TIED_EMBEDDINGS, defaults.ties_embeddings)?,
        experts,
        vectors: defaults.vectors,
    };
    if architecture != defaults {
        architecture.name = defaults.name.map(|name| format!("{name} (modified)"));
    }
    Ok(architecture)
}

fn resolve_attention(
    resolver: &mut Resolver,
    model: Option<&Architecture>,
    hidden: u32,
    heads: u32,
) -> Result<Attention, Diagnostic> {
    let own = model.map(|model| model.attention);
    let (default_width, default_rank) = match own {
        Some(Attention::Grouped { head_width, .. }) => (head_width, 0),
        Some(Attention::Latent { plain_width, kv_rank, .. }) => (plain_width, kv_rank),
        None => (((hidden + heads / 2) / heads).max(1), 0),
    };
    let head_width = resolver.get_or(&HEAD_WIDTH, default_width)?;
    let kv_rank = resolver.get_or(&KV_RANK, default_rank)?;
    if kv_rank == 0 {
        let max_kv_heads = match (model, own) {
            // A model with a key for every query keeps that when its heads change.
            (Some(model), Some(Attention::Grouped { kv_heads, .. })) if kv_heads == model.heads => heads,
            (_, Some(Attention::Grouped { kv_heads, .. })) => kv_heads,
            _ => 8,
        };
        let default_kv_heads = (1..=max_kv_heads).rfind(|&kv_heads| heads.is_multiple_of(kv_heads)).unwrap_or(1);
        let kv_heads = resolver.get_within(&KV_HEADS, default_kv_heads, 1..=heads)?;
        return Ok(Attention::Grouped { kv_heads, head_width });
    }
    let (query_rank, rotary_width, value_width) = match own {
        Some(Attention::Latent { query_rank, rotary_width, value_width, .. }) => {
            (query_rank, rotary_width, value_width)
        }
        _ => (None, head_width / 2, head_width),
    };
    Ok(Attention::Latent {
        query_rank: Some(resolver.get_or(&QUERY_RANK, query_rank.unwrap_or(0))?).filter(|&rank| rank > 0),
        kv_rank,
        plain_width: head_width,
        rotary_width: resolver.get_or(&ROTARY_WIDTH, rotary_width)?,
        value_width: resolver.get_or(&VALUE_WIDTH, value_width)?,
    })
}

fn resolve_experts(resolver: &mut Resolver, model: &Architecture, layers: u32) -> Result<Option<Experts>, Diagnostic> {
    let feed_forward = model.feed_forward;
    let dense = Experts { routed: 1, top_k: 2, shared: 0, feed_forward, dense_layers: 0, groups: 1, chosen_groups: 1 };
    let defaults = model.experts.unwrap_or(dense);
    let routed = resolver.get_or(&EXPERTS, defaults.routed)?;
    if routed == 1 {
        return Ok(None);
    }
    let mut experts = Experts {
        routed,
        top_k: resolver.get_within(&TOP_K, defaults.top_k, 1..=routed)?,
        shared: resolver.get_or(&SHARED_EXPERTS, defaults.shared)?,
        feed_forward: resolver.get_or(&FEED_FORWARD, defaults.feed_forward)?,
        dense_layers: resolver.get_or(&DENSE_LAYERS, defaults.dense_layers)?,
        ..defaults
    };
    if experts.dense_layers >= layers {
        let cause = format!("{} dense layers leave no layer of experts in a model of {layers}", experts.dense_layers);
        let remedy = format!("choose from 0 to {}, or set `{}` to 1", layers - 1, resolver.name(&EXPERTS));
        return Err(DENSE_LAYERS.error(cause, remedy));
    }
    if !experts.fit_groups() {
        resolver.warn(format!(
            "{} of {routed} experts cannot be chosen from {} of the model's {} equal groups, so a token chooses freely",
            experts.top_k, experts.chosen_groups, experts.groups
        ));
        experts.groups = 1;
        experts.chosen_groups = 1;
    }
    Ok(Some(experts))
}
