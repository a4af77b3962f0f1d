//! Each refusal gives the location, the cause and the remedy.

use flitwise::{Options, Scenario};

use crate::settings::{self, Case};
use crate::{run, run_file, scenario, scratch_file};

/// Returns the message for a scenario file that must be refused.
fn refusal(text: &str) -> String {
    Scenario::parse(text).and_then(|scenario| flitwise::run(&scenario, &Options::default())).unwrap_err().to_string()
}

#[test]
fn a_message_shows_the_line_and_marks_the_value() {
    let expected = "\
`link.rate`: `800` needs a unit
  --> scenario:3:8
3 | rate = 800 # 八百
  |        ^^^
help: write it like \"800Gb/s\" (bits) or \"100GB/s\" (bytes)";
    assert_eq!(refusal("seed = 1\r\n[link]\r\nrate = 800 # 八百\r\n"), expected);
}

#[test]
fn bad_scenarios_are_refused() {
    // Each case has a scenario, and then parts of the location, the cause and the remedy in its message.
    let cases = [
        ("[pod]\nacelerators = 4", "2:1", "unknown key `pod.acelerators`", "`pod.accelerators`"),
        ("[link]\nports = 4", "2:1", "unknown key `link.ports`", "`pod.ports`"),
        ("[swich]", "1:2", "unknown table `swich`", "`switch`"),
        ("pod = 3", "1:1", "`pod` is a table", "`pod.preset`"),
        ("link.rate = 800Gb/s", "1:13", "", "need quotes"),
        ("pod.fabric = “sue”", "1:14", "", "curly quotes"),
        ("seed = 1\nseed = 2", "2:1", "duplicate", "the same key or table"),
        ("[pod]\nports = 2\n[pod]", "3:2", "duplicate", "the same key or table"),
        (&format!("seed = {}", "[".repeat(100)), "1:88", "", "80 deep"),
        ("switch.latency = 250", "1:18", "needs a unit", "250ns"),
        ("pod.fabric = \"ib\"", "1:14", "neither a fabric nor a variant", "ualink, ualink-128g"),
        ("pod.fabric = 3", "1:14", "cannot be 3", "a name"),
        ("pod.accelerators = -1", "1:20", "cannot be -1", "whole number"),
        ("pod.accelerators = 1025", "1:20", "1025 is out of range", "2 to 1024"),
        ("pod.topology = \"direct\"\npod.ports = 4", "2:13", "7 peers", "multiple of 7"),
        ("link.rate = \"1.6Tb/s\"", "1:13", "no 1600Gb/s port", "800Gb/s"),
        ("link.rate = \"300G\"\npod.fabric = \"sue\"", "1:13", "no 300Gb/s port", "400Gb/s"),
        ("link.fec = \"rs272\"", "1:12", "only RS(544,514)", "rs544"),
        ("link.ber = nan", "1:12", "out of range", "0 to 0.5"),
        ("ualink.lane_rate = \"100G\"", "1:20", "do not make a port of 800Gb/s", "1, 2 or 4 lanes"),
        ("switch.buffer = \"511B\"", "1:17", "too few for one 256 B transaction", "512B or more"),
        ("ualink.command_credits = 0", "1:26", "too few", "1 or more"),
        ("switch.buffer = \"8KiB\"\npod.fabric = \"sue\"", "1:17", "credits are too few", "8384B or more"),
        (
            "switch.buffer = \"64KiB\"\npod.fabric = \"sue\"\nethernet.flow_control = \"pfc\"",
            "1:17",
            "headroom",
            "CBFC",
        ),
        ("switch.latency = \"100ns\"", "1:18", "own PHYs take 112ns", "113ns or more"),
        ("endpoint.outstanding = 4096", "1:24", "more than the tags of UALink 200G", "2048 or fewer"),
        ("pod.fabric = \"sue\"\nsue.header = \"lite\"\nsue.partitions = [1]", "3:18", "SUE Lite has no", "remove"),
        ("workload.op = \"atomic\"\nworkload.size = 12", "2:17", "atomic cannot be 12B", "8B"),
        ("pod.preset = \"dgx\"", "1:14", "no preset \"dgx\"", "dgx-h100"),
        ("ethernet.switch = \"dgx-2\"", "1:19", "no preset", "tomahawk-5"),
        ("pod.preset = \"dgx-h100\"\npod.accelerators = 9", "2:20", "the links of dgx-h100 join 8", "8 or fewer"),
        ("pod.preset = \"dgx-h100\"\npod.ports = 4", "2:13", "`pod.links` sets the ports", "switched"),
        (
            "pod.preset = \"dgx-1-p100\"\nworkload.pattern = \"incast\"\nfidelity = \"flit\"",
            "preset dgx-1-p100",
            "from accelerator 5 to accelerator 0",
            "link them",
        ),
        ("pod.links = [\"0-1\"]", "1:13", "entry 1, \"0-1\": it is not two ends", "0 to 1"),
        ("pod.links = [\"0 to 1\", \"1 to 1024\"]", "1:13", "entry 2, \"1 to 1024\": `1024` is not", "0 to 1"),
        ("pod.links = [\"0 to 2\"]", "1:13", "accelerator 1 has no link", "give it one"),
        ("pod.links = [\"0-1023 to 0-1023\"]", "1:13", "accelerator 0 has 1023 links", "128 or fewer"),
        ("pod.links = [\"0-1 to s0-1\", \"s0 to s1\"]", "1:13", "both s0 and s1, which are joined", "separate plane"),
        (
            "pod.links = [\"0 to s0\", \"1 to s3\", \"s0 to s1\", \"s1 to s2\", \"s2 to s3\"]",
            "1:13",
            "third tier",
            "two tiers",
        ),
        ("pod.topology = \"two-tier\"", "1:16", "UALink allows one switch tier", "switched"),
        ("pod.topology = \"two-tier\"\npod.fabric = \"sue\"\nsue.header = \"lite\"", "3:14", "one switch tier", "afh2"),
        ("pod.fabric = \"nvlink\"\nlink.rate = \"100G\"", "2:13", "NVLink has no 100Gb/s port", "160Gb/s"),
        ("pod.fabric = \"nvlink\"\nlink.fec = \"rs272\"", "2:12", "not public", "rs544"),
        ("pod.fabric = \"ualink-128g\"\nlink.fec = \"rs544\"", "2:12", "FEC of the PCIe flit", "remove"),
        ("pod.fabric = \"ualink-128g\"\nlink.rate = \"900G\"", "2:13", "no 900Gb/s port", "104, 112, 120"),
        ("pod.fabric = \"sue\"\nethernet.lane_rate = \"50G\"", "2:22", "do not make a port of 800Gb/s", "8 lanes"),
        ("pod.fabric = \"sue\"\nethernet.ecn = true", "2:16", "only ETH-X", "remove"),
        (
            "pod.fabric = \"sue\"\nsue.command_size = 8",
            "2:20",
            "16 bits of address, and the workload needs 22",
            "larger",
        ),
        ("pod.fabric = \"sue\"\nsue.header_size = 10", "2:19", "fields take 14B", "afh2-compressed"),
        ("pod.fabric = \"ethlink\"\nethlink.ports_per_stack = 2", "2:27", "runs of 1, not 2", "`pod.ports`"),
        ("workload.engine = \"management\"", "1:19", "UALink 200G carries no accesses to registers", "eth-x"),
        ("workload.targets = \"memory\"", "1:20", "no memory nodes", "`pod.memory_nodes`"),
        ("[variant.mine]\nsue.header = \"lite\"", "1:10", "`mine` has no `base`", "ethlink"),
        ("[variant.sue]", "1:10", "`sue` is a fabric already", "another name"),
        ("[variant.mine]\nbase = \"ib\"", "2:8", "not a protocol", "nvlink"),
        ("[variant.mine]\nbase = \"sue\"\nheader = \"lite\"", "3:1", "unknown key `header`", "`sue.header`"),
        ("[variant.mine]\nbase = \"nvlink\"\nsue.header = \"lite\"", "3:14", "not a setting of NVLink", "`[nvlink]`"),
        ("[variant.mine]\nbase = \"sue\"\nworkload.count = 1", "3:10", "same for every fabric", "outside"),
        ("switch.radix = 64\nswitch.capacity = \"3.2T\"", "1:16", "only 4 ports", "remove"),
        (
            "pod.fabric = \"sue\"\nsue.timeout = \"2us\"\nsue.ack_delay = \"5us\"",
            "2:15",
            "an error-free link",
            "`sue.ack_delay`",
        ),
        ("workload.count = 0", "1:18", "out of range", "from 1"),
        ("workload.load = 50", "1:17", "out of range", "0.5 for 50%"),
        (
            "workload.kind = \"transformer\"\nworkload.heads = 12\nworkload.tensor_parallel = 8",
            "3:28",
            "8 does not divide",
            "a number that does",
        ),
        ("workload.path = \"absent.cm\"", "1:17", "cannot read", "relative to that file"),
    ];
    for (text, location, cause, remedy) in cases {
        let message = refusal(text);
        let lines: Vec<&str> = message.lines().collect();
        assert!(lines[0].contains(cause), "{message}");
        assert!(lines[1].ends_with(location), "{message}");
        assert!(lines[lines.len() - 1].contains(remedy), "{message}");
    }
}

#[test]
fn bad_matrices_are_refused_by_line() {
    let flow = |rest: &str| format!("Nodes 4\nConnections 1\n{rest}");
    let cases = [
        (String::new(), 1, "or an htsim connection matrix"),
        ("Nodes 4\nConnections 2\n0->1 start 0 size 1".into(), 2, "declares 2 connections, but the file has 1"),
        (flow("0->4 start 0 size 1"), 3, "not one of the 4 nodes"),
        (flow("1->1 start 0 size 1"), 3, "sends to itself"),
        (flow("0 -> 1 start 0 size 1"), 3, "no spaces around the arrow"),
        (flow("0->1 start 0 size 0"), 3, "never ends"),
        (flow("0->1 start 0 size 1e6"), 3, "cannot follow `size`"),
        (flow("0->1 start -1 size 1"), 3, "not between 0 and"),
        (flow("0->1 size 1"), 3, "neither `start` nor `trigger`"),
        (flow("0->1 start 0 trigger 1 size 1"), 3, "repeats or contradicts"),
        (flow("0->1 start 0 bytes 1"), 3, "not an option"),
        (flow("0->1 id 1 trigger 2 size 1"), 3, "trigger 2 is not defined"),
        (flow("Triggers 1\ntrigger id 1 barrier"), 4, "only a barrier has a count"),
        (
            flow("Triggers 1\n0->1 start 0 size 1 send_done_trigger 1 recv_done_trigger 1\ntrigger id 1 oneshot"),
            4,
            "a second time",
        ),
    ];
    for (text, line, cause) in cases {
        let message = run_file(&scratch_file("bad.cm", &text), "").unwrap_err();
        assert!(message.contains(&format!("bad.cm:{line}:1")), "{message}");
        assert!(message.contains(cause), "{message}");
    }
    let small_pod = run_file(&scratch_file("bad.cm", flow("0->3 start 0 size 1")), "pod.accelerators=3").unwrap_err();
    assert!(small_pod.contains("uses node 3"));
}

#[test]
fn names_and_numbers_read_as_people_type_them() {
    let shown = |settings: &str| flitwise::describe(&crate::scenario(settings)).unwrap().to_json()["scenario"].clone();
    let pairs = [
        (
            "pod.fabric=ETHX workload.count=1.5M workload.size=4k",
            "pod.fabric=eth-x workload.count=1500000 workload.size=4KiB",
        ),
        (
            "pod.fabric=UALink128G workload.collective=AllGather",
            "pod.fabric=ualink-128g workload.collective=all-gather",
        ),
    ];
    for (typed, canonical) in pairs {
        assert_eq!(shown(typed), shown(canonical));
    }
    assert!(crate::refusal("link.rate=100gb/s").contains(r#""100Gb/s" (bits) or "100GB/s" (bytes)"#));
}

#[test]
fn a_key_without_effect_or_a_hidden_limit_draws_a_warning() {
    let cases = [
        ("workload.tokens=5", "`workload.tokens` is ignored"),
        ("pod.topology=direct switch.latency=1us", "`switch.latency` is ignored"),
        ("pod.fabric=sue ethernet.pfc_headroom=1KiB", "`ethernet.pfc_headroom` is ignored"),
        ("switch.cut_through=false", "changes nothing on UALink"),
        ("link.cable=200m", "replay buffer of 255 limits its rate"),
        ("endpoint.latency=20us workload.count=20000", "limited by `endpoint.outstanding`"),
        ("pod.fabric=sue pod.ports=2 sue.ports_per_instance=2", "one of an instance's 2 ports"),
        ("pod.fabric=eth-x ethernet.flow_control=pfc switch.buffer=256KiB", "pause without congestion"),
        ("pod.fabric=nvlink link.rate=400G nvlink.replay_buffer=100", "whose IDs cover about 100, limits"),
        ("switch.radix=4", "a plane needs 8 ports"),
    ];
    for (settings, warning) in cases {
        assert!(run(&format!("workload.count=1 {settings}"))["warnings"][0].as_str().unwrap().contains(warning));
    }
}

#[test]
fn in_a_comparison_only_the_fabric_that_refuses_is_left_out() {
    let compare = |settings| flitwise::compare(&scenario(settings), &["ualink", "sue"], &Options::default());
    let result = compare("link.rate=1600Gb/s workload.count=1").unwrap().to_json();
    assert!(result["runs"][0]["error"].as_str().unwrap().contains("`link.rate`: UALink 200G has no 1600Gb/s port"));
    assert_eq!(result["runs"][1]["operations"]["completed"], 8);
    assert!(compare("link.rate=300Gb/s").is_err());
}

/// Every key that is a quantity is tried, with the settings under which `settings.txt` shows that it has an effect.
#[test]
fn a_key_has_one_limit_however_far_a_value_passes_it() {
    let values = [
        ("km", ["5km", "2000km", "99999999999999999999km"]),
        ("ns", ["1001s", "9000000s", "99999999999999999999s"]),
        ("KiB", ["8000TiB", "8000000TiB", "99999999999999999999TiB"]),
        ("Gb/s", ["2000000Tb/s", "9000000Tb/s", "99999999999999999999Tb/s"]),
    ];
    let schema: serde_json::Value = serde_json::from_str(flitwise::SCHEMA).unwrap();
    for Case { key, context, .. } in settings::cases() {
        let units = schema["definitions"][key]["pattern"].as_str().unwrap_or_default();
        let Some((_, values)) = values.iter().find(|(unit, _)| units.contains(unit)) else { continue };
        if context.contains("FILES") || context.contains("PROGRAM") {
            continue;
        }
        let messages = values.map(|value| crate::refusal(&format!("{context} {key}={value}")));
        let remedies = messages.each_ref().map(|message| message.lines().last().unwrap());
        assert!(messages.iter().all(|message| message.contains(&format!("--set {key}="))), "{messages:#?}");
        assert!(remedies.iter().all(|remedy| *remedy == remedies[0]), "{messages:#?}");
    }
    assert!(crate::refusal("link.cable=2000km").ends_with("to 1000m"));
}

#[test]
fn the_remedy_for_a_whole_number_does_not_quote_the_range_of_its_type() {
    for setting in ["nvlink.generation=300", "pod.accelerators=5000000000", "pod.accelerators=1e12", "pod.ports=-1"] {
        let message = crate::refusal(setting);
        assert!(!message.lines().last().unwrap().contains(|c: char| c.is_ascii_digit()), "{message}");
    }
}
