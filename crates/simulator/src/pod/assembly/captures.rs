//! Sets up the capture of a plan's chosen links, and puts the captures together after the run.

use crate::engine::Address;
use crate::pod::observe::capture::{self, Captured, Content, PortCapture, Record};
use crate::pod::plan::Plan;
use crate::pod::wiring::PortAddress;
use flitwise_base::units::Time;
use flitwise_protocol::Verify;
use flitwise_protocol::monitor::Side;

/// Makes a capture for each port of the component at `address` whose link is captured.
pub fn of_component(plan: &Plan, address: Address) -> Vec<PortCapture> {
    let mut captures = Vec::new();
    for (link, &near) in plan.captured.iter().enumerate() {
        for (side, port) in [(Side::Near, near), (Side::Far, plan.wiring.far(near))] {
            if port.address == address {
                captures.push(PortCapture::new(port.port.into(), side, link, plan.captured.len()));
            }
        }
    }
    captures
}

/// Puts together the capture of each link from the captures of all ports. If a port has run out of memory, every link
/// ends at that time, which is returned too.
pub fn gather_captures(
    plan: &Plan,
    fabric: Option<&dyn Verify>,
    ports: Vec<PortCapture>,
) -> (Vec<Captured>, Option<Time>) {
    let mut links: Vec<Captured> = plan.captured.iter().map(|&near| start_up_of(plan, fabric, near)).collect();
    let full_at = capture::merge(&mut links, ports);
    (links, full_at)
}

/// The capture of a link before the run, which holds what its ends have sent to bring it up.
fn start_up_of(plan: &Plan, fabric: Option<&dyn Verify>, near: PortAddress) -> Captured {
    let accelerator = plan.wiring.identity(near);
    let partner = plan.wiring.identity(plan.wiring.far(near));
    let vendor = plan.vendors.iter().find(|vendor| vendor.members.contains(&accelerator.id));
    let fabric = vendor
        .map(|vendor| vendor.fabric.verify())
        .or(fabric)
        .expect("a fabric whose links are captured can be verified");
    let record = |(side, bytes, _)| Record { at: Time::ZERO, side, follows_gap: false, content: Content::Bytes(bytes) };
    Captured {
        ends: [accelerator, partner],
        link_parameters: fabric.link_parameters(partner.end),
        records: fabric.start_up(partner.end).into_iter().map(record).collect(),
    }
}
