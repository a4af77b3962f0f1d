//! Plain Ethernet and IPv4 headers. Accelerator `hi lo` is 02-00-00-00-hi-lo and 10.0.hi.lo.

use etherparse::{IpDscp, IpEcn, Ipv4Header};

use super::frame::Route;

/// Of the Ethernet header, and so where the IP header starts.
pub const START: usize = 14;

pub fn mac_address(id: u16) -> [u8; 6] {
    let [hi, lo] = id.to_be_bytes();
    [0x02, 0, 0, 0, hi, lo]
}

/// Its length, protocol and checksum are still to be set.
pub fn v4_header([source, destination]: [u16; 2], dscp: u8, route: Route) -> Ipv4Header {
    let [source, destination] = [source, destination].map(u16::to_be_bytes).map(|[hi, lo]| [10, 0, hi, lo]);
    let (dscp, ecn) = (IpDscp::try_new(dscp).unwrap_or_default(), IpEcn::try_new(route.ecn as u8).unwrap_or_default());
    Ipv4Header { source, destination, dscp, ecn, time_to_live: route.ttl.unwrap_or(0), ..Default::default() }
}

/// Writes a switch's changes into an IPv4 frame, with a new checksum.
pub fn rewrite_v4(frame: &mut [u8], route: Route) {
    if let Ok((mut header, _)) = Ipv4Header::from_slice(&frame[START..]) {
        (header.time_to_live, header.ecn) =
            (route.ttl.unwrap_or(0), IpEcn::try_new(route.ecn as u8).unwrap_or_default());
        header.header_checksum = header.calc_header_checksum();
        frame[START..][..header.header_len()].copy_from_slice(&header.to_bytes());
    }
}
