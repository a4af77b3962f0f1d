//! Seeded random programs, checked byte by byte against a sequential model of what each fabric's ordering allows.

use std::ops::Range;
use std::sync::Arc;

use flitwise::program::{Atomic, Fault, Pe};

use crate::run_program;

const ACCELERATORS: usize = 3;
/// The size of a region of memory. Each source has a region of its own on every target, and all sources share one more.
/// Every region crosses a page boundary.
const REGION_BYTES: usize = 600;
const STEPS: usize = 60;

fn region_start(region: usize) -> usize {
    4096 * (region + 1) - REGION_BYTES / 2
}

#[derive(Clone, Debug)]
enum Step {
    /// Bytes that are `None` are masked.
    Write {
        target: usize,
        at: usize,
        bytes: Vec<Option<u8>>,
        copies: bool,
    },
    Read {
        target: usize,
        at: usize,
        len: usize,
    },
    /// Word 0 takes additions and word 1 takes exclusive ors, so that every order gives the same result.
    Atomic {
        target: usize,
        word: usize,
        operand: u64,
    },
    Fence,
    Quiet,
}

/// States the order that a fabric keeps without a fence.
#[derive(Clone, Copy)]
struct OrderGuarantee {
    /// The cores' writes to one address keep their order.
    writes: bool,
    /// A read does not overtake the cores' writes to its address.
    reads: bool,
}

const BOTH: OrderGuarantee = OrderGuarantee { writes: true, reads: true };
const NEITHER: OrderGuarantee = OrderGuarantee { writes: false, reads: false };

fn script(seed: u64, source: usize) -> Vec<Step> {
    let mut state = seed * 8 + source as u64 + 1;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let mut step = |_| {
        let target = (source + 1 + below(2)) % ACCELERATORS;
        let len = 1 + below(300);
        let kind = below(20);
        let at = region_start(if kind < 3 { ACCELERATORS } else { source }) + below(REGION_BYTES - len);
        match kind {
            0..=12 => {
                let bytes =
                    (0..len).map(|_| Some(1 + below(255) as u8).filter(|_| kind % 3 != 1 || below(4) > 0)).collect();
                Step::Write { target, at, bytes, copies: kind % 6 == 2 }
            }
            13 | 14 => Step::Read { target, at, len },
            15 | 16 => Step::Atomic { target, word: kind % 2, operand: below(1 << 30) as u64 },
            17 | 18 => Step::Fence,
            _ => Step::Quiet,
        }
    };
    (0..STEPS).map(&mut step).collect()
}

/// What one accelerator observed.
#[derive(Clone, PartialEq)]
struct Seen {
    /// The bytes that each of its reads returned.
    reads: Vec<Vec<u8>>,
    /// The final contents of its memory.
    memory: Vec<u8>,
    /// The final values of the two words that atomics change.
    words: Vec<u64>,
}

async fn run_script(pe: Pe, scripts: Arc<Vec<Vec<Step>>>) -> Result<Seen, Fault> {
    let memory = pe.alloc::<u8>(5 * 4096)?;
    let words = pe.alloc::<u64>(2)?;
    let staging = pe.alloc::<u8>(STEPS * REGION_BYTES)?.on(pe.id());
    let mut reads = Vec::new();
    for (index, step) in scripts[pe.id()].iter().enumerate() {
        match *step {
            Step::Write { target, at, ref bytes, copies } => {
                let to = memory.slice(at..at + bytes.len()).on(target);
                let from = staging.slice(index * REGION_BYTES..index * REGION_BYTES + bytes.len());
                pe.put_masked(if copies { from } else { to }, bytes).await?;
                if copies {
                    // The copy has started, and the script does not wait for it.
                    drop(pe.copy(to, from));
                }
            }
            Step::Read { target, at, len } => reads.push(pe.get(memory.slice(at..at + len).on(target)).await?),
            Step::Atomic { target, word, operand } => {
                pe.atomic(words.at(word).on(target), [Atomic::Add(operand), Atomic::Xor(operand)][word]).await?;
            }
            Step::Fence => pe.fence().await?,
            Step::Quiet => pe.quiet().await?,
        }
    }
    pe.barrier().await?;
    let memory = pe.get(memory.on(pe.id())).await?;
    let words = pe.get(words.on(pe.id())).await?;
    Ok(Seen { reads, memory, words })
}

/// Returns the values that `steps` may leave in one byte. With `for_read`, these are what a following read may see, and
/// otherwise what the byte may hold in the end. `None` means that the byte may hold no value that the steps wrote.
fn allowed(steps: &[Step], node: usize, address: usize, guarantee: OrderGuarantee, for_read: bool) -> Vec<Option<u8>> {
    let write = |(index, step): (usize, &Step)| match *step {
        Step::Write { target, at, ref bytes, copies } if target == node => {
            Some((index, (*bytes.get(address.checked_sub(at)?)?)?, copies))
        }
        _ => None,
    };
    let writes: Vec<(usize, u8, bool)> = steps.iter().enumerate().filter_map(write).collect();
    let has_landed = |&&(index, _, copies): &&(usize, u8, bool)| {
        !for_read || guarantee.reads && !copies || steps[index..].iter().any(|step| matches!(step, Step::Quiet))
    };
    let is_overwritten = |&(index, _, copies): &(usize, u8, bool)| {
        writes.iter().filter(has_landed).any(|&(later, _, later_copies)| {
            let is_fenced = || steps[index..later].iter().any(|step| matches!(step, Step::Fence | Step::Quiet));
            later > index && (is_fenced() || guarantee.writes && !copies && !later_copies)
        })
    };
    let values = writes.iter().filter(|write| !is_overwritten(write)).map(|write| Some(write.1));
    let mut values = Vec::from_iter(values);
    if !writes.iter().any(|write| has_landed(&write)) {
        values.push(None);
    }
    values
}

/// Counts the bytes, read or left in memory, whose values the guarantee does not allow.
fn violations(scripts: &[Vec<Step>], seen: &[Seen], guarantee: OrderGuarantee) -> usize {
    let mut violations = 0;
    for (node, Seen { reads, memory, words }) in seen.iter().enumerate() {
        let mut reads = reads.iter();
        for (index, step) in scripts[node].iter().enumerate() {
            let Step::Read { target, at, .. } = *step else { continue };
            let is_wrong = |&(address, &byte): &(usize, &u8)| {
                !allowed(&scripts[node][..index], target, address, guarantee, true)
                    .contains(&Some(byte).filter(|&byte| byte > 0))
            };
            violations += (at..).zip(reads.next().unwrap()).filter(is_wrong).count();
        }
        for address in
            (0..=ACCELERATORS).flat_map(|region| region_start(region) - 8..region_start(region) + REGION_BYTES + 8)
        {
            let last: Vec<u8> =
                scripts.iter().flat_map(|steps| allowed(steps, node, address, guarantee, false)).flatten().collect();
            violations +=
                usize::from(if last.is_empty() { memory[address] != 0 } else { !last.contains(&memory[address]) });
        }
        let mut expected = [0, 0];
        for step in scripts.iter().flatten() {
            match *step {
                Step::Atomic { target, word: 0, operand } if target == node => expected[0] += operand,
                Step::Atomic { target, operand, .. } if target == node => expected[1] ^= operand,
                _ => {}
            }
        }
        assert_eq!(*words, expected);
    }
    violations
}

#[test]
fn memory_ends_as_the_guaranteed_order_allows_at_both_fidelities() {
    check_random_programs(0..2);
}

#[test]
#[ignore = "slow: the seeds beyond the sample"]
fn memory_ends_as_the_guaranteed_order_allows_on_the_remaining_seeds() {
    check_random_programs(2..8);
}

fn check_random_programs(seeds: Range<u64>) {
    let modes = [
        ("pod.fabric=ualink link.ber=1.1e-3", BOTH),
        ("pod.fabric=ualink ualink.ordering=non-strict ualink.read_response=single-beat", BOTH),
        ("pod.fabric=ualink-128g endpoint.spreading=destination", BOTH),
        ("pod.fabric=ualink endpoint.spreading=transaction", NEITHER),
        ("pod.fabric=nvlink link.ber=1.1e-3", BOTH),
        ("pod.fabric=nvlink nvlink.confirm=flush endpoint.spreading=destination endpoint.qos=false", BOTH),
        ("pod.fabric=nvlink endpoint.spreading=transaction endpoint.outstanding=16", NEITHER),
        ("pod.fabric=sue link.ber=1.1e-3", BOTH),
        ("pod.fabric=sue sue.header=lite endpoint.spreading=destination", BOTH),
        ("pod.fabric=sue sue.ordering=unordered sue.ports_per_instance=2", NEITHER),
        ("pod.fabric=eth-x eth-x.pdu_limit=160B link.ber=1.1e-3", OrderGuarantee { writes: true, reads: false }),
        (
            "pod.fabric=eth-x eth-x.beat=32B endpoint.spreading=destination eth-x.axi_ids=4",
            OrderGuarantee { writes: true, reads: false },
        ),
        ("pod.fabric=ethlink ethlink.ports_per_stack=2 endpoint.qos=false", BOTH),
        ("pod.fabric=ethlink ethlink.cache=4KiB", BOTH),
        ("pod.fabric=ethlink endpoint.spreading=transaction", NEITHER),
    ];
    for (mode, guarantee) in modes {
        let mut reordered = 0;
        for seed in seeds.clone() {
            let scripts = Arc::new((0..ACCELERATORS).map(|source| script(seed, source)).collect::<Vec<_>>());
            let [(seen, flit), (on_wire, wire)] = ["flit", "wire"].map(|fidelity| {
                let pod =
                    "pod.accelerators=3 pod.ports=4 link.rate=200G endpoint.die_delays=0,40ns link.burst_length=1.01";
                run_program(&format!("{pod} {mode} seed={seed} fidelity={fidelity}"), |pe| {
                    run_script(pe, Arc::clone(&scripts))
                })
            });
            assert_eq!(violations(&scripts, &seen, guarantee), 0, "{mode}, seed {seed}");
            assert!(seen == on_wire, "{mode}, seed {seed}");
            assert!(["completion_ns", "wire_bytes"].iter().all(|key| flit[key] == wire[key]), "{mode}, seed {seed}");
            reordered += if guarantee.writes { 0 } else { violations(&scripts, &seen, BOTH) };
        }
        // This shows that the model can fail: load balancing by transaction does break the stronger guarantee.
        assert!(!mode.contains("transaction") || reordered > 0, "{mode}");
    }
}
