//! What a step of a transformer does, whatever its layout.

use flitwise_base::config::{Diagnostic, Resolver};

use super::keys::{
    CACHE_PRECISION, GRADIENT_TYPE, GradientType, MODE, OUTPUT, PRECISION, PROMPT, SEQUENCE, SERVING, SHARDING,
    Serving, Sharding,
};
use super::layout::Layout;
use crate::accelerator::Precision;
use crate::job::Mode;

const DEFAULT_SEQUENCE: u32 = 8192;
/// An element of FP4 takes four bits, and a sixteenth of a byte of scale.
const FP4_BYTES: f64 = 0.5625;

#[derive(Clone, Copy)]
pub struct Work {
    pub mode: Mode,
    pub sequence: u32,
    pub precision: Precision,
    pub cache_precision: Precision,
    /// The size of an activation, and of a weight that is not narrowed.
    pub element_bytes: f64,
    pub gradient_bytes: f64,
    /// The requests that decode takes in, if the step covers their arrival.
    pub requests: Option<Requests>,
    /// Whether prefill sends its KV cache away.
    pub sends_cache: bool,
}

#[derive(Clone, Copy)]
pub struct Requests {
    pub serving: Serving,
    /// The tokens that a request brings, and those that are made for it.
    pub prompt: f64,
    pub output: f64,
}

/// The tokens that a tensor-parallel group works on at once.
#[derive(Clone, Copy)]
pub struct Tokens {
    pub sequences: f64,
    /// The tokens of each sequence that the group has, and those that the sequence has in all.
    pub queries: f64,
    pub keys: f64,
    /// Whether the keys are in the KV cache. Otherwise they are the sequence's own tokens, under a causal mask.
    pub reads_cache: bool,
}

impl Tokens {
    pub fn count(&self) -> f64 {
        self.sequences * self.queries
    }
}

impl Work {
    /// `narrowest_cache` is the precision of the KV cache by default, if the weights are as narrow.
    pub fn resolve(
        resolver: &mut Resolver,
        element_bytes: f64,
        narrowest_cache: Precision,
    ) -> Result<Self, Diagnostic> {
        let mode = resolver.get(&MODE)?;
        let precision = resolver.get(&PRECISION)?;
        let mut work = Self {
            mode,
            sequence: DEFAULT_SEQUENCE,
            precision,
            cache_precision: Precision::Bf16,
            element_bytes,
            gradient_bytes: 0.0,
            requests: None,
            sends_cache: false,
        };
        match mode {
            Mode::Training => {
                let is_sharded = resolver.get(&SHARDING)? == Sharding::Full;
                let default = if is_sharded { GradientType::Bf16 } else { GradientType::Fp32 };
                work.gradient_bytes =
                    if resolver.get_or(&GRADIENT_TYPE, default)? == GradientType::Fp32 { 4.0 } else { 2.0 };
            }
            Mode::Prefill => work.sends_cache = resolver.get_optional(&SERVING)? == Some(Serving::Disaggregated),
            Mode::Decode => work.requests = resolve_requests(resolver)?,
        }
        if mode != Mode::Training {
            work.cache_precision = resolver.get_or(&CACHE_PRECISION, precision.wider_of(narrowest_cache))?;
        }
        let mean_context = work.requests.map(|requests| (requests.prompt + requests.output / 2.0) as u32);
        work.sequence = resolver.get_or(&SEQUENCE, mean_context.unwrap_or(DEFAULT_SEQUENCE))?;
        if let Some(requests) = work.requests.filter(|requests| requests.prompt > work.sequence.into()) {
            let cause = format!("a cache of {} tokens cannot hold a prompt of {}", work.sequence, requests.prompt);
            return Err(SEQUENCE.error(cause, format!("remove it, so that it follows `{}`", resolver.name(&PROMPT))));
        }
        Ok(work)
    }

    /// Returns the size of an element of this precision.
    pub fn bytes_of(&self, precision: Precision) -> f64 {
        match precision {
            Precision::Bf16 => self.element_bytes,
            Precision::Fp8 => 1.0,
            Precision::Fp4 => FP4_BYTES,
        }
    }

    /// Returns the tokens of a sequence that one step works on.
    pub fn new_tokens(&self) -> u32 {
        if self.mode == Mode::Decode { 1 } else { self.sequence }
    }

    /// Returns the tokens of a micro-batch that one tensor-parallel group has.
    pub fn micro_batch_tokens(&self, layout: &Layout) -> f64 {
        f64::from(layout.micro_batch) * f64::from(self.new_tokens() / layout.context)
    }
}

fn resolve_requests(resolver: &mut Resolver) -> Result<Option<Requests>, Diagnostic> {
    if !resolver.is_given(&PROMPT) && !resolver.is_given(&SERVING) {
        return Ok(None);
    }
    let output = resolver.get(&OUTPUT)?;
    let context = resolver.peek(&SEQUENCE).unwrap_or(DEFAULT_SEQUENCE);
    if !resolver.is_given(&PROMPT) && context <= output / 2 {
        let cause = format!("requests that make {output} tokens have more than {context} in their caches on average");
        return Err(OUTPUT.error(cause, format!("lower it, or set `{}`", resolver.name(&PROMPT))));
    }
    let prompt = resolver.get_or(&PROMPT, context.saturating_sub(output / 2))?;
    let serving = resolver.get_or(&SERVING, Serving::Disaggregated)?;
    Ok(Some(Requests { serving, prompt: prompt.into(), output: output.into() }))
}
