//! Makes a scale-out network of the last dimensions of one of ASTRA-sim's networks.
//!
//! Each accelerator has one NIC, and each place in a pod has a rail. The first of these dimensions lies within a leaf,
//! the second within a block, and the others cross the core.

use flitwise_base::config::Diagnostic;

use super::network::{self, Connectivity, Dimension, GBPS_PER_UNIT};
use super::pod;
use crate::scenario::import::fat_tree::{Core, FatTree, MAX_DELAY_NANOS, RATES, Uplinks};
use crate::scenario::import::output::Import;
use crate::scenario::import::source::SourceFile;

/// The tier of the core switches, where the leaves are tier 0.
const CORE_TIER: usize = 2;

/// Returns how many of the `linked` dimensions make the pod. The `Switch` dimensions at the end are left to the
/// network, except for the first dimension, and so are those that no pod can hold.
pub fn dimensions_in_pod(file: SourceFile, linked: &[&Dimension], import: &mut Import) -> usize {
    let last_direct = linked.iter().rposition(|dimension| dimension.connectivity != Connectivity::Switch);
    let wanted = last_direct.unwrap_or(0) + 1;
    for count in 0..wanted {
        if let Err(obstacle) = pod::check(file, &linked[..=count]) {
            import.warn(format!("the pod ends before {}: with it, {}", linked[count].name(), obstacle.cause));
            return count;
        }
    }
    wanted
}

/// Sets the keys of `[cluster]` for the `dimensions` that join pods of `pod_size` accelerators.
pub fn convert(
    file: SourceFile,
    pod_size: u32,
    dimensions: &[&Dimension],
    import: &mut Import,
) -> Result<(), Diagnostic> {
    for dimension in dimensions {
        check_range(file, dimension)?;
    }
    // The links up to a tier also carry the traffic of all the later dimensions.
    let gbps_up_to = |tier: usize| dimensions[tier..].iter().map(|later| rank_gbps(later)).fold(0.0, f64::max);
    let uplinks = |tier: usize, nanos: f64| Uplinks {
        gbps: gbps_up_to(0),
        oversubscription: gbps_up_to(tier - 1) / gbps_up_to(tier),
        nanos,
    };
    let core_nanos = dimensions.iter().skip(CORE_TIER).map(|dimension| path_nanos(dimension)).reduce(f64::max);
    let fat_tree = FatTree {
        pods: network::ranks(dimensions),
        pod_size,
        nics_per_accelerator: 1,
        nic_gbps: gbps_up_to(0),
        rails: pod_size,
        leaf_size: dimensions[0].size,
        nanos: path_nanos(dimensions[0]),
        spines: dimensions.get(1).map(|second| uplinks(1, path_nanos(second))),
        core: core_nanos
            .map(|nanos| Core { block_size: pod_size * dimensions[1].size, uplinks: uplinks(CORE_TIER, nanos) }),
    };

    for (place, dimension) in dimensions.iter().enumerate() {
        warn_of_losses(dimension, gbps_up_to(place.min(CORE_TIER)), import);
        if let Some(nanos) = core_nanos.filter(|&nanos| place >= CORE_TIER && nanos > path_nanos(dimension)) {
            import.warn(format!(
                "`latency` of {}: a path of {} ns becomes {nanos} ns, since it shares the core with a slower dimension",
                dimension.name(),
                path_nanos(dimension)
            ));
        }
    }
    if dimensions.len() > 1 {
        import.warn(
            "`bandwidth`: the dimensions of the network share each accelerator's NIC, so where they work at once they \
             are slower than in ASTRA-sim, which gives each its own links",
        );
    }
    fat_tree.write(import);
    Ok(())
}

/// Returns the rate of all the links that one rank has in a dimension.
fn rank_gbps(dimension: &Dimension) -> f64 {
    dimension.gbps * f64::from(dimension.degree())
}

/// Returns the latency between two neighbours in a dimension.
fn path_nanos(dimension: &Dimension) -> f64 {
    let links = if dimension.connectivity == Connectivity::Switch { 2.0 } else { 1.0 };
    links * dimension.nanos
}

fn check_range(file: SourceFile, dimension: &Dimension) -> Result<(), Diagnostic> {
    if !RATES.contains(&rank_gbps(dimension)) {
        let cause = format!(
            "the links of a rank in {} carry {:.2} Gb/s, and a NIC has {} to {} Gb/s",
            dimension.name(),
            rank_gbps(dimension),
            RATES.start(),
            RATES.end()
        );
        let remedy = format!(
            "give those links {:.2} to {:.0} GB/s together",
            RATES.start() / GBPS_PER_UNIT,
            (RATES.end() / GBPS_PER_UNIT).floor()
        );
        return Err(file.error(dimension.bandwidth_line, cause, remedy));
    }
    if dimension.nanos > MAX_DELAY_NANOS {
        let cause = format!("a link of {} has a latency of {} ns", dimension.name(), dimension.nanos);
        return Err(file.error(dimension.latency_line, cause, format!("give it at most {MAX_DELAY_NANOS} ns")));
    }
    Ok(())
}

/// Says what becomes of a dimension in which each rank can send at `gbps` over the fat tree.
fn warn_of_losses(dimension: &Dimension, gbps: f64, import: &mut Import) {
    let name = dimension.name();
    let own_gbps = rank_gbps(dimension);
    if gbps > own_gbps {
        import.warn(format!(
            "`bandwidth` of {name}: {own_gbps:.0} Gb/s for each rank becomes {gbps:.0} Gb/s, since it shares its links \
             with a faster dimension"
        ));
    } else {
        import.warn(format!(
            "`bandwidth` of {name}: it becomes {gbps:.0} Gb/s for each rank on the scale-out network, and \
             InfiniBand's headers come out of that"
        ));
    }
    if dimension.degree() > 1 {
        import.warn(format!(
            "`topology` of {name}: switches take the place of a rank's {} links, so it can send to any one rank at \
             their whole rate",
            dimension.degree()
        ));
    }
}
