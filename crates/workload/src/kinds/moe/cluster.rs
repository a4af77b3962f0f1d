//! A mixture-of-experts layer on a cluster.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::Rank;

use super::routing::{LayerConfig, SendAs};
use crate::cluster::{ClusterLinks, ClusterModel, ClusterWorkload, Job, Messages, TokenTraffic, Work, WorkInTurn};
use crate::keys::OncePer;
use crate::software::Framing;
use crate::token_exchange::Direction;
use crate::workload::WorkloadInfo;

pub struct ClusterMoe {
    pub config: LayerConfig,
}

/// The numbers of tokens in one exchange.
struct TokenCounts {
    /// The tokens that go to another rank.
    sent: u64,
    /// The most that the experts of any one rank are sent, its own included.
    on_busiest_rank: u64,
}

impl ClusterMoe {
    /// Adds one byte for each token of an exchange, and counts the tokens.
    ///
    /// A token that is sent once for each pod goes to the rank that has its source's place in that pod, which passes it
    /// on. On the way back, that rank adds up the results of its pod.
    fn add_tokens(&self, direction: Direction, links: &mut ClusterLinks) -> TokenCounts {
        let config = &self.config;
        let network = links.network;
        let ends = |near: Rank, far: Rank| if direction == Direction::Dispatch { [near, far] } else { [far, near] };
        let mut sent = 0;
        let mut expert_tokens = vec![0; config.context.ranks() as usize];
        let mut destinations = Vec::new();
        let mut relays = Vec::new();
        for source in 0..config.context.ranks() {
            let mut rng = config.routing_rng(source);
            for _ in 0..config.tokens {
                expert_tokens[source as usize] += config.route_token(source, &mut rng, &mut destinations);
                sent += destinations.len() as u64;
                relays.clear();
                for target in destinations.iter().map(|&destination| config.rank_of(destination)) {
                    expert_tokens[target as usize] += 1;
                    let relay = network.pod_of(target) * network.pod_size + source % network.pod_size;
                    if config.once_per != OncePer::Pod || relay == source {
                        let [from, to] = ends(source, target);
                        links.add_transfer(from, to, 1.0);
                        continue;
                    }
                    if !relays.contains(&relay) {
                        relays.push(relay);
                        let [from, to] = ends(source, relay);
                        links.add_transfer(from, to, 1.0);
                    }
                    let [from, to] = ends(relay, target);
                    links.add_forwarding(from, to, 1.0);
                }
            }
        }
        TokenCounts { sent, on_busiest_rank: expert_tokens.into_iter().max().unwrap_or(0) }
    }

    fn work(&self, direction: Direction, model: &mut ClusterModel) -> Result<Work, Diagnostic> {
        let config = &self.config;
        let LayerConfig { context, engine, send_as, .. } = *config;
        let token_bytes = config.token_bytes(direction);
        let TokenCounts { sent: tokens, on_busiest_rank } = self.add_tokens(direction, &mut model.links);
        let pattern = model.links.finish_pattern()?;
        let ranks = context.ranks();
        let routes = u64::from(ranks) * u64::from(config.destinations().min(config.routing.experts));
        let tokens_per_write = if send_as == SendAs::Copies { (tokens / routes).max(1) } else { 1 };
        let messages = Messages { engine, framing: Framing::Simple, size: tokens_per_write * token_bytes };

        let traffic = TokenTraffic { pattern, units: token_bytes as f64, messages };
        let times = config.times(direction, on_busiest_rank);
        let mut stage = model.exchange_stage(&config.kernel(direction), config.group(), traffic, times)?;
        // The expert kernels store to all their peers at once. Without them, a pod runs at the best rate of a pair.
        if send_as == SendAs::Stores && !config.costs.are_unset() {
            model.charge_many_peers(&mut stage, context.accelerators.into(), engine)?;
        }
        Ok(Work {
            stages: [stage].into(),
            ranks,
            phase: direction as u8,
            operations: tokens / tokens_per_write,
            payload: tokens * token_bytes,
        })
    }
}

impl ClusterWorkload for ClusterMoe {
    fn info(&self) -> WorkloadInfo {
        let LayerConfig { tokens, combine_bytes, .. } = self.config;
        WorkloadInfo {
            extent: u64::from(self.config.destinations()) * u64::from(tokens) * combine_bytes,
            ..self.config.info()
        }
    }

    fn job<'a>(&'a self, model: &mut ClusterModel) -> Result<Box<dyn Job + 'a>, Diagnostic> {
        Ok(Box::new(WorkInTurn::new(vec![
            self.work(Direction::Dispatch, model)?,
            self.work(Direction::Combine, model)?,
        ])))
    }
}
