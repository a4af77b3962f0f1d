//! The link partner, which is one end of a link that a test bench clocks.

use std::ffi::{c_char, c_int};

use flitwise::verify::{self, Fault};

use crate::boundary::{self, Result, fill, free, guarded, handle, number, put, setup, text};
use crate::transaction::{Transaction, copy_out};

/// A fault: corrupts more bytes than the flit's own FEC, if it has one, can correct.
pub const FLITWISE_CORRUPT: c_int = 0;
/// A fault: inverts one bit.
pub const FLITWISE_FLIP: c_int = 1;
/// A fault: does not send the flit or frame.
pub const FLITWISE_DROP: c_int = 2;
/// A fault: sends the flit or frame twice.
pub const FLITWISE_DUPLICATE: c_int = 3;
/// A fault of UALink: poisons the last beat of the next request or response that has data.
pub const FLITWISE_POISON: c_int = 4;

/// One port of an accelerator. It answers requests from its own memory, and issues the requests that it is given.
pub struct Partner {
    inner: verify::Partner,
    /// A flit or frame that did not fit in the caller's buffer, and is kept for a call with a larger one.
    unsent: Option<(Vec<u8>, u8)>,
    /// A response that is kept for the same reason.
    unpolled: Option<verify::Transaction>,
}

/// Runs `call` on a partner's handle, and returns its result or a failure status.
unsafe fn with_partner(partner: *mut Partner, call: impl FnOnce(&mut verify::Partner) -> Result<u32>) -> c_int {
    guarded(|| Ok(call(&mut unsafe { handle(partner)? }.inner)? as c_int))
}

/// Makes a port of accelerator `id`. `layer` and `scenario` are as for a monitor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_new(
    layer: *const c_char,
    scenario: *const c_char,
    id: c_int,
) -> *mut Partner {
    guarded(|| {
        let layer = unsafe { text(layer, "layer")? };
        let setup = unsafe { setup(scenario)? };
        let inner = verify::Partner::new(layer, number(id, "id")?, &setup)?;
        Ok(Box::into_raw(Box::new(Partner { inner, unsent: None, unpolled: None })))
    })
}

/// Frees a partner. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_free(partner: *mut Partner) {
    unsafe { free(partner) }
}

/// Advances the port by one clock cycle, which is the time of one flit, or on Ethernet of 64 bytes. Returns the length
/// of the flit or frame that it sends, or 0. One that does not fit in `bytes` is kept for the next call. `message_bits`
/// may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_tick(
    partner: *mut Partner,
    bytes: *mut u8,
    capacity: c_int,
    message_bits: *mut c_int,
) -> c_int {
    guarded(|| unsafe {
        let Partner { inner, unsent, .. } = handle(partner)?;
        if unsent.is_none() {
            *unsent = inner.tick()?;
        }
        let length = fill(bytes, capacity, unsent.as_ref().map_or(&[], |(sent, _)| sent))?;
        put(message_bits, unsent.take().map_or(0, |(_, bits)| bits.into()));
        Ok(length)
    })
}

/// Takes a flit or frame from the other end, and returns 0. Damage is handled as hardware would handle it. The call
/// fails on an error that would bring the link down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_receive(
    partner: *mut Partner,
    bytes: *const u8,
    length: c_int,
    message_bits: c_int,
) -> c_int {
    unsafe {
        with_partner(partner, |inner| {
            inner.receive(boundary::bytes(bytes, length)?, number(message_bits, "message bits")?)?;
            Ok(0)
        })
    }
}

/// Queues a read that fits in one transaction, and returns its tag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_read(
    partner: *mut Partner,
    target: c_int,
    address: u64,
    size: c_int,
) -> c_int {
    unsafe { with_partner(partner, |inner| Ok(inner.read(number(target, "target")?, address, number(size, "size")?)?)) }
}

/// Queues a write that fits in one transaction, and returns its tag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_write(
    partner: *mut Partner,
    target: c_int,
    address: u64,
    data: *const u8,
    size: c_int,
) -> c_int {
    unsafe {
        with_partner(partner, |inner| {
            Ok(inner.write(number(target, "target")?, address, boundary::bytes(data, size)?)?)
        })
    }
}

/// Queues an atomic that adds to eight aligned bytes, and returns its tag. The response has their old value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_fetch_add(
    partner: *mut Partner,
    target: c_int,
    address: u64,
    value: u64,
) -> c_int {
    unsafe { with_partner(partner, |inner| Ok(inner.fetch_add(number(target, "target")?, address, value)?)) }
}

/// Gets the next response to one of the port's requests, with only the bytes that were asked for. Returns 1, or 0 if
/// there is none. `response` and `data` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_poll(
    partner: *mut Partner,
    response: *mut Transaction,
    data: *mut u8,
    capacity: c_int,
) -> c_int {
    guarded(|| unsafe {
        let Partner { inner, unpolled, .. } = handle(partner)?;
        if unpolled.is_none() {
            *unpolled = inner.poll();
        }
        let count = copy_out(unpolled.as_ref(), response, data, capacity)?;
        *unpolled = None;
        Ok(count)
    })
}

/// Returns how many of the port's requests wait for a response.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_outstanding(partner: *mut Partner) -> c_int {
    unsafe { with_partner(partner, |inner| Ok(inner.outstanding() as u32)) }
}

/// Reads the port's memory directly, and returns 0. The memory starts as zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_peek(
    partner: *mut Partner,
    address: u64,
    data: *mut u8,
    size: c_int,
) -> c_int {
    unsafe {
        with_partner(partner, |inner| {
            fill(data, size, &inner.peek(address, number(size, "size")?)?)?;
            Ok(0)
        })
    }
}

/// Writes the port's memory directly, and returns 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_poke(
    partner: *mut Partner,
    address: u64,
    data: *const u8,
    size: c_int,
) -> c_int {
    unsafe {
        with_partner(partner, |inner| {
            inner.poke(address, boundary::bytes(data, size)?)?;
            Ok(0)
        })
    }
}

/// Queues a fault for the next flit or frame that has a payload, and returns 0. `bit` is the bit that FLITWISE_FLIP
/// inverts, counted from bit 0 of byte 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_partner_inject(partner: *mut Partner, fault: c_int, bit: c_int) -> c_int {
    let inject = |inner: &mut verify::Partner| {
        let bit = number(bit, "bit")?;
        inner.inject(match fault {
            FLITWISE_CORRUPT => Fault::Corrupt,
            FLITWISE_FLIP => Fault::Flip(bit),
            FLITWISE_DROP => Fault::Drop,
            FLITWISE_DUPLICATE => Fault::Duplicate,
            FLITWISE_POISON => Fault::Poison,
            _ => return Err(format!("the fault cannot be {fault}").into()),
        })?;
        Ok(0)
    };
    unsafe { with_partner(partner, inject) }
}
