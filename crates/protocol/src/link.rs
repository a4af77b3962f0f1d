//! The two ends of a link, and the packets that cross it.

use std::fmt;

use flitwise_base::coding::Noise;
use flitwise_base::config::{Choice, choices};
use flitwise_base::units::Time;
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

/// The kind of device at one end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    Accelerator,
    Switch,
}

choices!(DeviceKind { Accelerator = "accelerator", Switch = "switch" });

impl DeviceKind {
    /// The two kinds, in the order of the arrays that `DeviceKind as usize` indexes.
    pub const BOTH: [Self; 2] = [Self::Accelerator, Self::Switch];
}

/// One end of a link, named by the numbers that the fabric manager has given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub end: DeviceKind,
    /// The number of the accelerator or of the switch.
    pub id: u16,
    pub port: u16,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "port {} of {} {}", self.port, self.end.name(), self.id)
    }
}

/// A link, as the port at one of its ends sees it.
pub struct LinkEnd {
    /// The local end.
    pub local: Identity,
    /// The remote end.
    pub partner: Identity,
    /// The bit errors in what the local end sends. Faults are injected only into a link whose noise is lossy.
    pub noise: Noise,
}

impl LinkEnd {
    /// Returns an error-free link between two unnumbered ends.
    pub fn error_free(local: DeviceKind, partner: DeviceKind) -> Self {
        let unnumbered = |end| Identity { end, id: 0, port: 0 };
        Self { local: unnumbered(local), partner: unnumbered(partner), noise: Noise::default() }
    }
}

/// A packet as it leaves a port.
pub struct Transmission<P> {
    pub packet: P,
    /// The time at which the packet's last bit has left.
    pub ends: Time,
    /// The time at which the remote port receives the packet.
    pub arrives: Time,
    pub usage: Usage,
    /// The number of times that the sending port has been reset.
    pub epoch: u8,
}
