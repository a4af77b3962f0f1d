//! Chooses how the transfers of a run are moved, from their sizes and their number.

use super::chunks::Grain;
use super::routes::Routes;
use crate::pod::Setup;

/// Transfers of this many windows, and more, are in a steady state for nearly all their time.
const MIN_FLUID_WINDOWS: u64 = 16;
/// A fluid makes transfers that collide too slow by up to half a window each, which is tolerable from this many on.
const MIN_COLLIDING_FLUID_WINDOWS: u64 = 6;
/// Chunks are made coarser if a run would have more than this many.
const MAX_FINE_CHUNKS: u64 = 1 << 21;
/// A run that would have more than this many of the coarsest chunks is a fluid, if that suits its transfers.
const MAX_COARSE_CHUNKS: u64 = 1 << 23;
/// The payload of a sustained run, in windows for each link of a node.
const MIN_SUSTAINED_WINDOWS: u64 = 16;
/// The size of a transaction that is assumed before any has been probed.
const TYPICAL_TRANSACTION: u64 = 256;

#[derive(Clone, Copy)]
pub enum Method {
    Chunks(Grain),
    Fluid,
}

impl Method {
    /// The choice does not depend on whether the run is folded, so a folded run takes the same method as an unfolded one.
    pub fn choose(setup: Setup, routes: &Routes) -> Self {
        let main = setup.pod.main();
        let window = window_of_link(setup);
        let round_trip_bytes = main.capabilities.coding.rate.bytes_in(main.hardware.round_trip).0;
        let cables = setup.pod.wiring.far_ends(0).len() as u64;
        let cables_per_link = u64::from(routes.links.cables()[0].width);
        let cables_per_pair = routes.ports_between(0, 1).clamp(1, cables as usize) as u64;

        let mut volumes = setup.workloads.placements.iter().map(|placement| placement.volume);
        let payload = setup.workloads.payload();
        let shortest = volumes.clone().map(|volume| volume.transfer).min().unwrap_or(0);
        if shortest >= MIN_FLUID_WINDOWS * window * cables_per_pair {
            return Self::Fluid;
        }
        let chunk = |grain: Grain| grain.chunk_bytes(window, TYPICAL_TRANSACTION) * cables_per_link;
        let mut grain = Grain { round_trip_bytes, coarsening: 1 };
        let coarsest = chunk(Grain { coarsening: u32::MAX.into(), ..grain });
        while payload / chunk(grain) > MAX_FINE_CHUNKS && chunk(grain) < coarsest {
            grain.coarsening *= 2;
        }
        let typical = volumes.clone().max_by_key(|volume| volume.payload).map_or(0, |volume| volume.transfer);
        let is_affordable = payload / coarsest <= MAX_COARSE_CHUNKS || typical <= coarsest;
        // Collectives take their peers in an order that avoids collisions, unless they share trunks.
        let avoids_collisions = volumes.all(|volume| volume.is_scheduled) && setup.pod.wiring.hops() <= 1;
        let suits_fluid = avoids_collisions || typical >= MIN_COLLIDING_FLUID_WINDOWS * window * cables_per_pair;
        if suits_fluid && !is_affordable { Self::Fluid } else { Self::Chunks(grain) }
    }
}

/// Says whether the mean link of a node carries enough in a run to settle into the state that a long probe finds.
pub fn is_sustained(setup: Setup) -> bool {
    setup.workloads.payload() / setup.pod.wiring.ports() as u64 >= MIN_SUSTAINED_WINDOWS * window_of_link(setup)
}

/// Returns the bytes that a source can have outstanding on one link, in typical transactions.
fn window_of_link(setup: Setup) -> u64 {
    let main = setup.pod.main();
    let by_count = u64::from(main.hardware.outstanding) * TYPICAL_TRANSACTION;
    let of_port = main.hardware.outstanding_bytes.0.min(by_count);
    (of_port / main.capabilities.links_per_port as u64).max(TYPICAL_TRANSACTION)
}
