//! A ticket lock guards a plain counter on accelerator 0. For comparison, a second counter uses atomics and no lock.

mod common;

use std::process::ExitCode;

use flitwise::program::{Atomic, Fault, Pe};

const TURNS: u64 = 20;

/// What one accelerator measured.
struct Counted {
    /// The time at which it finished its turns under the lock.
    locked_ns: f64,
    /// The final values of the locked counter and of the atomic counter.
    counts: Vec<u64>,
}

async fn count(pe: Pe) -> Result<Counted, Fault> {
    let next_ticket = pe.alloc::<u64>(1)?.on(0);
    let serving = pe.alloc::<u64>(1)?.on(0);
    let counts = pe.alloc::<u64>(2)?.on(0);
    for _ in 0..TURNS {
        let ticket = pe.atomic_fetch(next_ticket, Atomic::Add(1)).await?;
        // The loop polls with an atomic, because a cache could answer a load with a stale value.
        while pe.atomic_fetch(serving, Atomic::Add(0)).await? != ticket {}
        pe.invalidate();
        let count = pe.load(counts.at(0)).await?;
        pe.store(counts.at(0), count + 1).await?;
        // Without the fence, the next holder of the lock could read the old count.
        pe.fence().await?;
        pe.atomic(serving, Atomic::Add(1)).await?;
    }
    let locked_ns = pe.now_ns();
    for _ in 0..TURNS {
        pe.atomic(counts.at(1), Atomic::Add(1)).await?;
    }
    pe.barrier().await?;
    pe.invalidate();
    Ok(Counted { locked_ns, counts: pe.get(counts).await? })
}

fn main() -> ExitCode {
    common::on_every_fabric("pod = { accelerators = 8, ports = 4 }", count, |results| {
        let turns = TURNS * results.len() as u64;
        let turn_ns = results.iter().map(|result| result.locked_ns).fold(0.0, f64::max) / turns as f64;
        format!("the lock changes hands every {turn_ns:.0} ns; the counts are {:?} of {turns}", results[0].counts)
    })
}
