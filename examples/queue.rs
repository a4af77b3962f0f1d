//! A producer fills a ring of slots in the consumer's memory, and the consumer tells it which slots are free again.
//! Each of them polls only its local memory.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use flitwise::program::{Atomic, Cmp, Fault, Pe};

const ITEMS: u64 = 1000;
const SLOTS: u64 = 16;
/// The words of one slot, which is 4 KiB.
const WORDS: usize = 512;

/// Runs the producer on accelerator 0 and the consumer on 1. The consumer returns the sum of all words that it took.
async fn queue(pe: Pe) -> Result<u64, Fault> {
    let ring = pe.alloc::<u64>(SLOTS as usize * WORDS)?;
    let filled = pe.alloc::<u64>(SLOTS as usize)?;
    let taken = pe.alloc(1)?;
    let mut sum = 0;
    for item in 1..=ITEMS {
        let slot = (item % SLOTS) as usize;
        let words = ring.slice(slot * WORDS..(slot + 1) * WORDS).on(1);
        match pe.id() {
            0 => {
                pe.wait_until(taken, Cmp::Ge, item.saturating_sub(SLOTS)).await?;
                // Each slot has its own signal, since one signal may overtake another.
                pe.put_signal(words, &[item; WORDS], filled.at(slot).on(1), Atomic::Swap(item)).await?;
            }
            1 => {
                pe.wait_until(filled.at(slot), Cmp::Eq, item).await?;
                sum += pe.get(words).await?.iter().sum::<u64>();
                pe.compute(Duration::from_nanos(10)).await?;
                pe.atomic(taken.on(0), Atomic::Max(item)).await?;
            }
            _ => {}
        }
    }
    Ok(sum)
}

fn main() -> ExitCode {
    common::on_every_fabric("pod = { accelerators = 2, ports = 4 }", queue, |sums| {
        format!("the consumer's sum is {} of {}", sums[1], WORDS as u64 * ITEMS * (ITEMS + 1) / 2)
    })
}
