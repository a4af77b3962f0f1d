//! What a run says beforehand of the memory and the time that it will take.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use flitwise::{Options, Progress, Stop, Sweep};

use crate::scenario;

/// Eight accelerators would keep 8 PB of what they have been sent.
const TOO_LARGE: &str = "fidelity=wire workload.size=1GB workload.count=1000000";

#[test]
fn a_run_that_cannot_fit_in_memory_is_refused_with_its_need_and_a_remedy() {
    let error = flitwise::run(&scenario(TOO_LARGE), &Options::default()).unwrap_err().to_string();
    assert!(error.contains("GB of memory") && error.contains("`workload.count`"), "{error}");
    assert!(flitwise::describe(&scenario(TOO_LARGE)).is_ok());
}

#[test]
fn a_point_that_cannot_fit_stays_missing_and_stops_no_other() {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("too-large");
    _ = std::fs::remove_dir_all(&folder);
    let vary = [("workload.count".into(), vec!["1000000000000".into(), "10".into()])];
    let sweep = Sweep::create(&scenario("fidelity=wire"), &vary, &folder).unwrap();
    let error = sweep.run(&Options::default().threads(NonZeroUsize::MIN)).unwrap_err();
    assert!(error.to_string().contains("point 0") && error.to_string().contains("of memory"), "{error}");
    assert_eq!(sweep.missing_points(), [0]);
}

#[cfg(all(target_os = "linux", feature = "cli"))]
#[test]
fn the_command_keeps_to_its_limit_on_address_space() {
    let run_capped = |keys: &str| {
        let script = format!("ulimit -v 2000000 && exec \"$0\" run --threads 1 --set pod.fabric=sue {keys}");
        std::process::Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_flitwise")]).output().unwrap()
    };
    let pod = "--set pod.preset=ualink-1024 --set workload.pattern=uniform";
    let refused = run_capped(pod);
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("`ulimit`"));
    assert!(run_capped(&format!("{pod} --set workload.count=10")).status.success());
}

#[test]
fn the_progress_of_a_comparison_covers_all_its_fabrics() {
    let reports = RefCell::new(Vec::new());
    let observer = |progress: &Progress| reports.borrow_mut().extend(progress.overall);
    let terms = flitwise::Terms::default().equal_hardware(true);
    let options = Options::default().on_progress(&observer);
    flitwise::compare_on(terms, &scenario("workload.count=2000"), &["ualink", "sue"], &options).unwrap();
    let reports = reports.borrow();
    assert!(reports.is_sorted());
    assert!(reports.iter().any(|share| (0.2..0.3).contains(share)) && reports[reports.len() - 1] > 0.95);
}

#[test]
fn a_run_that_lasts_says_what_keeps_it_from_being_quicker() {
    let stop = Stop::default();
    let advice = RefCell::new(String::new());
    let observer = |progress: &Progress| {
        if let Some(quicker) = progress.quicker {
            advice.replace(quicker.into());
            stop.request();
        }
    };
    let settings = "workload.size=1GiB workload.count=100 fault.kind=switch-drop fault.accelerator=0 fault.at=500ms";
    let options = Options::default().on_progress(&observer).stopped_by(&stop);
    flitwise::run(&scenario(settings), &options).unwrap();
    assert!(advice.borrow().contains("`flow` cannot model fault 1"), "{advice:?}");
}
