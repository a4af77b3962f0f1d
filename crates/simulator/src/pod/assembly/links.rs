//! Makes the links on which a component sends, and counts their codewords after the run.

use crate::engine::Address;
use crate::pod::fault::schedule::FaultEvent;
use crate::pod::plan::Plan;
use crate::pod::wiring::{Place, PortAddress};
use flitwise_base::coding::{Codewords, Errors, Noise};
use flitwise_base::support::Rng;
use flitwise_base::units::Time;
use flitwise_protocol::{Counters, Link};

/// The links of the component at `address`, in the order of its ports. Each has its own stream of errors.
pub fn of_component(plan: &Plan, address: Address) -> Vec<Link> {
    let ports = match plan.wiring.places[address as usize] {
        Place::Node(id) => plan.wiring.far_ends(id).len() as u16,
        Place::SwitchPort(_) => 1,
    };
    (0..ports).map(|port| link_from(plan, PortAddress { address, port })).collect()
}

fn link_from(plan: &Plan, near: PortAddress) -> Link {
    let Plan { wiring, hardware, capabilities, .. } = plan;
    let far = wiring.far(near);
    let noise = if hardware.ber > 0.0 || plan.schedule.is_fragile(near) {
        let seed = Rng::new(plan.seed, &[Rng::LINK, far.address.into(), far.port.into()]).below(u64::MAX);
        let errors = Errors::new(capabilities.coding.fec, hardware.ber, hardware.burst_length);
        Noise::new(capabilities.coding, errors, hardware.pod.wire, seed)
    } else {
        Noise::default()
    };
    Link { own: wiring.identity(near), partner: wiring.identity(far), noise }
}

/// Counts the codewords that all links have sent, corrected and lost by `end`.
///
/// A link sends codewords whether it is busy or idle, so they follow from the time and the faults alone. The links are
/// made afresh, and replay the same errors as in the run.
pub fn count_codewords(plan: &Plan, end: Time, counters: &mut Counters) {
    let mut sum = Codewords::default();
    for address in 0..plan.wiring.places.len() as Address {
        let mut links = of_component(plan, address);
        for (at, event) in plan.schedule.cues(address).into_iter().take_while(|&(at, _)| at < end) {
            if let FaultEvent::Port(port, fault) = event {
                let noise = &mut links[usize::from(port)].noise;
                noise.tally(at, &mut sum);
                fault.apply(at, noise);
            }
        }
        for Link { mut noise, .. } in links {
            noise.tally(end, &mut sum);
            // A link without errors does not count its codewords itself.
            if !noise.is_lossy() {
                sum.sent = sum.sent.saturating_add(end.since_start() / plan.capabilities.coding.codeword_time);
            }
        }
    }
    counters.add("codewords", sum.sent);
    counters.add("corrected_codewords", sum.corrected);
    counters.add("uncorrectable_codewords", sum.lost);
}
