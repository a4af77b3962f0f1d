//! Makes the links on which a component sends, and counts their codewords after the run.

use flitwise_base::coding::{CodewordCounts, ErrorModel, Noise};
use flitwise_base::support::Rng;
use flitwise_base::units::Time;
use flitwise_protocol::{Counter, Counters, LinkEnd};

use crate::engine::Address;
use crate::pod::config::pod::{PodConfig, PortConfig};
use crate::pod::fault::schedule::{FaultEvent, FaultPlan};
use crate::pod::wiring::{ComponentWiring, PortAddress};

/// The links of the component at `address`, in the order of its ports. Each has its own stream of errors.
pub fn of_component(pod: &PodConfig, faults: &FaultPlan, address: Address) -> Vec<LinkEnd> {
    let ports = match pod.wiring.components[address as usize] {
        ComponentWiring::Node(id) => pod.wiring.far_ends(id).len() as u16,
        ComponentWiring::SwitchPort(_) => 1,
    };
    (0..ports).map(|port| link_from(pod, faults, PortAddress { address, port })).collect()
}

fn link_from(pod: &PodConfig, faults: &FaultPlan, near: PortAddress) -> LinkEnd {
    let wiring = &pod.wiring;
    let PortConfig { hardware, capabilities, .. } = pod.at_address(near);
    let far = wiring.far(near);
    let noise = if hardware.ber > 0.0 || faults.has_fault_on(near) {
        let seed = Rng::new(pod.seed, &[Rng::LINK, far.address.into(), far.port.into()]).below(u64::MAX);
        let errors = ErrorModel::new(capabilities.coding.fec, hardware.ber, hardware.burst_length);
        Noise::new(capabilities.coding, errors, hardware.pod.wire, seed)
    } else {
        Noise::default()
    };
    LinkEnd { local: wiring.identity(near), partner: wiring.identity(far), noise }
}

/// Counts the codewords that all links have sent, corrected and lost by `end`.
///
/// A link sends codewords whether it is busy or idle, so they follow from the time and the faults alone. The links are
/// made afresh, and replay the same errors as in the run.
pub fn count_codewords(pod: &PodConfig, faults: &FaultPlan, end: Time, counters: &mut Counters) {
    let mut sum = CodewordCounts::default();
    for address in 0..pod.wiring.components.len() as Address {
        let mut links = of_component(pod, faults, address);
        for (at, event) in faults.events(address).into_iter().take_while(|&(at, _)| at < end) {
            if let FaultEvent::Port(port, fault) = event {
                let noise = &mut links[usize::from(port)].noise;
                noise.tally(at, &mut sum);
                fault.apply(at, noise);
            }
        }
        for (port, LinkEnd { mut noise, .. }) in (0..).zip(links) {
            noise.tally(end, &mut sum);
            // A link without errors does not count its codewords itself.
            if !noise.is_lossy() {
                let codeword_time = pod.at_address(PortAddress { address, port }).capabilities.coding.codeword_time;
                sum.sent = sum.sent.saturating_add(end.since_start() / codeword_time);
            }
        }
    }
    counters.add(Counter::Codewords, sum.sent);
    counters.add(Counter::CorrectedCodewords, sum.corrected);
    counters.add(Counter::UncorrectableCodewords, sum.lost);
}
