//! Sets up the capture of the chosen links, and puts the captures together after the run.

use flitwise_base::units::Time;
use flitwise_protocol::monitor::SentUnit;
use flitwise_protocol::monitor::Side;

use crate::engine::Address;
use crate::pod::config::pod::PodConfig;
use crate::pod::observe::capture::{self, Content, LinkCapture, PortCapture, Record};
use crate::pod::setup::Setup;
use crate::pod::wiring::PortAddress;

/// Makes a capture for each port of the component at `address` whose link is captured.
pub fn of_component(Setup { pod, options, .. }: Setup, address: Address) -> Vec<PortCapture> {
    let mut captures = Vec::new();
    for (link, &near) in options.captured.iter().enumerate() {
        for (side, port) in [(Side::Near, near), (Side::Far, pod.wiring.far(near))] {
            if port.address == address {
                captures.push(PortCapture::new(port.port.into(), side, link, options.captured.len()));
            }
        }
    }
    captures
}

/// Puts together the capture of each link from the captures of all ports. If a port has run out of memory, every link
/// ends at that time, which is returned too.
pub fn gather_captures(Setup { pod, options, .. }: Setup, ports: Vec<PortCapture>) -> (Vec<LinkCapture>, Option<Time>) {
    let mut links: Vec<LinkCapture> = options.captured.iter().map(|&near| start_up_of(pod, near)).collect();
    let full_at = capture::merge(&mut links, ports);
    (links, full_at)
}

/// The capture of a link before the run, which holds what its ends have sent to bring it up.
fn start_up_of(pod: &PodConfig, near: PortAddress) -> LinkCapture {
    let accelerator = pod.wiring.identity(near);
    let partner = pod.wiring.identity(pod.wiring.far(near));
    let fabric = pod.at_address(near).fabric.verify();
    let record = |SentUnit { side, bytes, .. }| Record {
        at: Time::ZERO,
        side,
        follows_gap: false,
        content: Content::Bytes(bytes),
    };
    LinkCapture {
        ends: [accelerator, partner],
        link_parameters: fabric.link_parameters(partner.end),
        records: fabric.start_up(partner.end).into_iter().map(record).collect(),
    }
}
