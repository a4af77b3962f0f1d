//! Each accelerator gathers the pages of one sequence's KV cache from all over the pod: first with loads, and then
//! with the copy engine. Owners export their pools for reading only.

mod common;

use std::process::ExitCode;

use flitwise::program::{Fault, Pe, Permission};

const POOL_PAGES: usize = 64;
const SEQUENCE_PAGES: usize = 64;
/// The `f32` elements of one page, which is 16 KiB.
const PAGE: usize = 4096;

/// Returns the value that every element of a page holds.
fn contents(owner: usize, page: usize) -> f32 {
    (owner * POOL_PAGES + page) as f32
}

/// What one accelerator measured.
struct Gathered {
    loads_ns: f64,
    copies_ns: f64,
    wrong_pages: usize,
}

async fn gather(pe: Pe) -> Result<Gathered, Fault> {
    let id = pe.id();
    let count = pe.accelerators();
    let pool = pe.alloc_private::<f32>(POOL_PAGES * PAGE)?;
    let sequence = pe.alloc_private::<f32>(SEQUENCE_PAGES * PAGE)?;
    let addresses = pe.alloc::<u64>(count)?;
    let page = |number: usize| number * PAGE..(number + 1) * PAGE;
    for number in 0..POOL_PAGES {
        pe.put(pool.slice(page(number)).on(id), &[contents(id, number); PAGE]).await?;
    }
    let address = pe.export(pool, 0..count, Permission::Read)?;
    for peer in 0..count {
        pe.store(addresses.at(id).on(peer), address).await?;
    }
    pe.barrier().await?;
    let import = |address| pe.import::<f32>(address, POOL_PAGES * PAGE);
    let pools = pe.get(addresses.on(id)).await?.into_iter().map(import).collect::<Result<Vec<_>, _>>()?;

    // The block table gives the owner of each page of the sequence, and the page's number in that owner's pool.
    let entry = |index: usize| ((id + 1 + index % (count - 1)) % count, (index * 37 + id * 11) % POOL_PAGES);
    let table: Vec<_> = (0..SEQUENCE_PAGES).map(entry).collect();
    let source = |&(owner, number): &(usize, usize)| pools[owner].slice(page(number));
    let is_wrong =
        |&(owner, number): &(usize, usize), found: &[f32]| usize::from(found != [contents(owner, number); PAGE]);

    // Every load starts before the first is awaited.
    let start = pe.now_ns();
    let loads = table.iter().map(|entry| pe.get(source(entry))).collect::<Vec<_>>();
    let mut wrong = 0;
    for (entry, load) in table.iter().zip(loads) {
        wrong += is_wrong(entry, &load.await?);
    }
    let loads_ns = pe.now_ns() - start;

    pe.barrier().await?;
    let start = pe.now_ns();
    for (index, entry) in table.iter().enumerate() {
        // A copy starts when it is called, so its future can be dropped. The `quiet` below waits for all copies.
        drop(pe.copy(sequence.slice(page(index)).on(id), source(entry)));
    }
    pe.quiet().await?;
    let copies_ns = pe.now_ns() - start;
    let copied = pe.get(sequence.on(id)).await?;
    wrong += table.iter().zip(copied.chunks(PAGE)).map(|(entry, found)| is_wrong(entry, found)).sum::<usize>();
    Ok(Gathered { loads_ns, copies_ns, wrong_pages: wrong })
}

fn main() -> ExitCode {
    common::on_every_fabric("pod = { accelerators = 8, ports = 4 }", gather, |results| {
        let loads = results.iter().map(|result| result.loads_ns).fold(0.0, f64::max) / 1e3;
        let copies = results.iter().map(|result| result.copies_ns).fold(0.0, f64::max) / 1e3;
        let wrong: usize = results.iter().map(|result| result.wrong_pages).sum();
        format!("1 MiB each in {loads:.2} us with loads, and {copies:.2} us with copies; {wrong} pages were wrong")
    })
}
