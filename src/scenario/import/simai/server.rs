//! Makes a pod of the GPUs and the NVSwitches of one server.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::counted;
use flitwise_base::topology::keys::{self as pod, MAX_NODE_PORTS};
use flitwise_base::transaction::MAX_ACCELERATORS;
use flitwise_protocol::nvlink::keys::GENERATION;
use flitwise_workload::software;

use super::graph::{Graph, Link, Port, Role};
use crate::scenario::import::fat_tree::rounded;
use crate::scenario::import::link_delay::{self, MAX_FLIGHT_NANOS, SWITCH_NANOS};
use crate::scenario::import::output::Import;

/// The rate of one link of NVLink 3 and 4.
const PORT_GBPS: f64 = 200.0;
/// The generation of NVLink for a type of GPU that SimAI does not know.
const DEFAULT_GENERATION: u8 = 4;

/// A type of GPU that SimAI knows.
struct GpuType {
    name: &'static str,
    nvlink_generation: u8,
    /// The number of NVLink ports of the real GPU.
    ports: u32,
    profile: &'static str,
}

const GPU_TYPES: [GpuType; 4] = [
    GpuType { name: "A100", nvlink_generation: 3, ports: 12, profile: "nccl-a100" },
    GpuType { name: "A800", nvlink_generation: 3, ports: 8, profile: "nccl-a100" },
    GpuType { name: "H100", nvlink_generation: 4, ports: 18, profile: "nccl-h100" },
    GpuType { name: "H800", nvlink_generation: 4, ports: 8, profile: "nccl-h100" },
];

/// Sets the keys of the pod, of its links and of its software.
pub fn convert(graph: &Graph, import: &mut Import) -> Result<(), Diagnostic> {
    let is_named = |known: &&GpuType| graph.gpu_type.is_some_and(|name| name.eq_ignore_ascii_case(known.name));
    let gpu_type = GPU_TYPES.iter().find(is_named);
    import.set(&pod::ACCELERATORS, graph.server_size);
    if graph.server_size > 1 {
        let ports = nvlinks_of_a_gpu(graph)?;
        import.set(&pod::FABRIC, "nvlink");
        import.set(&GENERATION, gpu_type.map_or(DEFAULT_GENERATION, |known| known.nvlink_generation));
        convert_rate(graph, &ports, gpu_type, import)?;
        convert_delay(graph, ports[0].link, import)?;
    }
    if let Some(GpuType { name, profile, .. }) = gpu_type {
        import.set(&software::PROFILE, *profile);
        import.warn(format!(
            "the GPU type {name} selects the software profile `{profile}`, whose costs and choice of algorithm are not \
             in the file; `software.profile = \"none\"` leaves the network alone to set the time"
        ));
    } else if let Some(name) = graph.gpu_type {
        import.warn(format!("the GPU type `{name}` is not known, so software takes no time; see `software.profile`"));
    }
    Ok(())
}

/// Checks that every GPU has like links to the NVSwitches of its own server. Returns those of the first GPU.
fn nvlinks_of_a_gpu<'g>(graph: &'g Graph) -> Result<Vec<Port<'g>>, Diagnostic> {
    if graph.server_size > MAX_ACCELERATORS {
        let cause = format!("a server has {} GPUs, and a pod has at most {MAX_ACCELERATORS}", graph.server_size);
        return Err(graph.file.error(graph.header_line, cause, "generate the file with smaller servers"));
    }
    let model = graph.ports(0, Role::NvSwitch);
    if model.is_empty() {
        let cause = format!("a server has {} GPUs, but GPU 0 has no link to an NVSwitch", graph.server_size);
        let remedy = "link each GPU to an NVSwitch, or write 1 as the second number of the first line";
        return Err(graph.file.error(graph.line_of(0), cause, remedy));
    }
    let mut server_of_switch = BTreeMap::new();
    for server in 0..graph.servers() {
        let first = server * graph.server_size;
        let of_first = graph.ports(first, Role::NvSwitch);
        for gpu in first..first + graph.server_size {
            let ports = graph.ports(gpu, Role::NvSwitch);
            if ports.len() != model.len() {
                let links = counted(ports.len(), "link");
                let cause = format!("GPU {gpu} has {links} to NVSwitches, but GPU 0 has {}", model.len());
                return Err(graph.irregular(graph.line_of(gpu), cause));
            }
            for (port, expected) in ports.iter().zip(&of_first) {
                graph.check_alike(port.link, model[0].link)?;
                let owner = *server_of_switch.entry(port.peer).or_insert(server);
                if owner != server {
                    let cause =
                        format!("GPU {gpu} is in server {server}, but NVSwitch {} is in server {owner}", port.peer);
                    return Err(graph.irregular(port.link.line, cause));
                }
                if port.peer != expected.peer {
                    let cause = format!(
                        "GPU {gpu} is on NVSwitch {}, but GPU {first} of the same server is on NVSwitch {}",
                        port.peer, expected.peer
                    );
                    return Err(graph.irregular(port.link.line, cause));
                }
            }
        }
    }
    Ok(model)
}

fn convert_rate(
    graph: &Graph,
    links: &[Port],
    gpu_type: Option<&GpuType>,
    import: &mut Import,
) -> Result<(), Diagnostic> {
    let gbps = rounded(links.len() as f64 * links[0].link.gbps);
    let max_gbps = MAX_NODE_PORTS as f64 * PORT_GBPS;
    if !(PORT_GBPS..=max_gbps).contains(&gbps) {
        let cause = format!("the NVLinks of a GPU carry {gbps} Gb/s together, which no number of NVLink ports does");
        return Err(graph.file.error(links[0].link.line, cause, format!("give them {PORT_GBPS} to {max_gbps} Gb/s")));
    }
    let ports = (gbps / PORT_GBPS).round();
    import.set(&pod::PORTS, ports as u32);
    import.set(&pod::LINK_RATE, format!("{PORT_GBPS}Gb/s"));
    let change = 100.0 * (ports * PORT_GBPS / gbps - 1.0);
    let mut warning = format!(
        "a GPU's {gbps} Gb/s of NVLink become {ports} x {PORT_GBPS} Gb/s ({change:+.1}%), and the packets' overheads \
         come out of that"
    );
    if let Some(real) = gpu_type.filter(|real| f64::from(real.ports) != ports) {
        warning += &format!("; for a real {}, set `pod.ports = {}`", real.name, real.ports);
    }
    import.warn(warning);
    Ok(())
}

fn convert_delay(graph: &Graph, link: &Link, import: &mut Import) -> Result<(), Diagnostic> {
    // A path through the switch has two links, and each stands for half of the switch's latency.
    let switch_share = SWITCH_NANOS / 2.0;
    let flight = (link.nanos - switch_share).max(0.0);
    if flight > MAX_FLIGHT_NANOS {
        let cause = format!("an NVLink has a delay of {} ns", link.nanos);
        return Err(graph.file.error(link.line, cause, format!("give it at most {MAX_FLIGHT_NANOS} ns")));
    }
    let carrier = link_delay::set(flight, import);
    import.warn(format!(
        "an NVLink's delay of {} ns becomes {switch_share} ns of the switch's latency and {carrier}; the protocol's \
         own delays come on top",
        rounded(link.nanos)
    ));
    Ok(())
}
