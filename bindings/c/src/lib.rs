//! `flitwise::verify` for C and for SystemVerilog's DPI-C. The interface uses only the types that DPI-C can pass.
//!
//! The functions are `unsafe` because of the caller's pointers, which must be valid as the top of the header describes.

mod boundary;
pub mod monitor;
pub mod partner;
pub mod transaction;

use std::ffi::{c_char, c_int};

use self::boundary::{buffer, guarded, text};

/// A status: the call was refused. It has changed nothing, unless a link partner has failed.
pub const FLITWISE_ERROR: c_int = -1;
/// A status: the call has hit a defect in flitwise. The handle must be freed, and not used again.
pub const FLITWISE_DEFECT: c_int = -2;

/// Returns the message of this thread's latest failure. The text is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn flitwise_error() -> *const c_char {
    boundary::latest_error()
}

/// Fills in the check bytes of a DL flit or an RS(544,514) codeword, or the FCS of a frame. Returns 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_seal(layer: *const c_char, bytes: *mut u8, length: c_int) -> c_int {
    guarded(|| {
        let layer = unsafe { text(layer, "layer")? };
        let bytes = unsafe { buffer(bytes, length)? };
        flitwise::verify::seal(layer, bytes)?;
        Ok(0)
    })
}

/// Corrects the 680 bytes of an RS(544,514) codeword, and returns how many symbols were wrong. If too many were, it
/// returns 16 and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_rs544_correct(codeword: *mut u8) -> c_int {
    guarded(|| {
        let codeword = unsafe { buffer(codeword, 680)? }.try_into()?;
        Ok(flitwise::verify::correct_rs544(codeword).unwrap_or(16) as c_int)
    })
}
