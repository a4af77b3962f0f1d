//! What a link is made of.

use std::fmt;

use crate::config::{Choice, choices};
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
    /// Returns the time that a signal takes from one port's pins to the other's.
    pub fn propagation(&self) -> Picos {
        Picos(self.cable.0 * self.medium.picos_per_metre() / 1000) + self.module_latency
    }

    /// Returns this class on a medium. If that is another medium, the class gets that medium's typical modules.
    #[must_use]
    pub fn with_medium(self, medium: Medium) -> Self {
        if medium == self.medium {
            return self;
        }
        Self { medium, module_latency: medium.typical_module_latency(), ..self }
    }
}

/// The figures are those of the latency budget in the Scale Up Ethernet specification.
impl Medium {
    pub fn has_modules(self) -> bool {
        self != Self::Copper
    }

    fn picos_per_metre(self) -> u64 {
        match self {
            Self::Copper => 4600,
            Self::Optical | Self::LinearOptical => 4960,
        }
    }

    fn typical_module_latency(self) -> Picos {
        match self {
            Self::Optical => Picos::from_nanos(100),
            Self::Copper | Self::LinearOptical => Picos(0),
        }
    }
}

/// The default link is 3 m of copper at 800 Gb/s.
impl Default for LinkClass {
    fn default() -> Self {
        Self { rate: BitRate::gbps(800), cable: Millimetres(3000), medium: Medium::Copper, module_latency: Picos(0) }
    }
}

/// A class prints as `800Gb/s over 3m of copper`.
impl fmt::Display for LinkClass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} over {} of {}", self.rate, self.cable, self.medium.name())?;
        if self.medium.has_modules() {
            f.write_str(" fibre")?;
        }
        if self.module_latency != self.medium.typical_module_latency() {
            write!(f, " with modules of {}", self.module_latency)?;
        }
        Ok(())
    }
}
