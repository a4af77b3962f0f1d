//! Memory bandwidth, load balancing over ports, IO dies, QoS and mixed workloads.

use flitwise::Scenario;

use crate::{FABRICS, assert_near, at, run, run_text, scenario};

#[test]
fn memory_limits_an_incast_to_its_bandwidth_and_adds_nothing_to_a_lone_access() {
    let slow = "endpoint.memory_bandwidth=30GB/s";
    let result = run(&format!("workload.pattern=incast {slow}"));
    assert_near(at(&result, "payload_bytes") / at(&result, "completion_ns"), 30.0, 0.003);
    // An atomic of 8 B uses the bandwidth of a whole 32 B sector.
    let atomics =
        run(&format!("pod.fabric=sue workload.kind=atomic workload.count=20000 workload.outstanding=999 {slow}"));
    assert_near(at(&atomics, "operations.completed") / at(&atomics, "completion_ns"), 30.0 / 32.0, 0.01);
    assert_eq!(run(&format!("workload.count=1 {slow}"))["latency_ns"], run("workload.count=1")["latency_ns"]);
}

#[test]
fn load_balancing_over_more_ports_multiplies_goodput() {
    for fabric in FABRICS {
        let goodput = |more: &str| {
            let pod =
                format!("pod.fabric={fabric} pod.accelerators=2 pod.ports=4 link.rate=400G workload.pattern=pair");
            at(&run(&format!("{pod} workload.count=40000 {more}")), "goodput_gbps")
        };
        let one_port = goodput("pod.ports=1");
        assert_near(goodput("endpoint.spreading=destination"), one_port, 0.01);
        assert_near(goodput("endpoint.spreading=block"), 4.0 * one_port, 0.05);
        // One address always uses the same port, unless transactions take the ports in turn.
        assert_near(goodput("workload.stride=0"), one_port, 0.01);
        assert_near(goodput("workload.stride=0 endpoint.spreading=transaction"), 4.0 * one_port, 0.05);
    }
}

#[test]
fn an_io_die_is_crossed_four_times_and_a_quiet_waits_for_the_farthest() {
    for fabric in FABRICS {
        let pod = format!("pod.fabric={fabric} pod.accelerators=2 pod.ports=2 workload.size=64B workload.stride=4KiB");
        let [near, uneven] = ["", "endpoint.die_delays=0,250ns"]
            .map(|dies| run(&format!("{pod} {dies} workload.count=50 workload.outstanding=1")));
        assert_near(at(&uneven, "latency_ns.min"), at(&near, "latency_ns.min"), 0.01);
        assert_near(at(&uneven, "latency_ns.max"), at(&near, "latency_ns.max") + 1000.0, 0.01);
        let fences = run(&format!("{pod} endpoint.die_delays=0,250ns workload.kind=fence workload.count=80"));
        assert_eq!([at(&fences, "operations.completed"), at(&fences, "phases.0.operations.completed")], [160.0, 20.0]);
        assert_near(at(&fences, "phases.0.latency_ns.min"), at(&uneven, "latency_ns.max"), 0.02);
    }
}

#[test]
fn free_fences_leave_no_posted_write_unconfirmed() {
    let result =
        run("pod.fabric=nvlink link.rate=400G workload.kind=fence workload.fence=order workload.pattern=uniform \
         workload.count=99");
    assert_eq!([at(&result, "operations.completed"), at(&result, "phases.0.latency_ns.max")], [8.0 * 99.0, 0.0]);
    assert!(at(&result, "counters.flushes") <= 8.0 * 7.0);
}

#[test]
fn qos_keeps_loads_fast_beside_a_copy_and_costs_the_copy_little() {
    for fabric in FABRICS {
        let loads = format!(
            "pod.fabric={fabric} pod.accelerators=2 mix.loads.op=read mix.loads.size=64B mix.loads.load=0.01 \
             mix.loads.count=500"
        );
        let mixed =
            |qos| run(&format!("{loads} mix.bulk.size=4MiB mix.bulk.count=1 mix.bulk.pattern=pair endpoint.qos={qos}"));
        let alone = at(&run(&loads), "latency_ns.p99");
        let with = mixed(true);
        let without = mixed(false);
        let p99 = |result| at(result, "workloads.0.latency_ns.p99");
        assert!(p99(&with) < alone + 150.0, "{fabric}: {alone} {} {}", p99(&with), p99(&without));
        assert!(p99(&without) > 2.0 * alone, "{fabric}: {alone} {} {}", p99(&with), p99(&without));
        assert_near(at(&with, "workloads.1.goodput_gbps"), at(&without, "workloads.1.goodput_gbps"), 0.03);
        assert_eq!(
            [at(&with, "workloads.0.payload_bytes"), at(&with, "workloads.1.payload_bytes")],
            [64_000.0, 4_194_304.0]
        );
        assert_eq!(at(&with, "payload_bytes"), 4_258_304.0);
    }
}

#[test]
fn neither_engine_starves_the_other() {
    for fabric in FABRICS {
        let result = run(&format!(
            "pod.fabric={fabric} pod.accelerators=2 workload.count=20000 mix.bulk.size=5120kB mix.bulk.count=1"
        ));
        // If one engine starved the other, it would finish in half of the time.
        let [stores, copy] = [0, 1].map(|index| at(&result, &format!("workloads.{index}.completion_ns")));
        assert!(stores.min(copy) > 0.7 * stores.max(copy), "{fabric}: {stores} {copy}");
    }
}

#[test]
fn eth_x_serves_registers_and_control_before_a_backlog_of_stores() {
    let light =
        |name| format!("mix.{name}.engine={name} mix.{name}.size=4B mix.{name}.count=20 mix.{name}.outstanding=1");
    let pod = format!(
        "pod.fabric=eth-x pod.accelerators=2 endpoint.outstanding=4000 {} {}",
        light("management"),
        light("control")
    );
    let result = run(&format!("{pod} mix.stores.count=40000"));
    let [registers, control, stores] = [0, 1, 2].map(|index| {
        at(&result, &format!("workloads.{index}.fabric_latency_ns.p50"))
            + at(&result, &format!("workloads.{index}.departure_ns.p50"))
    });
    assert!(registers < 1200.0, "{registers} {control} {stores}");
    assert!(control < 1300.0, "{registers} {control} {stores}");
    assert!(stores > 8000.0, "{registers} {control} {stores}");
}

#[test]
fn a_mix_reruns_from_its_result_and_from_show() {
    let text = "[pod]\naccelerators = 4\n[mix.\"負荷\"]\nkind = 'moe'\ntokens = 2\n[mix.pages]\n\
                kind = 'kv-cache'\ncount = 9\n[mix.plain]";
    let result = run_text(text);
    assert_eq!([&result["workloads"][0]["phases"][1]["name"], &result["workloads"][2]["name"]], ["combine", "plain"]);
    let shown = flitwise::describe(&Scenario::parse(text).unwrap()).unwrap().to_string();
    assert_eq!(run_text(&shown), result);
}

#[test]
fn an_error_in_a_mix_names_its_own_key() {
    let error = flitwise::describe(&scenario("mix.a.count=5 mix.b.op=atomic mix.b.size=3B")).unwrap_err().to_string();
    assert!(error.starts_with("`mix.b.size`: an atomic cannot be 3B\n  --> --set mix.b.size=3B"), "{error}");
    let error = Scenario::default().set("mix.a.sise", "1").unwrap_err().to_string();
    assert!(error.starts_with("unknown key `mix.a.sise`"), "{error}");
    assert!(error.ends_with("`mix.a.size`"), "{error}");
    let warnings = run("mix.a.count=5 mix.a.tokens=3 endpoint.qos=true program.spin_limit=9")["warnings"].to_string();
    assert!(
        ["`mix.a.tokens` is", "`endpoint.qos` is", "`program.spin_limit` is"].iter().all(|key| warnings.contains(key)),
        "{warnings}"
    );
}

#[test]
fn scattered_pages_miss_the_address_cache_and_a_hot_word_uses_one_port() {
    let misses = |span| {
        let result = run(&format!("workload.kind=kv-cache workload.count=200 workload.size=4KiB workload.span={span}"));
        // Each page is 16 requests, on each of two links.
        at(&result, "counters.uncompressed_requests") / (2.0 * 8.0 * 200.0)
    };
    assert!(misses("16GiB") > 0.99);
    assert!(misses("1MiB") < 0.05);
    let time = |span| {
        at(
            &run(&format!(
                "workload.kind=atomic pod.ports=4 workload.outstanding=2000 workload.count=20000 workload.span={span}"
            )),
            "completion_ns",
        )
    };
    assert_near(time("8B") / time("1MiB"), 4.0, 0.06);
}
