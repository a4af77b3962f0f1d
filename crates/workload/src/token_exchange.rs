//! The dispatch of tokens to experts and the combine of their results, as the calls of a graph.
//!
//! The kind `moe` draws the experts of every token. A graph has too many layers for that, so each of its exchanges is
//! an all-to-all of the expected bytes. Both pay for the same [`ExpertKernel`].

mod kernel;
mod routing;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::{EndpointId, Engine};

pub use self::kernel::{Direction, ExpertGroup, ExpertKernel, KernelTimes};
pub use self::routing::Routing;
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::CallSpec;
use crate::keys::{ALGORITHM, ONCE_PER, OncePer};
use crate::platform::Platform;
use crate::software::{picos, picos_per_byte};

/// Up to this many tokens on a rank, real systems send each token straight to its experts.
const MAX_DIRECT_TOKENS: f64 = 512.0;
/// The estimate, and no simulation, takes a transaction to have this many bytes of headers and response.
const ESTIMATED_OVERHEAD_BYTES: f64 = 40.0;

/// Returns the size of a token with its scale factors. FP8 has a byte of them for 32 elements, and FP4 for 16.
pub fn token_bytes(hidden: u32, element_bits: u32) -> u64 {
    let scale_bytes = match element_bits {
        8 => hidden.div_ceil(32),
        4 => hidden.div_ceil(16),
        _ => 0,
    };
    (u64::from(hidden) * u64::from(element_bits)).div_ceil(8) + u64::from(scale_bytes)
}

/// Returns how real systems send so many tokens of a rank to the experts in so many pods.
pub fn usual_once_per(pods: u32, tokens_per_rank: f64) -> OncePer {
    if pods == 1 {
        OncePer::Rank
    } else if tokens_per_rank <= MAX_DIRECT_TOKENS {
        OncePer::Expert
    } else {
        OncePer::Pod
    }
}

/// How the ranks of an expert group exchange their tokens.
///
/// [`resolve`](Self::resolve) it once. Give a graph's groups to `Graph::set_exchange`, and write each of their
/// dispatches and combines as a [`call`](Self::call).
#[derive(Clone)]
pub struct TokenExchange {
    /// The kernel of the dispatch. That of the combine differs only in its direction.
    dispatch: ExpertKernel,
    /// Whether the user has chosen an algorithm, so that the exchanges are the library's all-to-alls.
    uses_library: bool,
    group: ExpertGroup,
    /// The mean number of copies of a token, the sender's own included.
    copies: f64,
    paths: Paths,
}

/// What the estimate knows of the platform. All times are in picoseconds.
#[derive(Clone, Copy)]
struct Paths {
    /// The time for which each byte of a rank's own tokens holds its fullest link, with all the copies that it makes.
    byte_time: f64,
    latency: f64,
    /// The fixed time of one of the library's all-to-alls, and its time for each byte that a rank sends.
    library_time: f64,
    library_byte_time: f64,
}

impl TokenExchange {
    /// Reads `workload.once_per`, for groups that have up to `ranks_in_pod` of their ranks in each pod.
    pub fn resolve(
        resolver: &mut Resolver,
        platform: &Platform,
        routing: Routing,
        group_ranks: u32,
        ranks_in_pod: u32,
        tokens_per_rank: f64,
    ) -> Result<Self, Diagnostic> {
        let group = ExpertGroup { ranks: group_ranks, pods: group_ranks.div_ceil(ranks_in_pod.max(1)) };
        let uses_library = resolver.peek(&ALGORITHM).is_some_and(|algorithm| algorithm != Algorithm::Auto);
        let default = if uses_library { OncePer::Expert } else { usual_once_per(group.pods, tokens_per_rank) };
        let once_per = resolver.get_or(&ONCE_PER, default)?;
        if uses_library && once_per == OncePer::Pod && group.pods > 1 {
            let cause = "only the expert kernels pass tokens on, and with an algorithm the exchanges are the library's";
            let remedy = format!("remove `{}`, or choose \"rank\" or \"expert\"", resolver.name(&ALGORITHM));
            return Err(ONCE_PER.error(cause, remedy));
        }
        let dispatch = ExpertKernel {
            direction: Direction::Dispatch,
            routing,
            once_per,
            tokens: (tokens_per_rank.ceil() as u32).max(1),
            costs: platform.software.experts,
        };
        let copies = dispatch.copies(group.ranks);
        Ok(Self { dispatch, uses_library, group, copies, paths: Paths::new(platform, &dispatch, group, copies) })
    }

    /// Returns a dispatch or a combine of so many tokens of each rank.
    pub fn call(&self, tokens_per_rank: f64, token_bytes: u64) -> CallSpec {
        let size = tokens_per_rank * self.copies * token_bytes as f64;
        CallSpec { collective: Collective::AllToAll, size: size.ceil() as u64 }
    }

    /// Estimates the picoseconds of such a call, if nothing else uses its links.
    pub fn estimate(&self, direction: Direction, tokens_per_rank: f64, token_bytes: u64) -> f64 {
        let own_bytes = tokens_per_rank * token_bytes as f64;
        if self.group.ranks < 2 || own_bytes == 0.0 {
            return 0.0;
        }
        let Paths { byte_time, latency, library_time, library_byte_time } = self.paths;
        let on_links = own_bytes * byte_time;
        let Some(kernel) = self.kernel(direction) else {
            return latency + library_time + on_links.max(own_bytes * self.copies * library_byte_time);
        };
        let KernelTimes { before, work, after } = kernel.times(self.group, own_bytes, own_bytes * self.copies);
        latency + (before + after).0 as f64 + on_links.max(work.0 as f64)
    }

    /// Returns the kernel of one direction, unless the exchanges are the library's all-to-alls.
    pub(crate) fn kernel(&self, direction: Direction) -> Option<ExpertKernel> {
        (!self.uses_library).then_some(ExpertKernel { direction, ..self.dispatch })
    }
}

impl Paths {
    fn new(platform: &Platform, kernel: &ExpertKernel, group: ExpertGroup, copies: f64) -> Self {
        let Platform { links, software, .. } = platform;
        let in_pod = group.ranks.div_ceil(group.pods);
        let is_relayed = kernel.once_per == OncePer::Pod;

        let transport = links.transports[Engine::Cores as usize];
        let link_rate = if links.geometry.is_flat() {
            platform.port_rates[0].bytes_per_pico()
        } else {
            let members = Vec::from_iter((0..in_pod as EndpointId).take(platform.port_rates.len()));
            links.geometry.of_group(&members).member_rate()
        };
        let pod_cost = 1.0 + ESTIMATED_OVERHEAD_BYTES / transport.transaction_bytes as f64;
        let copies_in_pod = copies * f64::from(in_pod - 1) / f64::from(if is_relayed { in_pod } else { group.ranks });
        let mut byte_time = if in_pod > 1 { copies_in_pod * pod_cost / link_rate } else { 0.0 };
        let mut latency = (transport.stack_latency + transport.memory_latency).0 as f64;
        let mut library_time = picos(software.launch) + picos(software.send_launch) + picos(software.simple_step);

        if let Some(network) = platform.network.filter(|network| group.pods > 1 && network.pods > 1) {
            let to_all_pods = if is_relayed { kernel.routing.mean_destinations(group.pods.into()) } else { copies };
            let to_other_pods = to_all_pods * f64::from(group.pods - 1) / f64::from(group.pods);
            let nics_per_rank = f64::from(network.pod_nics) / f64::from(network.pod_size);
            byte_time = byte_time.max(to_other_pods * network.byte_time() / nics_per_rank);
            latency += network.latency(2 * network.tier_count() as u32 - 1);
            library_time += picos(software.proxy_simple_step);
        }
        let channels_byte_time = picos_per_byte(software.send_rate.or(software.simple_rate));
        let library_byte_time = channels_byte_time / f64::from(software.thread_blocks());
        Self { byte_time, latency, library_time, library_byte_time }
    }
}
