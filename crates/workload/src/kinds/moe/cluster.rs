//! A mixture-of-experts layer on a cluster.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Cause, Rank, Split, Stage};

use super::routing::{Exchange, LayerConfig, OncePer, SendAs};
use crate::cluster::{ClusterLinks, ClusterModel, ClusterWorkload, Job, Messages, Work, WorkInTurn};
use crate::collective::FLAG_BYTES;
use crate::software::Framing;
use crate::workload::WorkloadInfo;

pub struct ClusterMoe {
    pub config: LayerConfig,
}

impl ClusterMoe {
    /// Adds one byte for each token of an exchange, and returns how many tokens go to another rank.
    ///
    /// A token that is sent once for each pod goes to the rank that has its source's place in that pod, which passes it
    /// on. On the way back, that rank adds up the results of its pod.
    fn add_tokens(&self, exchange: Exchange, links: &mut ClusterLinks) -> u64 {
        let config = &self.config;
        let network = links.network;
        let ends = |near: Rank, far: Rank| if exchange == Exchange::Dispatch { [near, far] } else { [far, near] };
        let mut tokens = 0;
        let mut destinations = Vec::new();
        let mut relays = Vec::new();
        for source in 0..config.context.ranks() {
            let mut rng = config.routing_rng(source);
            for _ in 0..config.tokens {
                config.route_token(source, &mut rng, &mut destinations);
                tokens += destinations.len() as u64;
                relays.clear();
                for target in destinations.iter().map(|&destination| config.rank_of(destination)) {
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
        tokens
    }

    fn work(&self, exchange: Exchange, model: &mut ClusterModel) -> Result<Work, Diagnostic> {
        let LayerConfig { context, engine, dispatch_bytes, combine_bytes, send_as, once_per, .. } = self.config;
        let token_bytes = if exchange == Exchange::Dispatch { dispatch_bytes } else { combine_bytes };
        let tokens = self.add_tokens(exchange, &mut model.links);
        let pattern = model.links.finish_pattern()?;
        let ranks = context.ranks();
        let routes = u64::from(ranks) * u64::from(self.config.destinations().min(self.config.experts));
        let tokens_per_write = if send_as == SendAs::Copies { (tokens / routes).max(1) } else { 1 };
        let messages = Messages { engine, framing: Framing::Simple, size: tokens_per_write * token_bytes };
        let traffic = model.traffic(pattern, token_bytes as f64, messages)?;

        // A flag follows the tokens to each peer in another pod, or to one peer in each other pod.
        let mut delay = model.latency(pattern, messages)?;
        if context.pods > 1 {
            let network = model.links.network;
            let peers = (context.pods - 1) * if once_per == OncePer::Pod { 1 } else { network.pod_size };
            let of_each_nic = f64::from(peers) * f64::from(network.pod_size) / f64::from(network.pod_nics);
            delay += Split::of(Cause::Nics, of_each_nic * network.wire_bytes(FLAG_BYTES) as f64 * network.byte_time());
        }
        Ok(Work {
            stages: [Stage { delay, pace: Split::default(), traffic: vec![traffic] }].into(),
            ranks,
            phase: exchange as u8,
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
        Ok(Box::new(WorkInTurn::new(vec![self.work(Exchange::Dispatch, model)?, self.work(Exchange::Combine, model)?])))
    }
}
