//! Tests of the registry of the kinds of workload.

use std::collections::BTreeSet;

use flitwise_base::config::{Location, Resolver};
use flitwise_workload::keys::{self, KIND};
use flitwise_workload::{Algorithm, Collective, KINDS, kind_of, tables};

fn kind_name(resolver: Resolver) -> &'static str {
    kind_of(KINDS, &resolver).unwrap().name
}

#[test]
fn no_two_kinds_share_a_name_and_no_key_is_declared_twice() {
    let names: BTreeSet<&str> = KINDS.iter().map(|kind| kind.name).collect();
    assert_eq!(names.len(), KINDS.len());
    let mut keys = BTreeSet::new();
    for key in tables(KINDS).into_iter().flat_map(|table| table.keys) {
        assert!(keys.insert(key.name()), "`{}` is declared twice", key.name());
    }
}

#[test]
fn a_named_kind_comes_before_a_path_and_a_path_before_a_collective() {
    let with_algorithm = Resolver::default().with(&keys::ALGORITHM, Algorithm::Ring);
    let with_collective = Resolver::default().with(&keys::COLLECTIVE, Collective::Barrier);
    let with_path = with_collective.clone().with(&keys::PATH, "ring.xml".into());
    assert_eq!(kind_name(Resolver::default()), "traffic");
    assert_eq!(kind_name(with_algorithm), "collective");
    assert_eq!(kind_name(with_collective), "collective");
    assert_eq!(kind_name(with_path.clone()), "trace");
    assert_eq!(kind_name(with_path.with(&KIND, "KV_cache".into())), "kv-cache");
}

#[test]
fn an_unknown_kind_is_refused_with_the_list_of_kinds() {
    let error = kind_of(KINDS, &Resolver::default().with(&KIND, "gossip".into())).err().unwrap();
    assert_eq!(error.location, Location::Key("workload.kind"));
    assert!(KINDS.iter().all(|kind| error.remedy.contains(kind.name)), "{error}");
}
