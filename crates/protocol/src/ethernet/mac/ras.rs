//! The state that a MAC keeps for reliability, availability and serviceability (RAS).

use flitwise_base::coding::{Noise, Phy};
use flitwise_base::units::Time;

use super::config::Config;
use crate::Counters;

/// The state that a MAC has only on a link that can fail.
pub struct Ras {
    pub(super) noise: Noise,
    /// The physical layer, at `wire` fidelity on a link with a Reed-Solomon code.
    pub(super) phy: Option<Phy>,
    /// The MAC's configuration with all of its lanes.
    pub(super) full_width: Config,
    pub(super) is_down: bool,
    /// The time since which LLR has waited for the echo of its LLR_INIT.
    pub(super) blocked_since: Option<Time>,
    /// The counts of frames dropped while down, and the MAC's counts from before each reset.
    pub counters: Counters,
    /// The flushes before the latest reset. Going down counts as one.
    pub(super) flushes: u64,
    /// From this time on the line has no errors, so the link must not go down.
    pub(super) clean_from: Time,
}

impl Ras {
    pub fn new(config: Config, noise: Noise) -> Box<Self> {
        let phy = config.pcs.filter(|_| config.wire).map(|mode| Phy::new(mode, &[]));
        Box::new(Self {
            noise,
            phy,
            full_width: config,
            is_down: false,
            blocked_since: None,
            counters: Counters::default(),
            flushes: 0,
            clean_from: Time::NEVER,
        })
    }
}
