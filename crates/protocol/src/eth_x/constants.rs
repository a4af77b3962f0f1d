//! The fixed sizes of ETH-X, and the virtual channel that each interface uses.

use flitwise_base::transaction::Engine;

/// Whether a device's registers can be reached over the fabric. APB carries those accesses.
pub const HAS_REGISTERS: bool = true;

/// The bytes of a page. A burst stays inside one page, and all traffic to a page has the same Flow Entropy.
pub const PAGE: u64 = 4096;
/// The most bytes that a Direct Access moves.
pub const MAX_DIRECT_ACCESS: u64 = 256;
/// The number of values of a 12-bit AXI ID.
pub const AXI_ID_COUNT: u32 = 1 << 12;

/// The virtual channel (VC) of APB. An AXI interface has one VC for requests and another for responses, but APB carries
/// too little to deadlock, and has one for both.
pub const APB_VC: u8 = 6;

#[inline]
pub fn request_vc(engine: Engine) -> u8 {
    2 * engine as u8
}

#[inline]
pub fn response_vc(engine: Engine) -> u8 {
    (request_vc(engine) + 1).min(APB_VC)
}
