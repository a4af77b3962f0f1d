//! Topologies, hardware and presets.

use crate::{FABRICS, assert_near, at, run, run_text};

#[test]
fn every_preset_runs_and_has_its_published_chips_and_cables() {
    let systems = [
        ("dgx-1-p100", 8, 0, 16),
        ("dgx-1-v100", 8, 0, 24),
        ("dgx-2", 16, 12, 96 + 48),
        ("dgx-a100", 8, 6, 96),
        ("dgx-h100", 8, 4, 144),
        ("dgx-h200", 8, 4, 144),
        ("dgx-h800", 8, 4, 64),
        ("dgx-b200", 8, 2, 144),
        ("dgx-b300", 8, 2, 144),
        ("gb200-nvl72", 72, 18, 1296),
        ("gb300-nvl72", 72, 18, 1296),
        ("vera-rubin-nvl72", 72, 36, 72 * 36),
        ("mi300x", 8, 0, 28),
        ("mi355x", 8, 0, 28),
        ("helios", 72, 12, 72 * 36),
        ("ualink-1024", 1024, 16, 16_384),
        ("ualink-128g-8", 8, 0, 28),
        ("sue-64", 64, 12, 768),
        ("eth-x-64", 64, 6, 768),
        ("ethlink-64", 64, 8, 1024),
    ];
    assert_eq!(flitwise::presets().filter(|preset| preset.key() == "pod.preset").count(), systems.len());
    for (preset, accelerators, chips, cables) in systems {
        let result = run(&format!("pod.preset={preset} workload.count=20"));
        let figures =
            ["scenario.pod.accelerators", "hardware.switch_chips", "hardware.cables"].map(|path| at(&result, path));
        assert_eq!(figures, [accelerators, chips, cables].map(f64::from), "{preset}");
        assert_eq!(result["warnings"], serde_json::json!([]), "{preset}");
    }
}

/// Each preset has the published rate of an accelerator's links, in GB/s one way. With its software, a large collective
/// must reach 60% of that rate, as an all-to-all does with the profile that was fitted to the B200.
#[test]
fn switched_presets_have_their_published_link_rates_and_their_software_uses_them() {
    let systems = [
        ("dgx-h800", 200.0),
        ("dgx-b300", 900.0),
        ("gb300-nvl72", 900.0),
        ("vera-rubin-nvl72", 1800.0),
        ("helios", 1800.0),
    ];
    for (preset, published) in systems {
        for collective in ["all-reduce", "all-to-all"] {
            let result =
                run(&format!("pod.preset={preset} fidelity=flow workload.collective={collective} workload.size=16GiB"));
            assert_eq!(result["warnings"], serde_json::json!([]), "{preset}");
            let port_rate = result["scenario"]["link"]["rate"].as_str().unwrap().trim_end_matches("Gb/s");
            assert_eq!(at(&result, "scenario.pod.ports") * port_rate.parse::<f64>().unwrap() / 8.0, published);

            let ranks = at(&result, "scenario.pod.accelerators");
            let passes = if collective == "all-reduce" { 2.0 } else { 1.0 };
            let bus_bytes = passes * (ranks - 1.0) / ranks * (16_u64 << 30) as f64;
            let busbw = bus_bytes / at(&result["collectives"][0], "time_ns.mean");
            assert!(busbw > 0.6 * published, "{preset}, {collective}: {busbw} GB/s");
        }
    }
}

/// AMD reports 45 to 48 GB/s for a link of the MI300X. A link of the MI355X has 76.5 GB/s, and delivers at least 58.
#[test]
fn a_link_of_an_amd_mesh_delivers_its_published_rate_with_the_latency_of_an_h100() {
    for (preset, published) in [("mi300x", 45.0..=48.0), ("mi355x", 58.0..=76.5)] {
        let pair = format!("pod.preset={preset} workload.pattern=pair");
        for engine in ["cores", "copy"] {
            let result = run(&format!("{pair} workload.engine={engine} workload.size=16MiB workload.count=1"));
            let rate = at(&result, "goodput_gbps") / 8.0;
            assert!(published.contains(&rate), "{preset}, {engine}: {rate} GB/s");
        }
        let loads = run(&format!("{pair} workload.op=read workload.size=8B workload.outstanding=1 workload.count=100"));
        assert_near(at(&loads, "latency_ns.mean"), 829.0, 0.005);
    }
}

#[test]
fn fewer_accelerators_are_a_subset_and_other_keys_override_a_preset() {
    let board = run("pod.preset=dgx-2 pod.accelerators=8 workload.count=1");
    assert_eq!(at(&board, "hardware.switch_chips"), 6.0);
    assert_eq!(at(&board, "hardware.cables"), 48.0);
    let rewired = run("pod.preset=dgx-h100 pod.links=0-8~to~s0~x3,9~to~s0 workload.count=1");
    assert_eq!(at(&rewired, "scenario.pod.accelerators"), 10.0);
    assert_eq!(at(&rewired, "hardware.cables"), 28.0);
    let chip = run("pod.preset=gb200-nvl72 pod.fabric=sue ethernet.switch=tomahawk-5 link.rate=1.6T workload.count=1");
    // A plane of 72 ports takes five leaves of 32 ports, and three spines for their 80 uplinks.
    assert_eq!(at(&chip, "hardware.switch_chips"), 18.0 * (5.0 + 3.0));
    for fabric in FABRICS {
        let result = run(&format!(
            "pod.preset=DGX_H100 pod.accelerators=3 pod.fabric={fabric} endpoint.latency=1us workload.count=1"
        ));
        assert_eq!(at(&result, "scenario.pod.ports"), 18.0);
        assert_eq!(result["scenario"]["endpoint"]["latency"], "1us");
    }
}

#[test]
fn a_pair_gets_the_links_that_join_it() {
    let gbps = |settings: &str| at(&run(&format!("{settings} workload.size=16MiB workload.count=1")), "goodput_gbps");
    let link = 200.0 * 16.0 / 17.0;
    // Accelerators 0 and 1 share one link, and 0 and 4 share two. Other pairs i and i + 4 share one or two.
    assert_near(gbps("pod.preset=dgx-1-v100 workload.pattern=pair"), link, 0.005);
    assert_near(
        gbps("pod.preset=dgx-1-v100 pod.accelerators=5 pod.memory_nodes=0 workload.pattern=incast"),
        link,
        0.005,
    );
    // Traffic is balanced by link and not by switch, so the bundles of 4, 5, 5 and 4 links are all full.
    assert_near(gbps("pod.preset=dgx-h100"), 18.0 * link * 16.0 / 17.0, 0.03);
    // Every GPU on one board sends to its counterpart on the other board at full rate.
    assert_near(gbps("pod.preset=dgx-2"), 6.0 * link, 0.02);
}

#[test]
fn each_further_switch_adds_its_latency_and_a_cable() {
    for fabric in ["nvlink", "sue", "eth-x", "ethlink"] {
        let one_way = |links: &str| {
            let text = format!(
                "pod.fabric = '{fabric}'\npod.links = [{links}]\n\
                 workload = {{ pattern = 'pair', count = 1, size = 16 }}"
            );
            at(&run_text(&text), "delivery_ns.max")
        };
        let one = one_way("'0-1 to s0'");
        assert!((one_way("'0 to s0', '1 to s1', 's0 to s1'") - one - 263.8).abs() < 1.5, "{fabric}");
        assert!((one_way("'0 to s0', '1 to s1', 's0-1 to s2'") - one - 527.6).abs() < 3.0, "{fabric}");
    }
}

#[test]
fn too_few_uplinks_limit_what_leaves_a_leaf() {
    for fabric in ["nvlink", "sue", "eth-x", "ethlink"] {
        let goodput = |pod: &str| {
            at(
                &run(&format!("pod.fabric={fabric} link.rate=400G {pod} workload.size=4MiB workload.count=1")),
                "goodput_gbps",
            )
        };
        assert_near(goodput("pod.topology=two-tier pod.uplinks=1"), goodput("") / 4.0, 0.03);
    }
}

#[test]
fn chips_are_counted_by_the_radix() {
    let cases = [
        ("pod.accelerators=32 pod.ports=5", 5, 160),
        ("pod.accelerators=32 pod.ports=5 switch.radix=64", 3, 160),
        ("pod.accelerators=32 pod.ports=5 switch.capacity=51.2T link.rate=200G", 1, 160),
        ("pod.accelerators=128 ethernet.switch=tomahawk-ultra", 4 + 2, 128 + 128),
        // The largest chip has 128 ports of 800G, so a plane of 1024 is 16 leaves and 8 spines.
        ("pod.accelerators=1024 pod.ports=2", 2 * (16 + 8), 2 * (1024 + 1024)),
        ("pod.accelerators=128 ethernet.switch=tomahawk-ultra pod.topology=two-tier pod.ports=2", 2 * (4 + 2), 512),
        ("pod.accelerators=6 pod.topology=direct pod.ports=10", 0, 30),
    ];
    for (settings, chips, cables) in cases {
        let result = run(&format!("pod.fabric=sue workload.count=1 {settings}"));
        assert_eq!(
            ["switch_chips", "cables"].map(|part| at(&result, &format!("hardware.{part}"))),
            [chips, cables].map(f64::from),
            "{settings}"
        );
    }
}

#[test]
fn media_lanes_and_chips_add_their_delays() {
    let one_way = |settings: &str| at(&run(&format!("pod.fabric=sue workload.count=1 {settings}")), "delivery_ns.max");
    let cases = [
        ("", "link.medium=linear-optical", 2.0 * 3.0 * 0.36),
        ("link.medium=linear-optical", "link.medium=optical", 200.0),
        ("link.medium=optical", "link.medium=optical link.module_latency=110ns", 20.0),
        // Four codewords are interleaved on 200G lanes, and two on slower ones.
        ("link.rate=400G ethernet.lane_rate=50G", "link.rate=400G ethernet.lane_rate=200G", 2.0 * 12.8),
        ("ethernet.switch=tomahawk-ultra", "ethernet.switch=tomahawk-5", 350.0),
        ("", "ethernet.switch=tomahawk-5 switch.latency=300ns", 50.0),
    ];
    for (before, after, more) in cases {
        assert!((one_way(after) - one_way(before) - more).abs() < 0.05, "{after}");
    }
    assert_eq!(run("ethernet.switch=tomahawk-5 workload.count=1")["scenario"]["switch"]["latency"], "250ns");
    assert_eq!(run("pod.fabric=sue link.rate=1.6T workload.count=1")["hardware"]["port"], "8 x 200G");
}

#[test]
fn memory_nodes_answer_and_one_with_more_links_uses_them_all() {
    for fabric in FABRICS {
        let goodput = |links: u32| {
            let result = run_text(&format!(
                "[pod]\nfabric = '{fabric}'\nmemory_nodes = 1\nlinks = ['0-3 to s0', '4 to s0 x{links}']\n\
                 [workload]\nop = 'read'\nsize = '4MiB'\ncount = 1"
            ));
            assert_eq!(at(&result, "operations.completed"), 4.0);
            at(&result, "goodput_gbps")
        };
        assert_near(goodput(4), 4.0 * goodput(1), 0.03);
    }
}

#[test]
fn a_preset_that_is_set_over_a_file_replaces_its_pod_and_links() {
    let workload = "[workload]\ncount = 50\n";
    let with = |text: &str, settings: &[(&str, &str)]| {
        let mut scenario = flitwise::Scenario::parse(text).unwrap();
        for (key, value) in settings {
            scenario.set(key, value).unwrap();
        }
        flitwise::run(&scenario, &Default::default()).unwrap()
    };
    let file = format!("[pod]\naccelerators = 64\nports = 4\n[link]\nrate = '800G'\n{workload}");
    let preset = [("pod.accelerators", "4"), ("pod.preset", "gb200-nvl72")];
    let replaced = with(&file, &preset);
    assert_eq!(replaced.to_json(), with(workload, &preset).to_json());
    assert!(replaced.to_string().contains("4 accelerators of gb200-nvl72"));

    let rewired = with(&file, &[("pod.ports", "2"), preset[0], preset[1]]);
    assert!(rewired.to_string().contains("4 accelerators of a modified gb200-nvl72 (pod.ports)"), "{rewired}");
}
