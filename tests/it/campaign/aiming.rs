//! Draws faults at the places and times at which an earlier run of the same scenario had traffic, or was recovering.

use std::collections::BTreeSet;

use flitwise::Run;
use serde_json::Value;

use super::scenarios::{Base, Draw};
use crate::at;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Port {
    is_on_switch: bool,
    /// The number of the accelerator or switch that has this port.
    device: u64,
    number: u64,
}

impl Port {
    fn shares_device(self, other: Self) -> bool {
        (self.is_on_switch, self.device) == (other.is_on_switch, other.device)
    }

    fn keys(self) -> String {
        let device = if self.is_on_switch { "switch" } else { "accelerator" };
        format!("{device}={} port={}", self.device, self.number)
    }
}

/// The two ends of a link. If one end is an accelerator, that end comes first.
type Link = [Port; 2];

/// A fault that has been drawn.
#[derive(Clone)]
pub struct Fault {
    link: Link,
    pub at_ns: u64,
    until_ns: u64,
    /// The keys of the fault's `[[fault]]` table, as `key=value` pairs.
    pub keys: String,
}

/// Describes where and for how long a scenario has traffic, so that faults can be aimed at it.
pub struct Traffic {
    /// The links that carried transactions in the run without faults.
    links: Vec<Link>,
    end_ns: u64,
}

impl Traffic {
    /// Reads the traffic from a run without faults and from that run's JSON.
    pub fn of(run: &Run, result: &Value) -> Self {
        // A fault names a whole NVLink port, such as "2 x gen 5", whereas telemetry lists each link of the port.
        let links_per_port = result["hardware"]["port"].as_str().unwrap().split_once(" x gen");
        let links_per_port: u64 = links_per_port.map_or(1, |(links, _)| links.parse().unwrap());
        let mut links = BTreeSet::new();
        for port in run.telemetry().to_json()["runs"][0]["ports"].as_array().unwrap() {
            let end = |[device, id, number]: [&str; 3]| Port {
                is_on_switch: port[device] == "switch",
                device: port[id].as_u64().unwrap(),
                number: port[number].as_u64().unwrap() / links_per_port,
            };
            if port["utilisation"].as_f64() > Some(0.0) {
                let mut link = [["device", "id", "port"], ["peer_device", "peer_id", "peer_port"]].map(end);
                link.sort();
                links.insert(link);
            }
        }
        Self { links: Vec::from_iter(links), end_ns: at(result, "completion_ns") as u64 }
    }

    /// Draws a fault on a busy link, early enough to leave traffic for later faults.
    pub fn first_fault(&self, base: &Base, draw: &mut Draw) -> Fault {
        let at_ns = if draw.below(16) == 0 { 0 } else { 1 + draw.below(1 + self.end_ns / 2) };
        // Links between switches are favoured, since they carry shared traffic and have their own kind of recovery.
        let trunks = Vec::from_iter(self.links.iter().copied().filter(|[near, _]| near.is_on_switch));
        let links = if !trunks.is_empty() && draw.below(2) == 0 { &trunks } else { &self.links };
        let link = draw.pick(links);
        draw_fault(base, link, at_ns, draw)
    }

    /// Draws a fault on the link of an earlier fault, on an adjacent link, or on any link. Its time is close to an
    /// event in `result`, which is the run with the first fault alone.
    pub fn later_fault(&self, base: &Base, earlier: &[Fault], result: &Value, draw: &mut Draw) -> Fault {
        let other = &earlier[draw.below(earlier.len() as u64) as usize];
        let is_adjacent =
            |link: &&Link| link.iter().any(|end| other.link.iter().any(|other_end| other_end.shares_device(*end)));
        let link = match draw.below(4) {
            0 => other.link,
            1 | 2 => *draw.pick(&Vec::from_iter(self.links.iter().filter(is_adjacent))),
            _ => draw.pick(&self.links),
        };

        let end_ns = at(result, "completion_ns") as u64;
        let delay_ns = recovery_delay_ns(base);
        let anytime_ns = draw.below(1 + self.end_ns);
        let mut moments = vec![other.at_ns, other.until_ns, other.at_ns + delay_ns, other.until_ns + delay_ns];
        for event in result["faults"][0]["events"].as_array().unwrap() {
            moments.extend(["first_ns", "last_ns"].map(|field| at(event, field) as u64));
        }
        moments.retain(|&moment| moment < end_ns);
        moments.extend([other.at_ns, anytime_ns]);
        let spread_ns = draw.pick(&[20, 300, 2000]);
        let at_ns = (draw.pick(&moments) + draw.below(2 * spread_ns)).abs_diff(spread_ns);
        draw_fault(base, link, at_ns, draw)
    }
}

fn recovery_delay_ns(base: &Base) -> u64 {
    let micros = base.settings.split_once("recovery_delay=").and_then(|(_, rest)| rest.split_once("us"));
    1000 * micros.map_or(1000, |(micros, _)| micros.parse().unwrap())
}

/// Draws a kind of fault that the link, or a device at one of its ends, can have.
fn draw_fault(base: &Base, link: Link, at_ns: u64, draw: &mut Draw) -> Fault {
    let delay_ns = recovery_delay_ns(base);
    // Some faults end just as the fabric manager acts on them.
    let lengths_ns = [1 + draw.below(100), 1 + draw.below(3000), 1 + draw.below(30_000), delay_ns + draw.below(1000)];
    let length_ns = draw.pick(&lengths_ns);
    let until_ns = at_ns + length_ns;
    let until = format!("until={until_ns}ns");
    let until_soon = format!("until={}ns", at_ns + length_ns.min(3000));

    let [near, far] = link;
    let port = near.keys();
    let mut kinds = vec![
        format!("kind=link-down {port}"),
        format!("kind=link-down {port} {until}"),
        format!("kind=link-down {port} {until}"),
        format!("kind=flapping-link {port} period={}ns count=3", 20 + length_ns),
        format!("kind=error-burst {port}"),
        format!("kind=noisy-link {port} {until_soon} ber={}", draw.pick(&[2e-3, 3e-3])),
    ];
    if base.can_narrow_links() {
        kinds.push(format!("kind=reduced-width {port} {}", draw.pick(&["", &until])));
    }
    if far.is_on_switch {
        let switch = if near.is_on_switch { draw.pick(&link).device } else { far.device };
        kinds.push(format!("kind=dead-switch switch={switch}"));
        kinds.push(format!("kind=dead-switch switch={switch} {until}"));
    }
    if near.is_on_switch {
        // The switches are rerouted only if the outage lasts longer than the recovery delay.
        let until = format!("until={}ns", until_ns + delay_ns);
        kinds.extend(["", "", &until, &until].map(|until| format!("kind=link-down {port} {until}")));
    } else {
        let can_admit = !base.settings.contains("recovery=false");
        let kind = if can_admit && draw.below(4) == 0 { "late-accelerator" } else { "dead-accelerator" };
        kinds.push(format!("kind={kind} accelerator={}", near.device));
    }
    if !near.is_on_switch && far.is_on_switch {
        kinds.push(format!("kind=switch-drop {port} count={}", draw.pick(&[1, 1, 3, 50])));
    }
    if base.is_ualink() {
        let end = if far.is_on_switch { draw.pick(&["accelerator", "switch"]) } else { "accelerator" };
        let harmless = [
            format!("kind=slow-clock accelerator={} {until_soon} clock=0.2", near.device),
            format!("kind=uart-message {port} end={end} size=1KiB"),
            format!("kind=uart-reset {port} end={end}"),
        ];
        kinds.push(format!("kind=poison {port} end={end} count=3"));
        kinds.push(format!("kind=parity-error {port} end={end}"));
        kinds.push(draw.pick(&harmless));
    }
    Fault { link, at_ns, until_ns, keys: format!("{} at={at_ns}ns", draw.pick(&kinds)) }
}
