//! Plain Ethernet and IPv4 headers. Accelerator `hi lo` is 02-00-00-00-hi-lo and 10.0.hi.lo.

use etherparse::{IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv6Header, UdpHeader};

use super::frame::Route;
use super::rules;
use crate::Checked;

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

/// The checksums of a frame that has an IP header, and perhaps UDP's.
pub fn check(frame: &[u8]) -> Checked {
    let packet = &frame[START..frame.len() - 4];
    let udp = |rest: &[u8], checksum: &dyn Fn(&UdpHeader, &[u8]) -> Option<u16>| {
        let (header, rest) =
            UdpHeader::from_slice(rest).map_err(|_| rules::UDP_CHECKSUM.by("bytes", rest.len() as u64))?;
        let payload = usize::from(header.length).checked_sub(UdpHeader::LEN).and_then(|len| rest.get(..len));
        match payload.and_then(|payload| checksum(&header, payload)) {
            None => Err(rules::UDP_CHECKSUM.by("length", header.length)),
            Some(right) if right != header.checksum => {
                Err(rules::UDP_CHECKSUM.by("checksum", header.checksum).expected(right))
            }
            Some(_) => Ok(()),
        }
    };
    if let Ok((ip, rest)) = Ipv6Header::from_slice(packet) {
        return udp(rest, &|udp, payload| udp.calc_checksum_ipv6(&ip, payload).ok());
    }
    let (ip, rest) = Ipv4Header::from_slice(packet).map_err(|_| rules::HEADER.by("version and IHL", packet[0]))?;
    if ip.header_checksum != ip.calc_header_checksum() {
        return Err(rules::IP_CHECKSUM.by("checksum", ip.header_checksum).expected(ip.calc_header_checksum()));
    }
    // Over IPv4, zero means that there is none.
    let checksum = |udp: &UdpHeader, payload: &[u8]| {
        if udp.checksum == 0 { Some(0) } else { udp.calc_checksum_ipv4(&ip, payload).ok() }
    };
    if ip.protocol == IpNumber::UDP { udp(rest, &checksum) } else { Ok(()) }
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
