//! Makes a plan's components, and the links between them.

use std::collections::BTreeMap;

use crate::engine::{Address, MAX_WINDOW, Scheduler};
use crate::pod::endpoint::accelerator::Accelerator;
use crate::pod::fault::schedule::FaultEvent;
use crate::pod::node::{Inbox, Node};
use crate::pod::switch::Switch;
use crate::pod::switch::reducer::Reducer;
use crate::pod::wiring::{Place, PortAddress};
use crate::pod::{Drivers, Phase, Plan, Vendor};
use flitwise_base::coding::{Codewords, Errors, Noise};
use flitwise_base::support::Rng;
use flitwise_base::transaction::{EndpointId, Idle};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Counters, End, Fabric, Link};

pub fn build<'a, F: Fabric>(fabric: &'a F, plan: &'a Plan, drivers: Drivers) -> Scheduler<Node<F>> {
    let (capabilities, mut drivers) = (&plan.capabilities, drivers.into_iter().map(Vec::into_iter).collect::<Vec<_>>());
    // The switch ports that have a reducer, each with the node that it faces.
    let faced = (0..plan.wiring.nodes()).filter(|_| plan.has_groups());
    let faced = faced.flat_map(|id| plan.wiring.far_ends(id).iter().map(move |far| (far.address, id)));
    let faced: BTreeMap<Address, EndpointId> = faced.collect();
    let own = |Vendor { hardware, capabilities, timeout, fabric, .. }: &'a Vendor| {
        (
            fabric.as_fabric::<F>(),
            Plan {
                hardware: hardware.clone(),
                capabilities: *capabilities,
                timeout: timeout.or(plan.timeout),
                ..plan.clone()
            },
        )
    };
    let vendors: Vec<(&F, Plan)> = plan.vendors.iter().map(|vendor| own(vendor)).collect();
    let component = |(address, place): (Address, &Place)| {
        let mut links = links(plan, address);
        let accelerator = [links[0].own, links[0].partner].into_iter().find(|end| end.end == End::Accelerator);
        let vendor =
            accelerator.and_then(|own| plan.vendors.iter().position(|vendor| vendor.members.contains(&own.id)));
        let (fabric, plan) = vendor.map_or((fabric, plan), |index| (vendors[index].0, &vendors[index].1));
        let inbox = Inbox::new(links.len());
        let node = match place {
            &Place::Node(id) => {
                let count = links.len() / capabilities.ports_per_stack;
                let stacks =
                    (0..count).map(|_| fabric.stack(id, links.drain(..capabilities.ports_per_stack).collect()));
                let drivers = drivers.iter_mut().map(|drivers| drivers.next().unwrap_or_else(|| Box::new(Idle)));
                Node::Accelerator(Box::new(Accelerator::new(
                    id,
                    plan,
                    &fabric.stages(plan.hardware.propagation),
                    stacks,
                    drivers.collect(),
                )))
            }
            Place::SwitchPort(wires) => {
                let port = fabric.switch_port(links.remove(0));
                let reducer = faced.get(&address).map(|&id| plan.wiring.reducer(id, address));
                Node::Switch(Box::new(Switch::new(wires.clone(), port, plan, reducer)))
            }
        };
        (node, inbox)
    };
    let mut components: Vec<_> = (0..).zip(&plan.wiring.places).map(component).collect();
    for (&address, &id) in &faced {
        let Place::SwitchPort(wires) = &plan.wiring.places[address as usize] else { continue };
        components.push((Node::Reducer(Box::new(Reducer::new(fabric, plan, id, wires))), Inbox::new(0)));
    }
    let core_delay = (plan.wiring.hops() > 0).then_some(capabilities.core_delay);
    let delays =
        [Some(capabilities.link_delay), core_delay, plan.signal_delay, plan.has_groups().then(|| plan.reducer_delay())];
    let window = delays.into_iter().flatten().fold(MAX_WINDOW, Picos::min);
    let share = components.len().div_ceil(plan.threads);
    let mut engine = Scheduler::new(components, share, window, || vec![Phase::default(); plan.phases]);
    engine.halt.clone_from(&plan.halt);
    engine
}

/// The links on which a component sends, each with its own stream of errors.
fn links(Plan { wiring, hardware, capabilities, schedule, seed, .. }: &Plan, address: Address) -> Vec<Link> {
    let link = |port: usize| {
        let own = PortAddress { address, port: port as u16 };
        let (far, mut noise) = (wiring.far(own), Noise::default());
        if hardware.ber > 0.0 || schedule.is_fragile(own) {
            let seed = Rng::new(*seed, &[Rng::LINK, far.address.into(), far.port.into()]).below(u64::MAX);
            let errors = Errors::new(capabilities.coding.fec, hardware.ber, hardware.burst_length);
            noise = Noise::new(capabilities.coding, errors, hardware.pod.wire, seed);
        }
        Link { own: wiring.identity(own), partner: wiring.identity(far), noise }
    };
    let ports = if let Place::Node(id) = wiring.places[address as usize] { wiring.far_ends(id).len() } else { 1 };
    (0..ports).map(link).collect()
}

/// Links send codewords whether busy or idle, so these are counted from the time and the faults alone.
pub fn count_codewords(plan: &Plan, end: Time, counters: &mut Counters) {
    let mut sum = Codewords::default();
    for address in 0..plan.wiring.places.len() as Address {
        let mut links = links(plan, address);
        for (at, cue) in plan.schedule.cues(address).into_iter().take_while(|&(at, _)| at < end) {
            if let FaultEvent::Port(port, port_fault) = cue {
                let noise = &mut links[usize::from(port)].noise;
                noise.tally(at, &mut sum);
                port_fault.apply(at, noise);
            }
        }
        for Link { mut noise, .. } in links {
            noise.tally(end, &mut sum);
            let clean = if noise.is_lossy() { 0 } else { end.since_start() / plan.capabilities.coding.codeword_time };
            sum.sent = sum.sent.saturating_add(clean);
        }
    }
    counters.add("codewords", sum.sent);
    counters.add("corrected_codewords", sum.corrected);
    counters.add("uncorrectable_codewords", sum.lost);
}
