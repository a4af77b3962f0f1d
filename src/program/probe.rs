//! The program that `explain` follows: one access from accelerator 0.

use std::ops::Range;

use super::fault::{Fault, Site};
use super::pe::Pe;
use super::pointer::Pointer;
use flitwise_base::transaction::{EndpointId, Op, Operator};

/// `bytes` are of an array that all have. Gives the pointer to those of `target`.
pub(crate) async fn probe(
    pe: Pe,
    (op, operator): (Op, Operator),
    target: EndpointId,
    bytes: Range<u64>,
) -> Result<Pointer<u8>, Fault> {
    let (own, len) =
        (pe.alloc::<u8>(bytes.end as usize)?.slice(bytes.start as usize..bytes.end as usize), bytes.count());
    // Bytes that are easy to find in a dump: a0, a1 and so on in memory, and 01, 02 and so on in what is sent.
    let count_from = |first: u8, len: usize| (0..len).map(|index| first.wrapping_add(index as u8)).collect::<Vec<_>>();
    let (site, remote) = (Site::of("explain"), own.on(target.into()));
    if pe.id() == 0 {
        pe.call(
            site,
            |_| (),
            |processor| match op {
                Op::Read => processor.get(site, remote, len as u64),
                Op::Write => processor.put(site, remote, count_from(1, len), None, None),
                _ => processor.atomic(
                    site,
                    remote,
                    (operator, count_from(1, len * operator.operands())),
                    op == Op::Atomic,
                ),
            },
        )
        .await?;
    } else {
        pe.put(own.on(pe.id()), &count_from(0xA0, len)).await?;
    }
    Ok(remote)
}
