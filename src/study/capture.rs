//! Runs a scenario and records the bytes on chosen links.

use flitwise_base::config::{Choice, Diagnostic};
use flitwise_base::topology::parse_nodes;
use flitwise_simulator::pod::{LinkCapture, PortAddress};

use super::experiment::Experiment;
use super::{Figures, Options, Run};
use crate::scenario::{Error, FIDELITY, Fidelity, Scenario};

/// The bytes that crossed some links during a run, in both directions.
#[derive(Clone, Debug)]
pub struct Capture {
    pub(crate) protocol: &'static str,
    /// Whether bit errors and lost transactions are to be expected.
    pub(crate) lossy: bool,
    pub(crate) links: Vec<LinkCapture>,
}

/// Simulates a scenario at `wire`, and records what crosses `links`.
///
/// An entry of `links` such as `3` or `0-7` selects all the links of those accelerators. An entry such as `3:1` selects
/// only port 1 of accelerator 3.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let (_run, capture) = flitwise::capture(&scenario, &["0"], &Default::default())?;
/// assert!(capture.to_pcapng().starts_with(b"\n\r\r\n"));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn capture(scenario: &Scenario, links: &[&str], options: &Options) -> Result<(Run, Capture), Error> {
    let mut scenario = scenario.for_fabric(None)?;
    if let Some(fidelity @ (Fidelity::Flit | Fidelity::Flow)) = scenario.given(&FIDELITY) {
        let cause = format!("`{}` has no bytes to capture", fidelity.name());
        return Err(scenario.locate(FIDELITY.error(cause, "remove the key, or choose \"wire\"")));
    }
    scenario.force(&FIDELITY, Fidelity::Wire);
    let mut experiment = Experiment::new(scenario)?;
    if !experiment.pod.main().fabric.can_verify() {
        let cause = format!("the model of {} has no wire format to capture", experiment.scenario.protocol.title);
        return Err(Diagnostic::new(cause, "choose another fabric, or run without a capture").into());
    }
    for selector in links {
        for port in selected_ports(&experiment, selector)? {
            // A capture has both directions, so one end of a link is enough.
            let far_end = experiment.pod.wiring.far(port);
            let captured = &mut experiment.run_options.captured;
            if !captured.contains(&port) && !captured.contains(&far_end) {
                captured.push(port);
            }
        }
    }
    let _memory = experiment.reserve_memory(options)?;
    let mut outcome = experiment.simulate(None, options);
    let capture = Capture {
        protocol: experiment.scenario.protocol.name,
        lossy: experiment.faults.handles_faults() || experiment.pod.main().hardware.ber > 0.0,
        links: std::mem::take(&mut outcome.captured),
    };
    Ok((Run(Box::new(Figures::new(&experiment, outcome))), capture))
}

/// Returns the accelerator's end of each link that `selector` names. A port that bundles several links, as NVLink's
/// does, stands for all of them.
fn selected_ports(Experiment { pod, .. }: &Experiment, selector: &str) -> Result<Vec<PortAddress>, Error> {
    let error = |cause: String, remedy: String| {
        Error::from(Diagnostic::new(format!("the link to capture, {selector:?}: {cause}"), remedy))
    };
    let (ids, port) = match selector.split_once(':') {
        Some((ids, port)) => (ids, Some(port.trim())),
        None => (selector, None),
    };
    let mut selected = Vec::new();
    for id in parse_nodes("", ids, pod.wiring.nodes()).map_err(|invalid| error(invalid.cause, invalid.remedy))? {
        let links_per_port = pod.of_node(id).capabilities.links_per_port;
        let port_count = pod.wiring.far_ends(id).len() / links_per_port;
        let ports = match port.map(str::parse::<usize>) {
            None => 0..port_count,
            Some(Ok(port)) if port < port_count => port..port + 1,
            Some(_) => {
                let remedy = format!("choose from 0 to {}", port_count.saturating_sub(1));
                return Err(error(format!("accelerator {id} has no such port"), remedy));
            }
        };
        for link in ports.start * links_per_port..ports.end * links_per_port {
            selected.push(PortAddress { address: pod.wiring.address(id), port: link as u16 });
        }
    }
    Ok(selected)
}
