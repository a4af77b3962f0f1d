use flitwise_base::support::Rng;

use super::*;

fn data(link: u32, cost: f32) -> Claim {
    Claim { link, cost: [cost; 2], kind: ClaimKind::Data }
}

#[track_caller]
fn assert_rate(sharing: &Sharing, flow: u32, expected: f64) {
    assert!((sharing.rate(flow) - expected).abs() < 1e-6, "flow {flow} has {}", sharing.rate(flow));
}

#[test]
fn a_flow_over_two_links_shares_the_busier_one_and_the_other_flows_take_the_rest() {
    let mut sharing = Sharing::new(2);
    sharing.add(0, &[data(0, 1.0), data(1, 1.0)], f64::INFINITY);
    sharing.add(1, &[data(0, 1.0)], f64::INFINITY);
    sharing.add(2, &[data(1, 1.0)], f64::INFINITY);
    sharing.add(3, &[data(1, 1.0)], f64::INFINITY);
    sharing.add(4, &[data(1, 1.0)], 0.1);
    sharing.solve();
    for (flow, expected) in (0..).zip([0.3, 0.7, 0.3, 0.3, 0.1]) {
        assert!(sharing.solved().contains(&flow));
        assert_rate(&sharing, flow, expected);
    }
}

#[test]
fn responses_take_their_share_of_a_busy_link_and_are_not_held_up_by_it() {
    let mut sharing = Sharing::new(2);
    sharing.add(0, &[data(0, 1.0), Claim { link: 1, cost: [0.1; 2], kind: ClaimKind::Responses }], f64::INFINITY);
    for flow in 1..4 {
        sharing.add(flow, &[data(1, 1.0)], f64::INFINITY);
    }
    sharing.solve();
    assert_rate(&sharing, 0, 1.0);
    assert_rate(&sharing, 1, 0.3);
    sharing.remove(0);
    sharing.solve();
    assert_rate(&sharing, 1, 1.0 / 3.0);
}

const LINKS: usize = 24;
const FLOWS: usize = 30;

#[derive(Clone)]
struct TestFlow {
    claims: Vec<Claim>,
    max_rate: f64,
    /// The rate that the flow had when it was last listed as solved.
    rate: f64,
}

impl TestFlow {
    fn random(rng: &mut Rng) -> Self {
        let claims =
            (0..=rng.below(3)).map(|_| data(rng.below(LINKS as u64) as u32, 0.1 + rng.fraction() as f32)).collect();
        let max_rate = if rng.below(4) == 0 { rng.fraction() } else { f64::INFINITY };
        Self { claims, max_rate, rate: 0.0 }
    }
}

/// Rates are max-min fair if no link is overfull, and each flow is at its own limit or is the fastest on a full link.
fn assert_max_min_fair(flows: &[Option<TestFlow>]) {
    let mut load = [0.0; LINKS];
    let mut fastest = [0.0f64; LINKS];
    for flow in flows.iter().flatten() {
        for claim in &flow.claims {
            load[claim.link as usize] += flow.rate * f64::from(claim.cost[0]);
            fastest[claim.link as usize] = fastest[claim.link as usize].max(flow.rate);
        }
    }
    assert!(load.iter().all(|&load| load < 1.0 + 1e-9));
    for flow in flows.iter().flatten() {
        let is_bottleneck =
            |claim: &Claim| load[claim.link as usize] > 0.998 && flow.rate > 0.998 * fastest[claim.link as usize];
        assert!(flow.rate <= flow.max_rate);
        assert!(flow.rate == flow.max_rate || flow.claims.iter().any(is_bottleneck));
    }
}

#[test]
fn every_flow_has_a_bottleneck_as_flows_come_and_go() {
    let mut rng = Rng::new(1, &[]);
    let mut sharing = Sharing::new(LINKS);
    let mut flows = vec![None; FLOWS];
    for _ in 0..2000 {
        for _ in 0..=rng.below(3) {
            let number = rng.below(FLOWS as u64) as usize;
            if flows[number].take().is_some() {
                sharing.remove(number as u32);
            } else {
                let flow = TestFlow::random(&mut rng);
                sharing.add(number as u32, &flow.claims, flow.max_rate);
                flows[number] = Some(flow);
            }
        }
        sharing.solve();
        for &number in sharing.solved() {
            flows[number as usize].as_mut().expect("a removed flow is not solved").rate = sharing.rate(number);
        }
        assert_max_min_fair(&flows);
    }
}
