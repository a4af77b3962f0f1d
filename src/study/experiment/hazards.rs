//! What sets a pod apart from one that is whole, alike throughout and sound: faults, virtual pods and vendors.

use std::rc::Rc;
use std::sync::Arc;

use super::resolve;
use crate::scenario::{Error, Fidelity, Layered, Settings, Vendor};
use flitwise_base::support::Invalid;
use flitwise_base::topology::parse_nodes;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;
use flitwise_protocol::End;
use flitwise_simulator::pod::management::VirtualPods;
use flitwise_simulator::pod::{self, DynFabric, Fault, FaultKind, FaultPlan, Plan, Wiring};

pub struct Hazards {
    pub faults: Vec<Fault>,
    pub pods: VirtualPods,
    pub vendors: Vec<Vendor>,
    /// A key by which targets refuse some transactions.
    refusing: Option<&'static str>,
}

impl Hazards {
    pub fn new(scenario: &Layered, settings: &Settings, wiring: &Wiring) -> Result<Self, Invalid> {
        let partitions =
            settings.sue.partitions.as_deref().filter(|_| scenario.protocol.name == "sue").unwrap_or_default();
        let is_parted = partitions.windows(2).any(|pair| pair[0] != pair[1]);
        let refusing = settings
            .endpoint
            .atomics
            .as_ref()
            .map(|_| "`endpoint.atomics`")
            .or(is_parted.then_some("`sue.partitions`"));
        let pods = VirtualPods::new(&settings.management, wiring)?;
        Ok(Self { faults: scenario.faults(), pods, vendors: scenario.vendors(), refusing })
    }

    /// The first of them, which only a fidelity with transactions can model.
    pub fn beyond_flow(&self) -> Option<String> {
        let fault = self
            .faults
            .first()
            .map(|fault| format!("fault 1, {}", fault.kind.map_or("of no kind".into(), FaultKind::name)));
        fault
            .or(self.pods.is_divided().then(|| "`management.virtual_pods`".into()))
            .or(self.vendors.first().map(|vendor| format!("`vendor.{}`", vendor.name)))
            .or(self.refusing.map(Into::into))
    }

    /// What in-network compute is not modelled beside.
    pub fn bars_in_network(&self) -> Option<&'static str> {
        let destructive = self.faults.iter().any(|fault| fault.kind.is_some_and(FaultKind::is_destructive));
        let bars = [
            (self.pods.is_divided(), "virtual pods"),
            (!self.vendors.is_empty(), "vendors"),
            (destructive, "a fault that can lose traffic"),
        ];
        bars.into_iter().find_map(|(applies, what)| applies.then_some(what))
    }

    /// Gives a plan its vendors, its schedule and, if a transaction can be lost, its time-outs.
    pub fn arm(
        &mut self,
        scenario: &Layered,
        settings: &mut Settings,
        (fabric, plan): (&DynFabric, &mut Plan),
        warnings: &mut Vec<String>,
    ) -> Result<(), Error> {
        let schedule = FaultPlan::new(&mut self.faults, self.pods.clone(), (fabric, plan), warnings);
        plan.schedule = Arc::new(schedule.map_err(|(index, error)| scenario.locate_fault(index, error))?);
        let has_noise = self.faults.iter().any(|fault| fault.kind.is_some_and(FaultKind::is_noise));
        settings.link.burst_length.take_if(|_| plan.hardware.ber == 0.0 && !has_noise);
        let mut all = vec![settings.clone()];
        for vendor in &self.vendors {
            let mut own = vendor.settings(settings);
            let built =
                build_vendor(scenario, vendor, &mut own, plan, warnings).map_err(|error| vendor.locate(error))?;
            plan.vendors.push(Rc::new(built));
            all.push(own);
        }
        self.check_agreement(&all, plan)?;

        let Plan { hardware, capabilities, .. } = &*plan;
        let may_lose = hardware.is_lossy(capabilities.coding.fec)
            || capabilities.recovery.may_lose
            || plan.vendors.iter().any(|vendor| vendor.capabilities.recovery.may_lose)
            || all.iter().any(|own| own.endpoint.timeout.is_some());
        if !may_lose || settings.fidelity == Fidelity::Flow {
            (settings.endpoint.timeout, settings.management.recovery, settings.management.recovery_delay) =
                (None, None, None);
            return Ok(());
        }
        let timeout = *settings.endpoint.timeout.get_or_insert(plan.default_timeout());
        plan.timeout = Some(check_timeout(timeout).map_err(|error| scenario.locate(error))?);
        Ok(())
    }

    /// UALink's order and its security are end to end, so all that can talk must agree on them.
    fn check_agreement(&self, all: &[Settings], plan: &Plan) -> Result<(), Error> {
        let vendor_of = |id| plan.vendors.iter().position(|vendor| vendor.members.contains(&id));
        let settings_of = |id| &all[vendor_of(id).map_or(0, |index| index + 1)].ualink;
        for (vendor, built) in self.vendors.iter().zip(&plan.vendors) {
            let (own, nodes) = (settings_of(built.members[0]), 0..plan.wiring.nodes());
            for peer in nodes.filter(|&peer| built.members.iter().any(|&id| self.pods.permits(id, peer))) {
                let other = settings_of(peer);
                let keys = [
                    ("ualink.security", own.security != other.security),
                    ("ualink.ordering", own.ordering != other.ordering),
                ];
                if let Some((key, _)) = keys.into_iter().find(|&(key, differs)| differs && vendor.sets(key)) {
                    let cause =
                        format!("accelerator {peer} has another, and UALink needs the same throughout a virtual pod");
                    return Err(vendor.locate(Invalid::new(
                        key,
                        cause,
                        "make them agree, or part them with `management.virtual_pods`",
                    )));
                }
            }
        }
        Ok(())
    }
}

fn check_timeout(timeout: Picos) -> Result<Picos, Invalid> {
    Invalid::unless_within("endpoint.timeout", timeout, Picos::from_micros(1)..=Picos::LONGEST)
}

fn build_vendor(
    scenario: &Layered,
    vendor: &Vendor,
    settings: &mut Settings,
    plan: &Plan,
    warnings: &mut Vec<String>,
) -> Result<pod::Vendor, Invalid> {
    let key = "accelerators";
    let list = vendor
        .members()
        .ok_or_else(|| Invalid::new(key, "a vendor needs it", "list them, as in accelerators = \"4-7\""))?;
    let members = parse_nodes(key, list, plan.wiring.nodes())?;
    if let Some(id) = members.iter().find(|id| plan.vendors.iter().any(|other| other.members.contains(id))) {
        return Err(Invalid::new(key, format!("accelerator {id} has two vendors"), "give it one"));
    }
    let is_direct = |&&id: &&EndpointId| plan.wiring.far_ends(id).iter().any(|far| far.kind == End::Accelerator);
    if let Some((key, id)) = vendor.linked_key().zip(members.iter().find(is_direct)) {
        let cause = format!("both ends of a link must agree on it, and accelerator {id} is linked directly to another");
        return Err(Invalid::new(key, cause, "set it for the whole pod, or choose a switched one"));
    }
    let (mut own, tags_are_set) = (Vec::new(), vendor.sets("endpoint.outstanding"));
    let (fabric, hardware, capabilities) =
        resolve::hardware(scenario, settings, plan.hardware.pod, tags_are_set, &mut own)?;
    own.retain(|warning| !warnings.contains(warning));
    if hardware.round_trip > plan.hardware.round_trip * 3 / 2 && !scenario.is_set("endpoint.outstanding") {
        own.push(format!(
            "`endpoint.outstanding` is sized for the pod's round trip of {}, and may limit traffic to these accelerators, whose \
             round trip is {}",
            plan.hardware.round_trip, hardware.round_trip
        ));
    }
    let ignored = vendor.sets("ualink.cipher_latency") && settings.ualink.cipher_latency.is_none();
    own.extend(ignored.then(|| "`ualink.cipher_latency` is ignored: it does not apply with the other settings".into()));
    warnings.extend(own.iter().map(|warning| format!("vendor `{}`: {warning}", vendor.name)));
    let timeout =
        settings.endpoint.timeout.filter(|_| vendor.sets("endpoint.timeout")).map(check_timeout).transpose()?;
    Ok(pod::Vendor { members, hardware, capabilities, timeout, fabric })
}
