//! The litmus tests. Each is a few accesses by up to three accelerators, with an outcome that shows a reordering.

use std::time::Duration;

use flitwise_base::support::Rng;
use flitwise_protocol::{Order, Reach};

use crate::program::{Atomic, Cmp, Fault, Pe};

/// Each of the three variables lies in one of this many pages, chosen at random, so that it takes a random port.
const PAGES: u64 = 1024;
const PAGE_WORDS: usize = 512;
/// The words in a block of 128 B, which every fabric carries as one transaction.
const BLOCK_WORDS: usize = 16;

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
pub struct TestDescription {
    pub name: &'static str,
    /// One line of pseudocode for each accelerator. Steps in brackets are left out of a run without fences.
    pub program: &'static [&'static str],
    /// The names of the values that the accelerators return, in order.
    pub values: &'static [&'static str],
    /// The outcome that shows a reordering.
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

    pub fn description(self) -> TestDescription {
        match self {
            Self::MessagePassing => TestDescription {
                name: "message-passing",
                program: &["x@1 = 1; [fence]; y@1 = 1", "wait for y@1; r = x@1"],
                values: &["r"],
                reordered: "r=0",
            },
            Self::StoreBuffering => TestDescription {
                name: "store-buffering",
                program: &["x@2 = 1; [quiet]; r = y@2", "y@2 = 1; [quiet]; s = x@2"],
                values: &["r", "s"],
                reordered: "r=0 s=0",
            },
            Self::SameAddress => TestDescription {
                name: "same-address",
                program: &["x@1 = 1; [fence]; x@1 = 2; quiet; r = x@1"],
                values: &["r"],
                reordered: "r=1",
            },
            Self::SameAddressRead => TestDescription {
                name: "same-address-read",
                program: &["x@1 = 1; [quiet]; r = x@1"],
                values: &["r"],
                reordered: "r=0",
            },
            Self::Causality => TestDescription {
                name: "write-to-read-causality",
                program: &[
                    "x@1 = 1",
                    "wait for x@1; [fence]; y@2 = 1",
                    "load x@1; wait for y@2; [invalidate]; r = x@1",
                ],
                values: &["r"],
                reordered: "r=0",
            },
            Self::ThirdParty => TestDescription {
                name: "third-party-flag",
                program: &["x@2 = 1; [quiet]; y@1 = 1", "wait for y@1; z@2 = 1", "wait for z@2; r = x@2"],
                values: &["r"],
                reordered: "r=0",
            },
            Self::Atomicity => TestDescription {
                name: "atomicity",
                program: &[
                    "8 times { write 128 B of y@2 with a new value; [fence] }; r = fetch-and-add 1 to x@2",
                    "8 times { [invalidate]; read 128 B of y@2; [quiet] }; s = fetch-and-add 1 to x@2",
                ],
                values: &["r", "s", "torn"],
                reordered: "r and s are equal, or a read is torn",
            },
        }
    }

    /// Returns whether the values that the accelerators returned show a reordering.
    pub fn is_reordered(self, values: &[u64]) -> bool {
        match self {
            Self::SameAddress => values != [2],
            Self::Atomicity => !matches!(values, [0, 1, 0] | [1, 0, 0]),
            _ => values.iter().all(|&value| value == 0),
        }
    }

    /// Returns whether the test may show a reordering without fences, given the ordering between two accelerators.
    pub fn may_reorder(self, Order { reach, reads_apart, .. }: Order, has_cache: bool) -> bool {
        match self {
            Self::MessagePassing => reach != Reach::All,
            Self::StoreBuffering => reach != Reach::All || reads_apart,
            Self::SameAddress => reach == Reach::None,
            Self::SameAddressRead => reach == Reach::None || reads_apart,
            // A location has a single copy, unless a cache holds another.
            Self::Causality => has_cache,
            // No fabric orders accesses to different targets.
            Self::ThirdParty => true,
            Self::Atomicity => false,
        }
    }

    /// Runs one accelerator's part of the test, and returns the values that it read.
    pub async fn run(self, pe: Pe, fenced: bool, seed: u64) -> Result<Vec<u64>, Fault> {
        let heap = pe.alloc::<u64>(3 * PAGES as usize * PAGE_WORDS)?;
        let mut rng = Rng::new(seed, &[Rng::LITMUS]);
        let [x, y, z] = [0, 1, 2].map(|third| {
            let start = (third * PAGES + rng.below(PAGES)) as usize * PAGE_WORDS;
            heap.slice(start..start + BLOCK_WORDS)
        });
        let fence = async || if fenced { pe.fence().await } else { Ok(()) };
        let quiet = async || if fenced { pe.quiet().await } else { Ok(()) };
        let invalidate = || {
            if fenced {
                pe.invalidate();
            }
        };
        let wait_for = |word| pe.wait_until(word, Cmp::Eq, 1);
        if self == Self::Causality && pe.id() == 2 {
            // This load leaves the old value in the cache, if there is one.
            pe.load(x.on(1)).await?;
        } else {
            // The test waits until the background traffic has formed queues. The accelerators then start within 20 ns
            // of one another.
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
                let (stored, loaded) = if id == 0 { (x, y) } else { (y, x) };
                pe.store(stored.on(2), 1).await?;
                quiet().await?;
                values.push(pe.load(loaded.on(2)).await?);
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
                    pe.put(y.on(2), &[round; BLOCK_WORDS]).await?;
                    fence().await?;
                }
                values.push(pe.atomic_fetch(x.on(2), Atomic::Add(1)).await?);
            }
            (Self::Atomicity, 1) => {
                let mut reads = Vec::new();
                for _ in 0..8 {
                    invalidate();
                    reads.push(pe.get(y.on(2)));
                    quiet().await?;
                }
                values.push(pe.atomic_fetch(x.on(2), Atomic::Add(1)).await?);
                let mut torn = 0;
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
