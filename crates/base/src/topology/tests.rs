use super::*;

fn network(entries: &[&str]) -> Network {
    let entries: Vec<String> = entries.iter().map(|&entry| entry.into()).collect();
    Network::new(&parse_links(&entries, &Tiers::default()).unwrap(), 0).unwrap()
}

/// Follows a packet from a node's port. Returns the port at which it arrives and the number of switches on its way.
fn follow(network: &Network, start: PortId, to: NodeId, flow: u32) -> (PortId, usize) {
    let hops: Vec<Hop> = network.walk(start, to, Some(flow)).collect();
    let end = hops.last().unwrap().to;
    assert_eq!(end.vertex, Vertex::Node(to));
    (end, hops.len() - 1)
}

struct Expected {
    paths_of_a_pair: std::ops::RangeInclusive<usize>,
    max_switches: u8,
    interchangeable_ports: u16,
}

#[track_caller]
fn check_routes(entries: &[&str], expected: Expected) {
    let network = network(entries);
    let mut path_counts = Vec::new();
    let mut max_switches = 0;
    for from in network.nodes() {
        for to in network.nodes().filter(|&to| to != from) {
            path_counts.push(network.paths(from, to).count());
            for (port, flow) in network.paths(from, to).zip(0..) {
                let (arrival, switches) = follow(&network, from.port(port), to, flow);
                assert_eq!(follow(&network, arrival, from, flow + 7), (from.port(port), switches));
                assert_eq!(arrival.number % expected.interchangeable_ports, port % expected.interchangeable_ports);
                max_switches = max_switches.max(switches);
            }
        }
    }
    assert_eq!(*path_counts.iter().min().unwrap()..=*path_counts.iter().max().unwrap(), expected.paths_of_a_pair);
    assert_eq!(max_switches, usize::from(expected.max_switches));
    assert_eq!(network.max_switches(), expected.max_switches);
    assert_eq!(network.interchangeable_ports(), usize::from(expected.interchangeable_ports));
}

#[test]
fn every_path_arrives_and_its_response_returns_to_the_same_port() {
    let expect = |paths_of_a_pair, max_switches, interchangeable_ports| Expected {
        paths_of_a_pair,
        max_switches,
        interchangeable_ports,
    };
    check_routes(&["0-4 to 0-4 x2"], expect(2..=2, 0, 2));
    check_routes(&["0-7 to s0 x4", "0-7 to s1-2 x5", "0-7 to s3 x4"], expect(18..=18, 1, 18));
    check_routes(&["0-4 to s0 x2", "5 to s0 x6", "6 to s0 x4", "0 to 1 x2"], expect(2..=4, 1, 2));
    check_routes(&["0-2 to s0", "3-5 to s1", "s0 to s1 x3"], expect(1..=1, 2, 1));
    check_routes(&["0-1 to s0 x2", "2-3 to s1 x2", "4 to s2 x2", "s0-2 to s3-4 x4"], expect(2..=2, 3, 2));
    check_routes(&["0 to 1", "1 to 2"], expect(0..=1, 0, 1));
}

#[test]
fn a_node_with_more_links_than_its_peers_uses_them_all() {
    let ports = |entries: &[&str], from, peers: std::ops::Range<u32>| -> Vec<u16> {
        let network = network(entries);
        peers.flat_map(|to| network.paths(NodeId(from), NodeId(to))).collect()
    };
    assert_eq!(ports(&["0-2 to s0 x2", "3 to s0 x6"], 3, 0..3), [0, 1, 2, 3, 4, 5]);
    assert_eq!(ports(&["0 to s0 x8", "1-2 to s0 x2", "3 to s0 x4"], 0, 1..4), [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn both_ends_of_a_link_agree_on_it() {
    let network = network(&["0-1 to s0 x2", "2-3 to s5 x2", "s0 to s5 x4", "0 to 3"]);
    assert_eq!(network.links().len(), 13);
    assert_eq!(network.ports_in_locality_order().len(), 26);
    for (position, &port) in (0..).zip(network.ports_in_locality_order()) {
        let far = network.far(port);
        assert_eq!(network.position(port), position);
        assert_eq!(network.far(far), port);
        assert_eq!(network.link_at(far), network.link_at(port));
        assert!(network.links()[network.link_at(port).0 as usize].ends.contains(&port));
    }
}

#[test]
fn node_numbers_go_beyond_a_million() {
    let far_node = NodeId(1 << 20);
    let mut cabling = Cabling::default();
    cabling.join(NodeId(0), SwitchId(0), 1, LinkClass::default());
    cabling.join(far_node, SwitchId(1), 1, LinkClass::default());
    cabling.join(SwitchId(0), SwitchId(1), 1, LinkClass::default());
    let network = Network::new(&cabling, 0).unwrap();
    assert_eq!(follow(&network, NodeId(0).port(0), far_node, 0), (far_node.port(0), 2));
    assert!(!network.reaches(NodeId(0), NodeId(1 << 16)));
}

#[test]
fn an_entry_gives_its_links_a_class_at_both_ends() {
    let network = network(&["0-1 to s0 x2", "0-1 to s0 x2 Cable=10m rate=400G medium=optical"]);
    let delays: Vec<u64> = network.ports_of(NodeId(1)).map(|port| network.link_class(port).propagation().0).collect();
    // 3 m at 4.6 ns/m, and 10 m at 4.96 ns/m with 100 ns in the modules.
    assert_eq!(delays, [13_800, 13_800, 149_600, 149_600]);
    for &port in network.ports_in_locality_order() {
        assert_eq!(network.class_at(port), network.class_at(network.far(port)));
    }
    assert_eq!(network.interchangeable_ports(), 2);
    assert_eq!(network.max_path_propagation().0, 2 * 149_600);
}
