//! The monitor, which decodes and checks one link.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int};

use flitwise::verify::{self, Side, Start};

use crate::boundary::{self, Result, c_string, choice, fill, free, guarded, handle, number, put, setup, text};
use crate::transaction::{Transaction, copy_out};

/// A side: the near end of a link.
pub const FLITWISE_NEAR: c_int = 0;
/// A side: the far end of a link.
pub const FLITWISE_FAR: c_int = 1;

/// A flag: the stream begins with the first thing that each end sent, so every rule is judged.
pub const FLITWISE_FROM_RESET: c_int = 1;
/// A flag: the stream may begin anywhere, so the monitor must first find the framing.
pub const FLITWISE_MID_STREAM: c_int = 2;
/// A flag: bit errors and lost transactions are to be expected, and break no rule.
pub const FLITWISE_LOSSY: c_int = 4;
/// A flag: the TL flits in UALink's DL flits may be any bytes.
pub const FLITWISE_OPAQUE: c_int = 8;

/// Decodes and checks the flits or frames of one link, in one direction or both.
pub struct Monitor {
    inner: verify::Monitor,
    /// The latest text that each function has returned. Each has its own, so that one C statement can use several.
    texts: HashMap<&'static str, CString>,
}

fn side_of(side: c_int) -> Result<Side> {
    choice(&[Side::Near, Side::Far], side, "side")
}

/// Returns the text that `text` makes, and keeps it alive until `function` is next called on this monitor.
unsafe fn return_text(
    monitor: *mut Monitor,
    function: &'static str,
    text: impl FnOnce(&verify::Monitor) -> Result<String>,
) -> *const c_char {
    guarded(|| {
        let monitor = unsafe { handle(monitor)? };
        let text = c_string(text(&monitor.inner)?);
        Ok(monitor.texts.entry(function).insert_entry(text).get().as_ptr())
    })
}

/// Makes a monitor. `layer` is as for `flitwise check --layer`. `scenario` is TOML text with the protocol's settings,
/// or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_new(
    layer: *const c_char,
    scenario: *const c_char,
    flags: c_int,
) -> *mut Monitor {
    guarded(|| {
        let start = match flags & !(FLITWISE_LOSSY | FLITWISE_OPAQUE) {
            0 => Start::Auto,
            FLITWISE_FROM_RESET => Start::Reset,
            FLITWISE_MID_STREAM => Start::MidStream,
            _ => return Err(format!("the flags cannot be {flags}").into()),
        };
        let layer = unsafe { text(layer, "layer")? };
        let setup = unsafe { setup(scenario)? };
        let setup = setup.start(start).lossy(flags & FLITWISE_LOSSY != 0).opaque(flags & FLITWISE_OPAQUE != 0);
        Ok(Box::into_raw(Box::new(Monitor { inner: verify::Monitor::new(layer, &setup)?, texts: HashMap::new() })))
    })
}

/// Frees a monitor. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_free(monitor: *mut Monitor) {
    unsafe { free(monitor) }
}

/// Takes the next flit or frame that `side` has sent, with byte 0 first, and returns how many rules it breaks.
/// `message_bits` is for a TL flit, and bit 0 belongs to the lower half-flit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_observe(
    monitor: *mut Monitor,
    side: c_int,
    bytes: *const u8,
    length: c_int,
    message_bits: c_int,
) -> c_int {
    guarded(|| {
        let monitor = unsafe { handle(monitor)? };
        let bytes = unsafe { boundary::bytes(bytes, length)? };
        let seen = monitor.inner.observe(side_of(side)?, bytes, number(message_bits, "message bits")?)?;
        Ok(seen.violations().len() as c_int)
    })
}

/// Tells the monitor that an end has been reset, as it is after its link has been down. Returns 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_reset(monitor: *mut Monitor, side: c_int) -> c_int {
    guarded(|| {
        unsafe { handle(monitor)? }.inner.reset(side_of(side)?);
        Ok(0)
    })
}

/// Returns the latest flit or frame as `flitwise decode` prints it, with the rules that it breaks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_text(monitor: *mut Monitor) -> *const c_char {
    unsafe { return_text(monitor, "text", |monitor| Ok(monitor.latest().to_string())) }
}

/// Returns the latest flit or frame as `flitwise decode --json` prints it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_json(monitor: *mut Monitor) -> *const c_char {
    unsafe { return_text(monitor, "json", |monitor| Ok(monitor.latest().to_json_line())) }
}

/// Returns the name of a rule that the latest flit or frame breaks, such as `dl.crc`. `index` counts from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_rule(monitor: *mut Monitor, index: c_int) -> *const c_char {
    let rule = |monitor: &verify::Monitor| {
        let rules = Vec::from_iter(monitor.latest().violations().iter().map(|violation| violation.rule));
        Ok(choice(&rules, index, "index")?.into())
    };
    unsafe { return_text(monitor, "rule", rule) }
}

/// Gets one of the transactions that the latest flit or frame completes. `index` counts from 0. Returns 1, or 0 if
/// there are no more. `transaction` and `data` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_transaction(
    monitor: *mut Monitor,
    index: c_int,
    transaction: *mut Transaction,
    data: *mut u8,
    capacity: c_int,
) -> c_int {
    guarded(|| unsafe {
        let completed = handle(monitor)?.inner.latest().transactions().get(number::<usize>(index, "index")?);
        copy_out(completed, transaction, data, capacity)
    })
}

/// Gets one of the 64-byte TL flits that the latest DL flit completes. `index` counts from 0. Returns 1, or 0 if there
/// are no more. `message_bits` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_tl_flit(
    monitor: *mut Monitor,
    index: c_int,
    flit: *mut u8,
    message_bits: *mut c_int,
) -> c_int {
    guarded(|| unsafe {
        let Some((bytes, bits)) = handle(monitor)?.inner.latest().tl_flits().nth(number(index, "index")?) else {
            return Ok(0);
        };
        fill(flit, 64, bytes)?;
        put(message_bits, bits.into());
        Ok(1)
    })
}

/// Returns the verdict on everything that the monitor has observed, as `flitwise check` prints it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_summary(monitor: *mut Monitor) -> *const c_char {
    unsafe { return_text(monitor, "summary", |monitor| Ok(monitor.summary().to_string())) }
}

/// Returns 1 if `flitwise check` would pass everything that the monitor has observed, and otherwise 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flitwise_monitor_passed(monitor: *mut Monitor) -> c_int {
    guarded(|| Ok(unsafe { handle(monitor) }?.inner.summary().passed().into()))
}
