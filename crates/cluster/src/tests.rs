use std::sync::Arc;

use flitwise_base::config::Resolver;
use flitwise_base::support::Rng;
use flitwise_base::units::Time;

use crate::keys::{self, Routing, Topology};
use crate::{
    Activity, Cause, Engine, Loads, Network, NetworkPart, Participant, Patterns, Split, Stage, Traffic, Transport,
};

/// The picoseconds of a byte at 400 Gb/s.
const BYTE_TIME: f64 = 20.0;

fn network(keys: Resolver, pods: u32, pod_size: u32, seed: u64) -> Network {
    Network::configure(&mut keys.clone(), pods, pod_size, seed).unwrap()
}

fn fat_tree() -> Resolver {
    Resolver::default().with(&keys::TOPOLOGY, Topology::FatTree)
}

fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance * expected, "{value} is not {expected}");
}

#[test]
fn a_packet_has_the_payload_share_of_its_headers() {
    use Transport::*;
    for (transport, at_4096, at_1024) in
        [(InfiniBand, 0.994, 0.975), (Roce, 0.980, 0.926), (UltraEthernet, 0.970, 0.890)]
    {
        for (mtu, share) in [(4096, at_4096), (1024, at_1024)] {
            assert_near(f64::from(1 << 30) / transport.wire_bytes(1 << 30, mtu) as f64, share, 0.0006);
        }
    }
    assert_eq!(Roce.wire_bytes(8, 4096), 8 + 82 + 16);
}

#[test]
fn a_superpod_has_its_published_switches_and_latencies() {
    // NVIDIA's reference design gives 128 nodes 32 leaves, and has a third tier beyond 256 nodes.
    let of_pods = |pods| network(Resolver::default(), pods, 8, 0);
    assert_eq!(of_pods(128).leaves(), 32);
    assert_eq!([256, 257].map(|pods| of_pods(pods).tier_count()), [2, 3]);

    let network = of_pods(512);
    let latency_to = |nic| {
        let mut loads = Loads::new(&network, 0);
        loads.add_connection(0, nic, 0, 1.0);
        network.latency(loads.take_pattern().switches) / 1e6
    };
    assert_eq!([8, 31 * 8, 9, 32 * 8, 128 * 8].map(latency_to), [2.8, 2.8, 3.7, 3.7, 4.6]);
}

#[test]
fn hashed_senders_collide_as_balls_in_bins_do() {
    // The fullest of 32 bins holds on average 3.5 of 32 balls, 2.2 × 4 of 128, and 1.55 × 16 of 512.
    for (queue_pairs, expected) in [(1, 3.53), (4, 2.2), (16, 1.55)] {
        let keys = fat_tree().with(&keys::ROUTING, Routing::Ecmp).with(&keys::QUEUE_PAIRS, queue_pairs);
        let fullest = |seed| {
            let network = network(keys.clone(), 8, 8, seed);
            let mut loads = Loads::new(&network, 0);
            for nic in 0..32 {
                loads.add_connection(nic, nic + 32, 0, 1.0);
            }
            loads.take_pattern().peaks[Cause::Uplinks] / BYTE_TIME
        };
        assert_near((0..400).map(fullest).sum::<f64>() / 400.0, expected, 0.04);
    }
}

#[test]
fn an_exchange_loads_every_link_as_its_pairs_do_one_by_one() {
    for seed in 0..100 {
        let mut rng = Rng::new(seed, &[]);
        let mut pick = |choices: &[u32]| choices[rng.below(choices.len() as u64) as usize];
        let keys = Resolver::default()
            .with(&keys::RAILS, pick(&[1, 2, 4]))
            .with(&keys::LEAF_SIZE, pick(&[1, 3, 4, 8]))
            .with(&keys::BLOCK_SIZE, pick(&[1, 2, 5]))
            .with(&keys::OVERSUBSCRIPTION, pick(&[1, 3]).into());
        let network = network(keys, pick(&[2, 5, 9]), 4, seed);
        let mut participants = Vec::new();
        for nic in 0..network.nics() {
            if pick(&[0, 1, 1]) == 1 {
                participants.push(Participant {
                    nic,
                    rank: nic,
                    sends: pick(&[1, 2, 7]).into(),
                    receives: pick(&[1, 3]).into(),
                });
            }
        }
        let mut loads = Loads::new(&network, 0);
        for from in &participants {
            for to in participants.iter().filter(|to| to.nic / 4 != from.nic / 4) {
                loads.add_connection(from.nic, to.nic, 0, from.sends * to.receives);
            }
        }
        let mut by_pairs = loads.take_pattern();
        loads.add_exchange(participants);
        let mut by_totals = loads.take_pattern();
        assert_eq!(by_pairs.switches, by_totals.switches, "seed {seed}");
        assert_eq!(by_pairs.network_bytes, by_totals.network_bytes, "seed {seed}");
        assert_eq!(by_pairs.loads.len(), by_totals.loads.len(), "seed {seed}");
        by_pairs.loads.sort_by_key(|load| load.link);
        by_totals.loads.sort_by_key(|load| load.link);
        for (one, other) in by_pairs.loads.iter().zip(&by_totals.loads) {
            assert_eq!(one.link, other.link, "seed {seed}");
            assert_near(one.picos, other.picos, 1e-9);
        }
    }
}

#[test]
fn an_exchange_too_large_to_hash_is_as_uneven_as_one_that_is_hashed() {
    // With 512 pods the pairs are hashed one by one, and with 513 they are too many.
    let excess = |pods: u32| {
        let network = network(fat_tree().with(&keys::ROUTING, Routing::Ecmp).with(&keys::TIERS, 2), pods, 8, 1);
        let mut loads = Loads::new(&network, 0);
        loads.add_exchange(
            (0..network.nics()).map(|nic| Participant { nic, rank: nic, sends: 1.0, receives: 1.0 }).collect(),
        );
        loads.take_pattern().peaks[Cause::Uplinks] / BYTE_TIME / f64::from(network.nics() - 32) - 1.0
    };
    // The largest of 8192 normal deviates is about 3.8, and a deviation is about 1/64 of the mean.
    assert_near(excess(512), 3.8 / 64.0, 0.2);
    assert_near(excess(513), 3.8 / 64.0, 0.2);
}

#[test]
fn traffic_avoids_a_dead_uplink_and_a_cluster_that_is_cut_is_refused() {
    for routing in [Routing::Spray, Routing::Ecmp] {
        let keys = fat_tree().with(&keys::LEAF_SIZE, 2).with(&keys::ROUTING, routing);
        let mut network = network(keys, 2, 2, 0);
        network.narrow(NetworkPart::LeafUplink { leaf: 0, port: 1 }, 0.0).unwrap();
        network.check_connected().unwrap();
        let mut loads = Loads::new(&network, 0);
        loads.add_connection(0, 2, 0, 1.0);
        loads.add_connection(1, 3, 0, 1.0);
        assert_near(loads.take_pattern().peaks[Cause::Uplinks], 2.0 * BYTE_TIME, 1e-9);

        network.narrow(NetworkPart::LeafUplink { leaf: 1, port: 0 }, 0.0).unwrap();
        assert!(network.check_connected().unwrap_err().cause.contains("no path between leaves 0 and 1"));
    }
}

/// Runs transfers that each start at time zero, given as their NICs, bytes and pace. Returns when each ends.
fn ends(network: &Network, transfers: &[([u32; 2], f64, f64)]) -> Vec<f64> {
    let mut loads = Loads::new(network, 0);
    let mut patterns = Patterns::default();
    let mut activities = Vec::new();
    for (label, &([from, to], units, pace)) in (0..).zip(transfers) {
        loads.add_connection(from, to, 0, 1.0);
        let traffic = Traffic {
            pattern: patterns.add(loads.take_pattern()),
            units,
            pod_cost: 1.0,
            network_cost: 1.0,
            is_payload: true,
        };
        let stage = Stage { pace: Split::of(Cause::Software, pace), traffic: vec![traffic], ..Stage::default() };
        activities.push(Activity { stages: Arc::new([stage]), owner: 0, label });
    }
    let mut engine = Engine::new(patterns);
    for activity in activities {
        engine.start(activity, Time::ZERO);
    }
    let mut ends = vec![0.0; transfers.len()];
    while engine.next_event() != Time::NEVER {
        let now = engine.next_event();
        for finished in engine.advance(now) {
            assert_near(finished.spent.total(), now.0 as f64, 1e-9);
            ends[finished.activity.label as usize] = now.0 as f64 / BYTE_TIME;
        }
    }
    ends
}

#[test]
fn transfers_share_links_max_min_fairly() {
    let network = network(fat_tree(), 8, 1, 0);
    // Three transfers share a target. The fourth shares a source with the first, and gets the other two thirds of it.
    let transfers = [([0, 1], 1000.0, 0.0), ([2, 1], 1000.0, 0.0), ([3, 1], 2000.0, 0.0), ([0, 4], 1000.0, 0.0)];
    assert_eq!(ends(&network, &transfers), [3000.0, 3000.0, 4000.0, 1500.0]);
    // A transfer whose pace needs only a tenth of a link leaves the rest to another.
    assert_eq!(ends(&network, &[([0, 1], 100.0, 1000.0 * BYTE_TIME), ([2, 1], 450.0, 0.0)]), [1000.0, 500.0]);
}

#[test]
fn a_crowd_of_transfers_keeps_its_link_full_to_within_a_percent() {
    let network = network(fat_tree(), 1024, 1, 0);
    let transfers = Vec::from_iter((1..1024).map(|nic| ([nic, 0], 1000.0 + f64::from(nic), 0.0)));
    let last = ends(&network, &transfers).into_iter().fold(0.0, f64::max);
    assert_near(last, transfers.iter().map(|transfer| transfer.1).sum(), 0.01);
}
