//! Scenarios at the ends of the ranges get a correct answer or a refusal, and no default silently decides a result.

use crate::{assert_near, at, refusal, run, run_file, run_unchecked, scratch_file};

#[test]
fn what_would_overflow_or_fill_the_memory_is_refused() {
    let largest = |name| format!("mix.{name}.size=1TiB mix.{name}.count=4096 ");
    let cases = [
        (largest("a") + &largest("b") + "pod.accelerators=1024", "more than 4 EiB"),
        ("workload.op=write-immediate workload.size=1B workload.count=4000000000000000".into(), "`workload.count`"),
        ("workload.kind=moe pod.accelerators=1024 workload.tokens=65536 workload.top_k=64".into(), "choose an expert"),
        ("fidelity=wire workload.algorithm=one-shot pod.accelerators=64 workload.size=16MiB".into(), "more than 4 GiB"),
        ("fault.kind=error-burst fault.accelerator=0 fault.at=1000s".into(), "`fault.1.at`"),
        ("pod.fabric=nvlink nvlink.replay_buffer=1025".into(), "choose 2048"),
        ("pod.fabric=sue ethernet.flow_control=pfc ethernet.pfc_headroom=1TiB".into(), "`ethernet.pfc_headroom`"),
    ];
    for (settings, message) in cases {
        assert!(refusal(&settings).contains(message), "{}", refusal(&settings));
    }
    let flows = format!("Nodes 2\nConnections 4097\n{}", "0->1 start 0 size 1099511627776\n".repeat(4097));
    assert!(run_file(&scratch_file("vast.cm", flows), "").unwrap_err().contains("more than 4 PiB"));
}

#[test]
fn flow_counts_every_byte_of_petabytes() {
    let result = run("workload.pattern=uniform workload.size=1TiB workload.count=1000");
    assert_eq!(result["payload_bytes"], 8000u64 << 40);

    let idle = run("workload.pattern=pair workload.size=1TiB pod.accelerators=64 workload.count=4096 \
         endpoint.memory_bandwidth=10G");
    assert_near(at(&idle, "wire_bytes.total"), 64.0 * 850.0 / 8.0 * at(&idle, "completion_ns"), 1e-9);
    assert_near(at(&idle, "wire_bytes.fec"), at(&idle, "wire_bytes.total") / 17.0, 1e-9);

    let endless =
        run_unchecked("workload.pattern=pair workload.size=1TiB workload.count=4096 endpoint.memory_bandwidth=1G", 1);
    assert!(endless["problems"].to_string().contains("simulated time ends at 50 days"), "{}", endless["problems"]);
}

#[test]
fn the_default_time_out_never_fires_on_links_that_lose_nothing() {
    let slow = [
        "pod.fabric=eth-x workload.engine=management",
        "pod.fabric=eth-x eth-x.read_credits=8 workload.op=read",
        "pod.fabric=eth-x eth-x.ucie_rate=10G",
        "pod.fabric=eth-x switch.buffer=8KiB",
        "pod.fabric=nvlink switch.buffer=1152",
        "ualink.command_credits=1 switch.latency=11us",
    ];
    for settings in slow {
        let result = run(&format!("pod.accelerators=2 link.ber=3e-4 workload.count=2500 {settings}"));
        assert!(result["scenario"]["endpoint"]["timeout"].is_string(), "{settings}");
        assert_eq!(result["operations"]["failed"], 0, "{settings}");
    }
}

#[test]
fn defaults_adapt_to_the_keys_that_are_set_and_cause_no_refusal() {
    let cases = [
        "workload.kind=moe workload.experts=4 workload.tokens=1",
        "workload.kind=transformer workload.heads=12 workload.tensor_parallel=4 workload.layers=1 fidelity=flow",
        "pod.fabric=sue switch.latency=100us workload.count=1",
        "pod.fabric=eth-x ethernet.ecn=true ethernet.ecn_min=500kB workload.count=1",
    ];
    for settings in cases {
        assert!(at(&run(settings), "payload_bytes") > 0.0, "{settings}");
    }
}

#[test]
fn a_hidden_limit_or_an_ignored_key_draws_a_warning() {
    let cases = [
        (
            "pod.fabric=sue pod.accelerators=2 sue.bridge_latency=2us workload.count=30000",
            "limited by `endpoint.outstanding`",
        ),
        ("workload.collective=all-reduce software.simple_step=1ms", "`software.in_network_step`"),
        ("link.cable=160m link.ber=1e-3 workload.count=1", "sets off replays"),
        ("pod.fabric=eth-x eth-x.total_credits=8 eth-x.read_credits=9 workload.count=1", "which is the limit"),
        ("pod.fabric=sue ethernet.packing=false sue.pdu_limit=1KiB workload.count=1", "`sue.pdu_limit` is ignored"),
    ];
    for (settings, words) in cases {
        assert!(run(settings)["warnings"].to_string().contains(words), "{settings}");
    }
}

#[test]
fn an_assumption_is_printed_and_is_not_a_warning() {
    let cases = [
        ("pod.fabric=sue pod.topology=two-tier workload.count=1", "ECMP draws by `seed`"),
        ("pod.fabric=eth-x pod.topology=two-tier endpoint.spreading=destination workload.count=1", "keeps to one path"),
        ("pod.fabric=ualink-128g workload.count=1", "no public document describes a switch"),
        ("pod.accelerators=130 workload.count=1", "counted as a Clos network"),
        ("workload.kind=moe workload.tokens=1 workload.experts=12", "with 1 or 2 on a rank"),
    ];
    for (settings, words) in cases {
        let run = flitwise::run(&crate::scenario(settings), &Default::default()).unwrap();
        assert!(run.to_string().contains(words), "{settings}: {run}");
        assert!(run.warnings().is_empty(), "{settings}: {run}");
    }
}

#[test]
fn a_key_that_is_reported_as_ignored_leaves_the_resolved_scenario_unchanged() {
    let model = "workload.kind=transformer workload.layers=1 fidelity=flow";
    for (base, key) in
        [(model, "workload.expert_parallel=16"), ("pod.topology=direct workload.count=9", "switch.latency=9us")]
    {
        let [plain, with] = [run(base), run(&format!("{base} {key}"))];
        assert!(with["warnings"].to_string().contains("is ignored"), "{key}");
        assert!(plain["scenario"] == with["scenario"], "{key}");
    }
}

#[test]
fn a_key_given_twice_is_refused_and_a_nan_is_no_panic() {
    let twice = flitwise::Scenario::parse("[link]\nrate = '400G'\n[LINK]\nrate = '200G'").unwrap_err().to_string();
    assert!(twice.contains("`link.rate` is given twice"), "{twice}");
    assert!(twice.contains(":4:1"), "{twice}");
    let nan = crate::scenario("link.ber=nan");
    let options = Default::default();
    let errors = [
        flitwise::sweep_sizes(&nan, &[8], &options).err(),
        flitwise::litmus(&nan, &[], std::num::NonZeroU32::MIN, &options).err(),
        flitwise::scorecard(&nan, &[], &options).err(),
    ];
    assert!(errors.iter().all(|error| error.as_ref().unwrap().to_string().contains("`link.ber`")));
}

#[test]
fn a_study_that_was_stopped_says_so_first() {
    let stop = flitwise::Stop::default();
    let scenario = flitwise::Scenario::default();
    let at_once = |progress: &flitwise::Progress| {
        if progress.fraction > 0.0 {
            stop.request();
        }
    };
    let options =
        flitwise::Options::default().threads(std::num::NonZeroUsize::MIN).on_progress(&at_once).stopped_by(&stop);
    let times = scratch_file("stopped.csv", "system,gpus,collective,bytes,time_us\nH100,2,all_reduce,1024,8");
    let texts = [
        flitwise::litmus(&scenario, &[], std::num::NonZeroU32::MIN, &options).unwrap().to_string(),
        flitwise::sweep_sizes(&scenario, &[8], &options).unwrap().to_string(),
        flitwise::fit(&[times], &[], &scenario, &options).unwrap().to_string(),
        flitwise::scorecard(&scenario, &["ualink"], &options).unwrap().to_string(),
    ];
    for text in texts {
        assert!(text.lines().next().unwrap().contains("PARTIAL"), "{text}");
        assert!(!text.contains("[software]"), "{text}");
    }
}

#[test]
fn a_long_step_of_software_is_no_stall() {
    let result = run("software.simple_step=10ms workload.algorithm=tree workload.size=64B");
    assert_eq!((at(&result, "completion_ns") / 1e7).round(), 8.0);
}
