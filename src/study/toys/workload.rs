//! A kind of workload that exists only in tests. It shows that a new kind is one file and one line in a registry.
//!
//! In `ping`, accelerator 0 reads from accelerator 1, one read at a time.

use flitwise_base::config::{Diagnostic, Resolver, keys};
use flitwise_base::transaction::{Driver, EndpointId, Engine, Idle, Op, Operation, Signal, Status};
use flitwise_base::units::{Bytes, Time};
use flitwise_workload::keys::SIZE;
use flitwise_workload::{Built, Platform, Workload, WorkloadInfo, WorkloadKind, WorkloadNodes};

pub const KIND: WorkloadKind = WorkloadKind {
    name: "ping",
    description: "Accelerator 0 reads from accelerator 1, one read at a time.",
    tables: &[&TABLE],
    implied_by: &[&PINGS],
    open: |_, _| Ok(Box::new(build)),
};

keys! {
    /// These keys belong to the kind `ping`.
    static TABLE = "workload";

    /// The number of reads.
    PINGS: u64 = "pings" {
        default: 3,
        range: 1..=100,
        basis: Chosen,
        scope: Scenario,
    }
}

fn build(resolver: &mut Resolver, context: WorkloadNodes, _: &Platform) -> Result<Built, Diagnostic> {
    let pings = resolver.get(&PINGS)?;
    let size = resolver.get_or(&SIZE, Bytes(64))?;
    Ok(Built::Pod(Box::new(Ping { accelerators: context.accelerators, pings, size })))
}

struct Ping {
    accelerators: u16,
    pings: u64,
    size: Bytes,
}

impl Workload for Ping {
    fn info(&self) -> WorkloadInfo {
        WorkloadInfo {
            description: format!("{} pings of {}", self.pings, self.size),
            payload: Some(Bytes(self.pings * self.size.0)),
            operation_size: self.size,
            extent: self.size.0,
            engines: vec![Engine::Cores],
            ..WorkloadInfo::default()
        }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let pinger = Pinger { pings_left: self.pings, size: self.size, is_waiting: false };
        let mut drivers: Vec<Box<dyn Driver>> = vec![Box::new(pinger)];
        drivers.resize_with(self.accelerators.into(), || Box::new(Idle));
        drivers
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        from == 0 && to == 1
    }
}

struct Pinger {
    pings_left: u64,
    size: Bytes,
    is_waiting: bool,
}

impl Driver for Pinger {
    fn next_deadline(&self) -> Time {
        if self.is_waiting || self.is_exhausted() { Time::NEVER } else { Time::ZERO }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        self.pings_left -= 1;
        self.is_waiting = true;
        Some(Operation::new(Op::Read, Engine::Cores, 1, 0, self.size.0))
    }

    fn is_exhausted(&self) -> bool {
        self.pings_left == 0
    }

    fn on_completed(&mut self, _now: Time, _label: u32, _status: Status, _signals: &mut Vec<Signal>) {
        self.is_waiting = false;
    }
}

mod tests {
    use std::sync::LazyLock;

    use flitwise_simulator::fabrics::PROTOCOLS;
    use flitwise_workload::KINDS;
    use serde_json::json;

    use crate::scenario::{Error, Registry, Scenario};
    use crate::study::{Options, Run, run};

    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let mut kinds = KINDS.to_vec();
        kinds.push(&super::KIND);
        Registry::new(PROTOCOLS.to_vec(), kinds)
    });

    fn run_with(keys: &[(&str, &str)]) -> Result<Run, Error> {
        let mut scenario = Scenario::with_registry(&REGISTRY);
        scenario.set("pod.accelerators", "4")?;
        for (key, value) in keys {
            scenario.set(key, value)?;
        }
        run(&scenario, &Options::default())
    }

    #[test]
    fn the_toy_runs_on_every_fabric_at_every_fidelity_and_its_reads_take_turns() {
        for protocol in PROTOCOLS {
            for fidelity in ["wire", "flit", "flow"] {
                let time_of = |pings| {
                    let keys = [("pod.fabric", protocol.name), ("fidelity", fidelity), ("workload.pings", pings)];
                    let run = run_with(&keys).unwrap();
                    assert_eq!(run.problems(), [""; 0], "{} at {fidelity}", protocol.name);
                    run.completion_ns()
                };
                let ratio = time_of("10") / time_of("1");
                assert!((9.0..11.0).contains(&ratio), "{} at {fidelity}: {ratio}", protocol.name);
            }
        }
    }

    #[test]
    fn a_result_lists_the_keys_that_the_toy_read_and_warns_of_the_others() {
        let run = run_with(&[("workload.kind", "ping"), ("workload.tokens", "4")]).unwrap();
        assert_eq!(run.to_json()["scenario"]["workload"], json!({ "kind": "ping", "size": "64B", "pings": 3 }));
        assert!(run.warnings().iter().any(|warning| warning.starts_with("`workload.tokens` is ignored")));
    }

    #[test]
    fn the_toy_runs_in_a_mix_where_its_key_is_checked_under_the_name_of_the_mix() {
        let run = run_with(&[("mix.probe.pings", "5"), ("mix.load.count", "10")]).unwrap();
        assert_eq!(run.to_json()["scenario"]["mix"]["probe"]["kind"], "ping");
        let refusal = run_with(&[("mix.probe.pings", "101")]).err().unwrap().to_string();
        assert!(refusal.contains("`mix.probe.pings`: 101 is out of range"), "{refusal}");
    }

    #[test]
    fn the_built_in_registry_knows_neither_the_toy_nor_its_key() {
        assert!(Scenario::default().set("workload.kind", "ping").is_err());
        assert!(Scenario::default().set("workload.pings", "3").is_err());
    }
}
