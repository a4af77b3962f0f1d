//! A run that keeps the bytes of chosen links.

use super::experiment::Experiment;
use super::{Figures, Options, Run};
use crate::scenario::{Error, Fidelity, Place, Scenario};
use flitwise_base::topology::parse_nodes;
use flitwise_simulator::pod::{Captured, PortAddress};

/// What has crossed some links of a run, both ways.
#[derive(Clone, Debug)]
pub struct Capture {
    pub(crate) protocol: &'static str,
    /// Whether bit errors and lost transactions are to be expected.
    pub(crate) lossy: bool,
    pub(crate) links: Vec<Captured>,
}

/// Simulates a scenario at `wire`, and keeps what crosses `links`. Each of those is some accelerators, as `3` or `0-7`, for all
/// their links, or has a port too, as `3:1`.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let (_run, capture) = flitwise::capture(&scenario, &["0"], &Default::default())?;
/// assert!(capture.to_pcapng().starts_with(b"\n\r\r\n"));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn capture(scenario: &Scenario, links: &[&str], options: &Options) -> Result<(Run, Capture), Error> {
    let mut layered = scenario.layered(None)?;
    match layered.settings().fidelity {
        Fidelity::Auto | Fidelity::Wire => layered.force("fidelity", "wire".into()),
        other => {
            let cause = format!("`{}` has no bytes to capture", other.name());
            return Err(layered.locate(flitwise_base::support::Invalid::new(
                "fidelity",
                cause,
                "remove the key, or choose \"wire\"",
            )));
        }
    }
    let mut experiment = Experiment::new(layered)?;
    for text in links {
        for jack in jacks(&experiment, text)? {
            let (far, chosen) = (experiment.plan.wiring.far(jack), &mut experiment.plan.captured);
            chosen.extend((!chosen.contains(&jack) && !chosen.contains(&far)).then_some(jack));
        }
    }
    let mut outcome = experiment.simulate(None, options);
    let (protocol, lossy) =
        (experiment.scenario.protocol.name, experiment.plan.timeout.is_some() || experiment.plan.hardware.ber > 0.0);
    let capture = Capture { protocol, lossy, links: std::mem::take(&mut outcome.captured) };
    Ok((Run(Box::new(Figures::new(&experiment, outcome))), capture))
}

/// On NVLink, a port is all the links of its gang.
fn jacks(Experiment { plan, .. }: &Experiment, text: &str) -> Result<Vec<PortAddress>, Error> {
    let refuse = |cause: String, remedy: String| {
        Error::new(format!("the link to capture, {text:?}: {cause}"), Place::Nowhere, remedy)
    };
    let (ids, port) = text.split_once(':').map_or((text, None), |(ids, port)| (ids, Some(port.trim())));
    let (mut jacks, links_per_port) = (Vec::new(), plan.capabilities.links_per_port);
    for id in parse_nodes("", ids, plan.wiring.nodes()).map_err(|error| refuse(error.cause, error.remedy))? {
        let ports = plan.wiring.far_ends(id).len() / links_per_port;
        let chosen = match port.map(|port| port.parse().ok().filter(|&port: &usize| port < ports)) {
            None => 0..ports,
            Some(Some(port)) => port..port + 1,
            Some(None) => {
                return Err(refuse(
                    format!("accelerator {id} has no such port"),
                    format!("choose from 0 to {}", ports.saturating_sub(1)),
                ));
            }
        };
        jacks.extend(
            (chosen.start * links_per_port..chosen.end * links_per_port)
                .map(|port| PortAddress { address: plan.wiring.address(id), port: port as u16 }),
        );
    }
    Ok(jacks)
}
