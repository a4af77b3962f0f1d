//! The stage of a dispatch or a combine, which is the same for the kind `moe` and for the calls of a graph.

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::Engine;
use flitwise_cluster::{Cause, PatternId, Split, Stage};

use super::model::{ClusterModel, Messages};
use crate::collective::FLAG_BYTES;
use crate::software::Framing;
use crate::token_exchange::{ExpertGroup, ExpertKernel, KernelTimes};

/// The tokens of one exchange, as so many units of a pattern.
#[derive(Clone, Copy)]
pub struct TokenTraffic {
    pub pattern: PatternId,
    pub units: f64,
    pub messages: Messages,
}

impl ClusterModel<'_> {
    /// Returns the stage of an exchange whose slowest rank has these `times`.
    pub(crate) fn exchange_stage(
        &mut self,
        kernel: &ExpertKernel,
        group: ExpertGroup,
        TokenTraffic { pattern, units, messages }: TokenTraffic,
        times: KernelTimes,
    ) -> Result<Stage, Diagnostic> {
        let traffic = self.traffic(pattern, units, messages)?;
        let mut delay = self.latency(pattern, messages)?;
        let mut work = times.work.0 as f64;
        if work > 0.0 {
            // That latency is a fence and a flag, and the cores go on working while the fence waits.
            let flag_alone = self.latency(pattern, Messages { framing: Framing::Ll, ..messages })?;
            work = (work - (delay.total() - flag_alone.total()).max(0.0)).max(0.0);
        }
        delay += Split::of(Cause::Software, (times.before + times.after).0 as f64);
        if group.pods > 1 {
            // A flag follows the tokens to each peer in another pod.
            let network = self.links.network;
            let ranks_per_nic = f64::from(network.pod_size) / f64::from(network.pod_nics);
            let flags = f64::from(kernel.remote_peers(group)) * ranks_per_nic;
            delay += Split::of(Cause::Nics, flags * network.wire_bytes(FLAG_BYTES) as f64 * network.byte_time());
        }
        Ok(Stage { delay, pace: Split::of(Cause::Software, work), traffic: vec![traffic] })
    }

    /// Gives a stage the cost that a byte has in a pod when so many ranks all send to one another. That is more than
    /// between two ranks, because a link's responses and packets then belong to many peers.
    pub(crate) fn charge_many_peers(
        &mut self,
        stage: &mut Stage,
        ranks: u32,
        engine: Engine,
    ) -> Result<(), Diagnostic> {
        if let Some(cost) = self.pod.all_to_all_cost(ranks, engine)? {
            for traffic in &mut stage.traffic {
                traffic.pod_cost = cost;
            }
        }
        Ok(())
    }
}
