use std::sync::Arc;

use etherparse::{NetSlice, SlicedPacket, VlanSlice};
use flitwise_base::support::Rng;
use flitwise_base::transaction::{Access, Op, Request, Response, Sideband};
use flitwise_base::units::Time;

use super::flits::Channel;
use super::header::{Devices, Header};
use super::*;
use crate::ethernet::tests::hex;
use crate::ethernet::{Dialect, Ecn, Framing, NetworkHeader, Pdu, Record};
use crate::{DeviceKind, Hardware, Host, Stack, Transmission};

fn format(header: Header, entropy: bool, addresses: &[u16]) -> Format {
    Format { header, entropy, padding: 0, beat: 7, devices: Arc::new(Devices::new(addresses.into()).unwrap()) }
}

fn packet(records: impl IntoIterator<Item = Flits>) -> Message<Flits> {
    let mut pdu = Pdu::default();
    for flits in records {
        pdu.push(flits);
    }
    Message { rh: None, pdu: Some(Arc::new(pdu)) }
}

fn new(channel: Channel) -> Flits {
    Flits::new(channel, 7, Sideband::BLANK)
}

fn load() -> Flits {
    Flits { id: 5, address: 0x1000, len: 128, ..new(Channel::ReadAddress) }
}

fn beats(channel: Channel, address: u64, len: u16) -> Flits {
    Flits { address, len, ..new(channel) }.carrying(address, len, Some((0..len).map(|byte| byte as u8 | 1).collect()))
}

/// Device 1 reads one 128 B beat at 0x1000 from device 2.
#[test]
fn a_read_matches_the_vector() {
    let format = format(Header::Pri, false, &[0, 1, 2]);
    let octets = format.emit(format.address(1, 2, 0, 0), &packet([load()]));
    let start = "00 02 00 01 00 10 00 00 00 00 00 00 88 B5 08 2A  21 00 28 00 00 00 00 00 00 80 00 07 40 00 00 00";
    assert_eq!(octets.bytes, [hex(start), vec![0; 28], hex("88 A9 56 D6")].concat());
    assert_eq!(format.parse(&octets), Some(packet([load()])));
}

#[test]
fn flits_and_packets_have_the_tabulated_sizes() {
    let format = format(Header::Pri, false, &[0, 1]);
    let apb = new(Channel::ApbRead);
    let read = beats(Channel::ReadData, 0, 128);
    let write = beats(Channel::WriteAddress, 0, 128);
    let response = new(Channel::WriteResponse);
    let flits = [&load(), &beats(Channel::WriteData, 0, 5), &beats(Channel::WriteData, 0, 128), &read, &response, &apb];
    assert_eq!(flits.map(Record::size), [16, 146, 130, 132, 3, 9]);
    for (count, on_wire) in [(1, [84, 172, 186, 84]), (4, [104, 568, 624, 84]), (7, [152, 964, 1062, 84])] {
        let frame = |flits: &Flits| format.emit(format.address(0, 1, 0, 0), &packet(vec![flits.clone(); count])).bytes;
        assert_eq!([&load(), &read, &write, &response].map(|flits| frame(flits).len() + 20), on_wire);
    }
}

#[test]
fn a_burst_divided_anywhere_keeps_its_size_and_its_bytes() {
    let rng = &mut Rng::new(8, &[]);
    for _ in 0..2000 {
        let address = rng.below(300);
        let beat = 5 + rng.below(3) as u8;
        let data: Box<[u8]> = (0..=rng.below(1200)).map(|_| rng.below(256) as u8).collect();
        let head =
            Flits { address, len: data.len() as u16, ..Flits::new(Channel::WriteAddress, beat, Sideband::BLANK) };
        let mut rest = head.carrying(address, data.len() as u16, Some(data.clone()));
        let whole = rest.size();
        let space = 146 + rng.below(400) as u16;
        let mut bytes = Vec::new();
        while rest.size() > space {
            let front = rest.split_front(space).unwrap();
            assert!(front.size() <= space);
            encoding::emit(&front, encoding::DAXI, &mut bytes);
        }
        encoding::emit(&rest, encoding::DAXI, &mut bytes);
        assert_eq!(bytes.len(), usize::from(whole));

        let mut flits = encoding::parse(&bytes, beat, &[]).unwrap().records;
        assert_eq!(flits.iter().position(|flits| flits.last), Some(flits.len() - 1));
        let mut burst = flits.remove(0);
        for more in &flits {
            burst.append(more);
        }
        assert_eq!(burst.address, address);
        assert_eq!(burst.operands(), Some(data));
    }
}

#[test]
fn a_flit_may_combine_channels_and_a_nop_ends_the_packet() {
    // A DAXI flit with AR and B: the vector's read, and ID 0xABC with SLVERR. A NOP and a byte of rubbish follow.
    let bytes = hex("21 80 28 00 00 00 00 00 00 80 00 07 40 00 00 00  AB C8  20 00  FF");
    let response = Flits { id: 0xABC, code: 2, ..new(Channel::WriteResponse) };
    assert_eq!(encoding::parse(&bytes, 7, &[]).unwrap().records, [load(), response]);
    assert_eq!(encoding::parse(&bytes[..17], 7, &[]), Err(0));
}

#[test]
fn switches_route_by_device_id_and_change_only_ttl_and_ecn() {
    for header in [Header::Pri, Header::VlanPri, Header::Ip] {
        let format = format(header, true, &[0x1234, 0xBEEF]);
        for (class, dscp) in (0..).zip([10, 12, 18, 20, 26, 28, 48]) {
            let route = format.address(0, 1, class, 0x5A);
            let mut octets = format.emit(route, &packet([load()]));
            let marked = NetworkHeader { ttl: Some(7), ecn: Ecn::Congested, ..route };
            assert_eq!(format.route(&octets.bytes), Some(route));
            format.rewrite(&mut octets.bytes, marked);
            assert_eq!(format.route(&octets.bytes), Some(marked));
            assert_eq!(format.parse(&octets), Some(packet([load()])));

            let standard = SlicedPacket::from_ethernet(&octets.bytes).unwrap();
            match (header, standard.vlan(), standard.net) {
                (Header::Pri, None, None) => {
                    assert_eq!(octets.bytes[..2], [0xBE, 0xEF]);
                    assert_eq!(octets.bytes[14..17], [0x47, dscp << 2 | 3, 0x5A]);
                }
                (Header::VlanPri, Some(VlanSlice::SingleVlan(tag)), None) => {
                    assert_eq!(tag.priority_code_point().value(), class)
                }
                (Header::Ip, None, Some(NetSlice::Ipv4(ip))) => {
                    let ip = ip.header().to_header();
                    assert_eq!((ip.destination, ip.dscp.value(), ip.time_to_live), ([10, 0, 0xBE, 0xEF], dscp, 7));
                    assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                }
                _ => panic!("{header:?} is not what a standard parser sees"),
            }
            assert_eq!(self::format(header, true, &[0x1234, 7]).route(&octets.bytes), None);
        }
    }
}

fn request(op: Op, engine: Engine, target: EndpointId, tag: u16) -> Request {
    let len = if engine == Engine::Management { 4 } else { 256 };
    Request {
        access: Access { engine, ..Access::new(op, 0, target, tag, 0, len) },
        data: None,
        sideband: Sideband::BLANK,
    }
}

#[test]
fn an_id_is_shared_only_by_transactions_that_stay_in_order_and_its_responses_match_in_order() {
    let mut axi = axi::Interface::new(axi::Config { credits: [9, 9], total_credits: 9, ids: Some(2) });
    let ids = [(1, 0), (1, 2), (2, 1), (2, 4), (1, 6)]
        .map(|(target, tag)| axi.offer(request(Op::Read, Engine::Cores, target, tag), 0).map(|admitted| admitted.id));
    assert_eq!(ids, [Some(0), Some(0), Some(1), None, None]);
    let mut answer = || {
        let open = *axi.match_response(0, |_| true).unwrap();
        axi.close(0, open);
        (open.tag, axi.poll().map(|admitted| admitted.request.access.tag))
    };
    assert_eq!([(); 4].map(|()| answer()), [(0, None), (2, Some(4)), (4, Some(6)), (6, None)]);
}

#[test]
fn a_response_skips_the_transactions_with_its_id_that_were_lost() {
    let mut axi = axi::Interface::new(axi::Config { credits: [9, 9], total_credits: 9, ids: Some(1) });
    for tag in 0..4 {
        assert!(axi.offer(request(Op::Read, Engine::Cores, 1, tag), 0).is_some());
    }
    for tag in [1, 3, 0, 2] {
        let open = *axi.match_response(0, |candidate| candidate == tag).unwrap();
        assert_eq!(open.tag, tag);
        axi.close(0, open);
    }
    assert!(axi.match_response(0, |_| true).is_none());
}

/// A host that records the VC of each frame that a die sends.
struct SentVcs(Vec<u8>);

impl Host<Packet<Message<Flits>>> for SentVcs {
    fn transmit(&mut self, _port: usize, transmission: Transmission<Packet<Message<Flits>>>) {
        self.0.extend(ethernet::tests::class_of(&transmission.packet));
    }

    fn request(&mut self, _request: Request) {}

    fn response(&mut self, _response: Response) {}

    fn abandon(&mut self, _target: EndpointId) {}
}

#[test]
fn apb_goes_first_and_caxi_gets_four_packets_for_each_of_daxi() {
    let mut resolver = flitwise_base::config::Resolver::default()
        .with(&ethernet::keys::PACKING, false)
        .with(&keys::WEIGHTS, [1, 1, 4])
        .with(&keys::UCIE_RATE, flitwise_base::units::BitRate::gbps(100_000));
    let fabric = settings::configure(&mut resolver, &Hardware::default()).unwrap();
    let mut die = fabric.stack(0, vec![LinkEnd::error_free(DeviceKind::Accelerator, DeviceKind::Switch)]);
    let engines = [Engine::Cores, Engine::Copy, Engine::Control].into_iter().cycle().take(36);
    for (tag, engine) in (0..).zip(engines) {
        die.request(Time::ZERO, request(Op::Write, engine, 1, tag));
    }
    die.request(Time::ZERO, request(Op::Write, Engine::Management, 1, 99));

    let tap = &mut SentVcs(Vec::new());
    let mut now = Time::ZERO;
    while tap.0.len() < 15 {
        now = die.advance(now, tap);
    }
    assert_eq!(tap.0[..15], [6, 0, 2, 4, 4, 4, 4, 0, 2, 4, 4, 4, 4, 0, 2]);
}
