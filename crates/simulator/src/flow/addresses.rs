//! Finds out whether synthetic traffic has enough addresses to use all its paths alike.

use std::collections::BTreeSet;

use flitwise_base::transaction::EndpointId;
use flitwise_protocol::{ContainmentMode, LoadBalancing};

use super::routes::labels_depend_on_address;
use crate::pod::{Placement, Setup};

/// Traffic is spread evenly over the ports if it has this many lines of addresses for each.
const MIN_LINES_PER_PORT: usize = 16;
/// Where an access's page chooses its trunks or its detour, traffic is spread evenly if it has this many pages.
const MIN_PAGES: usize = 64;
const PAGE_BYTES: u64 = 4096;
/// The labels of one pair load the trunks a little unevenly, however many pages it has. This many targets even that out.
const MIN_HASHED_TARGETS: EndpointId = 8;
/// The most addresses and lines that are looked at.
const MAX_SAMPLES: usize = 1 << 14;
/// The most lines that are routed for all the targets of a sender, and the fewest that are routed for one of them.
const MAX_ROUTED_LINES: usize = 2048;
const MIN_ROUTED_LINES: usize = 64;
/// The fewest consecutive operations to one line of addresses with which traffic can crowd ports. With fewer, chance
/// spreads the senders over the ports.
const MIN_CROWDING_VISITS: u64 = 4;

/// Says whether every workload has enough addresses to use its paths alike. Only synthetic traffic can have too few.
pub fn are_spread_evenly(setup: Setup) -> bool {
    setup.workloads.placements.iter().all(|placement| is_spread_evenly(setup, placement))
}

/// Says whether one workload has enough addresses to use its paths alike.
pub fn is_spread_evenly(setup: Setup, placement: &Placement) -> bool {
    Lines::of(setup, placement).is_none_or(|lines| !lines.are_few)
}

/// Lists lines of addresses that stand for all those of a workload, if they do not load its paths exactly alike.
pub fn lines_to_route(setup: Setup, placement: &Placement) -> Option<Vec<u64>> {
    let Lines { addresses, are_few } = Lines::of(setup, placement)?;
    let peers = placement.volume.peers.max(1);
    let has_few_labels = peers < MIN_HASHED_TARGETS && labels_depend_on_address(setup.pod);
    // An odd step does not keep to some of the ports.
    let step = addresses.len().div_ceil(MIN_ROUTED_LINES.max(MAX_ROUTED_LINES / usize::from(peers))) | 1;
    (are_few || has_few_labels).then(|| addresses.into_iter().step_by(step).collect())
}

/// Says whether senders stay on one line of each target for so long that their tags cover only some of the ports. That
/// grows with the number of targets, so a probe with fewer does not show it.
pub fn crowds_ports(setup: Setup, placement: &Placement) -> bool {
    let Some(traffic) = &placement.steady else { return false };
    let main = setup.pod.main();
    let segmentation = &main.capabilities.segmentation[traffic.operation().engine as usize];
    let peers = u64::from(placement.volume.peers.max(1));
    let Some(per_line) = traffic.stride().and_then(|stride| segmentation.line.checked_div(stride)) else {
        return false;
    };
    let visits_per_line = per_line.min(traffic.count() / peers);
    segmentation.load_balancing == LoadBalancing::Block
        && setup.pod.wiring.paths(0, 1).count() > 1
        && visits_per_line >= MIN_CROWDING_VISITS
        && visits_per_line * peers > u64::from(main.hardware.outstanding) / 2
}

/// A sample of the lines that a sender accesses at one target.
struct Lines {
    addresses: BTreeSet<u64>,
    are_few: bool,
}

impl Lines {
    fn of(setup: Setup, placement: &Placement) -> Option<Self> {
        let traffic = placement.steady.as_ref()?;
        let operation = traffic.operation();
        let segmentation = &setup.pod.main().capabilities.segmentation[operation.engine as usize];
        let mut addresses = BTreeSet::new();
        for address in BTreeSet::from_iter(traffic.addresses(MAX_SAMPLES as u64)) {
            let address = placement.addresses.start + address;
            let first = address / segmentation.line;
            let count = segmentation.lines(address, operation.size).min((MAX_SAMPLES - addresses.len()) as u64);
            addresses.extend((first..first + count).map(|line| line * segmentation.line));
        }
        let ports = setup.pod.wiring.far_ends(0).len();
        let picks_port_by_address = segmentation.load_balancing == LoadBalancing::Block && ports > 1;
        let pages = BTreeSet::from_iter(addresses.iter().map(|address| address / PAGE_BYTES)).len();
        let lacks_lines = picks_port_by_address && addresses.len() < MIN_LINES_PER_PORT * ports;
        let fails_over = setup.pod.main().capabilities.recovery.containment == ContainmentMode::Failover;
        let lacks_pages = (labels_depend_on_address(setup.pod) || fails_over) && pages < MIN_PAGES;
        Some(Self { addresses, are_few: lacks_lines || lacks_pages })
    }
}
