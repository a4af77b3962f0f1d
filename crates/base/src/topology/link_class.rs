//! What a link is made of.

use crate::units::{BitRate, Millimetres, Picos};

/// The physical properties that a set of links has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkClass {
    /// The rate of each direction, net of forward error correction (FEC).
    pub rate: BitRate,
    pub cable: Millimetres,
    pub medium: Medium,
    /// What the optical modules at both ends add to one crossing. It is zero on copper.
    pub module_latency: Picos,
}

/// What carries a link's signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Copper,
    /// Fibre, with modules that have a digital signal processor (DSP).
    Optical,
    /// Fibre, with linear-drive modules, which have no DSP.
    LinearOptical,
}

impl LinkClass {
    /// Returns the time that a signal takes from one port's pins to the other's.
    pub fn propagation(&self) -> Picos {
        Picos(self.cable.0 * self.medium.picos_per_metre() / 1000) + self.module_latency
    }
}

/// The figures are those of the latency budget in the Scale Up Ethernet specification.
impl Medium {
    fn picos_per_metre(self) -> u64 {
        match self {
            Self::Copper => 4600,
            Self::Optical | Self::LinearOptical => 4960,
        }
    }

    /// Returns the typical latency of this medium's modules, or `None` if it has no modules.
    pub fn default_module_latency(self) -> Option<Picos> {
        match self {
            Self::Copper => None,
            Self::Optical => Some(Picos::from_nanos(100)),
            Self::LinearOptical => Some(Picos(0)),
        }
    }
}

/// The default link is 3 m of copper at 800 Gb/s.
impl Default for LinkClass {
    fn default() -> Self {
        Self { rate: BitRate::gbps(800), cable: Millimetres(3000), medium: Medium::Copper, module_latency: Picos(0) }
    }
}
