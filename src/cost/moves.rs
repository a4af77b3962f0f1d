//! The low and the high value of each key of cost and reliability, for a study of sensitivity.

use flitwise_base::config::{Key, KeyValue, Resolver, Value};
use flitwise_base::units::Millimetres;

use super::keys;

/// The prices are known to a factor of two, and so are the rates and the times of failures.
static HALVED_AND_DOUBLED: [&Key<f64>; 16] = [
    &keys::ACCELERATOR_PRICE,
    &keys::POD_SWITCH_PRICE,
    &keys::NIC_PRICE,
    &keys::NETWORK_SWITCH_PRICE,
    &keys::PASSIVE_CABLE_PRICE,
    &keys::ACTIVE_CABLE_PRICE,
    &keys::MODULE_PRICE,
    &keys::LINEAR_MODULE_PRICE,
    &keys::LIFETIME_YEARS,
    &keys::ELECTRICITY_PRICE,
    &keys::ACCELERATOR_FAILURES,
    &keys::SWITCH_FAILURES,
    &keys::MODULE_FAILURES,
    &keys::REPAIR_HOURS,
    &keys::RESTART_MINUTES,
    &keys::CHECKPOINT_SECONDS,
];

/// The powers are known to 25%.
static POWERS: [&Key<f64>; 8] = [
    &keys::ACCELERATOR_POWER,
    &keys::POD_SWITCH_POWER,
    &keys::PORT_POWER,
    &keys::NIC_POWER,
    &keys::NETWORK_SWITCH_POWER,
    &keys::ACTIVE_CABLE_POWER,
    &keys::MODULE_POWER,
    &keys::LINEAR_MODULE_POWER,
];

/// These lengths decide the media of links, and are halved and doubled too.
static LENGTHS: [&Key<Millimetres>; 5] =
    [&keys::NIC_CABLE, &keys::TRUNK_CABLE, &keys::BACKPLANE_REACH, &keys::PASSIVE_REACH, &keys::ACTIVE_REACH];

/// A key that a run has used, with the two other values to try.
#[derive(Clone, Debug)]
pub struct CostMove {
    pub key: &'static str,
    pub low: Value,
    pub high: Value,
    /// The factors that give those two values.
    pub factors: [f64; 2],
}

/// Lists the moves of the keys that are in `record`, for pods of `pod_size` accelerators.
pub fn moves(record: &Resolver, pod_size: u32) -> Vec<CostMove> {
    let times = |value: f64, factor: f64| value * factor;
    let length_times = |length: Millimetres, factor: f64| Millimetres((length.0 as f64 * factor) as u64);
    let mut moves = Vec::new();
    moves.extend(HALVED_AND_DOUBLED.iter().filter_map(|key| CostMove::of(record, key, [0.5, 2.0], times)));
    moves.extend(POWERS.iter().filter_map(|key| CostMove::of(record, key, [0.75, 1.25], times)));
    moves.extend(LENGTHS.iter().filter_map(|key| CostMove::of(record, key, [0.5, 2.0], length_times)));
    let domain_times = |size: u32, factor: f64| ((f64::from(size) * factor) as u32).min(pod_size).max(1);
    moves.extend(CostMove::of(record, &keys::FAILURE_DOMAIN, [0.5, 2.0], domain_times));
    moves
}

impl CostMove {
    /// Returns `None` if the run does not use the key, or if its value is zero. A value that would leave the key's
    /// range stays as it is.
    fn of<T: KeyValue>(
        record: &Resolver,
        key: &Key<T>,
        factors: [f64; 2],
        scale: impl Fn(T, f64) -> T,
    ) -> Option<Self> {
        let value = record.recorded(key)?;
        let scaled = |factor| key.check(scale(value.clone(), factor)).unwrap_or_else(|_| value.clone()).to_value();
        let [low, high] = factors.map(scaled);
        (low != high).then(|| Self { key: key.name(), low, high, factors })
    }
}
