//! Which port is joined to which, and where each sits in the engine.

use serde::{Deserialize, Serialize};

use crate::engine::Address;
use crate::support::Invalid;
use crate::transaction::Id;

const MOST_PORTS: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topology {
    /// Port p of every accelerator goes to switch plane p.
    #[default]
    Switched,
    /// Every pair is joined by the same number of links. An accelerator's ports go to its peers in order.
    Direct,
}

#[derive(Clone, Copy, Debug)]
pub struct Wiring {
    pub topology: Topology,
    pub accelerators: u16,
    pub ports: usize,
    /// Ports that lead to any one peer.
    pub paths: usize,
}

impl Wiring {
    /// `ports` defaults to the fewest that reach every peer.
    pub fn new(topology: Topology, accelerators: u32, ports: Option<usize>) -> Result<Self, Invalid> {
        let accelerators = Invalid::unless_within("pod.accelerators", accelerators, 2..=1024)? as u16;
        let neighbours = if topology == Topology::Direct { usize::from(accelerators) - 1 } else { 1 };
        if neighbours > MOST_PORTS {
            let cause =
                format!("direct links among {accelerators} accelerators need more than {MOST_PORTS} ports on each");
            return Err(Invalid::new("pod.topology", cause, "choose \"switched\", or fewer accelerators"));
        }
        let ports = Invalid::unless_within("pod.ports", ports.unwrap_or(neighbours), 1..=MOST_PORTS)?;
        if !ports.is_multiple_of(neighbours) {
            let cause = format!("{ports} cannot be shared equally among direct links to {neighbours} peers");
            return Err(Invalid::new("pod.ports", cause, format!("choose a multiple of {neighbours}")));
        }
        Ok(Self { topology, accelerators, ports, paths: ports / neighbours })
    }

    #[inline]
    pub fn planes(&self) -> usize {
        if self.topology == Topology::Switched { self.ports } else { 0 }
    }

    #[inline]
    pub fn accelerator(&self, id: Id) -> Address {
        Address::from(id) * (1 + self.planes() as Address)
    }

    /// The port of switch `plane` that faces accelerator `id`.
    #[inline]
    pub fn switch_port(&self, plane: usize, id: Id) -> Address {
        self.accelerator(id) + 1 + plane as Address
    }

    /// Which run of `paths` ports leads from one accelerator to another.
    #[inline]
    pub fn bundle(&self, from: Id, to: Id) -> usize {
        if self.topology == Topology::Switched { 0 } else { usize::from(to - Id::from(to > from)) }
    }

    /// The component at the other end of an accelerator's port, and its own number for that link.
    pub fn far_end(&self, id: Id, port: usize) -> (Address, usize) {
        if self.topology == Topology::Switched {
            return (self.switch_port(port, id), 0);
        }
        let bundle = (port / self.paths) as Id;
        let peer = bundle + Id::from(bundle >= id);
        (self.accelerator(peer), self.bundle(peer, id) * self.paths + port % self.paths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn direct_links_lead_to_the_right_peer_and_back() {
        let wiring = Wiring::new(Topology::Direct, 5, Some(8)).unwrap();
        for (from, to) in (0..5).flat_map(|from| (0..5).map(move |to| (from, to))).filter(|(from, to)| from != to) {
            for port in [0, 1].map(|path| 2 * wiring.bundle(from, to) + path) {
                let (far, far_port) = wiring.far_end(from, port);
                assert_eq!(far, wiring.accelerator(to));
                assert_eq!(wiring.far_end(to, far_port), (wiring.accelerator(from), port));
            }
        }
    }
}
