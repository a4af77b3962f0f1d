//! Two accelerators pass a message of 1 KiB back and forth. A message's signal must not arrive before its data, and
//! over several ports that guarantee costs a round trip. Try `pod.ports=4`.

mod common;

use std::process::ExitCode;

use flitwise::program::{Atomic, Cmp, Fault, Pe};

const ROUNDS: u64 = 100;
const WORDS: usize = 128;

/// What one accelerator measured.
struct Rounds {
    /// The mean time of one round trip.
    round_ns: f64,
    /// The number of messages that had fully arrived when their signal did.
    whole: u64,
}

async fn ping_pong(pe: Pe) -> Result<Rounds, Fault> {
    let message = pe.alloc::<u64>(WORDS)?;
    let arrived = pe.alloc::<u64>(1)?;
    let other = pe.id() ^ 1;
    let mut checks = Vec::new();
    let send = |round| pe.put_signal(message.on(other), &[round; WORDS], arrived.on(other), Atomic::Swap(round));
    for round in 1..=ROUNDS {
        if pe.id().is_multiple_of(2) {
            send(round).await?;
        }
        pe.wait_until(arrived, Cmp::Eq, round).await?;
        // The read starts now and is awaited later, so it does not hold up the reply.
        checks.push((round, pe.get(message.on(pe.id()))));
        if pe.id() % 2 == 1 {
            send(round).await?;
        }
    }
    let round_ns = pe.now_ns() / ROUNDS as f64;
    let mut whole = 0;
    for (round, read) in checks {
        whole += u64::from(read.await? == [round; WORDS]);
    }
    Ok(Rounds { round_ns, whole })
}

fn main() -> ExitCode {
    common::on_every_fabric("pod.accelerators = 2", ping_pong, |results| {
        format!("{:.0} ns there and back; {} of {ROUNDS} replies were whole", results[0].round_ns, results[0].whole)
    })
}
