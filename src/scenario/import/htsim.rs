//! Converts htsim's fat-tree file to a cluster. Each host becomes a pod of one accelerator with one NIC, and so keeps
//! its number.

mod parse;

use flitwise_base::config::{Choice, Diagnostic};
use flitwise_base::topology::keys as pod;
use flitwise_cluster::{Transport, keys as cluster};

use self::parse::{Setting, Tier, TreeFile};
use super::fat_tree::{Core, FatTree, Uplinks, rounded};
use super::output::Import;
use super::source::SourceFile;

pub fn convert(file: SourceFile, import: &mut Import) -> Result<(), Diagnostic> {
    let tree = TreeFile::parse(file, import)?;
    let fat_tree = recognise(file, &tree)?;
    import.describe("htsim", "For a connection matrix, add `--set workload.path=FILE`.");
    import.set(&pod::ACCELERATORS, 1);
    fat_tree.write(import);
    import.set(&cluster::TRANSPORT, Transport::UltraEthernet.name());
    import.warn(
        "htsim takes its transport and routing from the command line, so the scenario assumes Ultra Ethernet's headers \
         and packet spraying; see `cluster.transport`, `cluster.mtu` and `cluster.routing`",
    );
    import.warn(
        "flows share each link fairly at once: queues, loss, congestion control and the time in which a switch stores \
         a packet are not simulated",
    );
    Ok(())
}

/// Checks that the numbers of the file describe one tree, and returns that tree.
fn recognise(file: SourceFile, tree: &TreeFile) -> Result<FatTree, Diagnostic> {
    let hosts = tree.nodes.value;
    let [leaf, spine] = [&tree.tiers[0], &tree.tiers[1]];
    let blocks = quotient(file, tree.nodes, tree.pod_size)?;
    let block_size = quotient(file, tree.pod_size, leaf.radix_down)?;
    if tree.tiers.len() == 2 && blocks > 1 {
        let cause =
            format!("a tree of two tiers is one pod, but `Podsize` is {} and `Nodes` {hosts}", tree.pod_size.value);
        return Err(file.error(tree.pod_size.line, cause, format!("write `Podsize {hosts}`, or add a third tier")));
    }
    if leaf.bundle.value != 1 {
        let cause = format!("`Bundle` is {} in tier 0, but a host of htsim has one link", leaf.bundle.value);
        return Err(file.error(leaf.bundle.line, cause, "remove this line"));
    }

    let nanos = 2.0 * leaf.link_nanos + leaf.switch_nanos;
    let spines = uplinks(file, leaf, spine, block_size, nanos)?;
    let mut core = None;
    if let Some(top) = tree.tiers.get(2) {
        let uplinks = uplinks(file, spine, top, blocks, spines.nanos)?;
        core = (blocks > 1).then_some(Core { block_size, uplinks });
    }
    Ok(FatTree {
        pods: hosts,
        pod_size: 1,
        nics_per_accelerator: 1,
        nic_gbps: leaf.gbps,
        rails: 1,
        leaf_size: leaf.radix_down.value,
        nanos,
        spines: (hosts > leaf.radix_down.value).then_some(spines),
        core,
    })
}

/// Divides one setting by another, and refuses a remainder.
fn quotient(file: SourceFile, whole: Setting, part: Setting) -> Result<u32, Diagnostic> {
    if whole.value.is_multiple_of(part.value) {
        return Ok(whole.value / part.value);
    }
    let cause = format!("`{}` is {}, which does not divide `{}`, {}", part.key, part.value, whole.key, whole.value);
    Err(file.error(part.line, cause, format!("change this line or line {}", whole.line)))
}

/// Describes the links from `lower` to `upper`. Each switch of `upper` joins so many `children`, and `nanos_below` is
/// the latency of a path that goes no higher than `lower`.
fn uplinks(
    file: SourceFile,
    lower: &Tier,
    upper: &Tier,
    children: u32,
    nanos_below: f64,
) -> Result<Uplinks, Diagnostic> {
    let radix_up = lower.radix_up.expect("every tier but the highest has uplinks");
    quotient(file, radix_up, upper.bundle)?;
    let downlinks = u64::from(children) * u64::from(upper.bundle.value);
    if downlinks != u64::from(upper.radix_down.value) {
        let cause = format!(
            "`Radix_Down` is {}, but each switch of this tier joins {children} below it with a `Bundle` of {}",
            upper.radix_down.value, upper.bundle.value
        );
        let remedy = format!("write `Radix_Down {downlinks}`, or change `Bundle`");
        return Err(file.error(upper.radix_down.line, cause, remedy));
    }

    let gbps_down = f64::from(lower.radix_down.value) * lower.gbps;
    let gbps_up = f64::from(radix_up.value) * upper.gbps;
    let oversubscription = gbps_down / gbps_up;
    if (oversubscription / lower.oversubscription - 1.0).abs() > 1e-3 {
        let cause = format!(
            "a switch of this tier has {gbps_down} Gb/s down and {gbps_up} Gb/s up, but the tier's `Oversubscribed` \
             is {}",
            lower.oversubscription
        );
        let remedy = format!("write `Oversubscribed {}` in this tier, or change `Radix_Up`", rounded(oversubscription));
        return Err(file.error(radix_up.line, cause, remedy));
    }
    let nanos = nanos_below + lower.switch_nanos + 2.0 * upper.link_nanos + upper.switch_nanos;
    Ok(Uplinks { gbps: upper.gbps, oversubscription, nanos })
}
