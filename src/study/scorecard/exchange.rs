//! A program that exchanges data between pairs of accelerators, in the style of NCCL or of SHMEM. Neither style is
//! charged any software overhead.

use crate::program::{Atomic, Cmp, Fault, Pe};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExchangeStyle {
    /// The sender copies into the peer's buffer and sets a flag once the copy is done. The peer then reads the buffer.
    CopyAndFlag,
    /// The sender stores the data where it is wanted, and signals as soon as the fabric's ordering allows.
    DirectStores,
}

/// Sends `size` bytes to a peer, and returns the time in nanoseconds at which this accelerator has received as many.
pub async fn exchange(pe: Pe, style: ExchangeStyle, size: u64) -> Result<f64, Fault> {
    let outbox = pe.alloc::<u8>(size as usize)?;
    let inbox = pe.alloc::<u8>(size as usize)?;
    let flag = pe.alloc::<u64>(1)?;
    let peer = (pe.id() + pe.accelerators() / 2) % pe.accelerators();
    match style {
        ExchangeStyle::CopyAndFlag => {
            pe.copy(inbox.on(peer), outbox.on(pe.id())).await?;
            pe.store(flag.on(peer), 1).await?;
            pe.wait_until(flag, Cmp::Eq, 1).await?;
            pe.get(inbox.on(pe.id())).await?;
        }
        ExchangeStyle::DirectStores => {
            // The sender does not wait for its own stores to complete.
            drop(pe.put_signal(inbox.on(peer), &vec![1; size as usize], flag.on(peer), Atomic::Swap(1)));
            pe.wait_until(flag, Cmp::Eq, 1).await?;
        }
    }
    Ok(pe.now_ns())
}
