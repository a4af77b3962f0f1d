//! The program that `explain` follows, in which accelerator 0 makes one access.

use std::ops::Range;

use flitwise_base::transaction::{EndpointId, Op, Operator};

use super::element::AtomicUpdate;
use super::fault::{CallSite, Fault};
use super::pe::Pe;
use super::pointer::Pointer;
use super::processor::Processor;

/// The values count up from these, so that they are easy to find in a dump: a0, a1 and so on in memory, and 01, 02 and
/// so on in what is sent.
const FIRST_IN_MEMORY: u8 = 0xA0;
const FIRST_SENT: u8 = 0x01;

/// Accesses `bytes` of a symmetric array on `target`, and returns the pointer to them.
pub(crate) async fn probe(
    pe: Pe,
    (op, operator): (Op, Operator),
    target: EndpointId,
    bytes: Range<u64>,
) -> Result<Pointer<u8>, Fault> {
    let bytes = bytes.start as usize..bytes.end as usize;
    let len = bytes.len();
    let array = pe.alloc::<u8>(bytes.end)?.slice(bytes);
    let remote = array.on(target.into());
    if pe.id() != 0 {
        pe.put(array.on(pe.id()), &count_up(FIRST_IN_MEMORY, len)).await?;
        return Ok(remote);
    }
    let site = CallSite::here("explain");
    let start = |processor: &mut Processor| match op {
        Op::Read => processor.get(site, remote, len as u64),
        Op::Write => processor.put(site, remote, count_up(FIRST_SENT, len), None, None),
        _ => {
            let update = AtomicUpdate { operator, operands: count_up(FIRST_SENT, len * operator.operands()) };
            processor.atomic(site, remote, update, op == Op::Atomic)
        }
    };
    pe.call(site, |_| (), start).await?;
    Ok(remote)
}

fn count_up(first: u8, len: usize) -> Vec<u8> {
    (0..len).map(|index| first.wrapping_add(index as u8)).collect()
}
