//! Plain Ethernet and IP headers. The accelerator whose id has the bytes `hi` and `lo` has the MAC address
//! 02-00-00-00-hi-lo and the IPv4 address 10.0.hi.lo.

use etherparse::{IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv6Header, UdpHeader};

use super::frame::{FCS_BYTES, NetworkHeader};
use super::rules;
use crate::Checked;

/// The offset of the IP header in a frame, which is the size of the Ethernet header.
pub const START: usize = 14;

pub fn mac_address(id: u16) -> [u8; 6] {
    let [hi, lo] = id.to_be_bytes();
    [0x02, 0, 0, 0, hi, lo]
}

/// Makes an IPv4 header. The caller must still set its length, protocol and checksum.
pub fn v4_header([source, destination]: [u16; 2], dscp: u8, route: NetworkHeader) -> Ipv4Header {
    let [source, destination] = [source, destination].map(u16::to_be_bytes).map(|[hi, lo]| [10, 0, hi, lo]);
    let dscp = IpDscp::try_new(dscp).unwrap_or_default();
    let ecn = IpEcn::try_new(route.ecn as u8).unwrap_or_default();
    Ipv4Header { source, destination, dscp, ecn, time_to_live: route.ttl.unwrap_or(0), ..Default::default() }
}

/// Checks the IPv4 and UDP checksums of a frame that has an IP header.
pub fn check(frame: &[u8]) -> Checked {
    let packet = &frame[START..frame.len() - FCS_BYTES];
    let udp = |rest: &[u8], checksum: &dyn Fn(&UdpHeader, &[u8]) -> Option<u16>| {
        let (header, rest) =
            UdpHeader::from_slice(rest).map_err(|_| rules::UDP_CHECKSUM.violation("bytes", rest.len() as u64))?;
        let payload = usize::from(header.length).checked_sub(UdpHeader::LEN).and_then(|len| rest.get(..len));
        match payload.and_then(|payload| checksum(&header, payload)) {
            None => Err(rules::UDP_CHECKSUM.violation("length", header.length)),
            Some(expected) if expected != header.checksum => {
                Err(rules::UDP_CHECKSUM.violation("checksum", header.checksum).expected(expected))
            }
            Some(_) => Ok(()),
        }
    };
    if let Ok((ip, rest)) = Ipv6Header::from_slice(packet) {
        return udp(rest, &|udp, payload| udp.calc_checksum_ipv6(&ip, payload).ok());
    }
    let (ip, rest) =
        Ipv4Header::from_slice(packet).map_err(|_| rules::HEADER.violation("version and IHL", packet[0]))?;
    if ip.header_checksum != ip.calc_header_checksum() {
        return Err(rules::IP_CHECKSUM.violation("checksum", ip.header_checksum).expected(ip.calc_header_checksum()));
    }
    // Over IPv4, a UDP checksum of zero means that the sender computed none.
    let checksum = |udp: &UdpHeader, payload: &[u8]| {
        if udp.checksum == 0 { Some(0) } else { udp.calc_checksum_ipv4(&ip, payload).ok() }
    };
    if ip.protocol == IpNumber::UDP { udp(rest, &checksum) } else { Ok(()) }
}

/// Writes the TTL and ECN of `route` into an IPv4 frame, and recomputes the header checksum.
pub fn rewrite_v4(frame: &mut [u8], route: NetworkHeader) {
    if let Ok((mut header, _)) = Ipv4Header::from_slice(&frame[START..]) {
        header.time_to_live = route.ttl.unwrap_or(0);
        header.ecn = IpEcn::try_new(route.ecn as u8).unwrap_or_default();
        header.header_checksum = header.calc_header_checksum();
        frame[START..][..header.header_len()].copy_from_slice(&header.to_bytes());
    }
}
