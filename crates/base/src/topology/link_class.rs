//! What a link is made of.

use super::keys::{LINK_CABLE, LINK_MEDIUM, LINK_MODULE_LATENCY, LINK_RATE};
use crate::config::{Diagnostic, Resolver, choices};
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

choices!(Medium { Copper = "copper", Optical = "optical", LinearOptical = "linear-optical" });

impl LinkClass {
    /// Reads the class that `[link]` describes.
    pub fn configure(resolver: &mut Resolver) -> Result<Self, Diagnostic> {
        let rate = resolver.get(&LINK_RATE)?;
        let cable = resolver.get(&LINK_CABLE)?;
        let medium = resolver.get(&LINK_MEDIUM)?;
        let module_latency = match medium.default_module_latency() {
            Some(default) => resolver.get_or(&LINK_MODULE_LATENCY, default)?,
            None => Picos(0),
        };
        Ok(Self { rate, cable, medium, module_latency })
    }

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
