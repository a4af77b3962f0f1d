//! The hashes by which the checker tells whether a transaction arrived as it was sent.

use flitwise_base::transaction::{Access, Data, MAX_ACCELERATORS, Response};

/// The bit of a sideband's digest that marks a posted write. It is no part of the hash.
pub const POSTED_BIT: u32 = 1;

/// The bits that each of the two ids takes at the top of the word that is hashed.
const ID_BITS: u32 = 10;
const SOURCE_SHIFT: u32 = u64::BITS - ID_BITS;
const TARGET_SHIFT: u32 = SOURCE_SHIFT - ID_BITS;

const _: () = assert!(MAX_ACCELERATORS <= 1 << ID_BITS, "a digest must cover every bit of an id");

/// Replaces the request's digest in a response's sideband with the digest of the response, as it leaves its target's
/// memory.
#[inline(always)]
pub fn seal(response: &mut Response) {
    response.sideband.digest = response_digest(response.sideband.digest, response);
}

/// Hashes a request. The tag is left out because not every fabric sends it; a wrong tag shows when the response finds
/// no open transaction.
#[inline(always)]
pub fn request_digest(access: &Access, data: &Data) -> u32 {
    let Access { op, operator, source, target, address, len, .. } = *access;
    let ids = u64::from(source) << SOURCE_SHIFT | u64::from(target) << TARGET_SHIFT;
    let fields = ids | (op as u64) << 32 | (operator as u64) << 16 | u64::from(len);
    digest(scramble(address) ^ fields, data) & !POSTED_BIT
}

/// Hashes a response together with the digest of the request that it answers.
#[inline(always)]
pub fn response_digest(request_digest: u32, response: &Response) -> u32 {
    digest(u64::from(request_digest) << 8 | response.status as u64, &response.data)
}

/// Mixes a word so that each of its bits affects the low half of the result.
#[inline(always)]
fn scramble(word: u64) -> u64 {
    word.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
}

#[inline(always)]
fn digest(fields: u64, data: &Data) -> u32 {
    scramble(fields) as u32 ^ data.as_deref().map_or(0, data_digest)
}

#[cold]
fn data_digest(data: &[u8]) -> u32 {
    !crc32fast::hash(data)
}
