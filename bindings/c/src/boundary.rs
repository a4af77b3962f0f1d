//! Converts C's arguments to Rust's values, and Rust's errors and panics to C's statuses.
//!
//! Each `unsafe` function needs its pointer to be NULL or valid, as the top of the header describes.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use flitwise::Scenario;
use flitwise::verify::Setup;

use crate::{FLITWISE_DEFECT, FLITWISE_ERROR};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

thread_local! {
    static ERROR: RefCell<CString> = RefCell::default();
}

/// Returns the message of this thread's latest failure.
pub fn latest_error() -> *const c_char {
    ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Converts text for C. A zero byte inside it is written as `\0`.
pub fn c_string(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

/// The return type of a C function, which has a value that signals failure.
pub trait Outcome {
    fn failed(status: c_int) -> Self;
}

impl Outcome for c_int {
    fn failed(status: c_int) -> Self {
        status
    }
}

impl<T> Outcome for *mut T {
    fn failed(_: c_int) -> Self {
        std::ptr::null_mut()
    }
}

/// A function that returns text fails with empty text, because a Verilog simulator would dereference NULL.
impl Outcome for *const c_char {
    fn failed(_: c_int) -> Self {
        c"".as_ptr()
    }
}

/// Runs `call`, and turns an error or a panic into a failure value and a message, so that neither reaches C.
pub fn guarded<T: Outcome>(call: impl FnOnce() -> Result<T>) -> T {
    let (status, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => (FLITWISE_ERROR, c_string(error)),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            (FLITWISE_DEFECT, c_string(format!("a defect in flitwise: {}", cause.unwrap_or("it panicked"))))
        }
    };
    _ = ERROR.try_with(|error| error.replace(message));
    T::failed(status)
}

/// Converts an integer argument called `name`, and fails if it is out of range.
pub fn number<T: TryFrom<c_int>>(value: c_int, name: &str) -> Result<T> {
    Ok(value.try_into().map_err(|_| format!("the {name} cannot be {value}"))?)
}

/// Returns the element of `all` that an argument called `name` selects by its index.
pub fn choice<T: Copy>(all: &[T], value: c_int, name: &str) -> Result<T> {
    Ok(*all.get(number::<usize>(value, name)?).ok_or_else(|| format!("the {name} cannot be {value}"))?)
}

fn check_not_null<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() { Err(format!("the {name} is NULL").into()) } else { Ok(()) }
}

pub unsafe fn handle<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    check_not_null(pointer, "handle")?;
    Ok(unsafe { &mut *pointer })
}

/// Frees a handle, unless it is NULL.
pub unsafe fn free<T>(pointer: *mut T) {
    guarded(|| {
        if !pointer.is_null() {
            drop(unsafe { Box::from_raw(pointer) });
        }
        Ok::<c_int, _>(0)
    });
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    check_not_null(pointer, name)?;
    Ok(unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| format!("the {name} is not UTF-8 text"))?)
}

pub unsafe fn bytes<'a>(pointer: *const u8, length: c_int) -> Result<&'a [u8]> {
    check_not_null(pointer, "buffer")?;
    Ok(unsafe { std::slice::from_raw_parts(pointer, number(length, "length")?) })
}

pub unsafe fn buffer<'a>(pointer: *mut u8, length: c_int) -> Result<&'a mut [u8]> {
    check_not_null(pointer, "buffer")?;
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer, number(length, "length")?) })
}

/// Copies `bytes` to the start of a buffer, which need not be initialised, and returns their length.
pub unsafe fn fill(pointer: *mut u8, capacity: c_int, bytes: &[u8]) -> Result<c_int> {
    check_not_null(pointer, "buffer")?;
    if bytes.len() > number(capacity, "capacity")? {
        return Err(format!("{} bytes do not fit in a buffer of {capacity}", bytes.len()).into());
    }
    unsafe { pointer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(bytes.len() as c_int)
}

/// Stores a result, unless the caller has passed NULL for it. The store is unaligned, because DPI-C aligns a packed
/// struct to only four bytes.
pub unsafe fn put<T>(pointer: *mut T, value: T) {
    if !pointer.is_null() {
        unsafe { pointer.write_unaligned(value) };
    }
}

/// Parses a scenario from TOML text. NULL stands for the default scenario.
pub unsafe fn setup(scenario: *const c_char) -> Result<Setup> {
    let toml = if scenario.is_null() { "" } else { unsafe { text(scenario, "scenario")? } };
    Ok(Setup::default().scenario(Scenario::parse(toml)?))
}
