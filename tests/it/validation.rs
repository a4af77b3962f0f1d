//! Sweeps of sizes, CSVs of measured times, and fits. The `logs` module covers the output of nccl-tests.

use flitwise::{Options, Scenario};
use serde_json::Value;

use crate::{assert_near, at, run, scenario, scratch_file};

fn validate(name: &str, text: &str, settings: &str) -> Result<Value, String> {
    let found = flitwise::validate(&[scratch_file(name, text)], &[], &scenario(settings), &Options::default());
    found.map(|validation| validation.to_json()).map_err(|error| error.to_string())
}

fn sweep(settings: &str, sizes: &[u64]) -> Value {
    flitwise::sweep_sizes(&scenario(settings), sizes, &Options::default()).unwrap().to_json()
}

#[test]
fn a_csv_reads_the_same_as_spreadsheets_save_it_and_never_guesses_a_comma() {
    let times = |text: &str| {
        let points = validate("saved.csv", text, "")?["series"][0]["points"].clone();
        Ok::<_, String>([0, 1].map(|row| ["size_bytes", "measured_us"].map(|field| at(&points[row], field))))
    };
    let plain = "system,gpus,collective,bytes,time_us\nH100,2,all_reduce,1024,8.125\nH100,2,all_reduce,4096,9.5\n";
    let german = plain.replace(',', ";").replace('.', ",");
    let saved = [
        format!("测量结果,,,,\n,,,,\n{plain},,,,\n  \n# 注释\n"),
        format!("sep=;\n{german}"),
        plain.replace(',', "\t").replace("time_us", "\"Time us\"").replace("all_reduce", "All Reduce"),
        plain.replace(",2,", ",2.0,").replace("1024", "1024.0"),
    ];
    for text in saved {
        assert_eq!(times(&text), Ok([[1024.0, 8.125], [4096.0, 9.5]]), "{text}");
    }
    let thousands = plain.replace("9.5", "\"1,081.14\"");
    for (text, location) in
        [(thousands, ":4:1"), (german.replace("9,5", "9"), ":3:1"), (german.replace("4096", "4.096"), ":4:1")]
    {
        assert!(times(&format!("A title\n{text}")).is_err_and(|error| error.contains(location)), "{text}");
    }
}

#[test]
fn a_sweep_gives_what_single_runs_give_with_the_bandwidths_of_nccl_tests() {
    for (collective, factor) in [("all-reduce", 1.75), ("all-gather", 0.875), ("all-to-all", 0.875), ("broadcast", 1.0)]
    {
        let settings = format!("pod.preset=dgx-h100 workload.collective={collective}");
        let small = sweep(&settings, &[1024, 65536]);
        let large = sweep(&settings, &[1024, 8 << 30]);
        assert_eq!([&small["fidelity"], &large["fidelity"]], ["flit", "flow"]);
        assert_eq!(small["points"][1], run(&format!("{settings} workload.size=64KiB"))["collectives"][0]);
        assert_near(
            at(&large, "points.1.busbw_gbytes_per_s"),
            factor * 8589934592.0 / at(&large, "points.1.time_ns.mean"),
            1e-9,
        );
    }
}

#[test]
fn a_fit_finds_the_costs_that_made_the_times() {
    let pod = "pod.preset=dgx-h100 fidelity=flow software.launch=11us software.ll_step=900ns \
               software.simple_rate=12GB/s software.algorithms=ring";
    let mut table = "system,gpus,collective,algorithm,bytes,time_us\n".to_owned();
    for gpus in [2, 4] {
        for point in sweep(&format!("{pod} pod.accelerators={gpus}"), &[1 << 10, 1 << 14, 1 << 27, 1 << 28])["points"]
            .as_array()
            .unwrap()
        {
            table +=
                &format!("H100,{gpus},all_reduce,ring,{},{}\n", point["size_bytes"], at(point, "time_ns.mean") / 1e3);
        }
    }
    let worst = |result: &Value| at(result, "bands.0.max_error").max(at(result, "bands.2.max_error"));
    assert!(worst(&validate("made.csv", &table, "").unwrap()) > 0.3);
    let fitted =
        flitwise::fit(&[scratch_file("made.csv", &table)], &[], &Scenario::default(), &Options::default()).unwrap();
    let again = flitwise::validate(
        &[scratch_file("made.csv", &table)],
        &[],
        &Scenario::parse(&fitted.to_string()).unwrap(),
        &Options::default(),
    );
    assert_eq!(again.unwrap().to_json()["bands"], fitted.to_json()["bands"]);
    assert!(worst(&fitted.to_json()) < 0.05, "{fitted}");
}
