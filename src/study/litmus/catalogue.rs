//! The litmus tests: a few accesses from three accelerators, and the outcome that shows them reordered.

use std::time::Duration;

use crate::program::{Atomic, Cmp, Fault, Pe};
use flitwise_base::support::Rng;
use flitwise_protocol::{Order, Reach};

/// The three variables lie at random in this many pages, so that they take ports at random.
const PAGES: u64 = 1024;
const PAGE_WORDS: usize = 512;
/// 128 B, which every fabric carries as one transaction.
const WHOLE_WORDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    MessagePassing,
    StoreBuffering,
    SameAddress,
    SameAddressRead,
    Causality,
    ThirdParty,
    Atomicity,
}

/// How a report describes a test.
pub struct Text {
    pub name: &'static str,
    /// A line for each accelerator. What is in brackets is left out without fences.
    pub program: &'static [&'static str],
    /// The names of the values that the accelerators return, in order.
    pub values: &'static [&'static str],
    pub reordered: &'static str,
}

impl Test {
    pub const ALL: [Self; 7] = [
        Self::MessagePassing,
        Self::StoreBuffering,
        Self::SameAddress,
        Self::SameAddressRead,
        Self::Causality,
        Self::ThirdParty,
        Self::Atomicity,
    ];

    pub fn text(self) -> Text {
        let (name, program, values, reordered): (_, &[_], &[_], _) = match self {
            Self::MessagePassing => {
                ("message-passing", &["x@1 = 1; [fence]; y@1 = 1", "wait for y@1; r = x@1"], &["r"], "r=0")
            }
            Self::StoreBuffering => {
                ("store-buffering", &["x@2 = 1; [quiet]; r = y@2", "y@2 = 1; [quiet]; s = x@2"], &["r", "s"], "r=0 s=0")
            }
            Self::SameAddress => ("same-address", &["x@1 = 1; [fence]; x@1 = 2; quiet; r = x@1"], &["r"], "r=1"),
            Self::SameAddressRead => ("same-address-read", &["x@1 = 1; [quiet]; r = x@1"], &["r"], "r=0"),
            Self::Causality => (
                "write-to-read-causality",
                &["x@1 = 1", "wait for x@1; [fence]; y@2 = 1", "load x@1; wait for y@2; [invalidate]; r = x@1"],
                &["r"],
                "r=0",
            ),
            Self::ThirdParty => (
                "third-party-flag",
                &["x@2 = 1; [quiet]; y@1 = 1", "wait for y@1; z@2 = 1", "wait for z@2; r = x@2"],
                &["r"],
                "r=0",
            ),
            Self::Atomicity => (
                "atomicity",
                &[
                    "8 times { fill 128 B of y@2 anew; [fence] }; r = fetch-and-add 1 to x@2",
                    "8 times { [invalidate]; read 128 B of y@2; [quiet] }; s = fetch-and-add 1 to x@2",
                ],
                &["r", "s", "torn"],
                "r and s are equal, or a read is torn",
            ),
        };
        Text { name, program, values, reordered }
    }

    pub fn is_reordered(self, values: &[u64]) -> bool {
        match self {
            Self::SameAddress => values != [2],
            Self::Atomicity => ![[0, 1, 0], [1, 0, 0]].iter().any(|whole| whole == values),
            _ => values.iter().all(|&value| value == 0),
        }
    }

    /// Whether that may be seen without fences, given the order from one accelerator to another.
    pub fn may_reorder(self, Order { reach, reads_apart, .. }: Order, caches: bool) -> bool {
        match self {
            Self::MessagePassing => reach != Reach::All,
            Self::StoreBuffering => reach != Reach::All || reads_apart,
            Self::SameAddress => reach == Reach::None,
            Self::SameAddressRead => reach == Reach::None || reads_apart,
            // Memory has one copy, unless a cache has another.
            Self::Causality => caches,
            // No fabric orders what goes to different targets.
            Self::ThirdParty => true,
            Self::Atomicity => false,
        }
    }

    /// One accelerator's part.
    pub async fn play(self, pe: Pe, fenced: bool, seed: u64) -> Result<Vec<u64>, Fault> {
        let (heap, rng) = (pe.alloc::<u64>(3 * PAGES as usize * PAGE_WORDS)?, &mut Rng::new(seed, &[Rng::LITMUS]));
        let [x, y, z] = [0, 1, 2].map(|third| {
            let start = (third * PAGES + rng.below(PAGES)) as usize * PAGE_WORDS;
            heap.slice(start..start + WHOLE_WORDS)
        });
        let fence = async || if fenced { pe.fence().await } else { Ok(()) };
        let quiet = async || if fenced { pe.quiet().await } else { Ok(()) };
        let invalidate = || fenced.then(|| pe.invalidate());
        let wait_for = |word| pe.wait_until(word, Cmp::Eq, 1);
        if (self, pe.id()) == (Self::Causality, 2) {
            pe.load(x.on(1)).await?;
        } else {
            // Queues have formed by then. The accelerators start within 20 ns of one another.
            let start = 600 + rng.below(400) + Rng::new(seed, &[Rng::LITMUS, pe.id() as u64]).below(20);
            pe.compute(Duration::from_nanos(start)).await?;
        }

        let mut values = Vec::new();
        match (self, pe.id()) {
            (Self::MessagePassing, 0) => {
                pe.store(x.on(1), 1).await?;
                fence().await?;
                pe.store(y.on(1), 1).await?;
            }
            (Self::MessagePassing, 1) => {
                wait_for(y).await?;
                values.push(pe.load(x.on(1)).await?);
            }
            (Self::StoreBuffering, id @ (0 | 1)) => {
                pe.store([x, y][id].on(2), 1).await?;
                quiet().await?;
                values.push(pe.load([y, x][id].on(2)).await?);
            }
            (Self::SameAddress, 0) => {
                pe.store(x.on(1), 1).await?;
                fence().await?;
                pe.store(x.on(1), 2).await?;
                pe.quiet().await?;
                values.push(pe.load(x.on(1)).await?);
            }
            (Self::SameAddressRead, 0) => {
                pe.store(x.on(1), 1).await?;
                quiet().await?;
                values.push(pe.load(x.on(1)).await?);
            }
            (Self::Causality, 0) => pe.store(x.on(1), 1).await?,
            (Self::Causality, 1) => {
                wait_for(x).await?;
                fence().await?;
                pe.store(y.on(2), 1).await?;
            }
            (Self::Causality, 2) => {
                wait_for(y).await?;
                invalidate();
                values.push(pe.load(x.on(1)).await?);
            }
            (Self::ThirdParty, 0) => {
                pe.store(x.on(2), 1).await?;
                quiet().await?;
                pe.store(y.on(1), 1).await?;
            }
            (Self::ThirdParty, 1) => {
                wait_for(y).await?;
                pe.store(z.on(2), 1).await?;
            }
            (Self::ThirdParty, 2) => {
                wait_for(z).await?;
                values.push(pe.load(x.on(2)).await?);
            }
            (Self::Atomicity, 0) => {
                for round in 1..=8 {
                    pe.put(y.on(2), &[round; WHOLE_WORDS]).await?;
                    fence().await?;
                }
                values.push(pe.atomic_fetch(x.on(2), Atomic::Add(1)).await?);
            }
            (Self::Atomicity, 1) => {
                let (mut reads, mut torn) = (Vec::new(), 0);
                for _ in 0..8 {
                    invalidate();
                    reads.push(pe.get(y.on(2)));
                    quiet().await?;
                }
                values.push(pe.atomic_fetch(x.on(2), Atomic::Add(1)).await?);
                for read in reads {
                    torn |= u64::from(read.await?.windows(2).any(|pair| pair[0] != pair[1]));
                }
                values.push(torn);
            }
            _ => {}
        }
        Ok(values)
    }
}
