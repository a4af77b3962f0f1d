//! The reader of a Hugging Face `config.json`.
//!
//! A file passes three checks, so that no other model is taken for one that we know: it has no field of a feature that
//! we do not model, its `model_type` is a known family, and it has every dimension. Any field that remains unknown
//! draws a warning.

mod families;
mod features;
mod fields;

use std::path::Path;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::Inputs;
use flitwise_base::support::text::{counted, file_name, list};

use self::families::Family;
use self::fields::Fields;
use super::catalogue;
use super::dimensions::{Architecture, Attention, Experts};
use super::keys::{self, MODEL};
use crate::formats::TextFile;
use crate::keys::{EXPERTS, HIDDEN, TOP_K};

const FILE_NAME: &str = "config.json";
/// The names that the families give to the number of routed experts.
const EXPERT_COUNTS: [&str; 3] = ["n_routed_experts", "num_local_experts", "num_experts"];

/// Reads the model whose `config.json`, or whose folder, is at `path`.
pub fn read(path: &Path, resolver: &mut Resolver, inputs: &mut Inputs) -> Result<Architecture, Diagnostic> {
    let path = if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
    let text = inputs.read_text(&path).map_err(|error| unreadable(&path, &error))?;
    let mut fields = Fields::parse(TextFile { path: &path, text: &text })?;
    let architecture = read_fields(&mut fields, model_name(&path))?;
    for assumption in &fields.assumptions {
        resolver.assume(assumption);
    }
    let unknown = features::unknown(&fields);
    if !unknown.is_empty() {
        resolver.warn(format!(
            "flitwise does not know {} in {}, and runs the model as if the file did not have that",
            list(unknown.iter().map(|name| format!("`{name}`"))),
            file_name(&path)
        ));
    }
    Ok(architecture)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Diagnostic {
    if path.exists() || path.extension().is_some_and(|extension| extension == "json") {
        let remedy = "give a model's config.json or its folder; in a scenario file the path is relative to that file";
        return MODEL.error(format!("cannot read {}: {error}", path.display()), remedy);
    }
    let written = file_name(path);
    let cause = format!("\"{written}\" is not the name of a model, and {} does not exist", path.display());
    let remedy = format!(
        "the nearest name is `{}`; choose `{}`, or download a model's config.json and give its path",
        catalogue::nearest(&written),
        Vec::from_iter(catalogue::names()).join("`, `")
    );
    MODEL.error(cause, remedy)
}

/// Names a model after its file, or after its folder if the file has the usual name.
fn model_name(path: &Path) -> String {
    let name = file_name(path);
    if name != FILE_NAME {
        return name.trim_end_matches(".json").trim_end_matches("_config").into();
    }
    // Hugging Face's cache keeps a model in `models--OWNER--NAME/snapshots/COMMIT`.
    let repository = path.ancestors().nth(3).map(file_name).filter(|folder| folder.starts_with("models--"));
    let cached_name = repository.as_deref().and_then(|folder| folder.rsplit("--").next()).map(String::from);
    cached_name.or(path.parent().map(file_name)).filter(|folder| !folder.is_empty()).unwrap_or(name)
}

fn read_fields(fields: &mut Fields, name: String) -> Result<Architecture, Diagnostic> {
    features::check(fields)?;
    let family = Family::of(fields)?;
    let layers = fields.required("num_hidden_layers", &keys::LAYERS)?;
    let hidden = fields.required("hidden_size", &HIDDEN)?;
    let heads = fields.required("num_attention_heads", &keys::HEADS)?;
    let feed_forward = fields.required("intermediate_size", &keys::FEED_FORWARD)?;
    let vocabulary = fields.required("vocab_size", &keys::VOCABULARY)?;
    let attention = read_attention(fields, family, hidden, heads)?;
    let experts = read_experts(fields, family, layers, feed_forward)?;
    let ties_embeddings = fields.flag("tie_word_embeddings")?.unwrap_or_else(|| {
        let taken = if family.ties_embeddings { "the embedding" } else { "separate from the embedding" };
        fields.assume_absent("tie_word_embeddings", &format!("the output matrix is {taken}"));
        family.ties_embeddings
    });
    for name in ["num_nextn_predict_layers", "num_mtp_modules"] {
        if let Some(count @ 1..) = fields.number(name, 0..=u32::MAX)? {
            let extra = counted(count, "layer");
            fields
                .assumptions
                .push(format!("the model runs without its {extra} for multi-token prediction (`{name}`)"));
        }
    }
    if fields.is_active("quantization_config") {
        let assumption = "`workload.precision` gives the precision, and not the model's `quantization_config`";
        fields.assumptions.push(assumption.into());
    }
    Ok(Architecture {
        name: Some(name),
        layers,
        hidden,
        heads,
        attention,
        feed_forward,
        is_gated: true,
        vocabulary,
        ties_embeddings,
        experts,
        vectors: family.vectors(fields)?,
    })
}

fn read_attention(fields: &mut Fields, family: &Family, hidden: u32, heads: u32) -> Result<Attention, Diagnostic> {
    if family.has_latent_attention || fields.is_active("kv_lora_rank") {
        let kv_rank = fields.required("kv_lora_rank", &keys::HEAD_WIDTH)?;
        // Null means that queries are not compressed, which is not the library's default.
        if !fields.has("q_lora_rank") {
            return Err(fields.missing("q_lora_rank"));
        }
        return Ok(Attention::Latent {
            query_rank: fields.optional("q_lora_rank", &keys::QUERY_RANK)?.filter(|&rank| rank > 0),
            kv_rank,
            plain_width: fields.required("qk_nope_head_dim", &keys::HEAD_WIDTH)?,
            rotary_width: fields.required("qk_rope_head_dim", &keys::ROTARY_WIDTH)?,
            value_width: fields.required("v_head_dim", &keys::VALUE_WIDTH)?,
        });
    }
    let kv_heads = match fields.number("num_key_value_heads", 1..=heads)? {
        Some(kv_heads) => kv_heads,
        None if family.may_omit_kv_heads || fields.has("num_key_value_heads") => {
            fields.assume_absent("num_key_value_heads", "every head has its own keys and values");
            heads
        }
        None => return Err(fields.missing("num_key_value_heads")),
    };
    if !heads.is_multiple_of(kv_heads) {
        let cause = format!("is {kv_heads}, which does not divide the {heads} heads");
        return Err(fields.error("num_key_value_heads", &cause, "correct it, or `num_attention_heads`"));
    }
    let head_width = match fields.optional("head_dim", &keys::HEAD_WIDTH)? {
        Some(width) => width,
        None if family.needs_head_dim || !hidden.is_multiple_of(heads) => return Err(fields.missing("head_dim")),
        None => hidden / heads,
    };
    if fields.optional("v_head_dim", &keys::VALUE_WIDTH)?.is_some_and(|width| width != head_width) {
        return Err(fields.unmodelled("v_head_dim", "grouped-query attention whose values and keys differ in width"));
    }
    Ok(Attention::Grouped { kv_heads, head_width })
}

fn read_experts(
    fields: &mut Fields,
    family: &Family,
    layers: u32,
    dense_width: u32,
) -> Result<Option<Experts>, Diagnostic> {
    let counts = Vec::from_iter(EXPERT_COUNTS.into_iter().filter(|name| fields.is_active(name)));
    let Some(naming) = family.experts else {
        let Some(name) = counts.first().copied().or(Some("num_experts_per_tok").filter(|name| fields.is_active(name)))
        else {
            return Ok(None);
        };
        let cause = format!("gives experts to a model of the type \"{}\", which has none", family.model_type);
        return Err(fields.error(name, &cause, "correct `model_type`, or set `workload.experts` in the scenario"));
    };
    let routed = fields.required(counts.first().unwrap_or(&naming.count), &EXPERTS)?;
    for name in counts {
        if fields.required(name, &EXPERTS)? != routed {
            return Err(fields.error(name, &format!("contradicts the file's count of {routed} experts"), "remove one"));
        }
    }
    let top_k = fields.required("num_experts_per_tok", &TOP_K)?;
    if top_k > routed {
        let cause = format!("is {top_k}, but there are only {routed} experts");
        return Err(fields.error("num_experts_per_tok", &cause, "correct one of the two numbers"));
    }
    let feed_forward = match fields.optional("moe_intermediate_size", &keys::FEED_FORWARD)? {
        Some(width) => width,
        None if naming.has_own_width => return Err(fields.missing("moe_intermediate_size")),
        None => dense_width,
    };
    if let Some(name) = naming.required.iter().find(|name| !fields.has(name)) {
        return Err(fields.missing(name));
    }
    let mut experts = Experts {
        routed,
        top_k,
        shared: read_shared_experts(fields, feed_forward)?,
        feed_forward,
        dense_layers: read_dense_layers(fields, layers)?,
        groups: 1,
        chosen_groups: 1,
    };
    // The method `greedy` ignores any groups.
    let is_grouped = fields.text("topk_method")? != Some("greedy");
    let groups = fields.optional("n_group", &EXPERTS)?;
    if groups.is_none() && is_grouped && fields.text("topk_method")?.is_some() {
        return Err(fields.missing("n_group"));
    }
    if let Some(groups @ 2..) = groups.filter(|_| is_grouped) {
        experts.groups = groups;
        experts.chosen_groups = fields.required("topk_group", &EXPERTS)?;
        if !experts.fit_groups() {
            let cause = format!("is {groups}, but {top_k} of {routed} experts cannot be chosen from such groups");
            return Err(fields.error("n_group", &cause, "correct it, or `topk_group`"));
        }
    }
    Ok((routed > 1 && experts.dense_layers < layers).then_some(experts))
}

/// Returns the number of shared experts. One wide shared network counts as several experts.
fn read_shared_experts(fields: &Fields, expert_width: u32) -> Result<u32, Diagnostic> {
    for name in ["shared_expert_intermediate_size", "shared_intermediate_size"] {
        if let Some(width @ 1..) = fields.number(name, 0..=u32::MAX)? {
            if !width.is_multiple_of(expert_width) {
                return Err(
                    fields.unmodelled(name, "a shared expert that is not a whole number of routed experts wide")
                );
            }
            return Ok(width / expert_width);
        }
    }
    Ok(fields.optional("n_shared_experts", &keys::SHARED_EXPERTS)?.unwrap_or(0))
}

/// Returns the number of dense layers, which must all come first.
fn read_dense_layers(fields: &Fields, layers: u32) -> Result<u32, Diagnostic> {
    let mut dense_layers = fields.number("first_k_dense_replace", 0..=u32::MAX)?.unwrap_or(0).min(layers);
    let mut listed = fields.numbers("mlp_only_layers")?;
    listed.sort_unstable();
    for layer in listed.into_iter().filter(|&layer| layer < layers) {
        if layer > dense_layers {
            return Err(fields.unmodelled("mlp_only_layers", features::INTERLEAVED_EXPERTS));
        }
        dense_layers = dense_layers.max(layer + 1);
    }
    Ok(dense_layers)
}
