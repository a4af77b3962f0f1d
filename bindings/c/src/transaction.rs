//! A request or a response, as plain data.

use std::ffi::c_int;

use flitwise::verify::{self, Kind};

use crate::boundary::{Result, fill, put};

/// The kinds of transaction.
pub const FLITWISE_READ: c_int = 0;
pub const FLITWISE_WRITE: c_int = 1;
pub const FLITWISE_ATOMIC: c_int = 2;
pub const FLITWISE_ATOMIC_NO_RETURN: c_int = 3;
pub const FLITWISE_MESSAGE: c_int = 4;
pub const FLITWISE_FLUSH: c_int = 5;
pub const FLITWISE_VENDOR: c_int = 6;
pub const FLITWISE_READ_RESPONSE: c_int = 7;
pub const FLITWISE_WRITE_RESPONSE: c_int = 8;

// `copy_out` casts a `Kind` to these constants.
const _: () = assert!(
    Kind::Read as c_int == FLITWISE_READ
        && Kind::Write as c_int == FLITWISE_WRITE
        && Kind::Atomic as c_int == FLITWISE_ATOMIC
        && Kind::AtomicNoReturn as c_int == FLITWISE_ATOMIC_NO_RETURN
        && Kind::Message as c_int == FLITWISE_MESSAGE
        && Kind::Flush as c_int == FLITWISE_FLUSH
        && Kind::Vendor as c_int == FLITWISE_VENDOR
        && Kind::ReadResponse as c_int == FLITWISE_READ_RESPONSE
        && Kind::WriteResponse as c_int == FLITWISE_WRITE_RESPONSE
);

/// A whole request or response. A field has all its bits set if the wire format leaves it out, or the stream has not
/// shown it.
#[repr(C)]
pub struct Transaction {
    /// The address of a request's first byte.
    pub address: u64,
    pub kind: i32,
    pub source: i32,
    pub destination: i32,
    pub tag: i32,
    /// The number of bytes that a request accesses, or that a response carries.
    pub size: i32,
    /// The status of a response, in its protocol's encoding. Zero is success.
    pub status: i32,
    pub poisoned: i32,
    /// The length of the transaction's data.
    pub length: i32,
    /// The operator of an atomic: 0 add, 1 swap, 2 compare-and-swap, 3 and, 4 or, 5 xor, 6 min, 7 max, 8 unsigned min,
    /// 9 unsigned max.
    pub atomic_operator: i32,
    /// Always zero.
    pub reserved: i32,
    /// Bit i % 8 of byte i / 8 is clear if a write leaves out its byte i.
    pub enables: [u8; 32],
}

// The packed struct in flitwise_pkg.sv mirrors this layout, so it must have no padding.
const _: () = assert!(size_of::<Transaction>() == 8 + 10 * 4 + 32);

/// Copies a transaction and its data to the caller's memory. Returns 1, or 0 if there is no transaction.
pub(crate) unsafe fn copy_out(
    decoded: Option<&verify::Transaction>,
    out: *mut Transaction,
    data: *mut u8,
    capacity: c_int,
) -> Result<c_int> {
    let Some(decoded) = decoded else { return Ok(0) };
    if !data.is_null() {
        unsafe { fill(data, capacity, &decoded.data)? };
    }
    let operators = ["add", "swap", "compare-swap", "and", "or", "xor", "min", "max", "min-unsigned", "max-unsigned"];
    let is_written = |byte| decoded.enables.as_ref().and_then(|enables| enables.get(byte)) != Some(&false);
    let transaction = Transaction {
        address: decoded.address.unwrap_or(u64::MAX),
        kind: decoded.kind as i32,
        source: decoded.source.map_or(-1, i32::from),
        destination: decoded.destination.map_or(-1, i32::from),
        tag: decoded.tag as i32,
        size: decoded.size as i32,
        status: decoded.status.map_or(-1, i32::from),
        poisoned: decoded.poisoned.into(),
        length: decoded.data.len() as i32,
        atomic_operator: operators.iter().position(|&name| Some(name) == decoded.operator).map_or(-1, |at| at as i32),
        reserved: 0,
        enables: std::array::from_fn(|at| (0..8).map(|bit| u8::from(is_written(8 * at + bit)) << bit).sum()),
    };
    unsafe { put(out, transaction) };
    Ok(1)
}
