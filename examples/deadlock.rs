//! A deliberate deadlock, to show how one is reported. Accelerator 0 waits for one arrival too many, so all wait.

mod common;

use std::process::ExitCode;

use flitwise::program::{Atomic, Cmp, Fault, Pe};

async fn gather(pe: Pe) -> Result<(), Fault> {
    let arrived = pe.alloc::<u32>(1)?;
    let go = pe.alloc::<u32>(1)?;
    if pe.id() == 0 {
        pe.wait_until(arrived, Cmp::Eq, pe.accelerators() as u32).await?;
        for peer in 1..pe.accelerators() {
            pe.store(go.on(peer), 1).await?;
        }
    } else {
        pe.atomic(arrived.on(0), Atomic::Add(1)).await?;
        pe.wait_until(go, Cmp::Ne, 0).await?;
    }
    Ok(())
}

fn main() -> ExitCode {
    common::on_every_fabric("", gather, |_| String::new())
}
