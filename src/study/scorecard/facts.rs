//! The rows of a scorecard that no simulation gives. Each fabric's descriptor supplies its cells.

use flitwise_protocol::descriptor::Facts;
use serde::Serialize;

/// A published fact about each fabric, which is not simulated.
#[derive(Clone, Debug, Serialize)]
pub struct Fact {
    pub label: &'static str,
    pub values: Vec<&'static str>,
}

/// Returns what two vendors must agree on for their products to interoperate, with a cell for each of `fabrics`.
pub fn interoperation(fabrics: &[&Facts]) -> Vec<Fact> {
    vec![
        row("Physical layer", fabrics, |facts| facts.physical_layer),
        row("Link retry and flow control", fabrics, |facts| facts.link_layer),
        row("Header that the switch reads", fabrics, |facts| facts.switch_header),
        row("Commands", fabrics, |facts| facts.commands),
        row("Order and atomics", fabrics, |facts| facts.order_and_atomics),
        row("Management and isolation", fabrics, |facts| facts.management),
    ]
}

/// Returns who owns each of `fabrics`, and how far it is available.
pub fn ownership(fabrics: &[&Facts]) -> Vec<Fact> {
    vec![
        row("Owner", fabrics, |facts| facts.owner),
        row("Is it open?", fabrics, |facts| facts.openness),
        row("Do its switches ship, as far as we know?", fabrics, |facts| facts.switches),
    ]
}

fn row(label: &'static str, fabrics: &[&Facts], cell: fn(&Facts) -> &'static str) -> Fact {
    Fact { label, values: fabrics.iter().copied().map(cell).collect() }
}
