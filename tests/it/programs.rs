//! Programs: the values that they compute, the time that they take, and how they fail.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use flitwise::Options;
use flitwise::program::{Atomic, Cmp, Fault, Integer, Pe};

use crate::{FABRICS, assert_near, at, each_fabric_and_fidelity, execute, run, run_program, scenario};

fn nanos(nanos: u64) -> Duration {
    Duration::from_nanos(nanos)
}

#[test]
fn sixty_four_thousand_adds_count_once_each_while_links_replay() {
    let count = async |pe: Pe| {
        let counter = pe.alloc::<u64>(1)?.on(0);
        let adds = (0..1000).map(|_| pe.atomic_fetch(counter, Atomic::Add(1))).collect::<Vec<_>>();
        let mut found = Vec::new();
        for add in adds {
            found.push(add.await?);
        }
        pe.barrier().await?;
        Ok((found, pe.load(counter).await?))
    };
    let noisy = FABRICS.into_iter().zip(["8e-4", "2e-5", "1e-3", "1.1e-3", "1.1e-3", "8e-4"]);
    let mut cases: Vec<_> =
        noisy.map(|(fabric, ber)| (format!("pod.fabric={fabric} link.ber={ber}"), "replays")).collect();
    cases.push(("pod.fabric=sue link.ber=1.1e-3 ethernet.llr=false".into(), "resent_pdus"));
    for (settings, repair) in cases {
        let (results, figures) = run_program(&format!("pod.accelerators=64 {settings}"), count);
        let mut found: Vec<u64> = results.iter().flat_map(|result| result.0.clone()).collect();
        found.sort_unstable();
        assert!(found.into_iter().eq(0..64_000), "{settings}");
        assert!(results.iter().all(|result| result.1 == 64_000), "{settings}");
        assert!(at(&figures, &format!("counters.{repair}")) > 5.0, "{settings}: {}", figures["counters"]);
    }
}

/// Applies each case, which is a word's old value, an atomic and the expected new value. Each runs on local and on
/// remote memory, with and without a fetch. The neighbouring words must not change.
async fn apply<T: Integer + PartialEq + std::fmt::Debug>(pe: &Pe, cases: &[(T, Atomic<T>, T)]) -> Result<(), Fault> {
    let words = pe.alloc::<T>(64)?;
    let ways = if pe.id() == 0 { 4 } else { 0 };
    for number in 0..ways * cases.len() {
        let target = number % 2;
        let fetches = number % 4 < 2;
        let (old, atomic, new) = cases[number / 4];
        let words = words.on(target);
        let index = number * 7 % 64;
        let mut expected = vec![old; 64];
        pe.put(words, &expected).await?;
        pe.quiet().await?;
        if fetches {
            assert_eq!(pe.atomic_fetch(words.at(index), atomic).await?, old);
        } else {
            pe.atomic(words.at(index), atomic).await?;
        }
        pe.quiet().await?;
        expected[index] = new;
        assert_eq!(pe.get(words).await?, expected, "{atomic:?}");
    }
    Ok(())
}

#[test]
fn every_atomic_gives_its_literal_result_at_every_width() {
    use Atomic::*;
    let program = async |pe: Pe| {
        apply::<u8>(&pe, &[(250, Add(10), 4), (200, Min(3), 3), (200, Max(3), 200), (7, CompareSwap(7, 9), 9)]).await?;
        apply::<i16>(&pe, &[(-5, Min(3), -5), (-5, Max(3), 3), (-1, Add(1), 0), (7, CompareSwap(8, 9), 7)]).await?;
        apply::<u32>(
            &pe,
            &[(0b1100, And(0b1010), 0b1000), (0b1100, Or(0b1010), 0b1110), (0b1100, Xor(0b1010), 0b0110)],
        )
        .await?;
        apply::<i32>(&pe, &[(1, Swap(-2), -2), (-3, CompareSwap(-3, 4), 4), (2, Min(i32::MIN), i32::MIN)]).await?;
        apply::<u64>(
            &pe,
            &[(0xFFFF_FFFF, Add(1), 1 << 32), (1 << 63, Max(1), 1 << 63), (5, CompareSwap(5, 1 << 40), 1 << 40)],
        )
        .await?;
        apply::<i64>(&pe, &[(i64::MIN, Max(1), 1), (5, CompareSwap(5 + (1 << 32), 0), 5), (-1, And(0xF0), 0xF0)]).await
    };
    let figures: Vec<_> =
        each_fabric_and_fidelity("pod.accelerators=2").map(|settings| run_program(&settings, program).1).collect();
    for pair in figures.chunks(2) {
        assert_eq!(
            [&pair[0]["completion_ns"], &pair[0]["wire_bytes"]],
            [&pair[1]["completion_ns"], &pair[1]["wire_bytes"]]
        );
    }
}

#[test]
fn a_load_takes_as_long_as_in_synthetic_traffic_and_waiting_takes_just_its_time() {
    for fabric in FABRICS {
        let pod = format!("pod.fabric={fabric} pod.accelerators=2");
        let (times, figures) = run_program(&pod, async |pe: Pe| {
            let line = pe.alloc::<u8>(64)?;
            if pe.id() == 0 {
                pe.get(line.on(1)).await?;
            }
            let loaded = pe.now_ns();
            // The test would never end if a hundred idle seconds cost any work to simulate.
            pe.compute(Duration::from_secs(100)).await?;
            Ok(loaded)
        });
        let alone = run(&format!("{pod} workload.pattern=pair workload.op=read workload.size=64B workload.count=1"));
        assert_near(times[0], at(&alone, "latency_ns.max"), 1e-5);
        assert_near(at(&figures, "completion_ns"), 1e11 + times[0], 1e-15);
    }
}

#[test]
fn a_signal_never_overtakes_its_copy_which_overlaps_with_work_on_the_cores() {
    const WORDS: usize = 1 << 15;
    let program = async |pe: Pe| {
        let buffer = pe.alloc::<u64>(WORDS)?;
        let done = pe.alloc::<u64>(1)?;
        let other = pe.alloc::<u64>(1)?;
        let values: Vec<u64> = (1..=WORDS as u64).collect();
        if pe.id() == 1 {
            pe.wait_until(done, Cmp::Eq, 3).await?;
            return Ok(pe.get(buffer.on(1)).await? == values);
        }
        pe.put(buffer.on(0), &values).await?;
        let copy = pe.copy_signal(buffer.on(1), buffer.on(0), done.on(1), Atomic::Add(3));
        pe.compute(nanos(1000)).await?;
        pe.load(other.on(1)).await?;
        let loaded = pe.now_ns();
        copy.await?;
        Ok(loaded < 3000.0 && pe.now_ns() > 5000.0)
    };
    for settings in each_fabric_and_fidelity("pod.accelerators=2 pod.ports=2 link.rate=200G endpoint.die_delays=0,30ns")
    {
        assert_eq!(run_program(&settings, program).0, [true; 2], "{settings}");
    }
}

/// Measures the time of a fence and of a quiet, each of which starts `pause` nanoseconds after a store.
fn fence_and_quiet(settings: &str, pause: u64) -> [f64; 2] {
    let program = move |pe: Pe| async move {
        let word = pe.alloc::<u64>(1)?.on(1);
        let mut times = [0.0; 2];
        for (quiet, time) in [false, true].into_iter().zip(&mut times).filter(|_| pe.id() == 0) {
            pe.store(word, 1).await?;
            pe.compute(nanos(pause)).await?;
            let start = pe.now_ns();
            if quiet { pe.quiet() } else { pe.fence() }.await?;
            *time = pe.now_ns() - start;
            pe.quiet().await?;
        }
        Ok(times)
    };
    run_program(&format!("pod.accelerators=2 link.rate=400G {settings}"), program).0[0]
}

#[test]
fn a_fence_is_free_on_one_ordered_path_and_a_round_trip_over_several() {
    for fabric in FABRICS.map(|fabric| format!("pod.fabric={fabric}")) {
        let write = run(&format!("{fabric} link.rate=400G workload.size=8B workload.count=1"));
        let round_trip = at(&write, "latency_ns.max");
        for (pod, is_free) in [("", true), ("pod.ports=4", false), ("pod.ports=4 endpoint.spreading=destination", true)]
        {
            let [fence, quiet] = fence_and_quiet(&format!("{fabric} {pod}"), 0);
            assert_near(fence, if is_free { 0.0 } else { round_trip }, 0.02);
            assert_near(quiet, round_trip, 0.02);
        }
        // Long after the store, only NVLink still needs a round trip. It sends a flush, which does not wait for memory.
        let late = if fabric.ends_with("nvlink") { round_trip - 100.0 } else { 0.0 };
        for time in fence_and_quiet(&format!("{fabric} pod.ports=4"), 5000) {
            assert_near(time, late, 0.02);
        }
    }
    assert!(fence_and_quiet("ualink.ordering=non-strict", 0)[0] > 800.0);
}

#[test]
fn a_copy_does_not_pass_stores_that_a_free_fence_left_in_flight() {
    let program = async |pe: Pe| {
        let words = pe.alloc::<u64>(1 << 14)?;
        if pe.id() == 0 {
            pe.store(words.on(0), 2).await?;
            pe.put(words.on(1), &[1; 1 << 14]).await?;
            pe.fence().await?;
            pe.copy(words.at((1 << 14) - 1).on(1), words.at(0).on(0)).await?;
        }
        pe.barrier().await?;
        pe.load(words.at((1 << 14) - 1).on(1)).await
    };
    for fabric in FABRICS {
        assert_eq!(
            run_program(&format!("pod.fabric={fabric} pod.accelerators=2 link.rate=400G"), program).0,
            [2, 2],
            "{fabric}"
        );
    }
}

#[test]
fn a_fence_orders_a_copy_from_the_target_too() {
    const WORDS: usize = 1 << 16;
    let program = async |pe: Pe| {
        let words = pe.alloc::<u64>(WORDS)?;
        let last = WORDS - 1;
        if pe.id() == 0 {
            pe.put(words.on(1), &vec![1; WORDS]).await?;
            pe.fence().await?;
            drop(pe.copy(words.on(0), words.at(last).on(1)));
            drop(pe.copy(words.slice(1..WORDS).on(0), words.slice(1..WORDS).on(1)));
            pe.fence().await?;
            pe.store(words.at(last).on(1), 2).await?;
        }
        pe.barrier().await?;
        Ok([pe.load(words.on(pe.id())).await?, pe.load(words.at(last).on(pe.id())).await?])
    };
    for fabric in FABRICS {
        assert_eq!(
            run_program(&format!("pod.fabric={fabric} pod.accelerators=2 link.rate=400G"), program).0,
            [[1, 1], [1, 2]],
            "{fabric}"
        );
    }
}

/// Returns how many reads of `words` words saw parts of two writes, and how many different values the reads saw.
fn torn_reads(settings: &str, words: usize) -> (usize, usize) {
    let program = move |pe: Pe| async move {
        let block = pe.alloc::<u64>(words)?.on(2);
        let mut reads = Vec::new();
        for round in 1..=200 {
            match pe.id() {
                1 => reads.push(pe.get(block)),
                _ => pe.put(block, &vec![round * 4 + pe.id() as u64; words]).await?,
            }
            pe.compute(nanos(round % 7)).await?;
        }
        let mut found = Vec::new();
        for read in reads {
            found.push(read.await?);
        }
        Ok(found)
    };
    let mut found =
        run_program(&format!("pod.accelerators=4 pod.ports=3 endpoint.die_delays=0,7ns,19ns {settings}"), program)
            .0
            .swap_remove(1);
    let torn = found.iter().filter(|read| read.iter().any(|word| *word != read[0])).count();
    found.dedup();
    (torn, found.len())
}

#[test]
fn no_read_sees_part_of_one_transaction_but_it_may_see_part_of_a_longer_write() {
    for settings in each_fabric_and_fidelity("endpoint.spreading=transaction") {
        let whole = if settings.contains("nvlink") { 16 } else { 32 };
        let (torn, different) = torn_reads(&settings, whole);
        assert!(torn == 0, "{settings}: {torn} {different}");
        assert!(different > 20, "{settings}: {torn} {different}");
        assert!(torn_reads(&settings, 5 * whole).0 > 0, "{settings}");
    }
}

#[test]
fn an_ethlink_cache_line_is_stale_until_it_is_invalidated() {
    let program = async |pe: Pe| {
        let words = pe.alloc::<u64>(64)?.on(1);
        let mut seen = Vec::new();
        pe.load(words.at(0)).await?;
        pe.barrier().await?;
        if pe.id() == 1 {
            pe.put(words, &[7; 64]).await?;
        }
        pe.barrier().await?;
        let start = pe.now_ns();
        seen.push(pe.load(words.at(15)).await?);
        let took = pe.now_ns() - start;
        seen.push(pe.load(words.at(16)).await?);
        pe.invalidate();
        seen.push(pe.load(words.at(15)).await?);
        // An accelerator's own store is written through, and evicts the line.
        pe.store(words.at(14), 9).await?;
        seen.push(pe.load(words.at(14)).await?);
        Ok((seen, took.round()))
    };
    let pod = "pod.fabric=ethlink pod.accelerators=2";
    let (results, figures) = run_program(&format!("{pod} ethlink.cache=64KiB"), program);
    assert_eq!(results[0], (vec![0, 7, 7, 9], 100.0));
    assert_eq!([at(&figures, "counters.cache_hits"), at(&figures, "counters.cache_misses")], [1.0, 4.0]);
    assert_eq!(
        run_program(&format!("{pod} ethlink.cache=64KiB ethlink.cache_line=256B"), program).0[0].0,
        [0, 0, 7, 9]
    );
    assert_eq!(run_program(&format!("{pod} ethlink.cache=64KiB ethlink.cache_line=64B"), program).0[0].0, [7, 7, 7, 9]);
    assert_eq!(run_program(pod, program).0[0].0, [7, 7, 7, 9]);
}

#[test]
fn a_full_cache_evicts_the_least_recently_used_line() {
    let (_, figures) = run_program("pod.fabric=ethlink pod.accelerators=2 ethlink.cache=256B", async |pe: Pe| {
        let bytes = pe.alloc::<u8>(1024)?.on(1);
        for line in [0, 1, 0, 2, 0, 1] {
            pe.load(bytes.at(128 * line)).await?;
        }
        Ok(())
    });
    assert_eq!([at(&figures, "counters.cache_hits"), at(&figures, "counters.cache_misses")], [2.0, 4.0]);
}

#[test]
fn no_accelerator_leaves_a_barrier_before_the_last_has_arrived_and_its_writes_are_done() {
    let program = async |pe: Pe| {
        let count = pe.alloc::<u64>(3)?.on(pe.id() ^ 1);
        let mut times = Vec::new();
        for round in 0..3 {
            pe.compute(nanos(((pe.id() + round) % 5 * 3000) as u64)).await?;
            pe.atomic(count.at(round), Atomic::Add(1)).await?;
            let came = pe.now_ns();
            pe.barrier().await?;
            times.push((came, pe.now_ns(), pe.load(count.at(round)).await?));
        }
        Ok(times)
    };
    for pod in [
        "pod.accelerators=6 pod.ports=3 pod.fabric=nvlink",
        "pod.accelerators=14 pod.fabric=eth-x",
        "pod.preset=dgx-1-p100",
    ] {
        let results = run_program(pod, program).0;
        for round in 0..3 {
            let last_came = results.iter().map(|times| times[round].0).fold(0.0, f64::max);
            assert!(results.iter().all(|times| times[round].1 > last_came && times[round].2 == 1), "{pod}");
        }
    }
}

#[test]
fn a_deadlocked_program_stops_and_names_what_each_accelerator_waits_for() {
    let line = line!();
    let program = async |pe: Pe| {
        let word = pe.alloc::<i32>(1)?;
        match pe.id() {
            0 => pe.wait_until(word, Cmp::Lt, -1).await.map(drop),
            1 => pe.barrier().await,
            2 => loop {
                pe.load(word.on(3)).await?;
            },
            3 => pe.store(word.on(0), 5).await,
            4 => std::future::pending().await,
            5 => pe.compute(Duration::MAX).await,
            _ => pe.wait_until(word, Cmp::Eq, 1).await.map(drop),
        }
    };
    for pod in ["pod.fabric=ualink link.ber=5e-4", "pod.fabric=ethlink ethlink.cache=1KiB"] {
        let execution = execute(&format!("pod.accelerators=64 program.spin_limit=100 {pod}"), program);
        let place = |offset| format!("tests/it/programs.rs:{}", line + offset);
        let waits: Vec<_> =
            execution.run().problems().iter().filter(|problem| !problem.contains(", port ")).skip(1).collect();
        let expected = [
            format!("accelerator 0: waits for a word that is 5 to be < -1, in `wait_until` at {}", place(4)),
            format!("accelerator 1: waits for accelerator 0, in `barrier` at {}", place(5)),
            format!(
                "accelerator 2: waits for a change that 100 polls in a row have not found, in `load` at {}",
                place(7)
            ),
            "accelerator 4: waits for a future that is not the simulation's".into(),
            "accelerator 5: waits for a time after 1000 s".into(),
            format!(
                "each of accelerators 6-63: waits for a word that is 0 to be == 1, in `wait_until` at {}",
                place(12)
            ),
        ];
        assert!(waits.len() == 6, "{waits:#?}");
        assert!(waits.iter().zip(&expected).all(|(wait, start)| wait.starts_with(start)), "{waits:#?}");
        assert_eq!(execution.results(), None);
        assert_eq!(execution.run().exit_code(), ExitCode::from(3));
    }
}

#[test]
fn polling_is_no_stall_while_another_accelerator_is_still_at_work() {
    let (found, _) = run_program("pod.accelerators=3 pod.fabric=eth-x program.spin_limit=10", async |pe: Pe| {
        let word = pe.alloc::<u8>(1)?.on(0);
        if pe.id() == 2 {
            pe.compute(Duration::from_millis(5)).await?;
            pe.store(word, 1).await?;
        }
        while pe.load(word).await? == 0 {}
        Ok(pe.now_ns())
    });
    for time in found {
        assert_near(time, 5e6, 1e-3);
    }
}

#[test]
fn a_program_of_stores_is_within_ten_percent_of_the_same_synthetic_traffic() {
    let pod = "pod.accelerators=2 pod.fabric=nvlink";
    let (_, figures) = run_program(pod, async |pe: Pe| {
        let words = pe.alloc::<u64>(50_000)?.on(1);
        for index in 0..if pe.id() == 0 { 50_000 } else { 0 } {
            pe.store(words.at(index), 1).await?;
        }
        Ok(())
    });
    let traffic = run(&format!("{pod} workload.pattern=pair workload.size=8B workload.count=50000"));
    assert_near(at(&figures, "completion_ns"), at(&traffic, "completion_ns"), 0.1);
}

#[test]
fn a_program_with_a_background_workload_gives_the_same_result_on_one_two_or_three_threads() {
    let program = async |pe: Pe| {
        let counter = pe.alloc::<u32>(1)?;
        let mut found = Vec::new();
        for step in 1..20 {
            found.push(pe.atomic_fetch(counter.on((pe.id() + step) % pe.accelerators()), Atomic::Add(1)).await?);
        }
        Ok(found)
    };
    let scenario =
        scenario("pod.accelerators=12 pod.ports=2 workload.size=4KiB workload.count=200 workload.pattern=uniform");
    let [one, two, three] = [1, 2, 3].map(|threads| {
        let options = Options::default().threads(NonZeroUsize::new(threads).unwrap());
        let execution = flitwise::run_program(&scenario, &options, program).unwrap();
        (execution.results().unwrap().to_vec(), execution.run().to_json())
    });
    assert!(one == two);
    assert!(one == three);
    assert_eq!([&one.1["workloads"][0]["name"], &one.1["workloads"][1]["name"]], ["program", "workload"]);
    assert_eq!(at(&one.1, "workloads.1.payload_bytes"), 12.0 * 200.0 * 4096.0);
}
