use flitwise_base::support::Rng;

use super::*;

fn claim(link: u32, cost: f32) -> Claim {
    Claim { link, cost: [cost; 2], pairs: 1, sharers: 1.0 }
}

fn solve(sharing: &mut Sharing) -> Vec<u32> {
    let mut changed = Vec::new();
    sharing.solve(&mut changed);
    changed.sort_unstable();
    changed
}

#[track_caller]
fn assert_rates(sharing: &Sharing, expected: &[f64]) {
    for (source, &expected) in (0..).zip(expected) {
        let rate = sharing.rate(source);
        assert!((rate / expected - 1.0).abs() < 2e-3, "source {source} has {rate}, not {expected}");
    }
}

/// Max-min fair rates by progressive filling, for claims that all cost 1.
fn fill(routes: &[Vec<u32>], links: usize) -> Vec<f64> {
    let mut rates: Vec<Option<f64>> = vec![None; routes.len()];
    while rates.contains(&None) {
        let users = |link: u32| (0..routes.len()).filter(move |&source| routes[source].contains(&link));
        let fair_rate = |link: u32| {
            let open = users(link).filter(|&source| rates[source].is_none()).count();
            let used: f64 = users(link).filter_map(|source| rates[source]).sum();
            (open > 0).then(|| ((1.0 - used) / open as f64, link))
        };
        let (rate, link) = (0..links as u32).filter_map(fair_rate).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        for source in users(link) {
            rates[source].get_or_insert(rate);
        }
    }
    rates.into_iter().flatten().collect()
}

#[test]
fn what_a_limited_source_leaves_goes_to_the_others() {
    let mut sharing = Sharing::new(5, 2);
    sharing.set(0, &[claim(0, 1.0), claim(1, 1.0)], f64::INFINITY);
    sharing.set(1, &[claim(0, 1.0)], f64::INFINITY);
    sharing.set(2, &[claim(1, 1.0)], f64::INFINITY);
    sharing.set(3, &[claim(1, 1.0)], f64::INFINITY);
    sharing.set(4, &[claim(1, 1.0)], 0.1);
    solve(&mut sharing);
    assert_rates(&sharing, &[0.3, 0.7, 0.3, 0.3, 0.1]);
}

#[test]
fn responses_get_all_that_they_need_of_a_link_that_data_fills() {
    let mut sharing = Sharing::new(2, 2);
    sharing.set(0, &[claim(0, 1.0), claim(1, 0.25)], f64::INFINITY);
    sharing.set(1, &[claim(1, 1.0), claim(0, 0.25)], f64::INFINITY);
    solve(&mut sharing);
    assert_rates(&sharing, &[0.8, 0.8]);
}

#[test]
fn sources_that_each_need_twice_as_much_of_their_own_link_as_of_the_others_settle_at_one_rate() {
    for sources in [2, 4, 8, 72] {
        let mut sharing = Sharing::new(sources as usize, sources as usize);
        for source in 0..sources {
            let claims = Vec::from_iter((0..sources).map(|link| claim(link, if link == source { 2.0 } else { 1.0 })));
            sharing.set(source, &claims, f64::INFINITY);
        }
        solve(&mut sharing);
        assert_rates(&sharing, &vec![1.0 / f64::from(sources + 1); sources as usize]);
    }
}

#[test]
fn a_claim_for_three_sources_gets_three_shares() {
    let mut sharing = Sharing::new(2, 1);
    sharing.set(0, &[Claim { sharers: 3.0, ..claim(0, 3.0) }], f64::INFINITY);
    sharing.set(1, &[claim(0, 1.0)], f64::INFINITY);
    solve(&mut sharing);
    assert_rates(&sharing, &[0.25, 0.25]);
}

#[test]
fn a_change_goes_no_further_than_the_rates_that_it_changes() {
    // The sources form a chain, in which each shares a link with the next.
    let mut sharing = Sharing::new(101, 101);
    for source in 0..100 {
        sharing.set(source, &[claim(source, 1.0), claim(source + 1, 1.0)], f64::INFINITY);
    }
    solve(&mut sharing);
    sharing.set(100, &[claim(50, 1.0)], f64::INFINITY);
    assert_eq!(solve(&mut sharing), [49, 50, 100]);
}

#[test]
fn after_any_changes_the_rates_are_those_of_progressive_filling() {
    const LINKS: usize = 12;
    for seed in 0..100 {
        let mut rng = Rng::new(seed, &[]);
        let mut sharing = Sharing::new(20, LINKS);
        let mut routes = vec![Vec::new(); 20];
        for change in 0..60 {
            let source = if change < 20 { change } else { rng.below(20) as usize };
            let mut route = Vec::from_iter((0..1 + rng.below(4)).map(|_| rng.below(LINKS as u64) as u32));
            route.sort_unstable();
            route.dedup();
            sharing.set(source as u32, &Vec::from_iter(route.iter().map(|&link| claim(link, 1.0))), f64::INFINITY);
            routes[source] = route;
            if change >= 19 {
                solve(&mut sharing);
                assert_rates(&sharing, &fill(&routes, LINKS));
            }
        }
    }
}
