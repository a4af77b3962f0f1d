//! Builds a pod's ports, cables and links for the first dimensions of one of ASTRA-sim's networks. Dimensions that no
//! pod can match are refused, and are never cut to fit.

use flitwise_base::config::Diagnostic;
use flitwise_base::topology::keys as pod;
use flitwise_base::transaction::MAX_ACCELERATORS;

use super::network::{Connectivity, Dimension, GBPS_PER_UNIT, ranks};
use crate::scenario::import::link_delay::{self, MAX_FLIGHT_NANOS, SWITCH_NANOS};
use crate::scenario::import::output::Import;
use crate::scenario::import::source::SourceFile;

/// The port rates that every fabric has, in Gb/s.
const COMMON_RATES: [f64; 3] = [800.0, 400.0, 200.0];
/// A port rate that every fabric but NVLink has. It is taken only where the others are off by more than the
/// factor `MAX_COMMON_MISMATCH`.
const SLOW_RATE: f64 = 100.0;
const MAX_COMMON_MISMATCH: f64 = 1.25;
/// Rounding to the nearest whole number of ports stays within this factor, unless a link is slower than one port.
const MAX_MISMATCH: f64 = 1.5;
/// A slower rate, which needs more ports, must come closer by this factor to be preferred.
const MIN_GAIN: f64 = 1.01;

const MAX_ACCELERATOR_PORTS: f64 = 128.0;
const MAX_SWITCH_PORTS: u32 = 2048;

/// What to do about a single dimension that no pod can match.
const AS_NETWORK: &str = "put a dimension of 1 rank before it, to import it as a scale-out network";

/// Checks that a pod can hold some dimensions, of which there is at least one.
pub fn check(file: SourceFile, linked: &[&Dimension]) -> Result<(), Diagnostic> {
    if ranks(linked) > MAX_ACCELERATORS {
        let cause = format!("there are {} ranks, and a pod has 2 to {MAX_ACCELERATORS}", ranks(linked));
        return Err(file.error(linked[0].size_line, cause, AS_NETWORK));
    }
    port_rate(file, linked)?;
    if let Some(dimension) = linked.iter().find(|dimension| flight_nanos(dimension) > MAX_FLIGHT_NANOS) {
        let cause = format!("a link of {} has a latency of {} ns", dimension.name(), dimension.nanos);
        let remedy = format!("the links of a pod take at most {MAX_FLIGHT_NANOS} ns; {AS_NETWORK}");
        return Err(file.error(dimension.latency_line, cause, remedy));
    }
    Ok(())
}

/// Sets the keys of the pod and of its links. `file` is the one that the `linked` dimensions were read from.
pub fn convert(file: SourceFile, linked: &[&Dimension], import: &mut Import) -> Result<(), Diagnostic> {
    import.set(&pod::ACCELERATORS, ranks(linked));
    if linked.is_empty() {
        return Ok(());
    }
    check(file, linked)?;
    let rate = port_rate(file, linked)?;
    import.set(&pod::LINK_RATE, format!("{rate}Gb/s"));
    for dimension in linked {
        let ports = ports(dimension, rate);
        let change = 100.0 * (ports * rate / dimension.gbps - 1.0);
        import.warn(format!(
            "`bandwidth` of {}: {:.0} Gb/s becomes {ports} x {rate} Gb/s ({change:+.1}%), and each fabric's \
             overheads come out of that",
            dimension.name(),
            dimension.gbps
        ));
    }
    if rate == SLOW_RATE {
        import.warn(format!("`bandwidth`: NVLink has no port of {rate} Gb/s, so leave it out of a comparison"));
    }
    convert_latency(linked, import);
    if linked.iter().any(|dimension| ports(dimension, rate) > 1.0) {
        import.warn(
            "`latency`: over several ports each step of a collective waits for a fence, and so pays it three times; \
             `software.framing = \"ll128\"` needs no fence",
        );
    }

    match linked[..] {
        [only] if only.connectivity == Connectivity::Switch => import.set(&pod::PORTS, ports(only, rate) as i64),
        _ => import.set(&pod::LINKS, links(linked, rate)),
    }
    let joins_every_pair = matches!(linked, [only] if only.connectivity != Connectivity::Ring || only.size <= 3);
    if !joins_every_pair {
        import.warn(
            "`topology`: where two ranks of a pod are not linked and share no switch, accelerators forward for them; a \
             workload that needs this runs only at `flow`",
        );
    }
    Ok(())
}

/// Returns the number of ports of `rate` that stand for one link of a dimension.
fn ports(dimension: &Dimension, rate: f64) -> f64 {
    (dimension.gbps / rate).round().max(1.0)
}

/// Returns the factor by which the ports that stand for a link are faster or slower than the link.
fn mismatch(dimension: &Dimension, rate: f64) -> f64 {
    let ratio = ports(dimension, rate) * rate / dimension.gbps;
    ratio.max(1.0 / ratio)
}

/// Chooses the rate of which whole numbers of ports come closest to every dimension's links, and fit on an accelerator.
fn port_rate(file: SourceFile, linked: &[&Dimension]) -> Result<f64, Diagnostic> {
    let ports_of = |dimension: &Dimension, rate: f64| ports(dimension, rate) * f64::from(dimension.degree());
    let all_ports = |rate: f64| linked.iter().map(|dimension| ports_of(dimension, rate)).sum::<f64>();
    let worst_mismatch = |rate: f64| linked.iter().map(|dimension| mismatch(dimension, rate)).fold(1.0, f64::max);
    let worst = |measure: &dyn Fn(&Dimension) -> f64| {
        linked
            .iter()
            .copied()
            .max_by(|a, b| measure(a).total_cmp(&measure(b)))
            .expect("a network of two ranks has a link")
    };

    let mut best = COMMON_RATES[0];
    if all_ports(best) > MAX_ACCELERATOR_PORTS {
        let cause = format!(
            "each accelerator would need {} ports of {best} Gb/s for these links, and it can have \
             {MAX_ACCELERATOR_PORTS}",
            all_ports(best)
        );
        let remedy = format!(
            "keep the links of one rank to {MAX_ACCELERATOR_PORTS} in number and {:.0} GB/s in all; a Switch needs \
             only one link",
            (MAX_ACCELERATOR_PORTS * best / GBPS_PER_UNIT).floor()
        );
        return Err(file.error(worst(&|dimension| ports_of(dimension, best)).bandwidth_line, cause, remedy));
    }
    for rate in COMMON_RATES.into_iter().chain([SLOW_RATE]) {
        let is_wanted = rate != SLOW_RATE || worst_mismatch(best) > MAX_COMMON_MISMATCH;
        if is_wanted
            && all_ports(rate) <= MAX_ACCELERATOR_PORTS
            && worst_mismatch(rate) * MIN_GAIN < worst_mismatch(best)
        {
            best = rate;
        }
    }
    if worst_mismatch(best) <= MAX_MISMATCH {
        return Ok(best);
    }

    let dimension = worst(&|dimension| mismatch(dimension, best));
    let link = format!("a link of {} carries {:.1} Gb/s", dimension.name(), dimension.gbps);
    let (cause, remedy) = if mismatch(dimension, SLOW_RATE) > MAX_MISMATCH {
        let lowest = (SLOW_RATE / MAX_MISMATCH / GBPS_PER_UNIT).ceil();
        let cause = format!("{link}, and the slowest port of a scale-up fabric has {SLOW_RATE} Gb/s");
        (cause, format!("the links of a pod have {lowest} GB/s or more; {AS_NETWORK}"))
    } else {
        let cause = format!(
            "{link}, but all ports of a pod have one rate, and with ports slower than {best} Gb/s an accelerator \
             would need more than {MAX_ACCELERATOR_PORTS}"
        );
        (cause, "import the fastest dimensions alone, or use a Switch, which needs fewer links".into())
    };
    Err(file.error(dimension.bandwidth_line, cause, remedy))
}

/// Returns the part of a link's latency that the pod's switch supplies. A path through a switch has two links.
fn switch_share(dimension: &Dimension) -> f64 {
    if dimension.connectivity == Connectivity::Switch { SWITCH_NANOS / 2.0 } else { 0.0 }
}

/// Returns the part of a link's latency that is left for its cable.
fn flight_nanos(dimension: &Dimension) -> f64 {
    (dimension.nanos - switch_share(dimension)).max(0.0)
}

/// Gives all the links one delay. It is that of the slowest dimension, so that no latency is shortened.
fn convert_latency(linked: &[&Dimension], import: &mut Import) {
    let flight = linked.iter().map(|dimension| flight_nanos(dimension)).fold(0.0, f64::max);
    let carrier = link_delay::set(flight, import);
    let beside = if linked.iter().any(|dimension| dimension.connectivity == Connectivity::Switch) {
        ", beside the switch"
    } else {
        ""
    };
    import.warn(format!(
        "`latency`: each link's delay of {flight:.1} ns is {carrier}{beside}; each fabric's own delays come on top"
    ));

    for dimension in linked {
        let nanos = flight + switch_share(dimension);
        if nanos > dimension.nanos + 1e-3 {
            let why =
                if flight > 0.0 { "all links of a pod have one delay" } else { "that is half of a switch's latency" };
            import.warn(format!(
                "`latency` of {}: {} ns becomes {nanos} ns, since {why}",
                dimension.name(),
                dimension.nanos
            ));
        }
    }
}

/// Returns the entries of `pod.links`. The first dimension varies fastest among the ranks.
fn links(linked: &[&Dimension], rate: f64) -> Vec<String> {
    let mut links = Vec::new();
    let mut stride = 1;
    let mut switches = 0;
    for dimension in linked {
        let count = ports(dimension, rate) as u32;
        let size = dimension.size;
        for first in (0..ranks(linked)).filter(|rank| rank / stride % size == 0) {
            let members = Vec::from_iter((0..size).map(|position| first + position * stride));
            match dimension.connectivity {
                Connectivity::Switch if size * count <= MAX_SWITCH_PORTS => {
                    links.extend(members.iter().map(|member| format!("{member} to s{switches} x{count}")));
                    switches += 1;
                }
                // One switch would have too many ports, so each port gets a plane of its own.
                Connectivity::Switch => {
                    let last = switches + count - 1;
                    links.extend(members.iter().map(|member| format!("{member} to s{switches}-{last}")));
                    switches += count;
                }
                Connectivity::Ring | Connectivity::FullyConnected => {
                    for (position, near) in members.iter().enumerate() {
                        for (other, far) in members.iter().enumerate().skip(position + 1) {
                            let are_neighbours = other == position + 1 || other - position == members.len() - 1;
                            if are_neighbours || dimension.connectivity == Connectivity::FullyConnected {
                                links.push(format!("{near} to {far} x{count}"));
                            }
                        }
                    }
                }
            }
        }
        stride *= size;
    }
    links
}
