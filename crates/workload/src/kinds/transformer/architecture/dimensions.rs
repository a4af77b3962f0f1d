//! The dimensions of a decoder-only transformer, and the number of its parameters.

/// A decoder-only transformer whose layers all have the same attention.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The name of the model for a result. It ends in "(modified)" if a key has changed a dimension.
    pub name: Option<String>,
    pub layers: u32,
    pub hidden: u32,
    pub heads: u32,
    pub attention: Attention,
    /// The width of the feed-forward network of the dense layers.
    pub feed_forward: u32,
    /// Whether a feed-forward network has three matrices, and not two.
    pub is_gated: bool,
    pub vocabulary: u32,
    /// Whether the output matrix is the embedding.
    pub ties_embeddings: bool,
    pub experts: Option<Experts>,
    pub vectors: Vectors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attention {
    /// Grouped-query attention. With as many heads of keys and values as of queries, this is multi-head attention.
    Grouped { kv_heads: u32, head_width: u32 },
    /// Multi-head latent attention (MLA). A head of queries or keys is `plain_width` + `rotary_width` wide.
    Latent { query_rank: Option<u32>, kv_rank: u32, plain_width: u32, rotary_width: u32, value_width: u32 },
}

/// The mixture of experts that takes the place of the feed-forward network in all layers but the first `dense_layers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Experts {
    pub routed: u32,
    pub top_k: u32,
    pub shared: u32,
    /// The width of one expert.
    pub feed_forward: u32,
    pub dense_layers: u32,
    /// A token chooses `chosen_groups` of so many equal groups of experts, and then its experts from those. Both are 1
    /// if it chooses freely.
    pub groups: u32,
    pub chosen_groups: u32,
}

/// The biases, norms and learned positions of a model. They count as parameters, and take no time of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vectors {
    pub has_qkv_bias: bool,
    pub has_attention_output_bias: bool,
    pub has_feed_forward_bias: bool,
    /// Whether the norms are layer norms, which have a bias, and not RMS norms.
    pub has_norm_bias: bool,
    pub has_router_bias: bool,
    /// Whether a learned gate scales the output of the shared experts.
    pub has_shared_gate: bool,
    pub query_key_norm: QueryKeyNorm,
    pub learned_positions: u32,
}

/// The norms that grouped-query attention applies to its queries and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryKeyNorm {
    None,
    /// All heads share weights that are one head wide.
    EachHead,
    /// The weights are as wide as all the heads together.
    AllHeads,
}

impl Vectors {
    /// A model with no biases, and only the RMS norms that every model has.
    pub const NONE: Self = Self {
        has_qkv_bias: false,
        has_attention_output_bias: false,
        has_feed_forward_bias: false,
        has_norm_bias: false,
        has_router_bias: false,
        has_shared_gate: false,
        query_key_norm: QueryKeyNorm::None,
        learned_positions: 0,
    };
}

impl Experts {
    /// Returns whether the experts form equal groups, of which the chosen ones hold enough experts for a token.
    pub(super) fn fit_groups(&self) -> bool {
        self.routed.is_multiple_of(self.groups)
            && self.chosen_groups <= self.groups
            && self.top_k <= self.routed / self.groups * self.chosen_groups
    }
}

impl Architecture {
    /// Returns the number of all parameters, with the embedding, the output matrix, norms, biases and routers.
    pub fn parameters(&self) -> u64 {
        self.parameters_with(self.experts.map_or(0, |experts| experts.routed))
    }

    /// Returns the number of parameters without those of the routed experts that a token does not choose.
    pub fn active_parameters(&self) -> u64 {
        self.parameters_with(self.experts.map_or(0, |experts| experts.top_k))
    }

    /// Returns the elements of the KV cache for one token in one layer.
    pub fn cache_elements(&self) -> u64 {
        match self.attention {
            Attention::Grouped { kv_heads, head_width } => 2 * u64::from(kv_heads) * u64::from(head_width),
            Attention::Latent { kv_rank, rotary_width, .. } => u64::from(kv_rank) + u64::from(rotary_width),
        }
    }

    /// Counts the parameters as if each layer of experts had so many routed ones.
    fn parameters_with(&self, routed_experts: u32) -> u64 {
        let hidden = u64::from(self.hidden);
        let layers = u64::from(self.layers);
        let norm = hidden + count_if(self.vectors.has_norm_bias, hidden);
        let embedding = u64::from(self.vocabulary) * hidden;
        let output = count_if(!self.ties_embeddings, embedding);
        let positions = u64::from(self.vectors.learned_positions) * hidden;
        let dense_layers = self.experts.map_or(layers, |experts| experts.dense_layers.into());

        let mut count = embedding + positions + norm + output;
        count += layers * (self.attention_parameters() + 2 * norm);
        count += dense_layers * self.network_parameters(self.feed_forward);
        if let Some(experts) = self.experts {
            let networks = u64::from(routed_experts + experts.shared) * self.network_parameters(experts.feed_forward);
            let router = u64::from(experts.routed) * (hidden + count_if(self.vectors.has_router_bias, 1));
            let shared_gate = count_if(self.vectors.has_shared_gate && experts.shared > 0, hidden);
            count += (layers - dense_layers) * (networks + router + shared_gate);
        }
        count
    }

    /// Counts the parameters of one layer's attention.
    fn attention_parameters(&self) -> u64 {
        let hidden = u64::from(self.hidden);
        let heads = u64::from(self.heads);
        let output_bias = count_if(self.vectors.has_attention_output_bias, hidden);
        match self.attention {
            Attention::Grouped { kv_heads, head_width } => {
                let queries = heads * u64::from(head_width);
                let keys = u64::from(kv_heads) * u64::from(head_width);
                let norms = match self.vectors.query_key_norm {
                    QueryKeyNorm::None => 0,
                    QueryKeyNorm::EachHead => 2 * u64::from(head_width),
                    QueryKeyNorm::AllHeads => queries + keys,
                };
                let input_bias = count_if(self.vectors.has_qkv_bias, queries + 2 * keys);
                hidden * (queries + 2 * keys) + queries * hidden + norms + input_bias + output_bias
            }
            Attention::Latent { query_rank, kv_rank, plain_width, rotary_width, value_width } => {
                let queries = heads * u64::from(plain_width + rotary_width);
                // Each compression has a matrix into it, a norm, and a matrix out of it.
                let query = query_rank.map_or(hidden * queries, |rank| u64::from(rank) * (hidden + 1 + queries));
                let keys_and_values = heads * u64::from(plain_width + value_width);
                let key_value = hidden * self.cache_elements() + u64::from(kv_rank) * (1 + keys_and_values);
                let output = heads * u64::from(value_width) * hidden;
                let compressed = u64::from(query_rank.unwrap_or(0)) + self.cache_elements();
                query + key_value + output + count_if(self.vectors.has_qkv_bias, compressed) + output_bias
            }
        }
    }

    /// Counts the parameters of one feed-forward network or expert of this width.
    fn network_parameters(&self, width: u32) -> u64 {
        let hidden = u64::from(self.hidden);
        let inner = u64::from(width) * if self.is_gated { 2 } else { 1 };
        hidden * (inner + u64::from(width)) + count_if(self.vectors.has_feed_forward_bias, inner + hidden)
    }
}

fn count_if(is_present: bool, parameters: u64) -> u64 {
    if is_present { parameters } else { 0 }
}
