//! The layouts that versions of nccl-tests print, and the changes that launchers and people make to their logs.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::writer::{H100, Log};
use super::{MIB, accepted, all_series, assert_refused, assert_warns, times, titles, validate_all};
use crate::{assert_near, at};

/// Returns the header of a run on four A100s, as versions before August 2022 print it.
fn old_header() -> String {
    let ranks =
        (0..4).map(|rank| format!("#   Rank {rank} Pid 4{rank} on box device {rank} [0x{rank}7] A100-SXM4-40GB\n"));
    format!("# nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor)\n{}", String::from_iter(ranks))
}

#[test]
fn every_layout_of_the_table_gives_its_time() {
    let layouts = [
        // Until June 2020, the algbw of an all-gather or a reduce-scatter held the factor (N − 1)/N.
        (
            "all-gather",
            "# size count type time algbw busbw error time algbw busbw error
             400000000 25000000 float 2000.0 150.00 150.00 0e+00 2100.0 142.86 142.86 0e+00",
        ),
        (
            "reduce-scatter",
            "# size count type redop time algbw busbw error time algbw busbw error
             400000000 25000000 float sum 2000.0 150.00 150.00 1e-07 2100.0 142.86 142.86 1e-07",
        ),
        (
            "all-gather",
            "# size count type time algbw busbw error time algbw busbw error
             400000000 25000000 float 2000.0 200.00 150.00 N/A 2100.0 190.48 142.86 N/A",
        ),
        // An all-to-all left its operator blank.
        (
            "all-to-all",
            "# size count type redop time algbw busbw error time algbw busbw error
             400000000 25000000 float     2000.0 200.00 150.00 0e+00 2100.0 190.48 142.86 N/A",
        ),
        (
            "broadcast",
            "# size count type root time algbw busbw error time algbw busbw error
             400000000 100000000 float 0 2000.0 200.00 200.00 0e+00 2100.0 190.48 200.00 0e+00",
        ),
        // Before 2019 the time was in milliseconds.
        (
            "all-reduce",
            "# bytes N type op time algbw busbw res time algbw busbw res
             400000000 100000000 float sum 2.000 200.00 300.00 1e-07 2.100 190.48 285.71 1e-07",
        ),
        // The test ran only in place.
        (
            "all-reduce",
            "# size count type redop root time algbw busbw #wrong
             400000000 100000000 float sum -1 2000.0 200.00 300.00 0",
        ),
        // With `-C 1` the time is the host's, and only algbw has the collective's.
        (
            "all-reduce",
            "# size count type redop root cputime algbw busbw #wrong cputime algbw busbw #wrong
             400000000 100000000 float sum -1 6.50 200.00 300.00 0 6.50 190.48 285.71 0",
        ),
        (
            "all-reduce",
            "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong timestamp
             400000000 100000000 float sum -1 2000.00 200.00 300.00 0 2100.00 190.48 285.71 0 2026-01-01 12:00:00",
        ),
        // An excerpt has no heading.
        ("all-reduce", "400000000 100000000 float sum -1 2000.0 200.00 300.00 0 2100.0 190.48 285.71 0"),
    ];
    let result = accepted(String::from_iter(layouts.map(|(_, table)| format!("{}{table}\n", old_header()))), "");
    assert_eq!(titles(&result), layouts.map(|(collective, _)| format!("4 {collective} auto")));
    for series in all_series(&result) {
        assert_eq!(times(series), [(400_000_000, 2000.0)]);
    }
    assert_warns(&result, &[]);
}

#[test]
fn rccl_tests_reports_the_algorithm_of_each_size() {
    let table = "\
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong algo proto nchannels
 4000000 1000000 float sum -1 40.00 100.00 150.00 0 40.00 100.00 150.00 0 RING LL 8
 8000000 2000000 float sum -1 80.00 100.00 150.00 0 80.00 100.00 150.00 0 MSCCL SIMPLE 8
";
    let result = accepted(old_header() + table, "");
    assert_eq!(times(&result["series"][0]), [(4_000_000, 40.0)]);
    assert_eq!(result["series"][0]["points"][0]["framing"], "ll");
    assert_warns(&result, &["1 of 2 rows is left out: the library used MSCCL"]);
}

/// Rewrites a log as a launcher, a terminal or a web page might, by a seeded choice of each change.
fn disguise(log: &Log, rng: &mut SplitMix64) -> String {
    const MESSAGE: &str = "node-0:700:712 [0] NCCL INFO Connected all rings, use ring PXN 0 GDR 1";
    const PREFIXES: [&str; 8] = [
        "",
        "[1,0]<stdout>:",
        " 0: ",
        "node-1: ",
        "[rank0]:",
        "2026-01-01T12:00:00Z ",
        "[pod/nccl-0/main] ",
        "\x1B[1;32mgpu1\x1B[0m | \x1B[0m",
    ];
    let prefix = PREFIXES[rng.next_u32() as usize % PREFIXES.len()];
    let [loses_hashes, has_tabs, has_messages, has_crlf] = [(); 4].map(|()| rng.next_u32().is_multiple_of(2));
    let mut text = String::new();
    for line in log.to_string().lines() {
        let mut line = line.to_owned();
        if has_messages && !line.starts_with('#') {
            // The test prints a row in three pieces, which end at these columns.
            for end in [85, 52] {
                if rng.next_u32().is_multiple_of(2) {
                    line.insert_str(end, &format!("{MESSAGE}\n{MESSAGE}\n"));
                }
            }
        }
        for line in line.lines() {
            let line = if loses_hashes { line.trim_start_matches('#') } else { line };
            let line = if has_tabs { &line.replace(' ', "\t") } else { line };
            text += &format!("{prefix}{line}{}", if has_crlf { "\r\n" } else { "\n" });
        }
    }
    text
}

#[test]
fn a_log_gives_the_same_times_however_it_was_captured() {
    let tests = [
        ("all_reduce", "all-reduce"),
        ("all_gather", "all-gather"),
        ("reduce_scatter", "reduce-scatter"),
        ("alltoall", "all-to-all"),
        ("sendrecv", "send-recv"),
        ("gather", "gather"),
    ];
    let mut rng = SplitMix64::seed_from_u64(1);
    let mut runs = Vec::new();
    for _ in 0..200 {
        let (test, collective) = tests[rng.next_u32() as usize % tests.len()];
        let times = [1024, 64 * MIB].map(|size| (size, f64::from(700 + rng.next_u32() % 9000))).to_vec();
        let log = Log { times, ..Log::new(test, 2 << (rng.next_u32() % 2)) };
        runs.push((disguise(&log, &mut rng), log, collective));
    }
    let result = accepted(String::from_iter(runs.iter().map(|(text, ..)| text.as_str())), "");
    assert_warns(&result, &[]);
    assert_eq!(all_series(&result).len(), runs.len());
    for ((series, title), (text, log, collective)) in all_series(&result).iter().zip(titles(&result)).zip(&runs) {
        assert_eq!(title, format!("{} {collective} auto", log.gpus_per_host), "{text}");
        assert_eq!(times(series), log.times, "{text}");
        assert_eq!(series["system"], H100, "{text}");
    }
}

#[test]
fn a_log_that_ends_anywhere_gives_only_times_that_it_has() {
    let log = Log::new("all_reduce", 2);
    let text = log.to_string();
    let first_row = text.find("   268435456").unwrap();
    // A row is usable once its `#wrong` column is complete.
    let usable = first_row + 85;
    for end in 0..usable {
        assert_refused(&text[..end], "", &[]);
    }
    let names = Vec::from_iter((usable..text.len()).map(|end| (format!("{end}.log"), end)));
    let files = Vec::from_iter(names.iter().map(|(name, end)| (name.as_str(), text[..*end].to_owned())));
    let result = validate_all(&files, "").unwrap();
    assert_eq!(all_series(&result).len(), files.len());
    for series in all_series(&result) {
        assert!(log.times.starts_with(&times(series)), "{series}");
    }
    assert!(result["warnings"].to_string().contains("1 of 2 rows is left out: the figures are cut short"));
}

#[test]
fn a_row_that_disagrees_with_itself_is_refused() {
    let text = Log::new("all_reduce", 2).to_string();
    assert_refused(text.replace("4000.0", "3000.0"), "", &["run.log:12:", "disagree"]);
    assert_refused(text.replace("4000.0", "nan"), "", &["run.log:12:", "\"nan\""]);
}

/// Returns the JSON that `-J` writes for an all-reduce on two H100s. `hosts` names the host of each process.
fn report(gpus_per_process: u32, hosts: &[&str]) -> Value {
    let device = |(rank, host): (usize, &&str)| {
        json!({
            "rank": rank, "group": 0, "pid": 70 + rank, "hostname": host, "device": rank, "device_info": H100,
        })
    };
    let devices = Vec::from_iter(hosts.iter().enumerate().map(device));
    let figures = json!({"time": 4000.0, "alg_bw": 268.435456, "bus_bw": 268.435456, "nwrong": 0.0});
    json!({
        "version": 1,
        "args": ["./build/all_reduce_perf", "-J", "out.json"],
        "env": ["HOME=/root"],
        "config": {"nthreads": 1, "ngpus": gpus_per_process, "devices": devices},
        "results": [{
            "size": 1024 * MIB, "count": 256 * MIB, "type": "float", "redop": "sum", "root": "    -1",
            "out_of_place": figures, "in_place": figures,
        }],
        "out_of_bounds": {"count": 0, "okay": "true"},
    })
}

#[test]
fn the_json_of_nccl_tests_is_read_as_its_log_is() {
    let plain = report(1, &["a", "a"]);
    let mut forced = plain.clone();
    forced["env"][0] = "NCCL_ALGO=Ring".into();
    let host_time = plain.to_string().replace("\"time\":4000.0", "\"cpu_time\":6.5");
    // The list of devices has only the first rank of each process.
    let result = accepted(format!("{plain:#}\n{forced}\n{host_time}\n{}", report(2, &["a"])), "");
    assert_eq!(titles(&result), ["auto", "ring", "auto", "auto"].map(|algorithm| format!("2 all-reduce {algorithm}")));
    for series in all_series(&result) {
        assert_near(at(series, "points.0.measured_us"), 4000.0, 1e-9);
    }
    assert_warns(&result, &[]);

    let text = plain.to_string();
    assert_eq!(accepted(report(1, &["a", "b"]), "")["series"][0]["pods"], 2);
    assert_refused(text.replace("\"nwrong\":0.0", "\"nwrong\":3.0"), "", &["wrong values"]);
    assert_refused(text.replace("alg_bw", "other"), "", &["`results[0]` lacks a field"]);
    assert_refused(&text[..text.len() / 2], "", &["cut short"]);
}

#[test]
fn the_records_of_rccl_tests_are_read_once_the_pod_is_given() {
    // The size of a reduce-scatter is what one rank receives, and the headings leave out `nodes`.
    let first_version = r#"collective, gpus, size, type, redop, inplace, time, algbw, busbw, #wrong
"ReduceScatter", 4, 100000000, "float", "sum", 0, 2000, 200, 150, "0"
"ReduceScatter", 4, 100000000, "float", "sum", 1, 2500, 160, 120, "0"
"#;
    let with_mpi = r#"numCycle, collective, ranks, rankspernode, gpusperrank, size, type, redop, inplace, time, algbw, busbw, #wrong
0, "AllReduce", 1, 1, 1, 4, 400000000, "float", "sum", 0, 2000, 200, 300, "N/A"
"#;
    let json = r#"{"name":"AllGather", "gpus":4, "size":400000000, "type":"float", "redop":"none", "inPlace":0, "time":2000, "algBw":200, "busBw":150, "wrong":"0"}"#;
    let files = [("a.csv", first_version.into()), ("b.csv", with_mpi.into()), ("c.json", json.into())];
    let result = validate_all(&files, "pod.preset=dgx-a100").unwrap();
    assert_eq!(titles(&result), ["4 reduce-scatter auto", "4 all-reduce auto", "4 all-gather auto"]);
    for series in all_series(&result) {
        assert_eq!(times(series), [(400_000_000, 2000.0)]);
    }
    assert_warns(&result, &[]);

    assert_refused(with_mpi, "", &["does not name its GPUs", "pod.preset"]);
    assert_eq!(accepted(with_mpi.replace("1, 1, 1, 4", "2, 2, 1, 2"), "pod.preset=dgx-a100")["series"][0]["pods"], 2);
    assert_refused(with_mpi.replace("2000", "slow"), "pod.preset=dgx-a100", &["run.log:2:", "lacks a field"]);
}

#[test]
fn a_file_without_usable_measurements_is_refused_with_the_reason() {
    let heading = "system,gpus,collective,bytes,time_us\n";
    for (text, cause) in [
        ("", "the file is empty"),
        ("hello", "no table of nccl-tests"),
        (heading, "a heading, and no row"),
        ("collective, gpus, size, type, redop, inplace, time, algbw, busbw, #wrong\n", "a heading, and no row"),
        ("system,collective,bytes,time_us\nH100,all_reduce,8,9\n", "no column `gpus`"),
        (&format!("{heading}H100,8,all_reduce,8,-1\n"), "run.log:2:"),
        (&format!("{heading}#REF!,8,all_reduce,8,9\n"), "no preset for the system \"#REF!\""),
        (&format!("{heading}H100,8,all_reduce,9999999999999,9\n"), "up to 4 TiB"),
        (&format!("algorithm,{heading}nvls,A100,8,all_reduce,8,9\n"), "NCCL cannot use on 8 x A100"),
        (&format!("{heading}H100,8,alltoallv,8,9\n"), "`collective` cannot be \"alltoallv\""),
        ("node:1:1 [0] NCCL INFO Bootstrap : Using eth0\n", "NCCL's own messages, and no table"),
        (r#"{"traceEvents": []}"#, "JSON, but not that of nccl-tests"),
        ("PK\x03\x04\0\0", "not text"),
        (&old_header(), "ends before it has timed any size"),
    ] {
        assert_refused(text, "", &[cause]);
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_with_its_name() {
    const WORDS: [&str; 10] = ["0", "-1", "4294967295", "18446744073709551615", "1e308", "nan", "é", "", "\n", "Rank"];
    let log = Log::new("all_gather", 2).with_variable("NCCL_MAX_NCHANNELS", "4").to_string();
    let json = format!("{:#}", report(1, &["a", "a"]));
    // A study that is stopped from the start reads its files and simulates nothing.
    let stop = flitwise::Stop::default();
    stop.request();
    let options = flitwise::Options::default().stopped_by(&stop);
    let mut rng = SplitMix64::seed_from_u64(2);
    let mut refusals = 0;
    for sample in [log, json].iter().cycle().take(400) {
        let mut words = Vec::from_iter(sample.split(' ').filter(|word| !word.is_empty()));
        for _ in 0..3 {
            let index = rng.next_u32() as usize % words.len();
            words[index] = WORDS[rng.next_u32() as usize % WORDS.len()];
        }
        let file = crate::scratch_file("logs/damaged.log", words.join(" "));
        if let Err(error) = flitwise::validate(&[file], &[], &Default::default(), &options) {
            assert!(error.to_string().contains("damaged.log"), "{}\n{error}", words.join(" "));
            refusals += 1;
        }
    }
    assert!((100..390).contains(&refusals), "{refusals}");
}
