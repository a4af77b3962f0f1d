//! Address translation: exports, imports, permissions, and invalid calls.

use flitwise::program::{Atomic, Fault, Pe, Permission, Status};

use crate::{each_fabric_and_fidelity, execute, run_program};

fn status<T>(result: Result<T, Fault>) -> Option<Status> {
    result.err().map(|fault| fault.status())
}

/// Accelerator 0 exports a read-only page and a writable page to accelerator 1. Accelerators 1 and 2 then try allowed
/// and forbidden accesses. Each returns the statuses of its accesses, and the contents of its own private pages.
async fn try_accesses(pe: Pe) -> Result<(Vec<Option<Status>>, Vec<u64>), Fault> {
    let private = pe.alloc_private::<u64>(1024)?;
    let addresses = pe.alloc::<u64>(2)?.on(0);
    let local = pe.alloc::<u64>(256)?.on(pe.id());
    let pages = [private.slice(0..512), private.slice(512..1024)];
    let mut statuses = Vec::new();
    if pe.id() == 0 {
        pe.put(private.on(0), &[5; 1024]).await?;
        pe.put(
            addresses,
            &[pe.export(pages[0], [1], Permission::Read)?, pe.export(pages[1], [1], Permission::ReadWrite)?],
        )
        .await?;
    }
    pe.barrier().await?;
    let addresses = pe.get(addresses).await?;
    assert_eq!(addresses[0] >> 42, 0);
    let readable = pe.import::<u64>(addresses[0], 1024)?;
    let writable = pe.import::<u64>(addresses[1], 512)?;
    let written = async |start: flitwise::program::Pending<()>| status(start.await.and(pe.quiet().await));
    if pe.id() == 1 {
        assert_eq!(pe.load(readable).await?, 5);
        statuses.push(written(pe.put(readable, &[6; 100])).await);
        statuses.push(written(pe.put_masked(readable, &[Some(6), None, Some(6)])).await);
        statuses.push(written(pe.atomic(readable, Atomic::Add(1))).await);
        statuses.push(status(pe.atomic_fetch(readable, Atomic::CompareSwap(5, 6)).await));
        statuses.push(status(pe.copy(readable, local).await));
        // The first access lies beyond the export, and the second has no import.
        statuses.push(status(pe.get(readable.slice(512..600)).await));
        statuses.push(status(pe.load(private.on(0)).await));
        statuses.push(written(pe.store(writable.at(1), 8)).await);
    } else if pe.id() == 2 {
        statuses.push(status(pe.load(readable).await));
        statuses.push(written(pe.store(writable.at(2), 9)).await);
    }
    pe.barrier().await?;
    if pe.id() == 0 {
        pe.revoke(addresses[1])?;
    }
    pe.barrier().await?;
    if pe.id() == 1 {
        statuses.push(written(pe.store(writable.at(3), 10)).await);
    }
    pe.barrier().await?;
    Ok((statuses, pe.get(private.on(pe.id())).await?))
}

#[test]
fn a_forbidden_or_unmapped_access_gets_its_protocols_status_and_changes_nothing() {
    for settings in each_fabric_and_fidelity("pod.accelerators=3 pod.ports=2")
        .chain(["pod.accelerators=3 pod.fabric=nvlink nvlink.confirm=flush".into()])
    {
        let refused = Some(if settings.contains("eth-x") { Status::TargetAbort } else { Status::ProtectionViolation });
        let unmapped = Some(Status::DecodeError);
        let results = run_program(&settings, try_accesses).0;
        assert_eq!(
            results[1].0,
            [refused, refused, refused, refused, refused, unmapped, unmapped, None, unmapped],
            "{settings}"
        );
        assert_eq!(results[2].0, [refused; 2], "{settings}");
        let mut expected = vec![5; 1024];
        expected[513] = 8;
        assert_eq!(results[0].1, expected, "{settings}");
    }
}

#[test]
fn flat_addressing_checks_nothing() {
    let results = run_program("pod.accelerators=3 program.addressing=flat", try_accesses).0;
    assert!(results.iter().flat_map(|result| &result.0).all(Option::is_none));
    assert_eq!([&results[0].1[..1], &results[0].1[512..517]].concat(), [0, 5, 8, 9, 10, 5]);
}

#[test]
fn a_signal_that_waits_for_its_data_is_not_sent_if_the_data_is_refused() {
    let program = async |pe: Pe| {
        let word = pe.alloc::<u64>(1)?.on(1);
        let nowhere = pe.import::<u8>(1 << 42 | 1 << 39, 8)?;
        let mut end = None;
        if pe.id() == 0 {
            pe.put_signal(nowhere, &[1], word, Atomic::Add(1)).await?;
            end = status(pe.quiet().await);
        }
        pe.barrier().await?;
        Ok((end, pe.load(word).await?))
    };
    for settings in each_fabric_and_fidelity("pod.accelerators=2 pod.ports=2") {
        assert_eq!(run_program(&settings, program).0, [(Some(Status::DecodeError), 0), (None, 0)], "{settings}");
    }
}

#[test]
fn a_barrier_that_reports_a_fault_still_takes_part() {
    let (results, _) = run_program("pod.accelerators=2", async |pe: Pe| {
        let nowhere = pe.import::<u8>(1 << 42 | 1 << 39, 1)?;
        let held = if pe.id() == 0 { Some(pe.store(nowhere, 1)) } else { None };
        let ends = [status(pe.barrier().await), status(pe.barrier().await)];
        drop(held);
        Ok(ends)
    });
    assert_eq!(results, [[Some(Status::DecodeError), None], [None; 2]]);
}

#[test]
fn an_invalid_call_is_a_fault_and_not_a_panic() {
    let (results, _) = run_program("pod.preset=dgx-1-p100", async |pe: Pe| {
        let words = pe.alloc::<u64>(4)?;
        let other = pe.id() ^ 1;
        let misuses = [
            status(pe.load(words.at(4).on(other)).await),
            status(pe.get(words.on(other).slice(2..usize::MAX)).await),
            status(pe.put(words.on(other), &[0; 5]).await),
            status(pe.atomic(words.cast::<u8>().slice(1..9).cast::<u64>().on(other), Atomic::Add(1)).await),
            status(pe.copy(words.on(other), words.on(pe.id() ^ 2)).await),
            status(pe.put_signal(words.on(other), &[1], words.on(pe.id() ^ 2), Atomic::Add(1)).await),
            status(pe.alloc::<u64>(usize::MAX)),
            status(pe.import::<u64>(0, usize::MAX)),
            status(pe.revoke(12345)),
            status(pe.export(words, [other], Permission::Read)),
            status(pe.export(pe.alloc_private::<u8>(1)?, [8], Permission::Read)),
        ];
        let unmapped = [
            status(pe.load(words.on(8)).await),
            status(pe.load(pe.import::<u8>(0, 1)?).await),
            status(pe.load(words.on(usize::MAX)).await),
            status(pe.load(words.on(pe.id() ^ 5)).await),
            status(pe.load(pe.import::<u8>(u64::MAX, 1)?).await),
        ];
        pe.put(words.on(other), &[]).await?;
        Ok((misuses, unmapped, pe.get(words.slice(2..2).on(other)).await?))
    });
    assert_eq!(results[0], ([Some(Status::Misuse); 11], [Some(Status::DecodeError); 5], Vec::new()));
}

#[test]
fn an_ignored_failure_or_an_asymmetric_allocation_is_a_problem_of_the_run() {
    let execution = execute("pod.accelerators=3 pod.fabric=nvlink", async |pe: Pe| {
        pe.alloc::<u8>(if pe.id() == 2 { 9 } else { 8 })?;
        pe.store(pe.import::<u8>(2 << 42 | 1 << 39, 1)?, 1).await.or(Ok(()))
    });
    let problems = execution.run().problems();
    assert_eq!(problems[0], "accelerator 2: allocation 1 is 9 B, and on accelerator 0 it is 8 B; all must be the same");
    assert!(problems[1].starts_with("each of accelerators 0-1: `store` at tests/it/protection.rs:"), "{problems:?}");
    assert!(problems[1].contains("accelerator 2 answered with a decode error: it has not mapped the address"));
    assert_eq!(problems.len(), 2);
    assert_eq!(execution.results(), None);
}
