//! A ticket lock guards a plain counter on accelerator 0. Beside it, an atomic counts the same with no lock.

mod common;

use std::process::ExitCode;

use flitwise::program::{Atomic, Fault, Pe};

const TURNS: u64 = 20;

/// Gives the time of the turns under the lock, and then both counts.
async fn count(pe: Pe) -> Result<(f64, Vec<u64>), Fault> {
    let (next_ticket, serving) = (pe.alloc::<u64>(1)?.on(0), pe.alloc::<u64>(1)?.on(0));
    let counts = pe.alloc::<u64>(2)?.on(0);
    for _ in 0..TURNS {
        let ticket = pe.atomic_fetch(next_ticket, Atomic::Add(1)).await?;
        // Polled with an atomic, which no cache can answer.
        while pe.atomic_fetch(serving, Atomic::Add(0)).await? != ticket {}
        pe.invalidate();
        let count = pe.load(counts.at(0)).await?;
        pe.store(counts.at(0), count + 1).await?;
        // Without it, the next holder could read the old count.
        pe.fence().await?;
        pe.atomic(serving, Atomic::Add(1)).await?;
    }
    let locked_ns = pe.now_ns();
    for _ in 0..TURNS {
        pe.atomic(counts.at(1), Atomic::Add(1)).await?;
    }
    pe.barrier().await?;
    pe.invalidate();
    Ok((locked_ns, pe.get(counts).await?))
}

fn main() -> ExitCode {
    common::on_every_fabric("pod = { accelerators = 8, ports = 4 }", count, |results| {
        let turns = TURNS * results.len() as u64;
        let turn_ns = results.iter().map(|result| result.0).fold(0.0, f64::max) / turns as f64;
        format!("the lock changes hands every {turn_ns:.0} ns; the counts are {:?} of {turns}", results[0].1)
    })
}
