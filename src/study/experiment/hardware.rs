//! Configures the fabric, for the whole pod or for one vendor's accelerators.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::LinkClass;
use flitwise_protocol::hardware::{LinkBudget, endpoint};
use flitwise_protocol::{Capabilities, Hardware, PodInfo};
use flitwise_simulator::fabrics::Protocol;
use flitwise_simulator::pod::DynFabric;

/// A fabric with the hardware that it was configured for.
pub struct ConfiguredFabric {
    pub fabric: DynFabric,
    pub hardware: Hardware,
    /// The fabric's capabilities, as the size of a store and the user's load balancing leave them.
    pub capabilities: Capabilities,
}

impl ConfiguredFabric {
    /// Reads the shared keys and the protocol's own. A value of `endpoint.outstanding` that the fabric's tags cannot
    /// cover is refused if `is_outstanding_chosen`, and is otherwise lowered.
    pub fn new(
        protocol: &Protocol,
        resolver: &mut Resolver,
        pod: PodInfo,
        link: LinkClass,
        is_outstanding_chosen: bool,
    ) -> Result<Self, Diagnostic> {
        let budget = LinkBudget::uniform(link.rate, link.propagation(), &pod);
        let mut hardware = Hardware::configure(resolver, pod, budget)?;
        let fabric = protocol.configure(resolver, &hardware)?;
        let capabilities =
            fabric.capabilities.with_store_size(hardware.store_size).with_load_balancing(hardware.load_balancing);
        check_dies(&hardware, &capabilities, protocol.title)?;

        let tags = capabilities.tags_per_port();
        if hardware.outstanding > tags && is_outstanding_chosen {
            let cause = format!("{} is more than the tags of {} can name", hardware.outstanding, protocol.title);
            return Err(endpoint::OUTSTANDING.error(cause, format!("choose {tags} or fewer")));
        }
        hardware.outstanding = hardware.outstanding.min(tags);
        resolver.record(&endpoint::OUTSTANDING, hardware.outstanding);
        Ok(Self { fabric, hardware, capabilities })
    }
}

/// Refuses more IO dies than stacks, because all the ports of one stack are on one die.
fn check_dies(hardware: &Hardware, capabilities: &Capabilities, title: &str) -> Result<(), Diagnostic> {
    let dies = hardware.die_delays.len();
    let ports = hardware.pod.ports;
    let ports_per_stack = capabilities.ports_per_stack;
    if dies * ports_per_stack > ports {
        let mut cause = format!("{dies} IO dies cannot share {ports} ports");
        if ports_per_stack > 1 {
            cause += &format!(", which {title} puts in stacks of {ports_per_stack}");
        }
        return Err(endpoint::DIE_DELAYS.error(cause, "list fewer dies, or raise `pod.ports`"));
    }
    Ok(())
}
