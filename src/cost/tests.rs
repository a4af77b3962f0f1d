//! The useful share of a job, against a closed form, against Llama 3's run, and against a simulation of the failures.

use flitwise_base::support::Rng;

use super::availability::{Availability, HOURS_PER_YEAR};
use super::{Costing, Occupancy};
use crate::scenario::Scenario;
use crate::study::Experiment;

/// Prices the system that some `key=value` settings describe, with a job that has so many accelerators in each pod. The
/// job is training, unless it has the size of an `instance`.
fn costing(settings: &str, accelerators_in_pod: u32, instance: Option<u32>) -> Costing {
    let mut scenario = Scenario::default();
    for (key, value) in settings.split_whitespace().filter_map(|setting| setting.split_once('=')) {
        scenario.set(key, value).unwrap();
    }
    let Costing { system, record, .. } = Experiment::new(scenario.for_fabric(None).unwrap()).unwrap().costing;
    let accelerators = system.pods * accelerators_in_pod;
    let job = Occupancy {
        accelerators,
        accelerators_in_pod,
        instance: instance.unwrap_or(accelerators),
        has_checkpoints: instance.is_none(),
    };
    Costing::new(record.given_values().clone(), system, Some(job)).unwrap()
}

fn availability(settings: &str, accelerators_in_pod: u32, instance: Option<u32>) -> Availability {
    costing(settings, accelerators_in_pod, instance).economics(1.0).unwrap().availability
}

#[test]
fn the_defaults_give_the_closed_form_of_young() {
    for (pods, tolerance) in [(16, 0.004), (128, 0.003), (512, 0.003), (2048, 0.006)] {
        let between_stops = HOURS_PER_YEAR * 3600.0 / (0.17 * 8.0 * f64::from(pods));
        let interval = f64::sqrt(2.0 * 60.0 * between_stops);
        let lost = 60.0 / interval + (interval / 2.0 + 600.0) / between_stops;
        let found = availability(&format!("pod.preset=dgx-h100 cluster.pods={pods}"), 8, None);
        let while_repaired = found.useful_share / (1.0 - found.lost_share.waiting_for_repair);
        assert!((while_repaired - (1.0 - lost)).abs() < tolerance, "{pods} pods lose {lost}: {found:?}");
        assert!(found.lost_share.waiting_for_repair < 0.025, "{pods} pods: {found:?}");
    }
}

/// Meta reports 419 stops in 54 days, 35 of them from switches and cables, and over 90% of useful time. It gives no
/// time for a restart or a checkpoint, so this takes the shortest that others report.
#[test]
fn the_cluster_of_llama_3_stops_as_often_as_was_published() {
    let cluster = "pod.preset=dgx-h100 cluster.pods=2048 cluster.topology=fat-tree cluster.leaf_size=16 \
                   cluster.block_size=192 cluster.core_oversubscription=7";
    let stops = |settings: &str| 54.0 * 24.0 / availability(settings, 8, None).hours_between_stops.unwrap();
    assert!((stops(cluster) / 419.0 - 1.0).abs() < 0.03, "{}", stops(cluster));
    let of_network = stops(&format!("{cluster} reliability.accelerator_failures=0"));
    assert!((of_network / 35.0 - 1.0).abs() < 0.15, "{of_network}");
    let quick = format!("{cluster} reliability.restart_minutes=5 reliability.checkpoint_seconds=40");
    assert!((0.89..0.92).contains(&availability(&quick, 8, None).useful_share));
}

/// Four pods of four trays of two accelerators, which fail so often that every kind of loss is large.
const FRAGILE: &str = "pod.accelerators=8 cluster.pods=4 reliability.failure_domain=2 reliability.repair_hours=20 \
                       reliability.accelerator_failures=30 reliability.switch_failures=0 reliability.module_failures=0 \
                       reliability.restart_minutes=60 reliability.checkpoint_seconds=900 \
                       reliability.checkpoint_interval_minutes=120";

/// Follows the trays of [`FRAGILE`] in steps of five minutes, and returns the share of the time that is useful.
fn simulated_share(trays_in_use: usize, spare_pods: usize, seed: u64) -> f64 {
    const STEPS: u32 = 1_000_000;
    let [repair, restart, checkpoint, interval] = [240, 12, 3, 24];
    let chance = 2.0 * 30.0 / HOURS_PER_YEAR / 12.0;
    let mut random = Rng::new(seed, &[]);
    let mut repaired_at = vec![[0; 4]; 4 + spare_pods];
    let mut since_stop = 0;
    let mut useful = 0;
    for now in 0..STEPS {
        let mut pods_in_use = 0;
        let mut is_stopped = false;
        for trays in &mut repaired_at {
            let is_used = pods_in_use < 4 && trays.iter().filter(|&&time| time <= now).count() >= trays_in_use;
            pods_in_use += u32::from(is_used);
            let mut taken = 0;
            for time in trays {
                let has_job = is_used && *time <= now && taken < trays_in_use;
                taken += usize::from(has_job);
                if random.fraction() < chance {
                    *time = now + repair;
                    is_stopped |= has_job;
                }
            }
        }
        since_stop = if is_stopped || pods_in_use < 4 { 0 } else { since_stop + 1 };
        if since_stop > restart && (since_stop - restart) % (interval + checkpoint) == 0 {
            useful += interval;
        }
    }
    f64::from(useful) / f64::from(STEPS)
}

#[test]
fn a_simulation_of_the_failures_gives_the_same_useful_share() {
    for (trays_in_use, spare_pods) in [(4, 0), (4, 3), (3, 0), (3, 1)] {
        let settings = format!("{FRAGILE} reliability.spare_pods={spare_pods}");
        let found = availability(&settings, 2 * trays_in_use as u32, None).useful_share;
        let simulated = simulated_share(trays_in_use, spare_pods, 1);
        assert!((found - simulated).abs() < 0.02, "{trays_in_use} trays, {spare_pods} spare: {found}, {simulated}");
    }
}

#[test]
fn idle_accelerators_stand_in_for_spare_racks() {
    let racks = "pod.preset=gb200-nvl72 cluster.pods=32";
    let full = availability(racks, 72, None);
    let with_two_spare_trays = availability(racks, 64, None);
    assert_eq!([full.spare_accelerators, with_two_spare_trays.spare_accelerators], [0, 256]);
    assert!(full.spare_pods > 0 && with_two_spare_trays.spare_pods == 0);
    // Without spares, the job runs only while none of its 2304 accelerators and 576 switches is under repair.
    let waiting = availability(&format!("{racks} reliability.spare_pods=0"), 72, None).lost_share.waiting_for_repair;
    let under_repair = (2304.0 * 0.156 + 576.0 * 0.006) * 8.0 / HOURS_PER_YEAR;
    assert!((waiting - (1.0 - f64::exp(-under_repair))).abs() < 1e-9, "{waiting}");
}

#[test]
fn in_serving_a_stop_costs_one_instance_a_restart_and_a_repair() {
    let racks = "pod.preset=gb200-nvl72 cluster.pods=64 reliability.switch_failures=0 reliability.module_failures=0 \
                 reliability.spare_pods=0";
    for instance in [8, 72, 144] {
        let lost = availability(racks, 72, Some(instance)).lost_share;
        let stops_in_hour = f64::from(instance) * 0.156 / HOURS_PER_YEAR;
        assert_eq!([lost.checkpoints, lost.lost_work], [0.0; 2]);
        assert!((lost.restarts / (stops_in_hour / 6.0) - 1.0).abs() < 0.03, "{instance}: {lost:?}");
        // The working parts of two instances that are down can make up one, so the loss may be less than that of each.
        let share_of_each = lost.waiting_for_repair / (8.0 * stops_in_hour);
        assert!((0.7..=1.0).contains(&share_of_each), "{instance}: {lost:?}");
    }
}

#[test]
fn the_shares_add_up_to_one_under_any_rates_at_the_largest_size() {
    let largest = costing("pod.preset=dgx-h100 cluster.pods=16384", 8, None);
    let by_default = largest.economics(1.0).unwrap().availability;
    assert!((0.4..0.5).contains(&by_default.useful_share) && by_default.spare_pods < 50, "{by_default:?}");
    let mut random = Rng::new(2, &[]);
    for _ in 0..40 {
        let mut costing = largest.clone();
        for (key, max) in [("reliability.accelerator_failures", 100.0), ("reliability.repair_hours", 8766.0)] {
            let share = [0.0, 1.0, random.fraction().powi(6), random.fraction().powi(6)][random.below(4) as usize];
            costing = costing.with(key, (share * max).into()).unwrap();
        }
        let Availability { useful_share, lost_share: lost, .. } = costing.economics(1.0).unwrap().availability;
        let shares = [useful_share, lost.checkpoints, lost.lost_work, lost.restarts, lost.waiting_for_repair];
        assert!(shares.iter().all(|share| (0.0..=1.0).contains(share)), "{shares:?}");
        assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9, "{shares:?}");
    }
}

#[test]
fn a_moved_key_gives_the_figures_of_a_scenario_that_sets_it() {
    let system = "pod.preset=sue-64 cluster.pods=4";
    let before = costing(system, 64, None);
    let moves = before.moves();
    assert!(["accelerator.price", "cost.module_power"].iter().all(|&key| moves.iter().any(|moved| moved.key == key)));
    for moved in moves {
        let text = moved.high.to_string();
        let direct = costing(&format!("{system} {}={text}", moved.key), 64, None);
        let repriced = before.with(moved.key, moved.high).unwrap();
        let figures = |costing: &Costing| format!("{:?} {:?}", costing.bill, costing.economics(1e6));
        assert_eq!(figures(&repriced), figures(&direct), "{}", moved.key);
    }
}
