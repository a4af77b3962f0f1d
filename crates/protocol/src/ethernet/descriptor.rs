//! What the descriptors of the Ethernet fabrics share.

use super::frame::seal;
use super::packet::CapturedUnit;
use crate::descriptor::Features;

const FCS_BYTES: usize = 4;

pub const PHYSICAL_LAYER: &str = "Ethernet's rate, lanes and FEC";

/// The choices that every Ethernet fabric has.
pub const FEATURES: Features = Features {
    no_packing: Some("ethernet.packing=false"),
    cut_through: Some("switch.cut_through=true"),
    store_and_forward: Some("switch.cut_through=false"),
    link_retry: Some("ethernet.llr=true"),
    no_link_retry: Some("ethernet.llr=false"),
    credits: Some("ethernet.flow_control=cbfc"),
    pfc: Some("ethernet.flow_control=pfc"),
    ..Features::FIXED
};

/// Fills in the FCS of a frame, which may start with its preamble. Returns false for an ordered set, which has none.
pub fn seal_frame(bytes: &mut [u8]) -> bool {
    let CapturedUnit::Frame(_, frame) = CapturedUnit::of(bytes) else { return false };
    let start = bytes.len() - frame.len();
    let mut sealed = frame[..frame.len() - FCS_BYTES].to_vec();
    seal(&mut sealed);
    bytes[start..].copy_from_slice(&sealed);
    true
}
