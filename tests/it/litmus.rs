//! The litmus tests of memory ordering.

use std::num::NonZeroU32;
use std::ops::Range;

use flitwise::Options;
use serde_json::Value;

use crate::scenario;

fn litmus(settings: &str, fabrics: &[&str], runs: u32) -> Vec<Value> {
    let litmus =
        flitwise::litmus(&scenario(settings), fabrics, NonZeroU32::new(runs).unwrap(), &Options::default()).unwrap();
    assert_eq!(litmus.problems(), [""; 0]);
    litmus.to_json()["results"].as_array().unwrap().clone()
}

#[test]
fn each_mode_allows_what_the_manual_says_and_shows_nothing_else() {
    check_every_mode(0..2);
}

#[test]
#[ignore = "slow: the seeds beyond the sample"]
fn the_remaining_seeds_show_nothing_forbidden_either() {
    check_every_mode(2..6);
}

fn check_every_mode(seeds: Range<u32>) {
    // Each letter is one test, and `y` allows its reordered outcome. The tests are message passing, store buffering,
    // same address, same-address read, causality, third-party flag and atomicity.
    let allowed = |fabric: &str, mode: &str| match (fabric, mode) {
        (_, "by-transaction" | "unordered") => "yyyy-y-",
        ("eth-x", "by-destination") => "-y-y-y-",
        ("eth-x", _) => "yy-y-y-",
        (_, "by-destination") => "-----y-",
        (_, "cached") => "yy--yy-",
        _ => "yy---y-",
    };
    let runs = seeds.end - seeds.start;
    let results = litmus(&format!("seed={}", seeds.start), &[], runs);
    // Each of the 7 tests runs in 23 combinations of fabric and mode, with and without fences.
    assert_eq!(results.len(), 7 * 23 * 2);
    for (index, result) in results.iter().enumerate() {
        let [fabric, mode] = ["fabric", "mode"].map(|key| result[key].as_str().unwrap());
        assert_eq!(
            result["allowed"],
            result["fenced"] == false && allowed(fabric, mode).as_bytes()[index / 46] == b'y',
            "{result}"
        );
        assert!(result["allowed"] == true || result["reordered"] == 0, "{result}");
        assert_eq!(
            result["outcomes"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum::<u64>(),
            u64::from(runs)
        );
    }
    let stale = results.iter().find(|result| result["test"] == "write-to-read-causality" && result["allowed"] == true);
    assert_eq!(stale.unwrap()["reordered"], runs);
}

#[test]
fn unfenced_message_passing_fails_over_several_ports_and_not_over_one() {
    for (ports, fails) in [(4, true), (1, false)] {
        let settings = format!("pod.ports={ports} endpoint.spreading=block ualink.ordering=strict");
        let [unfenced, fenced, ..] = &litmus(&settings, &["ualink"], 10)[..] else { panic!() };
        assert_eq!([&unfenced["test"], &unfenced["mode"]], ["message-passing", "strict"]);
        assert_eq!(
            [unfenced["allowed"] == true, (1..10).contains(&unfenced["reordered"].as_u64().unwrap())],
            [fails; 2]
        );
        assert_eq!(fenced["reordered"], 0);
    }
}
